"""Real services on this machine's loopback: their ports, and the jobs that wait for them."""

import socket
import sys

from gpuco import Client
from tests.support.live import until

FETCH = "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['GPUCO_SERVICE_PORT']))"
FETCH += "; c.request('GET', '/'); print(c.getresponse().status)"
LOADS_A_MODEL = """
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if os.path.exists("loaded") or self.path not in ("/", "/health") else 503)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", int(os.environ["GPUCO_PORT"])), Handler).serve_forever()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start(live):
    live.configure("[jobs]\ncpu_slots = 4\n")
    live.start()


def test_a_job_starts_once_its_service_listens_and_a_new_agent_knows_the_port(live):
    start(live)
    port = free_port()
    line = f"until [ -e go ]; do sleep 0.02; done; {sys.executable} -m http.server {port} --bind 127.0.0.1"
    service = live.submit("--service", "--gpus", 0, "--", "sh", "-c", line)
    job = live.submit("--after-ready", service, "--gpus", 0, "--", sys.executable, "-c", FETCH)
    until(lambda: "no port" in (live.show(service)["why_not_ready"] or ""))
    assert f"waiting for job {service} to be ready" in live.run("why", job).stdout
    live.open_gate()
    assert (live.ended(job)["state"], live.log(job)) == ("done", "200\n")
    assert "/health" not in live.log(service)  # nothing says that it has that
    live.kill()
    live.start()
    assert (live.show(service)["ports"], live.show(service)["is_ready"]) == ([port], True)
    assert ["port", str(port)] in [line.split() for line in live.run("show", service).stdout.splitlines()]


def test_a_server_that_answers_503_is_waited_for_also_from_python(live, monkeypatch):
    start(live)
    (live.work / "server.py").write_text(LOADS_A_MODEL)
    monkeypatch.setenv("GPUCO_HOME", str(live.home))
    monkeypatch.chdir(live.work)
    client = Client()
    service = client.submit([sys.executable, "server.py"], service=True, gpus=0)
    job = client.submit([sys.executable, "-c", FETCH], after_ready=service, gpus=0)
    until(lambda: "503" in (live.show(service)["why_not_ready"] or ""))
    assert (client.show(job).state, client.show(service).is_ready) == ("queued", False)
    live.open_gate("loaded")
    assert (live.ended(job)["state"], live.log(job)) == ("done", "200\n")
    assert (len(client.show(service).ports), client.show(service).is_ready) == (1, True)
    client.cancel(service)
    assert live.ended(service)["warnings"] == []


def test_a_service_that_exits_first_takes_its_dependant_with_it(live):
    start(live)
    service = live.submit_gated("--service", "--gpus", 0, status=1)
    job = live.submit("--after-ready", service, "--", "true")
    live.open_gate()
    live.run("wait", job, status=1)
    assert (live.show(job)["state"], live.show(job)["attempts"]) == ("cancelled", [])
