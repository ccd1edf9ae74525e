"""`gpuco.Executor` with PyTorch, against `ProcessPoolExecutor` under `spawn`."""

import subprocess
import sys

from tests.support.live import TIMEOUT_S

SCRIPT = """
import concurrent.futures, multiprocessing
import gpuco, torch

torch.manual_seed(3)
torch.set_default_dtype(torch.float64)

class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.rand(1)

def train():
    torch.backends.cudnn.benchmark = True
    batches = [*torch.utils.data.DataLoader(Noise(), num_workers=1), torch.rand(1)]
    return [(batch.item(), batch.dtype) for batch in batches]

if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    with gpuco.Executor(1) as ours, concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        calls = ours.submit(train), pool.submit(train)
        assert calls[0].result() == calls[1].result()
        assert {dtype for _, dtype in calls[0].result()} == {torch.float64}
"""


def test_a_seed_and_a_dtype_reach_a_call_and_its_loaders_workers(node):
    (node.work / "train.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "train.py"], env=node.env, cwd=node.work, timeout=TIMEOUT_S, check=True)
