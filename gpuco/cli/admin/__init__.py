"""The commands that set up and manage the node."""
