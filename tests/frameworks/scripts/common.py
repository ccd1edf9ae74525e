"""Tiny data and models for the training scripts. A sleep in each step stands in for the GPU's time."""

import argparse
import time
from pathlib import Path

import torch


def options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", "--max-epochs", type=int)  # gpuco takes only the second name as a hint
    parser.add_argument("--step-s", type=float, default=0.01)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--gate", help="once it is half done, it waits until this file exists")
    return parser.parse_args(namespace=argparse.Namespace(rounds=6))


def dataset(size):
    inputs = torch.randn(size, 4, generator=torch.Generator().manual_seed(size))
    return torch.utils.data.TensorDataset(inputs, (inputs.sum(1) > 0).long())


def work(seconds, gate=None):
    time.sleep(seconds)
    while gate and not Path(gate).exists():
        time.sleep(0.02)
