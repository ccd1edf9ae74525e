"""A machine's cards, with the simulation's physics, and the driver through which an agent sees them."""

import functools
import itertools
from dataclasses import dataclass, field

from gpuco.devices.clock_reasons import BITS, CLOCKS_SETTING, IDLE
from gpuco.devices.inventory import Board
from gpuco.model.gpu import DeviceError, GpuInfo, GpuProcess, GpuSample, Health, Link
from gpuco.model.profile import GpuProfile
from gpuco.settings.catalog import SHIPPED
from gpuco.settings.toml_file import build, read_table
from gpuco.sim.physics import RESERVED_MIB, TIME_SLICE_COST, Load, SimCard, SimNode
from tests.world.fakes import users
from tests.world.fakes.programs import WORKLOADS
from tests.world.fakes.spans import Spans
from tests.world.fakes.threads import Hangs

HEALTHY = Health(Link(3, 16), Link(3, 16), 0, False, False)


@dataclass(eq=False)
class Outsider:
    """The record of a process that gpuco did not start, for as long as it held the same memory."""

    pid: int
    user: str
    held_mib: int
    is_asleep: bool  # a server that has been freed
    came_at: float
    last_seen_at: float = 0.0
    card_work: Spans = field(default_factory=Spans)

    def __str__(self):
        return f"{self.user}'s outside process {self.pid}"


class Card(SimCard):
    """It has 11,788 MiB for jobs, and a limit of 250 W that can be lowered to 100 W."""

    def __init__(self, machine, index):
        super().__init__(_profile())
        self.index, self.uuid = index, f"GPU-{machine.name}-{index}"
        self.capacity_mib = self.memory_mib - RESERVED_MIB
        self.is_lost, self.errors, self.own_limit_w = False, [], self.rated_w
        self.has_had_an_xid, self.health = False, HEALTHY
        self.power_limit_is = "settable"  # or "absent" as on GB10, or "refused" as on a laptop that names a range
        self.own_lock_mhz, self.was_locked_by_hand = 0.0, False
        self.names_locks = True  # among the reasons for its clock
        self.hung_calls = None  # while it hangs
        self.outside = None  # a process that gpuco did not start, with its load
        self.outsiders = []  # all that there have been
        self._machine = machine

    def __str__(self):
        return f"{self._machine.name}: GPU {self.index}"

    @property
    def outside_loads(self):
        """Those of its outside process and of the machine's server."""
        server = self._machine.server
        return list(
            filter(None, (self.outside and self.outside[1], server and server.index == self.index and server.load))
        )

    @property
    def answerable_w(self):
        """Its draw, less what it takes beyond the lowest limit while it has that. Only an end of its job would help."""
        is_spent = self.power_limit_w <= self.least_limit_w or 0 < self.locked_mhz <= 0.26 * self.max_clock_mhz
        return min(self.power_w, self.least_limit_w) if is_spent else self.power_w

    def record_outsiders(self, seconds=0.0):
        """Return the record of each outside load, with the load. They have been as they are for so long."""
        machine, present = self._machine, []
        for load in self.outside_loads:
            record = next((each for each in reversed(self.outsiders) if each.pid == load.pid), None)
            if not record or record.held_mib != load.held_mib:
                is_server = not (self.outside and load is self.outside[1])
                user = machine.server.user if is_server else users.by_uid(self.outside[0].uid).pw_name
                is_asleep = is_server and not machine.server.is_loaded
                self.outsiders.append(record := Outsider(load.pid, user, load.held_mib, is_asleep, machine.now))
            record.last_seen_at = machine.now
            if load.utilization and seconds:
                record.card_work.add(machine.now - seconds, machine.now)
            present.append((record, load))
        return present

    # Faults

    def lose(self):
        """NVML reports it lost. Its jobs are not harmed, which is the harder case for the agent."""
        self._machine.troubles.begin(f"GPU {self.index} is lost", "cards")
        self.is_lost = True

    def hang(self):
        """Every NVML call on it blocks."""
        self._machine.troubles.begin(f"GPU {self.index} hangs", "cards")
        self.hung_calls = self.hung_calls or []

    def recover(self):
        self._machine.troubles.end(f"GPU {self.index} is lost")
        self._machine.troubles.end(f"GPU {self.index} hangs")
        calls, self.hung_calls, self.is_lost = self.hung_calls or (), None, False
        for call in calls:
            self._machine.world.timeline.soon(call)

    def limit_by_hand(self, limit_w):
        """Set its power limit, as an administrator does with nvidia-smi."""
        self._machine.world.timeline.note(f"{self} is limited to {limit_w:.0f} W by hand")
        self.own_limit_w = self.power_limit_w = limit_w

    def lock_by_hand(self, clock_mhz):
        """Lock its clock, or with 0 free it, as an owner does with nvidia-smi."""
        self._machine.world.timeline.note(f"{self} is locked at {clock_mhz:.0f} MHz by hand")
        self.own_lock_mhz = self.locked_mhz = clock_mhz
        self.was_locked_by_hand = True

    def report_xid(self, code, needs_reset_for=None):
        self.has_had_an_xid = True
        self.errors.append(DeviceError(code, needs_reset_for))

    def start_outside_process(self, user="eve", vram_mib=3000, load="compute"):
        """Start a process on the card by hand, and return it."""
        machine = self._machine
        machine.troubles.begin(f"GPU {self.index} is used outside the queue", "outside")
        process = machine.kernel.spawn(None, ["python"], users.UIDS[user])
        process.on_signal = lambda number: machine.cards.signals_to_outsiders.append((process.pid, number))
        vram_mib = min(vram_mib, self.capacity_mib - machine.cards.used_mib(self.index))
        self.outside = process, Load(process.pid, WORKLOADS[load], (self.index,), vram_mib, working=True)
        return process

    def set_outside_load(self, load):
        """Have its outside process start or stop working, as a notebook does."""
        if self.outside:
            self._machine.world.timeline.note(f"the outside process on {self} is {load}")
            self.outside[1].workload = WORKLOADS[load]

    def end_outside_process(self):
        if self.outside:
            (process, _), self.outside = self.outside, None
            self._machine.kernel.end(process, 0)
            self._machine.troubles.end(f"GPU {self.index} is used outside the queue")


