"""Servers that run outside gpuco: telling their processes, freeing their cards, and bringing them back.

1. `agent/gpus/tracer.py` names each outside process's server, and `schedule/loans.py` decides when to borrow.
2. `loans.py` stores the loan and launches a keeper, which runs both commands as the user that `server/command_users.py`
   allows. Like a supervisor, it has a socket and a journal.
3. The agent names each borrower to the keeper before its launch. With no agent, the keeper waits for the borrowers, and
   restores the server by itself.

A server is idle while the samples show no work of its processes. So a request that is over between two samples can go
unseen, and one that comes in the moment of `free` can be cut off. A `restore` that ends in `&` succeeds at once, so
gpuco cannot tell whether the server then fails to start.
"""
