"""A job's cause is the error that ended it."""

import pytest

from gpuco.supervisor.last_error import last_error
from gpuco.supervisor.output_reader import OutputReader

MESSAGE = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. If reserved memory is large try setting max_split_size_mb:128"
)
OOM, KEY = f"torch.OutOfMemoryError: {MESSAGE}", "KeyError: 'labels'"
PEER = "RuntimeError: [gloo/pair.cc:534] Connection closed by peer [10.0.0.2]:4000"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
WRAPPING = "\nThe above exception was the direct cause of the following exception:\n\n"
HINTS = "CUDA kernel errors might be asynchronously reported\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"
CAUSES = ("out_of_memory", "out_of_ram", "device_error", "lost_peer")


def traceback(error, prefix=""):
    lines = ("Traceback (most recent call last):", '  File "a.py", line 9, in <module>', "    f(x, dim=1)", error)
    return "".join(f"{prefix}{line}\n" for line in lines)


def torchrun(code=1, quoted=""):
    return (
        "W0101 10:00:00.1 77 api.py:897] Sending process 78 closing signal SIGTERM\n"
        f"E0101 10:00:01.1 77 api.py:869] failed (exitcode: {code}) local_rank: 1 (pid: 79) of binary: python\n"
        + traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
        + "=====\ntrain.py FAILED\n-----\nRoot Cause (first observed failure):\n[0]:\n  rank      : 1 (local_rank: 1)\n"
        + f"  exitcode  : {code} (pid: 79)\n"
        + (f"  traceback : {traceback(quoted, '  ').lstrip()}" if quoted else "")
        + "=====\n"
    )


def bar(done):
    return f"\r {done}%|██ | {done}/100 [00:01<00:02, 3.0it/s]"


def conclusions(text, code=1):
    reader = OutputReader(None)
    reader.feed(text.encode(), 0, to_the_end=True)
    return reader.conclusions(code)


def causes(text, code=1):
    return [name for name in CAUSES if conclusions(text, code).get(name)]


OUT_OF_MEMORY = {
    "plain": (traceback(OOM), 1),
    "one line": (f"{MESSAGE}\n", 1),
    "after a bar, which is drawn again": (bar(3) + traceback(OOM) + bar(4) + "\n", 1),
    "with hints": (traceback("RuntimeError: CUDA error: out of memory") + HINTS, 1),
    "with hints, as a message": (f"RuntimeError: CUDA error: out of memory\n{HINTS}", 1),
    "a tracker's summary": (traceback(OOM) + "wandb: Run summary:\nwandb: loss 0.3\nwandb: Find logs at: x\n", 1),
    "a script's last words": (traceback(OOM) + "Training failed at step 3\nbye\n", 1),
    "advice": (traceback(OOM) + "Try reducing the batch size\n", 1),
    "make": (traceback(OOM) + "make: *** [Makefile:2: train] Error 1\n", 2),
    "a parent script": (
        traceback(OOM) + traceback("subprocess.CalledProcessError: returned non-zero exit status 1."),
        1,
    ),
    "after one that was caught": (traceback(KEY) + traceback(OOM), 1),
    "raised in a handler": (traceback(KEY) + HANDLING + traceback(OOM), 1),
    "wrapped": (traceback(OOM) + WRAPPING + traceback("RuntimeError: no forward pass"), 1),
    "a destructor fails too": (traceback(OOM) + "Exception ignored in: <function __del__>\n" + traceback(KEY), 1),
    "a thread fails too": (traceback(OOM) + "Exception in thread Thread-2:\n" + traceback("EOFError"), 1),
    "a later line": (traceback("tf.errors.ResourceExhaustedError: Graph error:") + "\nOOM when allocating x\n", 1),
    "rich": (f"╭─ Traceback (most recent call last) ─╮\n│ a.py:3 │\n╰─╯\n{OOM[6:52]}\nallocate 2 GiB\n", 1),
    "ranks": (traceback(OOM, "[rank1]: ") + "step 9 loss=0.1\n" + traceback(PEER, "[rank0]: ") + torchrun(), 1),
    "a rank fails after it": (traceback(OOM, "[rank1]: ") + traceback(KEY, "[rank0]: ") + torchrun(), 1),
    "unnamed ranks": (traceback(OOM) + traceback(PEER) + torchrun(), 1),
    "much noise": (traceback(OOM, "[rank1]: ") + traceback(PEER, "[rank0]: ") * 200 + torchrun(), 1),
    "only in the summary": (torchrun(quoted=OOM), 1),
    "a rank aborts as it ends": (traceback(OOM, "[rank0]: ") + torchrun(-6), 1),
    "spawn": (
        traceback("torch.multiprocessing.spawn.ProcessRaisedException: ") + "\n-- Process 0\n" + traceback(OOM),
        1,
    ),
    "vllm": (
        traceback(OOM, "(EngineCore_0 pid=7) ERROR 01-01 10:00:00 [core.py:700] ")
        + traceback("RuntimeError: Engine core initialization failed. See root cause above."),
        1,
    ),
    "c++": (f"terminate called after throwing an instance of 'c10::Error'\n  what():  {MESSAGE}\nAborted\n", 134),
    "llama.cpp": ("ggml: cudaMalloc failed: out of memory\nmain: error: unable to load model\n", 1),
}
SOMETHING_ELSE = {
    "a later error": (f"{MESSAGE}\n" + traceback(KEY), 1, KEY),
    "a later error, after a traceback": (traceback(OOM) + traceback(KEY), 1, KEY),
    "a later error, with no traceback": (f"{OOM}\n{KEY}\n", 1, KEY),
    "its handler fails": (traceback(OOM) + HANDLING + traceback(KEY), 1, KEY),
    "a rank's handler fails": ("".join(traceback(each, "[rank0]: ") for each in (OOM, KEY)) + torchrun(), 1, KEY),
    "another rank caught it": (f"{MESSAGE}\n" + traceback(KEY, "[rank1]: ") + torchrun(quoted=KEY), 1, KEY),
    "the script's next command": (traceback(OOM, "[rank0]: ") + torchrun() + traceback(KEY), 1, KEY),
    "a worker caught it": (traceback(OOM, "(Actor pid=7) ") + traceback(KEY), 1, KEY),
    "it works on": (traceback(OOM) + "step 5 loss=0.3\n", 1, None),
    "its bar goes on": (traceback(OOM) + bar(4) + bar(5), 1, None),
    "it says so": (traceback(OOM) + "retrying with a batch of 16\n", 1, None),
    "it says so in the line": ("WARNING: CUDA out of memory, skipping batch\n", 1, None),
    "a warning": ("a.py:3: RuntimeWarning: CUDA out of memory detected.\n", 1, None),
    "sys.exit with words": (f"{MESSAGE}\nerror: no such data set\n", 1, None),
    "a code of its own": (traceback(OOM), 3, OOM),
    "words and a code of its own": (traceback(OOM) + "bad data\n", 3, None),
    "a rank's code of its own": (f"{MESSAGE}\nbad data\n" + torchrun(3), 1, None),
    "a killed rank": (traceback(OOM) + torchrun(-9), 1, None),
    "killed": (traceback(OOM), 137, None),
    "terminated": ("cudaMalloc failed: out of memory\n", 143, None),
    "a crash": (f"{MESSAGE}\n", 139, None),
    "quoted source": (traceback(KEY).replace("f(x, dim=1)", 'if "CUDA out of memory" in errors["labels"]:'), 1, KEY),
    "ram, caught": (traceback("MemoryError") + traceback(KEY), 1, KEY),
    "a peer, caught": ("upload: Connection reset by peer\n" + traceback(KEY), 1, KEY),
    "a card, caught": ("cuInit: CUDA_ERROR_NO_DEVICE\nusing the CPU\n", 2, None),
    "a peer of its own ranks": (traceback(KEY, "[rank1]: ") + traceback(PEER, "[rank0]: ") + torchrun(), 1, KEY),
}


