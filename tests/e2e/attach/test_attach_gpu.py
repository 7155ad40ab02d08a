"""CUPTI and NVTX after an attach, on the simulator."""

import pytest
from attaching import WAYS, has_called, own_threads, record, way_in
from gpu_jobs import EVERY_BUILD, Run, finish, start_simulation
from harness import line_of, wait_for

STEPS = """
    def attend():
        cuda.launch("attention", us=200)
    def one_step():
        with nvtx_range("step"):
            attend()
            cuda.launch_graph(graph)
            cuda.synchronize()
    stream = cuda.stream(21)
    with cuda.capture(stream) as graph:
        cuda.launch("captured_earlier", us=50, stream=stream)
    one_step()
    print("ready", flush=True)
    while not os.path.exists("stop"):
        one_step()
        time.sleep(0.005)
"""


def start(session, way, script, version="13", **switches):
    options = way_in(way, **({"CUDA_INJECTION64_PATH": ""} if way == "cold" else {}))
    job = start_simulation(session, script, version, **options, **switches)
    assert job.stdout.readline() == "ready\n", job.communicate()
    return job


def has_kernels(report):
    return any(rank["gpu"]["kernels"] > 20 for rank in report["ranks"])


@WAYS
@pytest.mark.parametrize("version", EVERY_BUILD)
def test_a_late_attach_yields_kernels_with_their_launches(session, way, version):
    job = start(session, way, STEPS, version)
    for _ in range(2):
        run = Run(session, report=record(session, job.pid, has_kernels))
        assert (run.gpu["status"], run.losses) == ("traced", {})
        launched = {(op.name, op.call, op.function) for op in run.launched_operations()}
        assert launched == {
            ("attention", "cudaLaunchKernel", "attend"),
            ("captured_earlier", "cudaGraphLaunch", "one_step"),
        }
        assert abs(run.kernel_counts["attention"] - run.calls["cudaLaunchKernel"]) <= 1
        assert ("step" in run.ranges, "NVTX" in run.not_seen) == (way == "standby", way == "cold")
        # The thread that CUPTI starts for itself takes its name from ours, and stays.
        wait_for(lambda: own_threads(job.pid) == ["libprof-cuda", "libprof-standby"], "our threads to end")
    (session.folder / "stop").touch()
    assert finish(job).stderr == ""


def test_standby_leaves_cupti_to_others(session):
    script = """
        cuda.kineto_start()
        cuda.launch("theirs")
        cuda.synchronize()
        cuda.kineto_stop()
        print("ready", len(cuda.kineto_kernels()), sep="\\n")
    """
    job = start(session, "standby", script)
    assert (job.stdout.read(), finish(job).stderr) == ("1\n", "")
    assert not session.runs.exists()


def test_nvtx_that_is_first_used_after_a_cold_attach_is_seen(session):
    script = """
        def idle(): time.sleep(0.01)
        print("ready", flush=True)
        while not os.path.exists("stop"): idle()
        with nvtx_range("late"): idle()
    """
    job = start(session, "cold", script)
    session.prof("attach", job.pid)
    session.report_when(has_called("idle"), "the hooks")
    (session.folder / "stop").touch()
    assert Run(session, finish(job)).ranges["late"]["calls"] == 1


@WAYS
def test_a_job_that_was_already_waiting_for_a_stuck_gpu(session, way):
    script = """
        def read_loss():
            cuda.item()  # here
        cuda.launch("never_ends", us=FOREVER)
        print("ready", flush=True)
        read_loss()
    """
    job = start(session, way, script)
    wait_for(lambda: open(f"/proc/{job.pid}/stat").read().split()[2] == "S", "the wait")
    finding = record(session, job.pid, lambda report: report["state"] == "hung", "--hang", "1s")["findings"][0]
    line = line_of(session.folder / "job.py", "# here")
    assert (finding["kind"], finding["function"], finding["line"]) == ("hang", "read_loss", line), finding
    assert "GPU" in finding["text"]
