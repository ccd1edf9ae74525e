"""The handlers of the requests that a cluster answers differently from a node."""
