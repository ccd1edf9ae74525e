"""The queue's end of a supervisor: starts a command under one, and follows it to its end."""
