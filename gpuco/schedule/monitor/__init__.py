"""Turns samples and exits into facts about cards and jobs."""
