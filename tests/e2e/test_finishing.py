"""A script whose program finishes after its checkpoint signal."""

import pytest

PROGRAM = """
import os, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(print("Epoch 10/10") or int(sys.argv[1])))
print(os.getpid(), flush=True)
while os.environ["GPUCO_ATTEMPT"] == "1":
    signal.pause()
"""


@pytest.mark.parametrize(("code", "attempts"), [(0, 1), (1, 2)])
def test_it_goes_on_only_if_the_program_has_done_its_work_and_exited_well(agent, code, attempts):
    (agent.work / "train.py").write_text(PROGRAM)
    agent.configure("[jobs]\ncheckpoint_s = 36000\n")
    agent.ask("reload")
    script = ("bash", "-c", 'timeout 1000 "$@" | cat; echo $GPUCO_ATTEMPT >> next', "-")
    train = (agent.python, "-S", "train.py", code)
    agent.pids(job := agent.submit("--checkpoint", "USR1", "--gpus", 2, "--estimate", "5d", "--", *script, *train))
    agent.submit("--priority", 1, "--", "true")
    view = agent.ended(job)
    assert (view["state"], len(view["attempts"])) == ("done", attempts)
    assert (agent.work / "next").read_text() == f"{attempts}\n"
