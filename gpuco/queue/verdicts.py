"""Words the brief verdict that goes with a notification."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from gpuco.display import brief, ranking
from gpuco.protocol.replies.jobs import JobView
from gpuco.protocol.replies.runs import RunView
from gpuco.protocol.rows import unpacked
from gpuco.queue.store import Store
from gpuco.queue.store.outbox import Notice
from gpuco.queue.store.records import JobRecord
from gpuco.queue.views.job import JobViews
from gpuco.queue.views.runs import RunViews

PAGE = 100  # between pages, other work has its turn


class Verdicts:
    def __init__(
        self, store: Store, views: Callable[[], JobViews], add_error: Callable[[JobRecord, JobView], Awaitable[None]]
    ) -> None:
        self._store, self._views, self._add_error = store, views, add_error

    async def of(self, notice: Notice, record: JobRecord) -> dict[str, str]:
        """Return its variables. The stored message stands alone if the job has moved on, as after a quick retry."""
        message, told = notice.variables["GPUCO_MESSAGE"], notice.variables
        if "GPUCO_GROUP" in told:
            runs = await self._runs_of(record.job.group or 0)
            worst = self._store.jobs.get(int(str(brief.worst_of(runs) or 0).removeprefix(self._store.id_prefix)))
            lines = [message, *brief.summary_lines(runs), *(brief.job_lines(await self._view(worst)) if worst else ())]
            return _variables(lines, told["GPUCO_STATE"], any(map(ranking.is_not_finite, runs)))
        view = await self._view(record)
        is_current = record.state == told["GPUCO_STATE"]
        if warning := told.get("GPUCO_WARNING"):
            is_current &= any(each["code"] == warning for each in view["warnings"])
        lines = brief.job_lines(view) if is_current else [message]
        return _variables(lines, told["GPUCO_STATE"], ranking.is_not_finite(view))

    async def _runs_of(self, group_id: int) -> list[RunView]:
        job_ids, views, runs = self._store.jobs.ids_where("group_id = ?", group_id), RunViews(self._views()), []
        for first in range(0, len(job_ids), PAGE):
            runs += [unpacked(each) for each in views.of(job_ids[first : first + PAGE])]
            await asyncio.sleep(0)
        return runs

    async def _view(self, record: JobRecord) -> JobView:
        await self._add_error(record, view := self._views().of(record))
        return view


def _variables(lines: list[str], state: str, is_not_finite: bool) -> dict[str, str]:
    """Return those that are worded only when the notification is sent.

    - `GPUCO_VERDICT`: The result in a few lines, as `gpuco wait --brief` prints it.
    - `GPUCO_LEVEL`: `success`, `warning` or `failure`.
    """
    level = "failure" if state == "failed" else "success" if state == "done" and not is_not_finite else "warning"
    return {"GPUCO_VERDICT": "\n".join(lines), "GPUCO_LEVEL": level}
