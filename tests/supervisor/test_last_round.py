"""Whether a count has reached its end. In each log, ! is the signal to save."""

import pytest

from gpuco.supervisor.output_reader import OutputReader
from tests.supervisor.test_output import bar, keras_bar, run_through


def epochs(form, numbers=(8, 9)):
    return "".join(form.format(number) + "\n" for number in numbers)


def steps(epoch, *counts):
    return "".join(f"Epoch [{epoch}/10], Step [{count}/600], Loss: 0.3\n" for count in counts)


def nested(outer, inner):
    return bar(0, 20, nested=True) + bar(inner, 20, nested=True) + bar(outer, 3)


def has_reached_end(log, pattern=None):
    reader, (before, _, after) = OutputReader(pattern), log.partition("!")
    reader.feed(before.encode(), 0)
    reader.note_signal()
    reader.feed(after.encode(), 0, to_the_end=True)
    return reader.conclusions(0)["reached_end"]


BARE, RESULTS = epochs("Epoch {}/10"), epochs("Epoch {}/10 loss=0.3")
KERAS = epochs("Epoch {}/10\n" + keras_bar(5) + keras_bar(20))
HEADED = epochs("Epoch {}/10\n-----\ntrain Loss: 0.3\nval Loss: 0.4")
SPARSE = steps(9, 250, 500) + "Epoch 9/10 val_loss=0.3\n"
LIGHTNING = run_through(20, label="Epoch 8") + run_through(20, label="Epoch 9")
AT_THE_END = {
    "a bare line after the signal": BARE + "!Epoch 10/10\n",
    "nothing else, and no newline": "!Epoch 10/10",
    "and then it saves": BARE + "!Epoch 10/10\nsaving a checkpoint\n",
    "a result": RESULTS + "Epoch 10/10 loss=0.2\n!",
    "a result after each bar": epochs(run_through(20) + "\nEpoch {}/10 loss=0.3", (8, 9, 10)),
    "from 0 to the printed total": epochs("Epoch {}/9 loss=0.3", range(10)),
    "keras": KERAS + "Epoch 10/10\n!" + keras_bar(20),
    "results below a heading": HEADED + "Epoch 10/10\n!train Loss: 0.3\nval Loss: 0.4\n",
    "steps in epochs": steps(9, 300, 600) + steps(10, 300, 600),
    "steps that never show their total": SPARSE + steps(10, 250, 500) + "!Epoch 10/10 val_loss=0.3\n",
    "steps": "step 4990/5000\nstep 5000/5000\n!",
    "a few steps": "step 4/5\n!step 5/5\n",
    "steps across epochs": "epoch 1 step 100/300\nepoch 2 step 200/300\nepoch 3 step 300/300\n",
    "a named bar": bar(39, 40, "Epochs") + "!" + bar(40, 40, "Epochs"),
    "nested bars": bar(0, 3) + nested(1, 20) + nested(2, 20) + nested(3, 20),
    "inner bars that vanish before their end": bar(0, 3) + nested(1, 18) + nested(2, 19) + nested(3, 18),
    "trainer": bar(50, 100)
    + "\r{'loss': 0.3, 'epoch': 0.5}\n!"
    + bar(100, 100)
    + "\r{'train_loss': 1, 'epoch': 1.0}\n",
    "lightning": LIGHTNING + "\n`Trainer.fit` stopped: `max_epochs=10` reached.\n" + bar(20, 20, "Epoch 9"),
    "a test that has ended": RESULTS + "Epoch 10/10 loss=0.2\n!" + run_through(5, label="Testing"),
    "the last stage": "Stage 1/2\nStage 2/2\n" + RESULTS + "Epoch 10/10 loss=0.2\n",
    "the call": "gpuco-progress 9/10\ngpuco-progress 10/10\n!",
    "the call, past its total": "gpuco-progress 990/1000\n!gpuco-progress 1024/1000\n",
}
NOT_AT_THE_END = {
    "silence": "!",
    "an earlier epoch": RESULTS + "!",
    "a bare line before the signal": BARE + "Epoch 10/10\n!saved\n",
    "a heading with its rate": epochs("Epoch {}/10 lr=0.001", (8, 9, 10)) + "!",
    "a heading with the best so far": epochs("Epoch {}/10 (best acc: 0.91)", (8, 9, 10)) + "!",
    "a heading that says so": "!Starting epoch 10/10\n",
    "its handler names the epoch": RESULTS + "!Saving a checkpoint at epoch 10/10, loss=0.2\n",
    "it is interrupted": RESULTS + "!Epoch 10/10 interrupted, loss=0.2\n",
    "keras": KERAS + "!Epoch 10/10\n" + keras_bar(5),
    "keras, before its first step": KERAS + "!Epoch 10/10\n",
    "an inner bar at its end": KERAS + "!",
    "results below a heading": HEADED + "!Epoch 10/10\ntrain Loss: 0.3\n",
    "one of each epoch's lines": epochs("Epoch {0}/10 loss=0.4\nEpoch {0}/10 loss=0.3") + "Epoch 10/10 loss=0.2\n!",
    "steps in epochs": steps(9, 300, 600) + steps(10, 300) + "!",
    "a summary of half an epoch": SPARSE + steps(10, 250) + "!Epoch 10/10 val_loss=0.3\n",
    "a summary of half a bar": epochs(run_through(20) + "\nEpoch {}/10 loss=0.3")
    + bar(9, 20)
    + "\nEpoch 10/10 loss=1\n",
    "steps that seem to span epochs": steps(1, 300) + steps(2, 600),
    "the first epoch's steps": "step 50/100\n!step 100/100\nEpoch 1/10 loss=0.3\n",
    "the first epoch's steps, with no total": "step 50/100\n!step 100/100\nepoch 1 loss=0.3\n",
    "steps that start again": "step 100/100\nstep 10/100\n!step 100/100\n",
    "a script's last stage": "Step 1/3: fetch\nStep 2/3: clean\nStep 3/3: train\n!",
    "from 0, or after a first evaluation": epochs("Epoch {}/10 loss=0.3", range(10)),
    "a warm-up": "warmup_step:19/20\n!warmup_step:20/20\n",
    "an unnamed bar": "!" + run_through(100),
    "a download": "!" + run_through(100, label="Downloading"),
    "validation": RESULTS + "!" + run_through(10, label="Validation"),
    "validation before the last epoch's work": BARE + "Epoch 10/10\n!" + run_through(10, label="Validation"),
    "a test that is cut off": RESULTS + "Epoch 10/10 loss=0.2\n!" + bar(2, 5, "Testing"),
    "an inner bar": bar(0, 3) + nested(1, 20) + bar(20, 20, nested=True),
    "an outer bar past a cut inner one": bar(0, 3) + nested(1, 20) + nested(2, 20) + nested(3, 7),
    "lightning": LIGHTNING + "!",
    "a fold": "Fold 1/3\n" + RESULTS + "!Epoch 10/10 loss=0.2\n",
    "a fold with no total": "Fold 0\n" + RESULTS + "!Epoch 10/10 loss=0.2\n",
    "a seed's steps": "Seed 1/3\n!step 5000/5000\n",
    "a stage": "Stage 1/2\n" + RESULTS + "!Epoch 10/10 loss=0.2\n",
    "a second phase": "step 100/100\n!step 50/50\n",
    "the call": "!gpuco-progress 9/10\nEpoch 10/10 loss=0.2\n",
    "the call, with no total": "!gpuco-progress 9\n",
    "the call, within each epoch": "gpuco-progress 9/9\ngpuco-progress 1/9\n!gpuco-progress 9/9\n",
}


@pytest.mark.parametrize("case", AT_THE_END)
def test_a_count_at_its_end(case):
    assert has_reached_end(AT_THE_END[case]) is True


@pytest.mark.parametrize("case", NOT_AT_THE_END)
def test_what_only_looks_like_the_end(case):
    assert not has_reached_end(NOT_AT_THE_END[case])


def test_a_users_pattern():
    assert [has_reached_end(f"shard {done} of 9\n", r"shard (\d+) of (\d+)") for done in (8, 9)] == [False, True]
