"""prof import: real traces against their reference figures."""

import csv
import gzip
import json
from collections import Counter
from decimal import Decimal

import pytest
from harness import shared
from traces import (
    GPU_CATEGORIES,
    GPU_FIGURES,
    as_json,
    by_name,
    import_trace,
)

TRACE_SETS = [
    "param-dlrm-8rank",
    "hta-ddp-nccl-meta",
    "hta-cudagraph-16rank",
    "hta-small-cases",
    "tracelens-h100",
    "tracelens-b200",
]


def load(path, **options):
    return json.loads(gzip.decompress(path.read_bytes()), **options)


def union_ms(events):
    total, covered_until = 0, 0
    for event in sorted(events, key=lambda event: event["ts"]):
        end = event["ts"] + event["dur"]
        total += max(0, end - max(event["ts"], covered_until))
        covered_until = max(covered_until, end)
    return float(total) / 1000


def communicates(kernel):
    return "nccl" in kernel or "multimem_all_reduce" in kernel


def gpu_work(trace):
    return [event for event in trace["traceEvents"] if event.get("cat") in GPU_CATEGORIES]


@pytest.mark.parametrize("name", TRACE_SETS)
def test_real_traces_give_every_kernel_and_the_figures_by_definition(session, name):
    paths = sorted(shared(f"traces/{name}").glob("*.json.gz"))
    assert paths
    for path in paths:
        trace = load(path, parse_float=Decimal)  # a double cannot hold a date to the nanosecond
        work = gpu_work(trace)
        session.prof("import", path, "-o", path.name)
        report = session.report(path.name)
        (rank,) = report["ranks"]
        compute = union_ms(e for e in work if e["cat"] != "gpu_memcpy" and not communicates(e["name"]))
        with_communication, busy = union_ms(e for e in work if e["cat"] != "gpu_memcpy"), union_ms(work)
        whole = float(max(e["ts"] + e["dur"] for e in work) - min(e["ts"] for e in work)) / 1000
        expected = [compute, with_communication - compute, busy - with_communication, whole - busy, whole]
        assert [rank["gpu"][figure] for figure in GPU_FIGURES] == pytest.approx(expected, rel=1e-3, abs=1e-3), path
        assert rank["gpu"]["kernels"] == sum(event["cat"] == "kernel" for event in work)
        calls = {row["name"]: row["calls"] for row in report["kernels"]}
        assert sum(calls.values()) == len(work)
        assert Counter(e["name"] for e in work if not e["name"].startswith("_Z")).items() <= calls.items()

        events = trace["traceEvents"]
        launches = {e["args"]["correlation"] for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")}
        assert rank["gpu"]["unattributed"] == sum(event["args"]["correlation"] not in launches for event in work)
        steps = [e for e in events if e.get("cat") == "user_annotation" and e["name"].startswith("ProfilerStep#")]
        assert (rank["steps"], rank["rank"]) == (len(steps), trace.get("distributedInfo", {}).get("rank", 0))
        assert report["lost"] == 0


def as_hta_sees_it(trace):
    """HTA rounds times inward and takes a memset for a copy. With several steps it keeps only launched work."""
    events = trace["traceEvents"]
    steps = [e for e in events if e.get("cat") == "user_annotation" and e["name"].startswith("ProfilerStep#")]
    last_end = max(event["ts"] + event["dur"] for event in steps)
    launches = [e for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")]
    launched = {event["args"]["correlation"] for event in launches if event["ts"] <= last_end}
    work = [event for event in gpu_work(trace) if len(steps) == 1 or event["args"]["correlation"] in launched]
    for event in work:
        start, end = -(-event["ts"] // 1), (event["ts"] + event["dur"]) // 1
        event.update(ts=start, dur=max(0, end - start), cat=event["cat"].replace("memset", "memcpy"))
    return as_json(steps + launches + work, distributedInfo=trace["distributedInfo"])


@pytest.mark.parametrize("name", TRACE_SETS[:3])
def test_figures_agree_with_hta(session, name):
    folder = shared(f"traces/{name}")
    (session.folder / "traces").mkdir()
    for path in folder.glob("*.json.gz"):
        (session.folder / "traces" / path.stem).write_bytes(as_hta_sees_it(load(path)))
    session.prof("import", "traces", "-o", "run")
    ranks = session.report("run")["ranks"]
    reference = json.loads((folder / "hta_reference.json").read_text())["include_last_profiler_step=True"]["temporal"]
    assert [rank["rank"] for rank in ranks] == [row["rank"] for row in reference]
    for rank, row in zip(ranks, reference):
        gpu = rank["gpu"]
        ours = [gpu["span_ms"], gpu["compute_ms"], gpu["exposed_comm_ms"] + gpu["exposed_copy_ms"], gpu["idle_ms"]]
        theirs = [row[f"{figure}_time(us)"] / 1000 for figure in ("kernel", "compute", "non_compute", "idle")]
        assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("model", ["Falconsai_nsfw_image_detection__1016002", "Qwen_Qwen1.5-0.5B-Chat__1016005"])
def test_figures_agree_with_tracelens(session, model):
    """TraceLens's published figures leave out GPU work that has no launch."""
    folder = shared("traces/tracelens-h100")
    events = load(folder / f"{model}.json.gz")["traceEvents"]
    launched = {e["args"]["correlation"] for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")}
    kept = [e for e in events if e.get("cat") not in GPU_CATEGORIES or e["args"]["correlation"] in launched]
    report = import_trace(session, json.dumps(kept).encode())
    with open(folder / f"{model}.gpu_timeline.csv") as file:
        theirs = {row["type"]: float(row["time ms"]) for row in csv.DictReader(file)}
    rows = ("computation_time", "exposed_comm_time", "exposed_memcpy_time", "idle_time", "total_time")
    gpu = report["ranks"][0]["gpu"]
    assert [gpu[figure] for figure in GPU_FIGURES] == pytest.approx([theirs[row] for row in rows], rel=1e-3)
    assert gpu["phases_ms"]["forward"] == pytest.approx(theirs["computation_time"], rel=0.01)
    assert by_name(report["modules"])["Linear"]["gpu_ms"] > 0.2 * gpu["compute_ms"]


def test_real_collectives_have_their_sizes_and_the_export_is_clean(session):
    session.prof("import", shared("traces/hta-ddp-nccl-meta/nccl_data.json.gz"), "-o", "run")
    collectives, categories, flows, unfinished = session.query(
        """SELECT extract_arg(arg_set_id, 'debug.collective'), extract_arg(arg_set_id, 'debug.bytes')
           FROM slice WHERE category = 'kernel' AND name GLOB 'nccl*' ORDER BY dur DESC""",
        "SELECT category, count(*) FROM slice GROUP BY 1",
        "SELECT count(*) FROM flow",
        "SELECT name FROM slice WHERE dur < 0 OR name IS NULL",
        export=["run"],
    )
    assert (len(collectives), collectives[0]) == (21, ["all_reduce", str(2_049_000 * 4)])
    expected = {"kernel": "2700", "gpu_memcpy": "960", "gpu_memset": "114", "cuda": "8740", "operator": "14346"}
    assert expected.items() <= dict(categories).items()
    assert (flows, unfinished) == ([["3774"]], [])


def test_traces_of_the_installed_torch(session):
    source = """
        import torch
        from torch.profiler import profile, schedule

        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        loader = torch.utils.data.DataLoader(torch.randn(24, 8), batch_size=4)

        def train(batch):
            model(batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        def record(name, **options):
            with profile(on_trace_ready=lambda done: done.export_chrome_trace(name), **options) as profiler:
                for batch in loader:
                    train(batch)
                    profiler.step()

        record("scheduled.json", with_stack=True, schedule=schedule(wait=1, warmup=1, active=3, repeat=1))
        record("ends_early.json", with_stack=True, schedule=schedule(wait=1, warmup=1, active=9))
        record("unscheduled.json.gz", with_stack=True)
        record("no_stack.json")
    """
    session.python(source, preload=False)
    for name, steps in {
        "scheduled.json": 3,
        "ends_early.json": 4,
        "unscheduled.json.gz": 6,
        "no_stack.json": 6,
    }.items():
        session.prof("import", name, "-o", f"runs/{name}")
        report = session.report(f"runs/{name}")
        (rank,) = report["ranks"]
        assert (rank["steps"], rank["gpu"]["status"]) == (steps, "the trace has no GPU events"), name
        assert all(rank["phases_ms"][phase] > 0 for phase in ("data", "forward", "backward", "optimizer"))
        assert sum(rank["phases_ms"].values()) == pytest.approx(rank["step_ms"]["mean"], abs=1e-4)
        assert sum(row["calls"] for row in report["operators"] if row["name"] == "aten::linear") == 2
        if name != "no_stack.json":
            functions = by_name(report["functions"])
            assert (functions["train"]["calls"], functions["train"]["line"]) == (steps, 8)
            assert functions["Module._call_impl"]["calls"] == 4 * steps
            assert {line["function"] for line in report["lines"]} <= {"train", "record", "<module>", "<lambda>"}
