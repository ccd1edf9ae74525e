"""Which framework a process's memory map shows."""

import mmap
import os

import pytest

from gpuco.devices.cuda.inspection import preallocating_framework

PACKAGES = "envs/vllm/lib/python3.12/site-packages"


@pytest.mark.parametrize(
    ("path", "framework"),
    [
        (f"{PACKAGES}/vllm/_C.abi3.so", "vllm"),
        ("src/vllm/vllm/_moe_C.cpython-310-x86_64-linux-gnu.so", "vllm"),
        (f"{PACKAGES}/vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so", "vllm"),
        (f"{PACKAGES}/jax_plugins/xla_cuda12/xla_cuda_plugin.so", "jax"),
        (f"{PACKAGES}/torch/_C.cpython-312-x86_64-linux-gnu.so", None),
        ("envs/vllm/bin/python3.12", None),
        ("projects/vllm/weights.safetensors", None),
    ],
)
def test_vllm_is_known_by_its_own_modules_and_not_by_a_folders_name(tmp_path, path, framework):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_bytes(b"x")
    with (tmp_path / path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ):
        assert preallocating_framework([os.getpid()]) == framework
