"""Passes tasks' output on in whole lines, so that those of several tasks do not run into each other."""

from __future__ import annotations

import threading

from gpuco.direct.streams import CHUNK_BYTES, write_all

_writing = threading.Lock()


class Lines:
    def __init__(self, descriptor: int, label: str, is_buffered: bool) -> None:
        """A label, if there is one, goes before each line."""
        self._descriptor, self._label, self._is_buffered = descriptor, label.encode(), is_buffered or bool(label)
        self._rest = b""

    def write(self, chunk: bytes) -> None:
        text = self._rest + chunk
        # A progress bar ends its lines with a carriage return.
        end = 1 + max(text.rfind(b"\n"), -1 if self._label else text.rfind(b"\r"))
        end = end if self._is_buffered and len(text) - end < CHUNK_BYTES else len(text)
        self._rest = text[end:]
        self._put(text[:end])

    def flush(self) -> None:
        text, self._rest = self._rest, b""
        self._put(text)

    def _put(self, text: bytes) -> None:
        if text and self._label:
            text = b"".join(self._label + line + b"\n" for line in text.removesuffix(b"\n").split(b"\n"))
        with _writing:
            write_all(self._descriptor, text)
