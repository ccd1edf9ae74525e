"""The core's state: the cards, the running jobs and the waiting jobs."""
