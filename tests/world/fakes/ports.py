"""The ports through which an agent or a head reaches its machine. Each dies with the process that it was made for."""

import asyncio
import errno
import json
from pathlib import Path

from gpuco.agent.gpus.card_locks import CardLocks
from gpuco.agent.ports import AgentPorts
from gpuco.model.gpu import ProbeResult
from gpuco.queue.clock import Clock
from gpuco.queue.ports import Ports
from gpuco.schedule.events import ThermalFitted
from tests.world.fakes import cuda, sockets
from tests.world.fakes.cards import Driver
from tests.world.fakes.keeper import Keeper
from tests.world.fakes.supervisor import Supervisor
from tests.world.fakes.threads import Hangs, Threads

FIT_S = 3.0


def queue_ports(loop, store):
    machine = loop.service.machine
    clock = Clock(machine.world.speed, store.anchor(), store.latest_time(), machine.wall_time, machine.uptime_s)
    return Ports(clock, Threads(loop, machine.world.timeline), Launcher(machine, loop), Processes(machine, loop))


def agent_ports(loop, store):
    machine = loop.service.machine

    async def fit(names):
        """Give each card its true model. No tree of run times is fitted."""
        await asyncio.sleep(FIT_S)
        return [ThermalFitted(card.uuid, card.model, 0.5) for card in machine.cards if card.uuid in names]

    async def run_shell(line, variables):
        machine.world.notifications.append((line, machine.agent_user, variables))

    return AgentPorts(
        **vars(queue_ports(loop, store)),
        open_cards=lambda: Driver(machine, loop),
        card_locks=CardLocks(None),
        probe_cuda=lambda *_: ProbeResult(machine.cards.probe_verdict),
        restore_cuda=Restorer(machine, loop),
        fit=fit,
        run_shell=run_shell,
        disk_bytes=machine.disk.free_and_total_bytes,
        keepers=Keepers(machine, loop),
        config_writers=lambda: machine.config_writers,
        look_at_places=lambda owner, text, is_where_typed: None if is_where_typed else machine.lacks,
    )


class Restorer:
    """`gpuco.agent.ports.CudaRestore`."""

    def __init__(self, machine, loop):
        self._machine, self._loop, self._results = machine, loop, {}

    def __call__(self, site, pid, uuid, held_mib, timeout_s):
        if pid in self._results:
            return self._results.pop(pid)
        run, waiters = next(run for run in self._machine.runs if run.process.pid == pid), []

        def take(result):
            self._results[pid] = result
            waiters.pop()()

        steps = cuda.restore(run, held_mib)
        cuda.carry_out(self._machine.world.timeline, steps, timeout_s, take, is_alive=lambda: self._loop.is_alive)
        raise Hangs(waiters)


class Link:
    def __init__(self, loop, end):
        self._loop, self._end, self._has_news = loop, end, asyncio.Event()
        end.on_arrival = self._has_news.set
        loop.at_exit(end.close)

    async def receive(self):
        arrived = self._end.arrived
        while not (arrived or self._end.is_closed):
            self._has_news.clear()
            await self._has_news.wait()
        self._loop.check_alive()
        facts = {}
        while arrived and arrived[0] and not self._end.is_closed:
            facts |= json.loads(arrived.pop(0))
        return facts or None

    def send(self, order):
        self._end.send(json.dumps(order))

    def close(self):
        self._end.close()
        self._has_news.set()


class Launcher:
    def __init__(self, machine, loop):
        self._machine, self._loop = machine, loop
        self._prefix = "" if loop.service is machine.agent else "head/"

    def problem(self):
        return None

    def is_outdated(self):
        return False

    def launch(self, name, spec, log_path, owner, lock_fds):
        self._loop.check_alive()
        machine, name = self._machine, self._prefix + name
        if machine.disk.is_full:
            return None
        machine.journals[name] = {}
        Path(log_path).touch()
        uid = owner.uid if owner else self._loop.uid
        machine.supervisors.append(Supervisor(machine, name, json.loads(json.dumps(spec)), log_path, uid))
        return self.connect(name.removeprefix(self._prefix))

    def launch_in_terminal(self, name, spec, hand_over):
        raise NotImplementedError("a world has no terminals")

    def connect(self, name):
        self._loop.check_alive()
        for supervisor in reversed(self._machine.supervisors):
            if supervisor.name == self._prefix + name and supervisor.ended_at is None:
                ours, theirs = sockets.pair(self._machine.world.timeline)
                supervisor.accept(theirs)
                return Link(self._loop, ours)
        return None

    def journal_names(self):
        return [name.removeprefix(self._prefix) for name in self._machine.journals if name.startswith(self._prefix)]

    def read_journal(self, name):
        return json.loads(json.dumps(self._machine.journals.get(self._prefix + name)))

    def add_to_journal(self, name, facts):
        self._loop.check_alive()
        return self._machine.add_to_journal(self._prefix + name, facts)

    def remove(self, name):
        self._loop.check_alive()
        self._machine.journals.pop(self._prefix + name, None)

    def remove_all_but(self, names):
        for name in [name for name in self._machine.journals if "/" not in name and name not in names]:
            self.remove(name)

    def free_port(self, job_id, taken):
        return 12_000 + job_id

    def publish_pid(self, path):
        pass

    def close(self):
        pass


class Keepers:
    def __init__(self, machine, loop):
        self._machine, self._loop = machine, loop

    def launch(self, name, terms):
        self._loop.check_alive()
        machine = self._machine
        if machine.disk.is_full and name not in machine.loan_journals:
            raise OSError(errno.ENOSPC, "No space left on device")
        machine.loan_journals[name] = {} if "free" in terms else machine.loan_journals.get(name, {})
        terms = json.loads(json.dumps(terms))
        machine.keepers.append(Keeper(machine, name, terms, Processes(machine, self._loop), self._loop.uid))
        return self.connect(name)

    def connect(self, name):
        self._loop.check_alive()
        if not (keeper := self._machine.keeper) or keeper.name != name:
            return None
        ours, theirs = sockets.pair(self._machine.world.timeline)
        keeper.accept(theirs)
        return Link(self._loop, ours)

    def read_journal(self, name):
        return dict(self._machine.loan_journals.get(name, {}))

    def remove(self, name):
        self._loop.check_alive()
        self._machine.loan_journals.pop(name, None)


class Processes:
    def __init__(self, machine, loop):
        self.uptime_s, self.disk_bytes = machine.uptime_s, machine.kernel.disk_bytes
        self._machine, self._kernel, self._loop = machine, machine.kernel, loop

    def boot_id(self):
        return f"boot at {self._machine.booted_at}"

    def look_up(self, pid):
        return self._kernel.table.get(pid)

    def all_processes(self):
        return list(self._kernel.table.values())

    def still_alive(self, known):
        return [process for process in known if not process.ended]

    def uid_of(self, pid):
        return (process := self.look_up(pid)) and process.uid

    def has_variable(self, pid, assignment):
        name, _, value = assignment.partition("=")
        runs = (run for run in self._machine.runs if any(each.pid == pid for each in run.processes))
        return any(run.environment.get(name) == value for run in runs)

    def arguments_of(self, pid):
        return process.words if (process := self.look_up(pid)) else []

    def cgroup_of(self, pid):
        process = self.look_up(pid)
        return f"0::/docker-{process.container_id}.scope" if process and process.container_id else "0::/"

    def send(self, targets, *numbers):
        self._loop.check_alive()
        self._kernel.send(targets, *numbers)
