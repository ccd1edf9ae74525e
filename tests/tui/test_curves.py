"""The curves of a job and of a sweep, and warnings in the queue."""

import pytest

from gpuco.display.curve_layout import Scale, lines_of, runs_to_draw, scale_for
from gpuco.tui.line_plot import Series, plot

PRINTS = """
for step in 1 2 3; do echo "step $step/9 val_loss=0.$(( {lr} + 3 - step )) val_acc=0.$(( {lr} + step ))"; done
until [ -e go ]; do sleep 0.02; done
while [ {lr} = 1 ]; do echo "loss=nan"; sleep 0.05; done
"""


def drawn(*series, scale=Scale(0.0, 1.0, False), by_step=True):
    return ["".join(part.text for part in line).rstrip() for line in plot(series, scale, by_step, 29, 3)]


def test_a_plot_has_its_range_the_marks_of_its_leaders_and_where_a_run_went_nan():
    flat, broken = [(0, 1.0), (100, 1.0)], [(0, 0.0), (25, 0.0), (50, None), (75, 0.0), (90, None)]
    assert drawn(Series(flat, "green", "★"), Series(broken, "dim")) == [
        "       1┤⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉⠉★",
        "       0┤⣀⣀⣀⣀⣀⡀        ×",
        "        └ step 0 ─── step 100",
    ]


@pytest.mark.parametrize(
    "curve",
    [[], [[0, 1, None, None]], [[0, 1, 5.0, None]], [[-1e308, 1e308, -1.7e308, None], [1e308, -1e308, 1.7e308, None]]],
)
def test_any_curve_can_be_drawn(curve):
    (line,), by_step = lines_of([curve])
    assert len(drawn(Series(line, "cyan"), scale=scale_for("loss", [line]), by_step=by_step)) == 3


def test_the_scale_fits_the_sound_runs_and_time_orders_steps_that_start_again():
    lines, by_step = lines_of([[[1, 1, 4.0, None], [2, 2, 0.1, None]], [[1, 5, 1e9, None], [3, 1, None, None]]])
    assert (by_step, lines[1]) == (False, [(1, 1e9), (3, None)])
    runs = [{"state": state, "reason_code": "", "warnings": [], "metrics": {}} for state in ("done", "failed")]
    assert scale_for("loss", lines, runs) == (0.1, 4.0, True)


def test_of_thousands_of_runs_it_draws_the_best_those_at_work_and_a_spread():
    run = {"state": "done", "warnings": [], "stop_early": None}
    runs = [run | {"id": n, "metrics": {"val_loss": 5000 - n}, "ended_at": None if n == 77 else 1} for n in range(5000)]
    ids = [each["id"] for each in runs_to_draw(runs, "val_loss", 40)]
    assert (len(ids), ids[:3], ids[-1], 77 in ids) == (40, [4999, 4998, 4997], 0, True)


def test_a_sweep_and_a_job_are_drawn_live_and_a_warning_shows_on_the_folded_row(agent, top):
    agent.run("submit", "--gpus", 0, "--cpus", 0.1, "--name", "[b]x", "--param", "lr=1,4", "--shell", "--", PRINTS)

    async def scenario(viewer):
        await viewer.sees("2 running")
        await viewer.press("g")
        await viewer.sees("Sweep g1: val_acc, higher is better (metric 1 of 2)", "★ job 2  0.7  running  lr=4")
        await viewer.press("m")
        await viewer.sees("val_loss, lower is better", "★ job 1  0.1  running  lr=1")
        agent.open_gate()
        await viewer.sees("★ job 2  0.4  done", "running, NaN")
        await viewer.press("escape")
        await viewer.sees("!NaN", "1 NaN; 1 running, 1 done", "g1: job 1: its loss")
        await viewer.press("enter")
        await viewer.choose("1")
        await viewer.press("enter", "6")
        await viewer.sees("Job 1 ([b]x) running ! its loss", "val_acc 0.4", "loss nan", "┤")

    top(scenario)
