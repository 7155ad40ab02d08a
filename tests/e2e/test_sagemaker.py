"""SageMaker's training containers, rebuilt from namespaces around AWS's real toolkit."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from harness import PROF, PROGRAMS, WORKLOADS, wait_for
from installs import dist, with_wheel
from s3 import S3
from sagemaker import JOB_NAME, Host, image
from test_hosts import hosts  # noqa: F401

long = pytest.mark.long
JOB = """
    import os, pathlib, sys, time
    def one_step(): time.sleep(0.01)
    print("started", flush=True)
    for _ in range(int(sys.argv[2])): one_step()
    print("preloaded:", os.environ.get("LD_PRELOAD"), flush=True)
    if "--die" in sys.argv: raise ValueError("a bad batch")
    if "--stay" in sys.argv: time.sleep(600)
"""
STEP = {"LIBPROF_STEP": "one_step"}


def finished_log(container, code=0):
    """What the container printed, and those lines of it that are libprof's."""
    log = container.communicate()[0]
    assert container.returncode == code, log
    return log, [line.removeprefix("libprof: ") for line in log.splitlines() if line.startswith("libprof: ")]


def test_one_variable_and_a_line_in_requirements_txt_are_enough(session):
    host = Host(session)
    shutil.copy(dist(".whl"), host.ml / "code")
    (host.ml / "code/requirements.txt").write_text(f"./{dist('.whl').name}\n")
    environment = {"LIBPROF": "on", "PIP_NO_INDEX": 1, "PIP_DISABLE_PIP_VERSION_CHECK": 1, **STEP}
    log, lines = finished_log(host.train(image(session, has_wheel=False), session.script(JOB), environment, steps=20))

    assert "gethostname" in log.split("preloaded:")[1] and (host.ml / "output/success").exists()
    assert len(lines) == 2 and lines[0].startswith("No fault found. A step takes")
    assert lines[1] == f"See: prof report /opt/ml/output/data/libprof-runs/{JOB_NAME}"
    report = session.report(host.runs / JOB_NAME)
    assert (report["state"], [(rank["host"], rank["steps"]) for rank in report["ranks"]]) == (
        "finished",
        [("algo-1", 20)],
    )

    # A remote shell has none of the job's variables.
    assert "job.py  1 rank  finished" in session.run(*host.inside(), PROF, "report", preload=False).stdout
    assert "this host is algo-1" in session.run(*host.inside(), PROF, "doctor", preload=False).stdout


def test_the_verdict_names_a_death_and_other_pythons_of_the_job_do_not_hide_it(session):
    host = Host(session, "algo-10", {"algo-1": "192.0.2.1", "algo-10": "192.0.2.2"})
    script = f"{sys.executable} -c 1; {sys.executable} {session.script(JOB)} --steps 9 --die; {sys.executable} -c 1"
    done = session.run(*host.inside(), "sh", "-c", script, env={"TRAINING_JOB_NAME": JOB_NAME, **STEP})
    lines = [line for line in done.stderr.splitlines() if line.startswith("libprof: ")]
    assert "DIED" in lines[0] and "a bad batch" in "".join(lines)
    assert lines[-1].startswith("libprof: algo-10 sees only its own ranks. For all 2 hosts: prof report ")
    assert sum("prof report" in line for line in lines) == 1
    report = session.report(host.runs)
    assert (report["state"], [rank["steps"] for rank in report["ranks"]]) == ("died", [9])


@pytest.mark.parametrize("text", ["", "{", '{"current_host": 1}', '{"current_host": "../x"}'])
def test_a_damaged_list_of_hosts_does_no_harm(session, text):
    host = Host(session)
    (host.ml / "input/config/resourceconfig.json").write_text(text)
    session.run(*host.inside(), sys.executable, session.script(JOB), "--steps", 2, env={"LIBPROF_RUN": "r", **STEP})
    assert {path.name for path in (host.runs / "r").iterdir()} == {"key", "_._x" if "x" in text else "aws"}


def test_a_spot_restart_adds_to_the_checkpointed_run_and_overwrites_nothing(session):
    variables = {"TRAINING_JOB_NAME": JOB_NAME, "LIBPROF_DIR": "/opt/ml/checkpoints/libprof", **STEP}
    first, second, job = Host(session), Host(session, folder="replacement"), [sys.executable, session.script(JOB)]
    run = f"checkpoints/libprof/{JOB_NAME}"
    interrupted = session.start(*first.inside(), *job, "--steps", 7, "--stay", env=variables)
    session.report_when(lambda report: report["ranks"] and report["ranks"][0]["steps"] == 7, "steps", first.ml / run)
    os.killpg(interrupted.pid, signal.SIGKILL)
    interrupted.communicate()

    shutil.copytree(first.ml / "checkpoints", second.ml / "checkpoints")
    before = {path: path.read_bytes() for path in (second.ml / run).glob("algo-1/*/*")}
    session.run(*second.inside(), *job, "--steps", 5, env=variables)
    assert before and all(path.read_bytes() == content for path, content in before.items())
    assert [session.report(second.ml / run, "--attempt", n)["ranks"][0]["steps"] for n in (1, 2)] == [7, 5]


