"""Decides whether the processes that outlive a job's main one still work, and whose failure is the job's."""

from __future__ import annotations

import math
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from gpuco.attempt.host import Host

    Use = tuple[float, int]  # seconds of CPU, and bytes of disk traffic

IDLE_S, LOOK_S = 15.0, 1.0
# In real time, since a process works no faster on a fast clock
MIN_IDLE_S, MIN_LOOK_S = 2.0, 0.2
BUSY_CORES, BUSY_BYTES_PER_S = 0.1, 1 << 20
DISMISSAL_S = 1.0  # in which a script's last `kill`, or the death of its parent, ends a process
TICKS_PER_S = 100  # of a process's start, on every Linux that has CUDA

_DISMISSALS = {128 + number for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)}
_NO_FAILURES = (0, 128 + signal.SIGPIPE)  # the second is of a pipe's stage that has only lost its reader


class Background:
    """Every `at_s` is on the job's own clock, which stands still while it is paused.

    Each process is measured together with its descendants, since a shell or a trainer works through its children.
    """

    def __init__(self, host: Host[Any], speed: float, at_s: float) -> None:
        self.commands: dict[int, str] = {}  # by pid, at the last look
        self._host, self._speed = host, speed
        self._idle_s, self._look_s = max(IDLE_S, MIN_IDLE_S * speed), max(LOOK_S, MIN_LOOK_S * speed)
        self._began_at_s = self.next_look_at_s = at_s
        self._kept_until_s = at_s + self._idle_s
        self._card_pids, self._told_at_s = list[int](), at_s  # by the agent
        self._on_card_at_s: dict[int, float] = {}  # when each of its processes last used a card
        self._untraced_at_s = -math.inf  # the same, for use that may be any of theirs
        self._looks: list[tuple[float, dict[int, Use]]] = []  # back to the first that is `_idle_s` old
        self._workers: set[int] = set()
        self._trainers: set[int] = set()  # they have worked on a card on their own, after the main process
        self._old: set[int] = set()  # they had run beside the main process for a while
        self._fresh: set[int] = set()  # the others that it left, and had not killed
        self._blameless: set[int] = set()

    @property
    def is_measured(self) -> bool:
        return len(self._looks) > 1

    @property
    def is_working(self) -> bool:
        """Whether anything has been measured to work lately."""
        return self.is_measured and (bool(self._workers) or self._has_untraced_use)

    @property
    def is_idle(self) -> bool:
        return self.is_measured and not self.is_working

    @property
    def is_over(self) -> bool:
        return self.is_idle and self._looks[-1][0] >= self._kept_until_s

    def on_resumed(self, at_s: float) -> None:
        """Give it its full time again. Between short pauses, no sample of its card may have seen it work."""
        self._kept_until_s = at_s + self._idle_s

    def on_ended(self, pid: int, at_s: float) -> None:
        """Look again at once after a worker's end, or a time limit before the next look would fail a finished job."""
        if pid in self._workers:
            self.next_look_at_s = min(self.next_look_at_s, at_s)

    def on_card_use(self, pids: list[int], at_s: float) -> None:
        self._card_pids, self._told_at_s = pids, at_s
        self._on_card_at_s |= {pid: at_s for pid in pids if pid in self.commands}  # it may end before the next look

    def step(self, at_s: float) -> None:
        if at_s < self.next_look_at_s - 1e-6:
            return
        self.next_look_at_s = at_s + self._look_s
        trees = _trees(family := self._host.family())
        self.commands = {process.pid: self._host.describe(process) for process in family}
        on_cards = self._look_at_cards(family, trees, at_s)
        if not self._workers <= trees.keys():  # another process may have waited for this one
            self._kept_until_s = at_s + self._idle_s
        self._looks.append((at_s, {root: self._use_of(tree) for root, tree in trees.items()}))
        while len(self._looks) > 2 and self._looks[1][0] <= at_s - self._idle_s:
            del self._looks[0]
        if not self.is_measured:
            self._old = {each.pid for each in family if self._is_old(each)}
            self._fresh = {each.pid for each in family if not each.is_dying} - self._old
            busy = {root for root, use in self._looks[0][1].items() if _is_work(use, self._age_s(trees[root][0]))}
        else:
            busy = self._workers = self._busy_since(*self._looks[0]) | self._busy_since(*self._looks[-2]) | on_cards
        idle = {each.pid for root in trees.keys() - busy for each in trees[root]}
        is_early = at_s < self._began_at_s + self._idle_s
        self._blameless = set() if self._has_untraced_use else idle & self._old if is_early else idle

    def is_failure(self, pid: int, exit_code: int, at_s: float) -> bool:
        """Whether this end of a process fails the job. That of a monitor or of a dismissed server does not.

        Call it before the process is reaped.
        """
        if exit_code in _NO_FAILURES or pid in self._blameless or self._host.has_container:
            return False
        if pid not in self.commands and (unseen := self._host.look_up(pid)) and self._is_old(unseen):
            if not _is_work(self._use_of([unseen]), self._age_s(unseen)):  # a helper that ends with its parent
                return False
            self._old.add(pid)
        since_s = at_s - self._began_at_s
        if exit_code in _DISMISSALS and pid in self._old:  # a server takes a while to shut down
            return since_s >= self._idle_s
        was_dismissed_by_force = exit_code == 128 + signal.SIGKILL and pid not in self._fresh
        return not (exit_code in _DISMISSALS or was_dismissed_by_force) or since_s >= DISMISSAL_S * self._speed

    @property
    def _has_untraced_use(self) -> bool:
        return self._looks[-1][0] - self._untraced_at_s < self._idle_s

    def _look_at_cards(self, family: list[Any], trees: dict[int, list[Any]], at_s: float) -> set[int]:
        """Return the trees that have used a card lately. Without an agent, any that could is taken to."""
        has_agent = at_s - self._told_at_s < self._idle_s / 2
        suspects = [] if has_agent else [each.pid for each in family if self._host.has_cuda(each)]
        self._on_card_at_s |= {pid: at_s for pid in (*self._card_pids, *suspects) if pid in self.commands}
        if has_agent and any(pid not in self._on_card_at_s for pid in self._card_pids):
            self._untraced_at_s = at_s
        lately = {pid for pid, used_at_s in self._on_card_at_s.items() if at_s - used_at_s < self._idle_s}
        # Such a process is the job's own work. If it then goes idle it has hung, and to end it would report a success.
        is_late = at_s > self._began_at_s + self._idle_s
        self._trainers |= {pid for pid in self._card_pids if has_agent and (is_late or pid not in self._old)}
        self._trainers &= self.commands.keys() if self.is_measured else set()
        return {root for root, tree in trees.items() if any(each.pid in lately | self._trainers for each in tree)}

    def _busy_since(self, then_s: float, before: dict[int, Use]) -> set[int]:
        at_s, uses = self._looks[-1]
        busy = set()
        for root, (cpu_s, disk_bytes) in uses.items():
            earlier_cpu_s, earlier_bytes = before.get(root, (0.0, 0))
            if _is_work((cpu_s - earlier_cpu_s, disk_bytes - earlier_bytes), (at_s - then_s) / self._speed):
                busy.add(root)
        return busy

    def _use_of(self, tree: list[Any]) -> Use:
        return sum(each.cpu_s for each in tree), sum(sum(self._host.disk_bytes(each.pid)) for each in tree)

    def _is_old(self, process: Any) -> bool:
        return self._age_s(process) * self._speed >= self._idle_s

    def _age_s(self, process: Any) -> float:
        return float(self._host.uptime_s() - process.started_ticks / TICKS_PER_S)


def _is_work(use: Use, real_s: float) -> bool:
    return use[0] > BUSY_CORES * real_s or use[1] > BUSY_BYTES_PER_S * real_s


def _trees(family: list[Any]) -> dict[int, list[Any]]:
    """Return each outermost process and its descendants, by its pid."""
    children: dict[int, list[Any]] = {}
    for process in family:
        children.setdefault(process.parent, []).append(process)
    pids = {process.pid for process in family}
    trees = {process.pid: [process] for process in family if process.parent not in pids}
    for tree in trees.values():
        for process in tree:
            tree += children.pop(process.pid, [])
    return trees
