"""Several nodes as one queue, over Ray. Only `link` and `probe` import Ray, each in a process of its own.

    gpuco submit --cluster -> coordinator -Ray-> a relay actor on each node -socket-> its agent

The coordinator is a `QueueService`, as the agent is, so sweeps, dependencies, retries and notifications exist once. To
a node it is one more client. It asks for bids (`schedule/bid.py`), and `schedule/placer.py` chooses among them.
`placement/` bounds how many it asks for. A job's counts, such as its retries (`model/carryover.py`), go with it and
come back in each report. Ray holds no state that matters, so it is simply restarted when the head is lost.

`schedule/gang_placer.py` chooses the nodes of a job across nodes, and `gangs/` carries out `schedule/gang.py`. Each
part waits on a lease (`attempt/lease.py`). Once they run, the parts watch each other (`attempt/peers.py`).

The head is one process that polls every node, which limits it to about 64 nodes. It has been tested with network
namespaces of one machine as nodes, and never over a real network or with NCCL.
"""
