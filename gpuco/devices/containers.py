"""Narrows the GPUs of a `docker run`, `podman run` or `nerdctl run` to those of its job."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpuco.client.programs.containers import CDI_DEVICE, IN_CONTAINERS, ContainerRun, Option
from gpuco.client.programs.variables import VISIBLE

TERMINAL = ("-t", "--tty")


def asks_for_gpus(run: ContainerRun) -> bool:
    indirect = ("--runtime", "--privileged", "--env-host", "--env-file")
    return run.engine_name == "nvidia-docker" or any(
        _selects_gpus(each) or each.is_device_file or each.name in indirect for each in run.options
    )


def kept_options(run: ContainerRun, has_terminal: bool) -> list[str]:
    """Return the options that stay. Without a terminal Docker refuses -it, and with -t it may pass on no signal."""
    drops_terminal = run.has(*TERMINAL) and not has_terminal
    kept = (each for each in run.options if not (_selects_gpus(each) or (drops_terminal and each.name in TERMINAL)))
    return ["--env=PYTHONUNBUFFERED=1"] * drops_terminal + [word for each in kept for word in each.words]


def card_options(run: ContainerRun, uuids: Sequence[str], on_host: str) -> list[str]:
    """Return the options that give it these cards. `on_host` is the job's own CUDA_VISIBLE_DEVICES."""
    listed, gpus = ",".join(uuids), run.value_of("--gpus")
    may_set_anything = run.value_of("--env-file") is not None or run.has("--env-host")
    # NVIDIA's images set it to all, which counts where NVIDIA's runtime is the default.
    by_variable = [f"--env={IN_CONTAINERS}={listed or 'void'}"]
    if any(each.is_cdi_device for each in run.options) or (run.engine_name == "podman" and gpus is not None):
        added = [f"--device={CDI_DEVICE}{uuid}" for uuid in uuids]
    elif gpus is not None and uuids:
        capabilities = re.findall(r'"capabilities=[^"]*"|capabilities=\w+', gpus)
        added = ["--gpus", ",".join((f'"device={listed}"', *capabilities)), *by_variable * may_set_anything]
    else:
        added = by_variable
    if any(each.value == f"{VISIBLE}=" and each.sets(VISIBLE) for each in run.options):
        return [*added, f"--env={VISIBLE}="]
    if run.has("--privileged"):  # it sees all cards, as the host does
        return [*added, f"--env={VISIBLE}={on_host}", "--env=CUDA_DEVICE_ORDER=PCI_BUS_ID"]
    if any(each.is_device_file for each in run.options):  # it sees some, so only a UUID is sure
        return [*added, f"--env={VISIBLE}={listed}"]
    if may_set_anything or any(each.sets(VISIBLE) for each in run.options):
        return [*added, f"--env={VISIBLE}={','.join(map(str, range(len(uuids))))}"]
    return added


def _selects_gpus(option: Option) -> bool:
    return option.name == "--gpus" or option.is_cdi_device or option.sets(IN_CONTAINERS) or option.sets(VISIBLE)
