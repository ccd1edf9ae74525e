"""Turns samples and exits into facts about cards and jobs.

How a job is watched:

- The supervisor's `observer.py` reads the log and the processes. It sends facts, and judges nothing but the loss.
- The core keeps those, with the cards' states, in the attempt's `Watch` (`learn/watch.py`), which outlasts an agent.
- `stalls.py` finds lulls, and `troubles.py` warns and obeys --stop-if. On a stall the agent asks the supervisor for the
  job's stacks.
- Curves travel and are stored as text. `queue/early_stopping.py` parses those of the sweeps that it watches.

A recorded run goes through the same reader and the same core, but has no processes to read.
"""
