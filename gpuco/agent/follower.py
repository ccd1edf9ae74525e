"""Follows one attempt to its end: through its supervisor, or by itself if that has been killed."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuco.agent.clock import Clock
from gpuco.agent.store.records import AttemptRecord
from gpuco.model.job import EndCause, Outcome
from gpuco.supervisor import journal, processes

ORPHAN_POLL_S = 0.2


class Follower:
    def __init__(self, folder: Path, name: str, attempt: AttemptRecord, clock: Clock) -> None:
        self.attempt = attempt
        self.socket_path = folder / f"{name}.{attempt.number}.sock"
        self.journal_path = folder / f"{name}.{attempt.number}.journal"
        self.facts: dict[str, Any] = {}
        self.orphans: dict[int, int] = {}  # start ticks by pid
        self.same_boot = attempt.boot_id == processes.boot_id()
        self._clock = clock
        self._writer: asyncio.StreamWriter | None = None
        self._stop_grace_s: float | None = None

    def stop(self, grace_s: float) -> None:
        self._stop_grace_s = grace_s
        self.send(stop_grace_s=grace_s)

    def send(self, **command: object) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(json.dumps(command).encode() + b"\n")

    async def listen(self, link: socket.socket, spec: dict[str, Any] | None, on_news: Callable[[], None]) -> None:
        """Returns when the supervisor has gone."""
        reader, writer = await asyncio.open_unix_connection(sock=link, limit=1 << 24)
        try:
            if spec:
                writer.write(json.dumps(spec).encode() + b"\n")
            self._writer = writer
            if self._stop_grace_s is not None:
                self.stop(self._stop_grace_s)
            with contextlib.suppress(ConnectionError):
                async for line in reader:
                    self.facts |= journal.decode(line)
                    on_news()
        finally:
            self._writer = None
            writer.close()

    def read_journal(self) -> bool:
        try:
            self.facts |= journal.decode(self.journal_path.read_bytes())
        except OSError:
            return False
        return True

    async def outcome(self, time_limit_s: float | None, grace_s: float) -> Outcome:
        """Call it once no supervisor answers."""
        has_journal = self.read_journal()
        cause: EndCause = "unsupervised"
        if "cause" not in self.facts and self.same_boot:
            if "pid" in self.facts:
                cause = await self._outlast_orphans(time_limit_s, grace_s)
                self.read_journal()
            elif has_journal or self.attempt.files is None:
                cause = "never_launched"
        facts, now = self.facts, self._clock.now()
        if "cause" not in facts:
            return Outcome(cause if self.same_boot else "reboot", now)
        shut_down = not self.same_boot and facts["cause"] == "exited" and facts.get("signal") in ("SIGTERM", "SIGHUP")
        return Outcome(
            cause="reboot" if shut_down else facts["cause"],
            ended_at=min(now, self.attempt.started_at + facts["ran_s"]),
            exit_code=facts.get("exit_code"),
            signal=facts.get("signal"),
            detail=facts.get("detail", ""),
            leftovers=facts.get("leftovers", 0),
            out_of_memory=facts.get("out_of_memory", False),
            oom_killed=facts.get("oom_killed", False),
            cpus=facts.get("cpus"),
            ram_mib=facts.get("ram_mib"),
        )

    def remove_files(self) -> None:
        self.socket_path.unlink(missing_ok=True)
        self.journal_path.unlink(missing_ok=True)

    async def _outlast_orphans(self, time_limit_s: float | None, grace_s: float) -> EndCause:
        """The job goes on without its supervisor, and keeps its cards, its time limit and its cancel."""
        self.orphans = {self.facts["pid"]: self.facts["started_ticks"]}
        processes.send(self._living_orphans(), signal.SIGCONT)  # nobody is left to end a pause
        cause: EndCause = "unsupervised"
        kill_at = math.inf
        while alive := self._living_orphans():
            now = self._clock.now()
            overdue = time_limit_s is not None and now > self.attempt.started_at + time_limit_s
            if kill_at == math.inf and (overdue or self._stop_grace_s is not None):
                cause = "time_limit" if self._stop_grace_s is None else "cancelled"
                kill_at = now + (grace_s if self._stop_grace_s is None else self._stop_grace_s)
                processes.terminate(alive, kill=False)
            elif now >= kill_at:
                processes.terminate(alive, kill=True)
            await asyncio.sleep(ORPHAN_POLL_S)
        return cause

    def _living_orphans(self) -> list[processes.Process]:
        everyone = processes.everyone()
        known = [p for p in everyone if self.orphans.get(p.pid) == p.started_ticks and not p.ended]
        # A job in a terminal has the session of its user's shell.
        sessions = {process.session for process in known if process.session in (self.facts["pid"], *self.orphans)}
        family = [p for p in everyone if (p.session in sessions or p in known) and not p.ended]
        family += processes.descendants([process.pid for process in family], everyone)
        self.orphans = {process.pid: process.started_ticks for process in family}
        return family
