"""Size limits for one request. Each is well above real use."""

MOST_REQUEST_BYTES = 64 << 20
MOST_JOBS_IN_A_SWEEP = 100_000
MOST_STEPS = 5000
MOST_NEEDS = 10_000
NAME_LENGTH = 1000
