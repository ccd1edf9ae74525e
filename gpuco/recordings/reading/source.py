"""A recording as lines of text, whatever its compression, encoding and line ends."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from gpuco.common.errors import InputError

STANDARD_INPUT = "-"
BLOCK_CHARS = 1 << 20
LONGEST_LINE_CHARS = 16 << 20
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x1b[()][0-9A-Z]|[\x00\ufeff]")
_OTHER_ARCHIVES = {
    b"PK\x03\x04": "a zip file or a workbook",
    b"\xfd7zXZ": "xz",
    b"BZh9": "bzip2",
    b"\x28\xb5\x2f\xfd": "zstd",
}

Progress = Callable[[int], None]  # told the bytes read so far


class Source:
    def __init__(self, path: str, progress: Progress | None = None) -> None:
        self.name = "standard input" if path == STANDARD_INPUT else path
        self.warnings: list[str] = []
        self._path, self._progress = path, progress

    def lines(self) -> Iterator[str]:
        """Each with its "\\n", which a last line that was cut lacks."""
        try:
            with contextlib.ExitStack() as opened:
                raw = sys.stdin.buffer if self._path == STANDARD_INPUT else opened.enter_context(open(self._path, "rb"))
                yield from self._decode(raw)
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror or error}. Check the path.") from None

    def _decode(self, raw: Any) -> Iterator[str]:
        data: Any = (
            io.BufferedReader(_Salvaged(gzip.GzipFile(fileobj=raw), self)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        )
        encoding = self._encoding(data.peek(4096)[:4096])
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), translate=True)
        unfinished = ""
        while block := data.read(BLOCK_CHARS):
            *lines, unfinished = _cleaned(unfinished + decoder.decode(block)).split("\n")
            if len(unfinished) > LONGEST_LINE_CHARS:
                raise InputError(f"{self.name} has a line of over 16 MiB, so it is no recording. Check the path.")
            yield from [line + "\n" for line in lines]
            if self._progress and raw.seekable():
                self._progress(raw.tell())
        if last := _cleaned(unfinished + decoder.decode(b"", final=True)):
            yield last

    def _encoding(self, start: bytes) -> str:
        if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32-le" if start[0] else "utf-32-be"
        halves = {"utf-16-le": (codecs.BOM_UTF16_LE, start[1::2]), "utf-16-be": (codecs.BOM_UTF16_BE, start[::2])}
        for encoding, (mark, high_bytes) in halves.items():
            if start.startswith(mark) or 0.9 * len(high_bytes) < high_bytes.count(0) > 0.9 * start.count(0):
                return encoding
        for magic, what in _OTHER_ARCHIVES.items():
            if start.startswith(magic):
                raise InputError(f"{self.name} is {what}. Unpack it or save it as CSV; gzip is read as it is.")
        text = start.replace(b"\0", b"")  # a log that was being written at a crash can hold runs of these
        if sum(byte < 9 or 13 < byte < 27 for byte in text) > 0.02 * len(text):
            raise InputError(
                f"{self.name} is a binary file. gpuco reads the text that nvidia-smi or `ncu --csv` prints."
            )
        return "utf-8"


def _cleaned(text: str) -> str:
    return _TERMINAL_CODES.sub("", text) if "\x1b" in text or "\0" in text or "\ufeff" in text else text


class _Salvaged(io.RawIOBase):
    """A gzip stream that ends where it is damaged, as one does when its recording was killed."""

    def __init__(self, stream: gzip.GzipFile | IO[bytes], source: Source) -> None:
        self._stream: Any = stream
        self._source = source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read1(len(buffer))
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self._source.warnings.append("The gzip data is cut short or damaged, and was read up to that point.")
            self._stream, data = io.BytesIO(), b""
        buffer[: len(data)] = data
        return len(data)
