"""Builds the JSON that clients get for this node's cards and running jobs. Keys are only ever added."""
