"""The state machine that makes every decision, and its rules. No I/O, no clock."""
