"""Reads nvidia-smi logs. `reader.read_recording` is the entry point."""
