"""Orders a pipeline's steps, and finds those that should run on the same node. It does no I/O."""
