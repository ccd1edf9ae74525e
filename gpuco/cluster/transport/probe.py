"""Prints whether Ray's head at an address lets this process in: ok, refused or unreachable."""

from __future__ import annotations

import sys
from typing import Any

from ray import _raylet  # the public way in, ray.init, needs a node here and takes many seconds
from ray.exceptions import AuthenticationError

raylet: Any = _raylet
try:
    raylet.GcsClient(address=sys.argv[1]).get_all_node_info(timeout=10)
    print("ok")
except AuthenticationError:
    print("refused")
except Exception:
    print("unreachable")
