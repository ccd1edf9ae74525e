"""The base of a node's agent and of a cluster's coordinator: a stored queue, and the means to change it."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from gpuco.attempt.verdict import Ending
from gpuco.common.paths import Home
from gpuco.common.units import counted
from gpuco.model.curve import JobsCurves
from gpuco.model.job import CardChoice, Job, Request
from gpuco.protocol.reasons import Reason, because
from gpuco.protocol.replies.jobs import JobView
from gpuco.queue.change_signal import ChangeSignal
from gpuco.queue.intake import Intake
from gpuco.queue.lifecycle import Lifecycle
from gpuco.queue.notifier import Notifier
from gpuco.queue.notify_line import line_for
from gpuco.queue.ports import Ports
from gpuco.queue.store import Store
from gpuco.queue.store.last_ids import LastIds
from gpuco.queue.store.outbox import Notice
from gpuco.queue.store.records import JobRecord
from gpuco.queue.store.rollback import RESTORED_AT, catch_up_with_logs
from gpuco.queue.supervision.supervisors import Supervisors
from gpuco.queue.tasks import Tasks
from gpuco.queue.verdicts import Verdicts
from gpuco.queue.views.job import JobViews
from gpuco.schedule import events
from gpuco.schedule.core import Core
from gpuco.server.access import Peer

TELL_OF_RESTORE_S = 120.0  # real time; an agent may be started twice, to survive a logout

log = logging.getLogger(__name__)


class QueueService(ABC):
    """It uses the core to rank and estimate jobs. All that concerns cards is left to the abstract methods."""

    applies_user_rules = True  # a personal cluster leaves them to its nodes

    def __init__(self, home: Home, store: Store, ports: Ports, core: Core) -> None:
        self.ports, clock = ports, ports.clock
        self.home, self.store, self.clock, self.core, self.node = home, store, clock, core, core.node
        self.node.clock_speed = clock.speed
        self.lifecycle, self.queue_id = Lifecycle(store, self.running_gpu_s), store.queue_id()
        self.last_ids = LastIds(home, store)
        self.changed = ChangeSignal()  # a job's or a card's state has changed, or something was decided
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.reading_accounts = asyncio.Lock()  # one `stats` at a time
        self.waits_since: list[float] = []  # when each `wait` that is under way began
        self.cluster_polls: dict[str, tuple[float, tuple[int, ...]]] = {}  # by user: when, and for which jobs
        self.tasks = Tasks(self.fail)
        self.supervisors = Supervisors(ports, self.node)
        self._intake = Intake(store, self.node)
        verdicts = Verdicts(store, lambda: self.views(None), self.add_error)
        self._notifier = Notifier(store, self.supervisors, clock.now, verdicts, self.send_notice)

    @abstractmethod
    def feed(self, *batch: events.Event) -> None:
        """Tell the core of these events, and of what has changed in the store."""

    @abstractmethod
    def catch_up(self) -> None:
        """Bring the store and the core in step. It is called before each request."""

    @abstractmethod
    def views(self, viewer: str | None) -> JobViews:
        """Return the views of jobs for one reply to that user. None sees everything."""

    @abstractmethod
    async def curves_of(self, job_ids: Sequence[int], names: Sequence[str] = ()) -> JobsCurves:
        """Return the curves of these metrics, or without names of all. A job that is out of reach is left out."""

    @abstractmethod
    async def add_error(self, record: JobRecord, view: JobView) -> None:
        """Fill in what the log of a failed job says, if that can be read."""

    @abstractmethod
    def running_gpu_s(self, job_ids: Sequence[int]) -> float:
        """Return what the present attempts of these jobs have been charged so far."""

    @abstractmethod
    def end_jobs(self, job_ids: Sequence[int], ending: Ending) -> None:
        """Store why these running jobs are to end, and then tell them. Raise an error if it cannot be stored."""

    @abstractmethod
    def stop_early(self, job_id: int, evidence: str) -> None:
        """End a running job as hopeless, after its chance to save."""

    @abstractmethod
    def check_running_edit(self, job: Job, changes_limit: bool) -> str | None:
        """Raise an error if the running job cannot become this. Return any warning, in words that follow its id."""

    @abstractmethod
    def apply_running_edit(self, job: Job) -> None:
        """Apply a stored change to a running job."""

    @abstractmethod
    def with_cards(self, request: Request, gpus: int | None, all_gpus: bool, on: tuple[int, ...] | None) -> Request:
        """Fill in the request from --gpus and --on. What is None stays as it is."""

    @abstractmethod
    def refusal(self, request: Request, environment: dict[str, str]) -> str | None:
        """Return why the request could never be met, if that is so."""

    @abstractmethod
    def cards_by_node(self) -> dict[str, int]:
        """Return how many cards each node has, to plan a pipeline by."""

    def within_visible_cards(
        self, request: Request, environment: dict[str, str], all_gpus: bool
    ) -> tuple[Request, str | None]:
        """Narrow the request to the cards that the submitter's environment names. Return it with a notice, if any."""
        return request, None

    async def send_notice(self, notice: Notice, record: JobRecord) -> Reason | None:
        """Run a notification's line in the job's directory and environment. Return why it failed, if it did."""
        line, environment = line_for(notice.line, self.store.jobs.environment(notice.job_id) | notice.variables)
        log_path = self.home.notify_log_of(notice.job_id)
        problem = await self.supervisors.run_line(record, f"notice-{notice.id}", line, environment, log_path)
        return because("notify_failed", why=problem, log=log_path) if problem else None

    def note_removal(self, job_ids: Sequence[int]) -> None:  # noqa: B027
        """Hear of jobs that are about to be removed, in that transaction."""

    def note_submitter(self, peer: Peer) -> None:  # noqa: B027
        """Remember the groups of a user who submits a job."""

    def grants(self, request: Request, choice: CardChoice) -> bool:
        """Whether the job is sure to have the cards that its command picks by itself."""
        return request.gpus >= max(self.cards_by_node().values(), default=1)

    def with_picked_cards(self, request: Request) -> Request:
        """Keep a job whose command picks cards by itself off any that are added later."""
        return request

    def check_command(self, argv: Sequence[str], request: Request) -> Iterable[str]:
        """Raise an error for a command that cannot be run well. Return any notices about it."""
        return ()

    def catch_up_after_restore(self, known_ids: Iterable[int] = ()) -> None:
        """If the database is older than the files beside it, hold the waiting jobs, and skip the ids that it forgot."""
        highest_id = max([self.last_ids.of_jobs, *known_ids])
        with contextlib.suppress(sqlite3.OperationalError):  # it must start on a full disk too
            is_old = catch_up_with_logs(self.store, self.home, self.clock.now(), highest_id, self.last_ids.is_ahead())
            self.hold_lost_jobs()
            if is_old:
                log.warning("%s", self.restore_notice())
            with self.store.transaction:
                self.last_ids.skip()
        self.last_ids.note()

    def hold_lost_jobs(self) -> None:  # noqa: B027
        """Hold the jobs whose ends a restore has lost. A cluster's head hears of those from its nodes."""

    def restore_notice(self) -> str | None:
        """Return what to tell of a restore that was noticed just now."""
        at = self.store.get_value(RESTORED_AT)
        if at is None or not 0 <= self.clock.real_s(self.clock.now() - at) < TELL_OF_RESTORE_S:
            return None
        held = self.store.jobs.count_where("state = 'held'")
        advice = ". Check `gpuco queue`, and `gpuco release` those that have not run" if held else ""
        return (
            "The database is older than the state beside it, as after a restore from a backup. "
            f"Later submissions, drains and reservations are lost. Held: {counted(held, 'job')}{advice}."
        )

    @contextlib.contextmanager
    def changing(self) -> Iterator[float]:
        """Open a transaction, and give the time. Afterwards the core, waiters and notifications hear of the change."""
        with self.store.transaction:
            yield self.clock.now()
        self.last_ids.note()
        self.feed()
        self.changed.fire()
        self._notifier.wake()

    def open_time_gates(self) -> None:
        """Let the jobs start whose --at time has come."""
        if (due_at := self.store.jobs.next_time_gate()) and due_at <= self.clock.now():
            with self.changing() as now:
                self.store.jobs.open_time_gates(now)

    def check_group_budgets(self) -> None:
        """Hold the jobs of groups whose running ones have used up their GPU hours."""
        if spent := [
            each.id for each in self.store.groups.with_budget_in_use() if self.lifecycle.kept_back_by_budget(each)
        ]:
            with self.changing() as now:
                self.lifecycle.settle((), now, spent)

    def forget_history_before(self, at: float) -> None:
        self.store.decisions.forget_jobless_before(at)

    def fail(self, error: BaseException) -> None:
        """End the service with this error."""
        if not self.ended.done():
            self.ended.set_exception(error)

    def close(self) -> None:
        self.tasks.cancel()
        self.ports.launcher.close()
