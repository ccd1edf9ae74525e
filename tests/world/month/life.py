"""What the lab's users submit in the month, and what goes wrong."""

import contextlib
import dataclasses
import json
import random
import shlex
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

from gpuco.agent import service
from gpuco.settings.catalog import Catalog
from tests.world import terminal
from tests.world.fakes import users
from tests.world.world import World

MINUTE_S, HOUR_S, DAY_S = 60.0, 3600.0, 86_400.0
SPEED = 600.0  # so what gpuco does each second, such as asking a node, it does every ten minutes here
SAMPLE_EVERY_S = 900.0
CARDS = 4
USERS = ("ada", "bob", "eve", *users.STUDENTS)
SUBMISSIONS_EVERY_S, FAULTS_EVERY_S = 35 * MINUTE_S, 5 * HOUR_S  # on average
BARRED = users.STUDENTS[0]  # in the second quarter of the time
LONGEST_CALM_S = DAY_S


def config_for(days, barred=False):
    """The budgets are such that a few run out."""
    hours = min(days, 20.0)
    return {
        "users": {
            "max_gpus": 4,
            "max_running": 3,
            "max_cpus": 12,
            "max_ram_mib": 24_576,
            "monthly_gpu_hours": 60 * hours,
            "groups": {
                "course": {"max_gpus": 1, "max_running": 2, "default_project": "course"},
                "vision": {"default_project": "vision"},
            },
            "limits": {"eve": {"monthly_gpu_hours": 10 * hours}, BARRED: {"barred": barred}},
        },
        "projects": {"vision": {"group": "vision", "monthly_gpu_hours": 45 * hours}, "course": {"group": "course"}},
        "accounts": {"over_budget": "wait"},
    }


@contextlib.contextmanager
def lived(days, seed):
    """Yield the month once it is over, with its lab still up."""

    def config(catalog, read=Catalog.config):
        return dataclasses.replace(read(catalog), sample_interval_s=SAMPLE_EVERY_S)

    def start(agent, *arguments, start=service.Agent.start, **options):
        agents[agent.home.socket] = agent
        return start(agent, *arguments, **options)

    agents = {}
    with (
        tempfile.TemporaryDirectory(prefix="gpuco-") as folder,
        mock.patch.object(service.Agent, "start", start),
        mock.patch.object(Catalog, "config", config),
        World(Path(folder).resolve(), seed, SPEED) as world,
    ):
        month = Month(world, days, agents)
        month.run()
        yield month


