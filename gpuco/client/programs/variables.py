"""Follows a script's variables as far as their values can be read from its text."""

from __future__ import annotations

import itertools
import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

VISIBLE = "CUDA_VISIBLE_DEVICES"
OWN_CARDS = (VISIBLE, "GPUCO_GPU_UUIDS", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")  # they get their values at the start
MAX_VALUE_LENGTH, MAX_ROUNDS = 10_000, 500

_REFERENCE = re.compile(r"\$(?:([A-Za-z_]\w*|[\d@*])|\{(\w+|[@*])(?:\[[@*]\])?(?:(:?[-=?])([^{}]*))?\})")
_READS_OWN_CARDS = re.compile(rf"""(?:\$\{{?[#!]?|printenv |-v |["'])(?:{"|".join(OWN_CARDS)})\b(?!=)""")


def reads_own_cards(text: str) -> bool:
    return bool(_READS_OWN_CARDS.search(text))


def is_known(text: str) -> bool:
    """Whether nothing in the text is left for the shell to fill in."""
    return not any(mark in text for mark in "$`{")


class Variables:
    def __init__(self, values: Mapping[str, str], arguments: Sequence[str] = ()) -> None:
        """`arguments` are $0 and those after it."""
        self.values = {name: value for name, value in values.items() if not name.isdigit()}
        self.values |= {str(position): word for position, word in enumerate(arguments)}
        self.arguments, self.has_unset_cards = list(arguments), False
        self.loops: dict[str, Sequence[str]] = {}  # the values of each variable of a `for`

    def assign(self, name: str, value: str) -> None:
        self.loops.pop(name, None)
        is_array = value.startswith("(") and value.endswith(")")
        self.values[name] = re.sub(r"#.*|\\\n|[\"']", "", value[1:-1]) if is_array else value

    def forget(self, name: str) -> None:
        self.values[name] = f"${name}"

    def shift(self, count: int) -> None:
        self.arguments[1 : count + 1] = []
        self.values = Variables(self.values, self.arguments).values

    def expand(self, text: str) -> str:
        """Fill in what is known. The rest stays as it was typed."""
        return _REFERENCE.sub(self._value, text)[:MAX_VALUE_LENGTH] if "$" in text else text

    def in_each_round(self, text: str) -> list[str]:
        """Return what the text gives in each round of the loops whose variables it has. Nothing if it has none."""
        names = {found[1] or found[2] for found in _REFERENCE.finditer(text)} & self.loops.keys()
        rounds = itertools.islice(itertools.product(*(self.loops[name] for name in names)), MAX_ROUNDS if names else 0)
        own, texts = Variables(self.values, self.arguments) if names else self, []
        for values in rounds:
            own.values |= zip(names, values, strict=True)
            texts.append(own.expand(text))
        return texts

    def path(self, typed: str, directory: str) -> str:
        is_from_home = typed == "~" or typed.startswith("~/")
        return os.path.join(directory, self.values.get("HOME", "/") + typed[1:] if is_from_home else typed)

    def _value(self, found: re.Match[str]) -> str:
        name, operator, default = found[1] or found[2], found[3] or "", found[4]
        if name in OWN_CARDS or name in ("@", "*"):
            return found[0]
        value = self.values.get(name)
        if operator.endswith(("-", "=")) and (value is None or (not value and operator[0] == ":")):
            return self.expand(default)
        return found[0] if value is None else value
