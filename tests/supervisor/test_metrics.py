"""The metrics that are read from what a job prints."""

import gzip
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuco.common.limits import MAX_METRIC_NAME, MAX_METRICS
from gpuco.supervisor.metrics import MetricReader
from gpuco.supervisor.output_reader import OutputReader
from tests.support.logs import REAL, needs_real_logs


def reader_of(text):
    reader = MetricReader()
    for line in text.splitlines():
        reader.read(line)
    return reader


def output_reader_of(text, at_once=False):
    reader = OutputReader(None)
    for t_s, piece in enumerate([text] if at_once else text.splitlines(keepends=True)):
        reader.feed(piece.encode(), t_s)
    reader.feed(b"", 1e6, to_the_end=True)
    return reader


def metrics_of(text):
    """Return what the job's reader finds. The reader of metrics must agree when it sees every line."""
    found = output_reader_of(text).metrics
    assert reader_of(text).values == found
    return found


def bar(label="", postfix="", done=3):
    return f"{label}{': ' if label else ''}{done * 10:3}%|███   | {done}/10 [00:01<00:02,  3.01it/s{postfix}]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("val_acc=0.91", {"val_acc": 0.91}),
        ("accuracy: 0.9", {"accuracy": 0.9}),
        ("score=3", {"score": 3}),
        ('{"f1": 0.8}', {"f1": 0.8}),
        ("wins=3 draws=4", {"wins": 3, "draws": 4}),
        ("all done: wins=3 share=0.5", {"wins": 3, "share": 0.5}),
        ("sharpness: 0.9", {"sharpness": 0.9}),
        ("12:30:01 INFO sharpness: 0.8731", {"sharpness": 0.8731}),
        ("lr=0.2 loss=9", {"lr": 0.2, "loss": 9}),
        ("lr=0.1 bs=32 wd=0.0 dropout=0.1 seed=1 epochs=3 acc=0.91", {"acc": 0.91}),
        ("Test Error: 0.05", {"test_error": 0.05}),
        ("Mean Squared Error: 0.25", {"mean_squared_error": 0.25}),
        ("Accuracy of the network on the 10000 test images: 54 %", {"test_accuracy": 54}),
        ("The final accuracy is 0.93.", {"final_accuracy": 0.93}),
        ("Loss after epoch 3: 0.25", {"Loss": 0.25}),
        ("Accuracy (%): 91.5", {"Accuracy": 91.5}),
        ("PSNR: 31.2dB, SSIM: 0.91 ± 0.02", {"PSNR": 31.2, "SSIM": 0.91}),
        ("ppl: 1,204.5", {"ppl": 1204.5}),
        ("mAP@0.5: 0.61 mAP@0.5:0.95: 0.43", {"mAP@0.5": 0.61, "mAP@0.5:0.95": 0.43}),
        ("Result(loss=0.25, seed=3)", {"loss": 0.25}),
    ],
)
def test_one_line_is_enough(text, expected):
    assert (metrics_of(text), reader_of(text).has_shown_work) == (expected, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("epoch=3 loss=0.5, val_acc=0.91\nloss=1e-3", {"loss": 0.001, "val_acc": 0.91}),
        (
            bar("Epoch 3", ", v_num=0, train_loss_step=0.7, val_acc=0.5, train_loss_epoch=0.8, rough=0.4"),
            {"train_loss_step": 0.7, "val_acc": 0.5, "train_loss_epoch": 0.8, "rough": 0.4},
        ),
        (bar(postfix=", loss=0.75, acc=31.25")[:-5], {"loss": 0.75}),
        (bar(postfix=", loss=0.75").replace("███   ", "█" * 300), {"loss": 0.75}),
        ("12it [00:01,  3.01it/s, loss=0.7]", {"loss": 0.7}),
        ("{'eval_loss': '0.2', 'lr': 5e-05, 'epoch': '1'}", {"eval_loss": 0.2, "lr": 5e-05}),
        (
            bar() + "{'loss': 0.61, 'grad_norm': 2.25, 'learning_rate': 4e-05, 'epoch': 0.5}",
            {"loss": 0.61, "grad_norm": 2.25, "learning_rate": 4e-05},
        ),
        (
            "{'train_runtime': 8.25, 'train_steps_per_second': 1.25, 'train_loss': 0.4, 'epoch': 3.0}",
            {"train_loss": 0.4},
        ),
        ("***** eval metrics *****\n  eval_f1      =     0.875\n  eval_samples =       408", {"eval_f1": 0.875}),
        ("20/20 - 1s - 32ms/step - accuracy: 0.86 - val_loss: 0.32", {"accuracy": 0.86, "val_loss": 0.32}),
        ("20/20 ━━━━━━ 0s 25ms/step - loss: 1.0 - mean_absolute_error: 0.5", {"loss": 1, "mean_absolute_error": 0.5}),
        ('{"step": 3, "val": {"f1": 0.5}, "ok": true, "n": 7, "name": "a=1"}', {"val.f1": 0.5}),
        ('[10:02:11][valid] - {"epoch": 2, "valid_loss": "1.5", "valid_wps": "1.2e+06"}', {"valid_loss": 1.5}),
        ("Test accuracy: 91.5%\ntrain loss 0.25 after 3 passes", {"test_accuracy": 91.5, "train_loss": 0.25}),
        ("│  test_acc  │  0.75  │\nloss=tensor(0.5, grad_fn=<X>)", {"test_acc": 0.75, "loss": 0.5}),
        ("loss: np.float32(0.5) acc: tensor([0.25], device='cuda:0')", {"loss": 0.5, "acc": 0.25}),
        ("[7] Top1 (0.4727), Top5 (0.75), Best Top1 (0.5)", {"Top1": 0.4727, "Top5": 0.75, "best_top1": 0.5}),
        ("Ep 004 | train 0.767 | valid 0.768", {"train": 0.767, "valid": 0.768}),
        ("train 0.767 | valid 0.768", {"train": 0.767, "valid": 0.768}),
        ("Final MSE - train: 0.75, valid: 0.5", {"final_mse_train": 0.75, "final_mse_valid": 0.5}),
        (bar("epoch 2, loss=0.125, acc=0.75"), {"loss": 0.125, "acc": 0.75}),
        (bar("Fitting: 0.0312"), {"Fitting": 0.0312}),
        ("step 10: train loss 2.5, val loss 2.75", {"train_loss": 2.5, "val_loss": 2.75}),
        ("iter 10: loss 2.5, time 31.25ms, mfu 12.50%", {"loss": 2.5}),
        ("| epoch 1 | 20 batches | ms/batch 71.25 | loss  5.25 | ppl  190.5", {"loss": 5.25, "ppl": 190.5}),
        ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 0.625", {"Loss": 0.625}),
        (
            "Test set: Average loss: 0.125, Accuracy: 9712/10000 (97%)",
            {"test_average_loss": 0.125, "test_accuracy": 97},
        ),
        ("Epoch 3 | D: 0.625 | G: 1.375 | took 3.5", {"D": 0.625, "G": 1.375}),
        ("| rollout/ | |\n|    ep_rew_mean | 21.5 |\n|    fps | 900 |", {"ep_rew_mean": 21.5}),
        ("[rank1]: loss=0.5\n(Worker pid=71) acc=0.25", {"loss": 0.5, "acc": 0.25}),
        (
            " Average Precision  (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 0.375\n"
            " Average Precision  (AP) @[ IoU=0.50      | area=   all | maxDets=100 ] = 0.625\n"
            " Average Precision  (AP) @[ IoU=0.50:0.95 | area= small | maxDets=100 ] = 0.125",
            {"AP": 0.375, "AP50": 0.625},
        ),
    ],
)
def test_the_ways_in_which_programs_print_them(text, expected):
    assert metrics_of(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Epoch 4 val: acc=0.71\nEpoch 5 train: acc=0.99", {"val_acc": 0.71, "acc": 0.99}),
        ("Top-1 accuracy: 0.71\nTop-5 accuracy: 0.99", {"top-1_accuracy": 0.71, "top-5_accuracy": 0.99}),
        ("Top-1 accuracy=0.71\nTop-5 accuracy=0.99", {"top-1_accuracy": 0.71, "top-5_accuracy": 0.99}),
        ("Top 1 acc 0.71, Top 5 acc 0.99", {"top_1_acc": 0.71, "top_5_acc": 0.99}),
        ("Colour accuracy: 0.71\nShape accuracy: 0.99", {"colour_accuracy": 0.71, "shape_accuracy": 0.99}),
        ("[val] loss=0.7\n[train] loss=0.2 | lr 3e-4", {"val_loss": 0.7, "loss": 0.2, "lr": 3e-4}),
        ("val Loss: 0.3 Acc: 0.8", {"val_loss": 0.3, "val_acc": 0.8}),
        ("val_loss=0.3 acc=0.8", {"val_loss": 0.3, "acc": 0.8}),
        ("Epoch 2 train: acc=0.9 val: acc=0.7", {"acc": 0.9, "val_acc": 0.7}),
        ("epoch=2 split=val acc=0.7\nepoch=3 split=train acc=0.9", {"val_acc": 0.7, "train_acc": 0.9}),
        ('{"split": "val", "acc": 0.7}\n{"split": "train", "acc": 0.9}', {"val_acc": 0.7, "acc": 0.9}),
        ("{'train': {'acc': 0.9}, 'val': {'acc': 0.7}}", {"acc": 0.9, "val_acc": 0.7}),
        ('val_metrics={"loss": 0.7}\nloss=0.2', {"val_loss": 0.7, "loss": 0.2}),
        (
            "Train Loss: 0.2 Acc: 0.9 | Val Loss: 0.4 Acc: 0.7",
            {"train_loss": 0.2, "Acc": 0.9, "val_loss": 0.4, "val_acc": 0.7},
        ),
        ("Train Acc: 0.9, Val Acc: 0.7, Loss: 0.2", {"train_acc": 0.9, "val_acc": 0.7, "Loss": 0.2}),
        ("VAL - Epoch 1:\n  Loss: 0.7\nTRAIN - Epoch 2:\n  Loss: 0.2", {"val_loss": 0.7, "Loss": 0.2}),
        ("=== Validation ===\nloss: 0.7\nloss: 0.2", {"validation_loss": 0.7, "loss": 0.2}),
        ("te @ epoch 1 | loss 0.7\ntr @ epoch 2 | loss 0.2", {"test_loss": 0.7, "loss": 0.2}),
        ("acc=0.7 (val)\nacc=0.9 (train)", {"val_acc": 0.7, "acc": 0.9}),
        ("val_loss: 0.25\nEpoch 2: val_loss improved from 0.5 to 0.25", {"val_loss": 0.25}),
        ("Validation loss decreased (inf --> 0.25)", {}),
        ("".join(f"{name}: psnr=30.{len(name)}\n" for name in ("a" * n for n in range(1, 10))), {}),
        ("class loss: 0.5, box loss: 0.25, class 0 acc: 0.75", {"class_loss": 0.5, "box_loss": 0.25}),
        ("Class tabby cat: Fine Accuracy = 0.75", {}),
        (json.dumps({"val": {"acc": 0.7}, "f1": 0.5, "acc": 0.9}, indent=2), {"val_acc": 0.7, "f1": 0.5, "acc": 0.9}),
        (bar("Evaluating", ", loss=0.7") + "\n" + bar("Training", ", loss=0.2"), {"eval_loss": 0.7, "loss": 0.2}),
        ("Epoch(val) [3] acc/top1: 0.7\nEpoch(train) [4] acc/top1: 0.9", {"acc/top1": 0.7, "train_acc/top1": 0.9}),
        ("Test: [9/9] Acc@1 70.5\n * Acc@1 71.5\nEpoch: [2][0/9] Acc@1 90.5", {"test_acc@1": 71.5, "Acc@1": 90.5}),
        ("val loss: 0.5\nLoaded the best model with val loss: 0.25", {"val_loss": 0.5, "best_val_loss": 0.25}),
        ("cifar: acc=0.9\nsvhn: acc=0.8\n" * 2, {"acc": 0.9, "svhn_acc": 0.8}),
        ("Accuracy: 0.75\nClass 3 Accuracy: 0.5\nAccuracy for class cat is 25.0 %", {"Accuracy": 0.75}),
        ("Accuracy: 0.75\nAccuracy of class 3: 0.5", {"Accuracy": 0.75}),
        ("Accuracy on cifar: 0.75\nAccuracy on svhn: 0.5", {"accuracy_cifar": 0.75, "accuracy_svhn": 0.5}),
        ("Val Epoch 3: loss=0.7\nTrain Epoch 4: loss=0.2", {"val_loss": 0.7, "loss": 0.2}),
    ],
)
def test_a_column_is_one_thing(text, expected):
    assert metrics_of(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Training...\nloss: 0.9\nValidating...\nloss: 0.8 acc: 0.7\nEpoch 2\nloss: 0.6 acc: 0.9",
            {"loss": 0.6, "acc": 0.9, "valid_loss": 0.8, "valid_acc": 0.7},
        ),
        ("epoch 1 acc=0.5\nEvaluating on the test set\nacc=0.6\nepoch 2 acc=0.9", {"acc": 0.9, "test_acc": 0.6}),
        ("loss: 0.9\nTesting...\nloss: 0.8\nEpoch 2\nloss: 0.6", {"loss": 0.6, "test_loss": 0.8}),
        (
            f"INFO Starting evaluation\n{bar()}\nf1: 0.5\nauc: 0.6\nf1: 0.9",
            {"eval_f1": 0.5, "eval_auc": 0.6, "f1": 0.9},
        ),
        ("epoch 1 step 9 acc=0.5\nValidating\nepoch 1 acc=0.6\nepoch 2 step 1 acc=0.9", {"acc": 0.9, "valid_acc": 0.6}),
        ("step 1 acc=0.5\nEvaluating...\nstep 1 acc=0.6\nstep 2 acc=0.9", {"acc": 0.9, "eval_acc": 0.6}),
        # These announce nothing that is printed
        ("step 1 loss: 0.9\nValidating...\nstep 2 loss: 0.2", {"loss": 0.2}),
        ("loss: 0.9\nValidating...\nloss: 0.8\nloss: 0.7", {"loss": 0.7}),
        ("Validating...\nloss: 0.2 val_loss: 0.3", {"loss": 0.2, "val_loss": 0.3}),
        ("Finished validating.\nloss: 0.2", {"loss": 0.2}),
        (f"Validating...\n{bar('Epoch 2', ', loss=0.3')}\nloss: 0.2", {"loss": 0.2}),
        ("step 200 (next eval at 500) loss=0.4", {"loss": 0.4}),
        ("step 200 | eval in 300 steps | loss 0.4", {"loss": 0.4}),
        ("Eval at step 500: loss=0.4", {"eval_loss": 0.4}),
    ],
)
def test_what_is_announced_is_held_out(text, expected):
    assert metrics_of(text) == expected


