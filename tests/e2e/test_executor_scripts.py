"""What `gpuco.Executor` does with the main script: as `ProcessPoolExecutor` under `spawn` if it has a guard."""

import json
import subprocess
import sys

import pytest

from tests.support.live import GPUCO, TIMEOUT_S
from tests.support.repositories import write_files

pytestmark = pytest.mark.usefixtures("real_time")

COMPARED = """
import concurrent.futures, dataclasses, decimal, enum, functools, json, multiprocessing, os, random, sys, threading
import gpuco

random.seed(7)
decimal.getcontext().prec = 3
sys.path.append("/added")
RATE, STATE, LOCK = 0.1, {}, threading.Lock()

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Point:
    x: int
    scale = 1

    def scaled(self):
        return Point(self.x * self.scale)

class Refused(Exception):
    pass

def set_up(value):
    global model
    model = STATE["model"] = value

@functools.lru_cache
def cached():
    return random.random()

def look():
    with LOCK:
        main = sys.modules["__main__"]
        names = __name__, os.path.basename(main.__file__), main.__spec__ and main.__spec__.name, main.look is look
        process = multiprocessing.get_start_method(), multiprocessing.current_process().name.partition("-")[0]
        values = random.random(), str(decimal.Decimal(1) / 3), RATE, STATE, model, cached()
        return names, process, values, sys.argv[2:], sys.path[0], sys.path.count("/added"), sys.flags.optimize

def echo(point, colour):
    return point.scaled(), type(point) is Point and colour is Colour.RED

def refuse():
    raise Refused

def draw(queue):
    queue.put(random.random())

def draw_in_a_child():
    (child := multiprocessing.Process(target=draw, args=(queue := multiprocessing.SimpleQueue(),))).start()
    child.join()
    return child.exitcode or queue.get()

def main():
    global RATE, model
    RATE, Point.scale, model = 0.5, 2, threading.Lock()
    options = {"initializer": set_up, "initargs": ("loaded",), "max_tasks_per_child": 6}
    spawn = multiprocessing.get_context("spawn")
    if sys.argv[1] == "gpuco":
        pool = gpuco.Executor(1, **options)
    else:
        pool = concurrent.futures.ProcessPoolExecutor(1, spawn, **options)
    with pool, multiprocessing.Manager() as manager:
        seen = [pool.submit(look).result(), pool.submit(look).result()]
        point, is_itself = pool.submit(echo, Point(3), Colour.RED).result()
        seen += [point.x, type(point) is Point, is_itself, type(pool.submit(refuse).exception()) is Refused]
        pool.submit(draw, queue := manager.Queue()).result()
        seen += [queue.get(), pool.submit(draw_in_a_child).result()]
        seen.append(pool.submit(look).result() == seen[0])  # in a new worker
    print(json.dumps(seen))

if __name__ == "__main__":
    main()
"""


def python(node, *words, **options):
    how = {"env": node.env, "cwd": node.work, "text": True, "timeout": TIMEOUT_S, "capture_output": True}
    ended = subprocess.run([sys.executable, *words], **how, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def script(node, code):
    (node.work / "client.py").write_text(code)
    return python(node, "client.py")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="ProcessPoolExecutor has no max_tasks_per_child")
@pytest.mark.parametrize("start", [["lab/client.py"], ["-O", "-m", "lab.client"]])
def test_a_guarded_script_gets_what_a_process_pool_gives_it(agent, start):
    (agent.work / "lab").mkdir()
    (agent.work / "lab/client.py").write_text(COMPARED)
    ours, theirs = (json.loads(python(agent, *start, pool, "word")) for pool in ("gpuco", "standard"))
    assert ours == theirs
    assert ours[-1] is True
    assert agent.states() == ["done", "done"]


def test_a_guarded_script_may_also_send_what_a_process_pool_refuses(agent):
    code = """
import os, random, gpuco
os.environ["CUDA_VISIBLE_DEVICES"] = "7"
os.system("echo $CUDA_VISIBLE_DEVICES >> cards")
random.seed(1)
RATE, STATE, CALLS = 0.1, {}, []

def fill():
    STATE["model"] = "loaded"

def rate():
    return RATE, STATE["model"]

class Scaler:
    def scale(self, x):
        return helper(x)

def helper(x):
    return x * factor

def nested():
    with gpuco.Executor(1, initializer=fill) as inner:
        return inner.submit(rate).result()

pool = gpuco.Executor(1, initializer=fill)

if __name__ == "__main__":
    open(__file__, "w").write("raise SystemExit('edited')")
    RATE = 0.5
    assert pool.submit(random.Random.random, random.Random(1)).result() == pool.submit(lambda: random.random()).result()
    for factor in (2, 3):
        assert pool.submit(Scaler().scale, 5).result() == 5 * factor
        assert pool.submit(lambda: (RATE, rate())).result() == (0.5, (0.5, "loaded"))
        assert pool.submit(rate).result() == (0.1, "loaded")
        assert pool.submit(lambda: CALLS.append(1) or len(CALLS)).result() == factor - 1

    class Late(Scaler):
        pass

    def helper(x):
        return -x

    late = pool.submit(Late).result()
    assert (type(late), pool.submit(helper, 1).result()) == (Late, -1)
    assert pool.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == open("cards").read().split()[1] != "7"
    assert pool.submit(nested).result() == (0.1, "loaded")
"""
    script(agent, code)


