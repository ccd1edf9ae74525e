"""Runs a process on another node, over a direct connection between two processes of one user.

`srun` and `gpuco run --node` use it. `channel.py` is the connection, `remote.py` the end that asks for a process, and
`hosted.py` the end that has it. A job outlives an upgrade, so what they send each other must not change.
"""
