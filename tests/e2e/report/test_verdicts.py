"""The first finding names the rank, the step and the line of a planted fault, and a healthy job has no such finding."""

import subprocess
import sys

import pytest
from harness import DEFAULT_HANG, PROGRAMS, ROOT, WORKLOADS, environment, line_of, torchrun

pytestmark = pytest.mark.alone
long = pytest.mark.long

FSDP, GPU_JOB, CHAIN = WORKLOADS / "fsdp.py", PROGRAMS / "gpu_job.py", PROGRAMS / "chained_groups.py"
FAULT_STEP = 10
ACCUSATIONS = {"straggler", "hang", "death"}

# The kind, the function, text on the lines that may be named, and how far off the first step may be.
FAULTS = {
    "slow-loader": ("straggler", "planted_slow_read", ["time.sleep(seconds)"], 2),
    "slow-forward": ("straggler", "planted_slow_forward", ["sum(range(500))"], 2),
    "gc": ("straggler", "planted_garbage", ["cycles = [[]"], 5),
    "hang": ("hang", "planted_hang", [], 2),
    "kill": ("death", "planted_kill", ["os.kill(", "    planted_kill()"], 2),
}
IN_MAKE_TEST = {("slow-loader", "fsdp1"), ("kill", "ddp")}


def check(report, kind, function, lines, slack, rank=1):
    finding = report["findings"][0]
    assert (finding["kind"], finding.get("rank"), finding.get("function")) == (kind, rank, function), finding
    assert finding["line"] in lines, finding
    assert abs(finding["since_step"] - FAULT_STEP) <= slack, finding
    return finding


def check_fault(report, fault, script=FSDP, slack=None):
    kind, function, texts, usual_slack = FAULTS[fault]
    lines = [line_of(script, text) for text in texts] or [line_of(script, "lock = threading.Lock()") + 2]
    return check(report, kind, function, lines, slack or usual_slack)


def without_own_all_reduce(session):
    return session.script(FSDP.read_text().replace("dist.all_reduce(total)", "pass"), "fsdp.py")


@pytest.mark.parametrize(
    "fault, wrap",
    [
        pytest.param(fault, wrap, marks=[] if (fault, wrap) in IN_MAKE_TEST else [long])
        for fault in FAULTS
        if fault != "hang"
        for wrap in ("fsdp2", "fsdp1", "ddp")
    ],
)
def test_planted_fault(session, fault, wrap):
    session.run(*torchrun(3, FSDP, "--steps", 40, "--wrap", wrap, "--fault", fault), code=int(fault == "kill"))
    report = session.report()
    check_fault(report, fault)
    assert report["state"] == ("died" if fault == "kill" else "finished")
    if wrap == "fsdp1":
        assert {("all_gather", "Block"), ("reduce_scatter", "Block")} <= {
            (row["operation"], row["module"]) for row in report["collectives"]
        }


@pytest.mark.parametrize("wrap", ["fsdp2", pytest.param("fsdp1", marks=long), pytest.param("ddp", marks=long)])
def test_a_hang_is_named_while_it_lasts_and_after_the_kill(session, wrap):
    script = without_own_all_reduce(session) if wrap == "ddp" else FSDP
    command = torchrun(3, script, "--wrap", wrap, "--fault", "hang", "--timeout", 20)
    job = session.start(*command, env={"LIBPROF_HANG": "5s"})

    def has_hung(report):
        return report["state"] == "hung" and report["findings"][0].get("since_step", 0) > 0

    report = session.report_when(has_hung, "the hang")
    assert job.poll() is None
    check_fault(report, "hang", script)
    _, log = job.communicate()
    assert job.returncode == 1
    assert log.count("rank 1 is in planted_hang (fsdp.py:") == 1

    report = session.report()
    assert report["state"] == "hung"
    assert "Ranks 0,2 wait in all_" in check_fault(report, "hang", script)["text"]
    first, second = session.prof("stacks").stdout.split("\n\n")[:2]
    assert first.startswith("rank 1: at the hang, in step 10") and "> planted_hang" in first
    assert second.startswith("ranks 0,2: at the hang, in step 10, waiting in all_") and " C c10d::" in second


@long
def test_a_slow_loader_is_followed_into_its_worker(session):
    session.run(*torchrun(3, FSDP, "--steps", 30, "--workers", 1, "--fault", "slow-loader", "--fault-ms", 300))
    assert "asleep in planted_slow_read" in (text := check_fault(session.report(), "slow-loader", slack=4)["text"])
    assert "in rank 1's worker 0" in text


