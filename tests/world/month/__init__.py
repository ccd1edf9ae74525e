"""A month in a lab of twelve users and three nodes, with faults. `make test-month` runs it."""
