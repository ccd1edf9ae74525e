"""Seals values with the lab's key: only a node's root agent can read a seal, make one, or change one unnoticed.

It is AES-SIV, which needs no nonce. Equal values get equal seals, so one that must be unique has something random.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuco.client.extras import remedy_for
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.lab_keys import sealing_key
from gpuco.model.lab import LabUser
from gpuco.model.plain import SchemaError, from_plain, to_plain

T = TypeVar("T")
TAG_BYTES = 16
_EXCERPT = r"\[sealed:([\w=-]+)\]"


class BadSealError(InputError):
    def __init__(self, cause: str = "no node of this lab has signed it, or it was changed on its way") -> None:
        super().__init__(f"The request is refused, since {cause}.")


@dataclass(frozen=True)
class Excerpt:
    """Some of a job's log, which the head may pass on as if it were text."""

    owner: LabUser
    text: str


class Seals:
    def __init__(self, token: str) -> None:
        try:
            from cryptography.hazmat.primitives.ciphers.aead import AESSIV
        except ImportError:
            raise GpucoError(f"A node of a lab needs the extra `cluster`. {remedy_for('cluster')}") from None
        self._cipher = AESSIV(sealing_key(token))

    def seal(self, value: object) -> str:
        """Seal a dataclass. Its class is part of the seal, so that one kind of seal cannot pass for another."""
        data = json.dumps(to_plain(value), separators=(",", ":")).encode()
        return base64.urlsafe_b64encode(self.encrypt(data, type(value).__name__)).decode()

    def open(self, kind: type[T], seal: str) -> T:
        try:
            return from_plain(kind, json.loads(self.decrypt(base64.urlsafe_b64decode(seal), kind.__name__)))
        except SchemaError as error:
            raise BadSealError(f"another version of gpuco has signed it ({error}). Submit it anew") from None
        except ValueError:
            raise BadSealError from None

    def encrypt(self, data: bytes, purpose: str) -> bytes:
        return self._cipher.encrypt(data, [purpose.encode()])

    def decrypt(self, data: bytes, purpose: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(data, [purpose.encode()])
        except (InvalidTag, ValueError):
            raise BadSealError from None

    def digest(self, user: LabUser, value: Any) -> str:
        """Return what is equal for a user's equal values, and against which no guess at one can be tested."""
        return self.encrypt(json.dumps([user.uid, value]).encode(), "digest")[:TAG_BYTES].hex()

    def excerpt(self, owner: LabUser, text: str) -> str:
        return f"[sealed:{self.seal(Excerpt(owner, text))}]"

    def with_excerpts(self, text: str, may_see: Callable[[LabUser], bool]) -> str:
        """Open the excerpts in a text."""

        def opened(found: re.Match[str]) -> str:
            try:
                excerpt = self.open(Excerpt, found[1])
            except BadSealError:  # someone has typed that, as in a job's name
                return found[0]
            return excerpt.text if may_see(excerpt.owner) else "(private)"

        return re.sub(_EXCERPT, opened, text, flags=re.ASCII)
