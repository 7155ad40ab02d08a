"""How long three steps take to export from a run ten times as long. usage: exporting.py [STEPS], 2,000 unless given

The runs come from tests/generator, with 8 ranks, a GPU and all of their detail. The steps are those in the middle.
Times are the CPU's, and the median of interleaved rounds.
"""

import statistics
import subprocess
import sys
import tempfile

from measure import PROF, ROOT, measure

ROUNDS = 15
TARGET = 2


def generate(run, steps):
    options = ["--ranks", "8", "--steps", str(steps), "--gpu", "--detail-mib", "2048"]
    subprocess.run([ROOT / "build" / "generate-run", *options, run], check=True)


def export(run, steps, name):
    selection = f"{steps // 2}:{steps // 2 + 3}"
    command = [PROF, "export", run, "--steps", selection, "--format", name, "-o", f"{run}.{name}"]
    cost = measure("sh", "-c", 'exec "$@" 2>&1', "sh", *command)
    assert cost.output.startswith("Wrote") and "gaps" not in cost.output, cost.output
    return cost.cpu_seconds


def main(steps=2000):
    with tempfile.TemporaryDirectory() as folder:
        runs = {f"{folder}/short": steps, f"{folder}/long": 10 * steps}
        for run, count in runs.items():
            generate(run, count)
        print(f"Exporting 3 steps of 8 ranks, from {steps:,} and from {10 * steps:,} steps")
        for name in ["perfetto", "kineto", "sqlite", "folded"]:
            rounds = [[export(run, count, name) for run, count in runs.items()] for _ in range(ROUNDS)]
            short, long = (statistics.median(times) for times in zip(*rounds))
            verdict = "met" if long / short <= TARGET else "MISSED"
            figures = f"{short * 1000:6.1f} ms {long * 1000:6.1f} ms {long / short:5.2f} times"
            print(f"  {name:10}{figures}   at most {TARGET}: {verdict}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
