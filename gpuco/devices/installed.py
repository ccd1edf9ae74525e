"""Detects that the driver's libraries have been upgraded on disk.

The loaded library keeps working, so NVML reports nothing. But every new job would load the new libraries,
which the old kernel module refuses.
"""

from __future__ import annotations

import os
import re
from pathlib import Path


class InstalledLibrary:
    def __init__(self, maps: Path = Path("/proc/self/maps")) -> None:
        found = re.search(r"(/.*/)(libnvidia-ml\.so\.\d+\.[\d.]+)$", maps.read_text(errors="replace"), re.MULTILINE)
        self._link: str | None = f"{found[1]}libnvidia-ml.so.1" if found else None
        self._loaded = found[2] if found else ""
        if self.was_replaced():  # already at the start, as when a container runtime has mounted the library
            self._link = None

    def was_replaced(self) -> bool:
        if self._link is None or not os.path.islink(self._link):
            return False
        return os.path.basename(os.path.realpath(self._link)) != self._loaded
