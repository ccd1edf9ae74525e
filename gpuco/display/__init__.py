"""The agent's JSON as words, for the command line and the TUI alike. It is light: `queue` has a time budget."""
