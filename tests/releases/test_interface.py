"""Every released command, flag, JSON key and Python call still works."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.live import GPUCO, Live
from tests.support.releases import RELEASES

FIXTURES = Path(__file__).parents[2] / "fixtures"
# It reads only the help, so that it works on any release.
LIST_OPTIONS = r"""
import contextlib, io, json, re
from gpuco.cli.main import main

def help_of(*words, flag="--help"):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as text, contextlib.suppress(SystemExit):
        main([*words, flag])
    text = text.detach().getvalue().decode()
    is_short = "--help-all" in text and flag == "--help"
    return help_of(*words, flag="--help-all") if is_short else text.partition("examples:")[0]

def options_in(text):
    flags = re.findall(r"(?m)(?:^  |, )(--?[a-z][\w-]*)", text)
    return flags + [word for choices in re.findall(r"\{([\w,-]+,[\w-]+)\}", text) for word in choices.split(",")]

print(json.dumps({name: options_in(help_of(name)) for name in re.findall(r"(?m)^  ([a-z-]+) ", help_of())}))
"""
LIST_API = """
import dataclasses, inspect, json, gpuco

def members(item):
    if dataclasses.is_dataclass(item):
        return {name: [] for name in (*dir(item), *item.__dataclass_fields__) if name[0] != "_"}
    functions = inspect.getmembers(item, inspect.isfunction) if inspect.isclass(item) else [("call", item)]
    public = [(name, function) for name, function in functions if name[0] != "_" or name == "__init__"]
    return {name: names(inspect.signature(function).parameters.values()) for name, function in public}

def names(parameters):  # with `**options` first, since a new keyword cannot be added after it
    return [each.name for each in sorted(parameters, key=lambda each: each.kind != each.VAR_KEYWORD)]

print(json.dumps({name: members(getattr(gpuco, name)) for name in gpuco.__all__}))
"""
DROPPED_KEYS = (".revision", ".order.look_ahead_steps", ".set_aside", "[].stranded")  # CHANGELOG.md lists them
PIPELINE = '[steps.a]\ncommand = "true"\n[steps.b]\ncommand = "true"\nneeds = ["a"]\n'


def printed_by(python, script, live):
    return subprocess.check_output([python, "-c", script], env=live.env, cwd=live.work, text=True)


def key_paths(value, path=""):
    """As in `.attempts[].number`."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in {f"{path}.{key}"} | key_paths(item, f"{path}.{key}")}
    return {found for item in value for found in key_paths(item, f"{path}[]")} if isinstance(value, list) else set()


def json_keys(folder, program, has_newer_commands):
    """By command line, in a queue with jobs in every state."""
    folder.mkdir()
    live, keys = Live(folder), {}
    live.program = program

    def note(*words, status=0):
        keys[words[0], len(keys)] = key_paths(live.json(*words, status=status))

    try:
        live.start()
        (live.work / "p.toml").write_text(PIPELINE)
        note("profile", "--", GPUCO, "mock-job", "sgemm", "--setup", 1, "--work", 15)
        note("submit", "--group", "tr", "--param", "x=0,1", "--", "sh", "-c", "exit {x}")
        note("wait", "tr", status=1)
        for action in ("check", "run", "show"):
            note("pipeline", action, "p.toml")
        running, waiting = live.submit_gated("--gpus", 2), live.submit("--", "true")
        live.pids(running)
        log = FIXTURES / "query.csv"
        for words in [
            *(["queue", "--all"], ["show", 3], ["why", 1], ["why", waiting], ["why"], ["plan"], ["gpus"], ["history"]),
            *(["stats"], ["profiles"], ["profiles", "export"], ["report", 1], ["ping"], ["policy"], ["doctor"]),
            *(["config"], ["config", "--policy", "cool"], ["submit", "--dry-run", "--array", "1-2", "--", "true"]),
            *(["hold", waiting], ["edit", waiting, "--front"], ["release", waiting], ["retry", "tr"]),
            *(["drain"], ["resume"], ["cancel", waiting], ["clean", "--dry-run"]),
            *(["analyze", log], ["replay", log], ["calibrate", log], ["classify", FIXTURES / "ncu_details.csv"]),
            ["simulate", "--poisson", 60, "--jobs", 5, "--seeds", 1],
            ["simulate", "--nodes", 2, "--jobs", 5, "--seeds", 1],
        ]:
            note(*words)
        if has_newer_commands:
            note("results", "tr")
            note("reserve", "--maintenance", "--from", "+2d", "--for", "1h")
            note("reserve")
        note("cluster", "status", status=1)
        note("service", "status", "--user", status=1)
    finally:
        live.close()
    return keys


def test_every_command_and_flag_still_exists(live, old_python):
    old, new = (json.loads(printed_by(python, LIST_OPTIONS, live)) for python in (old_python, sys.executable))
    assert {"--gpus", "--after", "compute"} < set(old["submit"])
    assert {(name, option) for name in old for option in old[name] if option not in new.get(name, ())} == set()


def test_every_json_key_still_exists(live, old_python, tmp_path):
    options = json.loads(printed_by(old_python, LIST_OPTIONS, live))
    old = json_keys(tmp_path / "old", [old_python, "-m", "gpuco"], "results" in options)
    new = json_keys(tmp_path / "new", [GPUCO], "results" in options)
    assert {name for name, _ in old} | {"demo"} == {name for name in options if "--json" in options[name]}
    assert all(old.values())
    assert {(line, key) for line in old for key in old[line] - new[line] if not key.endswith(DROPPED_KEYS)} == set()


@pytest.mark.parametrize("old_python", RELEASES[-1:], indirect=True)  # it has all that the earlier ones had
def test_so_does_every_key_of_the_demo(live, old_python):
    demos = [
        subprocess.Popen([python, "-m", "gpuco", "demo", "--json"], env=live.env, cwd=live.work, stdout=subprocess.PIPE)
        for python in (old_python, sys.executable)
    ]
    old, new = (key_paths(json.loads(demo.communicate()[0])) for demo in demos)
    assert old <= new


def test_every_python_name_and_parameter_still_exists(live, old_python):
    old, new = (json.loads(printed_by(python, LIST_API, live)) for python in (old_python, sys.executable))
    assert old["Client"]["wait"] == ["self", "jobs", "timeout"]
    for name, members in old.items():
        for member, parameters in members.items():
            assert new[name][member][: len(parameters)] == parameters, f"{name}.{member}"
