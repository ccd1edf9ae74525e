import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.live import GPUCO, is_alive, until
from tests.support.terminal import Terminal

pytestmark = pytest.mark.usefixtures("real_time")


def test_input_output_and_exit_status_pass_through(agent):
    script = "tr a-z A-Z; echo $CUDA_VISIBLE_DEVICES >&2; exit 7"
    result = agent.run("run", "--on", 1, "--", "sh", "-c", script, input="hello", status=7)
    assert (result.stdout, result.stderr.splitlines()[-1]) == ("HELLO", "1")
    assert (agent.show(1)["state"], agent.show(1)["exit_code"]) == ("failed", 7)
    agent.run("run", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


def test_it_gets_the_variables_of_its_script_and_of_the_command_line(agent):
    (agent.work / "show.sh").write_text("#gpuco --env SEED=1 --env SPLIT=train\necho $SEED $SPLIT\n")
    assert agent.run("run", "--env", "SEED=2", "--", "sh", "show.sh").stdout == "2 train\n"


def test_it_waits_its_turn_across_a_restart_and_ctrl_c_gives_up(agent):
    agent.submit_gated("--gpus", 2)
    patient, impatient = (Terminal(agent, GPUCO, "run", "--", "echo", f"ran {n}") for n in (1, 2))
    patient.expect("is queued")
    impatient.expect("is queued")
    impatient.type("\x03")
    assert impatient.status() in (130, -signal.SIGINT)
    until(lambda: "cancelled" in agent.states())
    agent.kill()
    agent.start()
    agent.open_gate()
    assert (patient.status(), "ran 1" in patient.seen, "ran 2" in impatient.seen) == (0, True, False)


def test_ctrl_c_reaches_the_program_once_and_pdb_works(agent):
    program = "import signal\ntry:\n print('ready'); signal.pause()\nexcept KeyboardInterrupt:\n breakpoint()\nexit(4)"
    terminal = Terminal(agent, GPUCO, "run", "--", sys.executable, "-c", program)
    terminal.expect("ready")
    terminal.type("\x03")
    terminal.expect("(Pdb)")
    terminal.type("6 * 7\nc\n")
    assert (terminal.status(), "42" in terminal.seen) == (4, True)


def test_bash_has_job_control_and_the_card_is_released_when_the_terminal_goes(agent):
    terminal = Terminal(agent, GPUCO, "run", "--gpus", 2, "--", "bash", "--norc")
    terminal.type("setsid -f sh -c 'echo $$ > p; mv p pid; exec sleep 999'; sh -c 'echo a$((1+1)); exec sleep 999'\n")
    terminal.expect("a2")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    until((agent.work / "pid").exists)
    waiting = agent.submit("--", "true")
    terminal.hang_up()
    agent.run("wait", waiting)
    assert not is_alive(int((agent.work / "pid").read_text()))
    assert "no job control" not in terminal.seen


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_job_ends_with_the_command(agent, number):
    terminal = Terminal(agent, GPUCO, "run", "--", "sh", "-c", "echo ready; exec sleep 999")
    terminal.expect("ready")
    terminal.process.send_signal(number)
    assert agent.ended(1)["state"] in ("cancelled", "failed")
    assert terminal.status() == -number


def test_a_cancel_after_the_supervisor_was_killed_spares_the_users_shell(agent):
    terminal = Terminal(agent, "bash", "--norc")
    terminal.type(f"sleep 999 & {GPUCO} run -- sh -c 'trap \"\" HUP; echo re$((1+1)); exec sleep 998'\n")
    terminal.expect("re2")
    family = {tuple(p.cmdline()): p for p in psutil.Process(terminal.process.pid).children(recursive=True)}
    until(lambda: agent.show(1)["script_changed"] is not None)
    next(p for p in psutil.Process(terminal.process.pid).children(recursive=True) if p.name() == "gpuco-job").kill()
    agent.run("cancel", 1)
    agent.ended(1)
    assert is_alive(family["sleep", "999"].pid)
    assert terminal.process.poll() is None


def test_queue_on_a_terminal_folds_a_sweep_and_shows_names_as_text(agent):
    agent.run("submit", "--hold", "--array", "1-300", "--name", "[red]\x1b]0;x\x07", "--", "true")
    terminal = Terminal(agent, GPUCO, "queue")
    assert terminal.status() == 0
    assert (terminal.seen.count("\n"), "\x1b]" in terminal.seen) == (2, False)
    assert r"[red]\x1b]0;x\x07 ×300" in terminal.seen


def test_the_demo_opens_top_on_a_terminal(live):
    terminal = Terminal(live, GPUCO, "demo", "--top")
    terminal.expect("Timeline")
    terminal.type("q")
    assert terminal.status() == 0


def test_ctrl_z_keeps_a_waiting_job_from_starting_until_fg(agent):
    agent.run("drain")
    terminal = Terminal(agent, "bash", "--norc")
    terminal.type(f"{GPUCO} run -- sh -c 'echo ran$((1+1))'\n")
    terminal.expect("is queued")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    agent.run("resume")
    assert agent.states() == ["held"]
    terminal.type("fg\n")
    terminal.expect("ran2")


def test_top_without_colour_leaves_the_colours_to_the_terminal(agent):
    agent.env["NO_COLOR"] = "1"
    terminal = Terminal(agent, GPUCO, "top")
    terminal.expect("Policy")
    terminal.type("q")
    assert terminal.status() == 0
    assert not re.search(r"\x1b\[[\d;]*\b(3[0-8]|4[0-8]|9[0-7])[;m]", terminal.seen)


def test_a_stopped_process_of_its_group_stays_stopped(agent):
    """Under setsid the group has no parent in its session, so the kernel wakes it if a tie to that comes and goes."""
    script = "sleep 999 & echo $! > p; mv p pid; until [ -e stopped ]; do sleep 0.02; done; "
    script += f"{GPUCO} run -- true; touch ran; exec sleep 998"
    with subprocess.Popen(["sh", "-c", script], env=agent.env, cwd=agent.work, start_new_session=True) as shell:
        try:
            until((agent.work / "pid").exists)
            bystander = psutil.Process(int((agent.work / "pid").read_text()))
            bystander.suspend()
            until(lambda: bystander.status() == psutil.STATUS_STOPPED)
            agent.open_gate("stopped")
            until(lambda: (agent.work / "ran").exists() or shell.poll() is not None)
            assert (shell.poll(), agent.ended(1)["state"]) == (None, "done")
            until(lambda: not any(process.name() == "gpuco-job" for process in agent.processes()))
            assert bystander.status() == psutil.STATUS_STOPPED
        finally:
            shell.kill()


def test_a_job_that_gpuco_ended_never_exits_0(agent):
    script = "trap 'exit 0' TERM; touch ready; while :; do sleep 0.02; done"
    run = agent.spawn("run", "--", "sh", "-c", script)
    until((agent.work / "ready").exists)
    agent.run("cancel", 1, "--grace", "1h")
    assert (run.wait(), agent.ended(1)["state"]) == (1, "cancelled")


def test_a_job_behind_a_shell_is_expected_at_its_time_limit(agent):
    terminal = Terminal(agent, GPUCO, "run", "--time", "4h", "--", "sh")
    terminal.type("echo $((6 * 7))\n")
    terminal.expect("42")
    waiting = agent.show(agent.submit_gated("--gpus", 2))
    assert waiting["expected_start_at"] - agent.show(1)["started_at"] == pytest.approx(4 * 3600, rel=0.02)
    terminal.type("exit\n")
    assert terminal.status() == 0
