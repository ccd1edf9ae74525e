"""Finds what a logout would do to the agent and its jobs, and prevents it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Sequence

from gpuco.client import login_session, logind
from gpuco.client.login_session import Place
from gpuco.common.paths import Home
from gpuco.common.users import user_name

ENDS_JOBS = "logind would end the agent and its jobs when you log out"
DELETES_MEMORY = "logind would delete your jobs' shared memory when you log out, which breaks a DataLoader"


class LogoutRisk:
    def __init__(self, home: Home, manager: logind.Logind, pids: Collection[int]) -> None:
        """`pids` are those of gpuco's processes that this user may move. The others descend from them."""
        self._home, self._uid = home, os.getuid()
        places = {pid: place for pid in pids if (place := Place(pid)).cgroup}
        self._to_move = [
            pid
            for pid, place in places.items()
            if place.is_in_desktop or (place.is_in_session and manager.ends_sessions_of(place.owner))
        ]
        self._may_be_ended = any(place.is_hidden for place in places.values()) and manager.ends_sessions_of(self._uid)
        self._moves_to_system = home.is_system and self._uid == 0
        self._needs_user_manager = not self._moves_to_system and (
            bool(self._to_move) or self._may_be_ended or any(place.is_under_user_manager for place in places.values())
        )
        is_wanted = self._needs_user_manager or manager.deletes_memory_of(self._uid)
        self._lacks_lingering = is_wanted and not logind.is_lingering(self._uid)
        # A session that still has processes keeps its user's shared memory, as lingering would.
        self._is_kept_by_session = not (home.is_system or self._needs_user_manager) and any(
            place.is_in_session and place.owner == self._uid for place in places.values()
        )

    @property
    def harm(self) -> str | None:
        """What the last logout would do as things are."""
        if self._to_move or (self._needs_user_manager and self._lacks_lingering):
            return ENDS_JOBS
        return DELETES_MEMORY if self._lacks_lingering and not self._is_kept_by_session else None

    def describe(self, is_allowed: bool) -> str | None:
        """Return the harm with its remedy, and change nothing."""
        if not self.harm:
            return None
        steps = [f"run `loginctl enable-linger {user_name(self._uid)}`"] if self._lacks_lingering else []
        steps += [self._service_remedy] if self._to_move else []
        if is_allowed:
            return f"{self.harm}. The next `gpuco submit` tries to prevent that; or {', and '.join(steps)}."
        cause = f"{self._home.config} has enable_linger = false"
        return f"{self.harm}, and {cause}. To prevent it, {', and '.join(steps)}."

    def prevent(self, restart: Callable[[Sequence[str]], None] | None) -> str | None:
        """Return one line on what was done, or on the harm that is left. Return None if there is neither."""
        user, done, failures = user_name(self._uid), [], []
        if self._lacks_lingering:
            if problem := logind.enable_lingering(self._uid):
                remedy = f"have an administrator run `loginctl enable-linger {user}`"
                failures.append(f"Lingering could not be turned on ({problem}): {remedy}.")
            else:
                self._lacks_lingering = False
                done.append(f"turned on lingering for {user} (`loginctl disable-linger` undoes it)")
                if self._to_move:
                    login_session.await_user_manager()
        # Even without lingering, the user's systemd outlasts every login but the last.
        if self._to_move or (self._may_be_ended and restart):
            if not (problem := self._leave_session(restart)):
                self._to_move = []
                done.append("moved the agent out of the login session")
            elif self._to_move:
                failures.append(f"The agent could not leave the login session ({problem}): {self._service_remedy}.")
        if self.harm:
            return " ".join([f"warning: {self.harm}.", *failures, *(f"gpuco has {each}." for each in done)])
        return f"{' and '.join(done)}, so that a logout does not harm your jobs." if done else None

    def _leave_session(self, restart: Callable[[Sequence[str]], None] | None) -> str | None:
        """Return any problem. Moving a process takes its pid as systemd sees it, and a bus, which a user may lack."""
        problem = login_session.move_out(self._to_move, self._moves_to_system) if self._to_move else None
        if restart and (problem or not self._to_move):
            return login_session.start_outside(restart, self._moves_to_system)
        return problem

    @property
    def _service_remedy(self) -> str:
        return f"run `gpuco service install{'' if self._moves_to_system else ' --user'}`"


def movable_pids(home: Home, agents_pids: Collection[int]) -> list[int]:
    """Add the launcher to the pids that the agent gave. One that a client has replaced is not the agent's child."""
    with contextlib.suppress(OSError, ValueError), open(home.launcher_pid, "rb") as file:
        return [*agents_pids, int(file.read(20))] if agents_pids else []
    return list(agents_pids)