@pytest.mark.parametrize("case", OUT_OF_MEMORY)
def test_a_lack_of_memory_that_ended_the_job_is_its_cause(case):
    assert causes(*OUT_OF_MEMORY[case]) == ["out_of_memory"]


@pytest.mark.parametrize("case", SOMETHING_ELSE)
def test_an_error_that_the_job_outlived_is_not(case):
    text, code, line = SOMETHING_ELSE[case]
    error = last_error(text.splitlines(), code)
    assert (causes(text, code), error and error.line) == ([], line)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (traceback(OOM) + traceback("MemoryError"), "out_of_ram"),
        (f"{MESSAGE}\n" + traceback("RuntimeError: No CUDA GPUs are available"), "device_error"),
        (f"{MESSAGE}\nstep 3\n" + traceback(PEER, "[rank2]: ") + torchrun(), "lost_peer"),
        (traceback("torch.distributed.DistBackendError: NCCL error") + "ncclRemoteError: it has gone\n", "lost_peer"),
    ],
)
def test_the_other_causes(text, cause):
    assert causes(text) == [cause]


@pytest.mark.parametrize(
    ("before", "has_shown_work"),
    [
        ("loading\n", False),
        ("Epoch 1/10\n" + bar(0), False),
        ("Loading checkpoint shards: 100%|██| 4/4 [00:01<00:00]\n", False),
        ("gpuco-progress 0/10\n", False),
        ("lr=0.001 batch_size=32\nNamespace(gamma=0.7)\n  (0): Linear(in_features=8)\n", False),
        ("lr=0.001 loss=0.5\n", True),
        ("rows=1\n", True),
        ('gpuco-metrics {"rows": 1}\n', True),
        (bar(1), True),
        (bar(50) + bar(0).replace("100", "7"), True),
        ("gpuco-progress 1/10\ngpuco-progress 0/5\n", True),
    ],
)
def test_only_a_metric_or_progress_shows_work_and_an_error_has_neither(before, has_shown_work):
    error = traceback(OOM) + traceback(OOM, "[rank0]: ") + HINTS + torchrun(quoted=OOM)
    assert conclusions(f"{before}\n{error}")["has_shown_work"] is has_shown_work
