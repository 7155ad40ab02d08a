"""Holds libprof to a real GPU, and prints one table. docs/gpu-check.md describes the rows."""

import argparse
import ctypes
import shutil
import sys
import tempfile
import time
from pathlib import Path

from machine import FAIL, HERE, NOT_RUN, PASS, CheckFailed, Machine, Row
from questions import QUESTIONS
from trials import TRIALS

# Leaves time to pack the results within 8 minutes.
TIME_LIMIT_SECONDS = 450
CHECKS = {check.__name__: check for check in (*QUESTIONS, *TRIALS)}


def why_no_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver (libcuda.so.1)"
    error = driver.cuInit(0)
    return error and f"the driver found none it can use (cuInit gave error {error})"


def rows_of(name, machine):
    """A check that breaks fails its own row and leaves the others their turn."""
    try:
        if machine.seconds_left() <= 0:
            raise CheckFailed("no time was left")
        yield from CHECKS[name](machine)
    except CheckFailed as error:
        yield Row(name, FAIL, str(error))
    except (LookupError, ValueError) as error:
        yield Row(name, FAIL, f"unexpected output: {error!r}")
    finally:
        machine.end_jobs()


def table(title, rows, seconds):
    width = max(len(row.name) for row in rows)
    counts = [sum(row.verdict == verdict for row in rows) for verdict in (PASS, FAIL, NOT_RUN)]
    lines = [f"{row.name:{width}}  {row.verdict:7}  {row.detail}" for row in rows]
    summary = "{} passed, {} failed, {} not run, in {:.0f} s".format(*counts, seconds)
    return "\n".join([f"gpu-check on {title}", "", *lines, "", summary, ""])


def run_checks(machine, names, out):
    began, rows = time.monotonic(), []
    try:
        device = machine.run("identify")
    except CheckFailed as error:
        sys.exit(
            f"gpu-check: {sys.executable} cannot use the GPU; set PYTHON to one with a CUDA build of torch\n{error}"
        )
    machine.gpus = device["count"]
    for name in names:
        print(f"gpu-check: {name}", file=sys.stderr, flush=True)
        rows += rows_of(name, machine)
    text = table(device["name"], rows, time.monotonic() - began)
    print(text, end="")
    out.mkdir(parents=True, exist_ok=True)
    (out / "table.txt").write_text(text)
    for folder in (machine.fixtures, machine.logs):
        shutil.make_archive(str(out / folder.name), "gztar", folder.parent, folder.name)
    print(f"The table, CUPTI's raw buffers and every job's output are in {out}")
    return all(row.verdict != FAIL for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build")
    parser.add_argument("--out", type=Path, help="default: gpu-check in the build folder")
    parser.add_argument("--simulator", choices=["12.1", "12.8", "13"], help="rehearse against the simulator")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS), metavar="CHECK", help="%(choices)s")
    options = parser.parse_args()
    build = options.build.resolve()

    if not options.simulator and (reason := why_no_gpu()):
        sys.exit(f"gpu-check: no GPU: {reason}. Nothing was checked.")
    for name in ("libprof.so", "profd", "prof", "gpu/witness.so"):
        if not (build / name).exists():
            sys.exit(f"gpu-check: {build / name} is missing. Run make gpu-check-programs where there is a network.")
    scratch = Path(tempfile.mkdtemp(prefix="gpu-check-"))
    machine = Machine(build, scratch, options.simulator, TIME_LIMIT_SECONDS)
    try:
        passed = run_checks(machine, options.only, options.out or build / "gpu-check")
    finally:
        machine.end_jobs()
        # A collector may still be closing its run.
        shutil.rmtree(scratch, ignore_errors=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
