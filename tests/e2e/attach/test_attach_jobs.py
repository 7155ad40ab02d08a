"""Attaching to whole jobs: finding their processes, and the verdict on what was already going on."""

import json
import sys

import pytest
from attaching import WAYS, await_standby, children_of, end, has_called, is_untouched, record, start_ready, way_in
from harness import PROF, WORKLOADS, calls, environment, free_port, has_stepped, line_of, torchrun, wait_for
from unharmed import cases

FSDP = WORKLOADS / "fsdp.py"
STEPS = 60

# Stands in for a rank: it has a forked and a spawned worker, and lasts as long as its standard input.
RANK = """
    import multiprocessing, os, select, subprocess, sys
    def waits(): os.read(os.open("alive", os.O_RDONLY), 1)
    if __name__ == "__main__":
        if "peers" in sys.argv and "LOCAL_RANK" not in os.environ:
            variables = {**os.environ, "LOCAL_RANK": "1", "MASTER_PORT": sys.argv[1]}
            subprocess.Popen([sys.executable, *sys.argv], env=variables)
        workers = [multiprocessing.get_context(way).Process(target=waits) for way in ("fork", "spawn")]
        for worker in workers: worker.start()
        with open(f"pids-{sys.argv[1]}", "a") as pids:
            print(os.getpid(), *(worker.pid for worker in workers), file=pids)
        waits()
"""


def start_ranks(session, launcher, name):
    """Starts a job of two ranks. Gives the process that stands for it, and the ids of each rank and its workers."""
    rank = f"{sys.executable} job.py {name}"
    commands = {
        "torchrun": f"for r in 0 1; do RANK=$r LOCAL_RANK=$r MASTER_PORT={name} {rank} & done; wait",
        "slurm": f"for r in 0 1; do (SLURM_JOB_ID={name} SLURM_NTASKS=2 SLURM_PROCID=$r {rank}; :) & done; wait",
        "file store": f"for r in 0 1; do RANK=$r {rank} & done; wait",
        "lightning": f"exec {sys.executable} -W ignore job.py {name} peers",
    }
    top = session.start("sh", "-c", commands[launcher], **way_in("standby"))
    listing = session.folder / f"pids-{name}"
    wait_for(lambda: listing.exists() and listing.read_text().count("\n") == 2, "the ranks")
    return top, [[int(pid) for pid in line.split()] for line in listing.read_text().splitlines()]


@pytest.mark.parametrize("launcher", ["torchrun", "slurm", "file store", "lightning"])
def test_any_process_finds_its_own_job_and_no_other(session, launcher):
    session.script(RANK)
    session.run("mkfifo", "alive", preload=False)
    top, ranks = start_ranks(session, launcher, free_port())
    _, other_ranks = start_ranks(session, launcher, free_port())
    ours, theirs = set(sum(ranks, [])), set(sum(other_ranks, []))
    for pid in (top.pid, ranks[0][0], ranks[1][1], ranks[0][2]):
        report = record(session, pid, lambda report: ours <= {process["pid"] for process in report["processes"]})
        trackers = {child for rank in ranks for child in children_of(rank[0])}
        assert {process["pid"] for process in report["processes"]} == ours | trackers
        assert not theirs & trackers


IDLE = "import time; time.sleep(1000)"


def recorded_pids(session, pid):
    return {process["pid"] for process in record(session, pid, lambda report: True)["processes"]}


# Processes with one port are one job, so no two tests that may run at once share one.
@pytest.mark.parametrize("variables", ["", "RANK=0 MASTER_PORT=10", "RANK=0 LOCAL_RANK=0 MASTER_PORT=1$job"])
def test_two_jobs_under_one_shell_are_kept_apart(session, variables):
    """The second case is a pod, where every process has the variables of its one rank."""
    script = f"for job in 1 2; do {variables} {sys.executable} {session.script(IDLE)} & done; wait"
    shell = session.start("sh", "-c", script, **way_in("standby"))
    jobs = wait_for(lambda: len(jobs := children_of(shell.pid)) == 2 and jobs, "both jobs")
    for pid in jobs:
        await_standby(pid)
    assert "more than one job" in session.prof("attach", shell.pid, code=1).stderr
    assert recorded_pids(session, jobs[0]) == {jobs[0]}


def test_a_rank_that_sets_its_own_variables_is_no_launcher(session):
    source = f"""
        import os, subprocess, sys
        os.environ.update(RANK="0", LOCAL_RANK="0", MASTER_PORT="1")
        helper = subprocess.Popen([sys.executable, "-c", "{IDLE}"])
        print("ready", flush=True)
        helper.wait()
    """
    job = start_ready(session, sys.executable, session.script(source), **way_in("standby"))
    await_standby(helper := children_of(job.pid)[0])
    assert recorded_pids(session, job.pid) == {job.pid, helper}


@WAYS
def test_a_process_spawned_meanwhile_is_recorded_too(session, way):
    source = """
        import select, subprocess, sys
        def spawned(): return select.select([0], [], [], 0.01)[0]
        if sys.argv[1:]:
            while not spawned(): pass
        else:
            print("ready", flush=True)
            input()
            subprocess.run(f"{sys.executable} {__file__} child; :", shell=True)
    """
    job = start_ready(session, sys.executable, session.script(source), **way_in(way))
    prof = session.start(PROF, "attach", job.pid, "--for", "1h", preload=False)
    assert prof.stderr.readline().startswith("Recording 1 process")
    print(file=job.stdin, flush=True)
    session.report_when(has_called("spawned"), "the new process")
    end(job)
    assert "finished" in prof.communicate()[0] and prof.returncode == 0


