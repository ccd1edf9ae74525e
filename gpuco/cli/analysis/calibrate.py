"""Fit a thermal model, a fast die and a slow heat sink, to each card in an nvidia-smi log.

Every third block of 15 s is held out of the fit, to measure its error. Start recording on an idle card,
run a few minutes of load, and let the card cool.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
from typing import TYPE_CHECKING

import tomli_w

from gpuco.cli import output
from gpuco.cli.log_options import add_log_options, analyse_log
from gpuco.cli.parser import Parser
from gpuco.cli.table import print_facts
from gpuco.common.errors import GpucoError, InputError
from gpuco.common.paths import Home
from gpuco.common.units import duration_text
from gpuco.model.plain import to_plain

if TYPE_CHECKING:
    from gpuco.cli.analysis.calibrate_json import CardFit, Fits
    from gpuco.recordings.calibration import Calibration

EXAMPLES = """
gpuco calibrate gpu.csv
gpuco calibrate gpu.csv --save
gpuco calibrate gpu.csv --power-limit 250 --save workstation
"""


def configure(parser: Parser) -> None:
    parser.add_argument("log", metavar="LOG", help="a log, or - for standard input")
    parser.add_argument(
        "--save",
        nargs="?",
        const="",
        metavar="NAME",
        help="store each fit as a GPU profile, for the agent and the mock",
    )
    add_log_options(parser)
    parser.add_json()


def run(options: argparse.Namespace) -> None:
    from gpuco.learn.thermal_fit import TooLittleVariationError
    from gpuco.recordings.calibration import calibrate

    if options.save and not re.fullmatch(r"\w[\w-]{0,60}", options.save):
        raise InputError(f"--save: {options.save!r} is not a valid profile name. Use letters, digits, - and _.")
    cards = analyse_log(options.log, options)
    fitted: dict[int, Calibration] = {}
    results: dict[int, CardFit] = {}
    for card in cards:
        index = card.trace.index
        results[index] = {
            "index": index,
            "name": card.trace.name,
            "holdout_rmse_c": None,
            "block_rmse_c": None,
            "model": None,
            "problem": None,
        }
        try:
            fitted[index] = calibrate(card)
            _add_fit(results[index], fitted[index])
        except TooLittleVariationError as error:
            results[index]["problem"] = str(error)
    if options.save is not None:
        for index, calibration in fitted.items():
            _save(results[index], calibration, options.save, numbered=len(fitted) > 1)
    if options.json:
        fits: Fits = {"gpus": list(results.values()), "warnings": cards[0].recording.warnings}
        output.print_json(fits)
    else:
        for result in results.values():
            _print(result)
        output.notes(cards[0].recording.warnings)
    if options.save is not None and not fitted:
        raise GpucoError("No card could be fitted, so nothing was saved. `gpuco calibrate --help` says what to record.")


def _add_fit(result: CardFit, calibration: Calibration) -> None:
    fit = calibration.fit
    result |= {
        "holdout_rmse_c": None if calibration.holdout_rmse_c is None else round(calibration.holdout_rmse_c, 3),
        "block_rmse_c": round(fit.block_rmse_c, 3),
        "fit_rmse_c": round(fit.fit_rmse_c, 3),
        "model": fit.model,
        "fan_gain": fit.fan_gain,
        "trusted": fit.is_trusted,
        "load_w": round(calibration.load_w, 1),
        "steady_c": round(calibration.steady_c, 1),
        "throttle_c": calibration.throttle_c,
        "sustainable_w": _rounded(calibration.sustainable_w),
        "time_to_throttle_s": _rounded(calibration.time_to_throttle_s),
        "cooling_c": [round(celsius, 1) for celsius in calibration.cooling_c],
        "time_to_cool_s": _rounded(calibration.time_to_cool_s),
        "cooling_doubt": fit.cooling_doubt,
    }


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 1)


def _save(result: CardFit, calibration: Calibration, name: str, numbered: bool) -> None:
    trace = calibration.card.trace
    model = re.sub(r"[^a-z0-9]+", "-", (trace.name or "card").lower().removeprefix("nvidia ")).strip("-")[:40]
    suffix = f"-{trace.index}" if numbered or not name else ""
    name = (name or f"my-{model}") + suffix
    profile = calibration.as_profile(name)
    if not calibration.fit.is_trusted:
        profile = dataclasses.replace(profile, calibrated=False)
    path = os.path.join(Home().profiles, "gpus", f"{name}.toml")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if os.path.exists(path):
            os.replace(path, f"{path}.old")
    except OSError as error:
        raise GpucoError(f"Cannot write {path}: {error.strerror}. Check the folder's permissions.") from None
    output.write_file(path, tomli_w.dumps(to_plain(profile)).encode(errors="replace"))
    result |= {"profile": name, "path": path, "matches_by_itself": bool(profile.matches or profile.uuid)}


def _print(result: CardFit) -> None:
    title = f"GPU {result['index']}" + (f": {result['name']}" if result["name"] else "")
    if not (model := result["model"]):
        output.say(f"{title}: no fit, because {result['problem']}.")
        return
    hot_c, cool_c = result["cooling_c"]
    settles = f"settles at {result['steady_c']:.0f} °C"
    if result["throttle_c"] is None:
        heating = f"unknown, as gpuco knows only how NVIDIA's cards throttle; it {settles}"
    elif result["time_to_throttle_s"] is None:
        heating = f"never reaches {result['throttle_c']:.0f} °C, and {settles}"
    else:
        heating = f"{duration_text(result['time_to_throttle_s'])} from idle to {result['throttle_c']:.0f} °C"
    cooling = f"cannot be predicted: {result['cooling_doubt']}"
    if result["time_to_cool_s"] is not None:
        cooling = f"{duration_text(result['time_to_cool_s'])} from {hot_c:.0f} to {cool_c:.0f} °C"
    error = f"{result['block_rmse_c']:.2f} °C RMS on held-out blocks"
    if result["holdout_rmse_c"] is not None:
        error += f", and {result['holdout_rmse_c']:.2f} °C on the second half when fitted on the first"
    if not result["trusted"]:
        error += "; the fit is poor or implausible, so the figures below are unreliable"
    fan = "its logged speed was used; the other figures assume its speed under load"
    print_facts(
        title,
        [
            ("error", error),
            ("ambient", f"{model.ambient_c:.1f} °C"),
            ("die", f"{model.die_c_per_w:.3f} °C/W, time constant {model.die_tau_s:.1f} s"),
            ("heat sink", f"{model.sink_c_per_w:.3f} °C/W, time constant {model.sink_tau_s:.0f} s"),
            ("fan", None if result["fan_gain"] is None else fan),
            ("time to throttle", f"at {result['load_w']:.0f} W: {heating}"),
            ("can sustain", None if result["sustainable_w"] is None else f"{result['sustainable_w']:.0f} W"),
            ("time to cool", cooling),
            ("saved as", _saved_text(result) if "profile" in result else None),
        ],
    )
    output.say("")


def _saved_text(result: CardFit) -> str:
    name = result["profile"]
    if not result["trusted"]:
        return f"{name}, for the mock only; the agent does not use a poor fit"
    if result["matches_by_itself"]:
        return f"{name}; the agent uses it from its next start"
    setting = f'profiles = {{ {result["index"]} = "{name}" }}'
    return f"{name}; the log has no card name, so put {setting} under [gpus] in config.toml"
