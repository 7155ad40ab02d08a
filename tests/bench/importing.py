"""`prof import` and `prof report` beside HTA's load and temporal breakdown. usage: importing.py [MB of each trace]

The eight traces are those of shared/traces/param-dlrm-8rank, with their one step repeated up to the size, 100 MB unless
given. Both tools read the same plain JSON files from the page cache, and may use every core. HTA's time leaves out
the start of Python and its imports. Memory is the peak of the largest process, so HTA's workers are not added up.
"""

import gzip
import json
import re
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import CACHE, PROF, ROOT, measure

SAMPLES = ROOT.parent / "shared" / "traces" / "param-dlrm-8rank"
STEP_US, IDS_PER_STEP, ROUNDS = 20_000, 100_000, 3
NUMBERED = re.compile(r'("ts": |"correlation": |"External id": |"id": |ProfilerStep#)(\d+)')
HTA = """
import json, sys, time
from hta.trace_analysis import TraceAnalysis
started = time.monotonic()
breakdown = TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)
print(json.dumps([time.monotonic() - started, list(breakdown.sort_values("rank")["compute_time(us)"])]))
"""


def tile(sample, folder, size):
    """Keeps Kineto's own layout of the text. Returns the number of steps."""
    head, rest = gzip.decompress(sample.read_bytes()).decode().split('"traceEvents": [')
    events, tail = rest.rsplit("]", 1)
    *pieces, last = NUMBERED.split(events.rstrip())
    strides = {'"ts": ': STEP_US, "ProfilerStep#": 1}
    numbered = [
        (text + key, int(number), strides.get(key, IDS_PER_STEP))
        for text, key, number in zip(pieces[::3], pieces[1::3], pieces[2::3])
    ]
    steps = max(2, round(size / 920_000))
    with open(folder / sample.stem, "w") as out:
        out.write(f'{head}"traceEvents": [')
        for step in range(steps):
            out.write("," * (step > 0) + "".join(f"{text}{n + step * stride}" for text, n, stride in numbered) + last)
        out.write(f"\n  ]{tail}")
    return steps


def run_prof(traces, run, steps):
    shutil.rmtree(run, ignore_errors=True)
    imported = measure(PROF, "import", traces, "-o", run)
    # HTA leaves out the last step.
    reported = measure(PROF, "report", "--json", "--steps", f":{steps - 1}", run)
    reported.seconds += imported.seconds
    reported.cpu_seconds += imported.cpu_seconds
    reported.mebibytes = max(reported.mebibytes, imported.mebibytes)
    return reported


def main():
    size = float(sys.argv[1] if sys.argv[1:] else 100) * 1e6
    with tempfile.TemporaryDirectory() as folder:
        traces, run = Path(folder, "traces"), Path(folder, "run")
        traces.mkdir()
        samples = sorted(SAMPLES.glob("*.json.gz"))
        # In other processes, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor() as pool:
            (steps,) = set(pool.map(tile, samples, [traces] * len(samples), [size] * len(samples)))
        megabytes = sum(path.stat().st_size for path in traces.iterdir()) / 1e6
        rounds = [run_prof(traces, run, steps) for _ in range(ROUNDS)]
        hta = measure(CACHE / "venv" / "bin" / "python", "-c", HTA, traces, env={"PYTHONPATH": str(CACHE / "hta")})

    ours = sorted(rounds, key=lambda cost: cost.seconds)[ROUNDS // 2]
    hta.seconds, hta_compute_us = json.loads(hta.output.splitlines()[-1])
    # HTA leaves out kernels that have no launch in the trace.
    for rank, compute_us in zip(json.loads(ours.output)["ranks"], hta_compute_us, strict=True):
        assert 0.7 < compute_us / 1000 / rank["gpu"]["compute_ms"] < 1.01, "one of the tools has skipped work"
    print(f"{len(samples)} traces, {megabytes:.0f} MB in all, {steps} steps")
    for name, cost in (("prof import and report", ours), ("HTA", hta)):
        print(f"  {name:24}{cost.seconds:8.2f} s{cost.cpu_seconds:8.2f} s of CPU{cost.mebibytes:8.0f} MiB")
    print(f"  HTA / prof: {hta.seconds / ours.seconds:.1f} in time, {hta.mebibytes / ours.mebibytes:.1f} in memory")
    print("  The target is 10 for both.")


if __name__ == "__main__":
    main()
