"""Runs a `gpuco` command in this process, and keeps what it sent and what it was told."""

import contextlib
import io
import json
from dataclasses import dataclass, field

from gpuco.cli.main import main


@dataclass
class Exchange:
    """One request, and its reply."""

    machine: object  # None for the cluster's head
    name: str
    result: object = None
    was_refused: bool = False
    is_unanswered: bool = False

    @staticmethod
    def on(socket, machines):
        request = json.loads(socket.sent)
        machine = next((each for each in machines.values() if each.home.socket == socket.path), None)
        if request["request"] == "on_node":
            machine, request = machines.get(request["node"]), {"request": request["name"]}
        last_line = (socket.received.split(b"\n")[-2:-1] or [b"{}"])[0]
        reply = json.loads(last_line)
        # Only a complaint about its input shows that nothing of a request was done.
        was_refused = bool(reply.get("input") or reply.get("code") == "not_allowed")
        return Exchange(
            machine, request["request"], reply.get("result"), was_refused, not was_refused and "result" not in reply
        )


@dataclass
class Command:
    """A command that has returned."""

    words: list
    user: str
    began_at: float
    machine: object
    edition: int  # of the repository
    ended_at: float = 0.0
    status: int = 0
    out: str = ""
    err: str = ""
    exchanges: list = field(default_factory=list)

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def ids(self):
        """Those of the jobs that it submitted."""
        results = (each.result for each in self.exchanges if each.name in ("submit", "pipeline") and each.result)
        return [job_id for result in results for job_id in result["ids"]]


def run(words):
    """Return the command's exit status, its output and its errors."""
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(words)
    return status, *(stream.buffer.getvalue().decode(errors="replace") for stream in (out, err))
