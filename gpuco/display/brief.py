"""Words the brief verdict on a job or a sweep. Its length is bounded, whatever the jobs have printed.

The verdict of a job has its outcome and time, up to METRICS metrics and WARNINGS warnings, its error or else its last
lines, and its log's path. For more than ONE_BY_ONE jobs it has their count by state, the best run, the ids of those
that did not succeed, and the verdict of the first that failed.
"""

from __future__ import annotations

from collections import Counter

from gpuco.common.text import printable
from gpuco.common.units import duration_text, ranges_text, tally_text
from gpuco.display import figures, ranking
from gpuco.display.outcome import in_words, marked, outcome_of, outcome_text
from gpuco.display.run_settings import settings_text
from gpuco.display.status_summary import best_of
from gpuco.protocol.rows import cut_down, name_with_parameters, unpacked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

    from gpuco.protocol.replies.jobs import JobId, JobView
    from gpuco.protocol.replies.runs import RunView

ONE_BY_ONE = 3  # more jobs than these are summed up
METRICS, WARNINGS, LAST_LINES, LONGEST_NAME, LONGEST_LINE = 6, 3, 3, 80, 300


def verdict(jobs: Sequence[JobView], with_error: Callable[[JobView], JobView]) -> list[str]:
    """`with_error` adds what a failed job's log says. It is called for a few jobs at most."""
    if not jobs[ONE_BY_ONE:]:
        return [line for job in jobs for line in job_lines(with_error(job))]
    runs = [unpacked(cut_down(job, 0, is_waiting=False)) for job in jobs]
    group, *others = {job["group"] for job in jobs}
    subject = f"Jobs {ranges_text(job['id'] for job in jobs)}" + (f" of {group}" if group and not others else "")
    worst = worst_of(runs)
    example = [line for job in jobs if job["id"] == worst for line in job_lines(with_error(job))]
    return [printable(f"{subject}: {tally_text(Counter(map(outcome_of, runs)))}."), *summary_lines(runs), *example]


def job_lines(job: JobView) -> list[str]:
    """Return its outcome and time, its key metrics, its warnings, its error and its log."""
    details = [_metrics_text(job)] if job["metrics"] else []
    details += (f"Warning: {each['text']}" for each in job["warnings"][:WARNINGS])
    if job["error"]:
        details.append(f"Error: {job['error']}")
    else:
        details += (f"| {line}" for line in (job["last_lines"] or [])[-LAST_LINES:])
    name = _cut(name_with_parameters(job), LONGEST_NAME)
    lines = _bounded([f"Job {job['id']} ({name}): {_outcome(job)}.", *(f"  {line}" for line in details)])
    on_node = f"{job['node']}:" if isinstance(job["id"], str) else ""
    return [*lines, printable(f"  Log: {on_node}{job['log']}")] if job["log"] else lines


def summary_lines(runs: Sequence[RunView]) -> list[str]:
    """Return the best of many runs, and the ids of those that went wrong or have not ended."""
    return _bounded(f"  {line}" for line in _summary(runs))


def worst_of(runs: Sequence[RunView]) -> JobId | None:
    """Return the run that speaks for those that went wrong: the first to fail, or else one with a warning."""
    failed = sorted((run for run in runs if run["state"] == "failed"), key=lambda run: run["ended_at"] or 0.0)
    others = (run for run in runs if run["warnings"] or run["state"] == "held")
    return failed[0]["id"] if failed else next((run["id"] for run in others), None)


def _summary(runs: Sequence[RunView]) -> Iterator[str]:
    goal = ranking.default_goal(runs)
    if best := goal and best_of(list(runs), goal):
        run = next(run for run in runs if run["id"] == best["id"])
        settings = marked(_cut(settings_text(best["parameters"], best["parameters"]), LONGEST_NAME), run["state"])
        so_far = " so far" if any(each["ended_at"] is None for each in runs) else ""
        yield f"Best{so_far}: job {run['id']}{f' ({settings})' if settings else ''}, {_metrics_text(run, goal)}"
    ids: dict[str, list[JobId]] = {}
    for run in runs:
        for code in (outcome_of(run), *(each["code"] for each in run["warnings"])):
            ids.setdefault(code, []).append(run["id"])
    if listed := [f"{in_words(code)}: {ranges_text(its, max_ranges=4)}" for code, its in ids.items() if code != "done"]:
        yield "; ".join(listed)


def _outcome(job: JobView) -> str:
    state, reason = outcome_text(job), job["reason"].rstrip(".")
    if job["run_s"] is not None:
        state += f" {'for' if job['ended_at'] is None else 'after'} {duration_text(job['run_s'])}"
    if job["run_s"] is not None and job["attempts"] and (number := job["attempts"][-1]["number"]) > 1:
        state += f" of attempt {number}"
    if job["ended_at"] is None and job["now"] and (at := job["expected_end_at"]):
        state += f", to end in about {figures.roughly(at - job['now'])}"
    warned = (each["code"] for each in job["warnings"])
    if job["reason_code"] in ("finished", "started", *warned) or reason == outcome_text(job):
        return state
    return reason if job["run_s"] is None and reason.startswith(job["state"]) else f"{state}: {reason}"


def _metrics_text(run: RunView | JobView, goal: ranking.Goal | None = None) -> str:
    """Give more digits than a table does, since a program compares runs by these."""
    values = {name: run["metrics"][name] for name in ranking.main_metrics([run], goal, METRICS)}
    more = len(run["metrics"]) - len(values)
    pairs = (f"{name}={'nan' if value is None else format(value, '.10g')}" for name, value in values.items())
    return " ".join(pairs) + (f" and {more} more in `gpuco show {run['id']}`" if more else "")


def _bounded(lines: Iterable[str]) -> list[str]:
    return [_cut(printable(line), LONGEST_LINE) for line in lines]


def _cut(text: str, longest: int) -> str:
    """Cut between words, since a part of a number would be another number."""
    return text if len(text) <= longest else f"{text[:longest].rpartition(' ')[0].rstrip() or text[:longest]} …"