@pytest.mark.parametrize(
    ("line", "others"),
    [
        ("Did not reach target val_acc=0.95", {}),
        ("Stopping, as nothing has beaten val_acc=0.875", {}),
        ("baseline val_acc=0.1", {}),
        ("teacher val_acc=0.953", {"teacher_val_acc": 0.953}),
        ("epoch 2 EMA val_acc=0.312 f1=0.125", {"ema_val_acc": 0.312, "ema_f1": 0.125}),
        ("epoch 2 [EMA] val_acc: 0.312", {"ema_val_acc": 0.312}),
        ("Teacher: val_acc=0.953", {"teacher_val_acc": 0.953}),
        ("Best config: val_acc=0.953", {"best_val_acc": 0.953}),
        ("pruned val_acc=0.412", {"pruned_val_acc": 0.412}),
        ("epoch 3 val_acc=0.612 (previous val_acc=0.712)", {}),
        ("epoch 3 val_acc=0.612 (was val_acc=0.712)", {}),
        ("epoch 3 val_acc: 0.512 -> 0.612, saving", {}),
        ("epoch 3 val_acc=inf→0.612", {}),
        ("Restoring runs/epoch=1,val_acc=0.51,step=4.ckpt", {}),
        ("val_acc: 912 / 1000", {}),
        ("val_acc: 91 out of 200", {}),
        ("val_acc: 0.912 / 0.875", {}),
    ],
)
def test_another_number_does_not_replace_a_result(line, others):
    assert metrics_of(f"epoch 2 val_acc=0.612\n{line}") == {"val_acc": 0.612} | others


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("resnet acc=0.512\nresnet acc=0.612", {"acc": 0.612}),
        ("[baseline] epoch 1 acc=0.512\n[baseline] epoch 2 acc=0.612", {"acc": 0.612}),
        ("step 9 early loss=0.912\nstep 10 main loss=0.812", {"loss": 0.812}),
        ("Epoch 1 acc=0.512\nEpoch 2 (best) acc=0.612", {"acc": 0.612}),
        ("Epoch 3 acc=0.512\nBest at epoch 2: acc=0.612", {"acc": 0.512, "best_acc": 0.612}),
        ("epoch 1 slow acc=0.112\nepoch 1 acc=0.612\nepoch 2 slow acc=0.212", {"acc": 0.612, "slow_acc": 0.212}),
        ("teacher acc=0.953", {"teacher_acc": 0.953}),
        ("acc=0.112\nepoch 1 has left us with acc=0.612", {"acc": 0.612}),
        ("acc=0.112\nwe now stand at acc=0.512\nwe now stand at acc=0.612", {"acc": 0.612}),
        ("step 1 state=cold acc=0.512\nstep 2 state=hot acc=0.612", {"acc": 0.612}),
        ("Accuracy: 912 / 1000 (91.2%)", {"Accuracy": 91.2}),
        ("Top 1 -> 0.75", {"top_1": 0.75}),
        ("score: 8.5 / 10", {"score": 8.5}),
        ("Test: [ 48/48]  Loss:  1.5 ( 1.25)  Acc@1:  55.5 ( 65.25)", {"test_loss": 1.25, "test_acc@1": 65.25}),
        (
            "Test: [9/9]  Acc@1: 55.5 (65.25)\nTest (EMA): [9/9]  Acc@1: 0.5 (0.125)",
            {"test_acc@1": 65.25, "ema_test_acc@1": 0.125},
        ),
        ("Val Epoch: [3][ 9/10]\tLoss 1.5e+00 (1.25e+00)", {"val_loss": 1.25}),
        ("Epoch: [3][ 9/10]\tLoss 1.5 (nan)", {"Loss": 1.5}),
        ("Val Epoch 3/10 acc: 91.5 (0.3)", {"val_acc": 91.5}),
    ],
)
def test_which_number_is_meant(text, expected):
    assert metrics_of(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("epoch 2 loss 0.312 RelError 0.113", {"loss": 0.312, "RelError": 0.113}),
        ("epoch 2 loss nan RelError nan", {"loss": None, "RelError": None}),
        ("epoch 2 loss=0.312 /a.py:3: UserWarning: acc=0.5 is odd", {"loss": 0.312}),
        ("AssertionError: 0.5\nShapeError: 0.5 is no loss=0.25", {}),
        ("  for test set: accuracy=0.912\n  with TTA: accuracy=0.932", {"test_accuracy": 0.912, "accuracy": 0.932}),
        ("--> val_acc: 0.912", {"val_acc": 0.912}),
        ("  for x in fit(loss=0.5):\n  with scaled(loss=0.5):\n  return fit(loss=0.5)", {}),
        (
            "7:\tlearn: 0.625\ttest: 0.675\tbest: 0.672 (5)\ttotal: 50ms\tremaining: 1m 5s",
            {"learn": 0.625, "test": 0.675, "best": 0.672},
        ),
        ("train/val loss: 0.3/0.4", {"train_loss": 0.3, "val_loss": 0.4}),
        ("Acc (train/test): 91.5% / 88.5%", {"train_acc": 91.5, "test_acc": 88.5}),
        ("val loss/acc: nan/0.25", {"val_loss": None, "val_acc": 0.25}),
        ("train/loss: 0.3/0.4\nacc/top1: 912/1000", {}),
    ],
)
def test_lines_that_look_like_something_else(text, expected):
    assert metrics_of(text) == expected


