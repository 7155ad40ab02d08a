"""prof import: files as users have them: in every form, damaged, of several ranks, and large."""

import gzip
import json
import random
import signal
import subprocess
import sys

import pytest
from harness import PROF, wait_for
from traces import (
    GPU_CATEGORIES,
    START,
    as_json,
    assert_is_the_training,
    by_name,
    import_trace,
    on_gpu,
    span,
    training,
    training_step,
)


def changed(change):
    events = training()
    for event in events:
        event.update(change(event))
    return events


def in_old_words(event):
    names = {"cpu_op": "Operator", "user_annotation": "Operator", "kernel": "Kernel", "gpu_memcpy": "Memcpy"}
    tid = f"stream {event['args'].pop('stream')}" if event["cat"] in GPU_CATEGORIES else str(event["tid"])
    return {"cat": names.get(event["cat"], "Runtime"), "pid": str(event["pid"]), "tid": tid}


def with_text(addition):
    return as_json(training()).replace(b'"args": {}', b'"args": {' + addition + b"}")


FORMS = {
    "plain": lambda: as_json(training()),
    "gzip under a plain name": lambda: gzip.compress(as_json(training())),
    "gzip in two members": lambda: gzip.compress(as_json(training())[:999]) + gzip.compress(as_json(training())[999:]),
    "bare array": lambda: json.dumps(training()).encode(),
    "shuffled": lambda: as_json(random.Random(1).sample(training(), len(training()))),
    "sorted keys": lambda: json.dumps({"traceEvents": training()}, sort_keys=True).encode(),
    "old categories and string ids": lambda: as_json(changed(in_old_words)),
    "named threads": lambda: as_json(changed(lambda e: {"pid": "host", "tid": {10: "main"}.get(e["tid"], "other")})),
    "times from zero": lambda: as_json(changed(lambda e: {"ts": e["ts"] - START})),
    "fractions and a base": lambda: as_json(
        changed(lambda e: {"ts": e["ts"] - START + 0.125}), baseTimeNanoseconds=START * 1000
    ),
    "times as strings": lambda: as_json(changed(lambda e: {"ts": str(e["ts"]), "dur": f"{e['dur']:e}"})),
    "byte-order mark and CRLF": lambda: b"\xef\xbb\xbf" + as_json(training()).replace(b"\n", b"\r\n"),
    "non-numbers": lambda: with_text(b'"a": NaN, "b": -Infinity, "c": inf, "d": [-nan, null]'),
    "stray commas and no value": lambda: with_text(b'"a": , "b": [1,],'),
    "raw text in strings": lambda: with_text(b'"a": "C:\\users\\x\n\t\xff", "b": "\\\\"'),
    "long arguments": lambda: with_text(b'"a": "' + b'\\u00e9\\"x' * 50_000 + b'"'),
    "keys of events within arguments": lambda: with_text(b'"x": {"name": "y", "ts": 1, "traceEvents": [{}]}'),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_run(session, form):
    report = import_trace(session, FORMS[form]())
    assert_is_the_training(report)
    assert not [line for line in report["not_seen"] if not line.startswith("Python frames")]


def test_standard_input(session):
    (session.folder / "trace.gz").write_bytes(gzip.compress(as_json(training())))
    with open(session.folder / "trace.gz") as file:
        session.prof("import", "-", "-o", "run", stdin=file)
    assert_is_the_training(session.report("run"))


def test_nanoseconds_survive_beside_a_date_and_a_late_base_time(session):
    event = '{"ph":"X","cat":"cpu_op","name":"%s","pid":1,"tid":1,"ts":%s,"dur":%s}'
    events = f"{event % ('a', '1700000000000000.001', '0.003')},{event % ('b', '1700000000000000.005', '1.001')}"
    import_trace(session, f'{{"traceEvents":[{events}]}}'.encode(), "dated")
    relative = events.replace("1700000000000000.", "7.")
    import_trace(session, f'{{"traceEvents":[{relative}],"baseTimeNanoseconds":1699999999999993000}}'.encode(), "based")
    for run in ("dated", "based"):
        report = session.report(run)
        assert report["attempts"][0]["start_time"] == pytest.approx(1.7e9, abs=1)
        assert {row["name"]: row["total_ms"] for row in report["operators"]} == pytest.approx({"a": 3e-6, "b": 1001e-6})


def test_names_may_be_any_bytes(session):
    names = {"gemm_backward": b"caf\xe9 \\u001b[2J", "aten::mm": b"n" * 200_000}
    trace = as_json(training())
    for name, replacement in names.items():
        trace = trace.replace(name.encode(), replacement)
    report = import_trace(session, trace)
    assert by_name(report["kernels"])["caf\ufffd \x1b[2J"]["calls"] == 3
    assert by_name(report["operators"])["n" * 16384]["calls"] == 1
    assert report["losses"]["name_cut"] == 1
    assert "\x1b" not in session.prof("report", "run").stdout


@pytest.mark.parametrize("damage", ["cut", "cut gzip", "garbage"])
def test_what_is_whole_is_kept_and_the_rest_is_owned_up_to(session, damage):
    whole = as_json(training())
    kept = whole[: whole.index(b"ProfilerStep#7") + 5]
    trace = {
        "cut": kept,
        "cut gzip": gzip.compress(kept, compresslevel=0)[:-8],
        "garbage": kept + b'" ? ' + whole[len(kept) :],
    }[damage]
    said = f"is not valid JSON at line {len(kept.splitlines())}" if damage == "garbage" else "is cut short"
    (session.folder / "trace.json").write_bytes(trace)
    assert said in session.prof("import", "trace.json", "-o", "run").stderr
    report = session.report("run")
    assert (report["ranks"][0]["steps"], report["ranks"][0]["gpu"]["kernels"]) == (2, 6)
    assert any(said in line for line in report["not_seen"])


def test_events_that_cannot_be_used_are_counted(session):
    unusable = [
        {**span("cpu_op", "a", 0, 1), "ts": float("nan")},
        span("cpu_op", "b", 0, -1),
        span("cpu_op", "c", 0, 1e300),
        span("xpu_runtime", "d", 0, 1),
        {**on_gpu("untimed", 0, 0, 99), "ts": 0},
    ]
    report = import_trace(session, training() + unusable)
    assert (report["lost"], report["ranks"][0]["gpu"]["span_ms"]) == (1, pytest.approx(2.61))
    said = "\n".join(report["not_seen"])
    assert "3 events left out for lack of a usable time" in said and "1 event left out for being of an unknown" in said


NO_TRACES = {
    "empty": (b"", "no traceEvents"),
    "text": (b"step,loss\n1,0.5\n", "not valid JSON at line 1"),
    "other JSON": (b'{"lr": 0.1}', "no traceEvents"),
    "no events": (b'{"traceEvents": []}', "has no operators"),
    "another tool's trace": (b'[{"ph": "X", "cat": "v8", "name": "gc", "ts": 1, "dur": 1}]', "has no operators"),
    "cut in the header": (b'{"schemaVersion": 1, "devi', "cut short"),
    "damaged gzip": (b"\x1f\x8b\x08" + bytes(7) + b"\xff" * 50, "damaged gzip"),
    "UTF-16": ('{"traceEvents": []}'.encode("utf-16"), "UTF-16"),
    "too deep": (with_text(b'"a": ' + b"[" * 61 + b"]" * 61), "limit of 64"),
}


@pytest.mark.parametrize("kind", NO_TRACES)
def test_what_is_no_trace_is_refused_and_leaves_nothing(session, kind):
    content, reason = NO_TRACES[kind]
    (session.folder / "good.json").write_bytes(with_text(b'"a": ' + b"[" * 60 + b"]" * 60))
    (session.folder / "bad.json").write_bytes(content)
    complaint = session.prof("import", "good.json", "bad.json", "-o", "run", code=1).stderr
    assert complaint.startswith("prof: bad.json ") and reason in complaint
    assert sorted(path.name for path in session.folder.iterdir()) == ["bad.json", "good.json"]


def test_the_run_is_never_overwritten(session):
    (session.folder / "run").mkdir()
    import_trace(session, training())
    (session.folder / "trace.json").write_bytes(as_json(training_step(0)))
    for taken in ("run", "run/", "trace.json"):
        assert "exists already" in session.prof("import", "trace.json", "-o", taken, code=1).stderr
    assert_is_the_training(session.report("run"))


def test_bad_usage(session):
    assert "-o" in session.prof("import", "trace.json", code=2).stderr
    assert "name the traces" in session.prof("import", "-o", "run", code=2).stderr
    assert "No such file" in session.prof("import", "trace.json", "-o", "run", code=1).stderr
    assert "holds no trace" in session.prof("import", ".", "-o", "run", code=1).stderr
    assert not list(session.folder.iterdir())


def test_an_interrupted_import_leaves_nothing(session):
    process = session.start(PROF, "import", "-", "-o", "run", preload=False, stdin=subprocess.PIPE)
    wait_for(lambda: list(session.folder.iterdir()), "the draft of the run")
    process.terminate()
    process.communicate()
    assert (process.returncode, list(session.folder.iterdir())) == (-signal.SIGTERM, [])


def test_a_full_disk_leaves_nothing(session):
    (session.folder / "trace.json").write_bytes(as_json(training()))
    done = session.run("prlimit", "--fsize=100", PROF, "import", "trace.json", "-o", "run", preload=False, code=1)
    assert "cannot write run: File too large" in done.stderr
    assert [path.name for path in session.folder.iterdir()] == ["trace.json"]


def write_rank(session, name, rank=None, pid=10, world_size=3, **header):
    if rank is not None:
        header["distributedInfo"] = {"rank": rank, "world_size": world_size, "pg_config": [{"rank": 9}]}
    (session.folder / name).write_bytes(as_json(changed(lambda event: {"pid": event["pid"] and pid}), **header))


def test_a_folder_of_ranks_on_two_hosts(session):
    for name, rank, host in (("a.json", 2, "two"), ("b.json", 0, "one"), ("c.json", 1, "one")):
        write_rank(session, name, rank, host_name=host)
    (session.folder / "config.json").write_text("{}")
    assert "config.json" in session.prof("import", ".", "-o", "runs/job").stderr
    report = session.report("runs")
    assert [(rank["rank"], rank["host"], rank["steps"]) for rank in report["ranks"]] == [
        (0, "one", 3),
        (1, "one", 3),
        (2, "two", 3),
    ]
    assert len(report["attempts"]) == 1 and len(report["not_seen"]) == 1
    assert "job" in session.prof("ls", "runs").stdout


def test_a_file_of_several_processes_is_owned_up_to(session):
    other = [span("cuda_runtime", "cudaLaunchKernel", 0, 1, pid=20, tid=20, correlation=999)]
    assert any("several processes" in line for line in import_trace(session, training() + other)["not_seen"])


def test_files_with_no_rank_are_numbered_in_order(session):
    write_rank(session, "a.json", pid=30)
    write_rank(session, "b.json", pid=20)
    assert "it is rank 1" in session.prof("import", "a.json", "b.json", "-o", "run").stderr
    assert [(rank["rank"], rank["pid"]) for rank in session.report("run")["ranks"]] == [(0, 30), (1, 20)]


@pytest.mark.parametrize(
    "first, second, reason",
    [
        ({"rank": 1}, {"rank": 1}, "a.json and b.json are both rank 1"),
        ({}, {}, "from the same process"),
        ({}, {"rank": 1}, "b.json gives its rank and a.json does not"),
        ({"rank": 0}, {"rank": 1, "world_size": 8}, "a job of 3 ranks"),
    ],
)
def test_files_that_are_not_one_job_are_refused(session, first, second, reason):
    write_rank(session, "a.json", **first)
    write_rank(session, "b.json", **second)
    assert reason in session.prof("import", "a.json", "b.json", "-o", "run", code=1).stderr
    assert not (session.folder / "run").exists()


MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)"""


def write_long_trace(path, steps):
    """In torch's order: all host events and then all GPU events, far more than a table of launches holds."""
    with open(path, "w") as file:
        file.write('{"traceEvents": [\n')
        for is_gpu in (False, True):
            template = ""
            for event in training_step(0):
                if (event["cat"] in GPU_CATEGORIES) == is_gpu:
                    event["ts"] = f"<<0>>{event['ts'] - START:03}"
                    if "correlation" in event["args"]:
                        event["args"]["correlation"] = f"<<0>>{event['args']['correlation']}"
                    template += json.dumps(event).replace("ProfilerStep#5", "ProfilerStep#<<0>>") + ",\n"
            file.writelines(template.replace("<<0>>", str(step)) for step in range(1, steps + 1))
        file.write('{"ph": "M"}]}')


