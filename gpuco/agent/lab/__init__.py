"""The requests of a lab: from this node's users to the head, and from the head, which is not trusted, to this node.

1. `gateway.py` adds the caller's name to each request. For a `submit`, `submissions.py` seals the exact request, and
   sends that with a masked copy, from which the coordinator queues and lists as usual. Code goes in sealed blocks.
2. An edit makes new seals from the stored ones (`changes.py`), and `unmasked.py` completes replies from them.
3. `door.py` lists all that the lab's account may ask of an agent. `handed_jobs.py` builds a submission from the seals
   alone. What the head adds is in `HandoverFacts`.
4. A request for one node, such as reading a log, travels as a ticket, which is sealed both ways.
5. The agent of the head's node seals the lab's rules, and `cluster/coordinator/lab_sync.py` passes them on.
6. `cluster/coordinator/accounts_sync.py` fetches each node's ledger rows, which the node keeps until they are
   confirmed, and what its users hold. The head stores an allowance before it sends it, and counts it until the node has
   confirmed a lower one. So no two nodes spend the same part of a limit.
"""
