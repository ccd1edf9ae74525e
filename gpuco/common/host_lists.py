"""Reads lists of hosts as Slurm writes them. A wrong one raises ValueError."""

from __future__ import annotations

import re

MAX_HOSTS = 65_536


def entries(text: str) -> list[str]:
    """Split a list at the commas and spaces that are outside brackets."""
    return re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text)


def host_names(text: str) -> list[str]:
    """Expand a list such as `a,gpu[01-03,7]`."""
    names, left = list[str](), entries(text)[::-1]
    while left:
        if not (found := re.fullmatch(r"(.*?)\[(.*?)\](.*)", name := left.pop())):
            names.append(name)
            continue
        for span in reversed(found[2].split(",")):
            ends = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", span)
            if not ends or int(ends[2] or ends[1]) < int(ends[1]):
                raise ValueError(f"{text[:100]} is no list of hosts. Give one such as a,gpu[01-03]")
            numbers = range(int(ends[2] or ends[1]), int(ends[1]) - 1, -1)
            if len(names) + len(left) + len(numbers) > MAX_HOSTS:
                raise ValueError(f"{text[:100]} has over {MAX_HOSTS:,} hosts. Shorten it")
            left += (f"{found[1]}{number:0{len(ends[1])}}{found[3]}" for number in numbers)
    return names
