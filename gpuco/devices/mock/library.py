"""Implements pynvml's calls on a mock node."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from types import SimpleNamespace as Struct
from typing import Any, TypeVar, cast

from gpuco.common.errors import InputError
from gpuco.devices import calls, clock_reasons, gpm, sensors
from gpuco.devices.card_processes import PID_MAX
from gpuco.devices.mock.node import MIG_SLOTS, MockNode, Slot
from gpuco.devices.mock_faults import CardFault
from gpuco.devices.nvml import EXCLUSIVE_PROCESS
from gpuco.model import gpu
from gpuco.model.config import MockProcess, Sensor
from gpuco.model.plain import suggest
from gpuco.sim.physics import RESERVED_MIB, Load, SimCard

MIB = 1 << 20
FOREIGN_PIDS = PID_MAX - 100_000  # from here on, where this machine is unlikely to have any
HUNG_POLL_S = 0.05
SIGNED_INT = 5
FP32 = 12
PCIE_GENERATION, PCIE_LANES = 3, 16
Call = TypeVar("Call", bound=Callable[..., Any])


class NVMLError(Exception):
    def __init__(self, value: int) -> None:
        super().__init__(calls.meaning(value))
        self.value = value


def _device_call(sensor: Sensor | None = None, feature: str = "", with_mig: bool = True) -> Callable[[Call], Call]:
    """Decorate a call so that it first raises the error that this card is configured to give."""

    def decorate(method: Call) -> Call:
        @functools.wraps(method)
        def checked(self: MockNvml, handle: Slot, *arguments: Any) -> Any:
            while handle.index in self.node.hung:
                self._catch_up_after(HUNG_POLL_S)
            with self._lock:
                self.check(method.__name__, handle.index)
                spec = self.node.specs[handle.index]
                features = self.card(handle).profile.features
                lacks = (*spec.lacks, "power_limit") if "unified_memory" in features else spec.lacks  # as GB10 does
                if sensor in lacks or (feature and feature not in features) or (spec.mig_instances and not with_mig):
                    raise NVMLError(calls.NOT_SUPPORTED)
                return method(self, handle, *arguments)

        return cast(Call, checked)

    return decorate


class MockNvml:
    def __init__(self, node: MockNode) -> None:
        self.node = node
        self._lock = threading.Lock()  # NVML is thread-safe
        if unknown := {name for spec in node.specs for name in spec.errors} - {"*", *vars(MockNvml)}:
            name, known = min(unknown), [call for call in vars(MockNvml) if call.startswith("nvml")]
            raise InputError(f"config.toml: mock.cards.errors: the mock has no call {name!r}. {suggest(name, known)}")

    def check(self, call: str, index: int) -> None:
        self.node.catch_up()
        errors = self.node.specs[index].errors
        if index in self.node.lost:
            raise NVMLError(calls.GPU_IS_LOST)
        if code := self.node.driver_error or errors.get(call, errors.get("*")):
            raise NVMLError(code)

    def _catch_up_after(self, seconds: float) -> None:
        time.sleep(seconds)
        with self._lock:
            self.node.catch_up()

    def card(self, handle: Slot) -> SimCard:
        return self.node.physics.cards[handle.index]

    @property
    def simulated_host_use_mib(self) -> int:
        with self._lock:
            return sum(
                load.held_mib for index in range(len(self.node.specs)) for load in self.node.loads_on(Slot(index))
            )

    def nvmlInit(self) -> None:
        if code := self.node.driver_error or self.node.specs[0].errors.get("nvmlInit"):
            raise NVMLError(code)

    def nvmlSystemGetDriverVersion(self) -> str:
        return self.node.settings.driver_version

    def nvmlShutdown(self) -> None:
        """Do nothing, since the mock holds nothing open."""

    def nvmlSystemGetProcessName(self, pid: int) -> str:
        named = (self._named(index) for index in range(len(self.node.specs)))
        if name := next((each[pid].name for each in named if pid in each), None):
            return name
        raise NVMLError(calls.NOT_FOUND)

    def _named(self, index: int) -> dict[int, MockProcess]:
        return {PID_MAX - 100 * index - n: each for n, each in enumerate(self.node.steady_use(index)) if each.name}

    def _pid(self, load: Load) -> int:
        return FOREIGN_PIDS + load.pid % 90_000 if self.node.settings.foreign_pids else load.pid

    def _jobs(self, handle: Slot) -> list[Struct]:
        return [Struct(pid=self._pid(load), usedGpuMemory=load.held_mib * MIB) for load in self.node.loads_on(handle)]

    def nvmlDeviceGetCount(self) -> int:
        return len(self.node.specs)

    def nvmlDeviceGetHandleByIndex(self, index: int) -> Slot:
        with self._lock:
            self.check("nvmlDeviceGetHandleByIndex", index)
        return Slot(index)

    @_device_call()
    def nvmlDeviceGetUUID(self, handle: Slot) -> str:
        return handle.uuid

    @_device_call()
    def nvmlDeviceGetMinorNumber(self, handle: Slot) -> int:
        return handle.index

    @_device_call()
    def nvmlDeviceGetName(self, handle: Slot) -> str:
        return f"{self.card(handle).profile.name}{'' if handle.instance is None else ' MIG'}{gpu.MOCK_MARK}"

    @_device_call()
    def nvmlDeviceGetPciInfo(self, handle: Slot) -> Struct:
        return Struct(domain=0, bus=1 + handle.index, device=0)

    @_device_call()
    def nvmlDeviceGetComputeMode(self, handle: Slot) -> int:
        return EXCLUSIVE_PROCESS if self.node.specs[handle.index].exclusive_process else 0

    @_device_call("topology")
    def nvmlDeviceGetMemoryAffinity(self, handle: Slot, nodeSetSize: int, scope: int) -> list[int]:
        return [1 << handle.index // 4]

    @_device_call("topology")
    def nvmlDeviceGetTopologyCommonAncestor(self, device1: Slot, device2: Slot) -> int:
        """Model a host with two cards per PCIe switch and four per NUMA node."""
        if device1.index // 2 == device2.index // 2:
            return gpu.ONE_SWITCH
        return gpu.NUMA_NODE if device1.index // 4 == device2.index // 4 else gpu.WHOLE_SYSTEM

    @_device_call()
    def nvmlDeviceGetMigMode(self, device: Slot) -> list[int]:
        if not self.node.specs[device.index].mig_instances:
            raise NVMLError(calls.NOT_SUPPORTED)
        return [1, 1]

    @_device_call()
    def nvmlDeviceGetMaxMigDeviceCount(self, device: Slot) -> int:
        return MIG_SLOTS

    @_device_call()
    def nvmlDeviceGetMigDeviceHandleByIndex(self, device: Slot, index: int) -> Slot:
        if index >= self.node.specs[device.index].mig_instances:
            raise NVMLError(calls.NOT_FOUND)
        return Slot(device.index, index)

    @_device_call("temperature")
    def nvmlDeviceGetTemperature(self, handle: Slot, sensor: int) -> int:
        return round(self.card(handle).temperature_c)

    @_device_call("temperature")
    def nvmlDeviceGetTemperatureV(self, handle: Slot, sensor: int) -> int:
        return round(self.card(handle).temperature_c)

    @_device_call("thresholds")
    def nvmlDeviceGetTemperatureThreshold(self, handle: Slot, threshold: int) -> int:
        card = self.card(handle)
        known = {sensors.ACOUSTIC_TARGET: card.throttle_c} if card.throttle_c < card.hard_limit_c else {}
        if "t_limit" not in card.profile.features:
            known |= {sensors.GPU_MAX: card.hard_limit_c, sensors.SLOWDOWN: card.hard_limit_c + 4}
        if threshold not in known:
            raise NVMLError(calls.NOT_SUPPORTED)
        return round(known[threshold])

    @_device_call("thresholds", feature="t_limit")
    def nvmlDeviceGetMarginTemperature(self, handle: Slot) -> int:
        return round(self.card(handle).hard_limit_c) - round(self.card(handle).temperature_c)

    @_device_call("thresholds")
    def nvmlDeviceGetFieldValues(self, handle: Slot, fieldIds: list[int]) -> list[Struct]:
        offsets_c = {193: -5, 194: -2, 196: 0} if "t_limit" in self.card(handle).profile.features else {}
        return [
            Struct(
                fieldId=field,
                nvmlReturn=0 if field in offsets_c else calls.NOT_SUPPORTED,
                valueType=SIGNED_INT,
                value=Struct(siVal=offsets_c.get(field, 0)),
            )
            for field in fieldIds
        ]

    @_device_call("power")
    def nvmlDeviceGetPowerUsage(self, handle: Slot) -> int:
        return round(self.card(handle).power_w * 1000)

    @_device_call("power_limit")
    def nvmlDeviceGetEnforcedPowerLimit(self, handle: Slot) -> int:
        return round(self.card(handle).power_limit_w * 1000)

    @_device_call("power_limit")
    def nvmlDeviceGetPowerManagementLimit(self, handle: Slot) -> int:
        return round(self.card(handle).power_limit_w * 1000)

    @_device_call("power_limit")
    def nvmlDeviceGetPowerManagementLimitConstraints(self, handle: Slot) -> list[int]:
        return [round(self.card(handle).least_limit_w * 1000), round(self.card(handle).rated_w * 1000)]

    @_device_call("power_limit")
    def nvmlDeviceSetPowerManagementLimit(self, handle: Slot, limit: int) -> None:
        if not self.node.settings.may_set_power_limit:
            raise NVMLError(calls.NO_PERMISSION)
        if not self.card(handle).least_limit_w <= limit / 1000 <= self.card(handle).rated_w:
            raise NVMLError(calls.INVALID_ARGUMENT)
        self.node.set_power_limit(handle.index, limit / 1000)

    @_device_call()
    def nvmlDeviceGetPersistenceMode(self, handle: Slot) -> int:
        return int(self.node.settings.persistence_mode)

    @_device_call("clock")
    def nvmlDeviceGetClockInfo(self, handle: Slot, type: int) -> int:
        return round(self.card(handle).clock * self.card(handle).loaded_clock_mhz)

    @_device_call("clock")
    def nvmlDeviceGetMaxClockInfo(self, handle: Slot, type: int) -> int:
        return round(self.card(handle).max_clock_mhz)

    @_device_call("clock")
    def nvmlDeviceSetGpuLockedClocks(self, handle: Slot, minGpuClockMHz: int, maxGpuClockMHz: int) -> None:
        if not self.node.settings.may_set_power_limit:
            raise NVMLError(calls.NO_PERMISSION)
        self.node.lock_clock(handle.index, maxGpuClockMHz)

    @_device_call("clock")
    def nvmlDeviceResetGpuLockedClocks(self, handle: Slot) -> None:
        if not self.node.settings.may_set_power_limit:
            raise NVMLError(calls.NO_PERMISSION)
        self.node.lock_clock(handle.index, 0)

    @_device_call("clock_reasons")
    def nvmlDeviceGetCurrentClocksEventReasons(self, handle: Slot) -> int:
        is_braked = self.node.has_fault(CardFault.BRAKE, handle.index)
        limit: gpu.ClockLimit | None = "power_brake" if is_braked else self.card(handle).clock_limit
        setting = clock_reasons.CLOCKS_SETTING if self.card(handle).locked_mhz else 0
        return setting | (clock_reasons.BITS[limit][0] if limit else 0)

    @_device_call("fan", feature="fan")
    def nvmlDeviceGetFanSpeed(self, handle: Slot) -> int:
        if handle.index in self.node.stopped_fans:
            return 0
        return round(min(100, max(30, self.card(handle).temperature_c - 15)))

    @_device_call("utilization", with_mig=False)
    def nvmlDeviceGetUtilizationRates(self, handle: Slot) -> Struct:
        loads = self.node.loads_on(handle)
        steady = sum(each.utilization_pct for each in self.node.steady_use(handle.index)) / 100
        return Struct(
            gpu=_percent(steady + sum(load.utilization for load in loads)), memory=_percent(sum(map(_traffic, loads)))
        )

    @_device_call("memory")
    def nvmlDeviceGetMemoryInfo(self, handle: Slot, version: int | None = None) -> Struct:
        total_mib = self.card(handle).memory_mib
        if "unified_memory" in self.card(handle).profile.features:
            raise NVMLError(calls.NOT_SUPPORTED)
        total, reserved = total_mib * MIB, RESERVED_MIB * MIB
        if handle.instance is not None:
            total, reserved = total // self.node.specs[handle.index].mig_instances, 0
        steady_mib = sum(each.used_mib for each in self.node.steady_use(handle.index))
        used = min(total - reserved, (steady_mib + sum(load.held_mib for load in self.node.loads_on(handle))) * MIB)
        free = total - reserved - used
        if version:
            return Struct(total=total, free=free, used=used, reserved=reserved)
        return Struct(total=total, free=free, used=used + reserved)

    @_device_call("processes")
    def nvmlDeviceGetComputeRunningProcesses(self, handle: Slot) -> list[Struct]:
        named = [Struct(pid=pid, usedGpuMemory=each.used_mib * MIB) for pid, each in self._named(handle.index).items()]
        return named if self.node.settings.mps else named + self._jobs(handle)

    @_device_call("processes")
    def nvmlDeviceGetGraphicsRunningProcesses(self, handle: Slot) -> list[Struct]:
        named = self._named(handle.index).items()
        return [Struct(pid=pid, usedGpuMemory=each.used_mib * MIB) for pid, each in named if each.draws]

    @_device_call("processes")
    def nvmlDeviceGetMPSComputeRunningProcesses(self, handle: Slot) -> list[Struct]:
        return self._jobs(handle) if self.node.settings.mps else []

    @_device_call("process_utilization", with_mig=False)
    def nvmlDeviceGetProcessUtilization(self, handle: Slot, timeStamp: int) -> list[Struct]:
        named, loads = self._named(handle.index), self.node.loads_on(handle)
        shares = {pid: each.utilization_pct / 100 for pid, each in named.items()}
        if self.node.settings.mps:
            shares[min(named)] = sum(load.utilization for load in loads)  # the server's
        else:
            shares |= {self._pid(load): load.utilization for load in loads}
        if not any(shares.values()):
            raise NVMLError(calls.NOT_FOUND)
        return [Struct(pid=pid, smUtil=_percent(share)) for pid, share in shares.items() if share]

    @_device_call()
    def nvmlDeviceGetMaxPcieLinkGeneration(self, handle: Slot) -> int:
        return PCIE_GENERATION

    @_device_call()
    def nvmlDeviceGetMaxPcieLinkWidth(self, handle: Slot) -> int:
        return PCIE_LANES

    @_device_call()
    def nvmlDeviceGetCurrPcieLinkGeneration(self, handle: Slot) -> int:
        return PCIE_GENERATION if self.node.loads_on(handle) or self.node.steady_use(handle.index) else 1

    @_device_call()
    def nvmlDeviceGetCurrPcieLinkWidth(self, handle: Slot) -> int:
        return PCIE_LANES // 4 if self.node.has_fault(CardFault.NARROW_LINK, handle.index) else PCIE_LANES

    @_device_call()
    def nvmlDeviceGetTotalEccErrors(self, handle: Slot, errorType: int, counterType: int) -> int:
        return int(self.node.has_fault(CardFault.ECC, handle.index))

    @_device_call(with_mig=False)
    def nvmlDeviceGetRemappedRows(self, device: Slot) -> tuple[int, int, int, int]:
        pending = int(self.node.has_fault(CardFault.REMAP, device.index))
        return 0, pending, pending, 0

    def nvmlEventSetCreate(self) -> Struct:
        return Struct(index=None)

    @_device_call()
    def nvmlDeviceRegisterEvents(self, handle: Slot, eventTypes: int, eventSet: Struct) -> None:
        eventSet.index = handle.index

    def nvmlEventSetWait_v2(self, eventSet: Struct, timeoutms: int) -> Struct:
        with self._lock:
            if xid := self.node.take_xid(eventSet.index):
                return Struct(eventData=xid)
        raise NVMLError(calls.TIMEOUT)

    @_device_call("counters")
    def nvmlGpmQueryDeviceSupport(self, device: Slot) -> Struct:
        return Struct(isSupportedDevice=int("gpm" in self.card(device).profile.features))

    def nvmlGpmSampleAlloc(self) -> Struct:
        return Struct(percentages={})

    @_device_call("counters", feature="gpm")
    def nvmlGpmSampleGet(self, device: Slot, gpmSample: Struct) -> Struct:
        loads = self.node.loads_on(device)
        gpmSample.percentages = dict.fromkeys(gpm.FUNCTIONAL_UNITS, 0.0) | {
            FP32: sum(10 * load.utilization * (load.workload.functional_unit_level or 0) for load in loads),
            gpm.DRAM_BANDWIDTH: sum(10 * load.utilization * (load.workload.dram_level or 0) for load in loads),
        }
        return gpmSample

    def c_nvmlGpmMetricsGet_t(self) -> Struct:
        return Struct(metrics=[Struct(metricId=0, nvmlReturn=0, value=0.0) for _ in range(16)])

    def nvmlGpmMetricsGet(self, metricsGet: Struct) -> Struct:
        for metric in metricsGet.metrics[: metricsGet.numMetrics]:
            metric.value = metricsGet.sample2.percentages.get(metric.metricId, 0.0)
            metric.nvmlReturn = 0 if metric.metricId in metricsGet.sample2.percentages else calls.NOT_SUPPORTED
        return metricsGet


def _traffic(load: Load) -> float:
    return load.utilization * load.workload.memory_utilization


def _percent(share: float) -> int:
    return min(100, round(100 * share))
