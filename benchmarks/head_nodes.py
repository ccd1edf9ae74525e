"""Simulated nodes for a real coordinator, and a clock that counts only the head's own work."""

from __future__ import annotations

import asyncio
import contextlib
import json
import selectors
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.harness import GPUCO, mock_agent, run
from gpuco.cluster.coordinator.members import parse_reply
from gpuco.cluster.relay import Relay
from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.model.job import Job, Kind
from gpuco.model.lab import LabRules
from gpuco.model.lab_accounts import Holding, LabJobUse, NodeUse
from gpuco.model.plain import to_plain
from gpuco.model.policy import Policy
from gpuco.model.profile import JobProfile, JobProfiles, Run
from gpuco.protocol import requests
from gpuco.queue.change_signal import ChangeSignal
from gpuco.queue.store.ledger import Entry

CARDS, RUN_S = 8, 3600.0


def seal(*words: str) -> str:
    """Return a stand-in for a seal. The head cannot open one, so any text will do."""
    return " ".join((*words, "x" * 600))


class HeadClock(selectors.DefaultSelector):
    """Its time is the head's CPU time plus its waits, which it skips. So other work on the machine does not count."""

    def __init__(self) -> None:
        super().__init__()
        self._waited_s = self._nodes_s = 0.0
        self._epoch_lead_s = time.time() - self.now()

    def cpu_s(self) -> float:
        return time.thread_time() - self._nodes_s

    def now(self) -> float:
        return self.cpu_s() + self._waited_s

    def epoch_s(self) -> float:
        return self.now() + self._epoch_lead_s

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not (ready := super().select(0 if timeout is not None else None)):
            self._waited_s += timeout or 0.0
        return ready

    @contextlib.contextmanager
    def on_a_node(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        self._nodes_s += time.thread_time() - began


class HeadLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.clock = HeadClock()
        super().__init__(self.clock)

    def time(self) -> float:
        return self.clock.now()


@dataclass(frozen=True)
class Replies:
    """What a real agent says with all its cards busy. The simulated nodes vary that, so their replies are as large."""

    card: dict[str, Any]
    job: dict[str, Any]
    bid: dict[str, Any]

    @staticmethod
    def of_a_real_agent() -> Replies:
        def ask(request: str, **arguments: Any) -> Any:
            return parse_reply(asyncio.run(Relay(Home().socket, "").call("agent", request, arguments)))

        with mock_agent(CARDS):
            run([GPUCO, "submit", "--exclusive", "--array", f"1-{CARDS}", "--", "sleep", "10{i}"])
            report = ask(requests.REPORT, jobs=[1], seen=-1, timeout_s=0)
            while not all(card["jobs"] for card in report["cards"]):
                report = ask(requests.REPORT, jobs=[1], seen=report["count"], timeout_s=1)
            (bid,) = ask(requests.BIDS, jobs=[to_plain(Job(0, "", Kind("", "/", "python", "a.py"), 0.0))])
            return Replies(report["cards"][0], report["jobs"][0], bid)


@dataclass
class NodeJob:
    token: str
    lab_id: int
    gpus: int
    user: str
    script: str
    state: str = "queued"


class SimulatedNode:
    """It is also the channel to itself. Its jobs run until `end_a_job`."""

    def __init__(self, name: str, replies: Replies, clock: HeadClock, may_share: bool) -> None:
        """With `may_share` it never says that it is full, as when a small enough job could join one of its own."""
        self.actor_name, self.messages = name, 0
        self.handed_over = ChangeSignal()
        self._replies, self._clock, self._may_share = replies, clock, may_share
        self._ledger: list[Entry] = []
        self._jobs: dict[int, NodeJob] = {}
        self._changed, self._new_runs = ChangeSignal(), dict[str, list[JobProfile]]()

    @property
    def free_cards(self) -> int:
        return CARDS - sum(job.gpus for job in self._in_state("running"))

    @property
    def has_queue(self) -> bool:
        return bool(self._in_state("queued"))

    def end_a_job(self) -> None:
        (job := self._in_state("running")[0]).state = "done"
        ended = Run("compute", run_s=RUN_S, ended_at=self._clock.epoch_s())
        self._new_runs.setdefault(job.user, []).append(JobProfile("/", "python", job.script, (ended,)))
        self._ledger += self._rows(job)
        self._start_what_fits()

    async def invoke(self, method: str, timeout_s: float | None, *arguments: Any) -> Any:
        self.messages += 1
        await asyncio.sleep(0)
        _, request, plain = arguments
        sent = json.dumps(plain)
        if request == requests.REPORT:
            await self._changed.after(plain["seen"], plain["timeout_s"])
        with self._clock.on_a_node():
            return json.dumps({"result": self._answer(request, json.loads(sent))}).encode() + b"\n"

    def _answer(self, request: str, arguments: dict[str, Any]) -> object:
        match request:
            case requests.REPORT:
                return self._report(arguments["jobs"])
            case requests.BIDS:
                return [
                    self._bid(job["request"].get("gpus", 1) if "request" in job else 1) for job in arguments["jobs"]
                ]
            case requests.ACCOUNTS:
                return self._accounts(arguments["confirmed"].get(self.actor_name, 0))
            case requests.LACKS:
                return [None] * len(arguments["places"])
            case requests.SYNC_LAB:
                rules = None if arguments["rules_version"] else to_plain(LabRules(1.0, Config(), Policy()))
                return {"is_leaving": False, "rules_version": 1.0, "rules": rules, "sealed_rules": rules and seal()}
            case requests.HAND_OVER:
                facts, (user, script, _) = arguments["facts"], arguments["seals"]["job"].split()
                job = NodeJob(facts["token"], facts["job_id"], arguments["resources"]["gpus"], user, script)
                self._jobs[job_id := len(self._jobs) + 1] = job
                self._start_what_fits()
                self.handed_over.fire()
                return {"id": job_id, "sizes": {}, "offsets": {}}
            case requests.WITHDRAW:
                if is_waiting := (job := self._jobs[int(arguments["job"])]).state == "queued":
                    job.state = "cancelled"
                    self._changed.fire()
                return is_waiting
            case requests.EXPORT_PROFILES:
                return to_plain(JobProfiles(profile=tuple(self._new_runs.pop(arguments["viewer"]["name"], ()))))
            case requests.IMPORT_PROFILES:
                return None
        raise ValueError(f"A simulated node does not know the request {request}.")

    def _bid(self, gpus: int) -> dict[str, Any]:
        free = self.free_cards
        if gpus <= free and not self.has_queue:
            return self._replies.bid | {"obstacle": None, "is_full": False, "free_in_s": []}
        is_full = not self._may_share and gpus > free
        return self._replies.bid | {"is_full": is_full, "has_own_queue": self.has_queue}

    def _report(self, job_ids: list[int]) -> dict[str, Any]:
        idle = self._replies.card | {"state": "idle", "jobs": []}
        return {
            "count": self._changed.count,
            "now": self._clock.epoch_s(),
            "cards": [self._replies.card] * (CARDS - self.free_cards) + [idle] * self.free_cards,
            "jobs": [self._view(job_id, self._jobs[job_id]) for job_id in job_ids],
            "carryovers": {self._jobs[job_id].token: {} for job_id in job_ids},
        }

    def _accounts(self, confirmed: int) -> dict[str, Any]:
        uses = tuple(
            LabJobUse(job.lab_id, job_id, job.user, Holding(1, job.gpus))
            for job_id, job in self._jobs.items()
            if job.state in ("queued", "running")
        )
        return {
            "queue_id": self.actor_name,
            "turn": "",
            "has_applied": True,
            "rows": list(enumerate(self._ledger, 1))[confirmed:],
            "has_more": False,
            "open_rows": [row for job in self._in_state("running") for row in self._rows(job)],
            "use": to_plain(NodeUse(uses)),
        }

    def _rows(self, job: NodeJob) -> list[Entry]:
        card, now = self._replies.card["uuid"], self._clock.epoch_s()
        return [Entry(now, RUN_S, job.user, job.script, card, 1 / job.gpus, 0, RUN_S, None, 0.0, None)] * job.gpus

    def _view(self, job_id: int, job: NodeJob) -> dict[str, Any]:
        view = self._replies.job | {"id": job_id, "origin": job.token, "state": job.state}
        if job.state in ("queued", "cancelled"):
            return view | {"attempts": [], "reason_code": "withdrawn" if job.state == "cancelled" else "its_turn"}
        return view

    def _start_what_fits(self) -> None:
        for job in self._in_state("queued"):
            job.state = "running" if job.gpus <= self.free_cards else "queued"
        self._changed.fire()

    def _in_state(self, state: str) -> list[NodeJob]:
        return [job for job in self._jobs.values() if job.state == state]
