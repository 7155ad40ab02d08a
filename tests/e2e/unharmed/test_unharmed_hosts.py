"""Jobs that do awkward things with their process: descriptors, forks, threads, stacks and limits."""

import shutil
import signal
import subprocess

import pytest
from harness import LIBRARY, PROF, PROGRAMS, calls, python, wait_for
from unharmed import MONITORED, WORK, cases, finished, job, recorded_calls, unharmed, versions


@versions("3.11")
def test_closing_every_descriptor(session, version):
    script = job(
        session,
        WORK,
        """
        repeat(100)
        os.closerange(3, 4096)
        mine = os.open("mine", os.O_RDWR | os.O_CREAT | os.O_APPEND)
        for number in range(mine + 1, 70):
            os.dup2(mine, number)
        for _ in range(20):
            repeat(10)
            time.sleep(0.04)
        print(mine, {os.fstat(number).st_size for number in range(mine, 70)})
    """,
    )
    assert unharmed(session, python(version), script) == "3 {0}\n"
    report = finished(session)
    assert (calls(report, "job.py")["work"], report["lost"], report["state"]) == (300, 0, "finished")


def test_the_lowest_free_descriptor_is_always_the_jobs(session):
    """Threads that doze keep the sender reading /proc."""
    script = job(
        session,
        """
        import os, threading, time
        def doze():
            while True: time.sleep(0.005)
        for _ in range(20):
            threading.Thread(target=doze, daemon=True).start()
        numbers = set()
        for _ in range(300_000):
            number = os.dup(1)
            os.close(number)
            numbers.add(number)
        print(numbers)
    """,
    )
    assert session.run(python("3.12"), script).stdout == "{3}\n"


def test_a_file_that_gets_the_number_of_stderr_gets_none_of_our_lines(session):
    script = job(
        session,
        """
        import os, sys
        os.close(2)
        with open("data", "w") as data:
            for tool in range(6):
                sys.monitoring.use_tool_id(tool, "mine")
            print(data.fileno(), os.path.getsize("data"))
    """,
    )
    assert unharmed(session, python("3.12"), script) == "2 0\n"


@versions("3.12")
def test_exec_and_chdir(session, version):
    script = job(
        session,
        WORK,
        """
        repeat(10)
        print(os.listdir("/proc/self/fd")[:4], flush=True)
        if len(sys.argv) == 1:
            os.makedirs("elsewhere", exist_ok=True)
            os.chdir("elsewhere")
            os.execv(sys.executable, [sys.executable, __file__, "again"])
        sys.exit(7)
    """,
    )
    unharmed(session, python(version), script, code=7)
    assert recorded_calls(session)["work"] == 20
    assert not list((session.folder / "elsewhere").iterdir())


@versions("3.13", busy=False)
def test_daemonising(session, version):
    script = job(
        session,
        WORK,
        """
        result = os.path.abspath("result")
        repeat(5)
        if os.fork(): os._exit(0)
        os.setsid()
        if os.fork(): os._exit(0)
        os.chdir("/")
        repeat(5)
        os.closerange(0, 4096)
        numbers = [os.open(os.devnull, os.O_RDWR), os.dup(0), os.dup(0)]
        repeat(5)
        with open(result + ".new", "w") as file: file.write(str(numbers))
        os.rename(result + ".new", result)
    """,
    )
    assert session.run(python(version), "-X", "dev", script).stderr == ""
    wait_for((session.folder / "result").exists, "the daemon")
    assert (session.folder / "result").read_text() == "[0, 1, 2]"
    report = session.report_when(lambda report: calls(report, "job.py").get("work", 0) >= 15, "the daemon's calls")
    assert calls(report, "job.py")["work"] == 15


@versions()
def test_forking_from_threads(session, version):
    """Meanwhile, other threads hold the loader's lock, and ours over names, threads and launcher variables."""
    script = job(
        session,
        WORK,
        """
        import _ctypes, itertools, threading
        def churn():
            for i in itertools.count():
                if done: return
                _ctypes.dlclose(_ctypes.dlopen("libresolv.so.2"))
                os.environ["UNUSED"] = str(i)
                thread = threading.Thread(target=exec, args=(f"def f{i}(): pass\\nf{i}()", {}))
                thread.start()
                thread.join()
        def fork_often():
            for _ in range(15):
                child = os.fork()
                if not child:
                    repeat(3)
                    os._exit(5)
                statuses.append(os.waitpid(child, 0)[1] >> 8)
        done, statuses = False, []
        churner = threading.Thread(target=churn)
        forkers = [threading.Thread(target=fork_often) for _ in range(2)]
        for thread in [churner, *forkers]: thread.start()
        fork_often()
        for thread in forkers: thread.join()
        done = True
        print(statuses)
    """,
    )
    assert unharmed(session, python(version), "-W", "ignore", script) == f"{[5] * 45}\n"
    assert recorded_calls(session)["work"] == 135


