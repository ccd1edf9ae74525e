"""Who is asking, and which jobs their words mean."""

from __future__ import annotations

from dataclasses import dataclass

from gpuco.agent.records import JobRecord
from gpuco.agent.service import Agent
from gpuco.agent.views import JobViews
from gpuco.client.errors import InputError


@dataclass(frozen=True)
class Caller:
    agent: Agent
    user: str

    @property
    def views(self) -> JobViews:
        return JobViews(self.agent.node, self.agent.home)

    def job_id(self, reference: str) -> int:
        if reference == "@":
            if last_id := self.agent.store.last_id_of(self.user):
                return last_id
            raise InputError("@ means your last job, but you have submitted none. Try `gpuco submit -- COMMAND`.")
        if not (reference.isascii() and reference.isdecimal() and len(reference) < 18):
            raise InputError(f"{reference!r} is not a job id. Give a number, or @ for your last job.")
        if self.agent.store.state_of(int(reference)) is None:
            raise InputError(f"There is no job {reference}. `gpuco queue --all` lists them.")
        return int(reference)

    def record(self, reference: str) -> JobRecord:
        record = self.agent.store.job(self.job_id(reference))
        assert record is not None
        return record
