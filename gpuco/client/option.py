"""The columns of the table of options, and the types of their values."""

from __future__ import annotations

import os

from gpuco.client import values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal

    # A script's are its #gpuco lines, a step is a pipeline's, and the client is `gpuco.Client`.
    Place = Literal["submit", "script", "run", "edit", "profile", "step", "client", "executor", "hydra"]


class ValueType:
    """How an option's value is read and typed. The annotations are source text, for the generated files."""

    def __init__(
        self,
        parse: Callable[[str], Any] | None,
        metavar: str | None,
        stored_as: str,
        in_python: str,
        choices: tuple[str, ...] | None = None,
        is_repeated: bool = False,
    ) -> None:
        self.parse, self.metavar, self.choices, self.is_repeated = parse, metavar, choices, is_repeated
        self.stored_as, self.in_python = stored_as, in_python


def whole_number(lowest: int, highest: int) -> ValueType:
    return ValueType(values.between(lowest, highest), "N", f"Annotated[int, Between({lowest}, {highest})]", "int")


def choice(*choices: str) -> ValueType:
    return ValueType(None, None, f"Literal{list(choices)}", f"Literal{list(choices)}", choices)


def _seconds_until(text: str) -> float:
    from gpuco.client.parse_time import seconds_until  # `datetime` is slow to load

    return seconds_until(text)


FLAG = ValueType(None, None, "bool", "bool")
TEXT = ValueType(None, "NAME", "str", "str")
TEXTS = ValueType(None, "TEXT", "tuple[str, ...]", "Iterable[str]", is_repeated=True)
# A shell leaves the ~ in --output=~/a.log, and no shell reads a #gpuco line.
PATH = ValueType(os.path.expanduser, "FILE", "str", "str | os.PathLike[str]")
NUMBER = ValueType(values.number, "X", "float", "float")
MEMORY = ValueType(values.memory_mib, "SIZE", "Count", "int | str")
DURATION = ValueType(values.duration_s, "DURATION", "Seconds", "float | str")
POSITIVE_DURATION = ValueType(values.positive_duration_s, "DURATION", "Seconds", "float | str")
TIME_AHEAD = ValueType(_seconds_until, "TIME", "Seconds", "float | str | datetime")
TIMEOUT = ValueType(values.seconds, "DURATION", "Seconds", "float | str")  # a bare number is seconds, as for timeout(1)
HOURS = ValueType(values.positive(float, 1e9), "N", "Annotated[float, Between(0)]", "float")
NOTIFICATION = ValueType(values.notification, "COMMAND|URL", "str", "str")
GPU_COUNT = ValueType(values.gpu_count, "N", "Count", "float | Literal['all']")
GPU_INDICES = ValueType(values.indices, "1,3", "tuple[Count, ...]", "int | str | Iterable[int]")
NODE_NAMES = ValueType(values.node_names, "ws1,ws[3-5]", "tuple[str, ...]", "str | Iterable[str]")
CPU_COUNT = ValueType(values.positive(float, 1e5), "N", "Annotated[float, Between(0)]", "float")
JOBS = ValueType(None, "ID", "tuple[str, ...]", "References", is_repeated=True)
VARIABLES = ValueType(values.assignment, "NAME=VALUE", "tuple[str, ...]", "Mapping[str, object]", is_repeated=True)
PROGRESS_PATTERN = ValueType(values.progress_pattern, "REGEX", "str", "str")
CONDITIONS = ValueType(
    values.stop_conditions,
    "stalled,not_finite",
    f"tuple[Literal{list(values.STOP_CONDITIONS)}, ...]",
    "str | Iterable[str]",
)
METRIC_GOAL = ValueType(values.metric_goal, "METRIC:min", "str", "str")
SIGNAL = ValueType(values.checkpoint_signal, "SIGNAL", f"Literal{list(values.CHECKPOINT_SIGNALS)}", "str")


class Option:
    """One option of `submit`.

    `stored` names the field that takes its value. `Request.x` is for the scheduler, and `Command.x` for starting the
    job; both are stored with the job, and shown in its JSON under `request`. `Batch.x` only reaches the handler of
    `submit`. Without one, the client acts on the option.
    """

    def __init__(
        self,
        flag: str,
        value: ValueType,
        help: str,
        stored: str | None,
        places: tuple[Place, ...],
        *,
        name: str | None = None,  # in Python and among the parsed options, if that is not the flag's
        short_flag: str | None = None,
        metavar: str | None = None,
        default: object = None,  # the field's; a flag sets the opposite
        default_text: str | None = None,  # what happens without it, if the value does not say
        json_key: str | bool = True,  # True for the field's name, and False for none
        is_private: bool = False,  # other users see null
        editable_while_running: bool = False,
        stays_on_head: bool = False,  # a cluster acts on it, and does not pass it on to a node
        implies_cluster: bool = False,
        details: str = "",  # Markdown, for the reference
    ) -> None:
        self.flag, self.short_flag, self.name = flag, short_flag, name or flag[2:].replace("-", "_")
        self.value, self.metavar, self.help, self.details = value, metavar or value.metavar, help, details
        self.stored, self.places = stored, places
        self.record, _, self.field = (stored or "").partition(".")
        self.default, self.default_text = default, default_text
        self.json_key, self.is_private, self.editable_while_running = json_key, is_private, editable_while_running
        self.stays_on_head, self.implies_cluster = stays_on_head, implies_cluster

    @property
    def shown_default(self) -> object:
        return self.default_text or (None if self.value is FLAG else self.default)
