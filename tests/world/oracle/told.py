"""The record of what users asked for, and of what they were told. It holds no judgement."""

import math
from dataclasses import dataclass, field

from tests.world.oracle import delays, typed

OPEN, AT_WORK, ENDED = ("queued", "held", "running", "paused"), ("running", "paused"), ("done", "failed", "cancelled")
CHANGES = ("cancel", "hold", "release", "retry", "edit")


@dataclass
class Change:
    """A request about a job. One that got no reply may have been carried out or not."""

    command: object
    verb: str
    asked_at: float
    answered_at: float
    is_sure: bool
    options: dict
    was: str | None = None
    state: str | None = None
    has_effect: bool = True


@dataclass
class Job:
    label: str
    machine: object  # None for the cluster's
    submission: object = None  # the command, if its reply named this job
    options: dict | None = None  # of that command, if it was a `submit`
    view: dict | None = None  # the latest
    seen_before: float = -math.inf
    seen_at: float = -math.inf
    state_since: float = 0.0
    is_gone: bool = False
    requests: list = field(default_factory=list)  # each change of its view's, as (after, by, request)
    changes: list = field(default_factory=list)

    def __str__(self):
        return f"job {self.label}"

    @property
    def is_gang(self):
        return bool(self.view and (self.view["request"]["nodes"] > 1 or self.view["request"]["servers"]))

    @property
    def is_settled(self):
        return (
            bool(self.view)
            and self.view["state"] in ENDED
            and not any(c.answered_at >= self.seen_at for c in self.changes)
        )

    def may_have(self, flag):
        """Whether it had this option, or its command line is not known."""
        return self.options is None or flag in self.options

    def requests_during(self, since, until):
        """Return each request that it may have had at some moment of that time."""
        gone_by = [by for _, by, _ in self.requests[1:]] + [math.inf]
        spans = zip(self.requests, gone_by, strict=False)
        return [request for (after, _, request), end in spans if after <= until and end >= since]

    def asked(self, verb, since=-math.inf, until=math.inf):
        """Return the requests of this kind that may have taken effect in that time."""
        return [c for c in self.changes if c.verb == verb and c.answered_at >= since and c.asked_at <= until]


@dataclass
class Reservation:
    machine: object
    view: dict
    made_at: float
    starts_at: float
    ends_at: float
    is_sure: bool = True
    removed_at: float = math.inf

    def is_against(self, run):
        is_holder = run.user == self.view["user"] or run.group == self.view["group"]
        return run.machine is self.machine and not is_holder and not set(run.cards).isdisjoint(self.view["gpus"])


@dataclass
class Drain:
    machine: object
    cards: list | None  # None for the whole node
    since: float
    until: float = math.inf


