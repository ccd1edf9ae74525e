"""An agent or a cluster's head, as a process that can be started, stopped, frozen and killed."""

import signal

from tests.world.fakes.loop import Killed, Loop

START_TIMEOUT_S = 120.0


class Service:
    def __init__(self, machine, part, uid, socket_path, main):
        """`part` is "agent" or "head", and `main` returns the coroutine that is its life."""
        self.machine, self.disk, self.loop = machine, machine.disk, None
        self.on_crash = lambda: None
        self._part, self._uid, self.socket_path, self._main = part, uid, socket_path, main
        self._world, self._troubles = machine.world, machine.troubles
        self._fatal_commit = None
        self._troubles.begin(f"the {part} is away", part)

    @property
    def is_alive(self):
        return bool(self.loop and self.loop.is_alive)

    @property
    def answers(self):
        return self._world.sockets.is_listening(self.socket_path) and not self.loop.is_frozen

    def start(self):
        """Start it, and wait until it answers."""
        self.begin()
        is_up = self._world.timeline.run(START_TIMEOUT_S, until=lambda: self.answers or not self.is_alive)
        self._world.check()
        assert is_up, f"the {self._part} does not start"

    def begin(self):
        if not self.is_alive:
            self.loop = loop = Loop(self._world, self._uid, self)
            loop.at_exit(lambda: self._troubles.begin(f"the {self._part} is away", self._part))
            loop.at_exit(lambda: self._troubles.end(f"the {self._part} is frozen"))
            loop.create_task(self._main()).add_done_callback(lambda task: self._on_exit(loop, task))

    def on_listening(self):
        self._troubles.end(f"the {self._part} is away")

    def stop(self):
        """SIGTERM, and wait for its end."""
        self._troubles.begin(f"the {self._part} is away", self._part)
        self.loop.call_soon(*self.loop.signal_handlers[signal.SIGTERM])
        assert self._world.timeline.run(START_TIMEOUT_S, until=lambda: not self.is_alive), "it does not stop"

    # Faults

    def kill(self):
        """SIGKILL."""
        self._fatal_commit = None
        if self.is_alive:
            self.loop.kill()
            self.on_crash()

    def restart(self):
        self.kill()
        self.start()

    def kill_at_commit(self, when, number=1):
        """Have it killed just "before" or "after" the commit with this number from now. None calls that off."""
        self._fatal_commit = when and [when, number]

    def freeze(self):
        """SIGSTOP."""
        self._troubles.begin(f"the {self._part} is frozen", self._part)
        self.loop.freeze()

    def thaw(self):
        self._troubles.end(f"the {self._part} is frozen")
        self.loop.thaw()

    def reach_commit(self, when):
        if self._fatal_commit and self._fatal_commit[0] == when:
            self._fatal_commit[1] -= 1
            if not self._fatal_commit[1]:
                self._world.timeline.note(f"{self.machine.name}: the {self._part} is killed {when} a commit")
                self.kill()
                raise Killed

    def _on_exit(self, loop, task):
        if not task.cancelled() and (error := task.exception()) and loop.is_alive:
            self._world.errors.append(error)
        loop.kill()
