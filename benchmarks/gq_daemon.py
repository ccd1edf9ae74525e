"""gq-local's daemon on gpuco's mock of NVML, so that both read the same cards at the same cost."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import Any

from gq.daemon import main

from gpuco.common.paths import Home
from gpuco.devices.mock.exchange import Exchange
from gpuco.devices.mock.library import MockNvml, NVMLError
from gpuco.devices.mock.node import MockNode
from gpuco.model.config import MockSettings
from gpuco.settings.catalog import Catalog

library: Any = MockNvml(
    MockNode(MockSettings(gpus=int(sys.argv[2])), Catalog(Home()).gpu, time.time, Exchange(Path(sys.argv[1])))
)
library.NVMLError, library.nvmlShutdown = NVMLError, lambda: None
sys.modules["pynvml"] = library
raise SystemExit(main([]))
