"""A loan's keeper on the fake kernel. It drives the real `Keeper` as `gpuco/agent/servers/keeper_process.py` does."""

import json
import signal

from gpuco.agent.servers import keeper
from gpuco.agent.servers.keeper_host import KeeperHost
from gpuco.agent.servers.messages import process_id

START_S = 0.1


class Keeper:
    def __init__(self, machine, name, terms, processes, uid):
        self.machine, self.name = machine, name
        self.process = machine.kernel.spawn(None, ["gpuco-keeper"], uid)
        self.process.on_change = self._on_change
        self._terms, self._processes, self._timeline = terms, processes, machine.world.timeline
        self._agent, self._unaccepted, self._facts = None, [], {}
        self._keeper, self._timer, self._asked_at = None, None, terms["asked_at"]
        self._timeline.after(START_S, self.process.when_running, self._begin)

    @property
    def is_alive(self):
        return not self.process.ended

    def kill(self):
        self.machine.kernel.kill(self.process.pid, signal.SIGKILL)

    def stall(self):
        self.machine.kernel.kill(self.process.pid, signal.SIGSTOP)

    def wake(self):
        self.machine.kernel.kill(self.process.pid, signal.SIGCONT)

    def accept(self, end):
        self._unaccepted.append(end)
        end.on_arrival = self._step
        self._timeline.after(0.0, self._step)

    def add_to_journal(self, facts):
        if self.machine.disk.has_room_in_journals:
            self.machine.loan_journals.get(self.name, {}).update(facts)

    def identity_of(self, process):
        return process_id(self._processes.boot_id(), process.pid, process.started_ticks)

    def _begin(self):
        earlier = dict(self.machine.loan_journals.get(self.name, {}))
        self._record({"keeper": self.identity_of(self.process)})
        host = Host(self, self._processes, earlier)
        self._keeper = keeper.Keeper(self._terms, earlier, host, self._record, self.machine.now)
        self._step()

    def _step(self):
        if not (self._keeper and self.is_alive) or self.process.is_stopped:
            return
        if self._timer:
            self._timer.cancel()
        self._read_socket()
        due_at = self._keeper.step(self.machine.now, has_agent=bool(self._agent))
        if self._facts.get("answered") != self._asked_at:
            self._tell({"answered": self._asked_at})
        if self._keeper.phase == "returned":
            self.machine.kernel.end(self.process, 0)
        else:
            self._timer = self._timeline.at(due_at, self._step)

    def _read_socket(self):
        while True:
            while self._agent and self._agent.arrived:
                if line := self._agent.arrived.pop(0):
                    self._keeper.obey(changes := json.loads(line))
                    self._asked_at = changes.get("asked_at", self._asked_at)
                else:
                    self._agent = None
            if not self._unaccepted:
                return
            self._agent = self._unaccepted.pop(0)
            self._tell(dict(self._facts))

    def _record(self, facts):
        if "phase" in facts:
            self._timeline.note(
                f"{self.machine.name}: the keeper says: {facts['phase']} {facts['problem'] or ''}".strip()
            )
        self.add_to_journal(facts)
        self._tell(facts)

    def _tell(self, facts):
        self._facts |= facts
        if self._agent:
            self._agent.send(json.dumps(facts))

    def _on_change(self):
        what, troubles = f"the keeper {self.process.pid} stalls", self.machine.troubles
        troubles.begin(what, "keeper") if self.process.is_stopped else troubles.end(what)
        for end in () if self.is_alive else filter(None, (self._agent, *self._unaccepted)):
            end.close()
        self._timeline.after(0.0, self._step)


class Host(KeeperHost):
    def __init__(self, owner, processes, earlier):
        super().__init__(processes, earlier)
        self._owner, self._machine, self._is_own = owner, owner.machine, False

    def start(self, line, uid):
        self.command = self._machine.kernel.spawn(self._owner.process, ["sh"], uid, new_session=True)
        self._is_own = True
        self._owner.add_to_journal({"command": self._owner.identity_of(self.command)})
        self._machine.server.run_command(line, self.command)

    def failure(self):
        if not self._is_own:
            return "was interrupted"
        return f"ended with exit code {self.command.status}" if self.command.status else None

    def kill(self):
        kernel = self._machine.kernel
        kernel.send([each for each in kernel.table.values() if each.session == self.command.pid], signal.SIGKILL)

    def is_supervised(self, job_id):
        return any(each.name.startswith(f"{job_id}.") and each.ended_at is None for each in self._machine.supervisors)

    def journal_of(self, job_id):
        journals = [facts for name, facts in self._machine.journals.items() if name.startswith(f"{job_id}.")]
        return json.loads(json.dumps(journals[-1])) if journals else {}