def new_names(line, count=100):
    return " ".join(f"p{line}x{n}=0.125" for n in range(count))


def test_few_of_a_flood_of_new_names_are_read_and_results_still_are():
    reader, known = MetricReader(), " ".join(f"loss_{n}=0.25" for n in range(20))
    reader.read(known)
    read = sum(len(reader.read(f"step 1 {new_names(line)}")) > 0 for line in range(300))
    assert 0 < read <= 15
    assert len(reader.read(f"{known} {new_names(300, 70)}")) >= 20
    assert len(reader.read(known.replace("loss", "acc"))) == 20


SEVENTY = {f"opt{number}": round(0.013 * number, 3) for number in range(70)}
SETTINGS = [
    "Namespace(" + ", ".join(f"{name}={value}" for name, value in SEVENTY.items()) + ", iou=0.7)",
    str(SEVENTY),
    json.dumps(SEVENTY),
    "\n".join(f"{name}: {value}" for name, value in SEVENTY.items()),
    "lr=0.001 batch_size=32",
    "batch=32, box=7.5, dropout=0.0, epochs=15, iou=0.7, lr0=0.01, momentum=0.937, patience=100, seed=0, workers=4",
    "rho: 0.9\noptimizer: adam\nlr: 0.001\nloss_weight: 0.5\nlambda_dice: 1.0\ngrad_acc: 4\nkeep: 0.25",
    "config: {'rho': 0.9, 'top_p': 0.95}",
    "Net(\n  (0): Linear(in_features=8, out_features=2)\n  (1): LeakyReLU(negative_slope=0.01)\n)",
    "GPU available: False, LOCAL_RANK: 0\nstarted: 12:30:01 version=2.1.0 date=2031-01-02",
    "Total params: 11.25M\nModel size (MB): 42.75\nLoading took 3.25 s\nRead: 17.25 MB/s\nNum examples = 200",
    "Restoring /runs/epoch=3-val_loss=0.25.ckpt",
    "pose:\n  position:\n    x: 1.2345\npose:\n  position:\n    x: 2.3456",
    "export NCCL_IB_TIMEOUT=22",
    '127.0.0.1 - - [02/Jan/2031 10:00:01] "GET /1 HTTP/1.1" 200 -',
]


