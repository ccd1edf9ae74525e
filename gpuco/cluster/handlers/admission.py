"""Admits nodes to a cluster, and drops those that are gone."""

from __future__ import annotations

import logging
from collections.abc import Callable

from gpuco.cluster.coordinator import lab_sync
from gpuco.cluster.coordinator.accounts_sync import AccountsSync
from gpuco.cluster.coordinator.handover import Handovers
from gpuco.cluster.coordinator.members import Channel, Member
from gpuco.cluster.coordinator.service import Coordinator
from gpuco.cluster.handlers.requests import Caller
from gpuco.common.errors import GpucoError, InputError

log = logging.getLogger(__name__)


class Admission:
    def __init__(self, coordinator: Coordinator, handovers: Handovers, channel_to: Callable[[str], Channel]) -> None:
        self._coordinator, self._handovers, self._channel_to = coordinator, handovers, channel_to
        self.accounts_sync = AccountsSync(coordinator)
        for member in coordinator.members.values():
            self._follow(member)

    async def hello(self, caller: Caller, name: str, member_id: str, relay: str, user: str, gpuco_home: str) -> None:
        """Admit a node. Each sends this every second, so that a restarted head or relay is found again."""
        coordinator = self._coordinator
        if user != ("" if coordinator.is_lab else caller.user):
            whose = "a lab's" if coordinator.is_lab else f"{caller.user}'s"
            raise InputError(
                f"That cluster is {whose}, and you are {user or 'a node of a lab'}. Start one of your own."
            )
        member = self._known(name, member_id)
        if member and member.channel and member.channel.actor_name == relay:
            return
        channel = self._channel_to(relay)
        if coordinator.is_lab and not await self._has_the_rules(Member(name, member_id, True, channel)):
            return
        if not (member := self._known(name, member_id)):
            coordinator.members[name] = member = Member(name, member_id, coordinator.is_lab)
            coordinator.save_members()
            self._follow(member)
        member.channel, member.gpuco_home = channel, gpuco_home

    def forget(self, caller: Caller, name: str) -> None:
        caller.require_admin("drop a node")
        member = self._coordinator.member(name)
        if not member.problem:
            how = "leave --system" if self._coordinator.is_lab else "stop"
            raise InputError(f"{name} still answers. Run `gpuco cluster {how}` there first.")
        self._handovers.give_up_on(member)
        del self._coordinator.members[name]
        self._coordinator.save_members()

    def _known(self, name: str, member_id: str) -> Member | None:
        members = self._coordinator.members
        if name not in members:
            for known in (member.name for member in members.values() if member.member_id == member_id):
                raise InputError(
                    f"This node is {known} there. Keep that name, or `gpuco cluster forget {known}` first."
                )
        elif members[name].member_id != member_id:
            raise InputError(
                f"The cluster has another node named {name}. Give --name, or `gpuco cluster forget {name}`."
            )
        return members.get(name)

    async def _has_the_rules(self, newcomer: Member) -> bool:
        """No job goes to a lab's node before that knows the rules. If it cannot take them yet, it says hello again."""
        try:
            await lab_sync.exchange_rules(self._coordinator, newcomer)
        except GpucoError as error:
            log.warning("%s is not admitted yet: %s", newcomer.name, error)
            return False
        return self._coordinator.rules is not None

    def _follow(self, member: Member) -> None:
        self._coordinator.tasks.start(self._handovers.follow(member))
        if member.is_in_lab:
            self._coordinator.tasks.start(lab_sync.keep_in_step(self._coordinator, self.accounts_sync, member))
            self._coordinator.tasks.start(self.accounts_sync.follow(member))
