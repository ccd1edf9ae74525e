"""Estimators: pure functions and small accumulators over samples and past runs."""
