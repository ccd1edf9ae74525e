"""Carries out the core's decisions: stores them, then starts and follows the jobs."""
