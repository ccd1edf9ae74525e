"""Finds where a program picks cards by itself, in place of those that its job is given.

It reads the command, its shell scripts, and the top level of its Python script. It does not read other Python code,
Makefiles or compose files. A job that picks a card there gets a warning once NVML shows it on that card.
"""

from __future__ import annotations

import re

from gpuco.client.programs.containers import CDI_DEVICE, IN_CONTAINERS, ContainerRun
from gpuco.client.programs.launchers import Launcher, accelerate_config, is_within_reach
from gpuco.client.programs.variables import VISIBLE, is_known, reads_own_cards
from gpuco.client.programs.wrappers import is_assignment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from gpuco.client.programs.files import Files
    from gpuco.client.programs.walk import Call, Walk

ANY = ["all"]
VISIBLE_NAMES = (VISIBLE, f"APPTAINERENV_{VISIBLE}", f"SINGULARITYENV_{VISIBLE}")
NO_CARDS = ("", "-1", "none", "void", "nodevfiles", "cpu")
USE_NO_CARD = ("gpuco", "exit", "return", "rm", "sbatch", "echo", "printf", "printenv", "nvidia-smi", "ssh")
SHOWN_LENGTH = 100
DROP_IT = "Drop it: gpuco sets that variable to the job's cards. Ask for a number with --gpus, or for these with --on."
IN_A_CONTAINER = (
    "Submit the engine's `run` itself, without a shell, and gpuco narrows it. Or write "
    '--gpus "\\"device=$GPUCO_GPU_UUIDS\\"", or for podman --device nvidia.com/gpu=$GPUCO_GPU_UUIDS.'
)


def choices_of(call: Call, walk: Walk, files: Files) -> Iterator[dict[str, Any]]:
    """Yield the choices that this call makes, each with the error for a job that does not have those cards."""
    if call.is_fallback or call.name in USE_NO_CARD:
        return
    # A script may tidy up at its end, so that counts only once a program follows.
    is_unset = dict(call.settings).get(VISIBLE, None if call.variables.has_unset_cards else "") is None
    if is_unset and call.words and not walk.has_read_own_cards:
        yield _choice(call, f"unset {VISIBLE}; {call.name}", DROP_IT, ANY)
    given_to_make = [word.partition("=")[::2] for word in call.words if call.name == "make" and is_assignment(word)]
    for name, value in (*call.settings, *given_to_make):
        if value is not None and name in VISIBLE_NAMES and (cards := _cards(value, walk)):
            yield _choice(call, f"{name}={value}", DROP_IT, cards)
    yield from _of_python_script(call, walk, files)
    if launcher := Launcher.parse(call.words):
        yield from _of_deepspeed(launcher, call, walk) if launcher.name == "deepspeed" else ()
        yield from _of_accelerate(launcher, call, walk, files) if launcher.name == "accelerate" else ()
    elif call.is_in_shell and (
        run := ContainerRun.parse(call.words, ("run", "create"))
    ):  # gpuco itself narrows any other
        yield from _of_container(run, call, walk)


def _cards(value: str, walk: Walk) -> list[str]:
    """Return the cards that a value names, or none if it names no card or is made from the job's own."""
    if not is_known(value):
        return [] if reads_own_cards(value) or walk.has_read_own_cards else ANY
    if value.strip().lower() in NO_CARDS:
        return []
    cards = [card.strip() for card in value.strip(",").split(",")]
    return cards if all(re.fullmatch(r"[0-9]{1,4}|(?:GPU|MIG)-[\w/-]+", card) for card in cards) else ANY


def _of_python_script(call: Call, walk: Walk, files: Files) -> Iterator[dict[str, Any]]:
    path, text = files.python_script(call.words, call.directory)
    if VISIBLE in text:
        from gpuco.client.programs.python_script import assigned_cards

        value, line = assigned_cards(text) or ("", 0)
        if cards := _cards(value, walk):
            yield _choice(call, f"os.environ[{VISIBLE!r}] = {value!r}", DROP_IT, cards, place=f"line {line} of {path}")


