"""Starts one of Slurm's commands. It runs isolated from the caller's Python settings, so it finds gpuco by its path."""

import os
import sys

# The job's supervisor runs the last two.
IN_A_JOB = {
    "srun": ("srun", "run"),
    "serve-tasks": ("task_server", "serve"),
    "end-other-parts": ("other_nodes", "end_all"),
}


def main(name: str, *words: str) -> int:
    sys.path.append(os.path.normpath(os.path.join(__file__, *[os.pardir] * 5)))
    if name not in IN_A_JOB or "GPUCO_SLURM_FOLDER" not in os.environ:
        return int(__import__("gpuco.cli.main", fromlist=["main"]).main(["--host=", "slurm", name, *words]))
    try:  # a step needs neither the agent nor the command line
        if name != "srun":
            __import__("gpuco.direct.packages", fromlist=["require_cryptography"]).require_cryptography()
        module, function = IN_A_JOB[name]
        return int(
            getattr(__import__(f"gpuco.integrations.slurm.{module}", fromlist=[function]), function)(list(words))
        )
    except (ValueError, OSError) as error:
        print(f"{name}: error: {str(error).rstrip('.')}.", file=sys.stderr)
        return getattr(error, "SLURM_STATUS", 1)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
