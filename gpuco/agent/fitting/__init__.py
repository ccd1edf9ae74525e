"""Fits the thermal models and the run-time tree, outside the agent's process."""