def import_long_trace(session, steps):
    """Gives the size of the trace and the peak memory of its import, in bytes."""
    path = session.folder / "long.json"
    write_long_trace(path, steps)
    size = path.stat().st_size
    done = session.run(sys.executable, "-c", MEASURE, PROF, "import", path, "-o", "run", preload=False)
    path.unlink()
    (rank,) = json.loads(session.prof("report", "--json", "run").stdout)["ranks"]
    assert (rank["steps"], rank["gpu"]["kernels"], rank["gpu"]["unattributed"]) == (steps, 3 * steps, 0)
    assert (rank["gpu"]["compute_ms"], rank["gpu"]["phases_ms"]["backward"]) == pytest.approx((0.3 * steps, 0.28))
    assert (rank["step_ms"]["mean"], rank["phases_ms"]["backward"]) == pytest.approx((1, 0.3))
    peak, seconds = map(float, done.stdout.split())
    print(f"{size / 1e9:.2f} GB imported in {peak / 2**20:.0f} MiB and {seconds:.0f} s of CPU")
    return size, peak


def test_more_events_than_are_sorted_in_memory(session):
    import_long_trace(session, 35_000)


@pytest.mark.long
def test_a_gigabyte_stays_under_256_mib(session):
    size, peak = import_long_trace(session, 480_000)
    assert size > 1e9 and peak < 256 << 20
