"""Jobs to attach to, and what can be seen of them from outside."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, PROGRAMS, calls, need_root, wait_for

TOOLS = BUILD / "tests" / "attach"
BUSY = [PROGRAMS / "attach_target.py", TOOLS / "libbusy.so"]
WAYS = pytest.mark.parametrize("way", ["cold", "standby"])

# Steps until its standard input ends.
LOOP = """
    import select, sys, threading, time
    def leaf(): pass
    def one_step():
        for _ in range(10): leaf()
        time.sleep(0.002)
    def idles(): threading.Event().wait()
    def main():
        threading.Thread(target=idles, name="idler", daemon=True).start()
        print("ready", flush=True)
        while not select.select([0], [], [], 0)[0]: one_step()
    main()
"""


def way_in(way, **variables):
    """Options for Session.start(). Yama lets only root trace what it did not start itself."""
    if way == "cold":
        need_root()
    return {"preload": way != "cold", "env": {**({"LIBPROF": way} if way != "cold" else {}), **variables}}


def start_ready(session, *command, **options):
    """Starts a job that prints "ready", and waits for that."""
    job = session.start(*command, stdin=subprocess.PIPE, **options)
    assert job.stdout.readline() == "ready\n", job.communicate()
    return job


def start_loop(session, way, interpreter=sys.executable, source=LOOP, **variables):
    return start_ready(session, interpreter, session.script(source), **way_in(way, **variables))


def end(job):
    """Ends such a job by its input. It must not have noticed us. Gives the rest of its output."""
    out, err = job.communicate("")
    assert (job.returncode, err) == (0, "")
    return out


def record(session, pid, condition, *options):
    """Attaches until the report meets the condition, and gives the report after the detach."""
    session.prof("attach", pid, *options)
    session.report_when(condition, "the job to be recorded")
    session.prof("detach", pid)
    return session.report()


def has_called(function, count=1):
    return lambda report: calls(report).get(function, 0) >= count


def threads_of(pid):
    names = []
    for name in Path(f"/proc/{pid}/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            names.append(name.read_text().strip())
    return sorted(names)


def own_threads(pid):
    return [name for name in threads_of(pid) if name.startswith("libprof")]


def await_standby(pid):
    wait_for(lambda: own_threads(pid) == ["libprof-standby"], "only the standby thread to be left")


def children_of(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, listing.read_text().split())
    return found


def status_of(pid, field):
    return Path(f"/proc/{pid}/status").read_text().split(f"\n{field}:")[1].split()[0]


def is_in_call(pid, name, *arguments):
    numbers = {"x86_64": {"read": 0, "clock_nanosleep": 230}, "aarch64": {"read": 63, "clock_nanosleep": 115}}
    words = [str(numbers[os.uname().machine][name]), *arguments]
    return Path(f"/proc/{pid}/syscall").read_text().split()[: len(words)] == words


def is_untouched(pid):
    return "libprof.so" not in Path(f"/proc/{pid}/maps").read_text() and status_of(pid, "TracerPid") == "0"


def descriptors_of(pid):
    return sorted(os.listdir(f"/proc/{pid}/fd"))
