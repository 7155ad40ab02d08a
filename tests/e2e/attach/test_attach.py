"""Attaching to one process, cold and from standby, and leaving it as it was."""

import json
import signal
import sys
import time
from pathlib import Path

import pytest
from attaching import (
    BUSY,
    LOOP,
    WAYS,
    await_standby,
    children_of,
    descriptors_of,
    end,
    has_called,
    is_in_call,
    own_threads,
    record,
    start_loop,
    start_ready,
    status_of,
    threads_of,
    way_in,
)
from harness import GIL_VERSIONS, PROF, calls, has_stepped, line_of, python, wait_for
from isolation import collector_of, container, stopped
from unharmed import cases, versions


@WAYS
@versions(*GIL_VERSIONS, of=GIL_VERSIONS)
def test_calls_and_the_frames_that_were_already_there(session, way, version):
    job = start_loop(session, way, python(version))
    report = record(session, job.pid, has_called("one_step", 20), "--step", "one_step")
    counts = calls(report, "job.py")
    assert (report["state"], report["lost"], counts["main"], counts["idles"]) == ("finished", 0, 0, 0)
    assert abs(counts["leaf"] - 10 * counts["one_step"]) <= 10
    assert 0 <= counts["one_step"] - report["ranks"][0]["steps"] <= 2
    stacks = session.prof("stacks").stdout
    script = session.folder / "job.py"
    assert "idler" in stacks and f"idles ({script}:{line_of(script, 'def idles')})" in stacks
    assert stacks.count("main (") == 1 and stacks.count("one_step (") <= 1
    end(job)


def test_standby_does_nothing_until_it_is_woken(session):
    source = """
        import gc, sys
        print("ready", flush=True)
        input()
        tools = [sys.monitoring.get_tool(i) for i in range(6)]
        print(gc.callbacks, tools, sys.monitoring.use_tool_id.__self__.__name__)
    """
    job = start_loop(session, "standby", python("3.13"), source)
    assert own_threads(job.pid) == ["libprof-standby"] and children_of(job.pid) == []
    assert "memfd" not in Path(f"/proc/{job.pid}/maps").read_text()
    assert [path.name for path in session.folder.iterdir()] == ["job.py"]
    session.prof("attach", job.pid)
    session.prof("detach", job.pid)
    assert job.communicate("\n") == (f"[] {[None] * 6} sys.monitoring\n", "")


@versions("3.11", of=["3.9", "3.10", "3.11"])
def test_detach_gives_back_the_frame_evaluator(session, version):
    source = """
        import ctypes, gc, sys
        api = ctypes.pythonapi
        api.PyInterpreterState_Main.restype = api._PyInterpreterState_GetEvalFrameFunc.restype = ctypes.c_void_p
        default = ctypes.cast(api._PyEval_EvalFrameDefault, ctypes.c_void_p).value
        print("ready", flush=True)
        for line in sys.stdin:
            evaluator = api._PyInterpreterState_GetEvalFrameFunc(ctypes.c_void_p(api.PyInterpreterState_Main()))
            print(evaluator == default, len(gc.callbacks), flush=True)
    """
    job = start_loop(session, "standby", python(version), source)

    def state():
        print(file=job.stdin, flush=True)
        return job.stdout.readline().strip()

    assert state() == "True 0"
    session.prof("attach", job.pid)
    wait_for(lambda: state() == "False 1", "the hooks")
    session.prof("detach", job.pid)
    wait_for(lambda: state() == "True 0", "the hooks to go")


@versions("3.11", "3.12", of=GIL_VERSIONS)
def test_time_goes_to_the_frame_that_is_left_when_older_ones_end(session, version):
    source = """
        import os
        def inner(): os.read(0, 1)
        def outer():
            print("ready", flush=True)
            inner()
            os.read(0, 1)  # stays here
        outer()
    """
    job = start_loop(session, "standby", python(version), source)
    session.prof("attach", job.pid)
    wait_for(lambda: "inner (" in session.prof("stacks").stdout, "the frames from before the attach")
    print(file=job.stdin, flush=True)
    place = f"job.py:{line_of(session.folder / 'job.py', '# stays here')})"
    wait_for(lambda: place in (stacks := session.prof("stacks").stdout) and "inner (" not in stacks, "the return")
    end(job)


