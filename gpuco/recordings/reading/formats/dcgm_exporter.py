"""Reads one or more scrapes of dcgm-exporter, in Prometheus's text format.

DCGM's pipe and DRAM counters decide the class.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gpuco.recordings.reading.table_builder import TableBuilder

_SAMPLE = re.compile(r"\s*(?P<metric>DCGM_FI_\w+)\{(?P<labels>.*)\} (?P<value>\S+)(?: (?P<at_ms>\d+))?\s*")
_LABEL = re.compile(r'\b(gpu|UUID|modelName)="([^"]*)"')
_FIELDS_OF_LABELS = {"gpu": "index", "UUID": "uuid", "modelName": "name"}
Scrape = dict[str, dict[str, str]]  # by card, and then by field


def recognises(lines: Sequence[str]) -> bool:
    return any(map(_SAMPLE.fullmatch, lines))


def read(lines: Iterable[str], builder: TableBuilder, start: Sequence[str]) -> None:
    scrape: Scrape = {}
    number = 0
    for number, line in enumerate(lines, 1):
        if sample := _SAMPLE.fullmatch(line):
            row = {_FIELDS_OF_LABELS[name]: value for name, value in _LABEL.findall(sample["labels"])}
            card = row.get("index", "0")
            if sample["metric"] in scrape.get(card, ()):
                _add(scrape, builder, number)
            row |= {"timestamp_ms": sample["at_ms"]} if sample["at_ms"] else {}
            scrape.setdefault(card, row)[sample["metric"]] = sample["value"]
        elif line.strip() and not re.match(r"\s*# (HELP|TYPE) ", line):
            _add(scrape, builder, number)
            builder.add_other_line(line, number)
    _add(scrape, builder, number)


def _add(scrape: Scrape, builder: TableBuilder, line: int) -> None:
    if names := list(dict.fromkeys(name for row in scrape.values() for name in row)):
        builder.set_fields(names)
        builder.describe_fields()
    for row in scrape.values():
        builder.add([row.get(name, "") for name in names], line)
    scrape.clear()
