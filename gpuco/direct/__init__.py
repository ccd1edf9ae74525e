"""Runs a process on another node, over a direct connection between two processes of one user.

`srun` and `gpuco run --node` use it. `channel.py` is the connection, `remote.py` the end that asks for a process, and
`hosted.py` the end that has it. A job outlives an upgrade, so what they send each other must not change.

The submitting client makes a secret, which travels only in the job's environment, and is removed from that before the
program starts. `keys.py` derives a key from it for one node, and for a script one attempt. For `run --node` the client
listens (`cli/jobs/remote_foreground.py`), and `terminal_job.py` calls it back.
"""