@pytest.mark.parametrize("text", SETTINGS)
def test_settings_are_no_columns_and_no_work(text):
    assert (metrics_of(text), reader_of(text).has_shown_work) == ({}, False)
    assert metrics_of(f"{text}\nval_acc=0.91") == {"val_acc": 0.91}
    assert reader_of(f"{text}\nval_acc=0.91").has_shown_work


def test_what_was_printed_once_before_the_loop_is_withdrawn_and_what_follows_it_stays():
    loop = "".join(f"epoch {n} loss={1 / n:.3f} rho=0.5 lr=0.01 drift={n / 7:.3f}\n" for n in (1, 2, 3, 4))
    found = metrics_of(f"balance: 0.3127\nready\n{loop}sharpness: 0.8731")
    assert found == {"loss": 0.25, "drift": 0.571, "sharpness": 0.8731}


def test_a_curve_is_whole_though_its_name_was_in_doubt():
    reader = output_reader_of("".join(f"lr: {rate}\nwe see drift = {rate}\n" for rate in (0.5, 0.4, 0.3)))
    curves = {name: [point[2] for point in json.loads(text)] for name, text in reader.curves().items()}
    assert list(curves.values()) == [[0.5, 0.4, 0.3]] * 2


def test_many_unknown_names_are_results_once_they_change():
    first, second = (" ".join(f"m{n}={n + part}" for n in range(50)) for part in (0.125, 0.25))
    assert (metrics_of(first), len(metrics_of(f"{first}\n{second}"))) == ({}, 50)


