"""Reads a recording as lines of text, handling gzip, encodings and line endings."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from gpuco.common.errors import InputError

STANDARD_INPUT = "-"
BLOCK_CHARS = 1 << 20
MAX_LINE_CHARS = 16 << 20
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b[()][0-9A-Z]|[\x00\ufeff]")
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x1a]")
_OTHER_ARCHIVES = {
    b"PK\x03\x04": "a zip file or a workbook",
    b"\xfd7zXZ": "xz",
    b"BZh9": "bzip2",
    b"\x28\xb5\x2f\xfd": "zstd",
}

Progress = Callable[[int], None]  # called with the number of bytes read so far


class Source:
    def __init__(self, path: str, progress: Progress | None = None) -> None:
        self.name = "standard input" if path == STANDARD_INPUT else path
        self.warnings: list[str] = []
        self._path, self._progress = path, progress

    def lines(self) -> Iterator[str]:
        """Yield each line with its newline. Only the last line can lack one."""
        try:
            with contextlib.ExitStack() as opened:
                raw = sys.stdin.buffer if self._path == STANDARD_INPUT else opened.enter_context(open(self._path, "rb"))
                yield from self._decode(raw)
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror or error}. Check the path.") from None

    def _decode(self, raw: Any) -> Iterator[str]:
        data: Any = (
            io.BufferedReader(_LenientGzip(gzip.GzipFile(fileobj=raw), self)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        )
        encoding = self._text_encoding(data.peek(4096)[:4096])
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), translate=True)
        unfinished = ""
        while block := data.read(BLOCK_CHARS):
            *lines, unfinished = _strip_terminal_codes(unfinished + decoder.decode(block)).split("\n")
            if len(unfinished) > MAX_LINE_CHARS:
                raise InputError(f"{self.name} has a line of over 16 MiB, so it is not a log. Check the path.")
            yield from [line + "\n" for line in lines]
            if self._progress and raw.seekable():
                self._progress(raw.tell())
        if last := _strip_terminal_codes(unfinished + decoder.decode(b"", final=True)):
            yield last

    def _text_encoding(self, start: bytes) -> str:
        """Return the encoding of a file that starts with these bytes. Reject archives and binary files."""
        for magic, what in _OTHER_ARCHIVES.items():
            if start.startswith(magic):
                raise InputError(f"{self.name} is {what}. Unpack it or save it as CSV. Only gzip is read directly.")
        # A log that was emptied while it was being written starts with a hole.
        encoding = json.detect_encoding(re.sub(rb"^\0{4,}", b"", start))
        text = start.decode(encoding, "replace").replace("\0", "")
        if len(_CONTROL_CHARACTER.findall(text)) > 0.02 * len(text):
            raise InputError(
                f"{self.name} is a binary file. gpuco reads the text that nvidia-smi or `ncu --csv` prints."
            )
        return encoding


def _strip_terminal_codes(text: str) -> str:
    return _TERMINAL_CODES.sub("", text) if "\x1b" in text or "\0" in text or "\ufeff" in text else text


class _LenientGzip(io.RawIOBase):
    """Reads a gzip stream up to the first damage, such as the missing end after the recorder was killed."""

    def __init__(self, stream: gzip.GzipFile | IO[bytes], source: Source) -> None:
        self._stream: Any = stream
        self._source = source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read1(len(buffer))
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self._source.warnings.append("The gzip data is incomplete or damaged. It was read up to that point.")
            self._stream, data = io.BytesIO(), b""
        buffer[: len(data)] = data
        return len(data)
