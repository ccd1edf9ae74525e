"""Run a month of a simulated lab, and compare its accounts and its starts with the truth."""

import argparse
import sys
import time

from tests.world.month import judge, life


def main():
    parser = argparse.ArgumentParser("python -m tests.world.month", description=__doc__)
    parser.add_argument("--days", type=float, default=30.0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    began_at = time.process_time()
    with life.lived(options.days, options.seed) as month:
        verdict = judge.verdict_on(month)
    print(*verdict.report(), f"That took {time.process_time() - began_at:.0f} s of CPU.", sep="\n")
    return int(bool(verdict.problems))


if __name__ == "__main__":
    sys.exit(main())
