"""What all figures share: their style, their axes and their files."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuco.common.text import printable

ALARM, OTHERS = "#ef4444", "#cbd5e1"  # the second is for the runs that do not lead
STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # dollar signs in a name are not TeX
    "text.usetex": False,
    "pdf.fonttype": 42,  # TrueType, since the checks of publishers refuse Type 3
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#94a3b8",
}

ImageFormat = Literal["png", "svg", "pdf"]


def format_of(path: str) -> ImageFormat:
    """Return the format that a file's ending names, or else PNG."""
    name = path.lower()
    return "pdf" if name.endswith(".pdf") else "svg" if name.endswith(".svg") else "png"


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type, unused-ignore]
        warnings.simplefilter("ignore")  # a glyph that the font lacks, a crowded layout, or sums of huge values
        yield


def to_bytes(figure: Figure, image_format: ImageFormat) -> bytes:
    data = io.BytesIO()
    figure.savefig(
        data,
        format=image_format,
        dpi=110,
        metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")) if image_format == "svg" else None,
    )
    return data.getvalue()


def set_scale(axes: Axes, low: float, high: float, is_log: bool) -> None:
    if is_log:
        axes.set_yscale("log")
        axes.set_ylim(low / 1.2, high * 1.2)
        axes.yaxis.set_major_formatter("{x:g}")  # the usual labels are TeX
        axes.yaxis.set_minor_formatter("")
    else:
        margin = (high - low) / 20 or abs(high) / 20 or 1.0
        axes.set_ylim(low - margin, high + margin)


def x_unit(by_step: bool, longest: float) -> tuple[str, int]:
    """Return the name and the size of the unit for an axis of steps, or else of seconds."""
    if by_step:
        return "step", 1
    return ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60) if longest > 180 else ("seconds", 1)


def shortened(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 1]}…"
