"""`srun` inside a job: it starts a step's tasks on the job's own nodes and cards."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from gpuco.client.submission import inherited_environment
from gpuco.integrations.slurm import formats
from gpuco.integrations.slurm.job import JOB_FACTS
from gpuco.integrations.slurm.layout import Layout, number
from gpuco.integrations.slurm.options import SRUN
from gpuco.integrations.slurm.part import Part
from gpuco.integrations.slurm.steps import Share, Steps
from gpuco.integrations.slurm.tasks import Tasks

if TYPE_CHECKING:
    from gpuco.integrations.slurm.other_nodes import OtherNode

MAX_TASKS = 1024
REFUSED = (
    "multi-prog",
    "container",
    "prolog",
    "epilog",
    "task-prolog",
    "task-epilog",
    "het-group",
    "test-only",
    "version",
)
ASKS_FOR_ADDRESS = (["hostname", "-i"], ["hostname", "--ip-address"])
CARD_VARIABLES = ("CUDA_VISIBLE_DEVICES", "GPUCO_GPU_UUIDS")


def run(words: list[str]) -> int:
    """Run one step, and return its exit status.

    `srun` starts the job's tasks, or `-n` of them, up to MAX_TASKS on a node. It also takes `-l`, `-K`, `-o`, `-e`,
    `-i`, `-D` and `--export`, and ignores `--time` and `--signal`.

    - Each task sees all of the job's cards, unless `--gpus-per-task` or `--gpu-bind` divides them.
    - Steps that name their GPUs get different ones, and wait for them. With `--exclusive` or `--exact` they wait for
      task slots too.
    - Every task gets all of the input.
    - There is no PMI, so start MPI programs with `mpirun`.
    """
    options, argv = SRUN.parse(words)
    for option in options.keys() & REFUSED:
        raise ValueError(f"gpuco's srun has no --{option}")
    for option in options.keys() & {"time", "signal"}:
        print(f"srun: --{option} is ignored for a step. The job's own applies.", file=sys.stderr)
    if not argv:
        raise ValueError("there is no command")
    inherited = {os.fsdecode(name): os.fsdecode(value) for name, value in inherited_environment().items()}
    inherited = json.loads(inherited.get(JOB_FACTS, "{}")) | inherited
    part = Part.load(inherited)
    layout = Layout(options, inherited, part)
    step = Step(options, inherited, layout, part)
    # Scripts find a node's address so, but Debian would give them a loopback one.
    if layout.tasks == 1 and part and argv in ASKS_FOR_ADDRESS:
        print(part.addresses[step.nodes[0]])
        return 0
    if argv[0] == "hostname" and not part and layout.hosts[1:] and layout.count == 1:  # the script needs it on each
        print(layout.hosts[step.nodes[0]])
        return 0
    others = _reach(part, step.nodes, layout) if part else {}
    nodes = [node for node in step.nodes if node == layout.own_node or node in others]
    wanted = [(node, local_id) for node in nodes for local_id in range(len(step.ranks[node]))]
    channels = {task: others[task[0]].connect() for task in wanted if task[0] in others}
    with contextlib.ExitStack() as stack:
        tasks = Tasks(options, stack, len(wanted), inherited["GPUCO_SLURM_FOLDER"], part if others else None)
        for node, local_id in wanted:
            words, directory, variables = argv, options.get("chdir"), step.exported()
            if other := others.get(node):
                words, directory = list(map(other.text, argv)), other.text(os.path.abspath(directory or "."))
                variables = other.variables(variables)
            variables = step.variables(variables, node, local_id)
            if error := tasks.start(words, variables, directory, channels.get((node, local_id))):
                where = f"{layout.hosts[node]}: " if other else ""
                print(
                    f"srun: error: {where}{os.fsdecode(error.filename or argv[0])}: {error.strerror}.", file=sys.stderr
                )
                return error.errno or 1  # as Slurm's task exits
        return tasks.wait()


def _reach(part: Part, nodes: list[int], layout: Layout) -> dict[int, OtherNode]:
    """Return the step's other nodes."""
    if nodes == [part.rank]:
        return {}
    if part.rank:
        own = layout.hosts[part.rank]
        raise ValueError(
            f"a task on {own} can start steps only there. Add `-N 1 -w {own}`, or start it from the script"
        )
    from gpuco.direct.packages import require_cryptography

    require_cryptography()
    from gpuco.integrations.slurm.other_nodes import OtherNode

    return {node: OtherNode(part, node) for node in nodes if node != part.rank}


