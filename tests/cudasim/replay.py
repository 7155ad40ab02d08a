"""Replays the GPU side of a torch.profiler trace through the simulator, in real time.

Each call that led to GPU work is made again through the same API, and yields the trace's own records. The GPU's
timeline is shifted as a whole, to run `--lead` behind the host's, so that every record follows its launch even when
this program falls behind for a moment.
"""

import argparse
import collections
import decimal
import gzip
import json
import re
import sys
import time

from cudasim import VERSIONS, Cuda, Description, Graph, launch_functions

KERNEL, COPY, PEER_COPY, MEMSET = 10, 1, 22, 2
KINDS = {"kernel": KERNEL, "gpu_memcpy": COPY, "memcpy": COPY, "gpu_memset": MEMSET, "memset": MEMSET}
CALL_CATEGORIES = ("cuda_runtime", "cuda_driver", "runtime")
DIRECTIONS = {"HtoD": 1, "DtoH": 2, "DtoD": 8, "HtoH": 9, "PtoP": 10}
MEMORY_KINDS = {"Pageable": 1, "Pinned": 2, "Device": 3, "Array": 4, "Managed": 5}

# `api` is None for work whose launch is not in the trace.
Call = collections.namedtuple("Call", "time api work")


def nanoseconds(microseconds):
    return int(microseconds * 1000)


def read_calls(path):
    """The calls that led to GPU work, in order, each with the events of that work."""
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rb") as file:
        # A float cannot hold a date in microseconds to the nanosecond.
        events = json.loads(file.read().decode("utf-8-sig", "replace"), parse_float=decimal.Decimal)["traceEvents"]
    launches, work = {}, collections.defaultdict(list)
    for event in events:
        category = event.get("cat", "").lower()
        if event.get("ph") != "X":
            continue
        if category in KINDS:
            work[event["args"].get("correlation")].append(event)
        elif category in CALL_CATEGORIES:
            launches.setdefault(event["args"].get("correlation"), event)
    calls = []
    for correlation, group in work.items():
        launch = launches.get(correlation) if correlation else None
        first = min(event["ts"] for event in [*group, *([launch] if launch else [])])
        calls.append(Call(nanoseconds(first), launch and launch["name"], group))
    return sorted(calls, key=lambda call: call.time)


def describe(cuda, event, graph):
    arguments, start = event["args"], nanoseconds(event["ts"])
    record = Description(
        kind=KINDS[event["cat"].lower()],
        device=arguments["device"],
        stream=arguments["stream"],
        start=start,
        end=start + nanoseconds(event["dur"]),
        bytes=arguments.get("bytes", 0),
        graph=graph,
    )
    if record.kind == KERNEL:
        record.name = cuda.lasting_name(event["name"])
        record.grid[:] = arguments.get("grid", (1, 1, 1))
        record.block[:] = arguments.get("block", (1, 1, 1))
        record.registers = arguments.get("registers per thread", 0)
        record.shared_bytes = arguments.get("shared memory", 0)
        return record
    words = re.findall(r"\w+", event["name"])  # "Memcpy HtoD (Pinned -> Device)" or "Memset (Device)"
    record.target_memory = MEMORY_KINDS.get(words[-1], 0)
    if record.kind == COPY:
        record.operation = DIRECTIONS.get(words[1], 0)
        record.source_memory = MEMORY_KINDS.get(words[-2], 0)
        if words[1] == "PtoP":
            record.kind, record.target_device = PEER_COPY, arguments.get("toDevice", 0)
    return record


def make_call(cuda, call, script, stream):
    first = script[0]
    if call.api is None:
        cuda.run_unlaunched(script)
        return
    cuda.script_next_call(script)
    if "GraphLaunch" in call.api:
        cuda.launch_graph(Graph(), stream, api=call.api)
    elif first.kind == KERNEL:
        api = call.api if call.api in launch_functions(cuda.version) else "cudaLaunchKernel"
        cuda.launch(call.work[0]["name"], stream=stream, api=api, grid=first.grid[0], block=first.block[0])
    elif first.kind == MEMSET:
        cuda.memset(first.bytes, stream=stream)
    else:
        direction = {DIRECTIONS["HtoD"]: "HtoD", DIRECTIONS["DtoH"]: "DtoH"}.get(first.operation, "DtoD")
        pinned = MEMORY_KINDS["Pinned"] in (first.source_memory, first.target_memory)
        cuda.copy(direction, first.bytes, stream=stream, pinned=pinned)


def sleep_until(moment):
    left = moment - time.monotonic_ns()
    if left > 0:
        time.sleep(left / 1e9)


def replay(cuda, calls, lead):
    scripts = []
    for call in calls:
        graph = int("GraphLaunch" in (call.api or ""))
        scripts.append((Description * len(call.work))(*(describe(cuda, event, graph) for event in call.work)))
    streams = {number: cuda.stream(number) for number in {script[0].stream for script in scripts}}

    shift, last_end = time.monotonic_ns() - calls[0].time, 0
    for call, script in zip(calls, scripts):
        for record in script:
            record.start += shift + lead
            record.end += shift + lead
            last_end = max(last_end, record.end)
        sleep_until(call.time + shift)
        make_call(cuda, call, script, streams[script[0].stream])
        if time.monotonic_ns() > min(record.start for record in script):
            sys.exit("replay: fell behind the trace; give a longer --lead")
    sleep_until(last_end + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace")
    parser.add_argument("--version", choices=VERSIONS, default="13")
    parser.add_argument("--lead", type=float, default=1.0, metavar="SECONDS")
    options = parser.parse_args()
    calls = read_calls(options.trace)
    if not calls:
        sys.exit(f"replay: {options.trace} has no GPU work")
    replay(Cuda(options.version).init(), calls, int(options.lead * 1e9))
    kernels = sum(event["cat"].lower() == "kernel" for call in calls for event in call.work)
    print(f"replayed {kernels} kernels")


if __name__ == "__main__":
    main()
