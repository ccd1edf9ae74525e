"""A GPU job queue that learns what jobs do, keeps heat and contention down, and says why."""

__version__ = "0.1.0"