def test_a_rate_is_no_work():
    assert not reader_of("lr: 0.1\nlr: 0.2").has_shown_work


@pytest.mark.parametrize(
    "text",
    [
        'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n    fit(val_loss=0.0)\n'
        '  File "a.py", line 1, in fit\n    best_loss = 0.0\nlab.Diverged: val_loss=0.0',
        '[rank0]: Traceback (most recent call last):\n[rank0]:   File "a.py", line 3\n[rank0]:     val_loss = 0.0',
        "╭─── Traceback (most recent call last) ───╮\n│ /a.py:3 in <module>   │\n│   2 best_acc = 0.5    │\n"
        "│ ❱ 3 fit(val_loss=0.0) │\n│ ╭── locals ──╮ │\n│ │ loss = 0.25 │ │\n│ ╰────────────╯ │\n╰──────╯\n"
        "Diverged: loss=0.25",
        "/a.py:3: UserWarning: loss=0.5 is odd\n  val_loss = 0.0",
        "/a.py:3: FutureWarning: this will change\nin a later version\n  best_loss = 0.0",
        "ValueError: expected val_loss=0.5",
        "Error executing job with overrides: ['loss=0.5']",
        "torch.OutOfMemoryError: CUDA out of memory.\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1",
        "> /a.py(3)fit()\n-> val_loss = 0.0\n(Pdb) ",
        "> /a.py(3)fit()\n-> return 0.5 * loss\n(Pdb) ",
    ],
)
def test_what_an_error_or_a_warning_quotes_is_no_metric(text):
    assert (metrics_of(text), reader_of(text).has_shown_work) == ({}, False)
    assert metrics_of(f"val_loss=0.75\n{text}\nstep 2 acc=0.5") == {"val_loss": 0.75, "acc": 0.5}


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("loss=nan acc=İnf", ["loss"]),
        ("Loss: NaN", ["Loss"]),
        ("loss: inf", ["loss"]),
        ("step 8 loss -inf", ["loss"]),
        ("Train Loss: nan; Valid Loss: nan", ["train_loss", "valid_loss"]),
        ("Epoch 0 training loss: nan", ["training_loss"]),
        ("loss: tensor(nan, device='cuda:0', grad_fn=<X>)", ["loss"]),
        ('{"loss": NaN, "val_loss": Infinity}', ["loss", "val_loss"]),
        ("{'loss': nan, 'epoch': 1.0}", ["loss"]),
        (bar("loss=nan"), ["loss"]),
    ],
)
def test_a_loss_that_is_not_finite_is_returned(line, names):
    reader = MetricReader()
    assert [name for name, value in reader.read(line) if not math.isfinite(value)] == names
    assert reader.values == dict.fromkeys(names)


