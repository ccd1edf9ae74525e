"""The NVML adapter and its backends: the driver, the mock and replayed recordings."""
