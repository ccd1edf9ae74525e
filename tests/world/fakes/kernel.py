"""A machine's process table, with Linux's rules for signals, sessions and orphans."""

import itertools
import signal
from signal import SIGCONT, SIGKILL, SIGSTOP

INIT = 1
FIRST_PID = 5_000_000  # above any real one, so that no mistake can signal a real process


class Process:
    def __init__(self, pid, parent, session, uid, words, started_ticks):
        self.pid, self.parent, self.session, self.uid, self.words = pid, parent, session, uid, words
        self.started_ticks, self.cpu_s, self.written_bytes = started_ticks, 0.0, 0
        self.ended = self.is_dying = self.is_stopped = self.is_subreaper = False
        self.status = None  # as in Python: its exit code, or minus the signal that ended it
        self.container_id = None
        self.handlers = {}  # by signal; None ignores it
        self.pending = []  # the calls that wait for it to be continued
        self.on_signal = lambda number: None
        self.on_change = lambda: None  # it was stopped, continued or ended
        self.on_child_end = lambda child: None

    @property
    def caught_signals(self):
        return sum(1 << (number - 1) for number, handler in self.handlers.items() if handler)

    def when_running(self, call):
        if self.is_stopped:
            self.pending.append(call)
        elif not self.ended:
            call()


class Kernel:
    def __init__(self, name, timeline, uptime_s):
        self.table = {}
        self._name, self._timeline, self._pids = name, timeline, itertools.count(FIRST_PID)
        self._uptime_s = uptime_s

    def spawn(self, parent, words, uid=None, new_session=False):
        """With no parent it is a child of init, as a daemon's process is."""
        pid, ticks = next(self._pids), int(self._uptime_s() * 100) + 1
        session = pid if new_session or not parent else parent.session
        uid = parent.uid if uid is None else uid
        self.table[pid] = process = Process(pid, parent.pid if parent else INIT, session, uid, words, ticks)
        process.container_id = parent and parent.container_id
        return process

    def descendants(self, pid):
        found = [each for each in self.table.values() if each.parent == pid]
        for process in found:
            found += (each for each in self.table.values() if each.parent == process.pid)
        return found

    def disk_bytes(self, pid):
        return 0, self.table[pid].written_bytes if pid in self.table else 0

    def kill(self, pid, number):
        if not (process := self.table.get(pid)):
            return
        if number != SIGCONT or process.is_stopped:
            self._timeline.note(f"{self._name}: {signal.Signals(number).name} to {pid} ({process.words[0]})")
        process.on_signal(number)
        if number == SIGKILL:
            self.end(process, -number)
        elif number in (SIGSTOP, SIGCONT):
            self._set_stopped(process, number == SIGSTOP)
        elif handler := process.handlers.get(number, lambda: self.end(process, -number)):
            process.when_running(handler)

    def send(self, targets, *numbers):
        for process in list(targets):
            for number in numbers:
                self.kill(process.pid, number)

    def kill_container(self, container_id):
        inside = [each for each in self.table.values() if each.container_id == container_id]
        self.send(inside, SIGKILL)

    def end(self, process, status):
        if process.ended:
            return
        process.ended, process.is_stopped, process.status = True, False, status
        del self.table[process.pid]
        reaper = parent = self.table.get(process.parent)
        while reaper and not reaper.is_subreaper:
            reaper = self.table.get(reaper.parent)
        for child in self.table.values():
            if child.parent == process.pid:
                child.parent = reaper.pid if reaper else INIT
        process.on_change()
        if parent:
            self._timeline.after(0.0, parent.when_running, lambda: parent.on_child_end(process))

    def _set_stopped(self, process, is_stopped):
        if process.is_stopped != is_stopped:
            process.is_stopped = is_stopped
            process.on_change()
            calls, process.pending = process.pending, []
            for call in calls:
                process.when_running(call)
