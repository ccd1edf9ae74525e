"""Puts a row of the live queue into words."""

from __future__ import annotations

from gpuco.display import figures, ranking
from gpuco.protocol.rows import TROUBLE_NAMES, shown_state
from gpuco.protocol.troubles import OUT_OF_REACH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.protocol.replies.live import Row


def known_state(row: Row) -> str:
    """Return the row's state, unless its node is out of reach."""
    return "unreachable" if row["reason_code"] in OUT_OF_REACH else shown_state(row)


def shown_trouble(row: Row) -> str | None:
    """Return the code of the row's gravest warning, if that takes the place of its state."""
    is_outdated = (row["state"] == "failed" and row["id"]) or row["reason_code"] in OUT_OF_REACH
    return row["troubles"][0]["code"] if row["troubles"] and not is_outdated else None


def state_word(row: Row) -> str:
    if code := shown_trouble(row):
        return TROUBLE_NAMES[code]
    return "stopped" if row["reason_code"] == "stopped_early" and row["state"] == "cancelled" else known_state(row)


def remark(row: Row) -> str:
    """Return what tells most of the row: its warning, its metrics or its reason."""
    if row["reason_code"] in OUT_OF_REACH:
        return row["reason"]
    if row["id"] and row["troubles"] and row["state"] != "failed":
        return f"{'done; ' * (row['state'] == 'done')}{row['troubles'][0]['text']}"
    if not (row["metrics"] and row["state"] in ("running", "done")):
        return row["reason"]
    run: ranking.Run = {"state": row["state"], "metrics": row["metrics"], "warnings": []}
    return figures.metrics({name: row["metrics"][name] for name in ranking.main_metrics([run], most=12)})
