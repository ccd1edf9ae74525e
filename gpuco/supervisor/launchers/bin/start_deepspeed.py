"""Starts DeepSpeed. It runs isolated from the job's own Python settings, so it finds gpuco by its path."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.normpath(os.path.join(__file__, *[os.pardir] * 5)))
    from gpuco.supervisor.launchers.deepspeed import run

    raise SystemExit(run(sys.argv[1:]))
