"""One module a command, each with a docstring, EXAMPLES, `configure` and `run`."""
