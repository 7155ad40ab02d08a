"""SageMaker's training containers, rebuilt from namespaces around AWS's real toolkit."""

import json
import os
import shutil
import signal
import sys
import tarfile
from pathlib import Path

import pytest
from harness import DEFAULT_HANG, PROF, PROGRAMS, WORKLOADS, wait_for
from installs import dist, with_wheel
from isolation import complaints
from s3 import S3, python_with_boto3
from sagemaker import JOB_ARN, JOB_NAME, Host, cloud, image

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
# With --stay the job waits to be killed, for as long as an upload takes.
STEP = {"LIBPROF_STEP": "one_step", "LIBPROF_HANG": "30m"}


def finished_log(container, code=0):
    """What the container printed, and those lines of it that are libprof's."""
    log = container.communicate()[0]
    assert container.returncode == code, log
    return log, [line.removeprefix("libprof: ") for line in log.splitlines() if line.startswith("libprof: ")]


def is_spot_warning(line):
    return "a spot interruption would lose it" in line and "set LIBPROF_DIR=s3://" in line


def test_one_variable_and_a_line_in_requirements_txt_are_enough(session):
    host = Host(session)
    shutil.copy(dist(".whl"), host.ml / "code")
    (host.ml / "code/requirements.txt").write_text(f"./{dist('.whl').name}\n")
    environment = {"LIBPROF": "on", "PIP_NO_INDEX": 1, "PIP_DISABLE_PIP_VERSION_CHECK": 1, **STEP}
    log, lines = finished_log(host.train(image(session, has_wheel=False), session.script(JOB), environment, steps=20))

    assert "gethostname" in log.split("preloaded:")[1] and (host.ml / "output/success").exists()
    assert len(lines) == 3 and is_spot_warning(lines[0]) and lines[1].startswith("No fault found. A step takes")
    assert lines[2] == f"See: prof report /opt/ml/output/data/libprof-runs/{JOB_NAME}"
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
    warning, *lines = [line for line in done.stderr.splitlines() if line.startswith("libprof: ")]
    assert is_spot_warning(warning) and not any(map(is_spot_warning, lines))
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

    shutil.copytree(first.ml / "checkpoints", second.ml / "checkpoints", dirs_exist_ok=True)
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


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with cloud(tmp_path_factory.mktemp("cloud")) as servers:
        yield servers


class Job:
    """A job on one host that can reach the servers, with a prefix of its own. Its one client is boto3, or aws."""

    def __init__(self, session, servers, client="boto3"):
        self.session, self.servers, self.hosts = session, servers, []
        self.prefix = f"s3://runs/{session.folder.name}"
        self.copy = f"{self.prefix}/{JOB_NAME}/libprof-runs/{JOB_NAME}"
        self.python = python_with_boto3(session.folder / "venv") if client == "boto3" else sys.executable
        self.tools = session.folder / "tools"
        self.tools.mkdir()
        if client == "aws":
            (self.tools / "aws").symlink_to(servers.programs / "aws")
        self.env = {**servers.env, **STEP, "TRAINING_JOB_NAME": JOB_NAME, "TRAINING_JOB_ARN": JOB_ARN}
        servers.output_path.unlink(missing_ok=True)

    def new_host(self):
        self.host = Host(self.session, network=self.servers.wrapper, folder=f"instance-{len(self.hosts)}")
        self.hosts.append(self.host)
        return self.host

    def start(self, *arguments, source=None, **variables):
        host = self.new_host()
        host.configure(hyperparameters={"sagemaker_submit_directory": json.dumps(source)} if source else {})
        env = {**self.env, "PATH": f"{self.tools}:{host.commands}", **variables}
        return self.session.start(*host.inside(), self.python, self.session.script(JOB), *arguments, env=env)

    def record(self, steps, *arguments, **options):
        """libprof's lines in its log."""
        process = self.start("--steps", steps, *arguments, **options)
        log = process.communicate()[1]
        assert process.returncode == 0, log
        return [line.removeprefix("libprof: ") for line in complaints(log)]

    def report(self, address):
        command = [*self.servers.wrapper, PROF, "report", "--json", "--top", 0, address]
        env = {**self.servers.env, "PATH": f"{self.tools}:{Path(self.python).parent}:{self.host.commands}"}
        return json.loads(self.session.run(*command, preload=False, env=env, code=None).stdout or "null")

    def steps_in_output(self):
        """After the platform has packed the output, and the user has unpacked it."""
        with tarfile.open(self.host.folder / "output.tar.gz", "w:gz") as archive:
            archive.add(self.host.ml / "output/data", ".")
        self.session.run("tar", "-xzf", self.host.folder / "output.tar.gz", "-C", self.host.folder, preload=False)
        return self.session.report(self.host.folder / "libprof-runs")["ranks"][0]["steps"]


def source_in(prefix):
    return f"{prefix}/{JOB_NAME}/source/sourcedir.tar.gz"


def test_by_default_a_run_outlasts_a_spot_interruption_and_leaves_the_checkpoints_alone(session, servers):
    job = Job(session, servers)
    interrupted = job.start("--steps", 7, "--stay", source=source_in(job.prefix))
    assert interrupted.stderr.readline().endswith(f"outlasts a spot interruption, goes to {job.copy}\n")
    wait_for(lambda: [rank["steps"] for rank in job.report(job.copy)["ranks"]] == [7], "the steps in the bucket")
    os.killpg(interrupted.pid, signal.SIGKILL)
    interrupted.communicate()

    assert job.record(5, source=source_in(job.prefix))[-1] == f"See: prof report {job.copy}"
    report = job.report(job.copy)
    assert (report["state"], [attempt["steps"] for attempt in report["attempts"]]) == ("finished", [7, 5])
    assert [list((host.ml / "checkpoints").iterdir()) for host in job.hosts] == [[], []]
    assert job.steps_in_output() == 5
    assert list(job.host.runs.glob("*/*/*/detail-*")), "the output has the detail, as without a copy"