@WAYS
@versions("3.14", of=GIL_VERSIONS)
def test_a_thread_that_keeps_the_gil_is_a_hang_until_it_lets_go(session, way, version):
    source = """
        import ctypes, select, threading
        def idles(): threading.Event().wait()
        def keeps_the_gil():
            libc = ctypes.PyDLL(None)
            libc.write(1, b"ready\\n", 6), libc.getchar()  # here
        def goes_on(): return select.select([0], [], [], 0.01)[0]
        threading.Thread(target=idles, daemon=True).start()
        keeps_the_gil()
        while not goes_on(): pass
    """
    job = start_loop(session, way, python(version), source)
    wait_for(lambda: is_in_call(job.pid, "read", "0x0"), "the read")
    session.prof("attach", job.pid, "--hang", "1s")
    assert "seems hung" in job.stderr.readline()
    finding = session.report_when(lambda report: report["state"] == "hung", "the hang")["findings"][0]
    assert (finding["function"], finding["line"]) == ("keeps_the_gil", line_of(session.folder / "job.py", "# here"))
    assert "idles (" in session.prof("stacks").stdout

    print(file=job.stdin, flush=True)
    report = session.report_when(lambda report: report["state"] == "running", "the hang to end")
    assert report["findings"][0]["kind"] == "stall" and calls(report)["goes_on"] > 0
    assert "keeps_the_gil" not in session.prof("stacks").stdout


@WAYS
def test_for_prints_the_report_and_a_later_attach_is_a_new_run(session, way):
    job = start_loop(session, way)
    for count in (1, 2):
        done = session.prof("attach", job.pid, "--for", "1s")
        assert "detached" in done.stdout and "one_step (job.py" in done.stdout
        assert len(list(session.runs.iterdir())) == count
        await_standby(job.pid)
    assert ("NVTX" in done.stdout) == (way == "cold")
    end(job)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_recording_ends_with_prof_or_at_its_time(session, ending):
    job = start_loop(session, "standby")
    prof = session.start(PROF, "attach", job.pid, "--for", "1h" if ending == signal.SIGINT else "2s", preload=False)
    assert prof.stderr.readline().startswith("Recording 1 process")
    prof.send_signal(ending)
    assert ("detached" in prof.communicate()[0]) == (ending == signal.SIGINT)
    await_standby(job.pid)
    assert session.report()["state"] == "finished"
    end(job)


def test_for_ends_no_recording_but_its_own(session):
    job = start_loop(session, "standby")
    first = session.start(PROF, "attach", job.pid, "--for", "1h", preload=False)
    assert first.stderr.readline().startswith("Recording")
    with stopped(first.pid):
        session.prof("detach", job.pid)
        session.prof("attach", job.pid)
    assert "detached" in first.communicate()[0]
    assert "Detached" in session.prof("detach", job.pid).stderr


def test_a_stopped_process_is_not_left_a_request(session):
    job = start_loop(session, "standby")
    with stopped(job.pid):
        assert "kill -CONT" in session.prof("attach", job.pid, code=1).stderr
    end(job)


@versions("3.9", "3.12", of=GIL_VERSIONS)
def test_a_job_that_is_stuck_in_its_shutdown(session, version):
    source = """
        import os, sys
        class Closer:
            def __del__(self, write=os.write, read=os.read): write(1, b"ready\\n"), read(0, 1)
        sys.closer = Closer()
    """
    job = start_loop(session, "standby", python(version), source)
    report = record(session, job.pid, lambda report: report["state"] == "hung", "--hang", "1s")
    assert report["findings"][0]["function"].endswith("__del__") and "shutting down" in str(report["not_seen"])
    assert job.communicate("")[0] == "" and job.returncode == 0


@WAYS
def test_a_child_that_is_about_to_exec_has_one_thread(session, way):
    source = """
        import os, subprocess
        print("ready", flush=True)
        input()
        subprocess.run(["true"], preexec_fn=lambda: print(len(os.listdir("/proc/self/task")), flush=True))
    """
    job = start_loop(session, way, source=source)
    session.prof("attach", job.pid)
    session.prof("detach", job.pid)
    assert job.communicate("\n") == ("1\n", "")


