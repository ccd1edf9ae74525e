"""Jobs under a release's own supervisors are adopted in every state, end as they really did, and can be cancelled."""

import signal
import subprocess

import psutil
import pytest

from tests.support.live import is_alive, until
from tests.support.releases import end_released_agent, start_released_agent, upgrade

GATE = "until [ -e {} ]; do sleep 0.02; done"
NO_GPU = ("--gpus", 0)


@pytest.fixture
def one_card(live, old_python):
    live.configure("[mock]\ngpus = 1")
    return start_released_agent(live, old_python)


def ending(live, job_id):
    job = live.ended(job_id)
    return job["state"], job["exit_code"], job["signal"], len(job["attempts"])


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def submit_busy(live, *flags):
    """Submit a job that works on its card until the file `busy` exists, and then exits with 5. Return its pid too."""
    work = " ".join((*live.program, "mock-job sgemm --setup 1 --work 1d --vram 3G >/dev/null"))
    script = f"echo $$; {work} & {GATE.format('busy')}; kill $!; wait; exit 5"
    job_id = live.submit(*flags, "--estimate", "1d", "--", "sh", "-c", script)
    until(lambda: live.json("show", job_id)["class"] == "compute")
    return job_id, live.pids(job_id)[0]


@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_running_jobs_end_as_they_really_did(one_card, how):
    live = one_card
    meanwhile = live.submit_gated(*NO_GPU, gate="early", status=4)
    done, failed = live.submit_gated(), live.submit_gated(*NO_GPU, status=3)
    killed, cancelled = (live.submit_gated(*NO_GPU, gate="never") for _ in range(2))
    pids = {job: live.pids(job)[0] for job in (meanwhile, done, failed, killed, cancelled)}

    end_released_agent(live, how)
    live.open_gate("early")
    until(lambda: not is_alive(pids[meanwhile]))
    live.start()

    assert ending(live, meanwhile) == ("failed", 4, None, 1)
    assert live.states()[1:] == ["running"] * 4
    live.run("cancel", cancelled)
    psutil.Process(pids[killed]).send_signal(signal.SIGKILL)
    live.open_gate()
    assert ending(live, done) == ("done", 0, None, 1)
    assert ending(live, failed) == ("failed", 3, None, 1)
    assert ending(live, killed) == ("failed", 137, "SIGKILL", 1)
    assert ending(live, cancelled) == ("cancelled", 143, "SIGTERM", 1)
    assert not any(map(is_alive, pids.values()))


@pytest.mark.parametrize("ends", ["meanwhile", "afterwards", "when cancelled at once"])
def test_a_job_that_was_being_cancelled_does_not_run_again(one_card, ends):
    live = one_card
    job = live.submit("--retries", 1, "--", "sh", "-c", f"trap 'touch told' TERM; echo $$; {GATE.format('go')}; exit 7")
    (pid,) = live.pids(job)
    live.spawn("cancel", "--grace", "1d", job, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    until((live.work / "told").exists)

    end_released_agent(live, "killed")
    if ends == "meanwhile":
        live.open_gate()
        until(lambda: not is_alive(pid))
    live.start()

    if ends == "when cancelled at once":
        live.run("cancel", "--grace", 0, job)
        assert ending(live, job) == ("cancelled", 137, "SIGKILL", 1)
    else:
        live.open_gate()
        assert ending(live, job) == ("cancelled", 7, None, 1)


@pytest.mark.parametrize("is_cancelled", [False, True], ids=["resumed", "cancelled"])
@pytest.mark.parametrize("flag", ["--preemptible", "--suspendable"])
def test_a_job_that_was_paused_for_another_goes_on_or_can_be_cancelled(one_card, flag, is_cancelled):
    live = one_card
    if flag not in live.run("submit", "--help").stdout:
        pytest.skip(f"This release has no {flag}.")
    paused, pid = submit_busy(live, flag)
    size = ("--vram", "2G") if flag == "--preemptible" else ("--exclusive",)
    urgent = live.submit_gated(*size, "--priority", 1, "--estimate", "1m", "--class", "compute", status=3)
    live.pids(urgent)
    until(lambda: is_stopped(pid) and live.json("show", paused)["state"] == "paused")

    upgrade(live, "killed")

    if is_cancelled:
        live.run("cancel", paused)
        assert live.ended(paused)["state"] == "cancelled"
        assert not is_alive(pid)
    live.open_gate()
    assert ending(live, urgent) == ("failed", 3, None, 1)
    if not is_cancelled:
        until(lambda: not is_stopped(pid) and live.show(paused)["state"] == "running")
        live.open_gate("busy")
        assert ending(live, paused) == ("failed", 5, None, 1)


def test_a_job_in_a_terminal_is_adopted_too(one_card):
    live = one_card
    command = live.spawn("run", "--", "sh", "-c", f"touch began; {GATE.format('go')}; exit 6", stdin=subprocess.DEVNULL)
    until((live.work / "began").exists)

    upgrade(live, "stopped")

    assert live.states() == ["running"]
    live.open_gate()
    assert command.wait() == 6
    assert ending(live, 1) == ("failed", 6, None, 1)
