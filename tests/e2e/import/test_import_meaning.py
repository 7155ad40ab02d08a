"""prof import: what a trace's events become."""

import json
import random

import pytest
from traces import as_json, assert_is_the_training, by_name, import_trace, on_gpu, span, training


def test_frames_modules_and_memory(session):
    def memory(start, device_type, allocated):
        args = {"Device Type": device_type, "Device Id": 0, "Total Allocated": allocated}
        return {**span("cpu_instant_event", "[memory]", start, 0, **args), "ph": "i"}

    report = import_trace(
        session,
        [
            span("user_annotation", "ProfilerStep#1", 0, 100),
            span("python_function", "my (old) code/train.py(7): main", 0, 100),
            span("python_function", "nn.Module: Block_2d_12", 10, 50),
            span("python_function", "transformers/model.py(3): forward", 11, 40),
            span("python_function", "<built-in method mm of type object at 0x7f01>", 12, 10),
            span("python_function", "<built-in method mm of type object at 0x7f02>", 30, 10),
            span("cuda_runtime", "cudaLaunchKernel", 32, 5, correlation=1),
            on_gpu("starts_before_its_launch", 29, 20, 1),
            memory(20, 1, 4096),
            memory(21, 0, 1 << 30),
        ],
    )
    functions, gpu = by_name(report["functions"]), report["ranks"][0]["gpu"]
    assert (functions["main"]["file"], functions["main"]["line"]) == ("my (old) code/train.py", 7)
    assert functions["<built-in method mm of type>"]["calls"] == 2
    assert [line["function"] for line in report["lines"]] == ["main"]
    assert [(row["name"], row["gpu_ms"]) for row in report["modules"]] == [("Block_2d", 0.02)]
    assert (gpu["unattributed"], gpu["phases_ms"]["forward"], gpu["peak_memory_bytes"]) == (0, 0.02, 4096)


def test_without_profiler_steps_the_last_optimizer_ends_a_step(session):
    events = [event for event in training() if not event["name"].startswith("ProfilerStep")]
    events += [span("user_annotation", "Optimizer.step#Adam.step", 1000 * step + 800, 100) for step in range(3)]
    (rank,) = import_trace(session, events)["ranks"]
    assert (rank["steps"], rank["step_ms"]["p50"], rank["phases_ms"]["optimizer"]) == pytest.approx((3, 1, 0.2))


def test_labels_that_cross_steps_keep_their_totals(session):
    labels = [span("user_annotation", "batch", 1000 * step - 200, 990) for step in range(3)]
    report = import_trace(session, training() + labels)
    assert_is_the_training(report)
    batch = by_name(report["ranges"])["batch"]
    assert (batch["calls"], batch["total_ms"]) == (3, pytest.approx(2.97))


def test_overlapping_events_do_not_corrupt_the_stack(session):
    chance = random.Random(2)
    events = [span("python_function", "train.py(1): main", 0, 5000), span("python_function", "a.py(1): late", 4000, 7)]
    for category in ("python_function", "cpu_op", "user_annotation", "cuda_runtime"):
        events += [span(category, category, chance.randrange(1, 2900), chance.randrange(90)) for _ in range(300)]
    events += [span("user_annotation", f"ProfilerStep#{step}", 1000 * step, 1000) for step in range(3)]
    report = import_trace(session, events)
    functions, ranges = by_name(report["functions"]), by_name(report["ranges"])
    assert (report["ranks"][0]["steps"], report["ranks"][0]["step_ms"]["mean"]) == (3, 1)
    assert (functions["main"]["total_ms"], functions["python_function"]["calls"]) == (5, 300)
    assert (session.exported_calls("cpu_op", "run"), ranges["user_annotation"]["calls"]) == (300, 300)
    assert any("shortened" in line for line in report["not_seen"])
    late, unfinished = session.query(
        "SELECT depth, dur FROM slice WHERE name = 'late'", "SELECT name FROM slice WHERE dur < 0", export=["run"]
    )
    assert (late, unfinished) == ([["1", "7000"]], [])


def test_limits_of_depth_and_threads(session):
    deep = [span("python_function", "a.py(1): recurse", depth, 10_000 - 2 * depth) for depth in range(4100)]
    wide = [span("cpu_op", "op", 0, 1, tid=100 + thread) for thread in range(4100)]
    report = import_trace(session, deep + wide)
    assert (report["losses"]["too_deep"], report["losses"]["too_many_threads"], report["lost"]) == (4, 6, 10)
    assert by_name(report["functions"])["recurse"]["calls"] == 4096


def test_past_the_limit_of_names_steps_and_kernels_still_count(session):
    filler = [span("python_function", f"a.py(1): {index:016000}", index - 9000, 1, tid=12) for index in range(2200)]
    (session.folder / "trace.json").write_bytes(as_json(filler + training()))
    session.prof("import", "trace.json", "-o", "run")
    report = json.loads(session.prof("report", "--json", "run").stdout)
    assert (report["ranks"][0]["steps"], report["ranks"][0]["gpu"]["kernels"]) == (3, 9)
    assert report["losses"]["name_table_full"] > 0


def test_inferred_phases_survive_an_export_and_another_import(session):
    first = import_trace(session, training())
    assert {"next_batch", "optimizer_step"} <= set(by_name(first["functions"]))
    session.prof("export", "--format", "kineto", "--all", "-o", "traces", "run")
    session.prof("import", "traces", "-o", "again")
    assert session.report("again")["ranks"][0]["phases_ms"] == pytest.approx(first["ranks"][0]["phases_ms"], abs=0.005)
