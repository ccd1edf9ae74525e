"""A supervisor on the fake kernel. It drives the real `Control` as `gpuco/supervisor/supervise.py` does."""

import json
import math
import signal

from gpuco.attempt.signals import Control
from gpuco.supervisor.output_reader import READ_INTERVAL_S, OutputReader
from tests.world.fakes import cuda, users
from tests.world.fakes.programs import Program

FORK_S, HOST_READ_S = 0.002, 20.0


class Supervisor:
    def __init__(self, machine, name, spec, log_path, uid):
        self.machine, self.name, self.run = machine, name, None
        self.number, self.launched_at, self.ended_at = len(machine.supervisors), machine.now, None
        local_job = machine.label(name.partition(".")[0])
        self.labels = spec["environment"].get("GPUCO_CLUSTER_JOB_ID", local_job), local_job
        self.cards = machine.cards.named_in(spec["environment"]) if spec.get("attempt") else ()
        self.outsiders = [each for index in self.cards for each, _ in machine.cards[index].record_outsiders()]
        self.was_killed = self.died_in_a_reboot = self.lost_its_result = self.has_refused_code = False
        self.has_guarded_memory, self.trial = False, None
        self.edition = machine.world.repository.edition_in(spec) if spec.get("attempt") else None
        self.process = machine.kernel.spawn(None, ["gpuco-job"], uid)
        self.process.is_subreaper, self.process.on_change = True, self._on_change
        self.process.on_child_end = lambda _: self._step()
        self.facts, self.control, self.notification = {}, None, None
        self.run_id = spec.get("run_id")  # the same for the parts of one run of a job across nodes
        self.earlier_runs, self.runs_before = spec.get("earlier_runs"), spec.get("runs_before")
        self.warns_s = ((spec["slurm"] or {}).get("signal") or {}).get("before_limit_s", 0.0)  # a script's --signal
        self._spec, self._log_path, self._timeline = spec, log_path, machine.world.timeline
        self._agent, self._unaccepted, self._orders, self._unread_output = None, [], [], b""
        self._exit, self._timer, self._is_hung = {}, None, False
        self._host_read_at_s = self._cpu_s = self._written = 0
        self._reaped, self._life = set(), self._live()
        self._timeline.after(FORK_S, self._step)

    def __str__(self):
        return f"{self.machine.name}: the supervisor of {self.name}"

    @property
    def phase(self):
        return self.control.status.phase if self.control else "preparing"

    # Faults

    def kill(self):
        """SIGKILL."""
        self.machine.kernel.kill(self.process.pid, signal.SIGKILL)

    def guard_memory(self):
        """Do what its watcher does when the job takes too much unified memory."""
        self.has_guarded_memory = True
        self.run.kill(with_its_children=True)

    def stall(self, can_be_woken=True):
        """Stop it by SIGSTOP, or else have it hang as on a dead file server."""
        if self.ended_at is None:
            self._is_hung |= not can_be_woken
            self.machine.kernel.kill(self.process.pid, signal.SIGSTOP)

    def wake(self):
        self._is_hung = False
        self.machine.kernel.kill(self.process.pid, signal.SIGCONT)
        self._on_change()

    # Its socket, its journal and its log

    def accept(self, end):
        self._unaccepted.append(end)
        end.on_arrival = self._step
        self._timeline.after(0.0, self._step) if self.facts else None

    def write_to_log(self, text):
        self._unread_output += text.encode()  # room for a log is set aside, so a full disk loses nothing
        with open(self._log_path, "a") as log:
            log.write(text)

    def _record(self, facts):
        if not self.machine.add_to_journal(self.name, facts) and "cause" in facts:
            self.lost_its_result = True
        if "phase" in facts and facts["phase"] != self.facts.get("phase", "preparing"):
            self._timeline.note(f"{self} says: {facts['phase']} {facts.get('why') or ''}".rstrip())
            self.machine.world.stirred = self
        self._tell(facts)

    def _tell(self, facts):
        self.facts |= facts
        if self._agent and facts:
            self._agent.send(json.dumps(facts))

    def _read_socket(self):
        while True:
            while self._agent and self._agent.arrived:
                if line := self._agent.arrived.pop(0):
                    self._orders.append(json.loads(line))
                else:
                    self._agent = None
            if not self._unaccepted:
                return
            self._agent = self._unaccepted.pop(0)
            self._tell(dict(self.facts))

    # Its life

    def _step(self):
        if self.ended_at is not None or self.process.is_stopped or self._is_hung or self._life.gi_running:
            return
        if self._timer:
            self._timer.cancel()
        self._read_socket()
        wake_at = next(self._life, None)
        if wake_at is None:
            self.machine.kernel.end(self.process, 0)
        elif wake_at < math.inf:
            self._timer = self._timeline.at(wake_at, self._step)

    def _on_change(self):
        what, troubles = f"the supervisor of {self.name} stalls", self.machine.troubles
        troubles.begin(what, self) if (
            self.process.is_stopped or self._is_hung
        ) and not self.process.ended else troubles.end(what)
        if not self.process.ended:
            self._timeline.after(0.0, self._step)
        elif self.ended_at is None:
            self.ended_at, self.was_killed = self.machine.now, self.process.status != 0
            for end in filter(None, (self._agent, *self._unaccepted)):
                end.close()

    def _live(self):
        """Yield the time at which to go on, unless something happens first."""
        spec, machine = self._spec, self.machine
        self._record({"supervisor": self.process.pid, "phase": "preparing", "scope_problem": None})
        ready_at = machine.now + machine.prepare_s
        if machine.prepare_s > 1:
            machine.troubles.add("its files are slow", self, machine.prepare_s)
        machine.world.stirred = self if spec.get("attempt") else None
        while machine.now < ready_at:
            yield ready_at
        if spec.get("attempt") and spec.get("code") and machine.refuses_next_code:
            machine.refuses_next_code, self.has_refused_code = False, True
            self._timeline.note(f"{self} cannot serve its code")
            outcome = {"cause": "code_not_served", "detail": "model.jl"}
        else:
            self._record({"files": spec.get("files", {}), "git_commit": None})
            outcome = (yield from self._supervise()) if spec.get("attempt") else self._run_task()
        ran_s = max(0.0, machine.uptime_s() - spec["launched_uptime_s"]) * spec["speed"]
        self._record(outcome | {"ran_s": ran_s, "host_sleep_s": 0})

    def _run_task(self):
        if self.name.startswith("container-"):  # its arguments are the id, and the file that has it
            owner = next(each for each in reversed(self.machine.supervisors) if each.name == self._spec["argv"][5])
            self.machine.kernel.kill_container(owner.run.process.container_id)
        elif not self._spec.get("only_records_changes"):
            user = users.by_uid(self.process.uid).pw_name
            self.notification = self._spec["argv"][-1], user, self._spec["environment"]
            self.machine.world.notifications.append(self.notification)
        return {"cause": "exited", "exit_code": 0}

    def _supervise(self):
        machine, self._host = self.machine, Host(self, self._spec)
        if self._host.has_container:
            self._record({"container_id_file": self.name})
        if (suspension := self._spec["suspension"]) and suspension["needs_trial"]:
            self._try_suspension(suspension["trial_key"])
        self.control = control = Control(self._spec, self._host, self._record)
        control.on_prepared(machine.now)
        while True:
            self._obey()
            due_at = control.step(machine.now)
            if control.may_start or control.has_ended:
                break
            yield due_at
        if control.has_ended:
            return control.on_ended(machine.now)
        dies = None
        if self._spec["lease_s"] or machine.kills_next_supervisor != "after the fork of a part":
            dies, machine.kills_next_supervisor = machine.kills_next_supervisor, None
        if dies == "before its fork":
            yield self._die()
        if not self._start():
            return {"cause": "cannot_start", "detail": "No space left on device"}
        if dies:
            yield self._die()
        control.on_started(machine.now, self)
        if self._spec["cut_off_after_s"]:
            control.peers = machine.world.datagrams.join(self, self._spec, self._record, self._step)
        yield from self._watch()
        self._exit |= control.begin_farewell(self._exit)
        while control.peers and (wait_s := control.peers.step_farewell()) is not None:
            yield machine.now + wait_s
        return self._sum_up()

    def _try_suspension(self, key):
        self.trial = "passed" if self.machine.restores else "failed"
        if self.trial == "failed":
            self._host.why_untried = "a trial on a throwaway process did not succeed"
        if key:
            self._record({"trial_key": key, "trial_problem": None if self.trial == "passed" else "an internal error"})

    def _die(self):
        self.kill()
        return math.inf

    def _start(self):
        machine, environment = self.machine, self._spec["environment"] | self.control.variables
        if not machine.add_to_journal(self.name, {}):
            return False
        self.run = Program(self, self._spec["argv"], environment)
        machine.add_run(self.run)
        machine.add_to_journal(self.name, {"pid": self.run.main.pid, "started_ticks": self.run.main.started_ticks})
        self._output, self._read_at = OutputReader(self._spec.get("progress_pattern")), machine.now + 0.05
        return True

    def _watch(self):
        control, host, machine = self.control, self._host, self.machine
        while True:
            self._reap()
            if self.has_guarded_memory:
                control.on_memory_low(3000, machine.now)
            if not host.family():
                return
            if machine.now >= self._read_at:
                self._read_log()
            self._obey()
            if not self._agent:
                control.on_agent_lost(machine.now)
            if result := host.take_move_result():
                control.on_moved(*result, machine.now)
            due_at = control.step(machine.now)
            if control.has_ended:
                return
            yield min(due_at, self._read_at)

    def _reap(self):
        main, now = self.run.main, self.machine.now
        if main.ended and not self._exit:
            self._exit = _exit_facts(main.status)
            self.control.on_main_ended(now, was_killed=main.status < 0, has_failed=main.status > 0)
        for process in self.run.processes[1:]:
            if process.ended and process.parent == self.process.pid and process.pid not in self._reaped:
                self._reaped.add(process.pid)
                facts = _exit_facts(process.status)
                if self._exit.get("exit_code") == 0 and self.control.on_leftover_ended(
                    process.pid, facts["exit_code"], now
                ):
                    self._exit = facts

    def _obey(self):
        orders, self._orders = self._orders, []
        for order in orders:
            if "say" in order:
                self.write_to_log(f"\n[gpuco: {order['say']}.]\n")
            elif "read_stacks" in order:
                self._record({"stacks": f"Process {self.run.process.pid}"})
            else:
                self.control.obey(order, self.machine.now)

    def _read_log(self):
        self._read_at = self.machine.now + READ_INTERVAL_S * self._spec["speed"]
        self.control.check_for_handler()
        if self.run.process.container_id != self.facts.get("container_id"):
            self._record({"container_id": self.run.process.container_id})
        if self._spec["is_service"] and self.phase == "running":
            self._check_readiness()
        worked_s = self.control.status.worked.elapsed_s(self.machine.now)
        activity = self._read_host(worked_s) if worked_s >= self._host_read_at_s + HOST_READ_S else {}
        if self._unread_output or activity:
            found = self._read_output() | activity
            self._tell({name: value for name, value in found.items() if self.facts.get(name) != value})

    def _check_readiness(self):
        listens = self.run.listening_at <= self.machine.now and not self.run.process.ended
        facts = {"ports": [self.run.port] * listens, "why_not_ready": None if listens else "it listens on no port"}
        if not facts.items() <= self.facts.items():
            self._record(facts)

    def _read_host(self, worked_s):
        family, span_s = self._host.family(), worked_s - self._host_read_at_s
        cpu_s, written = sum(each.cpu_s for each in family), sum(each.written_bytes for each in family)
        cpus = max(0.0, cpu_s - self._cpu_s) / span_s
        before = self.facts.get("host_activity", {"cpu_quiet_since_s": 0.0, "disk_quiet_since_s": 0.0})
        activity = before | {"until_s": worked_s, "span_s": span_s, "cpus": cpus, "main_cpus": cpus}
        activity |= dict.fromkeys(("ram_mib", "latest_ram_mib"), self.run.behaviour.ram * (self.run.process in family))
        activity |= {"cpu_quiet_since_s": worked_s} if cpus else {}
        activity |= {"disk_quiet_since_s": worked_s} if written > self._written else {}
        self._host_read_at_s, self._cpu_s, self._written = worked_s, cpu_s, written
        return {"host_activity": activity}

    def note_savers(self, savers):
        """A job here has one program."""

    def note_signal(self):
        self._read_output()
        self._output.note_signal()

    def has_reached_end(self):
        self._read_output(to_the_end=True)
        return self._output.has_reached_end()

    def _read_output(self, to_the_end=False):
        data, self._unread_output = self._unread_output, b""
        self._output.feed(data, self.control.status.worked.elapsed_s(self.machine.now), to_the_end)
        return self._output.findings() | {"curves": self._output.curves()}

    def _sum_up(self):
        outcome = self._exit | self.control.on_ended(self.machine.now)
        if outcome["cause"] != "exited" or self._exit.get("signal"):
            self._host.kill_container()
        outcome |= self._read_output(to_the_end=True)
        outcome |= self._output.conclusions(outcome.get("exit_code", 1), outcome["cause"] in ("cancelled", "preempted"))
        if leftovers := self.control.leftovers:
            outcome |= {"leftovers": len(leftovers), "leftover_commands": "; ".join(leftovers)}
        return outcome


