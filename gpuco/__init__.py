"""A GPU job queue that learns what jobs do, keeps heat and contention down, and says why."""

__version__ = "0.1.0"


def progress(done: float, total: float | None = None, loss: float | None = None) -> None:
    """Tell gpuco how far this job has come. It prints one line, and is harmless outside gpuco."""
    print(
        f"gpuco-progress {done}{f'/{total}' if total else ''}{'' if loss is None else f' loss={float(loss)}'}",
        flush=True,
    )