@WAYS
def test_the_end_of_an_attached_job_is_recorded(session, way):
    job = start_loop(session, way)
    session.prof("attach", job.pid)
    session.report_when(has_called("leaf"), "calls")
    job.kill()
    job.wait()
    report = session.report_when(lambda report: report["state"] != "running", "the death")
    assert (report["state"], report["findings"][0]["kind"]) == ("died", "death")


def test_a_killed_collector_is_replaced_and_the_run_goes_on(session):
    job = start_loop(session, "standby")
    session.prof("attach", job.pid)
    session.report_when(has_called("leaf"), "the job to be recorded")
    keeper = int(status_of(collector_of(session), "PPid"))
    assert Path(f"/proc/{keeper}/comm").read_text() == "prof-keeper\n"
    for part in "002", "003":
        (collector,) = children_of(keeper)
        session.run("kill", "-KILL", collector, preload=False)
        wait_for(lambda part=part: list(session.runs.glob(f"*/*/{part}/live")), "the next collector")
    so_far = calls(session.report())["leaf"]
    session.report_when(has_called("leaf", so_far + 100), "more calls")
    session.prof("detach", job.pid)
    assert (session.report()["state"], len(list(session.runs.iterdir()))) == ("finished", 1)
    wait_for(lambda: has_ended(keeper), "the keeper to end")
    end(job)


def has_ended(pid):
    try:
        return status_of(pid, "State") == "Z"
    except OSError:
        return True


def test_a_job_whose_collector_dies_with_its_keeper_goes_back_to_standby(session):
    job = start_loop(session, "standby")
    session.prof("attach", job.pid)
    collector = collector_of(session)
    keeper = status_of(collector, "PPid")
    assert Path(f"/proc/{keeper}/comm").read_text() == "prof-keeper\n"
    session.run("kill", "-KILL", keeper, collector, preload=False)
    assert job.stderr.readline() == "libprof: recording has stopped: the collector has gone\n"
    await_standby(job.pid)
    assert record(session, job.pid, has_called("leaf"))["lost"] == 0
    end(job)


def test_a_job_recorded_from_its_start_can_be_detached_and_attached_again(session):
    way_in("cold")
    job = start_loop(session, "on")
    assert "since it started" in session.prof("attach", job.pid, code=1).stderr
    assert "prof report libprof-runs/" in session.prof("detach", job.pid).stderr
    assert "not being recorded" in session.prof("detach", job.pid, code=1).stderr
    assert calls(session.report(), "job.py")["main"] == 1
    assert calls(record(session, job.pid, has_called("leaf")))["main"] == 0
    end(job)


def test_the_jobs_own_settings_apply_unless_others_are_given(session):
    job = start_loop(session, "standby", LIBPROF_DIR="its own", LIBPROF_STEP="one_step")
    session.prof("attach", job.pid)
    session.report_when(has_stepped(), "steps", "its own")
    assert "'its own/" in session.prof("detach", job.pid).stderr
    session.prof("attach", job.pid, "--dir", "other", "--name", "second look", "--for", "0.3s")
    assert session.report("other/second look")["state"] == "finished"
    end(job)


@WAYS
@versions("3.12", of=GIL_VERSIONS)
def test_forks_are_followed_and_do_not_warn(session, way, version):
    source = """
        import os, sys, time
        def in_child(): pass
        print("ready", flush=True)
        for line in sys.stdin:
            if not os.fork():
                print(os.getpid(), flush=True)
                while os.path.exists("hold"): in_child(), time.sleep(0.01)
                os._exit(0)
        while True:
            try: os.wait()
            except ChildProcessError: break
    """
    (session.folder / "hold").touch()
    job = start_loop(session, way, python(version), source, PYTHONWARNINGS="always")

    def fork():
        print(file=job.stdin, flush=True)
        return int(job.stdout.readline())

    def recorded(report):
        return {process["pid"] for process in report["processes"]}

    pids = {job.pid, fork()}
    session.prof("attach", job.pid)
    pids.add(fork())
    session.report_when(lambda report: recorded(report) == pids, "the children from before and after")
    session.prof("detach", job.pid)
    for pid in pids:
        await_standby(pid)
    pids.add(fork())
    assert recorded(record(session, max(pids), has_called("in_child"))) == pids
    (session.folder / "hold").unlink()
    end(job)


