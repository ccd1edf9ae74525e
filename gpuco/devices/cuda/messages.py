"""Recognises how frameworks word a lack of GPU memory, a lack of RAM, a card that CUDA cannot use, and a lost rank."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.attempt.messages import Facts

_GPU_MEMORY = (
    r"CUDA(?: error:)? out of memory",  # PyTorch, llama.cpp
    r"(?:torch|cuda|cupy\.cuda\.memory)\.OutOfMemoryError",
    r"cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|CU(?:BLAS|DNN|FFT|SOLVER|SPARSE)(?:_STATUS)?_ALLOC_FAILED",
    r"OOM when allocating(?!.*by allocator (?:cpu|mklcpu))|Allocator \(GPU_\d+_bfc\) ran out of memory",  # TensorFlow
    r"RESOURCE_EXHAUSTED: (?:Out of memory|Failed to allocate request)",  # JAX
    r"Free memory on device.{0,80}is less than desired|No available memory for the cache blocks",  # vLLM
    r"larger than the (?:available KV cache memory|maximum number of tokens that can be stored in KV cache)",
    r"cudaMalloc\w* failed: out of memory|(?:failed|unable) to allocate CUDA\d* buffer",  # llama.cpp
    r"Cuda failure (?:2 )?'out of memory'",  # NCCL
    r"CUDA failure 2: out of memory|BFCArena.{0,200}Failed to allocate memory for requested buffer",  # ONNX Runtime
    r"Cuda Runtime \(out of memory\)|Error Code 2: OutOfMemory",  # TensorRT
    r"Triton Error \[CUDA\]: out of memory|cuda runtime error \(2\)|CUDA failed with error out of memory",
    r"out_of_memory: (?:CUDA|RMM)",  # RAPIDS
    r"Out of (?:GPU memory|memory error on GPU)|Out of memory on device",  # CUDA.jl, Paddle, MATLAB
)
_RAM = (
    r"(?:ray\.exceptions|java\.lang)\.OutOfMemoryError|OutOfMemoryError: Java|node running low on memory",
    r"\b(?:_Array)?MemoryError\b|std::bad_alloc|Cannot allocate memory",
    r"DefaultCPUAllocator: (?:can't allocate|not enough) memory|OOM when allocating.*by allocator (?:cpu|mklcpu)",
)
_DEVICE = (
    r"no CUDA-capable device|No CUDA GPUs are available|CUDA (?:error: )?unknown error|uncorrectable ECC error",
    r"CUDA driver initialization failed|CUDA-capable devices?(?:\(s\))? (?:is/)?are busy or unavailable",
    r"CUDA_ERROR_(?:NO_DEVICE|UNKNOWN|ECC_UNCORRECTABLE|SYSTEM_|COMPAT_|MPS_(?:CONNECTION|SERVER))",
    r"cudaErrorSystemNotReady|Error:? 80[23457]\b|system not yet initialized|Driver/library version mismatch",
    r"unsupported display driver / cuda driver combination|GPU is lost",
)
_PEER = (
    r"Connection (?:closed|reset) by (?:remote )?peer|RendezvousConnectionError|DistNetworkError",  # Gloo, the store
    r"ncclRemoteError|remote process exited",
)
KNOWN_ERRORS = "|".join((*_GPU_MEMORY, *_RAM, *_DEVICE, *_PEER))


def diagnose(error: str) -> Facts:
    """Return what the text of the error that ended a job says, as fields of its outcome."""
    gpu_memory, ram, device, peer = (
        bool(re.search("|".join(each), error, re.IGNORECASE)) for each in (_GPU_MEMORY, _RAM, _DEVICE, _PEER)
    )
    return {
        "out_of_memory": gpu_memory,
        "out_of_ram": ram and not gpu_memory,
        "device_error": device,
        "lost_peer": peer and not (gpu_memory or ram or device),
    }
