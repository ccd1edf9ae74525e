"""Spreads a step's tasks over the job's nodes. A node is known by its position among those.

The script runs once, on the first node. Each `srun` starts its tasks on the job's nodes, and waits for them all. It
also takes `-N`, `-w`, `-x`, `-r`, `--ntasks-per-node` and `-m cyclic`. As under Slurm, `-w ws2` only adds that node, so
give `-N 1` too. Steps that run at once take the nodes with the fewest steps.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from gpuco.integrations.slurm import formats
from gpuco.integrations.slurm.part import Part


class Layout:
    """How many nodes and tasks a step has, and which nodes it may take."""

    def __init__(self, options: Mapping[str, str], inherited: Mapping[str, str], part: Part | None) -> None:
        self.hosts = hosts = part.facts["hosts"] if part else inherited["SLURM_JOB_NODELIST"].split(",")
        self.own_node = part.rank if part else hosts.index(inherited["SLURMD_NODENAME"]) if hosts[1:] else 0
        self._options, self._part = options, part
        job_tasks = int(inherited.get("SLURM_NTASKS") or 0)
        self.job_tasks_per_node = max(1, job_tasks // len(hosts))
        nodes, tasks, per_node = (number(options, option) for option in ("nodes", "ntasks", "ntasks-per-node"))
        if (nodes or 1) > len(hosts):
            raise ValueError(f"this job has {'one node' if len(hosts) == 1 else f'{len(hosts)} nodes'}")
        named, self.candidates = self._named("nodelist"), self._candidates()
        if part and tasks and per_node and not nodes:
            nodes = -(-tasks // per_node)
        # Where the script runs on each node, --nodelist alone has always meant just those nodes.
        count = nodes or (len(named) if named and not part else len(self.candidates))
        self.count = min(count if nodes or tasks else max(count, len(named)), tasks or count)
        self.required = named if len(named) <= self.count else []
        self.candidates = named if len(named) > self.count else self.candidates
        if self.count > len(self.candidates) or not self.count or not set(named) <= set(self._candidates()):
            raise ValueError("the step asks for nodes that its --exclude or --relative leaves out. Change one of them")
        takes_all = part and not (per_node or "SLURM_NTASKS_PER_NODE" in inherited)
        self.tasks = tasks or (takes_all and job_tasks) or self.count * (per_node or self.job_tasks_per_node)
        self.count = min(self.count, self.tasks)
        each, rest = divmod(self.tasks, self.count)
        self.tasks_by_node = [each + (at < rest) for at in range(self.count)]

    def ranks_by_node(self) -> list[Sequence[int]]:
        """Return the ranks on each of the step's nodes."""
        if self._options.get("distribution", "").startswith("cyclic"):
            return [range(at, self.tasks, self.count) for at in range(self.count)]
        return [range(*span) for span in itertools.pairwise(itertools.accumulate([0, *self.tasks_by_node]))]

    def _candidates(self) -> list[int]:
        if not self._part:
            return list(range(len(self.hosts)))
        first = self._options.get("relative", "0")
        if not first.isdecimal():
            raise ValueError(f"--relative={first[:100]}: Give a whole number")
        return [node for node in range(int(first), len(self.hosts)) if node not in self._named("exclude")]

    def _named(self, option: str) -> list[int]:
        known = [self.hosts, *((self._part.names, self._part.addresses) if self._part else ())]
        nodes = {name: node for names in known for node, name in enumerate(names)}
        names = formats.host_names(self._options.get(option, ""))
        for name in (name for name in names if name not in nodes and self._part and option == "nodelist"):
            raise ValueError(f"{name[:100]} is no node of this job. It has {', '.join(self.hosts)}")
        return sorted({nodes[name] for name in names if name in nodes})


def number(options: Mapping[str, str], option: str) -> int | None:
    try:
        return formats.least_nodes(options[option]) if option in options else None
    except ValueError as error:
        raise ValueError(f"--{option}={options[option]}: {error}") from None
