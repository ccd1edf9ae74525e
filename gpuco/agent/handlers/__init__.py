"""The handlers of the requests that only a node's agent answers."""
