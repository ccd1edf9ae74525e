import pytest

import gpuco
from gpuco.supervisor.output import LogScanner


@pytest.fixture
def read(tmp_path):
    """Write each piece to a log, and give the progress after each, and the scanner."""
    with (tmp_path / "log").open("ab+", buffering=0) as log:

        def each(*pieces, pattern=None, keys=("done", "total", "loss")):
            scanner, found = LogScanner(log.fileno(), float, pattern), []
            for piece in pieces:
                log.write(piece.encode())
                scanner.scan()
                scanner.scan()
                found.append((progress := scanner.progress()) and tuple(map(progress.get, keys)))
            return found, scanner

        yield each


def bar(done, total, label="", postfix="", nested=False, unit="it"):
    drawing = (
        f"\r{label}{': ' if label else ''}{done / total:4.0%}|██  | {done}/{total} [00:01<00:02, 3.0{unit}/s{postfix}]"
    )
    return f"\n{drawing}\x1b[A" if nested else drawing


def run_through(total, **options):
    return "".join(bar(done, total, **options) for done in (0, total // 2, total))


def keras_bar(done):
    return f"\x08\x08\r\x1b[1m{done:2}/20\x1b[0m \x1b[32m━━━\x1b[0m \x1b[1m0s\x1b[0m 25ms/step - loss: 1.0\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Epoch 3/40 loss=0.25\n", (3, 40, "job")),
        ("Epoch 3/40\n", (2, 40, "job")),
        ("Epoch 0/9\nEpoch 1/9\n", (1, 10, "job")),
        ("epoch 0/10 loss 0.5\n", (1, 10, "job")),
        ("Epoch [3/40], Step [150/600], val_loss: 9\n", (2.25, 40, "job")),
        ("Epoch: [0][100/400]\nEpoch: [0][300/400]\nEpoch: [1][100/400]\n", (1.25, None, "job")),
        ("epoch 1 step 100/5000\nepoch 1 step 200/5000\nepoch 2 step 300/5000\n", (300, 5000, "job")),
        ("epoch 0 step 100/5000\n", (100, 5000, "part")),
        ("".join(f"epoch 2/5 loss 0.{n}\n" for n in range(9)), (1, 5, "job")),
        ("step 1,100/5,000\nstep 1,090/5,000\n[val] step 5/50\n", (1100, 5000, "job")),
        ("step 90/100\nstep 10/100\n", (1.1, None, "job")),
        ("Epoch 9/9 loss=1.0\nEpoch 1/9 loss=2.0\n", (1, 9, "part")),
        ("Epoch 7/9 loss=1.0\nbest so far: epoch 3\n", (7, 9, "job")),
        ("\r  3%|▎ | 1.5k/50k [00:09<00:11]", (1500, 50000, "part")),
        (bar(3, 10, "Epochs"), (3, 10, "job")),
        (bar(3, 10, "Evaluating"), (3, 10, "part")),
        (bar(3, 10, "model.bin", unit="MB") + bar(3, 10, "Map") + bar(1, 4, "Loading checkpoint shards"), None),
        (run_through(100) + run_through(20) + bar(25, 100), (1.25, None, "job")),
        ("Epoch 1/4\n" + keras_bar(20) + "Epoch 2/4\n" + keras_bar(5), (1.25, 4, "job")),
        ("Epoch 1/4\n" + run_through(10) + "\nEpoch 2/4\n" + bar(5, 10), (1.5, 4, "job")),
        (bar(0, 10) + run_through(20, nested=True) + bar(1, 10) + bar(5, 20, nested=True), (1.25, 10, "job")),
        (bar(2, 10) + run_through(20, nested=True) + bar(20, 20) + "\n" + bar(3, 10), (3, 10, "job")),
        (bar(40, 100) + "\r{'loss': '0.3', 'epoch': '1'}\n" + bar(41, 100), (41, 100, "job")),
        (
            bar(1, 2, "Sanity Checking") + bar(20, 20, "Epoch 0") + bar(1, 5, "Validation", nested=True),
            (0, None, "job"),
        ),
        (run_through(20, label="Epoch 0") + bar(0, 20, "Epoch 0") + bar(10, 20, "Epoch 1"), (1.5, None, "job")),
        ("saved to run 3/40/model.pt on 12/05\n", None),
        ("Fold 1/3\nEpoch 3/10 loss=0.3\n", (3, 10, "part")),
        ("Epoch: [0]  [ 12/24]  eta: 0:00:05\n", (0.5, None, "job")),
        ("Epoch 0/3\nEpoch 3/3\n", (3, 4, "job")),
        ("epoch 1" + " " * 1990 + "x\n" + "a@" * 1000 + "\n", (0, None, "job")),
        ("Epoch 50/40\n", None),
    ],
)
def test_the_whole_jobs_progress(read, text, expected):
    assert read(text, keys=("done", "total", "scope"))[0] == [expected]


def test_half_a_line_waits_for_its_end(read):
    assert read("Epoch 2/100 loss=1.5e-2\n", "Epoch 3/1", "00 val_loss: 9\n")[0] == [(2, 100, 0.015)] * 2 + [
        (3, 100, 0.015)
    ]


def test_a_flood_of_lines_does_not_hide_an_epoch(read):
    flood = "".join(f"batch {n} loss={n}.5\n" for n in range(5000))
    assert read(f"{flood}Epoch 4/9 val_acc=0.9\n{flood}", keys=("done", "total"))[0] == [(4, 9)]


def test_the_python_call_reports_any_name(read, capsys):
    gpuco.report(step=3, **{"top 1": 0.5})
    assert read(bar(1, 5) + capsys.readouterr().out)[1].metrics == {"step": 3, "top 1": 0.5}


def test_a_users_pattern_and_the_python_call(read, capsys):
    gpuco.progress(7, 20, loss=0.5)
    pieces = ("Epoch 1/2 shard 4 of 9\n", capsys.readouterr().out, "shard 5 of 9\n")
    assert read(*pieces, pattern=r"shard (\d+) of (\d+)")[0] == [(4, 9, None), (7, 20, 0.5), (7, 20, 0.5)]


def test_a_pattern_that_never_ends_is_dropped(read):
    assert read("a" * 60 + "!\n", "gpuco-progress 1/2\n", pattern=r"((a+)+)$")[0] == [None, (1, 2, None)]
