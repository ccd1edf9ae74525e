import os
import subprocess

from gpuco.agent.gpus.tracer import Tracer
from gpuco.model.gpu import GpuProcess, GpuSample
from gpuco.supervisor import processes


def jobs_of(tracer, pids, roots):
    sample = tracer.trace(GpuSample("u", 0, processes=tuple(map(GpuProcess, pids))), roots)
    return [process.job_id for process in sample.processes]


def test_pids_are_traced_up_the_tree_and_odd_ones_are_nobodys():
    tracer, roots = Tracer(processes), {os.getppid(): 7}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert jobs_of(tracer, [child.pid, 0, 4294967295], roots) == [7, None, None]
    assert jobs_of(Tracer(processes), [child.pid], roots) == [None], "it ended before it was looked up"
    assert jobs_of(tracer, [child.pid], roots) == [7], "NVML still lists it"
    assert jobs_of(tracer, [child.pid], {}) == [None], "its job is over"
