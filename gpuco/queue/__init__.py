"""A stored queue of jobs that knows no GPUs. The agent and the cluster's coordinator both build on it."""