class Host:
    """`gpuco.attempt.host.Host`."""

    def __init__(self, supervisor, spec):
        self.has_container, self.uptime_s = bool(spec.get("container")), supervisor.machine.uptime_s
        self._supervisor, self._kernel, self._suspension = supervisor, supervisor.machine.kernel, spec["suspension"]
        self._move_result, self._has_killed_container, self.why_untried = None, False, None

    def family(self):
        return self._kernel.descendants(self._supervisor.process.pid)

    def look_up(self, pid):
        return self._kernel.table.get(pid)

    def still_alive(self, known):
        return [process for process in known if not process.ended]

    def describe(self, process):
        return " ".join(process.words)

    def disk_bytes(self, pid):
        return self._kernel.disk_bytes(pid)

    def files_being_written(self, family):
        return {}

    def has_cuda(self, process):
        return process is self._supervisor.run.process and bool(self._supervisor.run.cards)

    def savers(self, number):
        run = self._supervisor.run
        if self.has_container:  # its engine's client passes signals on
            return self.still_alive([run.main])
        return self.still_alive([run.process] if run.process.handlers.get(number) else [])

    def trapping_shells(self, number):
        return []

    def hold_scripts_above(self, programs):
        main = self._supervisor.run.main
        shells = [main] if main.words[0] == "sh" and any(each.parent == main.pid for each in programs) else []
        self.send(shells, signal.SIGSTOP)
        return shells

    def has_exited_well(self, process):
        return process.status == 0

    def slurm_targets(self, number, to_batch_shell):
        return self.savers(number)

    def send(self, targets, *numbers):
        self._kernel.send(targets, *numbers)

    def terminate(self, targets, kill):
        self.send(targets, *((signal.SIGKILL,) if kill else (signal.SIGTERM, signal.SIGCONT)))

    def kill_container(self):
        if self._has_killed_container or not self.has_container:
            return False
        self._has_killed_container = True
        self._kernel.kill_container(self._supervisor.run.process.container_id)
        return True

    def why_not_suspend(self, process, held_mib):
        is_refused = self._supervisor.run.behaviour.driver == "managed-memory"
        return "it uses managed memory, which the driver cannot move" if is_refused else self.why_untried

    def begin_suspend(self, process, held_mib):
        self._move(cuda.suspend(self._supervisor.run))

    def begin_restore(self, process, held_mib):
        self._move(cuda.restore(self._supervisor.run, held_mib))

    def take_move_result(self):
        result, self._move_result = self._move_result, None
        return result

    def _move(self, steps):
        supervisor = self._supervisor

        def take(result):
            self._move_result = result
            supervisor.process.on_child_end(None)

        timeline, timeout_s = supervisor.machine.world.timeline, self._suspension["move_timeout_s"]
        cuda.carry_out(timeline, steps, timeout_s, take, is_alive=lambda: supervisor.ended_at is None)


def _exit_facts(status):
    return {"exit_code": status} if status >= 0 else {"exit_code": 128 - status, "signal": signal.Signals(-status).name}
