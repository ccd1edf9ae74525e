"""The config and policy that an agent runs by, with this host's defaults filled in."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

import psutil

from gpuco.common.paths import Home
from gpuco.model.config import Config
from gpuco.model.lab import LAB_JOB_KEYS, LAB_TABLES, LabRules
from gpuco.model.policy import Policy
from gpuco.schedule.state.node import DEFAULT_CPU_SLOTS
from gpuco.settings.catalog import Catalog

FIXED_AT_START = ("backend", "sample_interval_s", "mock")


class Settings:
    def __init__(self, home: Home, read_config: Callable[[], Config]) -> None:
        self._home, self._read_config = home, read_config
        self._own = self._read()
        self._lab_rules: LabRules | None = None
        self.config, self.policy = self._own

    def follow(self, rules: LabRules | None) -> None:
        """Put a lab's rules in the place of this node's own, or with None take those again."""
        self._lab_rules, (config, policy) = rules, self._own
        self.config, self.policy = (rules.over(config), rules.policy) if rules else (config, policy)

    @property
    def overruled_keys(self) -> list[str]:
        """The keys that this node's file sets, and that its lab's rules replace."""
        own, default = self._own[0], Config()
        of_jobs = [(f"jobs.{key}", own.jobs, self.config.jobs, default.jobs) for key in LAB_JOB_KEYS]
        keys = [*((name, own, self.config, default) for name in LAB_TABLES), *of_jobs]
        keys += [("notify.jobs", own.notify, self.config.notify, default.notify)]
        values = {key: [getattr(table, key.rpartition(".")[2]) for table in tables] for key, *tables in keys}
        return [key for key, (given, *others) in values.items() if given not in others]

    def read_again(self, check: Callable[[Config], None]) -> list[str]:
        """Read the files again, and return the changed keys that need a restart. A bad file changes nothing."""
        config, policy = self._read()
        check(config)
        fixed = {name: getattr(self.config, name) for name in FIXED_AT_START}
        waiting = [name for name, value in fixed.items() if getattr(config, name) != value]
        if config.gpus.profiles != self.config.gpus.profiles:
            waiting.append("gpus.profiles")
        self._own = replace(config, **fixed), policy
        self.follow(self._lab_rules)
        return waiting

    def _read(self) -> tuple[Config, Policy]:
        config, cpus = self._read_config(), len(os.sched_getaffinity(0))
        jobs = replace(
            config.jobs,
            cpu_slots=config.jobs.cpu_slots or max(DEFAULT_CPU_SLOTS, cpus),
            cpus=config.jobs.cpus or cpus,
            ram_mib=config.jobs.ram_mib or psutil.virtual_memory().total >> 20,
        )
        return replace(config, jobs=jobs), Catalog(self._home).policy(config.policy)
