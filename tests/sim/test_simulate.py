import pytest

from tests.support.logs import FIXTURES, REAL, answer, needs_real_logs, refusal, run

WORKLOADS = FIXTURES / "workloads"
SACCT = """User|JobName|Submit|Start|End|Timelimit|AllocTRES
ada|long|2026-01-01T09:00:00|2026-01-01T09:00:00|2026-01-01T10:00:00|1-00:00:00|cpu=4,gres/gpu=1
ada|long|2026-01-01T09:00:10|2026-01-01T10:00:00|2026-01-01T11:00:00|1-00:00:00|cpu=4,gres/gpu:a100=1
bo|short|2026-01-01T09:00:20|2026-01-01T11:00:00|2026-01-01T11:01:00|00:02:00|cpu=4,gres/gpu=1
bo|cpu|2026-01-01T09:00:30|2026-01-01T09:00:30|2026-01-01T09:01:00|00:02:00|cpu=4
bo|wide|2026-01-01T09:00:40|2026-01-01T09:00:40|2026-01-01T09:01:00|00:02:00|gres/gpu=8
bo|waiting|2026-01-01T09:00:50|Unknown|Unknown|00:02:00|gres/gpu=1
"""


def means(source, *policies, flags=()):
    words = [word for policy in policies for word in ("--policy", policy)]
    results = answer("simulate", source, "--seeds", 1, *words, *flags)["policies"]
    return [{name: figure and figure["mean"] for name, figure in results[policy].items()} for policy in policies]


@pytest.mark.parametrize(("name", "share"), [("morning", 0.75), ("unequal", 0.9)])  # the second is seldom crowded
def test_balanced_gets_results_sooner_than_fifo_with_nothing_lost(name, share):
    fifo, balanced = means(WORKLOADS / f"{name}.toml", "fifo", "balanced")
    assert balanced["mean_completion_s"] < share * fifo["mean_completion_s"]
    assert (balanced["out_of_memory"], balanced["unfinished"]) == (0, 0)


@pytest.mark.parametrize(
    "name",
    [
        "hot_then_cool_for_an_hour",
        "smoke_tests_then_the_real_run",
        "unknown_sweeps_jump_the_queue",
        "urgent_job_waits",
        "wide_job_idles_the_box",
    ],
)
def test_balanced_is_not_much_worse_than_fifo_where_learning_misleads(name):
    fifo, balanced = means(WORKLOADS / f"{name}.toml", "fifo", "balanced")
    assert balanced["mean_completion_s"] <= 1.1 * fifo["mean_completion_s"]
    assert balanced["unfinished"] == 0


def test_sharers_that_run_out_of_memory_late_fail_and_the_rest_of_their_kind_is_spared():
    (balanced,) = means(WORKLOADS / "late_memory_kills_a_sharer.toml", "balanced")
    assert 0 < balanced["unfinished"] == balanced["out_of_memory"] <= 2, "only those of the three that first shared"


def test_an_edit_that_doubles_memory_costs_one_rerun_and_fails_no_job():
    fifo, balanced = means(WORKLOADS / "edited.toml", "fifo", "balanced")
    assert (balanced["out_of_memory"], balanced["unfinished"]) == (1, 0)
    assert balanced["makespan_s"] < 0.95 * fifo["makespan_s"], "it did share before the edit"


def test_interleaving_cuts_throttling_for_free_and_fixed_rests_do_not():
    fifo, balanced, rests = means(WORKLOADS / "hot_then_cool.toml", "fifo", "balanced", "fixed-rests")
    assert balanced["throttled_s"] < 0.65 * fifo["throttled_s"]
    assert balanced["makespan_s"] < 1.02 * fifo["makespan_s"] < rests["makespan_s"] / 1.2


@pytest.mark.parametrize("by_limit", ["true", "false"])
@pytest.mark.parametrize("card", ["titan-v", "quadro-rtx-5000", "h100"])
def test_cool_holds_its_ceiling_on_any_card(tmp_path, card, by_limit):
    (tmp_path / "mine.toml").write_text(f'extends = "cool"\n[cooldown]\nuse_power_limit = {by_limit}')
    (tmp_path / "work.toml").write_text(
        f'card = [{{ profile = "{card}" }}]\njob = [{{ script = "a", workload = "sgemm", count = 3 }}]'
    )
    fifo, cool = means(tmp_path / "work.toml", "fifo", str(tmp_path / "mine.toml"))
    assert cool["peak_c"] <= 77 < fifo["peak_c"]
    assert cool["makespan_s"] < (1.2 if by_limit == "true" else 1.7) * fifo["makespan_s"]


@pytest.mark.parametrize("arrivals", [("--poisson", 150), ("--bernoulli", 0.9)])
def test_random_arrivals_give_every_baseline_with_intervals_and_repeat_exactly(tmp_path, arrivals):
    words = ("simulate", *arrivals, "--jobs", 8, "--gpus", 2, "--seeds", 2)
    result = answer(*words)
    assert list(result["policies"]) == [
        "fifo",
        "balanced",
        "round-robin",
        "max-weight",
        "fixed-rests",
        "true-shortest",
        "efficient",
    ]
    assert all(
        figures["mean_completion_s"]["error"] > 0 == figures["unfinished"]["mean"]
        for figures in result["policies"].values()
    )
    assert answer(*words, "--png", tmp_path / "p.png") == result
    assert "Simulated: 8 jobs" in run(*words, "--policy", "fifo")[1]


