"""Runs commands in a terminal and through the queue, and holds their differences to the table in the manual."""
