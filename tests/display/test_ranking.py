import pytest

from gpuco.display.ranking import Goal, best_run, default_goal, direction_of, main_metrics, parse_goal, ranked


def run(state="done", warning=None, **metrics):
    return {"state": state, "metrics": metrics, "warnings": [{"code": warning, "text": ""}] if warning else []}


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("min", ["loss", "val/loss", "valLoss", "dice_loss", "top1_error", "eval_ppl", "val_loss_epoch", "test_MAE"]),
        ("max", ["val_acc", "Top-1 accuracy", "metrics/mAP50(B)", "val_mIoU", "f1_score", "acc@1", "best_val_acc"]),
        (None, ["lr", "score", "loss_scale", "acc_std", "best_acc_epoch", "grad_acc", "lossless", "neg_loss", "=1+1"]),
    ],
)
def test_a_direction_comes_only_from_the_name(direction, names):
    assert {name: direction_of(name) for name in names} == dict.fromkeys(names, direction)


def test_a_goal_may_have_colons_in_its_metric():
    assert parse_goal("val:loss:min") == Goal("val:loss", "min")
    assert [parse_goal(text) for text in ("loss", ":min", "loss:least")] == [None] * 3


@pytest.mark.parametrize(
    ("names", "stop_early", "goal"),
    [
        (["loss", "val_loss", "val_acc"], "loss:max", ("loss", "max")),
        (["loss", "val_loss", "val_acc"], "never_printed:max", ("val_acc", "max")),
        (["test_acc", "val_box_loss", "val_loss", "train_acc"], None, ("val_loss", "min")),
        (["val_recall", "val_top5", "val_top1"], None, ("val_top1", "max")),
        (["epoch", "loss"], None, ("loss", "min")),
        (["train_loss", "val_score", "lr"], None, None),
    ],
)
def test_the_default_goal(names, stop_early, goal):
    assert default_goal([run(**dict.fromkeys(names, 1.0)) | {"stop_early": stop_early}]) == goal


@pytest.mark.parametrize(("direction", "sound"), [("min", [0.2, 0.7]), ("max", [0.7, 0.2])])
def test_failed_and_nan_runs_come_last(direction, sound):
    spoiled = [run("failed", acc=0.5), run(warning="not_finite", acc=0.5), run(acc=0.5, train_loss=None)]
    runs = [*spoiled, run("queued"), run(acc=0.2, mask_loss=None), run(acc=0.7, loss=1, val_loss=None)]
    order = ranked(runs, Goal("acc", direction))
    assert [each["metrics"].get("acc") for each in order[:3]] == [*sound, None]
    assert order[3:] == spoiled
    assert best_run(runs, Goal("acc", direction)) is order[0]
    assert best_run(spoiled, Goal("acc", direction)) is None


def test_the_main_metrics():
    runs = [run(epoch=3, lr=0.1, speed=9, train_loss=1, val_loss=1), run(val_acc=1)]
    assert main_metrics(runs) == ["val_acc", "val_loss", "train_loss", "speed"]
    assert main_metrics(runs, Goal("speed", "max"), most=2) == ["speed", "val_acc"]
