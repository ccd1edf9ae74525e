"""Orders a pipeline's steps, and finds those that should run on the same node. It does no I/O.

`homes.py` groups the steps that exchange the most data, and gives each group a preferred node if `simulator.py` shows a
gain. `search.py` then moves groups between nodes, guided by `scorer.py`. Its budget is fixed, so it gains little on
thousands of steps. A home is only a preference: a step runs elsewhere if waiting would cost more.

Groups come from the heaviest edges. A learned choice of edges gave plans that took 4% longer.
"""
