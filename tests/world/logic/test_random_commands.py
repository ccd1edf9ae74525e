"""Random sweeps, dependencies, removals and waits. Each reported outcome is checked against what the jobs really did.

The seeded simulator leaves out what this is for: open waits, notifications, and work that a later job repeats.
GPUCO_TEST_SEEDS=200 runs it for longer.
"""

import contextlib
import json
import os
import random

import pytest

import gpuco
from gpuco.client.connection import call
from gpuco.protocol.wire import request_line
from tests.world.fakes import users

SEEDS, COMMANDS = int(os.environ.get("GPUCO_TEST_SEEDS", 3)), 80
COMMAND = ["train", "work=inf", "setup=0", "load=light"]  # and its task, which the test brings to an end


class Wait:
    """A `wait` that stays open while other commands are given, and is sent again after a restart."""

    def __init__(self, world, tasks, **arguments):
        self.tasks, self.reported, self.answered_at = tasks, None, None
        self._world, self._arguments = world, arguments
        self.send()

    def send(self):
        if self.answered_at is None:
            self._end = self._world.sockets.connect(self._world.node.home.socket, users.UIDS["ada"])
            self._end.on_arrival = lambda end=self._end: self._read(b"".join(end.arrived))
            self._end.send(request_line("wait", self._arguments))

    def _read(self, reply):
        lines = [json.loads(line) for line in reply.split(b"\n")[:-1]]
        if lines and "result" in lines[-1] and self.answered_at is None:
            self.reported = [job for line in lines[:-1] for job in line["part"]] or lines[-1]["result"]
            self.answered_at = self._world.now


class User:
    """A task is named for how often it fails before it succeeds, as in t3-2."""

    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.client = gpuco.Client(world.node.home.chosen)
        self.tasks = {}  # by group, or by the id of a single job
        self.needs = {}  # by task: the tasks that must succeed before it
        self.options = {}  # by group
        self.waits = []

    def ask(self, request, **arguments):
        return call(self.world.node.home, request, **arguments)

    def act(self):
        actions = {self.submit: 4, self.sweep: 3, self.repeat_sweep: 3, self.change: 5, self.edit: 1, self.clean: 4}
        actions |= {self.wait: 4, self.let_one_end: 12, self.restart: 0.4}
        with contextlib.suppress(gpuco.InputError):  # as for a job that has been removed
            self.random.choices(list(actions), list(actions.values()))[0]() if self.tasks else self.sweep()

    def submit(self):
        (task,), options = self._new_tasks(1)
        self.tasks[str(self.client.submit([*COMMAND, task], **options))] = [task]

    def sweep(self):
        group, (tasks, options) = f"s{len(self.needs)}", self._new_tasks(self.random.randint(2, 5))
        options |= {"group": group, "notify": group}
        self.client.map([*COMMAND, "{task}"], {"task": tasks}, **options)
        self.tasks[group], self.options[group] = tasks, options

    def repeat_sweep(self):
        group = self.random.choice(list(self.options))
        self.client.map([*COMMAND, "{task}"], {"task": self.tasks[group]}, skip_done=True, **self.options[group])

    def change(self):
        self.ask(self.random.choice(["retry", "retry", "cancel", "hold", "release"]), jobs=[self._any()])

    def edit(self):
        resources = {"retries": self.random.randint(0, 2), "priority": self.random.randint(-1, 1)}
        self.ask("edit", jobs=[self._any()], resources=resources, fields=list(resources))

    def clean(self):
        one_job = str(self.random.randint(1, len(self.needs)))
        self.ask("clean", jobs=self.random.choice([[], [self._any()], [one_job]]))

    def wait(self):
        which = self._any() if self.random.random() < 0.8 else None
        tasks = self.tasks[which] if which else [job["command"][-1] for job in self.ask("queue", ended_too=True)]
        since = self.ask("ping")["now"]
        self.waits.append(Wait(self.world, tasks, jobs=[which] if which else [], all_mine=not which, since=since))

    def let_one_end(self):
        if self.world.living_runs:
            task = task_of(run := self.random.choice(self.world.living_runs))
            failures = sum(task_of(each) == task and each.exit_code == 1 for each in self.world.runs)
            run.fail(int(failures < int(task.rpartition("-")[2])))
        self.world.timeline.run(self.random.choice([0, 0.002, 0.1, 2]))

    def restart(self):
        self.world.node.agent.restart()
        for wait in self.waits:
            wait.send()

    def _any(self):
        return self.random.choice(list(self.tasks)[-6:])

    def _new_tasks(self, count):
        after = [self._any()] if self.tasks and self.random.random() < 0.6 else []
        tasks = [f"t{len(self.needs) + n}-{self.random.choice([0, 0, 0, 0, 1, 1, 2, 9])}" for n in range(count)]
        self.needs |= dict.fromkeys(tasks, self.tasks[after[0]] if after else [])
        options = {"gpus": self.random.choice([0, 1]), "retries": self.random.choice([0, 0, 1])}
        return tasks, options | {"after": after}


def task_of(run):
    return run.process.words[-1]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_reported_outcome_is_true(world, seed):
    def succeeded(by):
        return {task_of(run) for run in world.runs if run.exit_code == 0 and run.ended_at <= by}

    world.start(system=False)
    user = User(world, seed)
    with world.logged_in("ada"):
        for _ in range(COMMANDS):
            user.act()
        while user.ask("release", all_mine=True) is not None and user.ask("queue"):
            assert world.now < 3600, "the queue never empties"
            user.let_one_end()
        world.timeline.run(10)
        views = user.ask("queue", ended_too=True)
    assert not world.errors

    statuses = {(int(run.job), int(run.environment["GPUCO_ATTEMPT"])): run.exit_code for run in world.runs}
    assert len(statuses) == len(world.runs) > 0, "an attempt ran twice"
    for run in world.runs:
        assert set(user.needs[task_of(run)]) <= succeeded(run.started_at), f"{run} began too early"
    notifiers = [each for each in world.node.supervisors if each.notification]
    assert notifiers
    for notifier in notifiers:
        group, _, variables = notifier.notification
        if variables["GPUCO_STATE"] == "done":
            assert set(user.tasks[group]) <= succeeded(notifier.launched_at), f"{group} was notified as done"
    for wait in user.waits:
        views += wait.reported
        if all(job["state"] == "done" for job in wait.reported):
            assert set(wait.tasks) <= succeeded(wait.answered_at), "a wait reported success"
    for job in views:
        if job["state"] in ("done", "failed"):
            assert statuses[job["id"], job["attempts"][-1]["number"]] == (job["state"] == "failed"), job
