"""Keeps a table's headers apart, since a parameter or a metric can have any name.

If a parameter and a metric share a name, it means the metric if it is a score or a loss, and otherwise the parameter.
The other one is then `param:loss` or `metric:lr`, in a header and in `--sort`. A clash with another column gives
`param:state`.
"""

from __future__ import annotations

from gpuco.display.ranking import direction_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

PARAMETER, METRIC = "param:", "metric:"


class Parameter(str):
    """The header of a parameter's column."""


class Metric(str):
    """The header of a metric's column."""


def means_the_metric(name: str) -> bool:
    """Whether a name that both have means the metric. A `loss` is mostly measured, and an `lr` is mostly set."""
    return direction_of(name) is not None


def told_apart(headers: Sequence[str]) -> list[str]:
    """Put `param:` or `metric:` in front of a name that means another column."""
    own = {each for each in headers if not isinstance(each, Parameter | Metric)}

    def header(name: str) -> str:
        is_shared = headers.count(name) > 1
        if isinstance(name, Parameter) and (name in own or (is_shared and means_the_metric(name))):
            return PARAMETER + name
        if isinstance(name, Metric) and (name in own or (is_shared and not means_the_metric(name))):
            return METRIC + name
        return str(name)

    return list(map(header, headers))
