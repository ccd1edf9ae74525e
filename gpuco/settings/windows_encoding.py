"""Turns into text the files that Excel or Notepad may save in a Windows code page, and whose values reach jobs.

chardet takes 30 MiB and a fifth of a second, so a plain `submit` never loads this, and the agent only if it must.
"""

from __future__ import annotations

import chardet

from gpuco.common.errors import InputError

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")  # a short file fits almost any other


def decode_as_saved(data: bytes, name: str) -> str:
    try:
        return data.decode(chardet.detect(data, include_encodings=ENCODINGS, max_bytes=len(data) + 1)["encoding"] or "")
    except (UnicodeDecodeError, LookupError):  # it names no encoding for a binary file
        raise InputError(f"{name} is not a text file. Save it as UTF-8, and a spreadsheet as CSV UTF-8.") from None
