"""Builds the JSON that clients get for jobs and profiles. Keys are only ever added."""
