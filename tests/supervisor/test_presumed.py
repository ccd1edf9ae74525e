"""Totals from a job's settings, a program's own time left, and counts that come after a warm-up or in a sweep."""

import gzip

import pytest

from gpuco.supervisor.eta import seconds_in
from gpuco.supervisor.hints import likely_totals
from gpuco.supervisor.output_reader import OutputReader
from tests.supervisor.test_output import bar, run_through
from tests.support.logs import REAL, needs_real_logs

YOLO = "      Epoch    GPU_mem   box_loss\n"
YOLO += "       3/40      4.1G     0.9     640: 25% ━━━───────── 5/20 1.1it/s 4.0s<12s\n"


def reader_of(log, command=""):
    reader = OutputReader(None, lambda: likely_totals(command.split(), "", {}))
    for line in log.encode().replace(b"\r", b"\n").splitlines():
        reader.feed(line + b"\n", 0)
    return reader


def count(log, command=""):
    found = reader_of(log, command).progress()
    return found and (found["done"], found["total"], found["scope"] + "?" * found.get("is_presumed", False))


def eta_s(*lines):
    return (reader_of("\n".join(lines)).progress() or {}).get("eta_s")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("Namespace(epochs=40, lr=0.1)", None),
        ("Namespace(epoch=40, lr=0.1)", None),
        ("Namespace(epochs=40, lr=0.1)\nEpoch 1/40 loss=0.9", (1, 40, "job")),
        ("epoch: 40\nEpoch 1/40 loss=0.9", (1, 40, "job")),
        ("samples per epoch: 9000\nEpoch 1/40 loss=0.9", (1, 40, "job")),
        ("epochs 1 loss 0.9\nepochs 2 loss 0.8\nepochs 3 loss 0.7", (3, None, "job")),
        ("probe:\n  epochs: 5\noptimizer:\n  epochs: 90", None),
        (YOLO, (2.25, 40, "job")),
        ("   2/99   4.1G   0.9   640:  25%|██  | 5/20 [00:01<00:03]", (1.25, 99, "job")),
        ("{'lr': 0.1, 'epochs': 8, 'warmup_epochs': 2}\nEpoch 0 loss 0.9", (1, 8, "job?")),
        ("Warmup epochs: 2\nTraining for 8 epochs\nEpoch 1 loss 0.9", (1, 8, "job?")),
        ("cfg = dict(max_epochs=8)\nEpoch(train)  [2][30/30] loss: 0.5\nEpoch(val) [2][4/9]", (2, 8, "job?")),
        ("max_epochs: 8\nnum_epochs: 20\nEpoch 1 loss 0.9", (1, None, "job")),
        ("num_epochs: 2\nEpoch 3 loss 0.9", (3, None, "job")),
        ("epochs: 8\n" + run_through(50) + bar(10, 50), (1.2, 8, "job?")),
        ("max_steps: 9_000\nlog_steps: 50\nstep 100 loss 2.0\nstep 200 loss 1.0", (200, 9000, "job?")),
        ("MAX_ITER: 900\nepoch 1 iter: 100 loss 2.0\nepoch 2 iter: 200 loss 1.0", (200, 900, "job?")),
        ("max_iters = 900\nIter(train) [ 50/900] loss: 2.0\nIter(train) [100/900] loss: 1.0", (100, 900, "job?")),
        ("num_steps: 900\nstep 100\nstep 800\nstep 100", None),
        ("max_steps: 900\nepisode 5\nepisode 6", None),
        ("max_steps: -1\nstep 100\nstep 200", None),
        ("step 300/1000000", (300, 1e6, "job?")),
        ("warmup step 10/50", (10, 50, "part")),
        ("warmup step 50/50\nstep 10/700", (10, 700, "job")),
        ("warmup step 40/50\nstep 10/700", (10, 700, "job")),
        ("step 50/50\nstep 10/700", (10, 700, "part")),
        (bar(30, 70), (30, 70, "part?")),
        (bar(30, 70, "Training"), (30, 70, "part?")),
        (bar(30, 70, "Pretraining the encoder"), (30, 70, "part")),
        ("epochs=70\n" + bar(30, 70, "Fitting"), (30, 70, "job?")),
        ("epochs=7\n" + bar(30, 70), (30, 70, "part?")),
        ("epochs=9\n" + bar(30, 70), (30, 70, "part")),
        ("epochs=2\n" + bar(30, 70), (30, 70, "part")),
        ("wandb: Agent Starting Run: abc with config:\nEpoch 3/10 loss=0.3", (3, 10, "part")),
        ("[HYDRA] Launching 4 jobs locally\nmax_epochs: 8\nEpoch 3 loss=0.3", (3, 8, "part")),
        ("Seed 1/3\nstep 10/700", (10, 700, "part")),
    ],
)
def test_what_the_output_counts(log, expected):
    assert count(log) == expected


def test_the_commands_total_comes_before_a_printed_one():
    assert count("max_epochs: 90\nEpoch 2 loss 0.3", "train --epochs 8 --warmup-epochs 1") == (2, 8, "job?")
    assert count("episode 5\nepisode 6", "train agent.num_episodes=60") == (6, 60, "job?")


