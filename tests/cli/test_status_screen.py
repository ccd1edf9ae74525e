"""The sums and the layout of `gpuco status`, from replies that are written here."""

import json

import pytest

from gpuco.cli.inspect.status_screen import print_screen
from gpuco.cli.table import width_of
from gpuco.client.api_types import Job
from gpuco.display.status_summary import summarise

NOW = 2_000_000_000.0
PERIOD = {"now": NOW, "since_at": NOW - 36_000, "start": "last_look"}


def run(job_id, state="done", warning=None, metrics=(), **others):
    return {
        "id": job_id,
        "batch": 1,
        "name": "train.py",
        "group": None,
        "state": state,
        "reason": state,
        "reason_code": state,
        "ended_at": None if state == "running" else NOW - 60,
        "command": ["train"],
        "parameters": {},
        "directory": "/home/ada",
        "metrics": json.dumps(dict(metrics)),
        "stop_early": None,
        "gpu_hours": 10.0,
        "warnings": [{"code": warning, "text": "its evidence"}] if warning else [],
        "wasted_gpu_hours": {},
        **others,
    }


def sweep(group, **counts):
    return {"group": group, "name": "train.py", "counts": {"cancelled": 0, **counts}, "expected_end_at": None}


def test_no_hour_is_wasted_twice():
    runs = [
        run(1, "failed", wasted_gpu_hours={"stalled": 4.0, "not_finite": 1.0}),
        run(2, "running", "stalled", wasted_gpu_hours={"stalled": 3.0, "not_finite": 9.0}),
        run(3, "cancelled", reason_code="stopped_early"),
        run(4, "failed", ended_at=NOW - 40_000),
    ]
    status = summarise([{"period": PERIOD, "runs": runs}])
    assert status["wasted_gpu_hours"] == {"total": 20, "stalled": 7, "not_finite": 8, "failed": 5}
    assert (status["gpu_hours"], status["ended"]) == (30, {"failed": 1, "stopped_early": 1})


def test_the_most_urgent_comes_first_and_a_sweep_is_judged_as_it_is_stopped(capsys):
    early = {"group": "g1", "stop_early": "cost:min", "parameters": {"n": "1"}}
    runs = [
        *(run(1, "running", "starved"), run(2, "done", "not_finite"), run(3, "running", "stalled")),
        run(4, metrics={"cost": 2, "val_acc": 0.9}, **early),
        run(5, metrics={"cost": 1, "val_acc": 0.1}, **early),
        run(6, "cancelled", reason_code="stopped_early", **early),
    ]
    status = summarise([{"period": PERIOD, "runs": runs, "sweeps": [sweep("g1", done=2, stopped_early=1)]}])
    assert [item["code"] for item in status["attention"]] == ["stalled", "not_finite", "starved"]
    print_screen(status)
    screen = capsys.readouterr().out
    for text in ("stalled: its evidence", "done, but its evidence", "best cost=1 by 5; 2 done, 1 stopped early"):
        assert text in screen


@pytest.mark.parametrize("width", [60, 80, 100])
@pytest.mark.parametrize("count", [1, 3, 40])
def test_it_fits_one_screen(capsys, monkeypatch, count, width):
    monkeypatch.setenv("COLUMNS", str(width))
    names = [f"{'模型' * 9}{chr(65 + n % 26)}{'x' * n}" for n in range(count)]
    runs = [run(n, "failed", error=f"{name}Error: {'long ' * 90}") for n, name in enumerate(names, 100)]
    runs += [run(f"ws2:{n}", "running", "idle_warning", name=name) for n, name in enumerate(names)]
    runs += [run(2 * n, name=name) for n, name in enumerate(names, 1000)]
    print_screen(summarise([{"period": PERIOD, "runs": runs, "sweeps": [sweep(name, done=2) for name in names]}]))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 23
    assert max(map(width_of, lines)) <= width
    assert {"Needs you", "Failed", "Sweeps", "Done", "Running"} <= set(lines)
    assert sum(" more" in line for line in lines[:-1]) == (4 if count == 40 else 0)


def test_a_run_that_was_stopped_early_is_ok():
    def is_ok(code):
        times = dict.fromkeys(("exit_code", "gpus", "submitted_at", "started_at", "ended_at"))
        return Job.from_view(run(1, "cancelled", reason_code=code, **times)).ok

    assert (is_ok("stopped_early"), is_ok("cancelled")) == (True, False)
