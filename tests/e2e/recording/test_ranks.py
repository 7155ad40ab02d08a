"""Which process is which rank, under real launchers and from the variables of others."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import LIBRARY, PROGRAMS, torchrun

WAITS = """
    import json, os, subprocess, sys
    os.environ.update(json.loads(sys.argv[1]))
    subprocess.run([sys.executable, "-S", "-c", "pass"])
    print(os.getpid(), flush=True)
    input()
"""
RENDEZVOUS = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}

# For rank r of 2: the variables at the start, and those set while it runs.
LAUNCHERS = {
    "slurm": lambda r: ({"SLURM_JOB_ID": 77, "SLURM_PROCID": r, "SLURM_LOCALID": r, "SLURM_NTASKS": 2}, {}),
    "mpich": lambda r: ({"PMI_RANK": r, "PMI_SIZE": 2, "MPI_LOCALRANKID": r}, {}),
    "deepspeed": lambda r: ({**RENDEZVOUS, "RANK": r, "LOCAL_RANK": r, "WORLD_SIZE": 2, "CROSS_RANK": 0}, {}),
    "ray": lambda r: ({"LIBPROF_RUN": "ray"}, {"RANK": str(r), "LOCAL_RANK": str(r), "WORLD_SIZE": "2"}),
    "lightning": lambda r: ({**RENDEZVOUS, "LOCAL_RANK": r, "NODE_RANK": 0, "WORLD_SIZE": 2}, {}),
    "torchrun under slurm": lambda r: ({"SLURM_JOB_ID": 78, "SLURM_PROCID": 0, "RANK": r, "WORLD_SIZE": 2}, {}),
}


def pids_by_rank(report):
    return {rank["rank"]: rank["pid"] for rank in report["ranks"]}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ranks_from_variables(session, launcher):
    script = session.script(WAITS)
    jobs = []
    for rank in (1, 0):
        at_start, later = LAUNCHERS[launcher](rank)
        jobs.append(session.start(sys.executable, script, json.dumps(later), env=at_start, stdin=subprocess.PIPE))
        jobs[-1].stdout.readline()
    for job in jobs:
        job.communicate("\n")
    report = session.report()
    assert pids_by_rank(report) == {1: jobs[0].pid, 0: jobs[1].pid}
    helpers = sorted(process["rank"] for process in report["processes"] if process["role"] == "helper")
    assert helpers == [0, 1]


def test_a_missing_rank_is_reported(session):
    session.python("pass", env={"RANK": 1, "WORLD_SIZE": 4})
    assert any(line.startswith("Ranks 0,2,3 of 4: missing") for line in session.report()["not_seen"])


def check_launched(session, done):
    announced = [line.split() for line in done.stdout.splitlines() if line.startswith("rank ")]
    report = session.report()
    assert pids_by_rank(report) == {int(rank): int(pid) for _, rank, pid in announced}
    assert [(rank["steps"], rank["workers"]) for rank in report["ranks"]] == [(4, 1), (4, 1)]
    assert (report["script"], report["state"]) == ("launched.py", "finished")


@pytest.mark.long
@pytest.mark.parametrize("launcher", ["ddp", "mp.spawn", "ddp_spawn"])
def test_ranks_under_python_launchers(session, launcher):
    check_launched(session, session.run(sys.executable, PROGRAMS / "launched.py", launcher))


@pytest.mark.long
def test_ranks_under_open_mpi(session):
    mpirun = shutil.which("mpirun.openmpi") or pytest.skip("needs Open MPI")
    options = ["--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-n", 2]
    command = [mpirun, *options, "-x", f"LD_PRELOAD={LIBRARY}", sys.executable, PROGRAMS / "launched.py", "mpi"]
    check_launched(session, session.run(*command, preload=False))


def test_an_elastic_restart_is_a_new_attempt_of_the_same_run(session):
    script = session.script("""
        import os, time
        def first_try():
            time.sleep(0.5 if os.environ["RANK"] == "1" else 60)
            raise OSError("disk on fire")
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0": first_try()
    """)
    session.run(*torchrun(2, "--max-restarts", 1, script))
    report = session.report()
    assert [attempt["state"] for attempt in report["attempts"]] == ["died", "finished"]
    assert list(pids_by_rank(report)) == [0, 1] and report["findings"] == []
    death = session.report("--attempt", 1)["findings"][0]
    assert (death["kind"], death["rank"], death["function"], death["line"]) == ("death", 1, "first_try", 4)
    assert "OSError: disk on fire" in death["text"]