class Cards(list):
    def __init__(self, machine, count):
        super().__init__(Card(machine, index) for index in range(count))
        self.may_set_limits, self.signals_to_outsiders = True, []
        self.is_persistent = True
        self.are_unified = False  # NVML then gives only what is available, of a memory that is the host's
        self.probe_verdict = "works"  # or "unknown", as without libcuda
        self._draws_w = []  # of all together, as (time, watts)
        self._machine, self._physics = machine, SimNode(self)

    def named_in(self, environment):
        """Return the indices of the cards that a job was given."""
        uuids = environment.get("GPUCO_GPU_UUIDS", "").split(",")
        return tuple(card.index for card in self if card.uuid in uuids)

    def runs_on(self, index):
        """Return the runs that have memory on the card."""
        runs = self._machine.living_runs
        return [run for run in runs if index in run.load.cards and run.is_on_its_cards]

    def neighbours_of(self, run):
        """Return the other runs on its cards, and None for each outside process."""
        others = [other for index in run.load.cards for other in self.runs_on(index) if other is not run]
        return others + [None for index in run.load.cards for _ in self[index].outside_loads]

    def over_since(self, budget_w):
        """Return since when all cards together have drawn more than that, if they do."""
        over = itertools.takewhile(lambda draw: draw[1] > budget_w + 1, reversed(self._draws_w))
        return min((at for at, _ in over), default=None)

    def used_mib(self, index, without=None):
        outside_mib = sum(load.held_mib for load in self[index].outside_loads)
        return outside_mib + sum(run.held_mib for run in self.runs_on(index) if run is not without)

    def have_room(self, run, held_mib):
        return all(self.used_mib(index, without=run) + held_mib <= self[index].capacity_mib for index in run.load.cards)

    def step(self, seconds):
        runs = [run for run in self._machine.living_runs if run.is_on_its_cards]
        for run in runs:
            run.load.stopped = run.state != "running"
        loads = [*(run.load for run in runs), *(load for card in self for load in card.outside_loads)]
        self._physics.step(seconds, loads, longest_step_s=self._machine.world.speed)
        self._draws_w.append((self._machine.now, sum(card.answerable_w for card in self)))
        for card in self:
            here = [(run, run.load) for run in runs if card.index in run.load.cards]
            self._record_turns(seconds, here, card.record_outsiders(seconds))

    def _record_turns(self, seconds, runs, outsiders):
        """Note what each run has lost to the others that ran kernels on its card."""
        working = {owner: load.workload.utilization for owner, load in (*runs, *outsiders) if load.utilization}
        stretch = max(1.0, sum(working.values())) * (1 + TIME_SLICE_COST * (len(working) - 1))
        for run, _ in runs if len(working) > 1 else ():
            if run in working:
                run.slowdowns.append((self._machine.now, seconds * (1 - 1 / stretch), working.keys() - {run}))


