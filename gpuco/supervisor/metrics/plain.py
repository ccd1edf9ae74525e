"""Rewrites a line so that the number after each name is the one that is meant."""

from __future__ import annotations

import re

from gpuco.supervisor.metrics.labels import split_of
from gpuco.supervisor.metrics.vocabulary import HELD_OUT

NUMBER = r"[-+]?(?:\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|(?ai:nan|inf)\b)"

# A whole number may be part of a name, as in "Top 1 -> 0.9"
_OLD_VALUE = re.compile(
    rf"(?<![\w.@])(?<!\d:)(?:(?<=[:=])|(?<=[:=] )|(?!\d+[ %=→>-])){NUMBER}%? ?(?:-+>|=>|→) ?(?={NUMBER})"
)
_SPACED_FRACTION = re.compile(
    r"(?<![\w.])(?:(\d+)(?:\.0)?(?: +/ *|/ +| (?:correct )?(?:out )?of )(?=\d)|(\d+\.\d+)%? ?/ ?(?=\d+\.\d*[1-9]))"
)
_METER = re.compile(rf"(?<![\w.]){NUMBER}%? ?\( *({NUMBER}%?)\)")
_COUNT = re.compile(r"(?i)(epoch\W*)?(?<!\d)\d+/\d+")
_CHECKPOINT = re.compile(r"(?<!\S)[^\s=/]*/\S*\.(?:ckpt|pth?|h5|keras|safetensors)\b")
_ENDS_CHECKPOINT = re.compile(r"\.(?:ckpt|pt|h5|keras|safetensors)")
_SAYS_WHEN = re.compile("next|til|before|since|skip|last|every| in ")  # far faster than the next
_OTHER_TIME = re.compile(
    r"(?i)\b(?:(?:next|until|till|before|since|skipping|skipped|last(?= \w+ at\b)) (?:the )?(?:val|test|eval)[a-z]*"
    r"|(?:val|test|eval)[a-z]*(?= every | in \d+ (?:step|iter|epoch|batch)))\b(?! [\w@-]*(?:loss|acc))"
)


def plain(text: str) -> str:
    """Of "0.5 -> 0.4" leave the new value, make one word of "9 out of 10", and leave out the names of checkpoints."""
    if "->" in text or "=>" in text or "→" in text:
        text = _OLD_VALUE.sub("", text)
    if " /" in text or "/ " in text or " of " in text:
        text = _SPACED_FRACTION.sub(r"\1\2/", text)
    if "/" in text:
        if "=" in text and _ENDS_CHECKPOINT.search(text):
            text = _CHECKPOINT.sub("", text)
        if ")" in text and _METER.search(text):
            text = _with_running_means(text)
    return text


def without_other_times(text: str) -> str:
    """Leave out a split that the line is not about, as in "next eval at 500"."""
    return _OTHER_TIME.sub("", text) if _SAYS_WHEN.search(text.lower()) else text


def _with_running_means(text: str) -> str:
    """Of a meter's "batch (mean so far)", leave the mean if the line counts held-out batches.

    There the mean is the result. In training it lags behind the model, and one NaN spoils it for a whole epoch.
    Where no batches are counted, the number in brackets may as well be a deviation, or the best so far.
    """
    for count in _COUNT.finditer(text):
        if not count[1] and split_of(text[: count.start()][-80:]) in HELD_OUT:
            return text[: count.end()] + _METER.sub(r"\1", text[count.end() :])
    return text
