"""A death is told by its first cause, a teardown is no death, and an end that was not seen is unknown."""

import os
import resource
import shutil
import subprocess
import sys
import textwrap

import pytest
from harness import PROF, PYTHON_VERSIONS, calls, line_of, python
from isolation import collector_of, start_collector, stopped
from stand_in import start_ranks
from wire import GOODBYE, Client, hello

long = pytest.mark.long
STEP = {"LIBPROF_STEP": "step"}
versions = pytest.mark.parametrize(
    "version", [pytest.param(v, marks=[] if v in ("3.11", "3.12") else long) for v in PYTHON_VERSIONS]
)

TRAINING = """
    import atexit, ctypes, multiprocessing, os, resource, sys, threading
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    def step(): pass
    def train():
        for _ in range(20): step()
    def leaves_batches():
        batches = (number for number in range(30))
        for _ in range(20): next(batches), step()
    def fails():
        train()
        raise ValueError("loss is NaN")  # raises
    def quits():
        train()
        sys.exit(3)  # quits
    def run(kind, target):
        runner = kind(target=target); runner.start(); runner.join()
    Fork = multiprocessing.get_context("fork").Process
"""


def ended(session, *runs):
    def has_ended(report):
        return report["processes"] and all(process["ending"] != "none" for process in report["processes"])

    return session.report_when(has_ended, "the end", *runs)


def report_of(session, statement, version="3.12"):
    session.python(textwrap.dedent(TRAINING) + statement, interpreter=python(version), env=STEP, code=None)
    return ended(session)


def marked(session, mark="# here"):
    return line_of(session.folder / "job.py", mark)


@versions
@pytest.mark.parametrize("kind", ["threading.Thread", "Fork"])
def test_an_exception_in_a_thread_or_a_fork_is_the_cause(session, kind, version):
    report = report_of(session, f"run({kind}, fails)", version)
    death = report["findings"][0]
    assert (report["state"], death["since_step"], death["line"]) == ("died", 20, marked(session, "# raises"))
    assert "ValueError: loss is NaN" in death["text"]


@versions
def test_a_fork_that_exits_with_a_code_has_died_there(session, version):
    death = report_of(session, "run(Fork, quits)", version)["findings"][0]
    assert "exited with code 3" in death["text"] and death["line"] == marked(session, "# quits")


def test_a_crash_is_placed_in_the_thread_that_ran(session):
    statement = (
        "def reads():\n    time.sleep(0.1); ctypes.string_at(0)\nimport time; train(); run(threading.Thread, reads)"
    )
    assert report_of(session, statement)["findings"][0]["function"] == "reads"


def test_a_training_that_another_thread_takes_up_has_not_died(session):
    assert report_of(session, "run(threading.Thread, fails); run(threading.Thread, train)")["state"] == "finished"


def test_another_threads_exception_is_a_note(session):
    report = report_of(session, "run(threading.Thread, lambda: 1 / 0); train()")
    assert report["state"] == "finished" and "died of ZeroDivisionError" in report["notes"][0]


def test_an_abort_in_the_interpreters_shutdown_is_a_note(session):
    report = report_of(session, "atexit.register(os.abort); train()")
    assert report["state"] == "finished" and "killed by SIGABRT while shutting down" in report["notes"][0]


@pytest.mark.parametrize(
    "statement",
    ["train(); os._exit(1)", "atexit.register(os.abort); quits()", "atexit.register(lambda: os.abort()); train()"],
)
def test_an_abrupt_end_in_the_jobs_own_code_or_after_its_failure_is_a_death(session, statement):
    assert report_of(session, statement)["state"] == "died"


@pytest.mark.parametrize("task, state", [("train", "finished"), ("leaves_batches", "finished"), ("fails", "died")])
def test_a_launchers_teardown_is_no_death(session, task, state):
    packages = session.folder / "site-packages"
    packages.mkdir()
    (packages / "actor.py").write_text(
        "import concurrent.futures as c, os, sys, job\n"
        "c.ThreadPoolExecutor().submit(getattr(job, sys.argv[1])).exception()\n"
        "os._exit(1)\n"
    )
    session.script(TRAINING)
    session.run(python("3.12"), "-m", "actor", task, env={**STEP, "PYTHONPATH": packages}, code=1)
    assert ended(session)["state"] == state


def test_an_exception_that_ends_a_hang_is_the_cause(session):
    source = """
        def step(): dist.all_reduce()
        def save():
            await_("go")
            raise OSError(28, "No space left on device")  # here
        join()
        for _ in range(20): step()
        save() if RANK == 0 else dist.barrier(then=for_ever)
    """
    saver, waiter = start_ranks(session, source, 2)
    session.report_when(lambda report: report["state"] == "hung" and report["ranks"][0]["steps"] == 20, "the hang")
    (session.folder / "go").touch()
    saver.wait()
    waiter.terminate()
    report = ended(session)
    death = report["findings"][0]
    assert (report["state"], death["rank"], death["line"]) == ("died", 0, marked(session))
    assert "No space left on device" in death["text"]


LEAVING = """
    def finds_nobody():
        await_("left")
        raise RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer")
    def step(index): dist.all_reduce(then=finds_nobody if index == 20 else int)
    join()
    for index in range(20 if RANK == 1 else 30): step(index)
"""


