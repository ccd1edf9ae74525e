"""Gives a job the code that was submitted, or finds that it cannot."""
