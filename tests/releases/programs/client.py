"""Follows the manual of 1b07eac."""

import sys

import gpuco

client = gpuco.Client()
events = client.events(timeout=60)
first = client.submit([sys.executable, "-c", "import gpuco; gpuco.progress(1, 2)"], hold=True, vram="1G", time="1h")
client.release(first)
sweep = client.map("exit {code}", {"code": [0, 3]}, after=first, group="tr", gpus=0)
assert [(job.ok, job.exit_code, job.group) for job in client.wait(sweep)] == [(True, 0, "tr"), (False, 3, "tr")]
assert client.logs(first) == "gpuco-progress 1/2\n"
assert list(client.follow(first)) == ["gpuco-progress 1/2"]
assert next(event for event in events if event.topic == "end").job == first
client.retry("tr")
assert len(client.wait(sweep[1]).details["attempts"]) == 2
late = client.submit("true", at="+1d")
client.hold(late)
assert [job.state for job in client.queue()] == ["held"]
client.cancel(late)
assert client.show(late).state == "cancelled"
try:
    client.show(999)
except gpuco.InputError:
    print("all is well")
