"""The handlers of the requests that every queue answers."""