def _of_deepspeed(launcher: Launcher, call: Call, walk: Walk) -> Iterator[dict[str, Any]]:
    remedy = "Drop it: DeepSpeed then takes the job's cards. Ask for a number with --gpus, or for these with --on."
    if included := launcher.value_of("include"):
        if cards := _cards(included.partition(":")[2] or ("all" if is_known(included) else included), walk):
            yield _choice(call, f"deepspeed --include {included}", remedy, cards)
    elif excluded := launcher.value_of("exclude"):
        yield _choice(call, f"deepspeed --exclude {excluded}", remedy, ANY)
    elif launcher.spans_nodes(call.directory) and (hosts := launcher.value_of("hostfile")):
        remedy = "Drop it, or take whole nodes with --gpus. For several nodes, use --nodes and torchrun."
        yield _choice(call, f"deepspeed --hostfile {hosts}", remedy, ANY)
    elif (count := launcher.value_of("num_gpus")) not in (None, "-1", "0"):
        number, typed = int(count) if re.fullmatch("[0-9]{1,3}", count or "") else 0, f"deepspeed --num_gpus {count}"
        if not is_within_reach(call, walk.changes_path):
            yield _choice(call, typed, remedy, list(map(str, range(number))) or ANY)
        elif number:
            problem = f"{_subject(call.place, typed)} needs more cards than the job asks for. Give --gpus {number}."
            yield {"choice": {"count": number}, "problem": problem}


def _of_accelerate(launcher: Launcher, call: Call, walk: Walk, files: Files) -> Iterator[dict[str, Any]]:
    if (value := launcher.value_of("gpu_ids")) is not None:
        typed, remedy = f"accelerate launch --gpu_ids {value}", "Write --gpu_ids all"
    else:
        path, config = accelerate_config(launcher, call, files)
        value = config.get("gpu_ids", "all")
        typed, remedy = f"gpu_ids: {value}", f"Set it to `all` in {path}, or give accelerate --gpu_ids all"
    if value != "all" and (cards := _cards(value, walk)):
        yield _choice(call, typed, f"{remedy}, which means the job's cards.", cards)


def _of_container(run: ContainerRun, call: Call, walk: Walk) -> Iterator[dict[str, Any]]:
    values = dict(call.settings)
    for option in run.options:
        for name in (name for name in (VISIBLE, IN_CONTAINERS) if option.sets(name)):
            _, equals, value = (option.value or "").partition("=")
            values[f"-e {name}"] = value if equals else values.get(name) or f"${VISIBLE}"
    if (inside := values.get(f"-e {VISIBLE}")) is not None and not _cards(inside, walk):
        return
    named = [(f"--gpus {gpus}", _listed_in(gpus)) for gpus in [run.value_of("--gpus")] if gpus not in (None, "0")]
    for option in run.options:
        if option.is_cdi_device or option.is_device_file:
            card = (option.value or "").removeprefix(CDI_DEVICE)
            named.append((f"--device {option.value}", card if option.is_cdi_device or "$" in card else "all"))
    if not named and (listed := values.get(f"-e {IN_CONTAINERS}")) is not None:
        named.append((f"-e {IN_CONTAINERS}={listed}", listed))
    elif not named and (run.value_of("--runtime") == "nvidia" or run.engine_name == "nvidia-docker"):
        named.append(("--runtime nvidia", values.get("NV_GPU") or "all"))  # as NVIDIA's images ask
    for typed, value in [*named, *([("--privileged", "all")] if named and run.has("--privileged") else [])]:
        if cards := _cards(value, walk):
            yield _choice(call, f"{run.engine_name} run {typed}", IN_A_CONTAINER, cards, in_container=True)


def _listed_in(gpus: str | None) -> str:
    """Return the cards in a value of --gpus. A count takes the first ones, whichever the job has."""
    if listed := re.search(r'device=(.*?)"?(?:,"?(?:capabilities|driver|options)=.*)?$', gpus or ""):
        return listed[1]
    return "all" if is_known(gpus or "") else gpus or ""


def _choice(
    call: Call, typed: str, remedy: str, cards: list[str], in_container: bool = False, place: str = ""
) -> dict[str, Any]:
    problem = f"{_subject(place or call.place, typed)} picks cards by itself, which may be another job's. {remedy}"
    return {"choice": {"cards": cards, "in_container": in_container}, "problem": problem}


def _subject(place: str, typed: str) -> str:
    return f"`{typed[:SHOWN_LENGTH]}`" + (f" ({place})" if place else "")
