"""One node: its kernel, cards and disk, and the real agent on them."""

import math
import signal
import types
from pathlib import Path

import tomli
import tomli_w

from gpuco.agent import main
from gpuco.agent.settings import Settings
from gpuco.common.paths import Home
from gpuco.settings.catalog import Catalog
from tests.world.fakes import users
from tests.world.fakes.cards import Cards
from tests.world.fakes.disk import Disk
from tests.world.fakes.kernel import Kernel
from tests.world.fakes.servers import Server
from tests.world.fakes.service import Service
from tests.world.fakes.timeline import EPOCH
from tests.world.fakes.troubles import Troubles

TICK_S = 1.0
OWN_POLICY = "own.toml"
UNSHARED_FOLDER = types.SimpleNamespace(remember_database=lambda: None, check=lambda: None)  # so it needs no lock


class Machine:
    def __init__(self, world, name, cards, is_system):
        self.world, self.name, self.is_system = world, name, is_system
        self.agent_user = "root" if is_system else "ada"
        self.troubles, self.kernel = Troubles(name, world.timeline), Kernel(name, world.timeline, self.uptime_s)
        self.cards, self.disk, self.channel = Cards(self, cards), Disk(self.troubles), None
        self.supervisors, self.runs, self.journals = [], [], {}
        self.server, self.keepers, self.loan_journals = None, [], {}
        self.config_writers = set()  # the uids, apart from root's, that could change its config
        self.lacks = None  # in a lab: what it cannot see of a job that was typed elsewhere
        self.kills_next_supervisor = None  # or "before its fork", "after its fork" or "after the fork of a part"
        self.refuses_next_code = False  # the next supervisor that is given a snapshot cannot serve it
        self.restores = True  # otherwise its driver suspends a process, and cannot bring it back
        self.prepare_s = 0.02  # that a supervisor takes to reach its job's directory and files
        self.booted_at, self.clock_lead_s = -1000.0, 0.0
        self.reboots_at = []
        self.config, self.policy = {}, None  # as the files are now
        self.configs = []  # each that its agent has read, as (time, table)
        self._policies = []
        self.home = Home(str(world.folder / name), system=is_system)
        self.home.make_folders()
        self.home.open_to_all_users(is_system, with_mock=False)
        self.agent = Service(self, "agent", users.UIDS[self.agent_user], self.home.socket, self._run_agent)
        self._living_runs = []
        world.timeline.after(TICK_S * world.speed, self._tick)

    @property
    def now(self):
        return self.world.timeline.now

    def uptime_s(self):
        return (self.now - self.booted_at) / self.world.speed

    def wall_time(self):
        return EPOCH + self.now / self.world.speed + self.clock_lead_s

    def world_time(self, wall_time):
        return wall_time - EPOCH - self.clock_lead_s

    def label(self, job_id):
        """Return the id by which a user on the first node names a job of this one."""
        return str(job_id) if self.name == "ws1" else f"{self.name}:{job_id}"

    @property
    def living_runs(self):
        self._living_runs = [run for run in self._living_runs if run.is_alive]
        return self._living_runs

    def add_run(self, run):
        self.world.timeline.note(f"{run} begins on GPUs {list(run.cards)}")
        for other in self.living_runs:
            if set(other.cards) & set(run.cards):
                other.has_shared = run.has_shared = True
        run.has_shared |= any(self.cards[index].outside_loads for index in run.cards)
        self.runs.append(run)
        self._living_runs.append(run)
        self.world.add_run(run)

    def start_server(self, card=0, user=None, vram_mib=10_000):
        """Start the one server that runs outside gpuco, and return it."""
        self.server = Server(self, card, user or self.agent_user, vram_mib)
        self.server.start()
        return self.server

    @property
    def keeper(self):
        """That of the server's loan, if one lives."""
        return next((keeper for keeper in self.keepers[-1:] if keeper.is_alive), None)

    def add_to_journal(self, name, facts):
        """Return whether the facts were written."""
        if has_room := name in self.journals and self.disk.has_room_in_journals:
            self.journals[name] |= facts
        return has_room

    def reboot(self):
        """Cut its power, and restore that at once. Nothing starts the agent."""
        self.world.timeline.note(f"{self.name} reboots")
        for service in self.world.services:
            if service.machine is self:
                service.kill()
        for supervisor in self.supervisors:
            supervisor.died_in_a_reboot |= supervisor.ended_at is None
        for card in self.cards:
            card.end_outside_process()
            card.own_limit_w = card.power_limit_w = card.rated_w
            card.own_lock_mhz = card.locked_mhz = 0.0
        if self.server:
            self.server.stop()
        for process in list(self.kernel.table.values()):
            self.kernel.end(process, -signal.SIGKILL)
        self.booted_at = self.now
        self.reboots_at.append(self.now)

    # Its config

    def write_config(self, config, policy=None):
        """Each is TOML, or a table."""
        self.config, self.policy = (tomli.loads(each) if isinstance(each, str) else each for each in (config, policy))
        if policy:
            Path(self.home.config_dir, OWN_POLICY).write_text(tomli_w.dumps(self.policy))
        Path(self.home.config).write_text(tomli_w.dumps(self.config | ({"policy": OWN_POLICY} if policy else {})))

    def config_at(self, when):
        return next((config for at, config in reversed(self.configs) if at <= when), {})

    def last_time_with(self, table, key):
        """Return when a config that had this key was last in force."""
        ends = [at for at, _ in self.configs[1:]] + [self.now]
        spans = zip(self.configs, ends, strict=False)
        return max((end for (_, config), end in spans if key in config.get(table, {})), default=-math.inf)

    @property
    def has_had_a_ceiling(self):
        return any(
            "cool" in (config.get("policy"), policy.get("extends")) or "ceiling_c" in policy.get("cooldown", {})
            for (_, config), policy in zip(self.configs, self._policies, strict=True)
        )

    def _read_config(self):
        config = Catalog(self.home).config()
        self.world.timeline.note(f"{self.name}: the agent reads {self.config} {self.policy or ''}")
        self.configs.append((self.now, self.config))
        self._policies.append(self.policy or {})
        return config

    async def _run_agent(self):
        await main._run(self.home, UNSHARED_FOLDER, Settings(self.home, self._read_config), None, self.is_system)

    def _tick(self):
        tick_s = TICK_S * self.world.speed
        self.world.timeline.at(math.floor(self.now) + tick_s, self._tick)
        self.cards.step(tick_s)
        for run in list(self.living_runs):
            run.tick(tick_s)
