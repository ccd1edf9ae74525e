"""The job that every check runs. It works for some seconds, or until the file `go` is in its directory."""

from __future__ import annotations

import argparse
import math
import os
import sys
import time

from gpu_check.cards import WORDS_PER_MIB, MockCard, RealCard, word_after
from gpuco.devices.cuda.driver import OUT_OF_MEMORY, CudaError

LIGHT_IDLE_FACTOR = 6  # so that kernels run a seventh of the time


def work(job_class: str, mib: int, seconds: float, is_mock: bool) -> None:
    card = MockCard(mib, job_class) if is_mock else RealCard(mib)
    print("ready", flush=True)
    ends_at, rounds = time.monotonic() + seconds, 0
    while (began_at := time.monotonic()) < ends_at and not os.path.exists("go"):
        card.run("stream" if job_class == "memory" else "burn")
        rounds += job_class == "memory"
        if job_class == "light":
            time.sleep(min(1.0, LIGHT_IDLE_FACTOR * (time.monotonic() - began_at)))
    for index in (*range(1, mib * WORDS_PER_MIB, mib * WORDS_PER_MIB // 16), mib * WORDS_PER_MIB - 1):
        if card.word(index) != word_after(rounds, index):
            sys.exit(f"Word {index} is wrong after {rounds} rounds.")
    print(f"The result is right after {rounds} rounds.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job_class", choices=("compute", "memory", "light"))
    parser.add_argument("--mib", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--mock", action="store_true")
    options = parser.parse_args()
    try:
        work(options.job_class, options.mib, options.seconds, options.mock)
    except CudaError as error:
        sys.exit("CUDA error: out of memory" if error.code == OUT_OF_MEMORY else str(error))


if __name__ == "__main__":
    main()
