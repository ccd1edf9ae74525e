import pytest

from gpuco.devices.cuda.messages import diagnose

GPU = [
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
    "ValueError: Free memory on device (3.1/23.6 GiB) on startup is less than desired GPU memory utilization",
    "ValueError: No available memory for the cache blocks. Try increasing `gpu_memory_utilization`",
    "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8589934592 bytes.",
    "OOM when allocating tensor with shape[8,8] and type float on /device:GPU:0 by allocator GPU_0_bfc",
    "allocating 4096.00 MiB on device 0: cudaMalloc failed: out of memory",
    "enqueue.cc:43 NCCL WARN Cuda failure 'out of memory'",
    "onnxruntime::BFCArena::AllocateRawInternal(size_t) Failed to allocate memory for requested buffer of size 99",
    "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 8,000,000,000 bytes",
    "MemoryError: std::bad_alloc: out_of_memory: CUDA error at: cuda_memory_resource.hpp",
]
RAM = [
    "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
    "java.lang.OutOfMemoryError: GC overhead limit exceeded",
    "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB",
    "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes",
    "OOM when allocating tensor with shape[8,8] and type float on /device:CPU:0 by allocator cpu",
]


@pytest.mark.parametrize("line", [*GPU, *RAM, "ValueError: the memory bank is empty"])
def test_a_lack_of_gpu_memory_is_told_from_a_lack_of_ram(line):
    found = diagnose(line)
    assert found == {"out_of_memory": line in GPU, "out_of_ram": line in RAM, "device_error": False, "lost_peer": False}
