"""The cluster's queue. It is stored and changed as a node's is, but its jobs are handed to nodes, not started."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpuco.attempt.verdict import Ending
from gpuco.cluster.coordinator.accounts import LabAccounts
from gpuco.cluster.coordinator.lab_copies import note_copies
from gpuco.cluster.coordinator.lab_notices import send_through_a_node
from gpuco.cluster.coordinator.labels import JobLabels
from gpuco.cluster.coordinator.members import Member
from gpuco.cluster.coordinator.views import ClusterViews, Obstacle
from gpuco.cluster.pack_exchange import PackExchange
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.units import HOUR_S
from gpuco.model.config import Config
from gpuco.model.curve import JobsCurves, Point
from gpuco.model.job import Job, Request
from gpuco.model.lab import LabRules
from gpuco.model.plain import from_plain, suggest
from gpuco.model.policy import Policy
from gpuco.protocol import requests
from gpuco.protocol.reasons import Reason
from gpuco.protocol.replies.jobs import JobView
from gpuco.queue.change_signal import ChangeSignal
from gpuco.queue.dependencies import EarlierRuns
from gpuco.queue.early_stopping import EarlyStopping
from gpuco.queue.housekeeping import run_housekeeping
from gpuco.queue.ports import Ports
from gpuco.queue.service import QueueService
from gpuco.queue.store import Store
from gpuco.queue.store.outbox import Notice
from gpuco.queue.store.records import JobRecord
from gpuco.queue.unix_groups import UnixGroups
from gpuco.schedule import events
from gpuco.schedule.core import Core
from gpuco.schedule.network import Network
from gpuco.server.access import Peer

ID_PREFIX = "c"
LINKS, RULES, SEALED_RULES = "measured links", "lab rules", "sealed lab rules"  # their keys in the store


class Coordinator(QueueService):
    def __init__(self, home: Home, store: Store, ports: Ports, read_config: Callable[[], Config] | None) -> None:
        """A lab's reads no config. It gets the lab's rules from the agent of the head's node."""
        self.is_lab = self.applies_user_rules = read_config is None
        self._read_config, policy = read_config, Policy()
        self.rules = from_plain(LabRules, stored) if (stored := store.get_value(RULES)) else None
        if read_config:
            whole = read_config()
            config = Config(history=whole.history, cluster=whole.cluster)  # the rest is for the nodes
        else:
            config, policy = (self.rules.config, self.rules.policy) if self.rules else (Config(), policy)
        super().__init__(home, store, ports, Core(policy, config, store.knowledge(), has_users=self.is_lab))
        self._groups = UnixGroups(store)
        members = (store.get_value("members") or {}).items()
        self.members = {name: Member(name, member_id, self.is_lab) for name, member_id in members}
        self.seen: dict[int, JobView] = {}  # by job: the latest view from its node
        self.parts_seen: dict[int, dict[int, JobView]] = {}  # the same for a job across nodes, by part
        self.obstacles: dict[int, dict[str, Obstacle]] = {}  # by job and node, in the last round
        self.endings_added = ChangeSignal()  # a job on a node is to be cancelled
        self.packs = PackExchange()
        self.earlier_runs = EarlierRuns(store)
        self.pauses = 0  # requests during which no job may be placed
        self.bound: dict[int, Job] = {record.job.id: record.job for record in store.jobs.running()}
        self.accounts = LabAccounts(self)
        gc.set_threshold(10_000)  # as in an agent, or collections in a long queue would hold up decisions
        self._intake.begin()
        self.feed()
        self.tasks.start(self._notifier.run())
        self.tasks.start(run_housekeeping(self))
        self.tasks.start(EarlyStopping(self).run())

    def feed(self, *batch: events.Event) -> None:
        self.core.apply(now := self.clock.now(), *self._intake.pending_events(), *batch)
        if news := list(self._groups.pending_events(now, self.node.config.users.groups)):
            self.core.apply(now, *news)
        if self.is_lab:
            self.core.apply(now, self.accounts.pending_event())

    def note_submitter(self, peer: Peer) -> None:
        if self.is_lab and self._groups.note_submitter(peer):
            self.feed()

    def note_removal(self, job_ids: Sequence[int]) -> None:
        if self.is_lab:
            note_copies(self.store, job_ids)

    def follow_rules(self, rules: LabRules, seal: str) -> None:
        with self.changing():
            self.store.set_value(RULES, rules)
            self.store.set_value(SEALED_RULES, seal)
        self.rules = rules
        self.feed(events.ConfigChanged(rules.config), events.PolicyChanged(rules.policy))

    async def send_notice(self, notice: Notice, record: JobRecord) -> Reason | None:
        if self.is_lab:
            return await send_through_a_node(self, self.members, notice)
        return await super().send_notice(notice, record)

    def catch_up(self) -> None:
        self.feed()

    def views(self, viewer: str | None) -> ClusterViews:
        return ClusterViews(self.home, self.store, self.core, viewer, self)

    async def curves_of(self, job_ids: Sequence[int], names: Sequence[str] = ()) -> JobsCurves:
        """Ask the nodes, which keep the curves as they keep the logs. A job across nodes has those of its parts."""
        views, found = self.views(None), JobsCurves()
        for record in self.store.jobs.get_all(job_ids):
            view = views.of(record)
            places = [(part["node"], part["remote_id"]) for part in view.get("parts", ())]
            for node, remote_id in places or [(view["node"] or "", view["remote_id"])]:
                if remote_id and (member := self.members.get(node)) and not member.problem:
                    with contextlib.suppress(GpucoError):
                        (there,) = await member.ask(requests.CURVES, jobs=[str(remote_id)], names=list(names))
                        its = {name: [Point(*each) for each in points] for name, points in there["curves"].items()}
                        found[record.job.id] = its | found.get(record.job.id, {})
        return found

    async def add_error(self, record: JobRecord, view: JobView) -> None:
        """Ask the job's node, also for the stacks of one that has stalled."""
        member = self.members.get(view["node"] or "")
        has_more = view["log"] and (view["state"] == "failed" or view["warnings"])  # another user's view has no log
        if has_more and view["remote_id"] and member and not member.problem:
            with contextlib.suppress(GpucoError):
                there = await member.ask(requests.SHOW, job=str(view["remote_id"]))
                view["last_lines"], view["error"], view["stacks"] = there["last_lines"], there["error"], there["stacks"]

    def running_gpu_s(self, job_ids: Sequence[int]) -> float:
        return HOUR_S * sum(view["gpu_hours"] for job_id, view in self.on_nodes() if job_id in job_ids)

    def end_jobs(self, job_ids: Sequence[int], ending: Ending) -> None:
        """Mark the jobs as cancelled. Their nodes are told as soon as they can be reached."""
        with self.changing():
            for job_id in job_ids:
                self.store.jobs.add_ending(job_id, ending)
        self.endings_added.fire()

    def stop_early(self, job_id: int, evidence: str) -> None:
        self.end_jobs([job_id], Ending("stopped_early", facts={"evidence": evidence}))

    def check_running_edit(self, job: Job, changes_limit: bool) -> None:
        """Allow it. `head.py` has already had the job's node make the change."""

    def apply_running_edit(self, job: Job) -> None:
        self.bound[job.id] = job

    def with_cards(self, request: Request, gpus: int | None, all_gpus: bool, on: tuple[int, ...] | None) -> Request:
        if not (all_gpus or on):
            return replace(request, gpus=request.gpus if gpus is None else gpus, on=request.on if on is None else ())
        if request.is_gang and on:
            raise InputError("--on names one node's cards, so it does not go with --nodes. Give --gpus N.")
        if request.is_gang:  # as many as that many nodes have
            counts = sorted(self.cards_by_node().values(), reverse=True)[: request.nodes]
            return replace(request, gpus=min(counts, default=1))
        if request.node is None:
            raise InputError("--on and --gpus all speak of one node's cards. Add --node NAME.")
        uuids = {card["index"]: card["uuid"] for card in self.member(request.node).cards}
        for index in set(on or ()) - uuids.keys():
            raise InputError(f"{request.node} has no GPU {index}. `gpuco gpus --cluster` lists them.")
        chosen = tuple(uuids[index] for index in sorted(set(on or ())))
        return replace(request, on=chosen, gpus=gpus or len(chosen) or max(1, len(uuids)))

    def refusal(self, request: Request, environment: dict[str, str]) -> str | None:
        """Check what needs no node. The nodes' bids check the rest."""
        if request.node is not None:
            self.member(request.node)
        if request.traffic_mib_s and not request.is_gang:
            return "--traffic is for a job across nodes. Add --nodes, or drop it."
        return "A job in a terminal runs on this node. Drop --cluster." if request.attached else None

    @contextlib.contextmanager
    def placement_paused(self) -> Iterator[None]:
        self.pauses += 1
        try:
            yield
        finally:
            self.pauses -= 1
            self.changed.fire()

    def standing_by(self) -> list[Job]:
        """Return the jobs that wait in a node's queue, and have never started."""
        return [self.bound[i] for i, view in self.seen.items() if view["state"] == "queued" and not view["attempts"]]

    def on_nodes(self) -> Iterator[tuple[int, JobView]]:
        """Yield each job that is on a node, or each of its parts, with that node's view."""
        yield from self.seen.items()
        yield from ((job_id, view) for job_id, views in self.parts_seen.items() for view in views.values())

    def job_labels(self) -> JobLabels:
        """Return the cluster's ids of the jobs that are on its nodes now."""
        return JobLabels((view["node"] or "", view["id"], self.store.label(i)) for i, view in self.on_nodes())

    @property
    def network(self) -> Network:
        measured = {(one, other): gbit_s for one, other, gbit_s in self.store.get_value(LINKS) or ()}
        return Network(self.node.config.cluster, measured)

    def read_settings(self) -> None:
        """Read the config's [cluster] again."""
        if self._read_config and (cluster := self._read_config().cluster) != self.node.config.cluster:
            self.feed(events.ConfigChanged(replace(self.node.config, cluster=cluster)))

    def cards_by_node(self) -> dict[str, int]:
        return {member.name: len(member.cards) for member in self.reachable if member.cards}

    @property
    def reachable(self) -> list[Member]:
        return [member for member in self.members.values() if not member.problem]

    def member(self, name: str) -> Member:
        if name not in self.members:
            raise InputError(f"There is no node {name!r} in the cluster. {suggest(name, self.members)}")
        return self.members[name]

    def save_members(self) -> None:
        with self.changing():
            self.store.set_value("members", {name: member.member_id for name, member in self.members.items()})
