"""What recording costs a job, beside other profilers. Each function is one part of `make bench`."""

import collections
import contextlib
import os
import random
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measure import CACHE, ROOT, free_port
from turns import (
    PRELOAD,
    PYTHONS,
    Contestant,
    added,
    all_turns,
    by_clock,
    ratios,
    report_of,
    show,
    started,
    take_turns,
    version_of,
)

SIMULATOR = {"CUDASIM_SHUFFLE": "0"}
IDLE_TOOL = {"CUDA_INJECTION64_PATH": str(ROOT / "build" / "bench" / "idle_tool.so")}
BASICS = {"bare": Contestant(), "control": Contestant(), "libprof": Contestant(env=PRELOAD)}
PEERS = ["VizTracer", "cProfile", "py-spy", "torch", "torch with stacks"]
SHORTEST_DEEP_GAP = 199  # of preload/sources/operators/schedule.h
SUSTAINED = """
import time
def leaf(): pass
deadline = time.monotonic() + 10
while time.monotonic() < deadline:
    for _ in range(100_000): leaf()
"""


def calls():
    """Two processes of one program differ by a few per cent, so each figure comes from fresh ones."""
    idle = {
        "standby": Contestant(env={**PRELOAD, "LIBPROF": "standby"}),
        "detached": Contestant("attach and detach", {**PRELOAD, "LIBPROF": "standby"}),
    }
    for python in PYTHONS:
        medians = collections.defaultdict(list)
        for _ in range(60):
            with started(python, "calls", {**BASICS, **idle, "VizTracer": Contestant("VizTracer")}) as jobs:
                jobs["VizTracer"].turn(25)  # until its buffer has been filled once, it also pays for new pages
                figures = take_turns(jobs, 15, "cpu")
            ours, theirs = added(figures, "libprof"), added(figures, "VizTracer")
            rows = {name: ratios(figures, name) for name in ("control", *idle)}
            rows.update(libprof=ours, VizTracer=theirs, share=[a / b for a, b in zip(ours, theirs)])
            for name, values in rows.items():
                medians[name].append(statistics.median(values))
        print(f"One Python call, {version_of(python)}")
        show("added by libprof", medians["libprof"], " ns")
        show("added by VizTracer", medians["VizTracer"], " ns")
        show("libprof / VizTracer", medians["share"], target=0.45)
        show("a second bare process / bare", medians["control"])
        for name in idle:
            show(f"{name} / bare", medians[name], target=1.02)


def cpu_ns(pid, thread_name=""):
    threads = [task for task in Path(f"/proc/{pid}/task").iterdir() if thread_name in (task / "comm").read_text()]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)


