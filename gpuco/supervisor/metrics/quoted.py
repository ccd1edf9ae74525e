"""Tells the lines that are no report of a job's own: tracebacks, warnings, quoted source and printed models."""

from __future__ import annotations

import re

WARNING_LINES = 8  # within which a warning of several lines quotes its source

_PROCESS = re.compile(r"(?:\[(?:rank|default)\d+\]: ?|\d{1,4}: (?=\D)|\([\w .]+ pid=\d+[^)]{0,40}\) )+")
_FRAME = re.compile(r'\s*File "[^"]*", line \d|[│|] \S+\.py:\d+ in |[│|] +❱')
_MESSAGE = re.compile(r"[\w.<>]+(?::|$)")
# Some metrics are called errors: "Test Error: 0.1", and torchmetrics' `MeanSquaredError`
_FAILURE = re.compile(
    r"(?<![ a-z]Squared)(?<!Absolute)(?<!Percentage)(?<!Calibration)(?<=[A-Za-z])Error\b|(?:Exception|Warning)\b"
    r"|(?<![a-z] )\bError\b(?![ :=]*(?:[-\d.]|[Rr]ate))|\bERROR\b(?! *[:=] *[\d.]+$)|out of memory"
)
_SOURCE = re.compile(
    r"\s+(?:\([\w-]+\): |[\w.]+(?:, [\w.]+)* = [\w.]+\(|(?:return |raise |assert |if |for |with )"
    r"|(?!tensor\()[\w.]+\((?:.{0,200}, ?)?\w+=)|-+> |\s+\d+ {2,}[a-z_.]+ = |\(Pdb\)|ipdb>"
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
            _FAILURE.search(text)
        ):
            self._warning_lines = WARNING_LINES if re.search(r":\d+: \w*Warning: ", text) else 0
            return ""
        return "" if _SOURCE.match(text) else text
