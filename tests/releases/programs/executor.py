"""Follows the manual of 7036add."""

import os
import signal
import sys

import gpuco


def load(value):
    global factor
    factor = value


with gpuco.Executor(max_workers=2, initializer=load, initargs=(3,), vram="1G", idle_s=5) as pool:
    assert list(pool.map(lambda number: number * factor, range(5))) == [0, 3, 6, 9, 12]
    assert pool.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() in ("0", "1")
    assert isinstance(pool.submit(divmod, 1, 0).exception(), ZeroDivisionError)
    assert isinstance(pool.submit(signal.raise_signal, signal.SIGKILL).exception(), gpuco.WorkerLostError)
    assert pool.submit(pow, 2, 5).result() == 32

client = gpuco.Client()
script = "import gpuco, os; gpuco.report(val_acc={lr}); print(os.getcwd(), os.environ['KEPT'])"
ids = client.map([sys.executable, "-c", script], [{"lr": 0.1}, {"lr": 0.5}], env={"KEPT": "yes"}, cwd="/", gpus=0.5)
jobs = client.wait(ids)
assert [job.details["metrics"] for job in jobs] == [{"val_acc": 0.1}, {"val_acc": 0.5}]
assert client.logs(jobs[0], tail=1) == "/ yes\n"
print("all is well")
