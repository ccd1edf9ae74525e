"""Limits that several packages must agree on."""

# Of one request. Each is well above real use.
MAX_REQUEST_BYTES = 64 << 20
MAX_SWEEP_JOBS = 100_000
MAX_PIPELINE_STEPS = 5000
MAX_PARTS = 256  # of one role in a job across nodes
MAX_DEPENDENCIES = 10_000
NAME_LENGTH = 1000
MAX_CODE_FILES, MAX_LOOSE_CODE_FILES = 100_000, 2000  # kept of a repository, and of a folder that is in none
MAX_UNTRACKED_FOLDERS = 2000
MAX_CODE_FILE_MIB, MAX_OTHER_FILE_MIB = 16, 1  # a larger file that is neither source nor config is data
MAX_NEW_CODE_MIB, MAX_KEEPING_S = 500, 10.0  # for one submission; the next goes on from there
SNAPSHOT_CHUNK_BYTES = 64 << 10  # Ray sends so little inline, and needs no room in its object store
MAX_BATCH_SCRIPT_BYTES = 1 << 20
LONGEST_NOTE = 200  # an administrator's reason
MAX_METRICS, MAX_METRIC_NAME = 60, 60  # of one job
MAX_CURVE_POINTS = 200  # of one metric in one attempt

CLUSTER_ID = r"cg?\d+(?:(?:-|\.\.)c?\d+)?"  # of a job, a group or a range
CLUSTER_IDS_FROM = 1_000_000_000  # Slurm's id for c0; or c23 and a node's own job 23 would write the same files
RESTORE_MARGIN_MIB = 512  # on a card; after a restore that has run out of memory, every later one fails
