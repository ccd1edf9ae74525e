"""Serves requests on a Unix socket. It knows nothing of jobs."""