class Month:
    def __init__(self, world, days, agents):
        self.world, self.days, self.counts, self._agents = world, days, Counter(), agents
        self._random, self._mends = random.Random(world.seed), {}

    def run(self):
        world, end = self.world, self.days * DAY_S
        world.start_lab(config_for(self.days), cards=CARDS)
        self._pass_until(10 * SPEED)
        for each in world.services:
            each.on_crash = lambda each=each: self._later(each.begin)
        steps = [(at, self._submit) for at in self._times(SUBMISSIONS_EVERY_S, end)]
        steps += [(at, self._go_wrong) for at in self._times(FAULTS_EVERY_S, end)]
        steps += [(end / 4, lambda: self._reload(barred=True)), (end / 2, self._reload)]
        for at, step in sorted(steps, key=lambda each: each[0]):
            self._pass_until(at)
            step()
        self._calm_down()

    def gpuco(self, line, user="root", node=None):
        """Run a command without the oracle's look at every job, which a month could not afford."""
        with self.world.logged_in(user, node):
            status, out, err = terminal.run(shlex.split(line))
        self.world.timeline.note(f"{user}$ gpuco {line}: {status} {err.strip()[:200]}")
        return status, out

    def ask(self, line, **options):
        status, out = self.gpuco(f"{line} --json", **options)
        assert status == 0, self.world.story(20)
        return json.loads(out)

    def _times(self, mean_gap_s, end):
        at = 0.0
        while (at := at + self._random.expovariate(1 / mean_gap_s)) < end:
            yield at

    def _pass_until(self, at):
        self.world.timeline.run(max(0.0, at - self.world.now))
        if self.world.errors:
            raise self.world.errors[0]

    def _submit(self):
        pick = self._random.choice
        user, node = pick((*USERS, "ada", "ada", "bob", "bob", "eve")), pick(list(self.world.nodes))
        sizes = ("", "", "--gpus 0", "--gpus 0.4 --array 1-2", "--array 1-2")
        size = pick(sizes if user in users.STUDENTS else (*sizes, "--gpus 2", "--gpus 3", "--nodes 2", "--array 1-4"))
        is_local = "--nodes" not in size and self._random.random() < 0.2
        ram_mib, cpus = pick((2048, 4096, 12_288)), pick((1, 2, 6))
        program = f"{pick(('train', 'tune', 'evaluate'))} work={self._random.lognormvariate(8.9, 0.8):.0f} prints=0"
        program += f" ram={ram_mib} cores={cpus} {'load=light' * ('0.4' in size)} {'seed={i}' * ('--array' in size)}"
        retries, fails = pick((("", ""), ("", ""), ("--retries 1", "fails=1"), ("", "exit=1")))
        options = f"{size} {retries} --mem {ram_mib}M --cpus {cpus} --live-code"
        with self.world.past_the_lab() if is_local else contextlib.nullcontext():
            status, _ = self.gpuco(f"submit {options} -- {program} {fails}", user, node)
        self.counts["refused" if status else "to a node's own queue" if is_local else "to the lab"] += 1

    def _go_wrong(self):
        world, pick = self.world, self._random.choice
        machine, when = pick(list(world.nodes.values())), pick(("before", "after"))
        faults = {
            "the head is killed": world.head.kill,
            "the head is killed at a commit": lambda: world.head.kill_at_commit(when, pick((1, 2, 5))),
            "an agent is killed": lambda: self._after_a_save(machine, machine.agent.kill),
            "an agent is killed at a commit": lambda: machine.agent.kill_at_commit(when, pick((1, 2, 5))),
            "a node reboots": lambda: self._after_a_save(machine, machine.reboot),
            "a link is cut": lambda: (machine.channel.cut(), self._later(machine.channel.mend)),
            "a link is bad": lambda: (machine.channel.disturb(0.2), self._later(machine.channel.mend)),
        }
        faults[name := pick(list(faults))]()
        self.counts["fault", name] += 1

    def _after_a_save(self, machine, fault):
        """A real agent has saved its open spans within 30 s of any fault. At this speed that would be five hours."""
        if machine.agent.answers:
            agent = self._agents[machine.home.socket]
            machine.agent.loop.call_soon(lambda: (agent.feed(), agent.save()))
        self._pass_until(self.world.now + self._random.uniform(0, service.SAVE_EVERY_S))
        fault()

    def _later(self, mend):
        delay_s = self._random.choice((MINUTE_S, 10 * MINUTE_S, 10 * MINUTE_S, HOUR_S, 4 * HOUR_S))
        self._mends[self.world.timeline.after(delay_s, mend)] = mend

    def _reload(self, barred=False, **changes):
        self.world.node.write_config(config_for(self.days, barred) | changes)
        self.gpuco("agent --reload")  # an agent that is away reads it at its start

    def _calm_down(self):
        """End the faults, and give the jobs a day. Those that are over a budget no longer wait."""
        world = self.world
        for each in world.services:
            each.kill_at_commit(None)
        for timer, mend in self._mends.items():
            timer.cancel()
            mend()
        self._pass_until(world.now + 15 * SPEED)
        self._reload(accounts={"over_budget": "last"})
        until = world.now + LONGEST_CALM_S
        while world.now < until and self.ask("queue --cluster"):
            self._pass_until(world.now + HOUR_S)
