"""Holds libprof to a real GPU, and prints one table. docs/internals/gpu-check.md describes the rows."""

import argparse
import ctypes
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import health_trials
import memory_trials
import model_trials
import questions
import trials
from cases import CASES
from machine import FAIL, HERE, INTERRUPTED, NOT_RUN, PASS, CheckFailed, Machine, Row
from results import Results

# Leaves time to end the last job within 9 minutes.
GPU_SECONDS, REHEARSAL_SECONDS = 525, 3600
# A check that would have less than this is not begun.
SHORTEST_CHECK_SECONDS = 15
MAIN_JOB = "lightning_fsdp_slow_loader"


def by_name(*checks):
    return {check.__name__: check for check in checks}


def as_check(name):
    def check(machine):
        CASES[name].run(machine)
        yield Row(name, PASS, "")

    return check


def cases_on(gpus):
    return {name: as_check(name) for name, case in CASES.items() if case.gpus == gpus}


# These count kernels and time nothing, so they can share the GPU. The longest begin first.
SIDE_BY_SIDE = by_name(
    *(trials.injection, trials.lightning_compile, trials.hang, questions.cupti_exit, trials.lightning_fsdp),
    *(trials.lightning_nvtx, trials.hand_over, questions.cupti_late_start, questions.cupti_injection),
    *(questions.cupti_segments, trials.graphs, trials.fork, trials.exit_order, trials.fallback, trials.nccl),
    *(memory_trials.out_of_memory, memory_trials.fragmentation, memory_trials.memory_growth),
)
# The most valuable come first. The long run takes the time that is left.
ONE_AT_A_TIME = {
    **by_name(questions.launch_queue, questions.cupti_hang, questions.cupti_cost),
    MAIN_JOB: as_check(MAIN_JOB),
    **by_name(trials.comparison),
    **cases_on(gpus=1),
    **by_name(trials.attach, health_trials.health, health_trials.health_xid),
    **model_trials.CHECKS,
    **cases_on(gpus=2),
    **by_name(trials.long_run),
}
CHECKS = SIDE_BY_SIDE | ONE_AT_A_TIME


def why_no_gpu():
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver (libcuda.so.1)"
    error = driver.cuInit(0)
    return error and f"the driver found none it can use (cuInit gave error {error})"


def describe(error):
    if isinstance(error, CheckFailed):
        return str(error)
    if isinstance(error, AssertionError) and str(error):
        return str(error).splitlines()[0][:400]
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{Path(place.filename).name}:{place.lineno}: {place.line}: {error!r}"[:400]


def run_check(name, machine, results):
    """Whatever a check raises fails its own row, and leaves the others their turn."""
    began = time.monotonic()
    try:
        for row in CHECKS[name](machine):
            results.add(row)
    except Exception as error:
        results.add(Row(name, FAIL, describe(error)))
        (machine.logs / "traceback.txt").write_text(traceback.format_exc())
    finally:
        machine.end_jobs()
        (machine.logs / "seconds.txt").write_text(f"{time.monotonic() - began:.1f}\n")
        results.keep_files(name, machine)
        # A collector may still be closing its run.
        shutil.rmtree(machine.scratch, ignore_errors=True)


def identify(build, scratch):
    machine = Machine(build, scratch / "identify", time.monotonic() + 120)
    try:
        return machine.spawn("identify", machine.command("identify"), limit=120).finish()
    except CheckFailed as error:
        advice = "set PYTHON to one with a CUDA build of torch"
        sys.exit(f"gpu-check: {sys.executable} cannot use the GPU; {advice}\n{error}")
    finally:
        machine.end_jobs()


def run_checks(names, build, scratch, out, seconds):
    """Whether all of them had their turn and none failed."""
    began, device = time.monotonic(), identify(build, scratch)
    is_rig = device["name"].startswith("Stand-in")
    deadline = began + (seconds or (REHEARSAL_SECONDS if is_rig else GPU_SECONDS))
    results, left_out = Results(out), []
    results.write(f"gpu-check on {device['name']}{': the rig, not a GPU' if is_rig else ''}\n")

    def take_turn(name):
        if name in CASES and CASES[name].gpus > device["count"]:
            results.add(Row(name, NOT_RUN, f"needs {CASES[name].gpus} GPUs"))
        elif INTERRUPTED.is_set() or deadline - time.monotonic() < SHORTEST_CHECK_SECONDS:
            left_out.append(name)
            results.add(Row(name, NOT_RUN, "no time was left"))
        else:
            run_check(name, Machine(build, scratch / name, deadline, device["count"], is_rig), results)

    lanes = min(8, max(2, len(os.sched_getaffinity(0)) // 2)) if device["is_shared"] else 1
    with ThreadPoolExecutor(lanes) as pool:
        list(pool.map(take_turn, [name for name in SIDE_BY_SIDE if name in names]))
    for name in ONE_AT_A_TIME:
        if name in names:
            take_turn(name)
    results.sum_up(time.monotonic() - began)
    if left_out:
        results.write(f'For the rest: ONLY="{" ".join(left_out)}"')
    print(f"The table, CUPTI's raw buffers and every job's output are in {out}")
    return not left_out and not results.count(FAIL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build")
    parser.add_argument("--out", type=Path, help="default: gpu-check in the build folder")
    parser.add_argument("--seconds", type=float, help=f"the time limit; default: {GPU_SECONDS} on a GPU")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS), metavar="CHECK", help="%(choices)s")
    options = parser.parse_args()
    build = options.build.resolve()

    if reason := why_no_gpu():
        sys.exit(f"gpu-check: no GPU: {reason}. Nothing was checked.")
    for name in ("libprof.so", "profd", "prof", "gpu/witness.so"):
        if not (build / name).exists():
            sys.exit(f"gpu-check: {build / name} is missing. Run make gpu-check-programs where there is a network.")
    # The checks then end their jobs and keep their logs, as at the time limit.
    for interruption in (signal.SIGINT, signal.SIGTERM):
        signal.signal(interruption, lambda *_: INTERRUPTED.set())
    scratch = Path(tempfile.mkdtemp(prefix="gpu-check-"))
    try:
        passed = run_checks(options.only, build, scratch, options.out or build / "gpu-check", options.seconds)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
