"""Results, names, warnings and kinds of a researcher's jobs."""

from pathlib import Path


def test_results_while_a_sweep_runs_and_after_it(world):
    jobs = world.gpuco("submit --param lr=0.1,0.3,0.2 --param size=8 --gpus 0 -- train prints=0 load=idle").ids
    for job, lr in zip(jobs, (0.1, 0.3, 0.2), strict=True):
        world.run_of(job).print(f"lr={lr} loss=9\nval_acc={lr}5")
    world.run_of(1).finish()
    world.run_for(10)
    assert world.gpuco("results g1 --sort val_acc --reverse --csv").out.split() == [
        "id,lr,state,loss,val_acc",
        *("2,0.3,running,9.0,0.35", "3,0.2,running,9.0,0.25", "1,0.1,done,9.0,0.15"),
    ]
    world.crash_agent()
    world.until(lambda: not world.living_runs)
    world.start_agent()
    world.gpuco("wait g1")
    metrics, parameters = {"lr": 0.2, "loss": 9, "val_acc": 0.25}, {"lr": "0.2", "size": "8"}
    last = world.gpuco("results g1 --json").json[2]
    of_code = {"code": world.gpuco("show 3 --json").json["snapshot"], "changed_files": []}
    assert last == {"id": 3, "state": "done", "parameters": parameters, "metrics": metrics} | of_code
    assert "val_acc" in world.gpuco("results g1 --sort val_ac", status=2).err


def test_a_name_stands_for_its_job_unless_several_have_it(world):
    first = world.submit("--hold --name 'base line' -- train")
    after = world.submit("--after 'base line' -- train")
    world.gpuco("release 'base line'")
    waited = world.gpuco("wait --json 'base line'").json + world.gpuco("wait --json train").json
    assert [job["id"] for job in waited] == [first, after]
    world.submit("--hold -- train")
    assert "3 (held), 2 (done)" in world.gpuco("cancel train", status=2).err


def test_what_a_runner_runs_sets_the_kind(world):
    Path("uv").touch(0o755)
    commands = ("-m a.train", "-m a.evaluate", "some-cli", "--with x other-cli", "-q some-cli")
    kinds = [world.show(world.submit(f"--hold -- ./uv run {words}"))["kind"] for words in commands]
    assert (len(set(kinds)), kinds[2]) == (4, kinds[4])


def test_show_gives_a_ranks_error_and_not_its_launchers_footer(world):
    def traceback(prefix, error):
        return [f"{prefix}{line}" for line in ("Traceback (most recent call last):", '  File "a.py", line 1', error)]

    lines = traceback("[rank0]: ", "RuntimeError: Connection closed by peer") + traceback("[rank1]: ", "KeyError: 'y'")
    lines += traceback("", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + ["===="] * 30
    world.run_of(job := world.submit("-- train prints=0")).fail(1, "\n".join(lines))
    world.wait(job)
    view = world.show(job)
    assert (view["error"], view["last_lines"]) == ("KeyError: 'y'", lines[3:6])


def test_a_huge_loss_is_kept_with_the_other_metrics(world):
    run = world.run_of(job := world.submit("-- train prints=0 work=20"))
    run.print("val_acc=0.5 loss=0.5")
    world.run_for(3)
    run.print("gpuco-progress 2/9 loss=3e+30\nval_acc=0.1")
    world.run_for(3)
    assert world.show(job)["progress"]["done"] == 2
    assert world.wait(job)["metrics"] == {"val_acc": 0.1, "loss": 3e30}
