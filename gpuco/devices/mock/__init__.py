"""A mock of NVML, with pynvml's calls, units and errors, over simulated cards and real processes."""
