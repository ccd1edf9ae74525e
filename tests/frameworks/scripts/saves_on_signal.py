"""Trains with DataLoader workers, saves after the step in which a signal came, and resumes from what it saved."""

import os
import signal
import sys
from pathlib import Path

import common
import torch

options, rank, signals = common.options(), int(os.environ.get("RANK", 0)), []
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: signals.append(signal.Signals(number).name))

saved, total = Path(f"saved.{rank}"), 100 * options.rounds
step = int(saved.read_text().split()[0]) if saved.exists() else 0
batches = iter(torch.utils.data.DataLoader(common.dataset(total + 100), num_workers=options.workers))
while step < total:
    next(batches)
    common.work(options.step_s)
    print(f"rank {rank} step {(step := step + 1)}/{total}")
    if signals:
        for _ in range(10 * (1 + rank)):  # this fails if the workers have been ended
            next(batches)
            common.work(0.02)
        saved.write_text(f"{step} {signals[0]}")
        sys.exit(0)