@pytest.mark.parametrize(
    "client, source",
    [
        ("boto3", None),
        pytest.param("boto3", source_in("s3://missing"), marks=long),
        pytest.param("boto3", "s3://runs/pipeline/code/0123/sourcedir.tar.gz", marks=long),
        pytest.param("aws", None, marks=long),
    ],
    ids=["no source", "source that refuses", "source of a pipeline", "aws"],
)
def test_where_the_container_does_not_tell_the_output_path_sagemaker_is_asked(session, servers, client, source):
    job = Job(session, servers, client)
    servers.output_path.write_text(f"{job.prefix}/")
    lines = job.record(5, source=source)
    assert lines[0].endswith(job.copy) and lines[-1] == f"See: prof report {job.copy}"
    assert job.report(job.copy)["ranks"][0]["steps"] == 5


def test_doctor_says_where_the_copy_goes(session, servers):
    job = Job(session, servers)
    host = job.new_host()
    env = {**job.env, "PATH": f"{job.python.parent}:{host.commands}"}
    assert "unknown: the credentials were refused" in session.run(*host.inside(), PROF, "doctor", env=env).stdout
    servers.output_path.write_text(job.prefix)
    assert f"goes to {job.prefix}/{JOB_NAME}/" in session.run(*host.inside(), PROF, "doctor", env=env).stdout


def test_a_remote_function_has_its_output_path_among_its_arguments(session, servers):
    job = Job(session, servers)
    lines = job.record(5, "--s3_base_uri", f"{job.prefix}/{JOB_NAME}")
    assert lines[-1] == f"See: prof report {job.prefix}/{JOB_NAME}/{JOB_NAME}/libprof-runs/{JOB_NAME}"


@pytest.mark.parametrize("source, cause", [(None, "access denied"), (source_in("s3://missing"), "does not exist")])
def test_where_no_copy_can_be_made_one_line_says_what_to_set(session, servers, source, cause):
    job = Job(session, servers)
    warning, _, last = job.record(5, source=source)
    assert is_spot_warning(warning) and cause in warning
    assert last == f"See: prof report /opt/ml/output/data/libprof-runs/{JOB_NAME}"
    assert job.steps_in_output() == 5


def test_short_pythons_around_the_training_do_not_wait_for_the_copy(session, servers):
    job = Job(session, servers)
    host = job.new_host()
    host.configure(hyperparameters={"sagemaker_submit_directory": source_in(job.prefix)})
    script = f"{job.python} -c 1; {job.python} {session.script(JOB)} --steps 5; {job.python} -c 1"
    log = session.run(*host.inside(), "sh", "-c", script, env={**job.env, "PATH": host.commands}).stderr
    assert log.count("outlasts a spot interruption") == 1
    report = job.report(job.copy)
    assert (report["state"], report["ranks"][0]["steps"]) == ("finished", 5)


def test_if_the_bucket_cannot_be_reached_the_run_goes_up_with_the_output(session, servers):
    job = Job(session, servers)
    lines = job.record(5, LIBPROF_DIR=job.prefix, AWS_ENDPOINT_URL="http://127.0.0.1:1", AWS_MAX_ATTEMPTS=1)
    assert "the server cannot be reached. The run goes up with the job's output" in lines[0]
    assert lines[-1] == f"See: prof report /opt/ml/output/data/libprof-runs/{JOB_NAME}"
    assert job.steps_in_output() == 5


@long
@pytest.mark.parametrize("is_named", [True, False])
def test_the_main_recipe_works_on_an_image_with_boto3_and_no_aws(session, servers, is_named):
    job, folder = Job(session, servers), image(session)
    variables = {**job.env, "LIBPROF": "on", **({"LIBPROF_DIR": job.prefix} if is_named else {})}
    servers.output_path.write_text(job.prefix)
    _, lines = finished_log(job.new_host().train(folder, session.script(JOB), variables, steps=20))
    address = f"{job.prefix}/{JOB_NAME}" if is_named else job.copy
    assert lines[-1] == f"See: prof report {address}" and not any("cannot" in line for line in lines)
    report = job.report(address)
    assert (report["state"], report["ranks"][0]["steps"]) == ("finished", 20)


@long
def test_the_log_tells_of_a_hang_while_it_lasts_and_again_at_the_end(session):
    host = Host(session)
    distribution = {"sagemaker_torch_distributed_enabled": True, "sagemaker_mpi_num_of_processes_per_host": 2}
    options = {"fault": "hang", "timeout": 30, **distribution}
    _, (_, *lines) = finished_log(
        host.train(image(session), WORKLOADS / "fsdp.py", {"LIBPROF": "on", **DEFAULT_HANG}, **options), code=1
    )
    assert "seems hung" in lines[0] and "rank 1 is in planted_hang" in lines[0]
    assert lines[1].startswith("HUNG") and "planted_hang" in "".join(lines[1:])
    assert session.report(host.runs)["state"] == "hung"


@pytest.fixture
def cluster(session, hosts):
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
            env = {**s3.env, "PATH": f"{folder}/bin:{session.folder}/system"}
            return json.loads(session.run(*command, preload=False, env=env, code=None).stdout or "null")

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
