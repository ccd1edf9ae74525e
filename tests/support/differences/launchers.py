"""The commands that need PyTorch and its launchers."""

from tests.support.differences.compare import Case

# Each rank notes its environment. Only what needs PyTorch imports it, since that takes most of the time.
NOTE = """import os, sys
name = sys.argv[-1] + os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0"))
with open(f"{name}.env", "w") as file:
    file.write("".join(f"{k}={v}\\0" for k, v in os.environ.items() if k != "TORCHELASTIC_ERROR_FILE"))
"""  # that one is in a new temporary folder at each run
RANK = f"""{NOTE}
print(f"result: {{name}} of {{os.environ.get('WORLD_SIZE')}}\\n", end="")
if "--local_rank=0" in sys.argv:  # from DeepSpeed
    open("cards.txt", "w").write(os.environ["CUDA_VISIBLE_DEVICES"])
sys.exit(sys.argv[-1] == "fail" and 3)
"""
SUM = f"""{NOTE}
import torch
torch.distributed.init_process_group("gloo")
torch.distributed.all_reduce(total := torch.tensor(torch.distributed.get_rank() + 1))
print(f"result: {{name}} has {{total}}\\n", end="")
torch.distributed.destroy_process_group()
"""
LIGHTNING = f"""{NOTE}
import lightning, torch
lightning.seed_everything(1, verbose=False)
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch, _):
        return self.layer(batch).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
quiet = dict(logger=False, enable_progress_bar=False, enable_checkpointing=False, enable_model_summary=False)
trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", devices=2, strategy="ddp", **quiet)
trainer.fit(model := Model(), torch.utils.data.DataLoader(torch.randn(16, 2), 4))
print(f"result: {{name}} has {{model.layer.weight.tolist()}}\\n", end="")
"""
CARDS = "CUDA_VISIBLE_DEVICES"
OF_TORCHRUN = "MASTER_PORT TORCHELASTIC_RUN_ID"


def case(command, variables, files=None, **given):
    files = {"rank.py": RANK, "sum.py": SUM, "fit.py": LIGHTNING} | (files or {})
    return Case(command, files=files, variables=variables, kept_output=r"result: .*\n", is_unordered=True, **given)


CASES = {
    "Lightning": case(["python", "fit.py", "a"], "MASTER_PORT", options=("--gpus", 2)),
    "two torchruns side by side": case(
        ["bash", "run.sh"],
        OF_TORCHRUN,
        {"run.sh": "set -e\ntorchrun --nproc-per-node 2 rank.py a &\ntorchrun rank.py b\nwait $!\n"},
    ),
    "two torchruns in turn, of which one fails": case(
        "torchrun rank.py a && torchrun rank.py fail", OF_TORCHRUN, status=1
    ),
    "two torchruns side by side, of a version that gpuco cannot see": case(
        "PATH=$PATH; torchrun rank.py a & torchrun rank.py b; wait $!",
        f"{OF_TORCHRUN} MASTER_ADDR PET_MASTER_PORT PET_STANDALONE PET_LOCAL_ADDR GPUCO_LAUNCHER_VARIABLES",
    ),
    "accelerate": case(
        ["accelerate", "launch", "--multi_gpu", "--num_processes", "2", "sum.py", "a"],
        "MASTER_PORT PET_RDZV_ENDPOINT GPUCO_LAUNCHER_VARIABLES",
        options=("--gpus", 2),
    ),
    "DeepSpeed": case(
        ["deepspeed", "--num_gpus=1", "rank.py", "a"],
        "MASTER_PORT",
        options=("--on", 3),
        row=CARDS,
        differences={"cards.txt": ("0", "3")},
    ),
    "DeepSpeed in a script": case(
        ["bash", "run.sh"],
        "MASTER_PORT PATH GPUCO_PYTHON BASH_FUNC_* GPUCO_LAUNCHER_VARIABLES",
        {"run.sh": "deepspeed --num_gpus 2 rank.py a | tee /dev/stderr > /dev/null\n"},
        options=("--on", "1,2"),
        row=CARDS,
        differences={"cards.txt": ("0,1", "1,2")},
    ),
}
