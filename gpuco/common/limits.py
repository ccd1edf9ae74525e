"""Size limits for one request. Each is well above real use."""

MAX_REQUEST_BYTES = 64 << 20
MAX_SWEEP_JOBS = 100_000
MAX_PIPELINE_STEPS = 5000
MAX_NEEDS = 10_000
NAME_LENGTH = 1000
