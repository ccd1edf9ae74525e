"""A command that picks its own cards, or starts a container."""

import json

import pytest

from gpuco.queue.store.schema import open_database
from gpuco.queue.store.upgrade import upgrade_documents

PICKS_1 = "--hold --shell -- 'CUDA_VISIBLE_DEVICES=1 train'"


def test_a_line_that_picks_cards_is_refused_with_the_remedy_wherever_it_comes_from(world):
    world.start(cards=2)
    work = world.folder / "work"
    (work / "lines.txt").write_text("train\n" * 150 + "CUDA_VISIBLE_DEVICES=0 train\n")
    (work / "run.sh").write_text("export CUDA_VISIBLE_DEVICES=0\ntrain\n")
    (work / "steps.toml").write_text('[steps.one]\ncommand = "CUDA_VISIBLE_DEVICES=0 train"\n')
    for typed in (
        "submit --shell -- 'CUDA_VISIBLE_DEVICES=0 train'",
        "submit --gpus 0 --shell -- 'CUDA_VISIBLE_DEVICES=0 train'",
        "submit --commands lines.txt",
        "submit --param gpu=0,1 --shell -- 'CUDA_VISIBLE_DEVICES={gpu} train'",
        "submit --shell -- 'bash run.sh'",
        "pipeline run steps.toml",
    ):
        assert "picks cards by itself, which may be another job's. Drop it" in world.gpuco(typed, status=2).err
    assert "$GPUCO_GPU_UUIDS" in world.gpuco("submit --shell -- 'docker run --gpus all image'", status=2).err
    assert "Drop -t" in world.gpuco("submit --shell -- 'docker run -it image'", status=2).err
    assert "Give --gpus 2" in world.gpuco("submit --shell -- 'deepspeed --num_gpus 2 a.py'", status=2).err
    assert world.gpuco("queue --json").json == []


@pytest.mark.parametrize(
    ("options", "status"), [("--on 1", 0), ("--gpus all", 0), ("--on 1,2", 0), ("--on 0", 2), ("--on 1,2 --gpus 1", 2)]
)
def test_it_may_pick_cards_that_its_job_is_sure_to_have(world, options, status):
    world.start(cards=3)
    world.gpuco(f"submit {options} {PICKS_1}", status=status)


def test_on_a_node_with_one_card_there_is_nothing_else_to_pick(world):
    world.start(cards=1)
    world.submit("--hold --shell -- 'CUDA_VISIBLE_DEVICES=0 train; docker run --gpus all image'")


def test_an_edit_cannot_take_those_cards_away(world):
    job = world.submit(f"--on 1 {PICKS_1}")
    assert "picks cards by itself" in world.gpuco(f"edit {job} --on 0", status=2).err
    world.gpuco(f"edit {job} --time 1h")


def test_in_a_cluster_only_whole_nodes_are_sure(world):
    world.start(nodes=2, cards=2)
    assert "picks cards by itself" in world.gpuco(f"submit --cluster {PICKS_1}", status=2).err
    world.gpuco(f"submit --cluster --gpus 2 {PICKS_1}")


@pytest.mark.parametrize("prefix", ["", "sudo", "env A=1"])
def test_a_container_has_its_card_alone(world, prefix):
    world.start(cards=1)
    job = world.submit(f"--gpus 0.25 -- {prefix} docker run -it image train work=60 vram=1000")
    other = world.submit("--gpus 0.25 -- tune work=60 vram=1000")
    world.run_for(30)
    assert (world.state(job), world.state(other)) == ("running", "queued")
    assert world.wait(job)["state"] == "done"


def test_a_container_that_an_earlier_release_stored_is_still_one(tmp_path):
    database = open_database(str(tmp_path / "db"))
    commands = [["/usr/bin/docker", "run", "x"], ["sh", "-c", "sudo podman run x"], ["python", "docker.py"]]
    columns = [row[1] for row in database.execute("PRAGMA table_info(jobs)") if row[3] and row[4] is None]
    for argv in commands:
        row = dict.fromkeys(columns, 0) | {"job": '{"request": {}}', "command": json.dumps({"argv": argv})}
        database.execute(f"INSERT INTO jobs ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()])
    upgrade_documents(database, version=6)
    marks = database.execute("SELECT json_extract(job, '$.request.in_container') FROM jobs ORDER BY id").fetchall()
    database.close()
    assert marks == [(1,), (1,), (None,)]


def test_a_job_that_picks_the_only_card_does_not_start_on_one_that_is_added_later(world):
    world.start("[gpus]\nexclude = [1]", cards=2)
    world.submit("--exclusive -- tune work=60")
    job = world.submit("-- env CUDA_VISIBLE_DEVICES=0 train work=5")
    world.reload("")
    assert world.wait(job)["gpus"] == [0]
