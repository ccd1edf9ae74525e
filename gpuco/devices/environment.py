"""The variables through which CUDA, container runtimes and frameworks learn which cards a job has, and how much."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gpuco.client.programs.containers import IN_CONTAINERS
from gpuco.client.programs.variables import VISIBLE
from gpuco.model.gpu import GpuInfo
from gpuco.model.job import Request

OWN_UUIDS, OWN_LIMITS = "GPUCO_GPU_UUIDS", "GPUCO_LIMIT_VARIABLES"
OWN_NUMBERS = "GPUCO_GPU_NUMBERS"  # set where CUDA's numbers are the job's own, and not those of the node
APPTAINERS = {"apptainer", "singularity"}
JAX_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION"
JAX_SETTINGS = {JAX_FRACTION, "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_PYTHON_CLIENT_ALLOCATOR"}
SHARED_DEVICES = (
    *("/dev/nvidiactl", "/dev/nvidia-modeset", "char-nvidia-uvm", "char-nvidia-nvswitch", "char-nvidia-nvlink"),
    *("char-nvidia-fs", "/dev/gdrdrv", "/dev/dxg", "char-infiniband_verbs", "/dev/infiniband/rdma_cm"),
)
CONTEXT_MIB, MAX_CONTEXT_SHARE = 512, 0.15  # JAX's pool does not include its context


def with_cards(
    submitted: Mapping[str, str],
    request: Request,
    programs: Iterable[str],
    given: Sequence[GpuInfo],
    by_uuid: bool,
    mps: bool,
) -> dict[str, str]:
    """Return the job's environment with its cards and its limits. `programs` are the words of its command.

    - `CUDA_VISIBLE_DEVICES`: Its cards, as nvidia-smi's indices. It is empty for a job with no card. It has UUIDs under
      MIG or MPS, or if an earlier card is lost, since CUDA's indices would then differ. `gpus.visible_as` can ask for
      UUIDs too. With `jobs.enforce` it is `0,1,…`, since the job sees only its own cards.
    - `CUDA_DEVICE_ORDER`: `PCI_BUS_ID`, so that CUDA numbers the cards as nvidia-smi does.
    - `GPUCO_GPU_UUIDS`: The UUIDs of its cards, with commas between them.
    - `NVIDIA_VISIBLE_DEVICES`: The same UUIDs, if you had it set or if the command runs Apptainer.
    - `APPTAINERENV_*`, `SINGULARITYENV_*`: The two variables of CUDA again, if the command runs that program.
    """
    inherited = {OWN_LIMITS, OWN_NUMBERS, *submitted.get(OWN_LIMITS, "").split()}  # from a job that submitted this one
    own = {name: value for name, value in submitted.items() if name not in inherited}
    uuids = ",".join(info.uuid for info in given)
    cards = {VISIBLE: uuids if by_uuid else ",".join(str(info.index) for info in given)}
    cards["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    if own.get(IN_CONTAINERS, "void") != "void":
        own[IN_CONTAINERS] = uuids or "none"
    for engine in APPTAINERS.intersection(word.rpartition("/")[2] for word in programs):  # these outlast --cleanenv
        own |= {f"{engine.upper()}ENV_{name}": value for name, value in cards.items()}
        own[IN_CONTAINERS] = uuids or "none"
    limits = _limits(own, request, given[0], mps) if given else {}
    return own | cards | limits | {OWN_UUIDS: uuids} | ({OWN_LIMITS: " ".join(limits)} if limits else {})


def numbered_from_zero(environment: Mapping[str, str], count: int) -> dict[str, str]:
    """Return the variables that change for a job that can open only its own cards."""
    numbers = ",".join(map(str, range(count)))
    return dict.fromkeys((*names_of_visible(environment), OWN_NUMBERS), numbers)


def names_of_visible(environment: Mapping[str, str]) -> list[str]:
    """Return the variables that become CUDA_VISIBLE_DEVICES, in Apptainer too."""
    return [VISIBLE, *(name for engine in APPTAINERS if (name := f"{engine.upper()}ENV_{VISIBLE}") in environment)]


def visible_cards(environment: Mapping[str, str], gpus: Sequence[GpuInfo]) -> list[GpuInfo] | None:
    """Return the cards that the submitter has chosen. Return None if there is no choice, or only a job's own cards."""
    if not (value := environment.get(VISIBLE, "").strip()) or OWN_NUMBERS in environment:
        return None
    chosen: list[GpuInfo] = []
    for word in (word.strip() for word in value.split(",")):
        found = [info for info in gpus if word == str(info.index) or (word[4:] and info.uuid.startswith(word))]
        if len(found) != 1:  # for CUDA too, that ends the list
            break
        chosen += (info for info in found if info not in chosen)
    is_inherited = chosen and {info.uuid for info in chosen} <= set(environment.get(OWN_UUIDS, "").split(","))
    return None if is_inherited else chosen


def _limits(own: Mapping[str, str], request: Request, card: GpuInfo, mps: bool) -> dict[str, str]:
    """Return the variables that keep frameworks within the job's share of its card. vLLM has none.

    - `XLA_PYTHON_CLIENT_MEM_FRACTION`: With a fraction of a card or `--vram`: that share, less room for the context.
      Your own memory settings for JAX win.
    - `TF_FORCE_GPU_ALLOW_GROWTH`: With the same options: `true`, unless you set it.
    - `CUDA_MPS_PINNED_DEVICE_MEM_LIMIT`, `CUDA_MPS_ACTIVE_THREAD_PERCENTAGE`: Under MPS: the memory and the fraction
      that it asked for.
    """
    limits, capacity_mib = {}, card.capacity_mib or 0
    limit_mib = request.vram_mib or (request.fraction or 0) * capacity_mib
    if mps and request.fraction:
        limits["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = str(max(1, round(100 * request.fraction)))
    if mps and limit_mib:
        limits["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = f"0={int(limit_mib)}M"
    if limit_mib and capacity_mib and not JAX_SETTINGS & own.keys():
        pool_mib = limit_mib - min(CONTEXT_MIB, MAX_CONTEXT_SHARE * limit_mib)
        limits[JAX_FRACTION] = f"{max(0.001, pool_mib / capacity_mib):.3f}"
    if limit_mib and "TF_FORCE_GPU_ALLOW_GROWTH" not in own:
        limits["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    return limits


def device_rules(given: Sequence[GpuInfo]) -> list[str]:
    """Return the devices that CUDA and NCCL open on these cards, as systemd's DeviceAllow takes them."""
    own = [info.device_file for info in given if info.device_file]
    return [*own, *SHARED_DEVICES, *(["char-nvidia-caps"] if any(info.mig_parent for info in given) else [])]
