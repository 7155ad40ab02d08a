"""Starting the collector, telling runs apart, the settings, and the commands around a job."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from harness import LIBRARY, PROF, PROFD, ROOT, calls, free_port, need_root, wait_for

BARE = [sys.executable, "-S"]
WAITS_FOR_INPUT = "def work(): pass\nwork(); print('up', flush=True); input()"


def start_all(session, environments):
    script = session.script(WAITS_FOR_INPUT)
    jobs = [session.start(*BARE, script, env=env, stdin=subprocess.PIPE) for env in environments]
    for job in jobs:
        assert job.stdout.readline() == "up\n"
    for job in jobs:
        assert job.communicate("\n") == ("", "")


def parts(session):
    return sorted(path.parent.relative_to(session.runs) for path in session.runs.glob("*/*/*/live"))


def test_a_program_that_is_not_python_gets_no_file_thread_or_process(session):
    log = session.folder / "calls.log"
    watched = "clone,clone3,fork,vfork,socket,memfd_create,mkdir,mkdirat,creat,openat"
    session.run("strace", "-f", "-o", log, "-e", f"trace={watched}", "-E", f"LD_PRELOAD={LIBRARY}", "ls", preload=False)
    made = [line for line in log.read_text().splitlines() if "exited with" not in line]
    assert any("libprof.so" in line for line in made)
    assert all("openat(" in line and "O_RDONLY" in line for line in made)
    assert os.listdir(session.folder) == ["calls.log"]


def test_the_library_needs_only_glibc_and_exports_only_entry_points(session):
    needed = session.run("readelf", "-d", LIBRARY, preload=False).stdout
    libraries = {line.split("[")[1].split(".so")[0] for line in needed.splitlines() if "NEEDED" in line}
    assert libraries <= {"libc", "libdl", "libpthread", "ld-linux-x86-64", "ld-linux-aarch64"}
    symbols = session.run("nm", "-D", "--defined-only", "-j", LIBRARY, preload=False).stdout.split()
    assert symbols and all(name.startswith(("InitializeInjection", "cupti", "libprof_")) for name in symbols)


def test_eight_ranks_that_start_at_once_share_one_collector(session):
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 8}
    start_all(session, [{**job, "RANK": rank} for rank in range(8)])
    report = session.report()
    assert len(parts(session)) == 1
    assert [rank["rank"] for rank in report["ranks"]] == list(range(8))
    assert calls(report, "job.py")["work"] == 8


def test_two_jobs_of_one_script_do_not_share_a_run(session):
    start_all(session, [{}, {}])
    runs = [part.parts[0] for part in parts(session)]
    assert len(set(runs)) == 2
    assert [calls(session.report(run), "job.py")["work"] for run in runs] == [1, 1]
    listing = session.prof("ls").stdout.splitlines()
    assert sorted(line.split()[:2] for line in listing[1:]) == sorted([run, "finished"] for run in runs)


def test_a_child_that_changes_folder_stays_in_its_parents_run(session):
    session.python("""
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "def in_child(): pass\\nin_child()"], cwd="/", check=True)
    """)
    assert calls(session.report())["in_child"] == 1
    assert len(parts(session)) == 1


def test_a_named_run_is_reopened_as_a_new_attempt(session):
    session.python("def first(): raise SystemExit(3)\nfirst()", env={"LIBPROF_RUN": "mine"}, code=3)
    session.python("def second(): pass\nsecond()", env={"LIBPROF_RUN": "mine"})
    newest, earlier = session.report("mine"), session.report("mine", "--attempt", "1")
    assert [attempt["state"] for attempt in newest["attempts"]] == ["died", "finished"]
    assert set(calls(newest, "job.py")) == {"<module>", "second"}
    assert set(calls(earlier, "job.py")) == {"<module>", "first"}
    assert "attempt 2 of 2" in session.prof("report").stdout

    advice = re.findall(r"prof (.*)", session.prof("report", "mine", "--attempt", 1).stdout.partition("\nNext")[2])
    assert advice == ["stacks mine --attempt 1", "export mine --attempt 1 -o trace.pftrace"]
    assert "attempt" not in session.prof("report", "mine").stdout.partition("\nNext")[2]


def test_a_collector_started_by_hand_keeps_jobs_apart(session):
    collector = session.start(PROFD, "--socket", "profd.sock", "--dir", "served", preload=False)
    socket = session.folder / "profd.sock"
    wait_for(socket.exists, "the socket")
    start_all(session, [{"LIBPROF_SOCKET": socket, "LIBPROF_RUN": name} for name in ("a", "b", "b")])
    assert [calls(session.report(f"served/{name}"), "job.py")["work"] for name in "ab"] == [1, 2]
    assert not session.runs.exists()
    collector.terminate()
    assert collector.wait() == 0 and not socket.exists()


def test_the_report_follows_a_running_job(session):
    job = session.start(*BARE, session.script(WAITS_FOR_INPUT), stdin=subprocess.PIPE)
    report = session.report_when(lambda report: "work" in calls(report), "the first call")
    assert report["state"] == "running"
    assert "job.py" in session.prof("stacks").stdout
    job.communicate("\n")
    assert session.report()["state"] == "finished"


@pytest.mark.parametrize("value", ["off", "OFF", "0", " false\r"])
def test_off_records_nothing(session, value):
    assert session.python("pass", env={"LIBPROF": value}).stderr == ""
    assert not session.runs.exists()


def test_a_bad_setting_gives_one_line_and_the_job_runs_on(session):
    source = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'print(1)'])"
    done = session.python(source, env={"LIBPROF_MAX_DISK": "plenty"})
    assert done.stdout == "1\n"
    (line,) = done.stderr.splitlines()
    assert line.startswith("libprof: LIBPROF_MAX_DISK=plenty is not a size")
    assert session.report()["events"] > 0


def test_the_system_clock_is_used_where_the_tsc_is_unsafe(session):
    need_root()
    (session.folder / "source").write_text("kvm-clock\n")
    script = session.script("import time\ndef naps(): time.sleep(0.2)\nnaps()")
    source = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
    command = f'mount --bind source {source} && LD_PRELOAD={LIBRARY} exec "$@"'
    session.run("unshare", "--mount", "sh", "-c", command, "sh", sys.executable, script, preload=False)
    (naps,) = [function for function in session.report()["functions"] if function["name"] == "naps"]
    assert 200 <= naps["total_ms"] < 20_000
    ((length,),), *_ = session.query("SELECT dur FROM slice WHERE name = 'naps'")
    assert int(length) % 16 == 0  # the system clock's tick


def test_run_passes_on_output_and_exit_code_and_keeps_other_preloads(session):
    script = session.script("import os\nprint(os.environ['LD_PRELOAD'])\nraise SystemExit(7)")
    done = session.prof("run", "--name", "given", "--", *BARE, script, env={"LD_PRELOAD": "libm.so.6"}, code=7)
    assert done.stdout == f"libm.so.6:{LIBRARY}\n"
    assert "exited with code 7" in done.stderr
    assert session.report("given")["state"] == "died"


def test_run_passes_on_a_signal_and_dies_of_it(session):
    job = session.start(PROF, "run", *BARE, session.script(WAITS_FOR_INPUT), preload=False, stdin=subprocess.PIPE)
    assert job.stdout.readline() == "up\n"
    job.terminate()
    assert "DIED" in job.stderr.read()
    assert job.wait() == -signal.SIGTERM


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        (["report"], 1, "there is no run in"),
        (["report", "missing"], 1, "there is no run missing"),
        (["report", "--steps", "5:2"], 2, "--steps 5:2 is not"),
        (["report", "--rank", "two"], 2, "--rank two is not"),
        (["export"], 2, "-o"),
        (["export", "-o", "x", "--format", "pdf"], 2, "no format `pdf`"),
        (["run"], 2, "name a command"),
        (["run", "no-such-program"], 127, "cannot run no-such-program"),
        (["repot"], 2, "no command `repot`"),
    ],
)
def test_errors_name_their_cause(session, arguments, code, message):
    done = session.prof(*arguments, code=code)
    assert message in done.stderr and done.stdout == ""


def test_an_installed_copy_works_by_its_bare_name(session):
    stage = session.folder / "stage"
    session.run("make", "-s", "-C", ROOT, "install", f"DESTDIR={stage}", "PREFIX=/opt/p", preload=False)
    prefix = stage / "opt" / "p"
    env = {"LD_PRELOAD": "libprof.so", "LD_LIBRARY_PATH": prefix / "lib"}
    assert session.python("def work(): pass\nwork()", env=env).stderr == ""
    report = session.run(prefix / "bin" / "prof", "report", "--json", "--top", "0", preload=False)
    assert calls(json.loads(report.stdout))["work"] == 1
    shutil.rmtree(session.runs)
    assert "finished" in session.run(prefix / "bin" / "prof", "run", *BARE, "job.py", preload=False).stderr