@long
@pytest.mark.parametrize("fault", ["slow-loader", "slow-forward", "gc", "kill"])
def test_ddp_with_no_collective_that_python_sees(session, fault):
    script = without_own_all_reduce(session)
    session.run(*torchrun(3, script, "--steps", 40, "--wrap", "ddp", "--fault", fault), code=int(fault == "kill"))
    report = session.report()
    check_fault(report, fault, script)
    if fault == "slow-loader":
        assert report["ranks"][0]["phases_ms"]["collectives"] > 25


@long
@pytest.mark.parametrize("number", range(20))
def test_a_healthy_job_is_accused_of_nothing(session, number):
    for _ in range(number % 4 if number >= 10 else 0):
        session.start(sys.executable, "-c", "while True: pass", preload=False, stdout=subprocess.DEVNULL)
    wrap = ("fsdp2", "fsdp1", "ddp")[number % 3]
    session.run(*torchrun(2 + number % 2, FSDP, "--wrap", wrap, "--workers", int(number % 5 == 0)), env=DEFAULT_HANG)
    report = session.report()
    assert report["state"] == "finished"
    assert [finding for finding in report["findings"] if finding["kind"] in ACCUSATIONS] == []


@long
@pytest.mark.parametrize("fault", ["slow", "hang"])
def test_blame_follows_a_chain_of_groups_to_its_source(session, fault):
    job = session.start(*torchrun(3, CHAIN, fault), env={"LIBPROF_STEP": "one_step", "LIBPROF_HANG": "5s"})
    if fault == "slow":
        job.communicate()
    report = session.report_when(
        lambda report: report["state"] != "running" and report["ranks"][-1]["steps"], "the end"
    )
    delay = line_of(CHAIN, "time.sleep(0.08")
    check(report, "straggler" if fault == "slow" else "hang", "planted_delay", [delay], 2, rank=2)
    assert [finding["rank"] for finding in report["findings"] if finding["kind"] in ACCUSATIONS] == [2]


def start_gpu_ranks(session, fault, ranks):
    interpreter = environment("torch-cpu") / "bin" / "python"
    # As an installed package, so that it is not user code.
    packages = session.folder / "site-packages"
    packages.symlink_to(ROOT / "tests" / "cudasim")
    job = {"PYTHONPATH": packages, "LIBPROF_RUN": "gpu", "WORLD_SIZE": ranks, "LIBPROF_HANG": "6s"}
    return [session.start(interpreter, GPU_JOB, fault, env={**job, "RANK": rank}) for rank in range(ranks)]


@pytest.mark.parametrize(
    "fault, kind, line, ranks",
    [
        ("slow_read", "straggler", "time.sleep(0.12)", 3),
        pytest.param("slow_forward", "straggler", "sum(range(5000))", 3, marks=long),
        pytest.param("garbage", "straggler", "cycles = [[]", 3, marks=long),
        pytest.param("slow_kernel", "straggler", '"throttled"', 3, marks=long),
        pytest.param("hang", "hang", "threading.Event()", 3, marks=long),
        pytest.param("endless_kernel", "hang", '"spins_for_ever"', 2, marks=long),
        pytest.param("kill", "death", "os.kill(", 3, marks=long),
        ("out_of_memory", "death", "raise torch.", 2),
        ("sync", "sync", "the host has nothing queued", 1),
        pytest.param("host_work", "starved", "time.sleep(0.1)", 1, marks=long),
    ],
)
def test_planted_fault_on_the_gpu_path(session, fault, kind, line, ranks):
    jobs = start_gpu_ranks(session, fault, ranks)
    if kind in ("hang", "death"):
        wanted = "hung" if kind == "hang" else "died"
        report = session.report_when(lambda report: report["state"] == wanted and report["ranks"][0]["steps"], wanted)
    else:
        assert [job.communicate()[1] for job in jobs] == [""] * ranks
        report = session.report()
    slack = 5 if fault == "garbage" else 2
    lines = [line_of(GPU_JOB, line), *([line_of(GPU_JOB, "globals()")] if fault == "kill" else [])]
    finding = check(report, kind, f"planted_{fault}", lines, slack, rank=min(1, ranks - 1))
    if fault == "out_of_memory":
        assert "ran out of GPU memory" in finding["text"] and "up to 1.0 GiB on the GPU" in finding["text"]


@long
def test_a_healthy_job_on_the_gpu_path(session):
    for job in start_gpu_ranks(session, "none", 3):
        job.communicate()
    report = session.report()
    assert [finding for finding in report["findings"] if finding["kind"] in ACCUSATIONS] == []
    for rank in report["ranks"]:
        assert rank["gpu"]["phases_ms"]["forward"] == pytest.approx(10, rel=0.01)
        assert rank["gpu"]["phases_ms"]["backward"] > 0.99 * 21
    (all_reduce,) = report["collectives"]
    assert (all_reduce["calls"], all_reduce["on_gpu"]) == (3 * 41, True)
