"""What cannot be attached to is told why and what to do, and is left as it was."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from attaching import BUSY, LOOP, TOOLS, end, has_called, is_untouched, start_loop, start_ready, status_of, way_in
from harness import LIBRARY, PROF, PROFD, SUPPORTED, Session, calls, need_root, python, wait_for
from isolation import complaints, container

AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
SYSTEM_PYTHON = "/usr/bin/python3"

# A stop would end either of these waits half way, so neither thread is ever stopped.
NEVER_SAFE = """
    import os, socket, threading
    ours, theirs = socket.socketpair()
    theirs.send(b"1234")
    reader = threading.Thread(target=lambda: print(len(ours.recv(8, socket.MSG_WAITALL))))
    reader.start()
    print("ready", flush=True)
    print(os.write(2, b"x" * 1_000_000), flush=True)
    theirs.send(b"5678")
"""


@pytest.fixture
def public():
    """A session in a folder that any user can enter, with a copy of the product."""
    need_root()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        for program in (LIBRARY, PROF, PROFD, TOOLS / "without_ptrace"):
            shutil.copy(program, folder)
        session = Session(Path(folder))
        yield session
        session.close()


def refusal(session, *command):
    (line,) = session.run(*command, preload=False, code=1).stderr.splitlines()
    return line


def start_as_nobody(public, *wrapper, **variables):
    return start_ready(public, *AS_NOBODY, *wrapper, SYSTEM_PYTHON, public.script(LOOP), preload=False, env=variables)


def test_standby_needs_neither_root_nor_ptrace(public):
    confined = [*AS_NOBODY, "./without_ptrace"]
    cold = start_as_nobody(public, "./without_ptrace")
    assert "LIBPROF=standby" in refusal(public, *confined, "./prof", "attach", cold.pid)
    assert is_untouched(cold.pid)

    job = start_as_nobody(public, "./without_ptrace", LIBPROF="standby", LD_PRELOAD=public.folder / "libprof.so")
    public.run(*confined, "./prof", "attach", job.pid, preload=False)
    public.report_when(has_called("leaf"), "calls")
    public.run(*confined, "./prof", "detach", job.pid, preload=False)
    assert (calls(report := public.report())["idles"], report["state"]) == (0, "finished")
    end(job), end(cold)


def test_root_records_another_users_job_into_a_folder_of_its_own(session, public):
    job = start_as_nobody(public, LIBPROF_DIR=public.folder / "chosen")
    assert "one_step" in session.prof("attach", job.pid, "--for", "1s").stdout
    assert session.runs.exists() and not (public.folder / "chosen").exists()
    end(job)


@pytest.mark.parametrize("way", ["cold", "standby"])
def test_another_user(public, way):
    job = start_loop(public, way)
    line = refusal(public, *AS_NOBODY, "./prof", "attach", job.pid)
    assert "belongs to another user, root" in line and "run prof as that user" in line
    end(job)


def test_no_capability(public):
    job = start_loop(public, "cold", source="\n    import ctypes; ctypes.CDLL(None).prctl(4, 0)" + LOOP)
    line = refusal(public, "setpriv", "--bounding-set=-sys_ptrace", "./prof", "attach", job.pid)
    assert "CAP_SYS_PTRACE" in line and is_untouched(job.pid)


@pytest.mark.parametrize("scope, fix", [(1, "kernel.yama.ptrace_scope=0"), (3, "until a reboot")])
def test_yama(session, scope, fix):
    """The kernel may lack Yama, so a filter refuses in its place."""
    job = start_loop(session, "cold")
    yama = "/proc/sys/kernel/yama"
    setup = f"mount -t tmpfs tmpfs /proc/sys/kernel; mkdir {yama}; echo {scope} > {yama}/ptrace_scope"
    confined = [*container(session, setup), "setpriv", "--bounding-set=-sys_ptrace", TOOLS / "without_ptrace"]
    line = refusal(session, *confined, PROF, "attach", job.pid)
    assert f"ptrace_scope is {scope}" in line and fix in line and is_untouched(job.pid)


def test_already_traced(session):
    job = start_loop(session, "cold")
    tracer = session.start("strace", "-o", os.devnull, "-p", job.pid, preload=False)
    wait_for(lambda: status_of(job.pid, "TracerPid") != "0", "strace")
    assert f"already traced, by process {tracer.pid} (strace)" in refusal(session, PROF, "attach", job.pid)


def test_stopped(session):
    job = start_loop(session, "cold")
    job.send_signal(signal.SIGSTOP)
    wait_for(lambda: status_of(job.pid, "State") == "T", "the job to stop")
    assert f"kill -CONT {job.pid}" in refusal(session, PROF, "attach", job.pid)
    job.send_signal(signal.SIGCONT)
    end(job)


@pytest.mark.parametrize(
    "command, cause",
    [
        ([TOOLS / "static"], "a static program"),
        ([TOOLS / "musl"], "uses musl"),
        (["sh", "-c", "echo ready; read line"], "neither it nor any process under it runs Python"),
    ],
)
def test_programs_that_cannot_be_recorded(session, command, cause):
    program = start_ready(session, *command, **way_in("cold"))
    assert cause in refusal(session, PROF, "attach", program.pid)
    assert not session.runs.exists()


@pytest.mark.parametrize(
    "version, cause",
    [
        ("3.14t", "free-threaded Python can only be recorded from its start"),
        pytest.param("3.8", f"older than 3.9: use CPython {SUPPORTED}", marks=pytest.mark.long),
    ],
)
def test_unsupported_python(session, version, cause):
    job = start_loop(session, "cold", python(version))
    line = refusal(session, PROF, "attach", job.pid)
    assert cause in line and is_untouched(job.pid)
    end(job)


def test_no_such_process_and_bad_usage(session):
    beyond = int(Path("/proc/sys/kernel/pid_max").read_text()) + 1
    for command in ("attach", "detach"):
        assert "no such process" in refusal(session, PROF, command, beyond)
        for arguments in ([], ["train.py"], [1, 2]):
            assert f"usage: prof {command}" in session.prof(command, *arguments, code=2).stderr
    assert "--for takes a time" in session.prof("attach", beyond, "--for", "soon", code=2).stderr


def test_a_folder_that_cannot_be_written(session):
    job = start_loop(session, "cold")
    assert "cannot write to /dev/null/runs" in refusal(session, PROF, "attach", job.pid, "--dir", "/dev/null/runs")
    assert is_untouched(job.pid)


@pytest.mark.parametrize("ending", [pytest.param(None, marks=pytest.mark.long), signal.SIGINT])
def test_without_a_safe_point_the_process_is_left_as_it_was(session, ending):
    job = start_loop(session, "cold", source=NEVER_SAFE)
    threads = list(Path(f"/proc/{job.pid}/task").iterdir())
    wait_for(lambda: {(thread / "syscall").read_text()[:5] for thread in threads} == {"1 0x2", "45 0x"}, "the waits")
    prof = session.start(PROF, "attach", job.pid, preload=False)
    if ending:
        wait_for(lambda: Path(f"/proc/{prof.pid}/task/{prof.pid}/children").read_text(), "the search to begin")
        prof.send_signal(ending)
    assert ("interrupted" if ending else "safe point") in prof.communicate()[1] and prof.returncode == 1
    assert is_untouched(job.pid) and job.communicate()[0] == "1000000\n8\n"


@pytest.mark.parametrize("tries", [8, pytest.param(100, marks=pytest.mark.long)])
def test_killing_prof_at_any_moment_does_no_harm(session, tries):
    for number in range(tries):
        job = start_ready(session, sys.executable, "-S", *BUSY, "floating_point", **way_in("cold"))
        prof = session.start(PROF, "attach", job.pid, "--for", "1s", preload=False, stderr=subprocess.DEVNULL)
        # From when it has started its tracer, which takes a millisecond or two over the job's thread.
        children = Path(f"/proc/{prof.pid}/task/{prof.pid}/children")
        while not children.read_text():
            pass
        sum(range(200_000 * number // tries))
        os.killpg(prof.pid, signal.SIGKILL)
        prof.communicate()
        out, err = job.communicate("")
        assert (job.returncode, out) == (0, "wrong:\n")
        assert all("the collector has gone" in line for line in complaints(err)), err