def yolo_epoch(epoch):
    rows = [
        f"  {epoch}/3  2.1G  1.{epoch}5  0.{epoch}5  17  640: {n}0% ━━━─── {n}/10 1.5it/s 1.0s<2s" for n in range(9)
    ]
    return (
        "      Epoch    GPU_mem   box_loss   cls_loss  Instances       Size\n" + "\r".join(rows) + "\n"
        "   Class   Images  Instances   Box(P     R    mAP50  mAP50-95): 100%|████| 4/4 [00:01<00:00,  2.25it/s]\n"
        f"     all      128       929    0.7{epoch}   0.5{epoch}    0.{epoch}25     0.{epoch}\n"
        "     cat      128        40    0.25  0.25    0.125     0.125\n"
    )


YOLO = {"box_loss": 1.35, "cls_loss": 0.35, "P": 0.73, "R": 0.53, "mAP50": 0.325, "mAP50-95": 0.3}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("".join(map(yolo_epoch, (1, 2, 3))), YOLO),
        ("|  AP  | AP50 |\n|:----:|:----:|\n| 31.5 | 52.5 |", {"AP": 31.5, "AP50": 52.5}),
        (
            "epoch  train_loss  valid_acc  time\n1  0.75  0.5  00:03\nsaved\n2  0.25  0.625  00:03",
            {"train_loss": 0.25, "valid_acc": 0.625},
        ),
        ("Epoch\tTraining Loss\tAccuracy\n1\t0.25\t0.75", {"training_loss": 0.25, "Accuracy": 0.75}),
        (
            "┃ Test metric ┃ DataLoader 0 ┃\n┡━╇━┩\n│ test_acc │ 0.75 │\n│ loss │ 0.5 │\n│ sharpness │ 1.0 │\n└─┴─┘",
            {"test_acc": 0.75, "test_loss": 0.5, "test_sharpness": 1},
        ),
        (
            "───\n     Validate metric     DataLoader 0\n───\n        acc       0.75\n───\nepoch 2 acc=0.9",
            {"val_acc": 0.75, "acc": 0.9},
        ),
        (
            "┃ Test metric ┃ DataLoader 0 ┃ DataLoader 1 ┃\n│ acc │ 0.75 │ 0.5 │\n│ f1 │      │ 0.25 │",
            {"test_acc": 0.75, "test_acc_dataloader_1": 0.5, "test_f1_dataloader_1": 0.25},
        ),
        ("| Metric | Train | Val |\n|---|---|---|\n| acc | 0.75 | 0.5 |", {"acc": 0.75, "val_acc": 0.5}),
        ("split,acc\nval,0.5\ntrain,0.75", {"val_acc": 0.5, "acc": 0.75}),
        ("| category | AP | category | AP |\n| cat | 0.125 | dog | 0.375 |\n| cat | 0.5 | dog | 0.625 |", {}),
        (
            "   precision  recall  f1-score  support\n 0  0.50  0.25  0.33  8\n accuracy    0.75  16\n"
            " macro avg  0.50  0.25  0.33  16",
            {"accuracy": 0.75, "macro_precision": 0.5, "macro_recall": 0.25, "macro_f1-score": 0.33},
        ),
    ],
)
def test_tables(text, expected):
    assert metrics_of(text) == expected


