"""libprof's cost beside its peers', in one run. usage: bench.py [calls] [launches] [sustained] [step]

The machine is noisy, so every contestant is a live process, and they take short turns in random order. A figure is the
median over the rounds, with a 95 % bootstrap interval. A second bare process is the control.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "libprof"
WORKER = Path(__file__).with_name("worker.py")
PYTHONS = [path for name in ("venv", "venv-3.12") if (path := CACHE / name / "bin" / "python").exists()]
PRELOAD = {"LD_PRELOAD": str(ROOT / "build" / "libprof.so")}
SIMULATOR = {"PYTHONPATH": str(ROOT / "tests" / "cudasim"), "CUDASIM_SHUFFLE": "0"}
IDLE_TOOL = {"CUDA_INJECTION64_PATH": str(ROOT / "build" / "bench" / "idle_tool.so")}
SUSTAINED = """
import time
def leaf(): pass
deadline = time.monotonic() + 10
while time.monotonic() < deadline:
    for _ in range(100_000): leaf()
"""


def report_of(folder):
    return json.loads(subprocess.check_output([ROOT / "build" / "prof", "report", "--json", folder]))


def take_turns(python, contestants, rounds):
    """Gives each contestant's figure for each round. `contestants` has the arguments and variables of each."""
    with tempfile.TemporaryDirectory() as folder:
        workers = {
            name: subprocess.Popen(
                [python, WORKER, *arguments],
                env={**os.environ, **env, "LIBPROF_DIR": f"{folder}/{name}", "OMP_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                bufsize=1,
            )
            for name, (arguments, env) in contestants.items()
        }
        figures = {name: [] for name in workers}
        for _ in range(rounds + 1):
            for name in random.sample(list(workers), len(workers)):
                workers[name].stdin.write("\n")
                figures[name].append(float(workers[name].stdout.readline()))
        for name, worker in workers.items():
            worker.communicate()
            if "LD_PRELOAD" in contestants[name][1] and (lost := report_of(f"{folder}/{name}")["lost"]):
                sys.exit(f"{name} lost {lost} records, so its figure does not count")
    return {name: values[1:] for name, values in figures.items()}


def estimate(values):
    medians = sorted(statistics.median(random.choices(values, k=len(values))) for _ in range(1000))
    return statistics.median(values), medians[25], medians[974]


def show(title, values, unit="", target=None):
    median, low, high = estimate(values)
    verdict = "" if not target else "met" if high <= target else "MISSED" if low > target else "unresolved"
    digits = 1 if unit else 3
    figure = f"{median:.{digits}f}{unit} ({low:.{digits}f} to {high:.{digits}f})"
    print(f"  {title:44}{figure:32}{f'at most {target}: {verdict}' if target else ''}")


def added(figures, name, baseline="bare"):
    return [value - base for value, base in zip(figures[name], figures[baseline])]


def version_of(python):
    return subprocess.check_output([python, "-V"], text=True).strip()


def calls():
    contestants = {
        "bare": (["calls"], {}),
        "control": (["calls"], {}),
        "libprof": (["calls"], PRELOAD),
        "VizTracer": (["calls", "viztracer"], {}),
        "VizTracer with ignore_c_function": (["calls", "viztracer", "ignore_c_function"], {}),
    }
    for python in PYTHONS:
        figures = take_turns(python, contestants, rounds=200)
        print(f"Time added to one Python call, {version_of(python)}")
        for name in list(contestants)[1:]:
            show(name, added(figures, name), " ns")
        ratios = [ours / theirs for ours, theirs in zip(added(figures, "libprof"), added(figures, "VizTracer"))]
        show("libprof / VizTracer", ratios, target=0.6)


def launches():
    contestants = {
        "bare": (["calls"], {}),
        "call": (["calls"], PRELOAD),
        "idle tool": (["launches"], {**SIMULATOR, **IDLE_TOOL}),
        "control": (["launches"], {**SIMULATOR, **IDLE_TOOL}),
        "launch": (["launches"], {**SIMULATOR, **PRELOAD}),
    }
    figures = take_turns(PYTHONS[0], contestants, rounds=25)
    print("Work for one launch and its kernel record, on the simulator, beyond a tool that does nothing")
    show("control", added(figures, "control", "idle tool"), " ns")
    show("libprof", added(figures, "launch", "idle tool"), " ns")
    call_ns = statistics.median(added(figures, "call"))
    show("in Python calls", [value / call_ns for value in added(figures, "launch", "idle tool")], target=10)


def sustained():
    for python in PYTHONS:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([python, "-c", SUSTAINED], env={**os.environ, **PRELOAD, "LIBPROF_DIR": folder}, check=True)
            report = report_of(folder)
        events, cost = report["events"], report["profiler"]
        print(f"A loop of empty calls for 10 s, at the default settings, {version_of(python)}")
        print(f"  {events / 1e7:.0f} million events a second, {report['lost']} lost")
        sender_ns, collector_ns = (cost[key] * 1e6 / events for key in ("sender_cpu_ms", "collector_cpu_ms"))
        print(f"  each: {sender_ns:.1f} ns in the sender, {collector_ns:.1f} ns in profd, ", end="")
        print(f"{cost['disk_bytes'] / events:.2f} bytes on disk")


def step():
    contestants = {"bare": (["step"], {}), "control": (["step"], {}), "libprof": (["step"], PRELOAD)}
    figures = take_turns(PYTHONS[0], {**contestants, "VizTracer": (["step", "viztracer"], {})}, rounds=200)
    print(f"A step of transformer.py against bare, {version_of(PYTHONS[0])}")
    for name in list(figures)[1:]:
        show(name, [value / base for value, base in zip(figures[name], figures["bare"])])


if __name__ == "__main__":
    for part in (calls, launches, sustained, step):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
