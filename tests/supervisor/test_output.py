import pytest

import gpuco
from gpuco.supervisor.output import LogScanner


@pytest.fixture
def read(tmp_path):
    with (tmp_path / "log").open("ab+", buffering=0) as log:

        def each(*pieces, pattern=None, wants_loss=False):
            output, found = LogScanner(log.fileno(), pattern, wants_loss), []
            for piece in pieces:
                log.write(piece.encode())
                progress = output.progress()
                found.append(progress and tuple(progress.values()))
            return found, output.ran_out_of_memory()

        yield each


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Epoch 3/40 loss=0.25\n", (3, 40, 0.25)),
        ("Epoch [3/40], Step [10/600], val_loss: 9, Loss: 1.5e-2\n", (3, 40, 0.015)),
        ("step 100/5000\nstep 200/5000\n", (200, 5000, None)),
        ("\r 45%|████▌     | 450/1000 [00:09<00:11, 50.0it/s]", (450, 1000, None)),
        ("\r  3%|▎ | 1.5k/50k [00:09<00:11]", (1500, 50000, None)),
        ("saved to run 3/40/model.pt on 12/05\n", None),
        ("Epoch 50/40\n", None),
    ],
)
def test_usual_progress_lines(read, text, expected):
    assert read(text)[0] == [expected]


def test_a_bar_within_an_epoch_and_half_a_line_are_not_the_jobs_progress(read):
    assert read("Epoch 2/9\n", "\r50%|#| 5/10 [00:01]", "Epoch 3/1", "00\n")[0] == [
        (2, 9, None),
        None,
        None,
        (3, 100, None),
    ]


def test_a_users_pattern_and_the_python_call(read, capsys):
    gpuco.progress(7, 20, loss=0.5)
    pieces = ("Epoch 1/2 shard 4 of 9\n", capsys.readouterr().out, "shard 5 of 9\n")
    assert read(*pieces, pattern=r"shard (\d+) of (\d+)")[0] == [(4, 9, None), (7, 20, 0.5), None]


def test_a_pattern_that_never_ends_is_dropped(read):
    assert read("a" * 60 + "!\n", "gpuco-progress 1/2\n", pattern=r"((a+)+)$")[0] == [None, (1, 2, None)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", True),
        ("OOM when allocating tensor", True),
        ("MemoryError", False),
    ],
)
def test_only_gpu_memory_errors_count_as_out_of_memory(read, text, expected):
    assert read(text)[1] is expected
