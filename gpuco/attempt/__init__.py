"""The state machine of one attempt. It does no I/O and reads no clock, and the supervisor and the agent share it."""