def collector_of(folder):
    for link in Path("/proc").glob("[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith(f"{folder}/"):
                return int(link.parts[2])


def side_costs(job, seconds):
    """While the job works without a pause: the CPU time of our threads, and of profd, as shares of the job's own."""
    pids, collector = [process.pid for process in job.processes], collector_of(job.folder)

    def read():
        ours = sum(cpu_ns(pid, "libprof") for pid in pids)
        return ours, cpu_ns(collector), sum(map(cpu_ns, pids)) - ours

    shares = []
    for _ in range(seconds // 2):
        before, end = read(), time.monotonic() + 2.1  # three of the collector's flushes
        while time.monotonic() < end:
            job.turn()
        ours, collecting, working = (now - then for now, then in zip(read(), before))
        shares.append((ours / working, collecting / working))
    return list(zip(*shares))


def step():
    copies = range(4)
    contestants = {(name, copy): contestant for name, contestant in BASICS.items() for copy in copies}
    with started(PYTHONS[0], "transformer", contestants) as jobs:
        walls, cpus = take_turns(jobs, 150, "wall"), take_turns(jobs, 100, "cpu")
        sender, collector = side_costs(jobs["libprof", 0], seconds=20)

    def pooled(figures):
        return {name: [statistics.median(row) for row in zip(*(figures[name, c] for c in copies))] for name in BASICS}

    print(f"A step of transformer.py, {version_of(PYTHONS[0])}")
    show("time: a second bare process / bare", ratios(pooled(walls), "control"))
    show("time: libprof / bare", ratios(pooled(walls), "libprof"), target=1.03)
    show("CPU: sender / job", sender)
    show("CPU: profd / job", collector)
    beside = [1 + ours + theirs for ours, theirs in zip(sender, collector)]
    together = [ratio * random.choice(beside) for ratio in ratios(pooled(cpus), "libprof")]
    show("CPU: job, sender and profd / bare", together, target=1.06)


def depth():
    """A median would pass over the few deep steps, so the mean is put together from the two kinds of step."""
    copies = range(4)
    kinds = {
        "without": {"LIBPROF_TRACE": "python,cuda,nvtx"},
        "control": {"LIBPROF_TRACE": "python,cuda,nvtx"},
        "light": {},
        "deep": {"LIBPROF_DEEP": "1"},
    }
    contestants = {(kind, copy): Contestant(env={**PRELOAD, **env}) for kind, env in kinds.items() for copy in copies}
    with started(PYTHONS[0], "transformer", contestants) as jobs:
        walls = take_turns(jobs, 200, "wall")
    figures = {kind: [statistics.median(row) for row in zip(*(walls[kind, c] for c in copies))] for kind in kinds}
    light, deep = ratios(figures, "light", "without"), ratios(figures, "deep", "without")
    means = [usual + (slow - usual) / SHORTEST_DEEP_GAP for usual, slow in zip(light, deep)]
    print(f"A step of transformer.py, against libprof without operators and memory, {version_of(PYTHONS[0])}")
    show("a second process without them", ratios(figures, "control", "without"))
    show("an ordinary step", light)
    show("a deep step", deep)
    show(f"the mean, with one deep step in {SHORTEST_DEEP_GAP}", means, target=1.01)


def peers():
    contestants = {**BASICS, **{tool: Contestant(tool, {"KINETO_LOG_LEVEL": "6"}) for tool in PEERS}}
    for workload, rounds in {"calls": 20, "transformer": 60, "fsdp": 40, "simulated_gpu": 60}.items():
        # A build of torch for CUDA cannot share a process with the simulator.
        python = CACHE / "torch-cpu" / "bin" / "python" if workload == "simulated_gpu" else PYTHONS[0]
        with started(python, workload, contestants) as jobs:
            figures = take_turns(jobs, rounds, "wall")
            sender, collector = side_costs(jobs["libprof"], seconds=6)
        print(f"Time against bare: {workload}, {version_of(python)}")
        for name in list(contestants)[1:]:
            show(name, ratios(figures, name))
        show("CPU of libprof's sender and profd / job", [ours + theirs for ours, theirs in zip(sender, collector)])


def outage():
    """Nothing listens at the endpoint, so every upload fails."""
    with tempfile.TemporaryDirectory() as spool:
        env = {
            **PRELOAD,
            "LIBPROF_DIR": "s3://bucket/runs",
            "LIBPROF_SPOOL": spool,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        env.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}", AWS_ACCESS_KEY_ID="-", AWS_SECRET_ACCESS_KEY="-")
        env["PATH"] = f"{CACHE / 's3' / 'bin'}:{os.environ['PATH']}"
        contestants = {"folder": BASICS["libprof"], "control": BASICS["libprof"], "bucket": Contestant(env=env)}
        with started(PYTHONS[0], "transformer", contestants) as jobs:
            collector, end, rounds = collector_of(spool), time.monotonic() + 60, []
            while time.monotonic() < end:
                rounds.append(take_turns(jobs, 1, "wall"))
        os.kill(collector, signal.SIGKILL)
    figures = {name: [each[name][0] for each in rounds] for name in contestants}
    print("A step of transformer.py while S3 is down for a minute, against recording into a folder")
    show("a second process that records into a folder", ratios(figures, "control", "folder"))
    show("recording into the bucket", ratios(figures, "bucket", "folder"))


def launches():
    contestants = {
        "bare": Contestant(workload="calls"),
        "call": Contestant(env=PRELOAD, workload="calls"),
        "idle tool": Contestant(env={**SIMULATOR, **IDLE_TOOL}),
        "control": Contestant(env={**SIMULATOR, **IDLE_TOOL}),
        "launch": Contestant(env={**SIMULATOR, **PRELOAD}),
    }
    medians = collections.defaultdict(list)
    for _ in range(12):
        with started(PYTHONS[0], "launches", contestants) as jobs:
            turns = all_turns(jobs, 10)
        by_thread, by_process = by_clock(turns, "cpu"), by_clock(turns, "process")
        call, launch = added(by_thread, "call"), added(by_process, "launch", "idle tool")
        medians["control"].append(statistics.median(added(by_process, "control", "idle tool")))
        medians["launch"].append(statistics.median(launch))
        medians["calls"].append(statistics.median(launch) / statistics.median(call))
    print("Work for one launch and its kernel record, on the simulator, beyond a tool that does nothing")
    show("control", medians["control"], " ns")
    show("libprof", medians["launch"], " ns")
    show("in Python calls", medians["calls"], target=10)


def sustained():
    for python in PYTHONS:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([python, "-c", SUSTAINED], env={**os.environ, **PRELOAD, "LIBPROF_DIR": folder}, check=True)
            report = report_of(folder)
        events, cost = report["events"], report["profiler"]
        print(f"A loop of empty calls for 10 s, at the default settings, {version_of(python)}")
        print(f"  {events / 1e7:.0f} million events a second, {report['lost']} lost")
        sender_ns, collector_ns = (cost[key] * 1e6 / events for key in ("sender_cpu_ms", "collector_cpu_ms"))
        print(f"  each: {sender_ns:.1f} ns in the sender, {collector_ns:.1f} ns in profd")


def startup():
    for python in PYTHONS:
        figures = {name: [] for name in BASICS}
        with tempfile.TemporaryDirectory() as folder:
            for number in range(100):
                for name in random.sample(list(BASICS), len(BASICS)):
                    env = {**os.environ, **BASICS[name].env, "LIBPROF_DIR": f"{folder}/{number}"}
                    start = time.perf_counter()
                    subprocess.run([python, "-c", "pass"], env=env, check=True)
                    figures[name].append(time.perf_counter() - start)
                    time.sleep(0.005)  # for the collector to go
        print(f"python -c pass, with a fresh collector, {version_of(python)}")
        show("bare", [seconds * 1e3 for seconds in figures["bare"]], " ms")
        show("a second bare process / bare", ratios(figures, "control"))
        show("libprof / bare", ratios(figures, "libprof"), target=1.5)


def memory():
    def resident_mib(job):
        return (
            int(Path(f"/proc/{job.processes[0].pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
        )

    print("Resident memory added to a rank")
    with started(PYTHONS[0], "tiny_steps", BASICS) as jobs:
        for steps, more in ((1000, 1000), (100_000, 99_000)):
            for job in jobs.values():
                job.turn(more)
            bare, control, ours = map(resident_mib, jobs.values())
            verdict = "met" if ours - bare <= 16 else "MISSED"
            figure = f"{ours - bare:.1f} MiB (control {control - bare:.1f})"
            print(f"  {f'after {steps:,} steps':44}{figure:32}at most 16: {verdict}")
