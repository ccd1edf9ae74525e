import pytest

from gpuco.learn.arguments import name_arguments
from gpuco.learn.kinds import KindHistory
from gpuco.model.profile import Run


def past(line, peak_mib=4000, job_class="compute", **more):
    return Run(job_class, peak_mib=peak_mib, arguments=name_arguments(line.split()), **({"fingerprint": "v1"} | more))


def estimate(runs, line, fingerprint="v1"):
    return KindHistory(runs).estimate(name_arguments(line.split()), fingerprint, gpus=1)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--lr 0.1 --seed 3 --amp", {"--lr": "0.1", "--amp": ""}),
        ("--lr=0.1 --random_seed=3 trainer.seed=4 opt.wd=1e-4", {"--lr": "0.1", "opt.wd": "1e-4"}),
        ("data.csv --offset -1 out", {"#1": "data.csv", "--offset": "-1", "#2": "out"}),
        ("-i a -i b --seeded yes", {"-i": "a b", "--seeded": "yes"}),
    ],
)
def test_arguments_are_named_and_seeds_dropped(line, expected):
    assert name_arguments(line.split()) == expected


def test_memory_carries_over_to_another_seed_only():
    runs = [past("--lr 1 --seed 1")]
    assert estimate(runs, "--lr 1 --seed 2").peak_mib == 4000
    assert estimate(runs, "--lr 2 --seed 1").peak_mib is None
    assert estimate(runs, "--lr 1", fingerprint="edited").peak_mib is None
    assert estimate(runs, "--lr 2", fingerprint="edited").verdict.job_class == "compute"


def test_an_argument_stops_counting_once_two_runs_peak_alike():
    assert estimate([past("--lr 1"), past("--lr 2", 4150)], "--lr 3").peak_mib == 4150
    assert estimate([past("--lr 1"), past("--lr 2", 4300)], "--lr 3").peak_mib is None
    assert estimate([past("--lr 1"), past("--lr 2"), past("--lr 4", 9000)], "--lr 3").peak_mib is None


@pytest.mark.parametrize("name", ["--batch-size", "--model", "--max_length", "--bs", ""])
def test_an_argument_that_may_be_a_size_always_counts(name):
    assert estimate([past(f"{name} 1"), past(f"{name} 2")], f"{name} 3").peak_mib is None


def test_the_class_comes_from_the_most_similar_runs():
    runs = [past("--model cnn --lr 1"), past("--model cnn --lr 1"), past("--model bert --lr 1", job_class="memory")]
    assert estimate(runs, "--model bert --lr 2").verdict.job_class == "memory"


def test_counters_outvote_nvml():
    runs = [past("", job_class="memory", source="counters"), past(""), past("")]
    assert estimate(runs, "").verdict.job_class == "memory"


@pytest.mark.parametrize("name", ["--num-seeds", "--n_seeds", "--seeds", "--num_envs"])
def test_a_number_of_seeds_is_a_size_and_not_a_seed(name):
    assert estimate([past(f"{name} 1")], f"{name} 512").peak_mib is None
    assert estimate([past(f"{name} 1"), past(f"{name} 2")], f"{name} 512").peak_mib is None


@pytest.mark.parametrize(
    ("before", "now", "times"),
    [
        ("--epochs 1", "--epochs 200", 200),
        ("--num_train_epochs=0.5", "--num_train_epochs=3", 6),
        ("trainer.max_steps=100", "trainer.max_steps=1e4", 100),
        ("--total-timesteps 1_000", "--total-timesteps 10k", 10),
        ("--maxIters 50 --lr 1", "--maxIters 5 --lr 2", 0.1),
        ("--warmup-steps 1", "--warmup-steps 500", 1),
        ("--save_steps 10", "--save_steps 1000", 1),
        ("--max-steps -1", "--max-steps -1", 1),
    ],
)
def test_an_argument_that_counts_work_scales_all_but_the_set_up(before, now, times):
    runs = [past(before, run_s=70, setup_s=10, utilization=0.9)]
    assert estimate(runs, now).duration.seconds == pytest.approx(10 + 60 * times)


def test_the_range_widens_with_a_new_value_more_with_a_new_argument_and_most_with_a_new_count():
    runs = [past("--lr 1", run_s=60)] * 5
    spreads = [estimate(runs, line).duration.spread for line in ("--lr 1", "--lr 2", "--lr 1 --full", "--epochs 9")]
    assert spreads == sorted(set(spreads))