def test_a_remote_shell_attaches_to_a_job_in_standby(session):
    host, folder = Host(session), with_wheel(session)
    job = [folder / "bin/python", session.script(JOB), "--steps", 100_000]
    variables = {"TRAINING_JOB_NAME": JOB_NAME, "LIBPROF": "standby", **STEP}
    container = session.start(*host.inside(), "sh", "-c", '"$@"; exit', "sh", *job, preload=False, env=variables)
    assert container.stdout.readline() == "started\n" and not host.runs.exists()

    first_process = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text().strip()
    shell = ["nsenter", "--all", "--target", first_process, "env", "-i", f"PATH={folder}/bin:{os.defpath}", "sh", "-c"]
    done = session.run(*shell, 'prof attach "$(pgrep -nf job[.]py)" --for 1s', preload=False)
    assert "job.py  1 rank" in done.stdout + done.stderr
    (rank,) = session.report(host.runs)["ranks"]
    assert rank["host"] == "algo-1" and rank["steps"] > 0
    os.killpg(container.pid, signal.SIGKILL)


@long
def test_the_log_tells_of_a_hang_while_it_lasts_and_again_at_the_end(session):
    host = Host(session)
    distribution = {"sagemaker_torch_distributed_enabled": True, "sagemaker_mpi_num_of_processes_per_host": 2}
    options = {"fault": "hang", "timeout": 30, **distribution}
    _, lines = finished_log(host.train(image(session), WORKLOADS / "fsdp.py", {"LIBPROF": "on"}, **options), code=1)
    assert "seems hung" in lines[0] and "rank 1 is in planted_hang" in lines[0]
    assert lines[1].startswith("HUNG") and "planted_hang" in "".join(lines[1:])
    assert session.report(host.runs)["state"] == "hung"


@pytest.fixture
def cluster(session, hosts):  # noqa: F811
    """An S3 server, and a function that starts a container on each of two hosts."""
    addresses, folder = {"algo-1": "192.0.2.1", "algo-2": "192.0.2.2"}, image(session)
    with S3(session.folder / "s3", hosts[0], addresses["algo-1"]) as s3:

        def start(attempt, **hyperparameters):
            variables = {**s3.env, "LIBPROF": "on", "LIBPROF_DIR": s3.url}
            hyperparameters["sagemaker_torch_distributed_enabled"] = True
            machines = [Host(session, name, addresses, at, f"{name}-{attempt}") for name, at in zip(addresses, hosts)]
            return [
                host.train(folder, PROGRAMS / "sagemaker_job.py", variables, **hyperparameters) for host in machines
            ]

        def report(*arguments):
            command = [*hosts[0], PROF, "report", "--json", "--top", 0, f"{s3.url}/{JOB_NAME}", *arguments]
            return json.loads(session.run(*command, preload=False, env=s3.env, code=None).stdout or "null")

        yield s3, start, report


@long
@pytest.mark.alone
@pytest.mark.timeout(1200)
def test_two_hosts_of_lightning_fsdp_give_one_report_from_s3(cluster):
    s3, start, report = cluster
    for name, container in zip(["algo-1", "algo-2"], start(1, steps=40)):
        log, lines = finished_log(container)
        assert "Reporting training SUCCESS" in log and "gethostname" in log.split("preloaded:")[1]
        assert len(lines) > 1 and (name == "algo-1" or "planted_slow_read" in "".join(lines))
        assert f"{name} sees only its own ranks. For all 2 hosts: prof report {s3.url}/{JOB_NAME}" in lines

    merged = report()
    assert (merged["state"], merged["lost"]) == ("finished", 0)
    assert [(r["rank"], r["host"], r["steps"]) for r in merged["ranks"]] == [(0, "algo-1", 40), (1, "algo-2", 40)]
    finding = merged["findings"][0]
    assert (finding["kind"], finding["rank"], finding["function"]) == ("straggler", 1, "planted_slow_read")
    ranges = {entry["name"]: entry["calls"] for entry in merged["ranges"]}
    assert ranges["loss of a batch"] == 80 and any(name.startswith("FSDP::all_gather") for name in ranges)
    generated = [function for function in merged["functions"] if "torchinductor" in function["file"]]
    assert sum(function["calls"] for function in generated if function["name"].endswith("call")) >= 2 * 2 * 2 * 40


@long
@pytest.mark.timeout(1200)
def test_a_spot_restart_adds_to_the_run_in_s3_and_overwrites_nothing(cluster):
    s3, start, report = cluster

    def both_have_steps():
        return (now := report()) and len([rank for rank in now["ranks"] if rank["steps"] > 5]) == 2

    interrupted = start(1, steps=100_000, backend="eager")
    wait_for(both_have_steps, "steps in the bucket", 600)
    for container in interrupted:
        os.killpg(container.pid, signal.SIGKILL)
    for container in interrupted:
        container.communicate()
    before = s3.objects()

    for container in start(2, steps=6, backend="eager"):
        finished_log(container)
    after = s3.objects()
    assert [name for name in before if after[name] != before[name]] == []
    assert [(rank["host"], rank["steps"]) for rank in report()["ranks"]] == [("algo-1", 6), ("algo-2", 6)]
    assert [rank["steps"] > 5 for rank in report("--attempt", 1)["ranks"]] == [True, True]