def test_a_rank_that_leaves_early_is_the_cause(session):
    victim, leaver = start_ranks(session, LEAVING, 2, hang="1h")
    assert leaver.wait() == 0
    (session.folder / "left").touch()
    victim.wait()
    death = ended(session)["findings"][0]
    assert (death["kind"], death["rank"], death["since_step"]) == ("death", 1, 20)
    assert "Rank 1 left early: it exited with code 0" in death["text"]


def test_an_exception_comes_before_the_lost_connections_that_its_clean_up_causes(session):
    source = textwrap.dedent(LEAVING) + "reach('left'); await_('noticed'); raise ValueError('mine')  # here"
    victim, culprit = start_ranks(session, source, 2, hang="1h")
    victim.wait()
    (session.folder / "noticed").touch()
    culprit.wait()
    death = ended(session)["findings"][0]
    assert (death["rank"], death["line"]) == (1, marked(session))


def test_an_abort_in_a_collective_says_that_the_sizes_differ(session):
    source = """
        import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def meets():
            reach(f"came{RANK}")
            for_ever() if RANK else (await_("came1"), os.abort())
        def step(index):
            dist.all_gather(torch.Tensor(256 if index < 20 else 160 - 68 * RANK), then=meets if index == 20 else int)
        join()
        for index in range(30): step(index)
    """
    aborter, waiter = start_ranks(session, source, 2, hang="1h")
    aborter.wait()
    waiter.terminate()
    text = ended(session)["findings"][0]["text"]
    assert "SIGABRT" in text and "The sizes differ" in text
    assert "Rank 0 called all_gather of 160 bytes" in text and "Rank 1 called all_gather of 92 bytes" in text


OBEDIENT = """
    import sys
    def call(): pass
    def step(calls):
        for _ in range(calls): call()
    while len(order := sys.stdin.readline().split()) == 2:
        for _ in range(int(order[0])): step(int(order[1]))
        print(flush=True)
    sys.exit(int(order[0]))
"""


def start_obedient(session, *wrapper):
    script = session.script(OBEDIENT)
    job = session.start(*wrapper, sys.executable, script, env=STEP, stdin=subprocess.PIPE, preload=not wrapper)
    order(job, 10, 1)
    session.report_when(lambda report: calls(report).get("step") == 10, "the first steps")
    return job


def order(job, steps, calls_in_each):
    print(steps, calls_in_each, file=job.stdin, flush=True)
    job.stdout.readline()


@pytest.mark.parametrize(
    "wrapper, code, state", [([], 0, "unknown"), ([PROF, "run", "--"], 0, "finished"), ([PROF, "run", "--"], 3, "died")]
)
def test_a_job_whose_collector_can_write_no_more(session, wrapper, code, state):
    job = start_obedient(session, *wrapper)
    resource.prlimit(collector_of(session), resource.RLIMIT_FSIZE, (0, 0))
    order(job, 10, 1)
    log = job.communicate(f"{code}\n")[1]
    report = session.report_when(lambda report: report["state"] != "running", "the end")
    assert (report["state"], report["may_lack_steps"]) == (state, True)
    assert any(line.startswith("All that happened") for line in report["not_seen"])
    heading = session.prof("report").stdout.splitlines()[0]
    assert "at least" in heading and "0 records lost" not in heading
    assert not wrapper or heading in log


def test_a_copy_of_a_running_jobs_run_was_last_heard_from(session):
    start_obedient(session)
    with stopped(collector_of(session)):
        copy = shutil.copytree(session.runs, session.folder / "copy")
    report = session.report(copy)
    assert (report["state"], report["findings"][0]["kind"]) == ("unknown", "unknown")
    assert "not heard from since" in report["findings"][0]["text"]


def test_steps_dropped_while_the_collector_was_stopped_are_a_gap(session):
    job = start_obedient(session)
    with stopped(collector_of(session)):
        order(job, 2000, 1000)
    session.report_when(lambda report: report["lost"], "the collector to catch up")
    order(job, 10, 1)
    job.communicate("0\n")
    report = session.report()
    steps = report["ranks"][0]["steps"]
    assert report["state"] == "finished" and steps < 2020
    assert f"finished, at least {steps:,} steps" in session.prof("report").stdout
    assert any("in a gap of" in line for line in report["not_seen"])


def test_one_jobs_trouble_is_not_told_to_another_on_a_shared_collector(session):
    collector = start_collector(session)
    healthy = Client(collector.socket).say(hello(process=2, run=b"healthy"))
    troubled = Client(collector.socket).say(hello(process=1, run=b"troubled"))
    for run in ("troubled", "healthy"):
        session.report_when(lambda report: report["processes"], "the run", run)
    (part,) = session.runs.glob("troubled/*/*")
    # Both say Goodbye in one round, and only then does the later one find that it cannot write.
    with stopped(collector.pid):
        (part / ".live").unlink(missing_ok=True)
        os.mkdir(part / ".live")
        troubled.say(GOODBYE), healthy.say(GOODBYE)
    assert b"cannot write" in troubled.answer() and b"cannot write" not in healthy.answer()
