"""What the collector holds and writes. usage: footprint.py [RANKS [SECONDS]]

Runs fsdp.py with 8 ranks of 2 workers each for a minute of training, and reads the memory of profd as it goes.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import CACHE, PROF, ROOT, free_port

MIB = 1 << 20


def memory_of(pid, field):
    (line,) = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field)]
    return int(line.split()[1]) * 1024


def report_of(folder):
    done = subprocess.run([PROF, "report", "--json", folder], capture_output=True)
    return json.loads(done.stdout) if done.returncode == 0 else {"ranks": []}


def steps_of(folder):
    return min((rank["steps"] for rank in report_of(folder)["ranks"]), default=0)


@contextlib.contextmanager
def running(*command, env=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen([str(word) for word in command], env={**os.environ, **(env or {})}, **quiet)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def disk_bytes(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*.zst"))


def show(title, figure, target=None, unit=""):
    verdict = f"at most {target}: {'met' if figure <= target else 'MISSED'}" if target else ""
    print(f"  {title:56}{f'{figure:.2f} {unit}':16}{verdict}")


def main(ranks=8, seconds=60):
    with tempfile.TemporaryDirectory() as folder, running(PROF.with_name("profd"), "--socket", f"{folder}/s") as profd:
        while not os.path.exists(f"{folder}/s"):
            time.sleep(0.01)
        runs = f"{folder}/runs"
        env = {"LD_PRELOAD": str(PROF.with_name("libprof.so")), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        env.update(LIBPROF_SOCKET=f"{folder}/s", LIBPROF_DIR=runs, LIBPROF_OVERFLOW="wait")
        launcher = [CACHE / "venv" / "bin" / "torchrun", "--nproc-per-node", ranks, "--master-addr", "127.0.0.1"]
        workload = [ROOT / "tests" / "workloads" / "fsdp.py", "--steps", 1_000_000, "--workers", 2]
        with running(*launcher, "--master-port", free_port(), *workload, env=env) as job:
            while steps_of(runs) < 10:
                assert job.poll() is None, "the job has failed"
                time.sleep(1)
            start_events, start_bytes = report_of(runs)["events"], disk_bytes(runs)
            resident = []
            for _ in range(4):
                time.sleep(seconds / 4)
                resident.append(memory_of(profd.pid, "VmRSS") / MIB)
            peak, report, end_bytes = memory_of(profd.pid, "VmHWM") / MIB, report_of(runs), disk_bytes(runs)
    if report["lost"]:
        sys.exit(f"{report['lost']} records were lost, so the figures do not count")

    workers = sum(rank["workers"] for rank in report["ranks"])
    print(f"fsdp.py, {ranks} ranks and {workers} workers, {report['ranks'][0]['steps']} steps")
    show("profd's peak memory", peak, 128, "MiB")
    print(f"  after each quarter of {seconds} s: {', '.join(f'{mib:.1f}' for mib in resident)} MiB")
    show("the last against the first", resident[-1] / resident[0], 1.05)
    show("disk per event, with start-up and summaries", end_bytes / report["events"], 2, "bytes")
    show("the same, while training", (end_bytes - start_bytes) / (report["events"] - start_events), 2, "bytes")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
