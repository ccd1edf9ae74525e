"""Reads GPM's profiler-style counters (Hopper and newer), as the difference between two samples."""

from __future__ import annotations

from typing import Any

from gpuco.devices.calls import Calls
from gpuco.model.gpu import Counters

FUNCTIONAL_UNITS = (4, 5, 11, 12, 13)  # integer, tensor, FP64, FP32, FP16
DRAM_BANDWIDTH = 10
METRICS_VERSION = 1
MIN_GAP_S = 0.11  # real time; NVML wants over 100 ms


class CounterReader:
    def __init__(self, handle: Any, buffers: list[Any]) -> None:
        self._handle = handle
        self._buffers = buffers  # the older sample first
        self._sampled_at: float | None = None
        self._latest: Counters | None = None

    @staticmethod
    def open(call: Calls, handle: Any) -> CounterReader | None:
        support = call("nvmlGpmQueryDeviceSupport", handle)
        if not (support and support.isSupportedDevice):
            return None
        buffers = [call("nvmlGpmSampleAlloc") for _ in range(2)]
        return None if any(buffer is None for buffer in buffers) else CounterReader(handle, buffers)

    def read(self, call: Calls, real_now: float) -> Counters | None:
        if self._sampled_at is not None and 0 <= real_now - self._sampled_at < MIN_GAP_S:
            return self._latest
        self._buffers.reverse()
        had_sample = self._sampled_at is not None
        call("nvmlGpmSampleGet", self._handle, self._buffers[1])
        self._sampled_at = None if call.code else real_now
        self._latest = self._difference(call) if had_sample and not call.code else None
        return self._latest

    def _difference(self, call: Calls) -> Counters | None:
        query = call.library.c_nvmlGpmMetricsGet_t()
        wanted = (*FUNCTIONAL_UNITS, DRAM_BANDWIDTH)
        query.version, query.numMetrics = METRICS_VERSION, len(wanted)
        query.sample1, query.sample2 = self._buffers
        for position, metric_id in enumerate(wanted):
            query.metrics[position].metricId = metric_id
        call("nvmlGpmMetricsGet", query)
        if call.code:
            return None
        metrics = (query.metrics[position] for position in range(len(wanted)))
        values = {metric.metricId: metric.value for metric in metrics if metric.nvmlReturn == 0 and metric.value >= 0}
        dram_pct = values.pop(DRAM_BANDWIDTH, None)
        return Counters(max(values.values()), dram_pct) if values and dram_pct is not None else None
