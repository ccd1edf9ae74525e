"""Each way to install gpuco, and each extra, runs a job outside the checkout with only what it declares.

It needs a package index. The git URL installs the last commit, and the other ways the files as they are.
"""

import asyncio
import filecmp
import http.server
import os
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import pytest

from tests.support.live import until
from tests.support.mcp_client import connected

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]


def call(*words, env=None):
    subprocess.run(list(map(str, words)), check=True, env=os.environ | (env or {}))


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """It is built from the source archive, so that a file which that lacks is noticed too."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    (path,) = folder.glob("*.whl")
    return path


def by_pip(folder, source):
    call(sys.executable, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--quiet", "--no-compile", source)


def by_pipx(folder, source):
    places = {"PIPX_HOME": folder, "PIPX_BIN_DIR": folder / "bin", "PIPX_MAN_DIR": folder / "man"}
    call(sys.executable, "-m", "pipx", "install", source, env=places)


def by_uv(folder, source):
    places = {"UV_TOOL_DIR": folder, "UV_TOOL_BIN_DIR": folder / "bin"}
    call(*UV, "tool", "install", "--quiet", "--python", sys.executable, source, env=places)


def install(live, installer, source):
    """Return the folder of the installation, whose `gpuco` is then the only one that `live` can reach."""
    installer(folder := live.work.parent / "installed", source)
    live.program = [str(folder / "bin/gpuco")]
    live.env["PATH"] = f"{folder}/bin:/usr/bin:/bin"
    live.configure('backend = "mock"\nenable_linger = false')
    return folder


def run_a_job(live, *options):
    live.run("submit", "--wait", *options, "--", "gpuco", "mock-job", "sgemm", "--work", "20s")
    assert live.json("show", "@", "--fields", "state,class") == {"state": "done", "class": "compute"}


def test_pip_installs_the_wheel(live, wheel):
    (package,) = install(live, by_pip, wheel).glob("lib/python*/site-packages/gpuco")
    run_a_job(live)
    static = [str(path.relative_to(ROOT / "gpuco")) for path in (ROOT / "gpuco/web/static").rglob("*.*")]
    assert filecmp.cmpfiles(ROOT / "gpuco", package, static)[0] == static
    live.run("analyze", "--png", "figure.png", ROOT / "fixtures/query.csv")
    assert "Type=notify" in live.run("service", "install", "--user", "--dry-run").stdout
    assert "gpuco submit" in live.run("skill").stdout
    for command in "web", "mcp":
        assert f"[{command}]" in live.run(command, status=1).stderr


@pytest.mark.parametrize(
    ("installer", "source"),
    [(by_pip, f"git+file://{ROOT}"), (by_pipx, ROOT), (by_uv, ROOT)],
    ids=["git URL", "pipx", "uv"],
)
def test_another_way_to_install(live, installer, source):
    install(live, installer, source)
    run_a_job(live)
    script = "#!/bin/sh\n#SBATCH --ntasks=2\nsrun echo task"
    job = live.run("slurm", "sbatch", "--parsable", "--wait", input=script).stdout.strip()
    assert live.log(job) == "task\ntask\n"


def test_the_extra_web(live, wheel):
    install(live, by_uv, f"{wheel}[web]")
    run_a_job(live)
    address = live.spawn("web", stdout=subprocess.PIPE, text=True).stdout.readline().strip()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        assert b"gpuco" in reply.read()


def test_the_extra_notify(live, wheel):
    posts = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    install(live, by_uv, f"{wheel}[notify]")
    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        run_a_job(live, "--notify", f"json://127.0.0.1:{server.server_port}/done")
        assert b"done" in until(lambda: posts)[0]


def test_the_extra_mcp(live, wheel):
    async def submit():
        async with connected(live) as tool:
            return await tool("submit", command=["echo", "val_acc=0.5"], wait_s=60)

    install(live, by_uv, f"{wheel}[mcp]")
    assert "val_acc=0.5" in asyncio.run(submit())


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Ray needs Python 3.11")
def test_the_extra_cluster(live, wheel):
    install(live, by_uv, f"{wheel}[cluster]")
    script = """
        ip link set lo up
        trap 'gpuco cluster stop' EXIT
        gpuco cluster start --allow-root --node-ip 127.0.0.1 >&2
        gpuco submit --cluster --wait -- echo val_acc=0.5
    """
    # Ray probes outside addresses, so it runs where no route leads out.
    without_route = ["unshare", *["--map-root-user"] * bool(os.geteuid()), "--net"]
    env = live.env | {"PATH": f"{live.env['PATH']}:/usr/sbin"}
    printed = subprocess.check_output([*without_route, "sh", "-ec", script], env=env, cwd=live.work, text=True)
    assert printed.startswith("c1\n")
    assert "val_acc=0.5" in printed