class Driver:
    """`gpuco.devices.backends.Cards`."""

    def __init__(self, machine, loop):
        self._loop = loop
        self._machine, self._cards = machine, {card.uuid: card for card in machine.cards}

    def count(self):
        return len(self._cards)

    def inspect(self, position):
        if (card := self._ask(self._machine.cards[position].uuid)).is_lost:
            return Board(access="lost", problem="it has fallen off the bus")
        limits = {"capacity_mib": card.capacity_mib, "least_power_limit_w": card.least_limit_w}
        limits["max_clock_mhz"] = card.max_clock_mhz
        if card.power_limit_is == "absent":
            del limits["least_power_limit_w"]
        limits["is_persistent"] = self._machine.cards.is_persistent
        limits["unified_memory"] = self._machine.cards.are_unified
        limits["can_suspend"] = not limits["unified_memory"]
        return Board((GpuInfo(card.uuid, position, card.profile.name, **limits),))

    def distances(self, uuids):
        return {}

    def close(self):
        pass

    def read(self, uuid, at):
        if (card := self._ask(uuid)).is_lost:
            return GpuSample(uuid, at, lost=True)
        cards, (errors, card.errors) = self._machine.cards, (card.errors, [])
        held = [(run.load, run.held_mib) for run in cards.runs_on(card.index) if run.held_mib]
        held += [(load, load.held_mib) for load in card.outside_loads]
        used_mib, utilization = sum(mib for _, mib in held), sum(load.utilization for load, _ in held)
        reasons = BITS[card.clock_limit][0] if card.clock_limit else 0 if utilization else IDLE
        if not reasons and card.names_locks and 0 < card.locked_mhz < card.loaded_clock_mhz:
            reasons = CLOCKS_SETTING
        return GpuSample(
            uuid,
            at,
            temperature_c=round(card.temperature_c),
            throttle_c=card.throttle_c,
            hard_limit_c=card.hard_limit_c,
            power_w=card.power_w,
            power_limit_w=card.power_limit_w,
            sm_clock_mhz=card.clock * card.loaded_clock_mhz,
            clock_limits=(card.clock_limit,) if card.clock_limit else (),
            clock_reasons=reasons,
            utilization_pct=100 * utilization,
            memory_utilization_pct=100 * sum(load.utilization * load.workload.memory_utilization for load, _ in held),
            used_mib=None if cards.are_unified else used_mib,
            free_mib=card.capacity_mib - used_mib,
            processes=tuple(GpuProcess(load.pid, mib, 100 * load.utilization) for load, mib in held),
            errors=tuple(errors),
            health=card.health,
        )

    def power_limit(self, uuid):
        return None if (card := self._ask(uuid)).is_lost else card.power_limit_w

    def set_power_limit(self, uuid, limit_w):
        if (card := self._ask(uuid)).is_lost:
            return "it has fallen off the bus"
        if not self._machine.cards.may_set_limits:
            return "no permission"
        if card.power_limit_is != "settable":
            return "not supported"
        assert card.least_limit_w <= round(limit_w, 3) <= card.rated_w, f"{card} cannot have a limit of {limit_w} W"
        self._machine.world.timeline.note(f"{card} is limited to {limit_w:.0f} W")
        card.power_limit_w = round(limit_w, 3)
        return None

    def lock_clock(self, uuid, clock_mhz):
        if (card := self._ask(uuid)).is_lost:
            return "it has fallen off the bus"
        if not self._machine.cards.may_set_limits:
            return "no permission"
        assert card.power_limit_is != "settable", f"{card} has a power limit to set"
        if bool(clock_mhz) != bool(card.locked_mhz):
            self._machine.world.timeline.note(f"{card} has its clock {'locked' if clock_mhz else 'freed'}")
        card.locked_mhz, card.own_lock_mhz = clock_mhz or 0.0, 0.0
        return None

    def _ask(self, uuid):
        self._loop.check_alive()
        if (card := self._cards[uuid]).hung_calls is not None:
            raise Hangs(card.hung_calls)
        return card


@functools.cache
def _profile():
    path = SHIPPED / "gpus/titan-v.toml"
    return build(GpuProfile, read_table(path), path)
