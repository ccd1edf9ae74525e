"""Gathers what `report` says of jobs: for one `job`, or for a `period`."""
