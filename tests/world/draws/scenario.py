"""One seeded run: a world, some minutes of commands and faults, and then calm until every job has ended."""

import contextlib
import copy
from unittest import mock

from gpuco.common.errors import InputError
from gpuco.model.lab import LAB_JOB_KEYS, LAB_TABLES
from gpuco.settings.catalog import Catalog
from tests.world.draws import rules
from tests.world.draws.commands import COMMANDS
from tests.world.draws.dice import Dice
from tests.world.draws.faults import AIMED, AIMED_AT_A_START, FAULTS
from tests.world.oracle.endings import has_made_way
from tests.world.oracle.servers import is_owed
from tests.world.oracle.told import OPEN

STEPS, CLUSTER_STEPS = 44, 24
MAX_OPEN_JOBS = 8  # more would only run in the calm at the end
NO_NEW_JOBS = {name: entry for name, entry in COMMANDS.items() if not name.startswith(("submit", "pipeline"))}
CLUSTER_EVERY = 8  # of the seeds
LAB_EVERY = 16  # of the seeds, so every other cluster
LAB_LIMITS = {"max_gpus": (1, 2), "max_running": (1, 2), "max_cpus": (3, 4), "max_ram_mib": (10_240,)}
UNIFIED_EVERY = 20  # seeds
FAULT_SHARE = 0.22  # of the steps
SEIZED_SHARES = {  # of the times that an attempt enters the phase, at which the next step aims at it
    "preparing": 0.04,
    "holding": 0.4,
    "paused": 0.3,
    "suspending": 0.35,
    "suspended": 0.45,
    "restoring": 0.5,
    "saving": 0.5,
    "stopping": 0.25,
}
STUCK_AFTER_S = 1000.0  # with nothing at work; a restore that hangs is tried three times, for five minutes each
LONGEST_CALM_S = 6000.0
LONGEST_RESTORE_S = 800.0  # a command that hangs, the longest pause before the next, and the time to load
# Under these a job may rightly wait for ever, so they are lifted once nothing else runs.
LIFTED = {"gpus": ("exclude",), "jobs": ("cpus", "ram_mib"), "power": ("budget_w",), "accounts": ("over_budget",)}
LIFTED |= {"users": ("max_gpus", "max_cpus", "max_ram_mib", "limits", "groups", "submit_group", "require_project")}


