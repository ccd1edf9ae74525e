"""The commands that submit, change and wait for jobs."""
