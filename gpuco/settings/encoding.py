"""Turns the bytes of users' files into text. chardet detects the encoding."""

from __future__ import annotations

# A short file fits almost any encoding, so the candidates are only those that users' tools write. The last one is
# used if none fits.
EDITOR_ENCODINGS = ("utf-8-sig", "utf-16", "cp1252")
LOG_ENCODINGS = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "utf-8")


def detect_encoding(data: bytes, candidates: tuple[str, ...]) -> str:
    import chardet

    default = candidates[-1]
    return chardet.detect(data, include_encodings=candidates, no_match_encoding=default)["encoding"] or default


def decode_text(data: bytes) -> str:
    try:
        # Valid UTF-8 needs no guess. This keeps chardet out of `gpuco submit`'s start-up and the agent's memory.
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode(detect_encoding(data, EDITOR_ENCODINGS), "replace")
