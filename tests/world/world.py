"""The machines, their users and the oracle, on one timeline."""

import contextlib
import hashlib
import math
import os
import shlex
from collections import Counter, defaultdict
from unittest import mock

from gpuco.client.connection import call
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.protocol import requests
from tests.world import terminal
from tests.world.fakes import programs, system, users
from tests.world.fakes.cluster import Head
from tests.world.fakes.code import Repository
from tests.world.fakes.datagrams import Datagrams
from tests.world.fakes.lab import LabHead
from tests.world.fakes.machine import Machine
from tests.world.fakes.sockets import Sockets
from tests.world.fakes.timeline import EPOCH, Timeline
from tests.world.oracle import Oracle
from tests.world.oracle.told import ENDED

USER = "ada"  # of a command that names none, and of the cluster
LOOK_EVERY_S = 10.0
NEWS_S = 0.25  # from an event until a queue shows it
LOOK_AT_ALL_EVERY = 12  # of the looks; the others leave out the jobs that had ended


class World:
    def __init__(self, folder, seed=0, speed=1.0):
        """At a `speed`, the timeline is the agents' fast clock, and what they do in real time is that much rarer."""
        self.folder, self.seed, self.speed, self.epoch = folder, seed, speed, EPOCH
        self.timeline = Timeline()
        self.sockets = Sockets(self.timeline, speed)
        self.nodes, self.head, self.is_lab = {}, None, False
        self.datagrams = Datagrams(self)
        self.repository = Repository(self)
        self.runs, self.checkpoints = [], {}
        self.notifications = []  # each line of shell that was run, as (line, user, variables)
        self.errors, self.loops = [], []
        self.transitions = Counter()  # of attempts' phases
        self.stirred = None  # the supervisor that last entered a phase
        self.has_mps, self.look_every_s = True, LOOK_EVERY_S
        self.uid, self.client_sockets = 0, []  # of the command that is under way
        self.oracle = Oracle(self)
        self._runs_by_job, self._looks, self.looked_at = defaultdict(list), 0, 0.0
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        _make_programs(self.folder)
        self.repository.create()
        self._cleanup.enter_context(system.replaced_by(self))
        return self

    def __exit__(self, *_):
        with self._cleanup:
            for loop in self.loops:
                loop.kill()
            self.timeline.run(0.0)

    def start(self, config="", cards=2, nodes=1, system=True, policy=None):
        """Start an agent on each node, and a cluster if there are several. Without this, the first command does.

        `config` and `policy` are TOML or tables. With `system=False` the agents are ada's own, so she may do anything.
        """
        self.prepare(cards, nodes, system)
        for machine in self.nodes.values():
            machine.write_config(config, policy)
        return self.start_services()

    def start_lab(self, config="", cards=2, nodes=3, policy=None):
        """Start a lab. The first node is its head, and only that has the config."""
        self.prepare(cards, nodes, is_lab=True)
        for machine in self.nodes.values():
            machine.write_config(*((config, policy) if machine is self.node else ("",)))
        return self.start_services()

    def prepare(self, cards=2, nodes=1, system=True, is_lab=False):
        """Make the machines, but start nothing on them."""
        for number in range(1, nodes + 1):
            self.nodes[f"ws{number}"] = Machine(self, f"ws{number}", cards, system)
        self.is_lab = is_lab
        self.head = LabHead(self) if is_lab else Head(self, USER) if nodes > 1 else None

    def start_services(self):
        for service in self.services:
            service.start()
        self.timeline.run(4.0 if self.is_lab else 2.0 if self.head else 0.5)
        return self

    @property
    def services(self):
        return [*(machine.agent for machine in self.nodes.values()), *filter(None, [self.head])]

    # Commands

    def gpuco(self, line, user=USER, node=None, status=0):
        """Run a command, and return it. Its exit status must be `status`, unless that is None."""
        words = shlex.split(line) if isinstance(line, str) else list(map(str, line))
        with self.logged_in(user, node) as machine:
            self.timeline.note(f"{user}@{machine.name}$ gpuco {shlex.join(words)}")
            command = terminal.Command(words, user, self.now, machine, self.repository.edition)
            command.status, command.out, command.err = terminal.run(words)
            command.exchanges = [terminal.Exchange.on(each, self.nodes) for each in self.client_sockets if each.sent]
        command.ended_at = self.now
        self.timeline.note(f"  exit {command.status} {command.ids or ''} {command.err.strip()[:200]}".rstrip())
        self.oracle.told.on_command(command)
        self.look()
        assert status in (None, command.status), f"`gpuco {shlex.join(words)}`: {command.status}: {command.err}"
        return command

    def admin(self, line, **options):
        """Run a command as an administrator."""
        return self.gpuco(line, user=self.node.agent_user, **options)

    def submit(self, line, **options):
        """Submit one job, and return its id."""
        (job_id,) = self.gpuco(f"submit {line}", **options).ids
        return job_id

    @contextlib.contextmanager
    def past_the_lab(self):
        """Have plain commands mean a node's own queue, as `gpuco run` and executors do, which a world lacks."""
        with mock.patch.object(Home, "default_queue", lambda home: home):
            yield

    def reload(self, config, policy=None, node=None, status=0):
        """Replace a node's config, and have its agent read that."""
        self._machine(node).write_config(config, policy)
        return self.admin("agent --reload", node=node, status=status)

    def show(self, job_id):
        """Return the JSON of `gpuco show`, with nothing hidden."""
        is_of_cluster = isinstance(job_id, str) and not job_id.isdecimal()
        user = (self.head.user if self.head else USER) if is_of_cluster else self.node.agent_user
        return self.gpuco(f"show {job_id} --json", user=user).json

    def state(self, job_id):
        """Return the job's state at the last look."""
        return self.oracle.told.jobs[str(job_id)].view["state"]

    @contextlib.contextmanager
    def logged_in(self, user, node=None):
        """Be that user on that node, as for a call of `gpuco.Client`. The oracle does not hear what is done so."""
        machine, before = self._machine(node), (self.uid, self.client_sockets, os.environ.get("GPUCO_HOME", ""))
        self.uid, self.client_sockets, os.environ["GPUCO_HOME"] = users.UIDS[user], [], machine.home.chosen
        try:
            yield machine
        finally:
            self.uid, self.client_sockets, os.environ["GPUCO_HOME"] = before

    # Time

    @property
    def now(self):
        """The seconds since the world began."""
        return self.timeline.now

    def run_for(self, seconds):
        self._run(seconds, lambda: False)

    def until(self, condition, timeout_s=3600.0):
        """Let time pass until the condition is true. It must not run a command."""
        assert self._run(timeout_s, condition), f"the condition was still false after {timeout_s:g} s"

    def wait(self, job_id, *states, timeout_s=3600.0):
        """Let time pass until the job is shown in one of these states, or else has ended. Return its JSON."""
        has_come = self._run(timeout_s, lambda: self.state(job_id) in (states or ENDED), looks_at_events=True)
        view = self.oracle.told.jobs[str(job_id)].view
        assert has_come, f"after {timeout_s:g} s, job {job_id} is {view['state']}: {view['reason']}"
        return view

    def _run(self, seconds, condition, looks_at_events=False):
        end, events = self.now + seconds, self.timeline.events
        while True:
            seen = len(events) if looks_at_events else math.inf
            step_s = max(0.0, min(end, self.looked_at + self.look_every_s) - self.now)
            self.timeline.run(step_s, until=lambda seen=seen: condition() or len(events) > seen)
            if not (was_true := condition()) and len(events) > seen:
                self.timeline.run(NEWS_S)
            self.look()
            if (is_true := was_true or condition()) or self.now >= end:
                return bool(is_true)

    # The truth

    @property
    def node(self):
        """The first node."""
        return self._machine(None)

    @property
    def living_runs(self):
        return [run for machine in self.nodes.values() for run in machine.living_runs]

    def runs_of(self, job_id):
        """Return each execution of the job's command, the oldest first."""
        return self._runs_by_job.get(str(job_id), [])

    def run_of(self, job_id):
        """Return the job's latest run, once it has one."""
        if not self.runs_of(job_id):
            self.until(lambda: self.runs_of(job_id))
        return self.runs_of(job_id)[-1]

    def add_run(self, run):
        self.runs.append(run)
        for label in dict.fromkeys(run.labels):
            self._runs_by_job[label].append(run)

    # The commonest faults. A node, its disk and cards, and a run's supervisor have the others.

    def crash_agent(self, node=None):
        self._machine(node).agent.kill()

    def start_agent(self, node=None):
        self._machine(node).agent.start()
        self.look()

    def restart_agent(self, node=None):
        self.crash_agent(node)
        self.start_agent(node)

    # Judging

    def look(self):
        """List the jobs of every queue that answers, and have the oracle judge."""
        self._looks += 1
        for machine in self.nodes.values():
            if machine.agent.answers:
                self._list(machine, machine.home, machine.agent_user)
        if self.head and self.head.answers:
            self._list(None, self.head.home, self.head.user)
        self.looked_at = self.now
        self.check()

    def check(self):
        if self.errors:
            raise self.errors.pop(0)
        self.oracle.check()

    def check_at_rest(self):
        """Have the oracle confirm that every job has ended, and that the cards are as they were."""
        self._looks = -1
        self.look()
        self.oracle.check_at_rest({name: self.admin("gpus --json", node=name).json for name in self.nodes})

    def _list(self, machine, home, user):
        told = self.oracle.told
        with self.logged_in(user), contextlib.suppress(GpucoError):
            views = None if self._looks % LOOK_AT_ALL_EVERY == 0 else self._list_what_was_open(machine, home)
            is_whole = views is None
            views = _list_jobs(home, ended_too=True) if is_whole else views
            for view in views:
                before = (job := told.job(machine, view["id"])).view
                if not before or (before["state"], before["reason_code"]) != (view["state"], view["reason_code"]):
                    self.timeline.note(f"{job} is shown as {view['state']}: {view['reason']}")
            told.on_listing(machine, views, is_whole)
            self.check()

    def _list_what_was_open(self, machine, home):
        """Return the views of the jobs that are open, or may have changed. Return None if one has been removed."""
        views = _list_jobs(home)
        listed = {str(view["id"]) for view in views}
        others = [job_id for job_id in self.oracle.told.unsettled_ids(machine) if job_id not in listed]
        try:
            return views + (_list_jobs(home, ended_too=True, jobs=others) if others else [])
        except InputError:
            return None

    def story(self, last=None):
        """Return what has happened, an event to a line."""
        lines = (f"{at:9.3f}  {text}" for at, text in self.timeline.events[-last if last else 0 :])
        return "\n".join(lines).replace(str(self.folder), "")

    def digest(self):
        return hashlib.sha256(self.story().encode()).hexdigest()

    def _machine(self, name):
        if not self.nodes:
            self.start()
        return self.nodes[name or "ws1"]


def _list_jobs(home, **which):
    views = call(home, requests.QUEUE, **which)
    return [view for view in views if ":" not in str(view["id"])]  # the head lists its nodes' own jobs too


def _make_programs(folder):
    (folder / "bin").mkdir(parents=True)
    for name in (*programs.NAMES, *programs.RARE_NAMES, "docker", "sudo", "env"):
        (folder / "bin" / name).touch(0o755)