class Told:
    def __init__(self, world):
        self.world = world
        self.jobs, self.commands, self.reservations, self.drains = {}, [], [], []
        self.news = []  # each job that has been seen since the last check, with its view before that
        self.unanswered_workflows = []  # each submission of a workflow's that got no reply, as (user, since, until)
        self.new_commands = []  # since the last check

    @property
    def now(self):
        return self.world.now

    def job(self, machine, job_id):
        node, _, job_id = str(job_id).rpartition(":")
        machine = self.world.nodes[node] if node else machine
        label = machine.label(job_id) if machine else job_id
        return self.jobs.get(label) or self.jobs.setdefault(label, Job(label, machine))

    def jobs_of(self, run):
        """Return the job that its user submitted, and the job that it is on its node. Often they are one."""
        return self.jobs[run.job], self.jobs[run.local_job]

    def has_seen(self, run):
        """Whether its job has been listed since it started."""
        return all(label in self.jobs and self.jobs[label].seen_at > run.started_at for label in run.labels)

    def runs_of(self, job):
        return self.world.runs_of(job.label)

    def delay_of(self, job, *parts):
        """Return what can delay news between the job's queue and its runs, and how long that takes otherwise."""
        if job.machine:
            return delays.on_node(job.machine, self.runs_of(job), *parts), delays.PROMPT_S
        return delays.in_cluster(self.world, self.runs_of(job)), delays.CLUSTER_PROMPT_S

    def was_typed(self, *words, since=-math.inf):
        return any(set(words) <= set(each.words) for each in self.commands if each.ended_at >= since)

    def unsettled_ids(self, machine):
        """Return the ids of a queue's jobs that had not ended when last seen, were asked to change, or are new."""
        jobs = (job for job in self.jobs.values() if job.machine is machine and not job.is_gone)
        labels = [job.label for job in jobs if not job.is_settled]
        labels += (run.local_job for run in (machine.runs if machine else ()) if run.local_job not in self.jobs)
        return [label.rpartition(":")[2] for label in dict.fromkeys(labels)]

    def on_listing(self, machine, views, is_whole):
        """Take the views of some of a queue's jobs, or of all."""
        listed = [self.job(machine, view["id"]) for view in views]
        for job, view in zip(listed, views, strict=True):
            before, job.view = job.view, view
            if not (before or job.submission) and machine:
                self._note_any_workflow(job)
            if not before or any(before[key] != view[key] for key in ("state", "is_suspended", "started_at")):
                job.state_since = self.now
            if not before or before["request"] != view["request"]:
                job.requests.append((job.seen_at, self.now, view["request"]))
            job.seen_before, job.seen_at = job.seen_at, self.now
            self.news.append((job, before))
        for job in self.jobs.values() if is_whole else ():
            if job.machine is machine and job.seen_at < self.now and not job.is_gone:
                job.is_gone = True
                self.news.append((job, job.view))

    def _note_any_workflow(self, job):
        """The end of a workflow is its user's cancel, also of a job whose id it never heard."""
        at = job.machine.world_time(job.view["submitted_at"])
        for user, since, until in self.unanswered_workflows:
            if user == job.view["user"] and since - 0.01 <= at <= until + 0.01:
                job.changes.append(Change(None, "cancel", since, math.inf, False, {}))

    def on_command(self, command):
        self.commands.append(command)
        self.new_commands.append(command)
        options = typed.options_of(command.words)
        for exchange in command.exchanges:
            if exchange.name in CHANGES:
                self._on_change(command, exchange, options)
            elif exchange.name in ("submit", "pipeline") and exchange.result and "--dry-run" not in options:
                for job_id in () if exchange.result.get("is_repeat") else exchange.result["ids"]:
                    job = self.job(exchange.machine, job_id)
                    job.submission, job.options = command, options if exchange.name == "submit" else None
            elif exchange.name in ("reserve", "reservations") and not exchange.was_refused:
                self._on_reservation(command, exchange, options)
            elif exchange.name == "drain" and not exchange.was_refused:
                self._on_drain(command, exchange)

    def _on_change(self, command, exchange, options):
        facts = (command, exchange.name, command.began_at, command.ended_at)
        for each in (each for each in exchange.result or () if "refused" not in each):
            change = Change(*facts, True, options, each["was"], each["state"], each.get("edited", True))
            self.job(exchange.machine, each["id"]).changes.append(change)
        if exchange.is_unanswered:
            for job in self.jobs.values():
                if job.machine is exchange.machine:
                    job.changes.append(Change(*facts, False, options))

    def _on_reservation(self, command, exchange, options):
        machine = exchange.machine
        if "--remove" in options:
            for each in self.reservations:
                words = str(each.view["id"]), f"{each.machine.name}:{each.view['id']}"
                if each.machine is machine and any(word in command.words for word in words):
                    each.removed_at = min(each.removed_at, command.began_at)
                    each.is_sure &= not exchange.is_unanswered
        elif exchange.name == "reserve" and exchange.result:
            view = exchange.result["reservation"]
            times = (machine.world_time(view[key]) for key in ("starts_at", "ends_at"))
            self.reservations.append(Reservation(machine, view, command.ended_at, *times))
        elif exchange.name == "reserve":
            cards, ends_jobs = [card.index for card in machine.cards], "--end-jobs" in options
            view = {"id": None, "user": None, "group": None, "gpus": cards, "ends_jobs": ends_jobs}
            self.reservations.append(Reservation(machine, view, command.began_at, self.now, math.inf, is_sure=False))

    def _on_drain(self, command, exchange):
        for drain in self.drains:
            if drain.machine is exchange.machine:
                drain.until = min(drain.until, command.began_at)
        if state := exchange.result:
            self.drains.append(Drain(exchange.machine, None if state["whole_node"] else state["gpus"], self.now))
