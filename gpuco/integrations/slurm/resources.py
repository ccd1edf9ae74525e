"""Works out the nodes that a script's directives add up to, and the tasks, GPUs, CPUs and RAM on each."""

from __future__ import annotations

import math
import re

from gpuco.integrations.slurm import formats
from gpuco.integrations.slurm.script import Script

GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
CPU_OPTIONS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu", "mincpus")
OPTIONS = ("nodes", "gres", "tres-per-task", *GPU_OPTIONS, *MEMORY_OPTIONS, *CPU_OPTIONS)


class Resources:
    def __init__(self, script: Script, listed_nodes: int) -> None:
        """`listed_nodes` is how many its --nodelist has."""
        self._script = script
        self.counts = {option: n for option in CPU_OPTIONS if (n := script.get(option, formats.count))}
        self.lacking: list[str] = []  # generic resources other than GPUs
        asked = {option: found for option in GPU_OPTIONS if (found := script.get(option, formats.gpus))}
        for option, like in (("gres", "gres"), ("tres-per-task", "gpus-per-task")):
            found, others = script.get(option, formats.generic_resources) or ([], [])
            asked |= {like: found} if found else {}
            for other in others:
                if cpus := re.fullmatch(r"cpu[=:]([1-9]\d{0,5})", other):
                    self.counts["cpus-per-task"] = int(cpus[1])
                elif other.lower() == "none":
                    asked[like] = [("", 0)]
                else:
                    self.lacking.append(f"--{option}={other}")
        self.gpu_types = sorted({kind for found in asked.values() for kind, _ in found if kind})
        self.gpu_counts = {option: sum(count for _, count in found) for option, found in asked.items()}
        self.given = self.counts | self.gpu_counts  # as the script has them, for all its nodes
        self.nodes = self._divide_among_nodes(listed_nodes)
        self.tasks = self._tasks()  # None if the script does not say
        totals = [n * (self.tasks or 1) if each == "gpus-per-task" else n for each, n in self.gpu_counts.items()]
        if not totals and self.tasks and "ntasks-per-gpu" in self.counts:
            totals = [math.ceil(self.tasks / self.counts["ntasks-per-gpu"])]
        self.gpus = max(totals, default=None)

    def cpus(self, gpus: int) -> int | None:
        counts = self.counts
        for_tasks = (self.tasks or 1) * counts.get("cpus-per-task", 1)
        return max(for_tasks, gpus * counts.get("cpus-per-gpu", 0), counts.get("mincpus", 0)) if counts else None

    def memory_mib(self, gpus: int) -> dict[str, tuple[int, int]]:
        """Return the last option that gives RAM, with its size and the job's total."""
        times = {"mem": 1, "mem-per-cpu": self.cpus(gpus) or 1, "mem-per-gpu": gpus}
        sizes = [
            (each, self._script.get(each, formats.memory_mib) or 0) for each in self._script.values if each in times
        ]
        return {option: (mib, mib * times[option]) for option, mib in sizes[-1:]}

    def _tasks(self) -> int | None:
        counts, gpus = self.counts, self.gpu_counts
        whole = max((count for option, count in gpus.items() if option != "gpus-per-task"), default=0)
        by_gpus = (
            whole // gpus["gpus-per-task"] if gpus.get("gpus-per-task") else whole * counts.get("ntasks-per-gpu", 0)
        )
        return counts.get("ntasks") or counts.get("ntasks-per-node") or by_gpus or None

    def _divide_among_nodes(self, listed_nodes: int) -> int:
        """Return the number of nodes, and make each total one node's share."""
        totals = [
            (total, counts) for total, counts in (("ntasks", self.counts), ("gpus", self.gpu_counts)) if total in counts
        ]
        implied = (math.ceil(counts[total] / (counts.get(f"{total}-per-node") or math.inf)) for total, counts in totals)
        listed_nodes = min(listed_nodes, self.counts.get("ntasks", listed_nodes))  # no node is left without a task
        nodes = max([1, self._script.get("nodes", formats.least_nodes) or listed_nodes, *implied])
        for total, counts in totals:
            if self._script.values.get("nodes", "").isdecimal() and int(self._script.values["nodes"]) < nodes:
                raise self._script.refusal("nodes", f"Its tasks or GPUs take {nodes} nodes. Ask for that many")
            counts[total], rest = divmod(counts[total], nodes)
            if rest:
                raise self._script.refusal(
                    total, f"Each of its {nodes} nodes gets the same. Give a multiple of {nodes}"
                )
        return nodes


def is_of_type(card_name: str, gpu_type: str) -> bool:
    """Whether a cluster's name for a type, such as `rtx3090` or `a100_80gb`, fits a card. `a10` is no A100."""
    words = re.findall(r"[a-z0-9]+", card_name.lower())
    runs = {"".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)}
    return all(part in runs or f"{part}b" in runs for part in re.findall(r"[a-z0-9]+", gpu_type.lower()))
