"""Parses a command line into named values, so that two runs can be compared."""

from __future__ import annotations

import functools
import itertools
import math
import re
from _blake2 import blake2b  # hashlib would load OpenSSL
from collections.abc import Mapping, Sequence

from gpuco.common.secret_signs import is_inert, looks_random

_SEED = re.compile(r"(^|[-_.+])(seed|random[-_]state)$", re.IGNORECASE)
# These patterns match a name after `_snake_case` has converted it.
_NUMBER_OF = re.compile(r"(^|_)(n|nb|num|number)_|_count$|seeds$")
_LENGTH = r"n?(epochs?|steps?|timesteps|iters?|iterations?|episodes|updates|rounds|generations)"
_REPETITIONS = r"n?(seeds?|trials|runs|folds|repeats|samples|examples|batches)"
_WORK_COUNT = re.compile(
    rf"((n|nb|num|max|total|train|training)_)+({_LENGTH}|{_REPETITIONS})"
    r"|n?(epochs|steps|timesteps|iters|iterations|episodes|rounds|generations|trials|folds|repeats)"
    r"|epoch|niter|maxiter|steps_per_epoch"
)
_MULTIPLIES = re.compile(rf"(^|_){_REPETITIONS}$|_per_epoch$")
# The options of `uv run`, `conda run` and `pixi run` that take a value.
_RUNNER_OPTIONS = {"-n", "--name", "-p", "--prefix", "--python", "-e", "--environment", "--cwd", "--directory"}
_RUNNER_OPTIONS |= {"-w", "--with", "--extra", "--group", "--project", "--package", "--env-file", "--manifest-path"}
NO_LIMIT = 2**31 - 1
_COUNT = re.compile(r"(\d[\d_]*\.?\d*(?:e\+?\d{1,2})?)([km]?)", re.IGNORECASE | re.ASCII)
_SIZE = re.compile(
    r"batch|model|len|size|arch|dim|width|depth|hidden|layer|head|resolution|token|seq|context|precision|dtype"
    r"|(^|[-_.])(bs|b|n)$",
    re.IGNORECASE,
)
_SIZE_VARIABLE = re.compile(r"(?!.*(KEY|TOKEN|SECRET|PASS))\w*(BATCH|MODEL|SEQ_?LEN|MAX_LEN|EPOCHS|MAX_STEPS)\w*")
_OPTION = re.compile(r"--?[^\W\d]")  # "-1" is a value
_ASSIGNMENT = re.compile(r"([-+]{0,2}[^\W\d][-\w./]*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_NUMBERS = re.compile(r"[-\d.,e ]{0,15}")
_DIGEST = re.compile(r"digest:[0-9a-f]{8}")


def name_arguments(words: Sequence[str]) -> dict[str, str]:
    """Like `parse_arguments`, but seeds are dropped."""
    return {name: value for name, value in parse_arguments(words).items() if not _is_seed(name)}


def parse_arguments(words: Sequence[str]) -> dict[str, str]:
    """Return the values by name. Those of a name that comes twice are joined."""
    named: dict[str, str] = {}
    for name, value in named_words(words):
        named[name] = f"{named[name]} {value}" if name in named else value
    return named


def named_words(words: Sequence[str]) -> list[tuple[str, str]]:
    """Parse `--lr 0.1`, `--lr=0.1` and `lr=0.1` by name, and anything else by position."""
    pairs: list[tuple[str, str]] = []
    awaits_value, position = False, 0
    for word in words:
        assignment = _ASSIGNMENT.fullmatch(word)
        if assignment:
            pairs.append((assignment[1], assignment[2]))
        elif _OPTION.match(word):
            pairs.append((word, ""))
        elif awaits_value:
            pairs[-1] = (pairs[-1][0], word)
        else:
            position += 1
            pairs.append((f"#{position}", word))
        awaits_value = not assignment and bool(_OPTION.match(word))
    return pairs


def words_of(arguments: Mapping[str, str]) -> list[str]:
    """Return words from which `name_arguments` makes these arguments again. Variables are left out."""
    words: list[str] = []
    for name, value in arguments.items():
        if name.startswith("#"):
            words.append(value)
        elif _OPTION.match(name) and value and not (_OPTION.match(value) or _ASSIGNMENT.fullmatch(value)):
            words += (name, value)
        elif not name.startswith("$"):
            words += [f"{name}={value}"] if _ASSIGNMENT.fullmatch(f"{name}=") else [name, value][: 1 + bool(value)]
    return words


def comparable(arguments: Mapping[str, str]) -> dict[str, str]:
    """Replace by a digest whatever could be a secret that nothing marks as one. Runs compare as they did.

    That is what looks random, and the value of a variable, unless it is a number or sets a size.
    """
    return dict(
        (_comparable_if_short if len(name) + len(value) < 1000 else _comparable)(name, value)
        for name, value in arguments.items()
    )


def digest_if_random(name: str, value: str) -> str:
    return _digest(name, value) if looks_random(value) and not _NUMBERS.fullmatch(value) else value


def _comparable(name: str, value: str) -> tuple[str, str]:
    return (
        _digest("", name) if _is_doubtful("", name) else name,
        _digest(name, value) if _is_doubtful(name, value) else value,
    )


_comparable_if_short = functools.lru_cache(maxsize=256)(_comparable)  # for a sweep


def _is_doubtful(name: str, text: str) -> bool:
    if _NUMBERS.fullmatch(text):
        return False
    is_variable = _VARIABLE.fullmatch(name) and not (
        _SIZE_VARIABLE.fullmatch(name) or counts_work(name) or is_inert(text)
    )
    return bool(is_variable or looks_random(text)) and not _DIGEST.fullmatch(text)


def _digest(name: str, text: str) -> str:
    """Its only salt is the name, since profiles move between machines. It is too short to hold a token."""
    return f"digest:{blake2b(ascii((name, text)).encode(), digest_size=4).hexdigest()}"


def subcommand_of(words: Sequence[str]) -> str:
    """Return the subcommand, which takes the place of the script in a command such as `make train`."""
    if list(words[:1]) == ["run"]:  # as in `uv run --with x some-cli`, where the options are the runner's
        rest = list(words[1:])
        while rest and rest[0].startswith("-"):
            rest = rest[2 if rest[0] in _RUNNER_OPTIONS else 1 :]
        words = ["run", *rest]
    return " ".join(itertools.takewhile(re.compile(r"[A-Za-z][\w-]{0,19}").fullmatch, words[:2]))


def size_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables that act as size arguments, as in `BATCH_SIZE=64 python train.py`."""
    return {f"${name}": value for name, value in environment.items() if _SIZE_VARIABLE.fullmatch(name)}


def name_parameters(parameters: Mapping[str, str]) -> dict[str, str]:
    """Return a sweep's parameters as arguments, since the job reads them from its environment."""
    return {f"${name}": value for name, value in parameters.items() if not _is_seed(name)}


def changed_arguments(one: dict[str, str], other: dict[str, str]) -> frozenset[str]:
    return frozenset(name for name, _ in one.items() ^ other.items())


@functools.lru_cache(maxsize=1024)
def suggests_size(name: str) -> bool:
    """Whether the argument may set a job's memory use. A positional one has no name to check, so it may."""
    words = _snake_case(name)
    is_number_of_things = _NUMBER_OF.search(words) and not re.search(rf"(^|_){_LENGTH}$", words)
    return name.startswith("#") or bool(is_number_of_things) or names_size(name)


def names_size(name: str) -> bool:
    """Whether the argument most likely does."""
    return bool(_SIZE.search(name))


def differ_in_size(one: dict[str, str], other: dict[str, str]) -> bool:
    return any(map(names_size, changed_arguments(one, other)))


@functools.lru_cache(maxsize=1024)
def counts_work(name: str) -> bool:
    """Whether the run time should grow with the argument: true for `--epochs`, false for `--warmup-steps`."""
    return bool(_WORK_COUNT.fullmatch(_snake_case(name)))


def work_counts(arguments: Mapping[str, str]) -> dict[str, float]:
    """Return the arguments that count work, as numbers. Values that mean no limit, such as -1 and 0, are left out."""
    found = ((name, _parse_count(value)) for name, value in arguments.items() if counts_work(name))
    return {name: count for name, count in found if count and count < NO_LIMIT}


def work_ratio(counts: Mapping[str, float], other: Mapping[str, float]) -> float:
    """Return how many times as much work `counts` asks for as `other`, using the counts that both have.

    Repetitions multiply. Of several limits on one loop, such as epochs and steps, only one applies: the one that
    grew most is taken, or else the one that shrank most.
    """
    ratios = {name: count / other[name] for name, count in counts.items() if name in other}
    limits = [ratio for name, ratio in ratios.items() if is_limit(name)] or [1.0]
    repetitions = math.prod(ratio for name, ratio in ratios.items() if not is_limit(name))
    return repetitions * (max(limits) if max(limits) > 1 else min(limits))


@functools.lru_cache(maxsize=1024)
def is_limit(count_name: str) -> bool:
    """Whether a work count ends a loop (`--max-steps`) instead of repeating it (`--num-trials`)."""
    return not _MULTIPLIES.search(_snake_case(count_name))


@functools.lru_cache(maxsize=1024)
def _is_seed(name: str) -> bool:
    return bool(_SEED.search(name)) and not _NUMBER_OF.search(_snake_case(name))


@functools.lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    """Return the last part of an argument's name in snake case: `--trainer.maxEpochs` gives `max_epochs`."""
    last = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.lstrip("-+$").rpartition(".")[2])
    return last.replace("-", "_").lower()


def _parse_count(text: str) -> float | None:
    match = _COUNT.fullmatch(text) if len(text) < 20 else None
    return float(match[1].replace("_", "")) * {"": 1, "k": 1e3, "m": 1e6}[match[2].lower()] if match else None