def test_standby_outlives_a_job_that_closes_every_descriptor(session):
    job = start_loop(session, "standby", source="\n    import os; os.closerange(3, 1024)" + LOOP)
    assert record(session, job.pid, has_called("leaf"))["lost"] == 0
    end(job)


def test_standby_does_not_keep_a_process_alive(session):
    source = """
        import os, threading
        def fork():
            if pid := os.fork(): print(os.waitpid(pid, 0)[1])
        threading.Thread(target=fork).start()
    """
    assert session.python(source, **way_in("standby")).stdout == "0\n"


@WAYS
def test_across_the_namespaces_of_a_container(session, way):
    hidden = "" if way == "standby" else f"mount -t tmpfs tmpfs {PROF.parent}"
    command = [*container(session, hidden, pid_namespace=True), "unshare", "--net", sys.executable]
    outside = start_ready(session, *command, session.script(LOOP), **way_in(way))
    report = record(session, outside.pid, has_called("leaf"))
    assert (report["ranks"][0]["pid"], report["lost"]) == (1, 0)
    end(outside)


KINDS = [
    ["malloc"],
    ["malloc", "malloc", "malloc"],
    ["floating_point"],
    ["dlopen"],
    ["dlopen", "malloc", "floating_point"],
    ["threads"],
    ["signals"],
    ["epoll"],
    ["signal_wait"],
    ["sleep"],
    ["read"],
    ["sleep", "dlopen"],
]


@pytest.mark.parametrize("round", cases([0], of=range(25)))
def test_cold_attaches_to_busy_targets(session, round):
    for number, kinds in enumerate(KINDS):
        version = GIL_VERSIONS[(round + number) % len(GIL_VERSIONS)]
        job = start_ready(session, python(version), *BUSY, *kinds, **way_in("cold"))
        session.prof("attach", job.pid)
        assert end(job) == "wrong:\n", (version, kinds)
        report = session.report()
        assert (report["ranks"][0]["pid"], report["state"]) == (job.pid, "finished")
        assert "keep_busy" in calls(report), (version, kinds)


def test_a_sleep_that_a_cold_attach_interrupts_does_not_start_over(session):
    source = """
        import ctypes, signal
        signal.signal(signal.SIGUSR1, lambda *_: None)
        left = (ctypes.c_long * 2)()
        print("ready", flush=True)
        print(ctypes.CDLL(None).nanosleep((ctypes.c_long * 2)(1000, 0), left), left[0] + left[1] / 1e9)
    """
    job = start_loop(session, "cold", source=source)
    wait_for(lambda: is_in_call(job.pid, "clock_nanosleep"), "the sleep")
    began = time.monotonic()
    time.sleep(1)
    session.prof("attach", job.pid)
    slept = time.monotonic() - began
    job.send_signal(signal.SIGUSR1)
    result, left = end(job).split()
    assert result == "-1" and float(left) < 1000.01 - slept


@pytest.mark.parametrize("version, cycles", cases([("3.12", 10)], of=[("3.12", 10), ("3.11", 100), ("3.13", 100)]))
def test_cycles_leak_nothing(session, version, cycles):
    job = start_loop(session, "cold", python(version))

    def holdings(after):
        for _ in range(after):
            session.prof("attach", job.pid)
            session.prof("detach", job.pid)
        await_standby(job.pid)
        wait_for(lambda: len(descriptors_of(job.pid)) == 5, "only the memory and the listener to be left open")
        return threads_of(job.pid), int(status_of(job.pid, "VmRSS")), int(status_of(job.pid, "VmSize"))

    threads, resident_kib, size_kib = holdings(after=5)
    later_threads, later_resident_kib, later_size_kib = holdings(after=cycles)
    assert later_threads == threads
    # glibc keeps the stacks of ended threads for new ones, and how many it needs at once depends on timing.
    assert later_resident_kib - resident_kib <= 256 and later_size_kib - size_kib <= 2200
    runs = [json.loads(session.prof("report", "--json", run).stdout) for run in sorted(session.runs.iterdir())[-3:]]
    assert len(list(session.runs.iterdir())) == cycles + 5 and {run["lost"] for run in runs} == {0}
    end(job)