class Step:
    def __init__(
        self, options: Mapping[str, str], inherited: dict[str, str], layout: Layout, part: Part | None
    ) -> None:
        """Choose the step's nodes and its cards on each, and wait until other steps leave those."""
        self._options, self._inherited, self._layout, self._part = options, inherited, layout, part
        self._job_cards = len(inherited.get("SLURM_JOB_GPUS", "").replace(",", " ").split())
        self._job_cards = min(self._job_cards, inherited.get("CUDA_VISIBLE_DEVICES", "").count(",") + 1)
        if (most_tasks := layout.tasks_by_node[0]) > MAX_TASKS:
            raise ValueError(f"a step has at most {MAX_TASKS} tasks")
        self._per_task = self._gpus("gpus-per-task") or int(inherited.get("SLURM_GPUS_PER_TASK") or 0)
        asked = [self._cards_asked(tasks) for tasks in layout.tasks_by_node]
        if asked[0] is not None and asked[0] > self._job_cards:
            raise ValueError(f"the step asks for {asked[0]} GPUs, but the job has {self._job_cards}")
        steps = Steps(inherited["GPUCO_SLURM_FOLDER"])
        self._id = steps.next_id()
        # Where the script runs on each node, all must come to the same nodes without asking each other.
        in_order = sorted(
            layout.candidates, key=lambda n: (n not in layout.required, bool(part) and n != layout.own_node)
        )
        self.nodes = sorted(in_order[: layout.count])
        taken: dict[int, list[int]] = {}
        if "overlap" not in options and "SLURM_STEP_ID" not in inherited:
            slots = layout.job_tasks_per_node if "SLURM_NTASKS" in inherited else int(inherited["SLURM_CPUS_ON_NODE"])
            takes_slots = bool(options.keys() & {"exclusive", "exact"})
            shares = [Share(n or 0, tasks * takes_slots) for n, tasks in zip(asked, layout.tasks_by_node, strict=True)]
            whole = Share(self._job_cards, max(most_tasks, slots))
            if part:
                self.nodes = list(taken := steps.take(shares, whole, layout.candidates, layout.required))
            elif layout.own_node in self.nodes:
                taken[layout.own_node] = steps.take([shares[self.nodes.index(layout.own_node)]], whole, [0], [])[0]
        self.ranks = dict(zip(self.nodes, layout.ranks_by_node(), strict=True))
        self._cards = {
            node: taken.get(node) or list(range(self._job_cards if count is None else count))
            for node, count in zip(self.nodes, asked, strict=True)
        }

    def exported(self) -> dict[str, str]:
        """Return what the tasks get of this process's variables."""
        passes_all, named = formats.exports(self._options.get("export", "ALL"))
        kept = ("SLURM", "GPUCO_", "CUDA_", "PATH")  # a task must keep to its cards, and find its program
        own = {name: v for name, v in self._inherited.items() if passes_all or name in named or name.startswith(kept)}
        if self._part and len(self.nodes) == len(self._layout.hosts):
            own = self._part.facts["launcher_variables"] | own
        return own | {name: value for name, value in named.items() if value is not None}

    def variables(self, exported: Mapping[str, str], node: int, local_id: int) -> dict[str, str]:
        """Return the environment of a task, given the exported variables in its node's terms."""
        own, layout, ranks = dict(exported), self._layout, self.ranks[node]
        own |= {"SLURM_PROCID": str(ranks[local_id]), "SLURM_LOCALID": str(local_id)}
        own |= dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), str(layout.tasks))
        own |= dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), str(self._id))
        runs = ((tasks, len(list(same))) for tasks, same in itertools.groupby(layout.tasks_by_node))
        by_node = ",".join(f"{tasks}(x{nodes})" if nodes > 1 else str(tasks) for tasks, nodes in runs)
        own |= dict.fromkeys(("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), by_node)
        own |= {"SLURM_STEP_NUM_NODES": str(layout.count), "SLURM_NODEID": str(self.nodes.index(node))}
        own["SLURM_STEP_NODELIST"] = ",".join(layout.hosts[each] for each in self.nodes)
        own["SLURM_GTIDS"] = ",".join(map(str, ranks))
        own["SLURM_LAUNCH_NODE_IPADDR"] = own.get("PET_MASTER_ADDR", "127.0.0.1")
        if part := self._part:  # each node has looked the names up for itself, and may have come to another answer
            own |= dict.fromkeys(own.keys() & {"SLURM_JOB_NODELIST", "SLURM_NODELIST"}, ",".join(layout.hosts))
            own |= {"SLURMD_NODENAME": layout.hosts[node], "SLURM_NNODES": str(layout.count)}
            own["SLURM_LAUNCH_NODE_IPADDR"] = part.addresses[part.rank]
        for option in self._options.keys() & {"ntasks-per-node", "cpus-per-task"}:
            own[f"SLURM_{option.upper().replace('-', '_')}"] = self._options[option]
        if (commands := own["GPUCO_SLURM_COMMANDS"]) not in own.get("PATH", "").split(":"):
            own["PATH"] = f"{commands}:{own.get('PATH', os.defpath)}"
        if len(positions := self._cards_of(node, local_id)) < self._job_cards:
            for name in own.keys() & CARD_VARIABLES:
                own[name] = ",".join(card for at, card in enumerate(own[name].split(",")) if at in positions)
        return own | {"SLURM_STEP_GPUS": own.get("CUDA_VISIBLE_DEVICES", "")}

    def _cards_of(self, node: int, rank: int) -> list[int]:
        cards, inherited = self._cards[node], self._inherited
        tasks_per_card = number(self._options, "ntasks-per-gpu") or inherited.get("SLURM_NTASKS_PER_GPU")
        implied = f"per_task:{self._per_task}" if self._per_task else f"single:{tasks_per_card}"
        binding = self._options.get("gpu-bind") or inherited.get("SLURM_GPU_BIND") or implied
        if cards and (listed := re.search(r"(map|mask)_gpu:(.+)", binding)):
            entries = [entry.partition("*") for entry in listed[2].split(",")]
            by_rank = [text for text, _, times in entries for _ in range(min(int(times or 1), MAX_TASKS))]
            text = by_rank[rank % len(by_rank)]
            mask = int(text, 16) if listed[1] == "mask" else 1 << int(text, 16 if "x" in text else 10) % len(cards)
            return [card for at, card in enumerate(cards) if mask >> at & 1]
        if not cards or not (found := re.search(r"(per_task|single):([1-9]\d*)", binding)):
            return cards
        each = int(found[2])
        first, count = (rank * each, each) if found[1] == "per_task" else (rank // each, 1)
        return [cards[(first + at) % len(cards)] for at in range(min(count, len(cards)))]

    def _cards_asked(self, tasks: int) -> int | None:
        """Return how many cards the step names on a node with that many tasks, or None if it takes the job's."""
        gres = self._options.get("gres", "")
        if gres.lower() == "none":
            return 0
        nodes = {"gpus": self._layout.count, "gpus-per-node": 1}
        counts = [-(-self._gpus(option) // nodes[option]) for option in nodes if option in self._options]
        counts += [sum(n for _, n in found)] if gres and (found := formats.generic_resources(gres)[0]) else []
        if "gpus-per-task" in self._options:
            counts.append(self._per_task * tasks)
        elif self._per_task and not counts:  # the job may have been given fewer cards than its script asks for
            counts.append(min(self._per_task * tasks, self._job_cards))
        return max(counts, default=None)

    def _gpus(self, option: str) -> int:
        return sum(count for _, count in formats.gpus(self._options.get(option, "0")))
