"""Writes `docs/reference/` from the code. `tools/generate_options.py` writes its page of options."""
