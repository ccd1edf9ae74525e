"""The agent's own telemetry as a recording."""

from __future__ import annotations

import time

import numpy as np

from gpuco.protocol.replies.cards import CardHistory
from gpuco.recordings.trace import Mark, Recording, Trace


def from_telemetry(name: str, cards: list[CardHistory]) -> Recording:
    """`cards` is the agent's reply to `telemetry`, of cards that each have a row."""
    began_at = min(card["columns"]["at"][0] or 0.0 for card in cards)
    traces = []
    for card in cards:
        columns = {column: np.array(values, dtype=float) for column, values in card["columns"].items()}
        at_s, span_s = columns.pop("at") - began_at, columns.pop("span_s")
        columns |= {key: np.full(len(at_s), value) for key, value in card["habits"].items() if value is not None}
        trace = Trace(card["index"], at_s, span_s, {}, card["name"], card["uuid"], averaged=True)
        trace.columns = {column: values for column, values in columns.items() if not np.isnan(values).all()}
        for mark in card["marks"]:
            start_s, end_s = max(at_s[0], mark["start"] - began_at), min(trace.end_s, mark["end"] - began_at)
            if start_s < end_s:
                trace.marks.append(Mark(float(start_s), float(end_s), mark["label"], mark["job_id"]))
        traces.append(trace)
    return Recording(name, traces, clock_time=time.strftime("%b %d %H:%M:%S", time.localtime(began_at)))
