"""`gpuco doctor --test`: runs real jobs on one idle card, through a private agent, and says what works.

It is the one test that meets a real driver. A new check is a function in `checks/`, and a line in that package's list.
It begins with what it needs of the machine (`checks/needs.py`), so that it is skipped before it waits for anything.

Without a GPU, `tests/e2e/test_selftest.py` runs the checks on the mock, and the kernels' job on a stand-in `libcuda`.
`tests/frameworks/test_selftest.py` trains with PyTorch on the CPU, while the mock simulates its load. Neither runs
PyTorch on CUDA, a kernel on a card, or `nvidia-smi`.
"""
