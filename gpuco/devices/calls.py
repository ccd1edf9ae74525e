"""Wraps NVML's calls so that they never raise: a call returns its value, or None with an error code."""

from __future__ import annotations

from typing import Any

INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 2, 3, 4, 6
DRIVER_NOT_LOADED, TIMEOUT, LIBRARY_NOT_FOUND, FUNCTION_NOT_FOUND = 9, 10, 12, 13
GPU_IS_LOST, RESET_REQUIRED, VERSION_MISMATCH, GPU_NOT_FOUND, UNKNOWN = 15, 16, 18, 28, 999

ROUTINE = (INVALID_ARGUMENT, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, FUNCTION_NOT_FOUND)
FATAL = (GPU_IS_LOST, RESET_REQUIRED, GPU_NOT_FOUND)

_MEANINGS = {
    NOT_SUPPORTED: "not supported",
    NO_PERMISSION: "no permission",
    FUNCTION_NOT_FOUND: "not in this driver",
    GPU_IS_LOST: "it has fallen off the bus",
    RESET_REQUIRED: "it needs a reset",
    VERSION_MISMATCH: "the library and the kernel driver differ",
    UNKNOWN: "unknown error",
}


def meaning(code: int) -> str:
    return _MEANINGS.get(code, f"NVML error {code}")


def code_of(error: Exception) -> int:
    """Return the error's NVML code. pynvml raises other errors too: for a missing symbol, or a non-UTF-8 name."""
    code = getattr(error, "value", None)
    if isinstance(code, int):
        return code
    return UNKNOWN if isinstance(error, UnicodeError) else FUNCTION_NOT_FOUND


class Calls:
    """Makes a series of NVML calls, and tells from their errors whether the card is lost."""

    def __init__(self, library: Any) -> None:
        self.library = library
        self.code = 0  # of the latest call
        self._failures: list[int] = []
        self._answered = False

    def __call__(self, name: str, *arguments: Any) -> Any:
        try:
            value = getattr(self.library, name)(*arguments)
        except Exception as error:
            self.code = code_of(error)
            self._failures.append(self.code)
            return None
        self.code, self._answered = 0, True
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def first(self, names: tuple[str, ...], *arguments: Any) -> Any:
        """Try the versions of a call, newest first, and return the first result."""
        for name in names:
            value = self(name, *arguments)
            if value is not None:
                return value
        return None

    @property
    def card_is_lost(self) -> bool:
        if any(code in FATAL for code in self._failures):
            return True
        return not self._answered and any(code not in ROUTINE for code in self._failures)


def field_value(field: Any) -> float | None:
    """Return the value of one entry of nvmlDeviceGetFieldValues. Each entry has its own status and type."""
    members = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
    if field.nvmlReturn != 0 or field.valueType >= len(members):
        return None
    return float(getattr(field.value, members[field.valueType]))
