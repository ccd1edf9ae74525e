"""Checks gpuco on a real GPU, and writes a report. `make test-gpu` runs it."""
