"""The page of sbatch scripts and of Slurm's commands."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from gpuco.cli.jobs.slurm import sbatch, srun, states
from gpuco.cli.jobs.slurm.arguments import WITHOUT_EFFECT
from gpuco.cli.jobs.slurm.main import SLURM_VERSION
from gpuco.client.submission import SLURM_COMMAND_NAMES
from gpuco.integrations.slurm import dependencies, translation
from gpuco.integrations.slurm import srun as step
from gpuco.integrations.slurm.options import SBATCH, OptionTable
from tools.reference.markdown import blocks, sentence, table
from tools.reference.meanings import IncompleteError
from tools.reference.stated_rules import ROOT, look_up, quoted, rules_at, rules_in_file

TITLE = "Slurm"
SUMMARY = "sbatch scripts, Slurm's commands, and what differs from a real Slurm"
COMMANDS, SCRIPTS = "cli.jobs.slurm", "integrations.slurm"
CASES = (ROOT / "tests/slurm/cases.sh", ROOT / "tests/slurm/two_nodes.sh")
LISTS_OF_NODES = ("nodelist", "exclude")


def page() -> str:
    cases = "".join(file.read_text() for file in CASES)
    return blocks(
        f"# {TITLE}",
        "## Directives",
        rules_at(f"{SCRIPTS}.script"),
        *_directives(),
        "## In the job",
        rules_at(f"{SCRIPTS}.job:BatchJob"),
        rules_at(f"{SCRIPTS}.srun:run"),
        f"In a job, `srun` refuses {_flags(step.REFUSED)}.",
        "### Across nodes",
        rules_at(f"{SCRIPTS}.layout"),
        rules_at(f"{SCRIPTS}.other_nodes"),
        "## The commands",
        "`gpuco slurm` prints a folder that has them. `gpuco slurm squeue --me` runs one without that folder.",
        rules_at(f"{COMMANDS}.main:run"),
        *(part for name in SLURM_COMMAND_NAMES for part in _command(name)),
        "## Ids",
        rules_at(f"{SCRIPTS}.ids"),
        "## States",
        "\n".join((rules_at(f"{COMMANDS}.states:state_of"), *_failures())),
        rules_at(f"{COMMANDS}.states:reason_of"),
        "## Tools that use Slurm",
        rules_at(f"{COMMANDS}:run"),
        "## Differences from a real Slurm",
        f"`sudo make test-slurm` runs the same cases under gpuco and under Debian's Slurm {SLURM_VERSION}. "
        f"In {len(re.findall(r'(?m)^same_', cases))} cases both must give the same output, files and exit codes. "
        "These differ:",
        table(("Case", "Slurm", "gpuco"), differences(cases)),
        rules_in_file("tests/slurm/comparison.py"),
    )


def differences(cases: str) -> Iterator[tuple[str, str, str]]:
    for case, slurm, ours, name in re.findall(r"(?m)^(?:# (.*)\n# Slurm: (.*)\. gpuco: (.*)\.\n)?(differs_\w+)", cases):
        if not case:
            raise IncompleteError(f"{name} needs two comments above it: the case, and `Slurm: ... gpuco: ...`.")
        yield case, sentence(slurm), sentence(ours)


def _directives() -> Iterator[str]:
    methods = ("_apply_resources", "_apply_order", "job_fields", "apply")
    notes = [rules_at(f"{SCRIPTS}.translation:Translation.{method}") for method in methods]
    obeyed = {*translation.OBEYED, *LISTS_OF_NODES}
    yield f"**Obeyed:** {_flags(sorted(obeyed))}."
    kinds = f"- `--dependency` takes {quoted(dependencies.OPTIONS)} and `singleton`."
    yield "\n".join((*notes, kinds, rules_at(f"{SCRIPTS}.node_lists")))
    remedies = dict.fromkeys(translation.REFUSED.values())
    refused = ((_flags(o for o, its in translation.REFUSED.items() if its == each), f"{each}.") for each in remedies)
    yield table(("Refused in a directive", "What to do"), refused)
    ignored = [name for _, name in _options(SBATCH) if name not in {*obeyed, *translation.REFUSED, *sbatch.OWN_OPTIONS}]
    yield f"**Ignored, with a notice:** {_flags(ignored)}."


def _command(name: str) -> Iterator[str]:
    module = look_up(f"{COMMANDS}.{name}")
    yield from (f"### {name}", module.__doc__ or "")
    yield rules_at(f"{COMMANDS}.{name}:run") if module.run.__doc__ else ""
    if module is sbatch:
        yield f"Options: those of [a directive](#directives), and {_flags((*sbatch.OWN_OPTIONS, 'wrap'))}."
    elif module is srun:
        yield f"There it also refuses {_flags(each for each in srun.REFUSED if each not in step.REFUSED)}."
    else:
        idle = re.findall(r"(\w{2,})", WITHOUT_EFFECT)
        named = (f"{letter} --{its}".strip() for letter, its in _options(module.OPTIONS) if its not in idle)
        yield f"Options: {quoted(named)}."


def _failures() -> Iterator[str]:
    for state in dict.fromkeys(states.FAILURES.values()):
        codes = quoted(code for code, its in states.FAILURES.items() if its == state)
        yield f"- `{state}`: it has failed with one of the [reasons](reasons.md) {codes}."


def _options(options: OptionTable) -> list[tuple[str, str]]:
    """Return each option's letter, if it has one, and its name."""
    return re.findall(r"(?:(-\w), )?--([\w-]+)", options.listing())


def _flags(names: Iterable[str]) -> str:
    return quoted(f"--{name}" for name in names)
