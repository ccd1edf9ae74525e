"""Serves a job's Python the code that was submitted.

A copy of this package runs in every Python that a job starts. So it must work from Python 3.8 on, import nothing of
gpuco's beyond itself, and load little else.
"""
