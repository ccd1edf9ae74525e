"""Reads a `docker run`, `podman run` or `nerdctl run` command."""

from __future__ import annotations

import re

from gpuco.client.programs.wrappers import Unwrapped, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

ENGINES = ("docker", "podman", "nerdctl", "nvidia-docker")
COMPOSERS = ("docker-compose", "podman-compose")
STARTING = ("run", "exec", "start", "compose")  # the subcommands that put work into a container
IN_CONTAINERS, CDI_DEVICE = "NVIDIA_VISIBLE_DEVICES", "nvidia.com/gpu="
SWITCH_LETTERS = "ditPqD"
# The options that take no value, of the engines and of their `run`
SWITCHES = (
    r"--(?:detach|interactive|tty|rmi?|init|privileged|read-only(?:-tmpfs)?|sig-proxy|no-(?:healthcheck|hosts|hostname)"
    r"|oom-kill-disable|publish-all|quiet|disable-content-trust|use-api-socket|rootfs|replace|env-host|http-proxy|passwd"
    r"|tls(?:-?verify)?|unsetenv-all|debug|remote|syslog|noout|transient-store|help)"
)


class Option:
    def __init__(self, name: str, value: str | None, words: Sequence[str]) -> None:
        self.name, self.value, self.words = name, value, words

    @property
    def is_cdi_device(self) -> bool:
        return self.name == "--device" and (self.value or "").startswith(CDI_DEVICE)

    @property
    def is_device_file(self) -> bool:
        return self.name == "--device" and bool(re.match(r"/dev/nvidia[0-9$]", self.value or ""))

    def sets(self, variable: str) -> bool:
        return self.name in ("-e", "--env") and (self.value or "").partition("=")[0] == variable


class ContainerRun:
    def __init__(self, argv: Sequence[str], unwrapped: Unwrapped, run_at: int) -> None:
        self.head = list(argv[: run_at + 1])  # up to `run`
        self.engine_program = argv[unwrapped.position]
        self.engine_name = name_of(self.engine_program)
        self.options, length = _options(argv[run_at + 1 :])
        self.rest = list(argv[run_at + 1 + length :])  # the image, and its command
        self.engine = [*unwrapped.identity, *argv[unwrapped.position : run_at]]  # for another command to it

    @staticmethod
    def parse(argv: Sequence[str], subcommands: Sequence[str] = ("run",)) -> ContainerRun | None:
        """Return None for any other command."""
        unwrapped = Unwrapped(argv)
        subcommand, at = _subcommand(argv[unwrapped.position :])
        return ContainerRun(argv, unwrapped, unwrapped.position + at) if subcommand in subcommands else None

    def has(self, *names: str) -> bool:
        """Whether one of these switches is on."""
        return any(each.name in names and each.value != "false" for each in self.options)

    def value_of(self, name: str) -> str | None:
        return next((each.value for each in reversed(self.options) if each.name == name), None)


def starts_a_container(words: Sequence[str]) -> bool:
    return bool(words) and (name_of(words[0]) in COMPOSERS or _subcommand(words)[0] in STARTING)


def _subcommand(words: Sequence[str]) -> tuple[str, int]:
    """Return an engine's subcommand and its position, or "" for another program."""
    if not words or name_of(words[0]) not in ENGINES:
        return "", 0
    at = 1 + _options(words[1:])[1]
    at += list(words[at : at + 1]) == ["container"]
    return "".join(words[at : at + 1]), at


def _options(words: Sequence[str]) -> tuple[list[Option], int]:
    """Return the leading options, and the number of their words."""
    options: list[Option] = []
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at].strip("-"):
        *switches, word = _ungrouped(words[at])
        options += (Option(switch, None, [switch]) for switch in switches)
        if word.startswith("--"):
            name, has_value, value = word.partition("=")
            is_switch = bool(re.fullmatch(SWITCHES, name))
        else:
            name, has_value, value = word[:2], word[2:], word[2:].removeprefix("=")
            is_switch = word[1] in SWITCH_LETTERS
        following = [] if has_value or is_switch else list(words[at + 1 : at + 2])
        options.append(Option(name, value if has_value else next(iter(following), None), [word, *following]))
        at += 1 + len(following)
    return options, at


def _ungrouped(word: str) -> Iterator[str]:
    """Yield -i and -t for -it."""
    while len(word) > 2 and word[1] in SWITCH_LETTERS and word[2] != "=":
        yield word[:2]
        word = f"-{word[2:]}"
    yield word
