"""Chooses a node for each job, from the nodes' bids."""
