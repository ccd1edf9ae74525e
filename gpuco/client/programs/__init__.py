"""Finds the programs that a command visibly runs, also in a line of shell or a script, and what they ask for."""
