"""Talks to the agent. Standard library only, and little of that: `submit` has a time budget."""
