"""Judges from a command's words alone whether it takes what memory it finds, and whether it stops by the clock.

It reads no file, so it also serves for recorded runs.
"""

from __future__ import annotations

import functools
import itertools
import re

from gpuco.client.command import plain_words, split_script
from gpuco.client.programs.wrappers import Unwrapped, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from gpuco.model.job import Framework

PACKAGES: dict[Framework, str] = {  # of several frameworks in one job, the first counts
    "vllm": "vllm sglang",
    "jax": "jax jaxlib flax optax haiku equinox chex orbax numpyro brax diffrax blackjax distrax jraph gymnax",
    "tensorflow": "tensorflow tf_keras tf_agents tensorflow_hub tensorflow_addons tensorflow_text",
}
KNOWN_PACKAGES = {"keras", *(package for packages in PACKAGES.values() for package in packages.split())}
# A script's other programs. Their limits and the scripts that they name say nothing about its work.
UTILITIES = frozenset({
    "[", "aria2c", "aws", "cat", "chmod", "cp", "curl", "diff", "echo", "git", "grep", "gsutil", "ln", "ls", "mkdir",
    "mv", "nc", "nvidia-smi", "ping", "pip", "printf", "rclone", "rm", "rsync", "scp", "sed", "sleep", "ssh", "tail",
    "tar", "tee", "test", "wandb", "wget",
})  # fmt: skip
BACKEND_OPTIONS = ("model", "backend", "engine", "framework")  # as in `lm_eval --model vllm`
_CLOCK_WORDS = ("time", "wall", "sec", "min", "hour", "hrs", "budget")
_UNIT = "(?:in_)?(?:seconds|secs|sec|s|minutes|mins|min|hours|hrs|h)"
_WORK = "(?:total_)?(?:train|training|run|job|search)"
# These match a name in snake case. The first can mean nothing else. The second can, but rarely does in a command.
SURE_LIMIT = (
    rf"(?:(?:{_WORK}_)?time_budget|max_wall_?(?:time|clock)(?:_time)?|wall_?(?:time|clock)_(?:limit|budget)"
    rf"|max_{_WORK}_?time|{_WORK}_?time_limit)(?:_{_UNIT})?|(?:max_{_WORK}|(?:{_WORK}_)?budget)_{_UNIT}"
)
_LIKELY_LIMIT = (
    rf"(?:max_?time|time_?limit|wall_?(?:time|clock)|{_WORK}_time)(?:_{_UNIT})?|max_time_per_run"
    rf"|max_(?:seconds|secs|minutes|mins|hours|hrs)|minutes|hours"
    rf"|(?:{_WORK}|stop_after|stop_time|exit_duration|{_WORK}_duration)_{_UNIT}"
)
_OF_SOMETHING_ELSE = ("env", "data", "dataset", "audio", "task")  # as in env.time_limit, which counts steps


class Hints:
    """What one or more programs have shown so far."""

    def __init__(self) -> None:
        self.frameworks: set[Framework] = set()
        self.stops_by_clock = False

    @property
    def framework(self) -> Framework | None:
        return next((name for name in PACKAGES if name in self.frameworks), None)

    def fields(self) -> dict[str, object]:
        """Return the fields of `queue.handlers.findings.Findings` that do not have their defaults."""
        found = {"framework": self.framework, "stops_by_clock": self.stops_by_clock}
        return {name: value for name, value in found.items() if value}

    def add_packages(self, packages: Iterable[str], variables: Mapping[str, str]) -> None:
        """Add the frameworks of these packages, unless the variables make them take only what they need."""
        for package in packages:
            backend = variables.get("KERAS_BACKEND") or "tensorflow" if package == "keras" else package
            found = (name for name, own in PACKAGES.items() if backend in own.split())
            self.frameworks.update(name for name in found if _preallocates(name, variables))

    def add_clock(self, words: Sequence[str], unwrapped: Unwrapped) -> None:
        """Note any limit on the time in one program's words, which include its wrappers and settings."""
        own = words[unwrapped.position :]
        if not (own and name_of(own[0]) in UTILITIES):
            timeout = unwrapped.wrappers.get("timeout")
            self.stops_by_clock |= bool(timeout and _is_a_limit(timeout[-1]))
            self.stops_by_clock |= has_clock_limit([*unwrapped.settings, *_named_values(own[1:])])


def hints_of_command(argv: list[str]) -> Hints:
    """Judge a command, or each command of its line of shell."""
    hints, variables = Hints(), dict[str, str]()
    for is_operator, group in itertools.groupby(plain_words(argv), lambda word: not word.strip(";&|()")):
        if not is_operator:
            words = list(group)
            unwrapped = Unwrapped(words := words[words[0] == "export" :])
            variables |= {name: value or "" for name, value in unwrapped.settings}
            hints.add_clock(words, unwrapped)
            hints.add_packages(packages_in(words[unwrapped.position :]), variables)
    return hints


def packages_in(words: Sequence[str]) -> list[str]:
    """Return the frameworks' packages that a command runs or chooses. `words` begin with its program."""
    if not words or (program := name_of(words[0])) in UTILITIES:
        return []
    module = split_script(list(words))[0] if "-m" in words or "--module" in words else ""
    names = [program, "" if module.endswith(".py") else module.partition(".")[0]]
    names += ["vllm"] if "vllm-serve" in words[1:2] else []  # TRL's
    names += (
        value
        for name, value in _named_values(words[1:])
        if value in ("vllm", "sglang", "jax", "tensorflow") and _snake_case(name).endswith(BACKEND_OPTIONS)
    )
    return [name for name in names if name in KNOWN_PACKAGES]


def has_clock_limit(values: Iterable[tuple[str, str | None]]) -> bool:
    """Whether any of these options or variables sets a time after which the work stops."""
    return any(_names_a_limit(name) and _is_a_limit(value or "") for name, value in values)


def _named_values(words: Sequence[str]) -> list[tuple[str, str]]:
    pairs = []
    for word, following in itertools.zip_longest(words, words[1:], fillvalue=""):
        name, equals, value = word.partition("=")
        if equals or word.startswith("-"):
            pairs.append((name, value if equals else following))
    return pairs


@functools.lru_cache(maxsize=1024)  # a sweep asks the same for each of its jobs
def _names_a_limit(name: str) -> bool:
    lower = name.lower()
    if not any(word in lower for word in _CLOCK_WORDS):
        return False
    *sections, last = _snake_case(name).split(".")
    return set(sections).isdisjoint(_OF_SOMETHING_ELSE) and bool(re.fullmatch(f"{SURE_LIMIT}|{_LIKELY_LIMIT}", last))


def _is_a_limit(value: str) -> bool:
    """Values such as 0, -1, null and inf switch a limit off. One that the shell has yet to fill in counts."""
    return value.startswith("$") or (not value.startswith("-") and any(digit in value for digit in "123456789"))


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-+")).replace("-", "_").lower()


def _preallocates(framework: Framework, variables: Mapping[str, str]) -> bool:
    if framework == "jax":
        return not (
            variables.get("XLA_PYTHON_CLIENT_PREALLOCATE") in ("false", "False", "0")
            or variables.get("XLA_PYTHON_CLIENT_ALLOCATOR", "").lower() == "platform"
            or variables.get("JAX_PLATFORMS") == "cpu"
        )
    return framework != "tensorflow" or variables.get("TF_FORCE_GPU_ALLOW_GROWTH") != "true"
