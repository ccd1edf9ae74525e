"""Starts `terminal_job.py`. It runs isolated from the job's Python settings, so it finds gpuco by its path."""

import os
import sys


def main(sigterm: str, *argv: str) -> int:
    sys.path.append(os.path.normpath(os.path.join(__file__, *[os.pardir] * 4)))
    try:
        __import__("gpuco.direct.packages", fromlist=["require_cryptography"]).require_cryptography()
        return int(__import__("gpuco.direct.terminal_job", fromlist=["run"]).run(list(argv), sigterm == "--forward"))
    except (ValueError, OSError) as error:
        print(f"gpuco: error: {str(error).rstrip('.')}.", file=sys.stderr)
        return 1


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
