"""Turns the bytes of scripts and settings into text, with the standard library alone."""

from __future__ import annotations

import json


def decode_unicode(data: bytes, errors: str = "replace") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)
