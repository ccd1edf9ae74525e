"""A month in a lab of twelve users and three nodes, with faults. `make test-month` runs it.

`life.py` types the commands, and `judge.py` compares each start and each account with what the fake machines did.
`DAYS=N` and `SEED=N` change the run, and `make test-long` runs one day.
"""
