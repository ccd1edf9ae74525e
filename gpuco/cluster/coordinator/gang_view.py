"""Makes one view of the parts of a job across nodes, for one attempt."""

from __future__ import annotations

import json
from collections.abc import Mapping

from gpuco.protocol.reasons import because
from gpuco.protocol.replies.jobs import AttemptView, CodedText, JobView, PartView
from gpuco.queue.store.records import AttemptRecord
from gpuco.queue.views.job import public_reason
from gpuco.queue.views.whole_job import until_given_up

GATHERING_WORDS = {"unsent": "not asked yet, so as not to hold its cards", "holding": "ready"}
PARTS_NAMED = 4


class GangView:
    def __init__(
        self, attempt: AttemptRecord, latest: Mapping[int, JobView] | None = None, is_for_others: bool = False
    ) -> None:
        assert attempt.gang is not None
        self._gang, self._nodes, self._result = attempt.gang, [p.node for p in attempt.parts], attempt.gang.result()
        self._attempt, newer = attempt, latest or {}
        stored = {at: json.loads(part.view) for at, part in enumerate(attempt.parts) if part.view and at not in newer}
        self._views: dict[int, JobView] = dict(sorted((stored | dict(newer)).items()))
        if is_for_others:
            self._views = {index: view | {"reason": public_reason(view)} for index, view in self._views.items()}
        self.state = self._result.state if self._result else "running"
        self.gpu_hours = sum(view["gpu_hours"] for view in self._views.values())

    @property
    def parts(self) -> list[PartView]:
        return [self._part(index) for index in range(len(self._nodes))]

    @property
    def have_all_stalled(self) -> bool:
        """Whether every worker has. One alone may only be waiting for the others, as while they validate."""
        workers = (self._views.get(index) for index in range(self._gang.workers))
        at_work = [view for view in workers if not (view and view["state"] == "done")]
        return bool(at_work) and all(view and any(w["code"] == "stalled" for w in view["warnings"]) for view in at_work)

    @property
    def warnings(self) -> list[CodedText]:
        by_code = {w["code"]: w for each in reversed(self._views.values()) for w in each["warnings"]}
        return [warning for code, warning in by_code.items() if code != "stalled" or self.have_all_stalled]

    def whole(self) -> JobView | None:
        """Return the view of the part with the first cause, or else the first, with the figures of all."""
        deciding = self._result.part if self._result else None if self._gang.is_committed else self._gang.lead
        view = self._views.get(deciding or 0) or next(iter(self._views.values()), None)
        if view is None:
            return None
        if view["reason_code"] == "stalled" and not self.have_all_stalled:
            view = next((each for each in self._views.values() if self._is_at_work(each)), view)
        energies_wh = [each["energy_wh"] for each in self._views.values() if each["energy_wh"] is not None]
        metrics = {name: value for each in reversed(self._views.values()) for name, value in each["metrics"].items()}
        view = view | {"metrics": metrics, "warnings": self.warnings, "parts": self.parts}
        view["changed_files"] = sorted(
            {path for each in self._views.values() for path in each.get("changed_files", ())}
        )
        view["energy_wh"] = sum(energies_wh) if energies_wh else None
        if view["started_at"] and (held_s := (self._gang.committed_at or 0.0) - view["started_at"]) > 0:
            view["started_at"], view["run_s"] = self._gang.committed_at, max(0.0, (view["run_s"] or 0.0) - held_s)
        if self._result and self._result.ending.kind in ("lost", "unused"):
            view["exit_code"] = view["signal"] = view["likely_cause"] = None
        return view

    def finished(self) -> JobView | None:
        """Return `whole`, for an attempt that is over. Parts that only held their cards have not run."""
        if not (view := self.whole()):
            return None
        return until_given_up(view, self._attempt) if self._gang.is_committed else view | {"run_s": None}

    def while_open(self, view: JobView, lost_nodes: list[str]) -> JobView:
        """Give the view the state and the reason of the whole."""
        view = view | {"ended_at": None, "exit_code": None, "signal": None, "likely_cause": None}
        if not self._gang.is_committed:
            reason = because("gathering", parts="; ".join(self._progress()[:PARTS_NAMED]))
            view = view | {"state": "queued", "started_at": None, "run_s": None, "gpus": []}
        else:
            why = "its parts are ending" if self._gang.is_ending else self._first_at_work() or "starting"
            reason = because("on_nodes", nodes=", ".join(dict.fromkeys(self._nodes)), why=why)
            view["state"] = "running"
        if lost_nodes:
            reason, view["out_of_reach"] = because("out_of_reach", node=lost_nodes[0]), True
            view["expected_end_at"] = None
        return view | {"reason": reason.text, "reason_code": reason.code}

    def attempt(self) -> AttemptView | None:
        """Return the attempt, unless no part has a log to show."""
        whole, launched = self.whole(), [view for view in self._views.values() if view["attempts"]]
        if not (whole and launched and (self._gang.is_committed or self._result)):
            return None
        view = whole if whole["attempts"] else launched[0]
        ends_at = (part.ending.at for part in self._gang.parts if part.ending)
        ended_at = max((*ends_at, *(each["ended_at"] for each in launched if each["ended_at"])), default=None)
        where: AttemptView = view["attempts"][0] | {"node": view["node"] or "", "remote_id": view["id"]}
        where["gpu_hours"], where["wasted_gpu_hours"] = self.gpu_hours, view.get("wasted_gpu_hours", {})
        return where | {"remote_number": 1, "parts": self.parts, "ended_at": ended_at if self._result else None}

    def _first_at_work(self) -> str | None:
        return next((view["reason"] for view in self._views.values() if self._is_at_work(view)), None)

    def _is_at_work(self, view: JobView) -> bool:
        """A stalled part may only be waiting for the others."""
        return view["ended_at"] is None and (view["reason_code"] != "stalled" or self.have_all_stalled)

    def _progress(self) -> list[str]:
        def words(index: int) -> str:
            view = self._views.get(index)
            return GATHERING_WORDS.get(self._gang.parts[index].phase) or (view["reason"] if view else "asked")

        waiting_first = sorted(range(len(self._nodes)), key=lambda i: self._gang.parts[i].phase in GATHERING_WORDS)
        return [f"{self._nodes[index]}: {words(index)}" for index in waiting_first]

    def _part(self, index: int) -> PartView:
        view, workers, ending = self._views.get(index), self._gang.workers, self._gang.parts[index].ending
        return {
            "role": "worker" if index < workers else "server",
            "rank": index if index < workers else index - workers,
            "node": self._nodes[index],
            "remote_id": view["id"] if view else None,
            "state": view["state"] if view and not (ending and ending.kind == "lost") else None,
            "gpus": view["gpus"] if view else [],
            "exit_code": view["exit_code"] if view and not (ending and ending.kind == "stopped") else None,
            "has_log": bool(view and view["attempts"]),
        }
