"""Stands in for a training script: it takes its settings as arguments, and prints its loss."""

import argparse
import math

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
lr = parser.parse_args().lr
if lr > 0.5:
    raise SystemExit("the loss diverged")
for epoch in range(1, 4):
    print(f"Epoch {epoch}/3 loss {(math.log10(lr) + 2) ** 2 + 1 / epoch:.4f}")
