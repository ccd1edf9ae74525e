"""Derives a channel's key from the secret that a job was submitted with."""

from __future__ import annotations

import hmac
import json


def derive(secret: str, *purpose: object) -> bytes:
    """Return a key that is good for that purpose alone, such as one node in one attempt."""
    return hmac.digest(secret.encode(), json.dumps(purpose, sort_keys=True).encode(), "sha256")
