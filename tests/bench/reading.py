"""How the report's time and memory grow with a run. usage: reading.py [RANKS STEPS], 1,024 and 1,000 unless given

The runs come from tests/generator, with a GPU, nine collectives a step and a straggler. Each is set beside one with a
tenth of its ranks and one with a tenth of its steps. Times are the CPU's, and the median of the rounds.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import PROF, ROOT, measure

ROUNDS = 3


def generate(run, ranks, steps):
    options = {"--ranks": ranks, "--steps": steps, "--straggler": ranks * 2 // 3, "--straggler-since": steps // 2}
    words = [str(word) for option in options.items() for word in option]
    return subprocess.Popen([ROOT / "build" / "generate-run", "--gpu", *words, run])


def report(run, ranks, steps):
    cost = measure(PROF, "report", "--json", run)
    finding = json.loads(cost.output)["findings"][0]
    assert (finding["rank"], finding["since_step"], finding["function"]) == (ranks * 2 // 3, steps // 2, "read_shard")
    cost.output = ""
    return cost


def main():
    ranks, steps = map(int, sys.argv[1:] or (1024, 1000))
    sizes = [(ranks, steps), (round(ranks / 10), steps), (ranks, round(steps / 10))]
    with tempfile.TemporaryDirectory() as folder:
        runs = {size: Path(folder, "x".join(map(str, size))) for size in sizes}
        assert not any(process.wait() for process in [generate(run, *size) for size, run in runs.items()])
        rounds = [[report(run, *size) for size, run in runs.items()] for _ in range(ROUNDS)]
    seconds = [statistics.median(cost.cpu_seconds for cost in costs) for costs in zip(*rounds)]
    for size, time, cost in zip(sizes, seconds, rounds[0]):
        print(f"{size[0]:6} ranks{size[1]:7} steps{time:8.2f} s{cost.mebibytes:6.0f} MiB, straggler found")
    print(f"  ten times the ranks: {seconds[0] / seconds[1]:.1f} times the time; steps: {seconds[0] / seconds[2]:.1f}")
    print("  The targets are 12 for both, and 512 MiB.")


if __name__ == "__main__":
    main()