def test_a_script_that_submits_outside_its_guard_is_never_run_again(agent):
    code = """
import multiprocessing, gpuco
print("ran", file=open("runs", "a"), flush=True)

def spawn():
    (child := multiprocessing.get_context("spawn").Process(target=print, args=(__file__,))).start()
    child.join()
    return child.exitcode

with gpuco.Executor(1) as pool:
    assert pool.submit(spawn).result() == 0
if __name__ == "__main__":
    with gpuco.Executor(1) as pool:
        assert pool.submit(spawn).result() == 0
"""
    script(agent, code)
    assert (agent.work / "runs").read_text() == "ran\n"


def test_code_from_no_file_needs_no_import(agent):
    code = """
import gpuco
print("ran", file=open("runs", "a"), flush=True)
def double(x):
    return 2 * x
if __name__ == "__main__":
    print(gpuco.Executor(1).submit(double, 4).result())
"""
    assert python(agent, "-c", code) == python(agent, "-", input=code) == "8\n"
    assert (agent.work / "runs").read_text() == "ran\n" * 2


def test_a_script_that_cannot_be_imported_breaks_the_executor_with_the_cause(agent):
    code = """
import gpuco, pytest
if __name__ == "__main__":
    for count, error in ((0, ValueError), (1.5, TypeError)):
        with pytest.raises(error, match="max_tasks_per_child"):
            gpuco.Executor(max_tasks_per_child=count)
    print(gpuco.Executor(1).submit(int).exception())
else:
    gpuco.Executor(1).submit(int)
"""
    assert "Importing the main script failed in job 1: RuntimeError: The main script submits" in script(agent, code)
    assert len(agent.states()) == 1


def test_later_workers_run_the_code_of_the_start_even_after_clean(agent, tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "util.py").write_text("VALUE = 1\n")
    (folder / "client.py").write_text(f"""
import os, subprocess, gpuco, util

def look():
    return util.VALUE, int(os.environ["GPUCO_JOB_ID"])

if __name__ == "__main__":
    with gpuco.Executor(1, max_tasks_per_child=1) as pool:
        assert pool.submit(look).result() == (1, 1)
        gpuco.Client().wait(1)
        for path in (util.__file__, __file__):
            open(path, "w").write("VALUE = 777")
        subprocess.run([{GPUCO!r}, "clean", "1"], check=True)
        assert not gpuco.Client().queue(ended_too=True)
        assert pool.submit(look).result() == (1, 2)
""")
    python(agent, folder / "client.py")


def test_the_workers_of_a_job_run_its_code_and_read_the_config_that_an_earlier_job_has_made(agent):
    client = """
import gpuco, util

def look():
    return util.VALUE, open("made.yaml").read()

if __name__ == "__main__":
    print(*look(), *gpuco.Executor(1).submit(look).result())
"""
    write_files(
        agent.work, {"client.py": client, "util.py": "VALUE = 'submitted'", "made.yaml": "stale", "new": "made"}
    )
    first = agent.submit("--gpus", 0, "--hold", "--", "cp", "new", "made.yaml")
    second = agent.submit("--gpus", 0, "--after", first, "--", sys.executable, "client.py")
    write_files(agent.work, {"util.py": "VALUE = 'edited'"})
    agent.run("release", first)
    agent.run("wait", second)
    assert agent.log(second).split() == ["submitted", "made"] * 2


def test_with_cwd_the_script_is_imported_where_it_ran(agent):
    code = """
import os, gpuco
SETTING = open("setting").read()

def look():
    return SETTING, os.path.basename(os.getcwd())

if __name__ == "__main__":
    os.mkdir("out")
    print(*gpuco.Executor(1, cwd="out").submit(look).result())
"""
    write_files(agent.work, {"setting": "found"})
    assert script(agent, code) == "found out\n"
