"""Graphs of steps: their order, and which should stay together. It does no I/O."""
