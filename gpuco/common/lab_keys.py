"""Derives a lab's two secrets from its token. Neither tells anything of the token, or of the other."""

from __future__ import annotations


def transport_secret(token: str) -> str:
    """Return the token that Ray's account gets."""
    return _derived(token, b"transport", 32).hex()


def sealing_key(token: str) -> bytes:
    """Return the key that only the nodes' root agents have."""
    return _derived(token, b"sealing", 64)


def _derived(token: str, purpose: bytes, length_bytes: int) -> bytes:
    from cryptography.hazmat.primitives import hashes  # it comes with the extra `cluster`
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    return HKDF(hashes.SHA256(), length_bytes, salt=b"gpuco lab", info=purpose).derive(token.strip().encode())
