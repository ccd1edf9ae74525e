"""Every stored option reaches the job alike, from whichever front end takes it."""

import json
import shlex
from pathlib import Path

import pytest

import gpuco
from gpuco.client.option import FLAG
from gpuco.client.option_table import OPTIONS, stored_in

# By name: the value as it is typed, and the key and the value in the job's JSON. These go together in one job.
TYPED = {
    "vram": ("2G", "vram_mib", 2048),
    "cpus": ("0.5", "cpus", 0.5),
    "mem": ("100M", "ram_mib", 100),
    "job_class": ("light", "class", "light"),
    "exclusive": (True, "exclusive", True),
    "priority": ("-3", "priority", -3),
    "time": ("1h30m", "time_limit_s", 5400),
    "estimate": ("10m", "estimate_s", 600),
    "retries": ("2", "retries", 2),
    "requeue_at_limit": (True, "requeue_at_limit", True),
    "until_loss": ("1e-7", "until_loss", 1e-7),
    "stop_if": ("not_finite,stalled", "stop_if", ["stalled", "not_finite"]),
    "preemptible": (True, "preemptible", True),
    "suspendable": (True, "suspendable", True),
    "progress": (r"(\d+)/(\d+)", "progress_pattern", r"(\d+)/(\d+)"),
    "checkpoint": ("usr1", "checkpoint_signal", "SIGUSR1"),
}


def words_for(names):
    return [OPTIONS[name].flag + ("" if OPTIONS[name].value is FLAG else f"={TYPED[name][0]}") for name in names]


def shown(world, job, names=TYPED):
    request = world.show(job)["request"]
    return {name: request[TYPED[name][1]] for name in names}


def test_the_command_line_a_script_a_step_and_python_agree(world):
    world.start(system=False)
    Path("job.sh").write_text(f"#gpuco --hold {shlex.join(words_for(TYPED))}\n")
    keys = "".join(f"{OPTIONS[name].flag[2:]} = {json.dumps(typed)}\n" for name, (typed, *_) in TYPED.items())
    Path("p.toml").write_text(f'[steps.a]\ncommand = "train"\nhold = true\n{keys}')
    jobs = [
        world.submit(f"--hold {shlex.join(words_for(TYPED))} -- train"),
        world.submit("-- bash job.sh"),
        *world.gpuco("pipeline run --json --no-wait p.toml").json["ids"],
    ]
    with world.logged_in("ada"):
        jobs.append(gpuco.Client().submit("train", hold=True, **{name: typed for name, (typed, *_) in TYPED.items()}))
    assert [shown(world, job) for job in jobs] == [{name: value for name, (*_, value) in TYPED.items()}] * 4


def test_edit_sets_and_unsets_each_option_that_it_takes(world):
    world.start(system=False)
    job, names = world.submit("--hold -- train"), [name for name in TYPED if "edit" in OPTIONS[name].places]
    before = world.show(job)["request"]
    world.gpuco(["edit", job, *words_for(names)])
    assert shown(world, job, names) == {name: TYPED[name][2] for name in names}
    world.gpuco(["edit", job, *(f"--unset={OPTIONS[name].flag[2:]}" for name in names)])
    assert world.show(job)["request"] == before


def test_edit_refuses_what_contradicts_the_options_that_a_job_has(world):
    job = world.submit("--hold --checkpoint USR1 -- train")
    assert "which --no-requeue forbids" in world.gpuco(f"edit {job} --no-requeue", status=2).err
    assert "needs --time" in world.gpuco(f"edit {job} --requeue-at-limit", status=2).err
    assert world.show(job)["request"]["may_requeue"]


def test_whatever_the_scheduler_reads_can_be_given_in_a_script_a_step_and_python():
    assert [each.flag for each in stored_in("Request") if not {"script", "step", "client"} <= set(each.places)] == []


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"gpu": 1}, "There is no option 'gpu'"),
        ({"array": "1-3"}, "A Client takes no array"),
        ({"hold": "no"}, "hold must be True or False"),
        ({"retries": -1}, "retries: '-1' is not a whole number from 0 to 1000"),
        ({"job_class": "heavy"}, "job_class must be one of compute, memory, light, not 'heavy'"),
        ({"until_loss": float("nan")}, "until_loss: 'nan' is not a number"),
        ({"output": 5}, "output must be a path"),
        ({"cwd": 5}, "cwd must be a path"),
        ({"name": 5}, "name must be text"),
        ({"after": 2.5}, "after must be a job"),
        ({"env": ["A=1"]}, "env must be a dict"),
    ],
)
def test_python_names_the_option_that_is_wrong(options, complaint):
    with pytest.raises(gpuco.InputError, match=complaint):
        gpuco.Client().submit("true", **options)
