"""The scheduling cycle, run ahead of time."""