@versions("3.11")
def test_a_child_forked_from_a_thread_ends_with_that_thread(session, version):
    script = job(
        session,
        WORK,
        """
        import threading
        def fork():
            child = os.fork()
            if child:
                print(os.waitpid(child, 0)[1])
            else:
                repeat(4)
        threading.Thread(target=fork).start()
    """,
    )
    assert unharmed(session, python(version), "-W", "ignore", script) == "0\n"
    assert recorded_calls(session)["work"] == 4


@versions("3.12", "3.14", of=MONITORED, busy=False)
@pytest.mark.parametrize("preamble", ["", "import logging", "os.register_at_fork(after_in_parent=lambda: None)"])
def test_no_warning_at_fork(session, version, preamble):
    script = job(
        session,
        WORK,
        preamble,
        """
        for _ in range(25):
            child = os.fork()
            if not child:
                if grandchild := os.fork():
                    os.waitpid(grandchild, 0)
                work()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        print(len(os.listdir("/proc/self/task")) > 1)
    """,
    )
    # A library on the path makes the sender look for a GPU in use, as it does on a machine with a driver.
    (session.folder / "libcuda.so.1").touch()
    done = session.run(python(version), "-W", "always", script, env={"LD_LIBRARY_PATH": session.folder})
    assert (done.stdout, done.stderr) == ("True\n", "")
    assert recorded_calls(session)["work"] == 50


@versions("3.13", of=MONITORED)
def test_a_job_with_a_thread_of_its_own_is_still_warned_at_fork(session, version):
    script = job(
        session,
        """
        import os, threading, warnings
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        with warnings.catch_warnings(record=True, action="always") as caught:
            os.fork() or os._exit(0)
        print([warning.category.__name__ for warning in caught])
    """,
    )
    assert unharmed(session, python(version), script) == "['DeprecationWarning']\n"


@versions("3.12", busy=False)
def test_the_job_has_no_child_and_no_signal_from_us(session, version):
    script = job(
        session,
        """
        import os, signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.05)
        print(signal.sigpending(), [signal.getsignal(number) for number in range(1, 32)])
        try: os.waitpid(-1, os.WNOHANG)
        except ChildProcessError: print("childless")
    """,
    )
    assert "childless" in unharmed(session, python(version), script)


@versions("3.12", busy=False)
def test_ten_thousand_short_threads(session, version):
    script = job(
        session,
        WORK,
        """
        import threading
        def resident_pages():
            with open("/proc/self/statm") as file: return int(file.read().split()[1])
        before = resident_pages()
        for _ in range(500):
            threads = [threading.Thread(target=work) for _ in range(20)]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
        print((resident_pages() - before) * os.sysconf("SC_PAGESIZE") >> 20)
    """,
    )
    assert int(session.run(python(version), script, env={"LIBPROF_OVERFLOW": "wait"}).stdout) < 32
    report = finished(session)
    assert (calls(report, "job.py")["work"], report["lost"]) == (10_000, 0)


RECURSE = """
    import threading
    sys.setrecursionlimit(300_000)
    def descend(depth, at_bottom=int):
        return descend(depth - 1, at_bottom) + 1 if depth else at_bottom()
"""
# Older versions take C stack for each call themselves.
STACKLESS = ["3.11", *MONITORED]


@versions(of=STACKLESS)
def test_recursing_200000_deep(session, version):
    script = job(
        session,
        WORK,
        RECURSE,
        """
        print(descend(200_000))
        for kibibytes in (32 if sys.version_info < (3, 14) else 128, 256, 4096):
            threading.stack_size(max(kibibytes << 10, os.sysconf("SC_THREAD_STACK_MIN")))
            thread = threading.Thread(target=lambda: print(descend(200_000)))
            thread.start()
            thread.join()
        repeat(7)
    """,
    )
    assert unharmed(session, python(version), script) == "200000\n" * 4
    report = finished(session)
    assert calls(report, "job.py")["work"] == 7 and report["lost"] > 0


@versions("3.10", of=["3.9", "3.10"])
def test_recursing_nearly_to_the_end_of_the_c_stack(session, version):
    script = job(session, WORK, RECURSE, "descend(int(sys.argv[1]))")
    fits, overflows = 1000, 200_000
    while overflows - fits > 200:
        depth = (fits + overflows) // 2
        done = session.run(*limited("-c 0", python(version), script, depth), preload=False, code=None)
        fits, overflows = (depth, overflows) if done.returncode == 0 else (fits, depth)
    unharmed(session, python(version), script, int(fits * 0.88))


