import os
import sys
from pathlib import Path

import pytest

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "UV_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
OFFLINE |= {"DO_NOT_TRACK": "1", "WANDB_MODE": "disabled"}
FOUR_CARDS_FOR_DEEPSPEED = {"DS_ACCELERATOR": "cpu", "LOCAL_SIZE": "4"}


@pytest.fixture
def node(live, request):
    """An agent whose jobs find the frameworks' commands, and have time to save. A parameter speeds its clock up."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    speed = str(getattr(request, "param", 1))
    live.env |= OFFLINE | FOUR_CARDS_FOR_DEEPSPEED | {"GPUCO_SPEED": speed, "PATH": path, "HOME": str(live.work.parent)}
    live.configure("[jobs]\ngrace_s = 120\n")
    live.start("--mock-gpus", 4)
    return live
