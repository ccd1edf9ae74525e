"""Every stored option reaches the job alike, from whichever front end takes it."""

import json
import shlex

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
    "preemptible": (True, "preemptible", True),
    "suspendable": (True, "suspendable", True),
    "progress": (r"(\d+)/(\d+)", "progress_pattern", r"(\d+)/(\d+)"),
    "checkpoint": ("usr1", "checkpoint_signal", "SIGUSR1"),
}


def words_for(names):
    return [OPTIONS[name].flag + ("" if OPTIONS[name].value is FLAG else f"={TYPED[name][0]}") for name in names]


def shown(agent, job, names=TYPED):
    request = agent.show(job)["request"]
    return {name: request[TYPED[name][1]] for name in names}


def test_the_command_line_a_script_a_step_and_python_agree(agent):
    (agent.work / "job.sh").write_text(f"#gpuco --hold {shlex.join(words_for(TYPED))}\n")
    keys = "".join(f"{OPTIONS[name].flag[2:]} = {json.dumps(typed)}\n" for name, (typed, *_) in TYPED.items())
    (agent.work / "p.toml").write_text(f'[steps.a]\ncommand = "true"\nhold = true\n{keys}')
    jobs = [
        agent.submit("--hold", *words_for(TYPED), "--", "true"),
        agent.submit("--", "sh", "job.sh"),
        *agent.json("pipeline", "run", "--no-wait", "p.toml")["ids"],
        gpuco.Client().submit("true", hold=True, **{name: typed for name, (typed, *_) in TYPED.items()}),
    ]
    assert [shown(agent, job) for job in jobs] == [{name: value for name, (*_, value) in TYPED.items()}] * 4


def test_edit_sets_and_unsets_each_option_that_it_takes(agent):
    job, names = agent.submit("--hold", "--", "true"), [name for name in TYPED if "edit" in OPTIONS[name].places]
    before = agent.show(job)["request"]
    agent.run("edit", job, *words_for(names))
    assert shown(agent, job, names) == {name: TYPED[name][2] for name in names}
    agent.run("edit", job, *(f"--unset={OPTIONS[name].flag[2:]}" for name in names))
    assert agent.show(job)["request"] == before


def test_edit_refuses_what_contradicts_the_options_that_a_job_has(agent):
    job = agent.submit("--hold", "--checkpoint", "USR1", "--", "true")
    assert "which --no-requeue forbids" in agent.run("edit", job, "--no-requeue", status=2).stderr
    assert "needs --time" in agent.run("edit", job, "--requeue-at-limit", status=2).stderr
    assert agent.show(job)["request"]["may_requeue"]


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
