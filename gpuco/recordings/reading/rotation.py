"""Works out which GPU each row belongs to, in a log without an index.

nvidia-smi prints the cards in turn. A round shows in the timestamps, as a burst of rows, or as a block between
headers. Without either, it shows in values whose period is the number of cards.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gpuco.recordings.reading.fields import TIME
from gpuco.recordings.reading.table_builder import BLOCK
from gpuco.recordings.trace import Array

MAX_GPUS = 16
ROWS_COMPARED = 20_000
USUAL_QUERY_S, SLOWEST_QUERY_S = 0.5, 3.0  # between two rows of one round
FIXED_COLUMNS = ("name", "total_mib", "power_limit_w")
STEADY_COLUMNS = (*FIXED_COLUMNS, "temperature_c", "used_mib", "fan_pct")
VOLATILE_COLUMNS = ("power_w", "sm_clock_mhz", "utilization_pct", "memory_utilization_pct")

IntArray = NDArray[np.int64]


def assign_gpus(table: Mapping[str, Array], count: int | None) -> IntArray:
    """Return each row's GPU index. `count` is the number of GPUs, if the user gave it.

    If a log has no index, UUID or bus id, gpuco tells the cards apart by bursts of timestamps, by blocks between
    headers, or by values that repeat in a cycle. It warns of that, and `--gpus N` overrules it.
    """
    rows = len(table[BLOCK])
    rounds, rounds_are_certain = _bursts(table[TIME]) if TIME in table else _blocks(table[BLOCK]), TIME not in table
    count = count or _count(table, rounds)
    if count == 1:
        return np.zeros(rows, dtype=np.int64)
    if _usual_size(rounds) != count:
        rounds, rounds_are_certain = _blocks(table[BLOCK]), True
    return _positions(table, rounds if rounds_are_certain else _join_split_rounds(rounds, count), count)


def _blocks(block: Array) -> IntArray:
    return np.diff(np.flatnonzero(np.diff(block, prepend=-1, append=-1)))


def _bursts(at_s: Array) -> IntArray:
    """Return the sizes of the groups of rows that are much closer to each other than to the next group."""
    gaps_s = np.abs(np.diff(at_s))
    if not len(gaps_s):
        return np.ones(1, dtype=np.int64)
    pause_s = np.nanquantile(gaps_s, 1 - 0.6 / MAX_GPUS, method="higher")
    ends = np.flatnonzero(~(gaps_s <= min(pause_s / 2, SLOWEST_QUERY_S))) + 1
    return np.diff(ends, prepend=0, append=len(at_s))


def _usual_size(rounds: IntArray) -> int | None:
    """Return the size of a complete round, if most rounds agree on one."""
    sizes, counts = np.unique(rounds, return_counts=True)
    usual = int(sizes[np.argmax(sizes * counts)])
    # A card that dropped out for most of the log leaves the whole rounds in the minority.
    larger = sizes[(sizes > usual) & (sizes < 2 * usual) & (counts >= max(2, 0.05 * len(rounds)))]
    whole = int(larger.max()) if len(larger) else usual
    regular = np.isin(rounds, (usual, whole))
    return whole if whole <= MAX_GPUS and len(rounds) > 1 and rounds[regular].sum() >= 0.6 * rounds.sum() else None


def _count(table: Mapping[str, Array], rounds: IntArray) -> int:
    by_rounds, distances = _usual_size(rounds), _distance_by_lag(table)
    at_s = table.get(TIME)
    # Rows that share a coarse timestamp could also be one card sampled quickly.
    coarse = at_s is not None and np.allclose(at_s * 10, np.round(at_s * 10), rtol=0, atol=1e-3, equal_nan=True)
    is_slow = at_s is not None and len(at_s) > 1 and np.nanquantile(np.abs(np.diff(at_s)), 0.4) > USUAL_QUERY_S
    least = min(distances.values(), default=0.0)
    by_values = next(
        (lag for lag, value in distances.items() if value <= 1.5 * least and value < 0.5 * distances[1]), 1
    )
    if by_rounds and by_rounds > 1:
        if not (coarse or is_slow):
            return by_rounds
        if by_values == 1:
            return by_rounds if distances.get(by_rounds, 0.0) <= distances.get(1, 0.0) else 1
        if by_values == by_rounds:
            return by_rounds
    fixed = _features(table, FIXED_COLUMNS, slice(ROWS_COMPARED))
    if is_slow and not (len(fixed) > 1 and np.diff(fixed, axis=0).any(axis=1).mean() > 0.2):
        return 1
    return by_values if by_rounds != 1 or at_s is not None else 1


def _features(table: Mapping[str, Array], columns: tuple[str, ...], rows: slice) -> Array:
    """Return the columns that vary, each divided by its standard deviation."""
    parts = [np.nan_to_num(table[column][rows], nan=-1.0) for column in columns if column in table]
    varying = [part / part.std() for part in parts if part.std() > 1e-9]
    return np.column_stack(varying) if varying else np.zeros((len(table[BLOCK][rows]), 0))


def _distance_by_lag(table: Mapping[str, Array]) -> dict[int, float]:
    """Return, for each lag, how much a row differs from the one that many rows earlier."""
    features = _features(table, STEADY_COLUMNS, slice(ROWS_COMPARED))
    if not features.shape[1]:
        features = _features(table, VOLATILE_COLUMNS, slice(ROWS_COMPARED))
    lags = range(1, min(MAX_GPUS, len(features) // 2) + 1)
    return {lag: float(np.abs(features[lag:] - features[:-lag]).mean(axis=0).sum()) for lag in lags}


def _join_split_rounds(rounds: IntArray, count: int) -> IntArray:
    """Join the rounds that a slow query split in two."""
    joined: list[int] = []
    for size in rounds.tolist():
        if len(joined) > 1 and joined[-1] % count and not (joined[-1] + size) % count:
            joined[-1] += size
        else:
            joined.append(size)
    return np.array(joined, dtype=np.int64)


def _positions(table: Mapping[str, Array], rounds: IntArray, count: int) -> IntArray:
    starts = np.cumsum(rounds) - rounds
    gpus: IntArray = (np.arange(rounds.sum()) - np.repeat(starts, rounds)) % count
    short, whole = np.flatnonzero(rounds < count), np.flatnonzero(rounds >= count)
    if not len(short) or not len(whole):
        return gpus
    features = _features(table, STEADY_COLUMNS + VOLATILE_COLUMNS, slice(None))
    for position in short.tolist():
        rows = slice(starts[position], starts[position] + rounds[position])
        if position == 0:
            gpus[rows] += count - rounds[0]  # the log was cut at its start
        elif position < len(rounds) - 1 or rounds[position - 1] < count:
            model = starts[whole[max(0, int(np.searchsorted(whole, position)) - 1)]]
            gpus[rows] = _align(features[rows], features[model : model + count])
    return gpus


def _align(rows: Array, whole_round: Array) -> list[int]:
    """Return the cards, in order, that best match the rows of an incomplete round."""
    costs = np.abs(rows[:, None, :] - whole_round[None, :, :]).sum(axis=2).tolist()
    best: list[tuple[float, list[int]]] = [(0.0, [])] * (len(whole_round) - len(rows) + 1)  # by number of skipped cards
    for row, row_costs in enumerate(costs):
        leaders = [min(best[: skipped + 1]) for skipped in range(len(best))]
        best = [
            (cost + row_costs[row + skipped], [*cards, row + skipped]) for skipped, (cost, cards) in enumerate(leaders)
        ]
    return min(best)[1]
