"""An Optuna study whose trials are gpuco jobs."""

import sys
from pathlib import Path

import optuna

import gpuco

TRAIN = Path(__file__).with_name("train.py")
client = gpuco.Client()


def objective(trial: optuna.Trial) -> float:
    lr = trial.suggest_float("lr", 1e-4, 1.0, log=True)
    job = client.wait(client.submit([sys.executable, TRAIN, "--lr", lr], name=f"trial {trial.number}", group="study"))
    if not job.ok:
        raise optuna.TrialPruned(job.reason)
    return float(client.logs(job, tail=1).split()[-1])


study = optuna.create_study(direction="minimize")
study.optimize(objective, n_trials=12, n_jobs=4)  # four in the queue at a time; gpuco decides how many run
print(f"best loss {study.best_value} at lr {study.best_params['lr']}")
