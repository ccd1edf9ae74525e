"""The code that a job runs: as it was submitted, as mended for a retry, or live."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import gpuco
from tests.support.live import GPUCO, TIMEOUT_S, until
from tests.support.repositories import commit, git, make_repository, write_files

pytestmark = pytest.mark.usefixtures("real_time")

TRAIN = """
import sys, pathlib, helper, package
beside = pathlib.Path(__file__).parent
print(helper.V, package.V, open(sys.argv[-1]).read(), (beside / "data/d").read_text(), "old")
"""
FILES = {"train.py": TRAIN, "helper.py": "V = 'old'", "src/package/__init__.py": "V = 'old'", "c.yaml": "old"}
RUN = ("--gpus", 0, "--", sys.executable, "train.py", "c.yaml")


@pytest.fixture
def repository(agent):
    make_repository(agent.work, FILES | {"data/d": "data", ".gitignore": "data/\n__pycache__\n"})
    agent.env["PYTHONPATH"] = str(agent.work / "src")
    return agent


def edit(agent, *names):
    for path in (agent.work / name for name in names):
        path.write_text(path.read_text().replace("old", "newer"))


def python(agent, script, *flags):
    return agent.submit("--gpus", 0, *flags, "--", sys.executable, *script.split())


def finish(agent, job, status=0):
    agent.run("release", job)
    return agent.run("wait", job, status=status).stderr, agent.show(job)


def printed(agent, job):
    return Path(agent.show(job)["log"]).read_text().split()


def packs(agent):
    return list(agent.home.glob("code/*/packs/*"))


@pytest.mark.parametrize("line", ["{python} train.py --config c.yaml", "{python} -m train c.yaml; true", "sh run.sh"])
def test_a_sweep_runs_the_code_as_it_was_and_its_copy_goes_with_its_last_job(repository, line):
    (repository.work / "run.sh").write_text(f"{sys.executable} train.py c.yaml # old")
    before, words = git(repository.work, "status", "--porcelain"), line.format(python=sys.executable)
    command = ["--shell", "--", words] if ";" in line else ["--", *words.split()]
    repository.run("submit", "--gpus", 0, "--hold", "--array", "1-2", *command)
    assert git(repository.work, "status", "--porcelain") == before
    edit(repository, "train.py", "src/package/__init__.py", "c.yaml", "run.sh")
    (repository.work / "helper.py").unlink()
    repository.run("release", "g1")
    assert not repository.run("wait", "g1").stderr
    repository.run("clean", 1)
    repository.run("retry", "--done", "--same-code", 2)
    repository.run("wait", 2)
    assert printed(repository, 2) == ["old", "old", "old", "data", "old"]
    repository.run("clean")
    assert not packs(repository)


def test_a_baseline_keeps_its_number_though_it_starts_at_once_and_the_model_is_edited_at_once(agent):
    write_files(agent.work, {"train.py": "import model; print(f'val_acc={model.ACC}')"})
    for accuracy in (0.1, 0.2, 0.3):
        write_files(agent.work, {"model.py": f"ACC = {accuracy}"})
        python(agent, "train.py", "--group", "ideas")
    write_files(agent.work, {"model.py": "half written ("})
    agent.run("wait", "ideas")
    assert [job["metrics"]["val_acc"] for job in agent.json("results", "ideas")] == [0.1, 0.2, 0.3]
    assert "code" in agent.run("results", "ideas").stdout.splitlines()[0].split()


def test_what_it_writes_is_in_the_users_folder_and_git_works_there(repository):
    save = "import os, subprocess\nhere = os.path.dirname(__file__)\nopen(f'{here}/best.pt', 'w').write('trained')\n"
    ask = "subprocess.run(['git', 'rev-parse', '--show-toplevel'], cwd=here)"
    write_files(repository.work, {"fit.py": save + ask, "score.py": "print(open('best.pt').read())", "best.pt": "old"})
    fit = python(repository, "fit.py", "--hold")
    score = python(repository, "score.py best.pt", "--after", fit)
    write_files(repository.work, {"fit.py": "raise SystemExit(1)"})
    finish(repository, fit)
    repository.run("wait", score)
    assert (printed(repository, fit), printed(repository, score)) == ([str(repository.work)], ["trained"])


def test_an_ignored_package_and_a_submodule_are_run_and_recorded_as_submitted(repository, tmp_path):
    work, library = repository.work, make_repository(tmp_path / "library", {"lib.py": "V = 'committed'\n"})
    git(work, "submodule", "add", library, "library")
    write_files(work, {"use.py": "import data.loader, library.lib; print(data.loader.V, library.lib.V)"})
    commit(work)
    write_files(work, {"src/data/__init__.py": "", "src/data/loader.py": "V = 'old'", "library/lib.py": "V = 'old'\n"})
    write_files(work, {".env": "KEY=never-stored"})
    job = python(repository, "use.py", "--hold")
    edit(repository, "src/data/loader.py", "library/lib.py")
    finish(repository, job)
    assert printed(repository, job) == ["old", "old"]
    assert {"src/data/loader.py", "library/lib.py"} <= set(repository.show(job)["uncommitted_files"])
    assert "never-stored" not in repository.run("show", job, "--diff").stdout
    assert not any(b"never-stored" in path.read_bytes() for path in packs(repository))


@pytest.mark.parametrize("name", ["results.json", "state.json"])
def test_a_sweeps_jobs_all_update_one_file(repository, name):
    update = f"import json, sys\nrows = json.load(open({name!r}))\njson.dump([*rows, sys.argv[1]], open({name!r}, 'w'))"
    write_files(repository.work, {"add.py": update, name: "[]"})
    commit(repository.work)
    repository.run("submit", "--gpus", 0, "--array", "1-3", "--max-running", 1, "--", sys.executable, "add.py", "{i}")
    repository.run("wait", "g1")
    assert json.loads((repository.work / name).read_text()) == ["1", "2", "3"]
    assert [repository.show(job)["changed_files"] for job in (1, 3)] == [[], [name]]
    assert name in repository.run("results", "g1").stdout


def test_a_config_that_changed_while_an_earlier_job_ran_is_read_as_it_is_now(repository):
    write_files(repository.work, {"Makefile": "all:\n\tprintf tuned > c.yaml"})
    first = repository.submit("--gpus", 0, "--hold", "--", "make")
    between = repository.submit("--gpus", 0, "--after", first, "--", "true")
    after, unrelated = repository.submit("--after", between, *RUN), repository.submit("--hold", *RUN)
    edit(repository, "helper.py")
    finish(repository, first)
    assert "c.yaml" in repository.run("wait", after).stderr
    finish(repository, unrelated)
    assert [printed(repository, job)[:3] for job in (after, unrelated)] == [["old", "old", "tuned"], ["old"] * 3]
    assert repository.show(after)["changed_files"] == ["c.yaml"]


def test_a_job_whose_changed_file_cannot_be_served_is_held_with_both_ways_on(repository):
    notify = ("--notify", "echo $GPUCO_STATE >> told")
    jobs = [repository.submit("--gpus", 0, "--hold", *flags, "--", "cat", "c.yaml") for flags in ((), notify, ())]
    dependant = repository.submit("--gpus", 0, "--after", jobs[1], "--", "true")
    edit(repository, "helper.py")
    assert finish(repository, jobs[0])[1]["state"] == "done"
    edit(repository, "c.yaml")
    for job in jobs[1:]:
        said, view = finish(repository, job, status=1)
        assert (view["state"], view["attempts"]) == ("held", [])
        assert all(words in said for words in ("c.yaml", f"edit {job} --current-code", f"release {job}"))
    assert f"job {jobs[1]} is held" in repository.run("wait", dependant, status=1).stderr
    until(lambda: (repository.work / "told").exists() and (repository.work / "told").read_text() == "held\n")
    repository.run("edit", jobs[1], "--current-code")
    repository.run("wait", dependant)
    git(repository.work, "checkout", "c.yaml")
    finish(repository, jobs[2])
    assert [printed(repository, job) for job in jobs] == [["old"], ["newer"], ["old"]]


@pytest.mark.parametrize("broken", ["train.py", "helper.py"])
@pytest.mark.parametrize("again", ["retry", "skip-done"])
def test_mended_code_runs_in_the_failed_jobs_and_the_held_rest(repository, broken, again):
    sweep = ("submit", "--array", "1-5", "--max-running", 1, *RUN[:-1], "{i}", "c.yaml")
    write_files(repository.work, {broken: "exit(1)"})
    repository.run(*sweep)
    repository.run("wait", "g1", status=1)
    assert repository.states() == ["failed"] * 3 + ["held"] * 2
    write_files(repository.work, FILES)
    repository.run(*(("retry", "g1") if again == "retry" else (sweep[0], "--skip-done", *sweep[1:])))
    repository.run("wait", "--all", status=int(again != "retry"))
    assert repository.states() == (["done"] * 5 if again == "retry" else ["failed"] * 3 + ["done"] * 5)


def test_an_automatic_retry_keeps_its_code_and_a_persons_mends_its_dependants_and_its_sbatch_script(repository):
    write_files(repository.work, {"job.sbatch": f"#!/bin/sh\n#SBATCH -J a\n{sys.executable} train.py c.yaml; exit 1"})
    job = repository.submit("--hold", "--retries", 1, "job.sbatch")
    dependant = repository.submit("--after", job, *RUN)
    edit(repository, "helper.py")
    finish(repository, job, status=1)
    assert [Path(each["log"]).read_text().split()[0] for each in repository.show(job)["attempts"]] == ["old"] * 2
    write_files(repository.work, {"job.sbatch": "#!/bin/sh\n#SBATCH -J a\necho mended"})
    gpuco.Client(repository.home).retry(job)
    repository.run("wait", dependant)
    assert (printed(repository, job), printed(repository, dependant)[0]) == (["mended"], "newer")


def test_a_retry_without_its_directory_names_the_way_on(agent):
    write_files(agent.work, {"sub/a.py": "raise SystemExit(1)"})
    agent.run("wait", python(agent, "a.py", "--cwd", "sub"), status=1)
    (agent.work / "sub").rename(agent.work / "gone")
    assert "--same-code" in agent.run("retry", 1, status=2).stderr


def test_skip_done_skips_only_the_same_work(repository):
    def is_new(*flags):
        return bool(repository.json("submit", "--skip-done", "--hold", *flags, *RUN)["ids"])

    assert [is_new(), is_new()] == [True, False]
    assert [is_new("--env", value) for value in ("A=1", "A=2", "A=1")] == [True, True, False]
    for name, expected in (("helper.py", False), ("c.yaml", True), ("train.py", True)):
        edit(repository, name)
        assert is_new() == expected


def test_skip_done_does_not_take_a_trial_for_the_work(agent):
    command = ("--", GPUCO, "mock-job", "sgemm", "--setup", 0, "--work", 1)
    agent.run("profile", "--time", "1h", *command, status=1)  # too short to be classified
    assert agent.states() == ["done"]
    assert agent.json("submit", "--skip-done", "--hold", *command)["ids"] == [2]


def test_a_resumed_pipeline_repeats_a_mended_step_and_what_follows_but_not_one_whose_config_was_generated(agent):
    steps = {"prepare": "prepare.py", "train": "train.py made.yaml", "report": "report.py"}
    tables = (
        f'[steps.{name}]\ngpus = 0\ncommand = "{sys.executable} {words}"\nneeds = {list(steps)[:at]}\n'
        for at, (name, words) in enumerate(steps.items())
    )
    scripts = {"prepare.py": "open('made.yaml', 'w').write('old')", "train.py": "print(open('made.yaml').read())"}
    write_files(agent.work, scripts | {"p.toml": "".join(tables), "report.py": "exit(1)", "made.yaml": "left over"})
    agent.run("pipeline", "run", "p.toml", status=1)
    write_files(agent.work, {"report.py": "print(open('made.yaml').read())"})
    assert "1 job for 1 of 3 steps" in agent.run("pipeline", "run", "--resume", "p.toml").stderr
    edit(agent, "prepare.py")
    assert "3 jobs for 3 of 3 steps" in agent.run("pipeline", "run", "--resume", "p.toml").stderr
    assert [printed(agent, job) for job in (2, 4, 6, 7)] == [["old"], ["old"], ["newer"], ["newer"]]


def test_a_job_that_submits_another_gives_it_the_files_on_the_disk(repository):
    job = repository.submit("--gpus", 0, "--hold", "--", GPUCO, "submit", *RUN)
    edit(repository, "helper.py")
    finish(repository, job)
    repository.run("wait", job + 1)
    assert printed(repository, job + 1)[0] == "newer"


def test_the_config_makes_live_code_the_default_and_snapshot_overrides_it(live):
    live.configure("[jobs]\nlive_code = true")
    live.start()
    write_files(live.work, {"a.py": "print('old')"})
    by_default = python(live, "a.py", "--hold")
    assert not packs(live)
    kept = python(live, "a.py", "--hold", "--snapshot")
    live.configure("")
    live.ask("reload")
    later = python(live, "a.py", "--hold")
    edit(live, "a.py")
    live.run("release", "--all")
    live.run("wait", "--all")
    assert [printed(live, job) for job in (by_default, kept, later)] == [["newer"], ["old"], ["old"]]


def submit_live(agent):
    job = agent.submit("--hold", "--live-code", *RUN)
    with contextlib.closing(sqlite3.connect(agent.home / "gpuco.db")) as database:
        until(lambda: database.execute("SELECT changes != 'null' FROM code").fetchone()[0])
    return job


@pytest.mark.parametrize("commits", [False, True])
def test_live_code_that_is_edited_while_the_job_waits_gets_a_warning_and_a_record(repository, commits):
    job = submit_live(repository)
    edit(repository, "helper.py")
    if commits:
        commit(repository.work)
    (repository.work / "other_jobs.json").write_text("{}")
    said, view = finish(repository, job)
    assert "changed between its submission and its start: helper.py" in said
    assert (view["changed_files"], view["git_commit"] != view["submitted_commit"]) == (["helper.py"], commits)
    assert commits or "+V = 'newer'" in Path(view["diff"]).read_text()


@pytest.mark.parametrize(("words", "changed"), [(["stash", "--quiet"], ["helper.py"]), (["commit", "-qam", "x"], [])])
def test_uncommitted_changes_at_the_submission_are_what_a_live_start_is_compared_with(repository, words, changed):
    edit(repository, "helper.py")
    job = submit_live(repository)
    git(repository.work, *words)
    assert finish(repository, job)[1]["changed_files"] == changed


@pytest.mark.parametrize("flags", [(), ("--live-code",)])
def test_gits_index_is_left_alone(repository, flags):
    os.utime(repository.work / "helper.py", (1, 1))
    before = (repository.work / ".git/index").stat().st_ino
    assert finish(repository, repository.submit("--hold", *flags, *RUN))[1]["uncommitted_files"] == []
    assert (repository.work / ".git/index").stat().st_ino == before


def test_experiments_that_only_keep_an_order_each_have_their_own_config(repository):
    first = repository.submit_gated("--gpus", 0)
    until(lambda: repository.show(first)["state"] == "running")
    second = repository.submit("--after-any", first, *RUN)
    edit(repository, "c.yaml")
    repository.open_gate()
    repository.run("wait", second)
    assert printed(repository, second)[2] == "old"


def test_a_retry_keeps_the_only_copy_of_a_script_that_is_gone_and_runs_in_its_removed_folder(agent):
    make_repository(agent.work, {"sub/a.py": "print('ran'); raise SystemExit(1)"})
    agent.run("wait", job := python(agent, "a.py", "--cwd", "sub"), status=1)
    (agent.work / "sub/a.py").unlink()
    assert "a.py is gone. `gpuco retry --same-code`" in agent.run("retry", job, status=2).stderr
    (agent.work / "sub").rmdir()
    agent.run("retry", "--same-code", job)
    agent.run("wait", job, status=1)
    assert printed(agent, job) == ["ran"]


def test_skip_done_counts_hydras_configs_and_tells_of_a_changed_module(repository):
    write_files(repository.work, {"h.py": "# @hydra.main(config_path='conf')", "conf/db/a.yaml": "old"})
    command = ("submit", "--skip-done", "--gpus", 0, "--", sys.executable, "h.py")
    repository.run("wait", repository.run(*command).stdout.strip())
    edit(repository, "helper.py")
    assert (skipped := repository.run(*command)).stdout == ""
    assert "gpuco show 1 --diff now" in skipped.stderr
    edit(repository, "conf/db/a.yaml")
    assert repository.run(*command).stdout == "2\n"


def test_run_says_why_it_cannot_start(repository):
    repository.submit_gated("--gpus", "all")
    argv = [*repository.program, "run", "--snapshot", "--", "cat", "c.yaml"]
    with subprocess.Popen(argv, env=repository.env, cwd=repository.work, stderr=subprocess.PIPE, text=True) as run:
        assert "is queued" in run.stderr.readline()
        edit(repository, "c.yaml")
        repository.open_gate()
        assert "changed since: c.yaml" in run.stderr.read()
    assert run.returncode == 126


def test_an_executors_calls_read_what_its_client_writes(agent):
    client = """
import gpuco
with gpuco.Executor(1, gpus=0) as pool:
    for text in ("one", "two"):
        open("trial.yaml", "w").write(text)
        assert pool.submit(lambda: open("trial.yaml").read()).result() == text
"""
    write_files(agent.work, {"a.py": client, "trial.yaml": "of the last run"})
    subprocess.run([sys.executable, "a.py"], env=agent.env, cwd=agent.work, check=True, timeout=TIMEOUT_S)
