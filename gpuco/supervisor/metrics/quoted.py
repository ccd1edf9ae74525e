"""Tells the lines that are no report of a job's own: tracebacks, warnings, quoted source and printed models."""

from __future__ import annotations

import builtins
import re

from gpuco.supervisor.metrics.vocabulary import is_result_word, words_of

WARNING_LINES = 8  # within which a warning of several lines quotes its source

_PROCESS = re.compile(r"(?:\[(?:rank|default)\d+\]: ?|\d{1,4}: (?=\D)|\([\w .]+ pid=\d+[^)]{0,40}\) )+")
_FRAME = re.compile(r'\s*File "[^"]*", line \d|[│|] \S+\.py:\d+ in |[│|] +❱')
_MESSAGE = re.compile(r"[\w.<>]+(?::|$)")
# Some metrics are called errors: "Test Error: 0.1", and torchmetrics' `MeanSquaredError`
_FAILURE = re.compile(
    r"(?<![ a-z]Squared)(?<!Absolute)(?<!Percentage)(?<!Calibration)(?<=[A-Za-z])Error\b|(?:Exception|Warning)\b"
    r"|(?<![a-z] )\bError\b(?![ :=]*(?:[-\d.]|[Rr]ate))|\bERROR\b(?! *[:=] *[\d.]+$)|out of memory"
)
_MEASURED_ERROR = re.compile(
    r"""\b(\w+ ?Error)(?=['"]?[ :=]+(?:tensor\()?(?:-?\d*\.\d+|\d+e-\d+|nan|inf)(?!\d|\.\d| [a-z]+ [a-z]|[a-df-z]))"""
)
_NAMED = re.compile(r"""(?<!\w)(\w+)['"]?[ :=]{1,8}(?:-?\d*\.\d|nan\b)""")
_SOURCE = re.compile(
    r"\s+(?:\([\w-]+\): (?:\d+ x )?[\w.]+\(|[\w.]+(?:, [\w.]+)* = [\w.]+\(|raise |assert |if |return (?! *[:=])"
    r"|for (?:[\w()]+, ?)*[\w()]+ in |with [\w.]+(?:\(| as )"
    r"|(?!tensor\()[\w.]+\((?:.{0,200}, ?)?\w+=)|-+> (?![\w /@-]+(?:: |=)-?\d)"
    r"|\s+\d+ {2,}[a-z_.]+ = |\(Pdb\)|ipdb>"
)


class QuoteWatch:
    def __init__(self) -> None:
        self.has_failed = False  # the latest line began a traceback
        self._is_in_traceback = False
        self._warning_lines = 0

    def own_text(self, line: str) -> str:
        """Return the line without the name of its process, or nothing if it is quoted."""
        text = line[process.end() :] if (process := _PROCESS.match(line)) else line
        self.has_failed = "Traceback (most" in text
        if self.has_failed or _FRAME.match(text):
            self._is_in_traceback = True
            return ""
        if self._is_in_traceback:
            if text.startswith(("  ", "│", "╰", "| ")):
                return ""
            self._is_in_traceback = False
            if _MESSAGE.match(text) and not re.match(r"(?i)\w*(?:loss|acc)\w*: [-\d.n]\S*$", text):
                return ""
        if self._warning_lines:
            self._warning_lines -= 1
            if text.startswith("  ") and ("=" in text or "warn(" in text):
                self._warning_lines = 0
                return ""
        if ("rror" in text or "Warning" in text or "ERROR" in text or "Exception" in text or "out of" in text) and (
            failure := _FAILURE.search(_MEASURED_ERROR.sub(_masked, text))
        ):
            self._warning_lines = WARNING_LINES if re.search(r":\d+: \w*Warning: ", text) else 0
            text = _results_before(text, failure.start())
        return "" if _SOURCE.match(text) else text


def _masked(error: re.Match[str]) -> str:
    """Hide a metric such as `RelError 0.1` from the search for failures, unless Python has an error of that name."""
    return error[0] if hasattr(builtins, error[1]) else "_" * len(error[0])


def _results_before(text: str, failure_at: int) -> str:
    """Return what a line gives before it turns to an error or a warning, if that has a result."""
    before = text[:failure_at].rpartition(" ")[0]
    has_result = any(is_result_word(word) for name in _NAMED.findall(before) for word in words_of(name))
    return re.sub(r"(?<!\S)[^\s=]*\.py:\d+:$", "", before) if has_result else ""
