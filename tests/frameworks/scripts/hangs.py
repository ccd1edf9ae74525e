"""Training that hangs for real: `ranks` wait for each other in gloo, or a `loader`'s worker never returns."""

import sys
import threading

import torch
import torch.distributed as dist


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index == 20:
            threading.Event().wait()
        return torch.ones(4)


def train_with_a_stuck_loader():
    for step, batch in enumerate(torch.utils.data.DataLoader(Samples(), batch_size=4, num_workers=2), 1):
        print(f"step {step}/25 loss={batch.mean() / step:.3f}")


def train_into_a_deadlock():
    dist.init_process_group("gloo")
    gradient = torch.ones(4)
    for step in range(1, 6):
        dist.all_reduce(gradient)
        print(f"step {step}/25 loss={1 / step:.3f}")
    if dist.get_rank() == 0:
        dist.all_reduce(gradient)
    else:
        dist.recv(gradient, src=0)


if __name__ == "__main__":
    {"loader": train_with_a_stuck_loader, "ranks": train_into_a_deadlock}[sys.argv[1]]()