def ranks_with_workers(launcher):
    ranks = children_of(launcher.pid)
    return len(ranks) == 2 and all(children_of(rank) for rank in ranks) and ranks


@pytest.fixture(scope="module")
def undisturbed_loss():
    return {}


@pytest.mark.alone
@pytest.mark.long
@pytest.mark.parametrize("fault", ["slow-loader", "slow-forward"])
@WAYS
def test_the_verdict_on_a_running_fsdp_job(session, way, fault, undisturbed_loss):
    def command(*options):
        return torchrun(2, FSDP, "--steps", STEPS, "--workers", 1, *options)

    launcher = session.start(*command("--fault", fault, "--fault-step", 0, "--fault-ms", 250), **way_in(way))
    ranks = wait_for(lambda: ranks_with_workers(launcher), "training to begin")
    report = record(session, children_of(ranks[0])[0], has_stepped(20))
    assert way == "standby" or is_untouched(launcher.pid)

    function = {"slow-loader": "planted_slow_read", "slow-forward": "planted_slow_forward"}[fault]
    finding = report["findings"][0]
    assert (finding["kind"], finding["rank"], finding["function"]) == ("straggler", 1, function), finding
    # The worker may have had batches ready when recording began.
    assert "since_step" not in finding or (fault == "slow-loader" and finding["since_step"] <= 3)
    assert report["lost"] == 0
    assert [(rank["rank"], rank["workers"]) for rank in report["ranks"]] == [(0, 1), (1, 1)]
    assert abs(report["ranks"][0]["steps"] - report["ranks"][1]["steps"]) <= 2

    out, err = launcher.communicate()
    assert launcher.returncode == 0 and "libprof" not in err, err
    if not undisturbed_loss:
        undisturbed_loss.update(json.loads(session.run(*command(), preload=False).stdout))
    assert json.loads(out)["loss"] == undisturbed_loss["loss"]


@pytest.mark.parametrize(
    "way, holds_gil", cases([("cold", True)], of=[(way, gil) for way in ("cold", "standby") for gil in (True, False)])
)
def test_a_job_that_was_already_hung(session, way, holds_gil):
    waits = "__import__('ctypes').PyDLL(None).pause()" if holds_gil else "lock.acquire()"
    text = FSDP.read_text().replace("lock.acquire()\n\n", f"open('hung', 'w').close()\n    {waits}  # here\n\n")
    script = session.script(text, "fsdp.py")
    launcher = session.start(
        *torchrun(2, script, "--fault", "hang", "--fault-step", 3, "--timeout", 300), **way_in(way)
    )
    wait_for((session.folder / "hung").exists, "the hang")
    report = record(session, launcher.pid, lambda report: report["state"] == "hung", "--hang", "2s")

    finding = report["findings"][0]
    blamed = (report["state"], finding["kind"], finding["rank"], finding["function"], finding["line"])
    assert blamed == ("hung", "hang", 1, "planted_hang", line_of(script, "# here")), finding
    assert "all_gather" in finding["text"] and "since_step" not in finding
    stacks = session.prof("stacks").stdout
    assert "planted_hang" in stacks and "all_gather" in stacks
    assert any("held the GIL" in line for line in report["not_seen"]) == holds_gil


COMPILED = """
    import os, select, torch
    from torch._dynamo.utils import counters

    @torch._dynamo.disable
    def island(x): return x + 1

    @torch.compile(backend="aot_eager")
    def predict(x):
        x = island(model(x).relu())
        # Most of the time passes here, with torch.compile in the frame evaluator's slot.
        torch._dynamo.graph_break()
        return (x @ x.T).mean()

    torch.manual_seed(0)
    model, inputs = torch.nn.Linear(64, 64), torch.randn(64, 64)
    def train():
        torch.nn.init.eye_(model.weight), torch.nn.init.zeros_(model.bias)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
        for _ in range(20):
            torch.cuda.nvtx.range_push("step")
            optimizer.zero_grad()
            (loss := predict(inputs)).backward()
            optimizer.step()
            torch.cuda.nvtx.range_pop()
        return loss.item(), dict(counters["stats"]), dict(counters["graph_break"])

    first = train()
    print("ready", flush=True)
    while not select.select([0], [], [], 0)[0]:
        assert train() == first
"""


@pytest.mark.parametrize(
    "name, way",
    cases([("venv", "cold")], of=[(name, way) for name in ("venv", "venv-3.12") for way in ("cold", "standby")]),
)
def test_a_job_inside_torch_compile_with_ranges(session, name, way):
    interpreter = environment(name) / "bin" / "python"
    job = start_ready(session, interpreter, session.script(COMPILED), **way_in(way))
    for _ in range(3):
        report = record(session, job.pid, has_stepped(41))
        steps, counts = report["ranks"][0]["steps"], calls(report)
        (marked,) = [entry["calls"] for entry in report["ranges"] if entry["name"] == "step"]
        assert 0 <= counts["island"] - steps <= 3 + steps // 20
        # From standby, ranges are recorded while the frame hook still waits for torch.compile to leave its slot.
        assert counts["island"] - 1 <= marked < 1.5 * counts["island"]
        assert "_compile" not in counts and report["lost"] == 0
    out, err = job.communicate("")
    assert job.returncode == 0 and "libprof" not in err, err
