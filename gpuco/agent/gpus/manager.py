"""The agent's side of the cards: it finds, samples and probes them, sets their limits and keeps their history."""

from __future__ import annotations

import contextlib
import logging
import sqlite3
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from gpuco.agent.gpus.fitter import Fitter
from gpuco.agent.gpus.power_limits import PowerLimits
from gpuco.agent.gpus.prober import Prober
from gpuco.agent.gpus.sampler import Sampler
from gpuco.agent.gpus.telemetry import Telemetry
from gpuco.agent.gpus.tracer import Roots, Tracer
from gpuco.devices.probe import cuda_site
from gpuco.schedule import actions, events
from gpuco.schedule.power import floors

if TYPE_CHECKING:
    from gpuco.agent.ports import AgentPorts
    from gpuco.common.paths import Home
    from gpuco.queue.store import Store
    from gpuco.queue.tasks import Tasks
    from gpuco.schedule.state.node import Node

MAX_UNSAVED_ROWS = 1000

log = logging.getLogger(__name__)


class Service(Protocol):
    """What the manager uses of the agent."""

    @property
    def store(self) -> Store: ...

    home: Home
    node: Node
    tasks: Tasks

    def feed(self, *batch: events.Event) -> None: ...

    def save(self) -> None: ...

    def on_tick(self) -> None:
        """Do what is due once in each sample interval."""


class CardManager:
    def __init__(
        self, service: Service, ports: AgentPorts, new_tracer: Callable[[], Tracer], roots: Callable[[], Roots]
    ) -> None:
        self._service, self._node, self._ports = service, service.node, ports
        self.telemetry = Telemetry(service.store.database, self._node.stale_after_s)
        self._sampler = Sampler(ports, self._node.config.sample_interval_s, new_tracer, roots)
        self._prober = Prober(self._node, ports, self.cuda_site)
        self._power_limits = PowerLimits(service.store, ports.cards, ports.threads)
        self._fitter = Fitter(self._node.knowledge, ports.fit)

    async def discover(self, waits_for_driver: bool) -> list[events.Event]:
        """Find the cards at start-up, and return the events that tell the core of them."""
        await self._sampler.find_cards(waits_for_driver)
        return self._first_discovery()

    async def read_first(self) -> None:
        """Probe and sample the cards before the first decision."""
        self._service.feed(await self._prober.take(None))
        self._service.feed(await self._sampler.take())

    def start(self) -> None:
        service = self._service
        service.tasks.start(self._sampler.run(self._on_samples))
        service.tasks.start(self._prober.run(service.feed))
        service.tasks.start(self._fitter.run(service.save, self._on_fits))
        service.tasks.start(self._power_limits.run(service.feed))

    async def stop(self) -> None:
        """Give the cards their own power limits back, unless the config keeps a budget's."""
        if warning := self.warning_at_stop():
            log.warning("%s", warning)
        self._power_limits.close(restores=not (self._limits_hold_budget and self._node.config.power.hold_while_stopped))

    def warning_at_stop(self) -> str | None:
        if self._limits_hold_budget and not self._node.config.power.hold_while_stopped:
            return "Jobs run on, and nothing holds the power budget now. See power.hold_while_stopped."
        return None

    def take_locks(self) -> frozenset[str]:
        """Lock the cards for one decision, and return those that another agent holds."""
        return self._ports.card_locks.take(info.uuid for info in self._sampler.gpus)

    def carry_out(self, action: actions.Action) -> None:
        """Do the cards' part of any action."""
        match action:
            case actions.Probe(uuid):
                self._prober.want(uuid)
            case actions.SetPowerLimit(uuid, limit_w):
                self._power_limits.want(uuid, limit_w)
            case actions.RecordRun():
                self._fitter.count_run()
            case actions.Finish(gpus=gpus):
                self._sampler.sample_now(gpus)

    def after_decision(self) -> None:
        """Follow the node's new state: hold the driver, keep sampling and keep the locks only as far as it needs."""
        node, config = self._node, self._node.config
        if node.drain.releases_driver and not (self._sampler.has_let_go or self._limits_hold_budget):
            self._power_limits.restore_all()
        self._sampler.let_go(node.drain.releases_driver)
        is_watched = node.has_users or config.metrics.file or config.power.budget_w or config.notify.admin
        if node.running or node.backlog.jobs or is_watched:
            self._sampler.keep_awake()
        self._ports.card_locks.keep_only([uuid for uuid, card in node.cards.items() if card.job_ids])

    async def wake(self) -> None:
        """Read the cards now, if the agent has been resting."""
        was_resting = self.is_resting
        self._sampler.keep_awake()
        if was_resting and not self._node.drain.releases_driver:
            self._on_samples(await self._sampler.take(), has_discovered=False, is_full_round=False)

    def keep_awake(self) -> None:
        self._sampler.keep_awake()

    @property
    def is_resting(self) -> bool:
        return self._sampler.is_resting

    @property
    def has_let_go_of_driver(self) -> bool:
        return self._sampler.has_let_go

    @property
    def driver_problem(self) -> str | None:
        return self._sampler.problem

    def config_problems(self) -> list[str]:
        """Return what the config says of cards that are not there."""
        return self._node.config.gpus.problems(info.index for info in self._sampler.gpus)

    def cuda_site(self) -> dict[str, Any]:
        return cuda_site(self._service.home, self._node.config, self._sampler.gpus, self._ports.clock.speed)

    @property
    def _limits_hold_budget(self) -> bool:
        return floors.is_tight(self._node) and bool(self._node.running)

    def _first_discovery(self) -> list[events.Event]:
        if not self._sampler.gpus:
            return []
        if not self._node.config.power.budget_w:
            self._power_limits.restore_all()
        for problem in self.config_problems():
            log.warning("%s: %s", self._service.home.config, problem)
        # To restore the inherited limits first would break the budget for a moment.
        return [events.Discovered(self._sampler.gpus), *self._power_limits.inherited()]

    def _on_samples(self, sampled: events.Sampled, has_discovered: bool, is_full_round: bool) -> None:
        service = self._service
        if is_full_round:
            service.on_tick()
        if has_discovered and self._node.cards:
            service.feed(events.Discovered(self._sampler.gpus))
        elif has_discovered:
            self._prober.want(None)
            service.feed(*self._first_discovery())
        service.feed(sampled)
        for sample in sampled.samples:
            if card := self._node.cards.get(sample.uuid):
                self.telemetry.add(sample, card.heat.throttled)
                self._fitter.observe(sample)
        if self.telemetry.unsaved_rows > MAX_UNSAVED_ROWS:
            service.save()

    def _on_fits(self, *batch: events.Event) -> None:
        self._service.feed(*batch)
        with contextlib.suppress(sqlite3.OperationalError), self._service.store.transaction:
            self._service.store.set_value("tree", self._node.knowledge.tree)
