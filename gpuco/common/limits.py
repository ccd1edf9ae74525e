"""Size limits for one request. Each is well above real use."""

MAX_REQUEST_BYTES = 64 << 20
MAX_SWEEP_JOBS = 100_000
MAX_PIPELINE_STEPS = 5000
MAX_PARTS = 256  # of one role in a job across nodes
MAX_DEPENDENCIES = 10_000
NAME_LENGTH = 1000
MAX_SNAPSHOT_MIB, MAX_SNAPSHOT_FILES = 200, 50_000
SNAPSHOT_CHUNK_BYTES = 64 << 10  # Ray sends so little inline, and needs no room in its object store
MAX_BATCH_SCRIPT_BYTES = 1 << 20
LONGEST_NOTE = 200  # an administrator's reason
