import os
import sys

import common
import torch

torch.distributed.init_process_group("gloo")
print("port", os.environ["MASTER_PORT"])
if os.environ["RANK"] == "1" and sys.argv[1] == "fail":
    raise KeyError("labels")
common.work(0, None if sys.argv[1] == "fail" else sys.argv[1])
torch.distributed.barrier()
torch.distributed.destroy_process_group()
