"""Reads the end of a job's log for its progress, its loss, and signs that it ran out of GPU memory."""

from __future__ import annotations

import math
import os
import re
import signal

TAIL_BYTES = 16384
MAX_LINE_LENGTH = 400
PATTERN_TIMEOUT_S = 0.5
_COUNT = r"(?P<done>\d{1,12})\]?\s*(?:/|of)\s*(?P<total>\d{1,12})"
# Strongest first. After a job has printed one type, weaker matches are progress bars inside its steps.
GPUCO_PATTERN = re.compile(r"gpuco-progress (?P<done>[\d.]+)(?:/(?P<total>[\d.]+))?")
DEFAULT_PATTERNS = (
    re.compile(r"(?i)\bepochs?\W{0,4}" + _COUNT),
    re.compile(r"(?i)\b(?:step|iter|iteration)s?\W{0,4}" + _COUNT),
    re.compile(r"\d%\|[^|]*\|\s*(?P<done>[\d.]+[kMG]?)/(?P<total>[\d.]+[kMG]?)"),  # tqdm
    re.compile(r"(?i)\bepoch\W{0,4}(?P<done>\d{1,12})"),
)
_LOSS = re.compile(r"""(?i)(?<![a-z_])(?:train(?:ing)?[_ /]?)?loss['"]?\s*[=:]?\s*(-?\d*\.?\d+(?:e[-+]?\d+)?)""")
_OUT_OF_MEMORY = re.compile(
    rb"(?i)CUDA(?: error:)? out of memory|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|OutOfMemoryError: (?!Java)"
    rb"|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|OOM when allocating|RESOURCE_EXHAUSTED: Out of memory"
)
_DEVICE_ERROR = re.compile(
    rb"(?i)no CUDA-capable device|No CUDA GPUs are available|CUDA (?:error: )?unknown error|uncorrectable ECC error"
    rb"|CUDA driver initialization failed|CUDA-capable devices?(?:\(s\))? (?:is/)?are busy or unavailable"
    rb"|CUDA_ERROR_(?:NO_DEVICE|UNKNOWN|ECC_UNCORRECTABLE|SYSTEM_DRIVER_MISMATCH)|Driver/library version mismatch"
    rb"|unsupported display driver / cuda driver combination|GPU is lost"
)
_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9}


class LogScanner:
    def __init__(self, log_fd: int, pattern: str | None, wants_loss: bool) -> None:
        self._log_fd = log_fd
        defaults = DEFAULT_PATTERNS if wants_loss else DEFAULT_PATTERNS[:-1]
        self._patterns = [GPUCO_PATTERN, *([re.compile(pattern)] if pattern else defaults)]
        self._read_to = 0
        self._loss: float | None = None

    def progress(self) -> dict[str, float | None] | None:
        """Return the latest progress that the job has printed since the last call."""
        text = self._tail(self._read_to)
        complete = text[: max(text.rfind(b"\n"), text.rfind(b"\r"), text.rfind(b"]")) + 1]  # "]" ends a tqdm bar
        self._read_to -= len(text) - len(complete)
        lines = [line[:MAX_LINE_LENGTH] for line in reversed(complete.decode(errors="replace").splitlines())]
        if loss := next(filter(None, map(_LOSS.search, lines)), None):
            self._loss = _number(loss[1])
        for strength, pattern in enumerate(self._patterns):
            match = self._search(pattern, lines)
            found = {name: _number(text) for name, text in _groups(match).items()} if match else {}
            if found.get("done") is not None and (found["done"] or 0) <= (found.get("total") or math.inf):
                del self._patterns[strength + 1 :]
                return {
                    "done": found["done"],
                    "total": found.get("total") or None,
                    "loss": found.get("loss") or self._loss,
                }
        return None

    def ran_out_of_memory(self) -> bool:
        return bool(_OUT_OF_MEMORY.search(self._tail(0)))

    def reports_device_error(self) -> bool:
        return bool(_DEVICE_ERROR.search(self._tail(0)))

    def reports_kill(self) -> bool:
        """Whether the log reports a SIGKILL, as shells, torchrun and data loaders do when a child is killed."""
        return bool(re.search(rb"\bKilled\b|SIGKILL|[Ss]ignal:? 9\b", self._tail(0)))

    def _tail(self, start: int) -> bytes:
        try:
            size = os.fstat(self._log_fd).st_size
            start = max(start if start <= size else 0, size - TAIL_BYTES)
            data = os.pread(self._log_fd, size - start, start)
        except OSError:
            return b""
        self._read_to = start + len(data)
        return data

    def _search(self, pattern: re.Pattern[str], lines: list[str]) -> re.Match[str] | None:
        """Return the first match in the lines. A user's pattern can backtrack for ever, so a slow one is dropped."""

        def give_up(*_: object) -> None:
            raise TimeoutError

        signal.signal(signal.SIGVTALRM, give_up)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, PATTERN_TIMEOUT_S)
            return next(filter(None, map(pattern.search, lines)), None)
        except TimeoutError:
            self._patterns = [GPUCO_PATTERN]
            return None
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _groups(match: re.Match[str]) -> dict[str, str | None]:
    """Return done and total: from named groups, or the first two groups, or a single group as a percentage."""
    if "done" in match.re.groupindex:
        return match.groupdict()
    return {"done": match[1], "total": match[2] if match.re.groups > 1 else "100"}


def _number(text: str | None) -> float | None:
    try:
        value = float((text or "").replace(",", "").rstrip("kMG")) * _SCALES.get((text or " ")[-1], 1.0)
    except ValueError:
        return None
    return value if abs(value) < 1e15 else None
