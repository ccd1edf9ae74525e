"""What passes between a client and a queue: requests, typed replies and reason codes."""
