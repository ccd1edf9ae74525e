"""Random commands against a real agent. Each reported outcome is checked against what the jobs really did.

GPUCO_TEST_SEEDS=200 runs it for longer.
"""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuco
from gpuco.client.reconnect import call_across_restarts
from gpuco.common.paths import Home
from tests.support.live import until

SEEDS, COMMANDS = int(os.environ.get("GPUCO_TEST_SEEDS", 3)), 80
# A task is named for how often it fails before it succeeds, as in s3-a-2.
SCRIPT = """
sleep 0.0$(($$ % 6))
status=$(($(grep -c "^run $1 " events) < ${1##*-}))
echo "run $1 $GPUCO_JOB_ID $GPUCO_ATTEMPT $status" >> events
exit $status
"""


class User:
    def __init__(self, agent, seed, threads):
        self.agent, self.random, self.threads = agent, random.Random(seed), threads
        self.client = gpuco.Client(agent.home)
        self.tasks = {}  # by group, or by the id of a single job
        self.needs = {}  # by task: the tasks that must succeed before it
        self.options = {}  # by group
        self.waits = []
        (agent.work / "job.sh").write_text(SCRIPT)
        (agent.work / "events").touch()

    def events(self):
        return [line.split() for line in (self.agent.work / "events").read_text().splitlines()]

    def act(self):
        actions = {self.submit: 4, self.sweep: 3, self.repeat_sweep: 3, self.change: 5, self.edit: 1, self.clean: 4}
        actions |= {self.wait: 4, self.let_one_end: 6, self.restart: 0.4}
        with contextlib.suppress(gpuco.InputError):  # as for a job that has been removed
            self.random.choices(list(actions), list(actions.values()))[0]() if self.tasks else self.sweep()

    def submit(self):
        (task,), options = self._new_tasks(1)
        self.tasks[str(self.client.submit(["sh", "job.sh", task], **options))] = [task]

    def sweep(self):
        group, (tasks, options) = f"s{len(self.needs)}", self._new_tasks(self.random.randint(2, 5))
        options |= {"group": group, "notify": f"echo notice {group} $GPUCO_STATE >> events"}
        self.client.map(["sh", "job.sh", "{task}"], {"task": tasks}, **options)
        self.tasks[group], self.options[group] = tasks, options

    def repeat_sweep(self):
        group = self.random.choice(list(self.options))
        self.client.map(["sh", "job.sh", "{task}"], {"task": self.tasks[group]}, skip_done=True, **self.options[group])

    def change(self):
        self.agent.ask(self.random.choice(["retry", "retry", "cancel", "hold", "release"]), jobs=[self._any()])

    def edit(self):
        resources = {"retries": self.random.randint(0, 2), "priority": self.random.randint(-1, 1)}
        self.agent.ask("edit", jobs=[self._any()], resources=resources, fields=list(resources))

    def clean(self):
        one_job = str(self.random.randint(1, len(self.needs)))
        self.agent.ask("clean", jobs=self.random.choice([[], [self._any()], [one_job]]))

    def wait(self):
        which = self._any() if self.random.random() < 0.8 else None
        stored = [job["command"][-1] for job in self.agent.ask("queue", ended_too=True)]
        arguments = {"jobs": [which] if which else [], "all_mine": not which, "since": self.agent.ask("ping")["now"]}

        def wait():
            return call_across_restarts(Home(str(self.agent.home)), "wait", **arguments), len(self.events())

        self.waits.append((self.tasks[which] if which else stored, self.threads.submit(wait)))

    def let_one_end(self):
        count = len(self.events())
        until(lambda: len(self.events()) > count or "running" not in self.agent.states())

    def restart(self):
        self.agent.kill()
        self.agent.start()

    def _any(self):
        return self.random.choice(list(self.tasks)[-6:])

    def _new_tasks(self, count):
        after = [self._any()] if self.tasks and self.random.random() < 0.6 else []
        tasks = [f"t{len(self.needs) + n}-{self.random.choice([0, 0, 0, 0, 1, 1, 2, 9])}" for n in range(count)]
        self.needs |= dict.fromkeys(tasks, self.tasks[after[0]] if after else [])
        options = {"gpus": self.random.choice([0, 1]), "retries": self.random.choice([0, 0, 1])}
        return tasks, options | {"after": after, "cwd": self.agent.work}


def succeeded(events):
    return {event[1] for event in events if event[0] == "run" and event[4] == "0"}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_reported_outcome_is_true(agent, seed):
    with ThreadPoolExecutor(COMMANDS) as threads:
        user = User(agent, seed, threads)
        try:
            for _ in range(COMMANDS):
                user.act()
            until(lambda: agent.ask("release", all_mine=True) is not None and not agent.ask("queue"))
        finally:
            agent.ask("cancel", all_mine=True)
    events, views = user.events(), agent.ask("queue", ended_too=True)

    runs = [event for event in events if event[0] == "run"]
    statuses = {(int(job_id), int(attempt)): int(status) for _, _, job_id, attempt, status in runs}
    assert len(statuses) == len(runs) > 0, "an attempt ran twice"
    for position, (kind, name, *rest) in enumerate(events):
        if kind == "run":
            assert set(user.needs[name]) <= succeeded(events[:position]), f"{name} ran too early"
        elif rest == ["done"]:
            assert set(user.tasks[name]) <= succeeded(events[:position]), f"{name} was notified as done"
    for tasks, future in user.waits:
        reported, position = future.result()
        views += reported
        if all(job["state"] == "done" for job in reported):
            assert set(tasks) <= succeeded(events[:position]), "a wait reported success"
    for job in views:
        if job["state"] in ("done", "failed"):
            assert statuses[job["id"], job["attempts"][-1]["number"]] == (job["state"] == "failed"), job
