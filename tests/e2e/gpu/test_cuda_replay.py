"""Traces from real GPUs, replayed through the preload, against the figures that other tools published for them."""

import csv
import decimal
import gzip
import json
import math
import re
import sys

import pytest
from gpu_jobs import SIMULATOR, Run, simulator_folder
from harness import SHARED
from pytest import approx

TRACES = SHARED / "traces"
QUICK = {"Falconsai_nsfw_image_detection__1016002", "Qwen_Qwen1.5-0.5B-Chat__1016005", "nccl_data", "eager_trace"}
COMMUNICATES = re.compile("nccl|multimem_all_reduce", re.IGNORECASE)
GPU_CATEGORIES = {"kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"}


def traces():
    found = sorted(TRACES.glob("*/*.json.gz"))
    if not found:
        return [pytest.param(None, marks=pytest.mark.skip(reason="needs the traces in ../shared"))]
    names = [path.name.removesuffix(".json.gz") for path in found]
    return [pytest.param(p, id=n, marks=[] if n in QUICK else [pytest.mark.long]) for p, n in zip(found, names)]


def covered_ms(events):
    total, until = 0, 0
    for start, end in sorted((event["ts"], event["ts"] + event["dur"]) for event in events):
        total += max(0, end - max(start, until))
        until = max(until, end)
    return float(total) / 1000


def span_ms(events):
    return float(max(event["ts"] + event["dur"] for event in events) - min(event["ts"] for event in events)) / 1000


def rounded_inward(events):
    ends = [(math.ceil(event["ts"]), math.floor(event["ts"] + event["dur"])) for event in events]
    return [{"ts": start, "dur": end - start} for start, end in ends]


def close_to(milliseconds):
    return approx(milliseconds, rel=0.001, abs=0.001)


class Trace:
    def __init__(self, path):
        document = json.loads(gzip.decompress(path.read_bytes()).decode(errors="replace"), parse_float=decimal.Decimal)
        events = [{**e, "cat": e.get("cat", "").lower()} for e in document["traceEvents"] if e.get("ph") == "X"]
        self.rank = document.get("distributedInfo", {}).get("rank", 0)
        self.steps = {event["name"] for event in events if event["name"].startswith("ProfilerStep#")}
        self.work = [event for event in events if event["cat"] in GPU_CATEGORIES]
        self.kernels = [event for event in self.work if event["cat"] == "kernel"]
        self.communication = [event for event in self.kernels if COMMUNICATES.search(event["name"])]
        self.computing_kernels = [event for event in self.kernels if not COMMUNICATES.search(event["name"])]
        self.compute = self.computing_kernels + [event for event in self.work if "memset" in event["cat"]]
        calls = [event for event in events if event["cat"] in ("cuda_runtime", "cuda_driver", "runtime")]
        self.launches = {event["args"].get("correlation") for event in calls}

    def launched(self, events):
        return [event for event in events if event["args"].get("correlation") in self.launches]


def check_against_tracelens(gpu, trace, path):
    """TraceLens leaves out work that has no launch, so the share of that work is taken off first."""
    with open(path) as file:
        reference = {row["type"]: float(row["time ms"]) for row in csv.DictReader(file)}
    unlaunched_compute_ms = covered_ms(trace.compute) - covered_ms(trace.launched(trace.compute))
    assert gpu["compute_ms"] - unlaunched_compute_ms == close_to(reference["computation_time"])
    assert gpu["span_ms"] - (span_ms(trace.work) - span_ms(trace.launched(trace.work))) == close_to(
        reference["total_time"]
    )


def check_against_hta(gpu, trace, path):
    """HTA rounds inward, counts no memset as compute, and in a trace of several steps drops work with no launch."""
    figures = json.loads(path.read_text())["include_last_profiler_step=True"]["temporal"]
    reference = next(row for row in figures if row["rank"] == trace.rank)
    kept = trace.launched if len(trace.steps) > 1 else list
    work, compute = (rounded_inward(kept(events)) for events in [trace.work, trace.computing_kernels])
    span = gpu["span_ms"] - (span_ms(trace.work) - span_ms(work))
    busy = gpu["span_ms"] - gpu["idle_ms"] - (covered_ms(trace.work) - covered_ms(work))
    not_compute_ms = covered_ms(trace.compute) - covered_ms(compute)
    assert gpu["compute_ms"] - not_compute_ms == close_to(reference["compute_time(us)"] / 1000)
    assert span == close_to(reference["kernel_time(us)"] / 1000)
    assert span - busy == close_to(reference["idle_time(us)"] / 1000)


@pytest.mark.parametrize("path", traces())
def test_a_replayed_trace_gives_its_reference_figures(session, path):
    libraries = {"CUDASIM_DIR": simulator_folder("13")}
    run = Run(
        session, session.run(sys.executable, SIMULATOR / "replay.py", path, env={**libraries, "LIBPROF_TRACE": "cuda"})
    )
    gpu, trace = run.gpu, Trace(path)
    assert (gpu["status"], gpu["kernels"], run.losses) == ("traced", len(trace.kernels), {})
    assert gpu["span_ms"] == close_to(span_ms(trace.work))
    assert gpu["compute_ms"] == close_to(covered_ms(trace.compute))
    assert gpu["compute_ms"] + gpu["exposed_comm_ms"] == close_to(covered_ms(trace.compute + trace.communication))
    assert gpu["span_ms"] - gpu["idle_ms"] == close_to(covered_ms(trace.work))

    tracelens = path.with_name(path.name.replace(".json.gz", ".gpu_timeline.csv"))
    if tracelens.exists():
        check_against_tracelens(gpu, trace, tracelens)
    if path.with_name("hta_reference.json").exists():
        check_against_hta(gpu, trace, path.with_name("hta_reference.json"))
