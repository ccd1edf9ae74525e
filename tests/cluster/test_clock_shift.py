"""A node's times are moved onto the coordinator's clock, and nothing else is."""

import re

import pytest

from gpuco.cluster.coordinator.clock_shift import KEYS, TABLES, TIMES
from gpuco.cluster.coordinator.members import Member
from tests.support.live import until

LEAD_S = 1000.0
NAMES = ("best_at", "at", "now", "started_at", "until")  # a user's own, which look like gpuco's times


@pytest.fixture
def member():
    return Member("one", "one", clock_lead_s=LEAD_S)


def test_no_time_is_left_unmarked_and_a_name_has_one_meaning():
    assert [key.name for key in KEYS if not key.mark and re.search(r"(^|_)(at|since|until)$", key.name)] == []
    assert [key.name for key in KEYS if (key.name in TIMES) != bool(key.mark and key.mark.is_time)] == []
    assert [key.name for key in KEYS if (key.name in TABLES) != key.is_table] == []


def test_a_jobs_metrics_and_parameters_stay_as_printed_and_typed(agent, member):
    line = "echo gpuco-metric " + " ".join(f"{name}=7.5" for name in NAMES)
    parameters = [f"--param={name}=3" for name in NAMES]
    (job,) = agent.json("submit", *parameters, "--at", "+1s", "--time", "1h", "--", "sh", "-c", line)["ids"]
    view = agent.ended(job)
    assert (view["metrics"], view["parameters"]) == (dict.fromkeys(NAMES, 7.5), dict.fromkeys(NAMES, "3"))

    (attempt,) = view["attempts"]
    later = {key: view[key] + LEAD_S for key in ("submitted_at", "not_before", "started_at", "ended_at")}
    later["attempts"] = [attempt | {key: attempt[key] + LEAD_S for key in ("started_at", "ended_at")}]
    assert member.on_our_clock(view) == view | later


def test_so_do_the_metrics_in_the_live_view(agent, member):
    job = agent.submit("--", "sh", "-c", "echo gpuco-metric best_at=7.5 now=2; sleep 1000")
    until(lambda: agent.show(job)["metrics"])
    frame = agent.ask("snapshot", text="", most=10, history_s=1)
    shifted = member.on_our_clock(frame)
    assert [row["metrics"] for row in shifted["queue"]["rows"]] == [{"best_at": 7.5, "now": 2}]
    assert shifted["queue"]["now"] == frame["queue"]["now"] + LEAD_S
    assert shifted["lanes"]["bars"][0]["start_at"] == frame["lanes"]["bars"][0]["start_at"] + LEAD_S
    assert shifted["lanes"]["until"] == frame["lanes"]["until"] + LEAD_S
    assert shifted["history"] == frame["history"]
