"""Runs gpu-check's jobs, with and without libprof, and keeps all of them within one time limit."""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PASS, FAIL, SEEN, NOT_RUN = "pass", "FAIL", "seen", "not run"
POLL_SECONDS = 0.05

Row = collections.namedtuple("Row", "name verdict detail")


class CheckFailed(Exception):
    pass


def judged(name, holds, detail):
    return Row(name, PASS if holds else FAIL, detail)


class Job:
    """A process in a group of its own, so that it can be ended with whatever it has started."""

    def __init__(self, command, environment, log, deadline, runs):
        self.deadline, self.runs = deadline, runs
        self.output, self.errors = log.with_suffix(".out"), log.with_suffix(".err")
        with self.output.open("w") as output, self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=errors, start_new_session=True
            )

    def results(self):
        lines = self.output.read_text(errors="replace").splitlines()
        objects = (json.loads(line) for line in lines if line.startswith('{"') and line.endswith("}"))
        return {key: value for one in objects for key, value in one.items()}

    def _wait(self, is_ready):
        while True:
            status = self.process.poll()
            if is_ready(status):
                return
            if status is not None:
                last_words = self.errors.read_text(errors="replace").strip().splitlines()[-1:]
                raise CheckFailed(f"{self.errors.name}: exit status {status}: {''.join(last_words)[:200]}")
            if time.monotonic() > self.deadline:
                raise CheckFailed(f"{self.errors.name}: still running at its time limit")
            time.sleep(POLL_SECONDS)

    def wait_for(self, key):
        self._wait(lambda _: key in self.results())

    def finish(self):
        self._wait(lambda status: status == 0)
        return self.results()

    def go_on(self):
        os.write(self.process.stdin.fileno(), b"\n")

    def end(self):
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
        self.process.stdin.close()


class Machine:
    def __init__(self, build, scratch, simulator, seconds):
        self.build, self.scratch, self.simulator = build, scratch, simulator
        self.deadline = time.monotonic() + seconds
        self.witness = build / "gpu" / "witness.so"
        self.logs, self.fixtures = scratch / "logs", scratch / "fixtures"
        self.logs.mkdir()
        self.fixtures.mkdir()
        self.jobs = []
        self.gpus = 0
        ours = ("LIBPROF", "LD_PRELOAD", "SLURM_", "CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH")
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        if simulator:
            self.environment["CUDASIM_DIR"] = str(build / "cudasim" / simulator)

    def seconds_left(self):
        return self.deadline - time.monotonic()

    def spawn(self, name, command, environment=(), limit=60, runs=None):
        deadline = min(self.deadline, time.monotonic() + limit)
        log = self.logs / f"{len(self.jobs):02}-{name}"
        self.jobs.append(Job(list(map(str, command)), {**self.environment, **dict(environment)}, log, deadline, runs))
        return self.jobs[-1]

    def command(self, job, *arguments):
        simulator = ["--simulator", self.simulator] if self.simulator else []
        return [sys.executable, HERE / "jobs.py", job, "--witness", self.witness, *simulator, *arguments]

    def run(self, job, *arguments):
        """The results of one of jobs.py's jobs, without libprof."""
        return self.spawn(job, self.command(job, *arguments)).finish()

    def new_runs(self):
        return self.scratch / f"runs-{len(self.jobs)}"

    def preloaded(self, name, command, environment=(), limit=60, runs=None):
        runs = runs or self.new_runs()
        variables = {"LD_PRELOAD": str(self.build / "libprof.so"), "LIBPROF_DIR": str(runs), **dict(environment)}
        return self.spawn(name, command, variables, limit, runs)

    def profile(self, job, *arguments, **options):
        """The results of one of jobs.py's jobs under libprof, and libprof's report."""
        started = self.preloaded(job, self.command(job, *arguments), **options)
        return started.finish(), self.report(started)

    def prof(self, *arguments, environment=()):
        job = self.spawn(f"prof-{str(arguments[0]).strip('-')}", [self.build / "prof", *arguments], environment)
        job.finish()
        return job.output.read_text(errors="replace")

    def report(self, job, *options):
        return json.loads(self.prof("report", job.runs, "--json", "--top", "0", *options))

    def end_jobs(self):
        for job in self.jobs:
            if not job.process.stdin.closed:
                job.end()
