"""A Hydra launcher that queues a job for each run.

`launcher.py` submits the runs and gathers their results. A job's command is the user's script with the run's overrides
(`program.py`), and when that calls its `@hydra.main` function, `run.py` makes it a run of the sweep. What the two ends
tell each other is in a private folder beside the sweep's output (`batch.py`).

Hydra loads every plugin for every app, so what only a launch needs is imported then.
"""
