# What a page's commands need around them. $HELPER is helper.py, and $ROOT the checkout.
set -euo pipefail
EDITOR=true

# Commands that need root, Ray or minutes are only parsed here. They run in tests/systemd, tests/cluster/transport,
# tests/e2e/test_selftest.py and .ci/install-check.
gpuco() {
    case "${ONLY_PARSE:+sudo} $* " in
        sudo* | " cluster "* | " service "* | " doctor --test "*) python "$HELPER" parse "$@" ;;
        " top " | " web ") python "$HELPER" "$1" ;;
        *) command gpuco "$@" ;;
    esac
}

sudo() {
    case "$*" in
        gpuco\ *) ONLY_PARSE=1 "$@" ;;
        "systemctl reload gpuco") gpuco agent --reload ;;
        *) [[ $* = */opt/gpuco* ]] ;;
    esac
}

sudoedit() { [ "$1" = /etc/gpuco/config.toml ]; }
pipx() { [ "$*" = "install ." ]; }
make() { command make --dry-run --directory "$ROOT" "$@" >/dev/null; }

save() {
    if [ "$1" = config.toml ]; then
        printf 'backend = "mock"\nenable_linger = false\n%s' "$2" >"$GPUCO_HOME/config.toml"
        gpuco config >/dev/null
    else
        printf %s "$2" >"$1"
    fi
}