def test_recursing_deep_with_no_descriptor_left(session):
    script = job(
        session,
        WORK,
        RECURSE,
        """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        print(descend(200_000))
    """,
    )
    assert unharmed(session, python("3.11"), "-S", script) == "200000\n"


def test_a_child_is_recorded_though_another_thread_was_deep_at_the_fork(session):
    script = job(
        session,
        WORK,
        RECURSE,
        """
        arrived = threading.Event()
        threading.Thread(target=descend, args=(100_000, lambda: arrived.set() or time.sleep(600)), daemon=True).start()
        arrived.wait()
        if not os.fork():
            repeat(6)
            os._exit(0)
        os.wait()
    """,
    )
    unharmed(session, python("3.11"), script)
    assert recorded_calls(session)["work"] == 6


def limited(limit, *command):
    return ["bash", "-c", f'ulimit {limit} && exec "$@"', "bash", *command]


LIMITS = ["-f 1024", "-n 32", "-v 100000", "-f 50000", "-n 64", "-v 2000000", "-s 256", "-s unlimited"]


@pytest.mark.parametrize("limit", cases(LIMITS[:3], of=LIMITS))
def test_under_ulimit(session, limit):
    script = job(
        session,
        WORK,
        RECURSE,
        """
        with open("output", "wb") as file:
            print(file.fileno(), file.write(bytearray(60 << 20)[:1000]), descend(1000))
        repeat(1000)
    """,
    )
    unharmed(session, *limited(limit, python("3.11"), script))
    assert recorded_calls(session)["work"] == 1000


@pytest.mark.parametrize(
    "limit, reason",
    [("-n 6", "ulimit -n"), ("-f 0", "File too large"), ("-v 30000", "ulimit -v"), ("-v 40000", "ulimit -v")],
)
def test_under_a_ulimit_that_leaves_no_room(session, limit, reason):
    script = job(session, WORK, "import json; repeat(1000); print(json.dumps(1))")
    unharmed(session, *limited(limit, python("3.11"), script), says=[reason])


def test_a_collector_that_cannot_stay_up_costs_one_line(session):
    library = shutil.copy(LIBRARY, session.folder)
    session.script("#!/bin/sh\nexit 1\n", "profd").chmod(0o755)
    script = job(session, WORK, "repeat(10)")
    said = session.run(python("3.11"), script, env={"LD_PRELOAD": library}).stderr
    assert said == "libprof: the recording is incomplete: profd keeps dying, perhaps for lack of memory\n"


def test_the_smallest_ulimit_v_that_records_also_reports(session):
    script = job(session, WORK, "repeat(100_000)")
    said = session.run(*limited("-v 65536", PROF, "run", "--", python("3.11"), script), preload=False).stderr
    assert "finished" in said and "libprof:" not in said and "out of memory" not in said
    assert recorded_calls(session)["work"] == 100_000


@versions("3.12")
def test_cpp_exceptions(session, version):
    library = session.folder / "throwing.so"
    session.run("g++", "-shared", "-fPIC", "-pthread", "-o", library, PROGRAMS / "throwing.cpp", preload=False)
    script = job(
        session,
        WORK,
        """
        import ctypes
        library = ctypes.CDLL("./throwing.so")
        callback = ctypes.CFUNCTYPE(None)(work)
        for name in ("throw_and_catch", "throw_through_call_once", "exit_thread_through_destructor"):
            print(getattr(library, name)(callback), flush=True)
        library.throw_uncaught(callback)
    """,
    )
    command = limited("-c 0", python(version), script)
    output = unharmed(session, *command, code=-signal.SIGABRT, env={"LIBPROF_TRACE": "python,cuda,nvtx,native"})
    assert output == "1\n2\n1\n"
    assert recorded_calls(session)["work"] == 5


def test_reading_the_run_again_and_again_changes_nothing(session):
    script = job(
        session,
        WORK,
        """
        for line in sys.stdin:
            repeat(1000)
            print(line, end="", flush=True)
    """,
    )
    process = session.start(python("3.12"), script, stdin=subprocess.PIPE)
    for turn in range(1, 6):
        print(turn, file=process.stdin, flush=True)
        assert process.stdout.readline() == f"{turn}\n"
        session.report_when(lambda report, turn=turn: calls(report).get("work") == 1000 * turn, "the new calls")
        for _ in range(3):
            session.prof("report")
            session.prof("export", "-o", "so-far.pftrace")
    assert process.communicate() == ("", "") and process.returncode == 0

    report = finished(session)
    assert (calls(report)["work"], report["lost"], report["state"]) == (5000, 0, "finished")
    assert session.query("SELECT count(*) FROM slice WHERE name = 'work'") == [[["5000"]]]
    assert finished(session)["functions"] == report["functions"]
