"""Other users of CUPTI keep their data, and the report marks the gap."""

import pytest
from gpu_jobs import EVERY_BUILD, simulate
from pytest import approx

every_build = pytest.mark.parametrize("version", EVERY_BUILD)


def profiled_job(subscribe, teardown, then="wait_until_traced(period=3)"):
    return f"""
        cuda.launch("before", us=2000, count=5)
        print(cuda.kineto_start(subscribe={subscribe}))
        cuda.launch("during", count=7)
        print(cuda.kineto_stop(teardown={teardown}))
        {then}
        with nvtx_range("after"):
            cuda.launch("after", us=100, count=3)
        cuda.synchronize()
    """


@every_build
@pytest.mark.parametrize("subscribe", [True, False])
def test_libprof_steps_aside_and_comes_back_after_a_teardown(session, version, subscribe):
    run = simulate(session, profiled_job(subscribe, teardown=True), version)
    assert run.stdout.split() == ["0", "7"]
    assert run.kernel_counts == {"before": 5, "after": 3} and run.losses == {}
    assert run.ranges["after"]["gpu_ms"] == approx(0.3, abs=0.003)
    assert "stepped aside" in run.not_seen


@every_build
def test_a_profiler_that_keeps_cupti_keeps_libprof_out(session, version):
    run = simulate(session, profiled_job(True, teardown=False, then="time.sleep(0.5)"), version)
    assert run.stdout.split() == ["0", "7"]
    assert run.kernel_counts == {"before": 5} and "stepped aside" in run.not_seen


@every_build
@pytest.mark.parametrize(
    "switches, subscribe, result", [({"RESUBSCRIBE": 0}, True, "39"), ({"LAST_REGISTRATION_WINS": 0}, False, "0")]
)
def test_a_cupti_that_cannot_be_handed_over_harms_nothing(session, version, switches, subscribe, result):
    run = simulate(session, profiled_job(subscribe, teardown=False, then="time.sleep(0.5)"), version, **switches)
    assert run.stdout.split()[0] == result
    assert run.kernel_counts["before"] == 5 and "stepped aside" in run.not_seen


@every_build
@pytest.mark.parametrize("stale", [0, 1])
def test_graphs_are_recorded_in_a_second_period(session, version, stale):
    run = simulate(
        session,
        """
        stream = cuda.stream()
        with cuda.capture(stream) as graph:
            cuda.launch("in_graph", us=100, stream=stream)
        cuda.launch_graph(graph, stream)
        cuda.kineto_start()
        cuda.kineto_stop(teardown=True)
        wait_until_traced(period=3)
        cuda.launch_graph(graph, stream)
        cuda.synchronize()
        """,
        version,
        STALE_GRAPH_CORRELATION=stale,
    )
    assert run.kernel_counts == {"in_graph": 2} and run.losses == {}


def test_a_call_in_progress_at_the_handover_leaves_the_stack_whole(session):
    run = simulate(
        session,
        """
        def afterwards():
            time.sleep(0.5)
        def wait():
            cuda.stream_synchronize(slow)
            afterwards()
        slow = cuda.stream()
        cuda.launch("slow", us=600_000, stream=slow)
        thread = threading.Thread(target=wait)
        thread.start()
        time.sleep(0.1)
        cuda.kineto_start()
        thread.join()
        """,
    )
    assert run.calls["cudaStreamSynchronize"] == run.calls["afterwards"] == 1
    assert run.functions["cudaStreamSynchronize"]["total_ms"] <= run.functions["Cuda.stream_synchronize"]["total_ms"]
    assert run.functions["wait"]["total_ms"] >= run.functions["cudaStreamSynchronize"]["total_ms"] + 500


@every_build
def test_buffers_taken_unseen_are_lost_data_and_not_an_idle_gpu(session, version):
    """Loaded by the driver alone, libprof comes before nobody's symbols."""
    script = """
        cuda.launch("before")
        wait_until_reported('"before"')
        cuda.kineto_start(subscribe=False)
        cuda.launch("during", count=7)
        print(cuda.kineto_stop())
    """
    run = simulate(session, script, version, preload=False)
    assert run.stdout == "7\n"
    assert run.kernel_counts == {"before": 1} and run.losses == {"gpu_undelivered": 7}
    assert "CUPTI gave no records" in run.not_seen


def test_the_wrappers_fail_cleanly_in_a_process_without_cupti(session):
    script = "import ctypes; own = ctypes.CDLL(None); print(own.cuptiSubscribe(None, None, None), own.cuptiFinalize())"
    assert session.python(script).stdout == "15 15\n"