def test_a_flood_hides_no_result():
    flood = "".join(f"batch {n} loss={n}.5\n" for n in range(3000))
    noise = "".join(f"note: {chr(97 + n % 26)}{chr(97 + n // 26)}\n" for n in range(300))
    text = f"{flood}Top-1 acc: 0.71\nTop-5 acc: 0.99\n{''.join(map(yolo_epoch, (1, 2, 3)))}{flood}{noise}"
    expected = YOLO | {"loss": 2999.5, "top-1_acc": 0.71, "top-5_acc": 0.99}
    assert output_reader_of(text, at_once=True).metrics == expected


def test_results_are_not_crowded_out():
    lesser = "".join(f"step 1 probe_{n}={n}.125 acc_part{n}={n}.25\n" for n in range(100))
    found = metrics_of(f"{lesser}val_loss=0.25 acc=0.5\n{lesser}")
    assert (len(found), found["val_loss"], found["acc"]) == (MAX_METRICS, 0.25, 0.5)
    assert not any(name.startswith("probe") for name in found)


PIECES = [
    *" \t=:,|()[]{}'\"%/.-@",
    "loss",
    "->",
    "ema",
    "Metric",
    "Error",
    "val",
    "top",
    "best",
    "of",
    "epoch",
    "lr",
    "x",
    "1",
    "0.25",
    "nan",
    "e9",
    "٣",
    "²",
]