def test_a_slurm_trace_is_run_exactly(tmp_path):
    (tmp_path / "sacct").write_text(SACCT)
    fifo, balanced = means(tmp_path / "sacct", "fifo", "balanced", flags=("--gpus", 1))
    assert fifo["mean_completion_s"] == pytest.approx((3600 + 7190 + 7240) / 3)
    assert balanced["mean_completion_s"] == pytest.approx((3600 + 3640 + 7250) / 3)
    assert (fifo["makespan_s"], fifo["energy_wh"]) == (pytest.approx(7260), None)
    assert fifo["mean_slowdown"] == pytest.approx((1 + 7190 / 3600 + 7240 / 600) / 3), "a minute counts as ten"


def test_a_traces_users_get_fair_shares(tmp_path):
    header = "User|JobName|Submit|Start|End|AllocTRES"
    row = "{}|train|2026-01-01T09:00:{:02}|2026-01-01T10:00:00|2026-01-01T{}:00|gres/gpu=1".format
    sweep = [row("ada", second, "11:00") for second in range(5)]
    (tmp_path / "sacct").write_text("\n".join([header, *sweep, row("bo", 9, "11:10")]))
    fifo, balanced = means(tmp_path / "sacct", "fifo", "balanced", flags=("--gpus", 1))
    assert fifo["longest_wait_s"] == pytest.approx(5 * 3600 - 9)
    assert balanced["longest_wait_s"] == pytest.approx(4 * 3600 + 4200 - 4), "bo's job did not wait for the sweep"


def test_wrong_input_is_named(tmp_path):
    (tmp_path / "w.toml").write_text('job = [{ script = "a", workload = "bert", cuont = 3 }]')
    assert "Did you mean 'count'?" in refusal("simulate", tmp_path / "w.toml")
    assert "sacct" in refusal("simulate", FIXTURES / "query.csv")
    assert "Did you mean 'round-robin'?" in refusal("simulate", "--poisson", 5, "--policy", "roundrobin")


@needs_real_logs
@pytest.mark.parametrize("name", ["philly.csv.gz", "supercloud.csv.gz", "alibaba_2023_pods.csv"])
def test_real_traces_run_to_the_end(name):
    (balanced,) = means(REAL / "traces" / name, "balanced", flags=("--jobs", 150, "--gpus", 16))
    assert balanced["unfinished"] == 0 < balanced["mean_completion_s"]


def test_a_date_that_could_be_read_two_ways_is_refused(tmp_path):
    (tmp_path / "sacct").write_text(SACCT.replace("2026-01-01T", "01/02/2026 "))
    assert "day or month first" in refusal("simulate", tmp_path / "sacct")


def test_energy_counts_from_the_first_arrival(tmp_path):
    (tmp_path / "late.toml").write_text('job = [{ script = "a", workload = "bert", work_s = 9, at_s = 1e6 }]')
    (fifo,) = means(tmp_path / "late.toml", "fifo")
    assert 0 < fifo["energy_wh"] < 4 * 250 * fifo["makespan_s"] / 3600


def test_the_steps_that_sacct_lists_without_x_are_not_jobs(tmp_path):
    times = "2026-01-01T09:00:00|2026-01-01T09:00:00|2026-01-01T10:00:00"
    rows = [("7", "ada", "train", "02:00:00"), ("7.batch", "", "batch", ""), ("7.0", "", "python", "")]
    lines = [f"{job}|{user}|{name}|{times}|{limit}|cpu=4,gres/gpu=1" for job, user, name, limit in rows]
    with_ids = [f"JobID|{SACCT.splitlines()[0]}", *lines]
    for text in (with_ids, [line.partition("|")[2] for line in with_ids]):
        (tmp_path / "sacct").write_text("\n".join(text))
        assert answer("simulate", tmp_path / "sacct", "--policy", "fifo")["jobs"] == 1


def test_on_long_jobs_a_power_limit_removes_the_throttling_that_interleaving_cannot(tmp_path):
    (tmp_path / "work.toml").write_text(
        'card = [{}]\njob = [{ script = "a", workload = "sgemm", work_s = 1800 }, '
        '{ script = "b", workload = "resnet50", work_s = 1800, epochs = 90 }]'
    )
    balanced, efficient = means(tmp_path / "work.toml", "balanced", "efficient")
    assert balanced["throttled_s"] > 1000
    assert efficient["throttled_s"] == 0
    assert efficient["energy_wh"] < 0.96 * balanced["energy_wh"]
    assert efficient["makespan_s"] < 1.1 * balanced["makespan_s"]
    text = run("simulate", tmp_path / "work.toml", "--seeds", 1, "--policy", "balanced", "--policy", "efficient")[1]
    assert "efficient would change energy by -" in text
