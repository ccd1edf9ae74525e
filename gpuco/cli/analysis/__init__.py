"""The commands that measure, analyse and simulate."""
