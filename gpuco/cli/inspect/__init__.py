"""The commands that show jobs and cards."""
