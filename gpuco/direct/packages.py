"""Finds `cryptography` for a Python that was started without its site-packages, as those in a job are."""

from __future__ import annotations

import importlib.util
import site
import sys


def require_cryptography() -> None:
    """Make it importable, or raise ValueError with the remedy."""
    if sys.flags.no_site and not importlib.util.find_spec("cryptography"):
        site.main()
        sys.path.append(site.getusersitepackages())
    if not importlib.util.find_spec("cryptography"):
        from gpuco.client.extras import remedy_for

        raise ValueError(f"this node's gpuco lacks cryptography, of the extra `cluster`. {remedy_for('cluster')}")
