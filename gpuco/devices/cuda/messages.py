"""Recognises how frameworks word a lack of GPU memory, a lack of RAM, a card that CUDA cannot use, and a lost rank."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpuco.attempt.messages import Facts

_GPU_MEMORY = (
    rb"CUDA(?: error:)? out of memory",  # PyTorch, llama.cpp
    rb"(?:torch|cuda|cupy\.cuda\.memory)\.OutOfMemoryError",
    rb"cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|CU(?:BLAS|DNN|FFT|SOLVER|SPARSE)(?:_STATUS)?_ALLOC_FAILED",
    rb"OOM when allocating(?!.*by allocator (?:cpu|mklcpu))|Allocator \(GPU_\d+_bfc\) ran out of memory",  # TensorFlow
    rb"RESOURCE_EXHAUSTED: (?:Out of memory|Failed to allocate request)",  # JAX
    rb"Free memory on device.{0,80}is less than desired|No available memory for the cache blocks",  # vLLM
    rb"larger than the (?:available KV cache memory|maximum number of tokens that can be stored in KV cache)",
    rb"cudaMalloc\w* failed: out of memory|(?:failed|unable) to allocate CUDA\d* buffer",  # llama.cpp
    rb"Cuda failure (?:2 )?'out of memory'",  # NCCL
    rb"CUDA failure 2: out of memory|BFCArena.{0,200}Failed to allocate memory for requested buffer",  # ONNX Runtime
    rb"Cuda Runtime \(out of memory\)|Error Code 2: OutOfMemory",  # TensorRT
    rb"Triton Error \[CUDA\]: out of memory|cuda runtime error \(2\)|CUDA failed with error out of memory",
    rb"out_of_memory: (?:CUDA|RMM)",  # RAPIDS
    rb"Out of (?:GPU memory|memory error on GPU)|Out of memory on device",  # CUDA.jl, Paddle, MATLAB
)
_RAM = (
    rb"(?:ray\.exceptions|java\.lang)\.OutOfMemoryError|OutOfMemoryError: Java|node running low on memory",
    rb"\b(?:_Array)?MemoryError\b|std::bad_alloc|Cannot allocate memory",
    rb"DefaultCPUAllocator: (?:can't allocate|not enough) memory|OOM when allocating.*by allocator (?:cpu|mklcpu)",
)
_DEVICE = (
    rb"no CUDA-capable device|No CUDA GPUs are available|CUDA (?:error: )?unknown error|uncorrectable ECC error",
    rb"CUDA driver initialization failed|CUDA-capable devices?(?:\(s\))? (?:is/)?are busy or unavailable",
    rb"CUDA_ERROR_(?:NO_DEVICE|UNKNOWN|ECC_UNCORRECTABLE|SYSTEM_|COMPAT_|MPS_(?:CONNECTION|SERVER))",
    rb"cudaErrorSystemNotReady|Error:? 80[23457]\b|system not yet initialized|Driver/library version mismatch",
    rb"unsupported display driver / cuda driver combination|GPU is lost",
)
_PEER = (
    rb"Connection (?:closed|reset) by (?:remote )?peer|RendezvousConnectionError|DistNetworkError",  # Gloo, the store
    rb"ncclRemoteError|remote process exited",
)


def diagnose(log_tail: bytes) -> Facts:
    """Return what the end of a failed job's log says, as fields of its outcome."""
    gpu_memory, ram, device, peer = (
        bool(re.search(b"|".join(each), log_tail, re.IGNORECASE)) for each in (_GPU_MEMORY, _RAM, _DEVICE, _PEER)
    )
    return {
        "out_of_memory": gpu_memory,
        "out_of_ram": ram and not gpu_memory,
        "device_error": device,
        "lost_peer": peer,
    }
