"""Opens the adapter on the backend that was asked for. The mock is never chosen silently."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from gpuco.devices.nvml import Adapter
from gpuco.model.config import Config
from gpuco.model.gpu import GpuInfo, GpuSample
from gpuco.settings.catalog import Catalog


class Cards(Protocol):
    def discover(self) -> tuple[GpuInfo, ...]: ...

    def read(self, uuid: str, at: float) -> GpuSample: ...


def open_adapter(config: Config, catalog: Catalog, clock: Callable[[], float]) -> Adapter:
    profiles = list(catalog.gpus().values())
    if config.backend == "mock":
        from gpuco.devices.mock.exchange import Exchange
        from gpuco.devices.mock.library import MockNvml
        from gpuco.devices.mock.node import MockNode

        return Adapter(MockNvml(MockNode(config.mock, catalog.gpu, clock, Exchange(Path(catalog.home.mock)))), profiles)
    import pynvml

    return Adapter(pynvml, profiles)