class Scenario:
    def __init__(self, world):
        self.world, self.dice = world, Dice(world.seed)
        self._mends = {}  # the calls that end the faults in force
        self._focus = None  # the supervisor that the next step aims at
        self._is_calm = False
        self._lab_settings = None  # those of its head

    # A run that gets nowhere would have hundreds of slices, and outlast the calm.
    @mock.patch.multiple("gpuco.attempt.verdict", MAX_SLICES=4, SLICES_PER_ESTIMATE=0.05)
    def run(self):
        is_cluster = self.world.seed % CLUSTER_EVERY == CLUSTER_EVERY - 1
        is_lab = self.world.seed % LAB_EVERY == LAB_EVERY - 1
        self.start(self.dice.pick(2, 2, 3) if is_cluster else 1, is_lab)
        with self.world.past_the_lab() if is_lab else contextlib.nullcontext():  # so the nodes' own queues get jobs too
            for _ in range(CLUSTER_STEPS if is_cluster else STEPS):
                self._pass_time()
                self._step()
            self._calm_down()
            self.world.check_at_rest()

    def start(self, nodes, is_lab=False):
        world, dice = self.world, self.dice
        world.look_every_s = 20.0
        world.prepare(
            cards=2 if nodes > 1 else dice.pick(2, 2, 3), nodes=nodes, system=dice.chance(0.85) or is_lab, is_lab=is_lab
        )
        for machine in world.nodes.values():
            machine.cards.may_set_limits = dice.chance(0.85)
            machine.cards.is_persistent = dice.chance(0.7)
            machine.cards.are_unified = world.seed % UNIFIED_EVERY == 6
            if machine.channel:  # slow links widen every race, and slow down the head's polling
                machine.channel.latency_s = dice.pick(0.1, 0.25)
            for card in machine.cards:
                card.airflow = dice.pick(1.0, 1.0, 0.7)
                card.least_draw_w = dice.pick(0.0, 0.0, 121.0)
                card.power_limit_is = dice.pick("settable", "settable", "settable", "absent", "refused")
            while not self._write_settings(machine, *self.draw_settings()):
                pass
            if is_lab:
                self._lab_settings = machine.config, machine.policy
            self._start_any_server(machine)
        world.start_services()
        for service in world.services:
            service.on_crash = lambda service=service: self.later(service.begin, 0.0, 1.0, 5.0, 40.0)

    # What commands and faults draw on

    def some_user(self):
        return self.dice.pick("ada", "ada", "bob", "bob", "eve", "ops") if self.world.node.is_system else "ada"

    def cluster_user(self):
        return self.some_user() if self.world.is_lab else self.world.head.user

    def is_admin(self, user):
        node = self.world.node
        return user == node.agent_user or (user == "ops" and "admin_group" in node.config.get("users", {}))

    def some_node(self):
        return self._focus.machine if self._focus else self.dice.choice(list(self.world.nodes.values()))

    def some_card(self):
        run = self._focus and self._focus.run
        return run.machine.cards[run.cards[0]] if run and run.cards else self.dice.choice(self.some_node().cards)

    def emptiest_card(self):
        """Return the index of a card of the first node."""
        cards = self.world.node.cards
        return min(range(len(cards)), key=cards.used_mib)

    def some_supervisor(self):
        living = [each for each in self.some_node().supervisors if each.ended_at is None]
        return self._focus if self._focus in living else self.dice.choice(living) if living else None

    def preemptible_runs(self):
        """Return those on the first node that work, and that no urgent job waits for yet."""
        jobs, flags = self.world.oracle.told.jobs, {"--preemptible", "--suspendable", "--checkpoint"}
        if sum(job.view["state"] == "queued" and job.view["priority"] > 5 for job in self._jobs()) > 1:
            return []
        runs = (run for run in self.world.node.living_runs if run.cards and run.state == "running" and run.done_s)
        return [run for run in runs if run.job in jobs and flags & set(jobs[run.job].options or ())]

    def jobs_of(self, user):
        return [job for job in self._jobs() if job.machine and job.view["user"] == user]

    def gpuco(self, line, user, node=None):
        command = self.world.gpuco(line, user=user, node=node, status=None)
        if command.words[0] in ("submit", "pipeline", "retry", "edit") and self.dice.chance(0.7):
            self.world.repository.edit()
        return command

    def admin(self, line):
        return self.gpuco(line, self.world.node.agent_user, self.some_node().name)

    def on_a_job(self, line, *states):
        """Run a command on a job in one of these states: most often as its user, and now and then on its group."""
        jobs = [job for job in self._jobs() if job.view["state"] in states]
        jobs = [job for job in jobs if self._focus and job.label == self._focus.labels[0]] or jobs
        if jobs:
            view, dice = self.dice.choice(jobs).view, self.dice
            is_others = isinstance(view["id"], int) and dice.chance(0.15)
            user = dice.pick(self.world.node.agent_user, self.some_user()) if is_others else view["user"]
            word = view["group"] if view["group"] and dice.chance(0.2) else self._id_of(view)
            self.gpuco(f"{line} {word}", user)

    def _id_of(self, view):
        """In a lab, a bare number means a job of the node's only to that job's user."""
        return (
            f"{self.world.node.name}:{view['id']}" if self.world.is_lab and isinstance(view["id"], int) else view["id"]
        )

    def later(self, call, *delays_s):
        """End a fault after a while, or when all faults stop."""
        timer = self.world.timeline.after(self.dice.choice(delays_s or (1.0, 5.0, 20.0, 45.0, 80.0)), call)
        self._mends[timer] = call

    def unless_calm(self, call):
        if not self._is_calm:
            call()

    def draw_settings(self):
        config = {"sample_interval_s": 4, "jobs": {"checkpoint_s": 30}, "sharing": {"service_idle_s": 20}}
        drawn = rules.draw_config(self.dice)
        config |= drawn | {table: config[table] | drawn.get(table, {}) for table in ("jobs", "sharing")}
        policy = {"cooldown": {"max_s": 20, "rest_s": 10}}
        drawn = rules.draw_policy(self.dice) if "policy" not in config and self.dice.chance(0.5) else None
        policy = drawn and drawn | {"cooldown": policy["cooldown"] | drawn.get("cooldown", {})}
        return self._for_the_lab(config, policy) if self.world.is_lab else (config, policy)

    def _for_the_lab(self, config, policy):
        """The head's first draw gets a limit. Each later one gets the lab's keys, since the oracle reads each file."""
        if not self._lab_settings:
            key = self.dice.choice(list(LAB_LIMITS))
            return config | {"users": {key: self.dice.choice(LAB_LIMITS[key])} | config.get("users", {})}, policy
        heads, policy = copy.deepcopy(self._lab_settings)
        for own, its, keys in (
            (config, heads, LAB_TABLES),
            (config["jobs"], heads["jobs"], LAB_JOB_KEYS),
            (config.setdefault("notify", {}), heads.get("notify", {}), ("jobs",)),
        ):
            for key in keys:
                own.pop(key, None)
                own.update({key: its[key]} if key in its else {})
        return config, policy

    def reload(self, machine, config, policy):
        """A file that is refused is put right again, or the next agent could not start."""
        before = machine.config, machine.policy
        if not (machine.agent.answers and self._write_settings(machine, config, policy)):
            machine.write_config(*before)
            return False
        if self.gpuco("agent --reload", machine.agent_user, machine.name).status == InputError.exit_status:
            machine.write_config(*before)
        self._start_any_server(machine)
        return True

    def _start_any_server(self, machine):
        """Start the server that the config names, on a card that is vacant."""
        entry = next(iter(machine.config.get("servers", {}).values()), None)
        vacant = [card.index for card in machine.cards if not any(card.index in r.cards for r in machine.living_runs)]
        if entry and vacant and not (machine.server or self._is_calm):
            user = entry.get("process_user", entry.get("user"))
            self._send_requests(
                machine.start_server(self.dice.choice(vacant), user, self.dice.pick(4000, 10_000, 10_000))
            )

    def _send_requests(self, server):
        """Give it work now and then, for longer than the time between two samples."""
        if self.dice.chance(0.4):
            server.serve(self.dice.pick(15.0, 40.0))
        self.world.timeline.after(
            self.dice.pick(20.0, 60.0, 120.0), self.unless_calm, lambda: self._send_requests(server)
        )

    def _write_settings(self, machine, config, policy):
        """Return whether they are valid."""
        machine.write_config(config, policy)
        try:
            Catalog(machine.home).config()
        except InputError:
            return False
        return True

    def _jobs(self):
        """Return the jobs that were submitted on the first node, or to the cluster."""
        jobs = (job for job in self.world.oracle.told.jobs.values() if job.view and not job.is_gone)
        return [job for job in jobs if not job.machine or (job.machine is self.world.node and not job.view["origin"])]

    # The run

    def _pass_time(self):
        """Wait a while. Faults matter most in the seconds in which an attempt is between two phases, so seize those."""
        world, dice, self._focus = self.world, self.dice, None
        until = world.now + dice.pick(0.0, 0.5, 2.0, 5.0, 10.0, 25.0)
        while not self._focus and (world.stirred or world.now < until):
            world.timeline.run(max(0.0, until - world.now), until=lambda: world.stirred)
            stirred, world.stirred = world.stirred, None
            if stirred and dice.chance(SEIZED_SHARES.get(stirred.phase, 0.0)):
                self._focus = stirred
                world.timeline.run(dice.pick(0.0, 0.0005, 0.01, 0.3))
        if world.now > world.looked_at + 4:
            world.look()

    def _step(self):
        dice = self.dice
        if dice.chance(0.6 if self._focus else FAULT_SHARE * min(1.5, dice.taste("faults"))):
            for _ in range(3):
                name = self._pick_fault()
                if FAULTS[name].act(self) is not False:
                    self.world.timeline.note(f"FAULT: {name}")
                    dice.count("fault", name)
                    return
        dice.count("command", name := self._pick_command())
        COMMANDS[name].act(self)

    def _pick_fault(self):
        if not self._focus or self.dice.chance(0.25):
            return self.dice.pick_entry(FAULTS)
        at_its_start = AIMED_AT_A_START.get(self._focus.phase)
        return at_its_start if at_its_start and self.dice.chance(0.5) else self.dice.choice(AIMED)

    def _pick_command(self):
        dice = self.dice
        if self._focus:
            return dice.pick(*["cancel"] * 5, "edit", "reserve", "drain", "submit_urgent")
        if self.preemptible_runs() and dice.chance(0.3):
            return "submit_urgent"
        open_jobs = sum(job.view["state"] in OPEN for job in self._jobs())
        if open_jobs < 4 and dice.chance(0.7):
            return dice.pick(*["submit"] * 4, "submit" if self.world.head else "submit_a_pair")
        return dice.pick_entry(COMMANDS if open_jobs < MAX_OPEN_JOBS else NO_NEW_JOBS)

    def _calm_down(self):
        world, self._focus, self._is_calm = self.world, None, True
        world.timeline.note("THE FAULTS STOP")
        for service in world.services:
            service.kill_at_commit(None)
        for timer, mend in self._mends.items():
            timer.cancel()
            mend()
        for machine in world.nodes.values():
            machine.kills_next_supervisor, machine.refuses_next_code = None, False
        world.until(lambda: all(service.answers for service in world.services), 120.0)
        for _ in range(2):  # a node that had released the driver finds its cards' faults only once it is reopened
            world.run_for(12.0)
            for name in world.nodes:
                self._reopen(name)
        began_at = busy_at = world.now
        while (open_jobs := [j for j in self._jobs() if j.view["state"] in OPEN]) or world.living_runs:
            busy_at = world.now if any(run.state == "running" for run in world.living_runs) else busy_at
            if world.now > min(busy_at + STUCK_AFTER_S, began_at + LONGEST_CALM_S):
                return
            self._clear_the_way(open_jobs, is_stuck=world.now > busy_at + 20)
            world.run_for(world.look_every_s)
        self._await_servers()
        world.run_for(20.0)

    def _await_servers(self):
        world, until = self.world, self.world.now + LONGEST_RESTORE_S
        machines = [machine for machine in world.nodes.values() if machine.server]
        while world.now < until and any(each.keeper or each.loan_journals or is_owed(each.server) for each in machines):
            world.run_for(world.look_every_s)
        for machine in machines:  # a card stays closed for a while to a server that does not come
            if machine.server.commands and not machine.server.is_loaded:
                world.run_for(300.0)

    def _reopen(self, name):
        """End the node's drains and reservations."""
        world = self.world
        for _ in range(2):  # the whole node, and then each card
            world.admin("resume", node=name)
        if ids := [str(each["id"]) for each in world.admin("reserve --json", node=name).json]:
            world.admin(f"reserve --remove {' '.join(ids)}", node=name, status=None)

    def _is_to_come_back(self, job):
        """A service that has made way is cancelled only once it runs again, so a seed fails if it never does."""
        runs = self.world.runs_of(job.label)
        return bool(runs) and has_made_way(self.world.oracle.told, runs[-1])

    def _clear_the_way(self, open_jobs, is_stuck):
        """Do what only people can: release what is held, cancel what has no end, and lift rules."""
        world = self.world
        for job in open_jobs:
            user = world.node.agent_user if job.machine else world.head.user
            if job.view["reason_code"] == "out_of_budget":
                self.gpuco(f"edit {self._id_of(job.view)} --unset max-gpu-hours", user)
            elif job.view["state"] == "held":
                self.gpuco(f"release {self._id_of(job.view)}", user)
            elif self._is_to_come_back(job):
                continue
            elif _has_no_end(job.view) and not any(c.is_sure for c in job.asked("cancel", world.now - 90)):
                self.gpuco(f"cancel {self._id_of(job.view)}", user)
        for machine in world.nodes.values() if is_stuck else ():
            if (server := machine.server) and not (server.is_owed or machine.loan_journals):
                server.stop()  # it may be one that gpuco does not borrow from
            config = copy.deepcopy(machine.config)
            for table, keys in LIFTED.items():
                for key in keys:
                    config.get(table, {}).pop(key, None)
            policy = copy.deepcopy(machine.policy)
            if any(job.view["request"]["servers"] for job in open_jobs):  # a server may have to run beside a worker
                config.get("users", {}).pop("max_running", None)
                (policy or {}).get("order", {}).pop("one_at_a_time", None)
            if (config, policy) != (machine.config, machine.policy):
                self.reload(machine, config, policy)


def _has_no_end(view):
    """A service's slices are not counted."""
    return "work=inf" in " ".join(view["command"]) or (
        view["request"]["service"] and view["request"]["requeue_at_limit"]
    )
