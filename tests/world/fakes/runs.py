"""The record of what one execution of a job's command really did."""

import math
import signal

from tests.world.fakes import users
from tests.world.fakes.spans import Spans


class Run:
    def __init__(self, supervisor, environment):
        self.supervisor, self.environment = supervisor, environment
        self.machine = machine = supervisor.machine
        self.labels = self.job, self.local_job = supervisor.labels  # they differ for a cluster's job
        self.rank = int(environment.get("GPUCO_NODE_RANK", 0))
        self.number = 1 + sum(run.rank == self.rank for run in machine.world.runs_of(self.job))
        self.user = users.by_uid(supervisor.process.uid).pw_name
        self.group = users.GROUP_OF[self.user]
        self.cards = machine.cards.named_in(environment)
        self.launched_at, self.started_at, self.ended_at = supervisor.launched_at, machine.now, None
        self.states = [(machine.now, "running")]  # of its program: also paused, suspended and ended
        self.signals = []  # that reached it while its program lived, as (time, name); SIGCONT is left out
        self.has_finished = self.has_saved = self.has_shared = self.ran_out_of_memory = False
        self.has_printed_work = self.has_printed_its_end = False
        self.crowded_by = []  # the runs that were on its cards when it ran out of memory, and None for an outsider
        self.longest_idle_s, self.is_detached = 0.0, False
        self.card_work, self.host_work = Spans(), Spans()
        self.peaks = []  # each new peak of its memory, as (time, MiB)
        self.slowdowns = []  # each tick in which it took turns on its card, as (time, seconds lost, with whom)
        self.hung_s, self.lowest_loss = 0.0, math.inf
        self.is_hung = self.has_diverged = self.was_ever_crowded = False
        self.processes = []
        self._judged_signals = 0

    def __str__(self):
        part = f", part {self.rank}," if "GPUCO_NODE_RANK" in self.environment else ""
        return f"run {self.number} of job {self.job}{part} on {self.machine.name}"

    __repr__ = __str__

    @property
    def state(self):
        return self.states[-1][1]

    @property
    def is_alive(self):
        return self.ended_at is None

    @property
    def last_alive_at(self):
        return self.machine.now if self.is_alive else self.ended_at

    @property
    def main(self):
        return self.processes[0]

    @property
    def exit_code(self):
        """As a shell would give it."""
        status = self.processes[1].status if self.is_detached else self.main.status
        return status if status is None or status >= 0 else 128 - status

    @property
    def signal_names(self):
        return [name for _, name in self.signals]

    @property
    def was_told_to_end(self):
        return any(name != "SIGSTOP" for name in self.signal_names)

    @property
    def was_asked_to_save(self):
        """When it first got a checkpoint signal, if it did."""
        return next((at for at, name in self.signals if name.startswith("SIGUSR")), None)

    @property
    def first_ending_at(self):
        """When it was first told to end, or its program ended."""
        ends_at = [at for at, state in self.states if state == "ended"]
        return min([*(at for at, name in self.signals if name != "SIGSTOP"), *ends_at], default=math.inf)

    @property
    def has_succeeded(self):
        """Whether it did all its work and exited with 0, undisturbed, and with a loss that is finite."""
        return self.has_finished and self.exit_code == 0 and not (self.was_told_to_end or self.has_diverged)

    @property
    def has_shown_its_success(self):
        """Whether it printed the end of its count and exited with 0, with or without a signal to save."""
        has_doubt = self.is_detached or self.behaviour.children or self.has_diverged
        return self.has_printed_its_end and self.exit_code == 0 and not has_doubt

    @property
    def may_have_lost_its_result(self):
        return self.supervisor.was_killed or self.supervisor.lost_its_result

    def running_s(self, until=math.inf):
        """Return how long its program had run by then, without pauses and suspensions."""
        return sum(max(0.0, min(end, until) - at) for at, end, state in self._spans() if state == "running")

    def last_time_in(self, *states):
        return max((end for _, end, state in self._spans() if state in states), default=-math.inf)

    def was_in(self, states, since, until):
        return any(state in states and at <= until and end >= since for at, end, state in self._spans())

    def take_unjudged_signal(self):
        if self._judged_signals == len(self.signals):
            return None
        self._judged_signals += 1
        return self.signals[self._judged_signals - 1]

    def note_signal(self, number):
        entry = self.machine.now, signal.Signals(number).name
        if number != signal.SIGCONT and self.state != "ended" and entry not in self.signals[-1:]:
            self.signals.append(entry)

    def note_state(self, state):
        if state != self.state:
            self.states.append((self.machine.now, state))
        if self.is_alive and all(process.ended for process in self.processes):
            self.ended_at = self.machine.now
            self.machine.world.timeline.note(f"{self} has ended with {self.exit_code}")

    def _spans(self):
        ends = [at for at, _ in self.states[1:]] + [self.machine.now]
        return ((at, end, state) for (at, state), end in zip(self.states, ends, strict=True))