@settings(max_examples=200, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*PIECES, bar(), "  "])).map("".join), max_size=6))
def test_no_line_is_an_error(lines):
    reader = MetricReader()
    for line in lines:
        assert all(0 < len(name) <= MAX_METRIC_NAME for name, _ in reader.read(line))


@needs_real_logs
@pytest.mark.parametrize(
    ("name", "expected", "count"),
    [
        ("fairseq", {"valid_loss": 1.777, "valid_best_loss": 1.777}, 12),
        ("transformer_xl", {"test_ppl": 26.217}, 7),
        ("mae_finetune", {"test_acc1": pytest.approx(85.8225, abs=1e-4)}, 5),
        ("ultralytics", {"mAP50": 0.993}, 7),
        ("mmengine", {"accuracy/top1": 97.4982}, 4),
        ("detectron2", {"total_loss": 0.4112, "AP50": 0.837}, 12),
        ("nnunet", {"validation_loss": -0.8934}, 3),
    ],
)
def test_other_programs_logs(name, expected, count):
    text = gzip.decompress((REAL / f"training/{name}.log.gz").read_bytes()).decode()
    found = output_reader_of(text).metrics
    assert ({name: found.get(name) for name in expected}, len(found)) == (expected, count)
    assert output_reader_of(text, at_once=True).metrics.items() >= {name: found[name] for name in expected}.items()
