import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.live import GPUCO, path_for_prompt_fits, until
from tests.support.logs import FIXTURES

pytestmark = pytest.mark.usefixtures("real_time")

NCU = """#!{python}
import shutil, sys
shutil.copy({results!r}, sys.argv[sys.argv.index("--log-file") + 1])
print(*sys.argv[-2:])
"""


def fake_ncu(live, results):
    (live.work / "ncu").write_text(NCU.format(python=sys.executable, results=str(results)))
    (live.work / "ncu").chmod(0o755)
    (live.work / "train.py").touch()
    return {"PATH": f"{live.work}:{live.env['PATH']}"}


def test_the_agent_fits_its_card_in_a_worker(live):
    """The jobs go on for as long as a slow machine needs. tests/world/logic checks that the fit is right."""
    live.configure_a_hot_card()
    live.start(env={"PYTHONPATH": path_for_prompt_fits(live.work)})
    live.run("submit", "--array", "1-100", "--", GPUCO, "mock-job", "sgemm", "--work", "240s")
    until(lambda: live.ask("gpus")[0]["thermal_model"])
    assert "numpy" not in Path(f"/proc/{live.process.pid}/maps").read_text()


def test_record_writes_what_analyze_reads_from_a_pipe_and_never_overwrites(live):
    live.configure('backend = "mock"')
    live.env["GPUCO_SPEED"] = "20"  # it only counts samples
    recorded = live.run("record", "--count", 3).stdout
    assert [card["samples"] for card in live.json("analyze", "-", input=recorded)["gpus"]] == [3, 3]
    live.start("--mock-gpus", 3)
    recorder = live.spawn("record", "-o", "gpu.csv")
    until(lambda: (live.work / "gpu.csv").exists() and (live.work / "gpu.csv").read_text().count("\n") > 6)
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0
    live.run("record", "-o", "gpu.csv", "--count", 1)
    result = live.json("analyze", "gpu.csv")
    assert (len(result["gpus"]), result["skipped_rows"]) == (3, 0)
    (live.work / "notes").write_text("precious")
    live.run("record", "-o", "notes", "--count", 1, status=2)
    assert (live.work / "notes").read_text() == "precious"


def test_the_replay_backend_serves_a_log_as_live_cards(live):
    live.env["GPUCO_SPEED"] = "100"
    live.run("agent", "--detach", "--backend", "replay", "--log", FIXTURES / "rotation.csv")
    hot, cool = until(lambda: (cards := live.ask("gpus"))[0]["throttled"] and cards)
    assert (hot["temperature_c"] >= 80, cool["throttled"]) == (True, False)
    live.run("wait", live.submit("--", "true"))
    assert "do not react" in (live.home / "agent.log").read_text()
    assert "go together" in live.run("agent", "--backend", "replay", status=2).stderr


def test_a_saved_calibration_is_used_by_the_agent_and_the_mock(live):
    named = live.json("calibrate", FIXTURES / "query.csv", "--save", "desk")["gpus"][0]
    nameless = live.json("calibrate", FIXTURES / "rotation.csv", "--save")["gpus"][0]
    cards = '[{}, { profile = "desk-1" }, {}, {}]'
    live.configure(f'[gpus]\nprofiles = {{ 3 = "{nameless["profile"]}" }}\n[mock]\ncards = {cards}')
    live.start()
    models = [card["thermal_model"] for card in live.json("gpus")]
    assert (models[0], models[2], models[3]) == (named["model"], None, nameless["model"])


def test_ctrl_c_cancels_a_profile(agent):
    profiler = agent.spawn("profile", "--time", "1d", "--", "sleep", 1000, stderr=subprocess.PIPE)
    assert b"Ctrl-C" in profiler.stderr.readline()
    profiler.send_signal(signal.SIGINT)
    assert (profiler.wait(), agent.ended(1)["state"]) == (130, "cancelled")


def test_ncus_counters_become_the_kinds_class(agent):
    env = fake_ncu(agent, FIXTURES / "ncu_raw_german.csv")
    assert agent.json("profile", "--ncu", "--", sys.executable, "train.py", env=env)["compute_pct"] == 62.5
    assert agent.log(1) == f"{sys.executable} train.py\n"
    (kind,) = agent.json("profiles")["jobs"]
    assert (kind["name"], kind["class"], kind["runs"], kind["run_s"]) == ("train.py", "compute", 1, None)


def test_ncus_permission_error_is_explained(agent):
    (agent.work / "said").write_text("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n")
    error = agent.run("profile", "--ncu", "--", "true", env=fake_ncu(agent, agent.work / "said"), status=1).stderr
    assert "NVreg_RestrictProfilingToAdminUsers=0" in error


def test_a_pair_is_timed_alone_on_one_card_and_on_two(agent):
    job = "sh -c 'echo $0 $CUDA_VISIBLE_DEVICES'"
    result = agent.json("profile", "--pair", f"{job} A", f"{job} B")
    assert sorted(agent.log(1).splitlines()) == ["A 0"] * 3 + ["B 0"] * 2 + ["B 1"]
    assert result["one_card"]["slowdown"][0] == pytest.approx(result["one_card"]["run_s"][0] / result["alone_s"][0])
    assert agent.json("profiles")["jobs"] == []
    assert "did not finish" in agent.run("profile", "--pair", "true", "false", status=1).stderr
