"""Finds metrics, such as `val_acc=0.91`, in the lines that a job prints.

`bars.py` and `quoted.py` leave only the job's own text. `pairs.py`, with `plain.py`, `labels.py` and `budget.py`, and
`tables.py` find a line's named numbers, and `vocabulary.py` says what kind of thing each name is. `splits.py`,
`owners.py` and `subjects.py` keep apart what has one name. `columns.py`, with `blocks.py`, decides from how each number
behaves which are results.
"""

from gpuco.supervisor.metrics.columns import Metrics
from gpuco.supervisor.metrics.reader import MetricReader

__all__ = ["MetricReader", "Metrics"]
