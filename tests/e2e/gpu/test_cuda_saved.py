"""Records that CUPTI wrote on an H100, through the preload. The jobs are in tests/gpu/jobs.py."""

import re

from gpu_jobs import simulate
from harness import FIXTURES, ROOT
from pytest import approx

MIB = 1 << 20


def delivered(session, stem):
    script = f"""
        import pathlib
        sys.path.append("{ROOT}/tests/cudasim")
        import saved_buffers
        cuda.init()
        saved_buffers.deliver(cuda, pathlib.Path("{FIXTURES}/cupti/{stem}"))
    """
    return simulate(session, script)


def kernel_counts(run):
    telling_word = re.compile("add|Fill|direct_copy|reduce|HtoD|DtoD|DtoH|Memset")
    return {telling_word.search(name)[0]: count for name, count in run.kernel_counts.items()}


def test_kernels_copies_and_memory_are_those_of_the_job(session):
    run = delivered(session, "cupti-130001")
    assert run.report["lost"] == 0
    # 50 launches and one more, a graph of 20, and two replays of a graph of 50. torch fills two cells before a capture.
    once = ["direct_copy", "reduce", "HtoD", "DtoD", "DtoH", "Memset"]
    assert kernel_counts(run) == {"add": 171, "Fill": 2, **dict.fromkeys(once, 1)}
    (add,) = [kernel for kernel in run.report["kernels"] if "add" in kernel["name"]]
    assert add["gpu_ms"] == approx(0.1928, rel=0.01)
    # The block, its clone, and the clone as int64 for the sum. The rest is static data of the kernels' modules.
    assert 160 * MIB <= run.gpu["peak_memory_bytes"] < 161 * MIB


def test_a_kernel_without_times_is_counted_as_lost_and_the_rest_of_its_buffer_is_kept(session):
    run = delivered(session, "cupti-130001-hang")
    assert kernel_counts(run) == {"add": 50}
    assert run.report["lost"] == 1