def test_a_files_number_may_be_a_default_and_is_only_likely():
    reader = OutputReader(None, lambda: likely_totals(["train"], "EPOCHS = 8", {}))
    reader.feed(b"Epoch 2 loss 0.3\n", 0)
    assert (reader.progress()["total"], reader.progress()["likely_totals"]) == (None, [8])


def test_a_shorter_bar_between_epochs_does_not_set_the_count_back():
    assert count(2 * (run_through(50) + run_through(4)) + bar(0, 4))[0] == 2


@pytest.mark.parametrize(
    "log",
    [
        "epochs=2\nEpoch 1 loss 0.4\nEpoch 2 loss 0.3",
        "max_steps=200\nstep 100 loss 0.4\nstep 200 loss 0.3",
        "warmup step 50/50\nstep 690/700\nstep 700/700",
        "epochs=70\n" + run_through(70),
        run_through(70),
        "iter 5 loss 0.4 eta 0:00:05\niter 6 loss 0.3 eta 0:00:00",
        "".join(f"  {n}/2  4.1G  0.9  640: 100% ━━━━━━ 20/20 1.1it/s\n" for n in (1, 2)),
    ],
)
def test_no_such_count_shows_that_a_job_is_done(log):
    assert not reader_of(log).has_reached_end()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("eta: 1:02:03", 3723),
        ("eta: 2 days, 0:00:10 time: 0.3", 172_810),
        ("eta=12:30", 750),
        ("time left: 1h 5m", 3900),
        ("eta 1.5 hours", 5400),
        ("eta: 0.1 beta: 10s theta=0:10", None),
        ("eta: 3:30 pm", None),
        ("eta: 2031-01-02 10:00:00", None),
    ],
)
def test_the_forms_of_a_time_left(text, seconds):
    assert seconds_in(text) == seconds


def test_a_time_left_with_no_epoch_and_no_count_is_the_jobs():
    training = "[02/28 10:00:00] events INFO:  eta: 2:00:00  iter: 19  total_loss: 1.5"
    evaluation = [f"Inference done {n}/500. 0.1 s/iter. ETA=0:00:{50 - n // 10}" for n in (10, 400)]
    assert eta_s(training) == eta_s(training, *evaluation, training) == 7200


def test_a_time_left_that_outlasts_its_epoch_is_the_jobs():
    lines = [f"Epoch(train) [1][{n}/900]  eta: 4:{59 - n // 100}:00  loss: 1.0" for n in (100, 200, 700)]
    assert [eta_s(*lines[:2]), eta_s(*lines)] == [None, 4 * 3600 + 52 * 60]
    assert eta_s("Epoch(train) [1][30/30]  eta: 0:50:00  loss: 1.0") == 3000
    lines = ["epoch 1 loss 0.5 eta 0:50:00", "epoch 2 loss 0.4 eta 0:45:00"]
    assert [eta_s(lines[0]), eta_s(*lines)] == [None, 2700]


@pytest.mark.parametrize(
    "form",
    [
        "Epoch: [{epoch}]  [{done}/600]  eta: 0:{minutes:02}:00  loss: 1.0",
        "{done}/600 [===>....] - ETA: {minutes}:00 - loss: 1.0",
        "epoch {epoch} step {done} loss 1.0 eta {minutes}m",
        "  ━━━━╺━━━━ {done}.0/600.0 MB 1.0 MB/s eta 0:{minutes:02}:00",
    ],
)
def test_a_time_left_of_one_epoch_is_never_the_jobs(form):
    lines = [
        form.format(epoch=epoch, done=done, minutes=10 - done // 60) for epoch in (0, 1) for done in range(0, 601, 60)
    ]
    assert {eta_s(*lines[:end]) for end in range(len(lines))} == {None}


def test_a_time_left_that_starts_again_is_withdrawn():
    assert eta_s(*(f"step {n} eta {minutes}m" for n, minutes in enumerate((10, 5, 1, 10, 9)))) is None


def test_ever_new_names_and_totals_take_no_more_room():
    reader = reader_of("".join(f"{'n' * (n % 20)}_steps={n} step 1/{n + 2} eta {n}s\n" for n in range(300)))._reader
    assert (len(reader._named._numbers) <= 40, len(reader._counters)) == (True, 50)


@needs_real_logs
@pytest.mark.parametrize(
    ("name", "done", "total"),
    [
        ("detectron2", 5878, 18_500),
        ("fairseq", 1_000_000, 1_000_000),
        ("mae_finetune", 50, None),
        ("mmengine", 30, 30),
        ("nnunet", 176, None),
        ("transformer_xl", 50_000, 50_000),
        ("ultralytics", 15, 15),
    ],
)
def test_other_programs_logs(name, done, total):
    log = gzip.decompress((REAL / f"training/{name}.log.gz").read_bytes()).decode(errors="replace")
    assert count(log)[:2] == (done, total)
