"""The kineto, sqlite and folded exports, in the tools that read them and against the report."""

import collections
import contextlib
import gzip
import json
import os
import re
import signal
import sqlite3
import sys

import pytest
from generated import generate
from gpu_jobs import SIMULATOR, simulator_folder
from harness import PROF, PROGRAMS, ROOT, environment, perfetto, shared, wait_for
from pytest import approx

FORMATS = ["perfetto", "kineto", "sqlite", "folded"]
KERNELS = "SELECT name, count(*), sum(duration_ns) / 1e6 FROM kernels GROUP BY 1"
PHASES = ["data", "forward", "backward", "optimizer", "collectives", "gpu_wait", "gc", "other"]


def sql(session, *arguments):
    """Exports a database, and gives a function that runs a query on it."""
    session.prof("export", "--format", "sqlite", "-o", "run.db", *arguments)

    def query(text, *values):
        with contextlib.closing(sqlite3.connect(session.folder / "run.db")) as database:
            return database.execute(text, values).fetchall()

    return query


def stacks(session, *arguments):
    totals = collections.Counter()
    for line in session.prof("export", "--format", "folded", "-o", "-", *arguments).stdout.split("\n")[:-1]:
        stack, weight = line.rsplit(" ", 1)
        totals[tuple(stack.split(";"))] += int(weight)
    return totals


def events(session, *arguments):
    trace = session.prof("export", "--format", "kineto", "-o", "-", *arguments).stdout
    return [event for event in json.loads(trace)["traceEvents"] if event["ph"] == "X"]


def read_with_real_tools(session, *arguments):
    session.prof("export", "--format", "kineto", "-o", "traces", *arguments)
    env = {"PYTHONPATH": environment("hta"), "TORCH_PROFILER_START_METHOD": "fork"}
    seen = json.loads(session.run(sys.executable, PROGRAMS / "read_kineto.py", "traces", env=env, preload=False).stdout)
    return seen["hta"], seen["tensorboard"]


def replay_ranks(session, traces):
    """One parent holds the run open, however far apart the ranks start."""
    parent = """
        import os, subprocess, sys
        replay = [sys.executable, sys.argv[1], "--lead", "4"]
        ranks = [
            subprocess.Popen([*replay, trace], env={**os.environ, "RANK": str(rank), "WORLD_SIZE": "8"})
            for rank, trace in enumerate(sys.argv[2:])
        ]
        sys.exit(any([rank.wait() for rank in ranks]))
    """
    session.python(parent, SIMULATOR / "replay.py", *traces, env={"CUDASIM_DIR": simulator_folder("13")})


@pytest.mark.long
@pytest.mark.parametrize("source", ["replayed", "imported"])
def test_hta_gives_its_reference_figures_and_tensorboard_finds_the_kernels(session, source):
    folder = shared("traces/param-dlrm-8rank")
    traces = sorted(folder.glob("*.json.gz"))
    if source == "replayed":
        replay_ranks(session, traces)
    else:
        session.prof("import", *traces, "-o", session.runs / "imported")
    hta, tensorboard = read_with_real_tools(session)

    reference = json.loads((folder / "hta_reference.json").read_text())["include_last_profiler_step=True"]
    for table, key in [("temporal", "rank"), ("overlap", "rank"), ("kernel_types", "kernel_type")]:
        ours = {row[key]: row for row in hta[table]}
        assert len(ours) == len(reference[table])
        for row in reference[table]:
            figures = {name: approx(value, rel=0.001) for name, value in row.items() if name != key}
            assert ours[row[key]] == {key: row[key], **figures}
    assert min(hta["launches"]) > 250 and hta["idle"]

    for rank, path in enumerate(traces):
        original = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        worker = tensorboard["workers"][f"rank{rank}"]
        assert worker["kernels"] == collections.Counter(e["name"] for e in original if e.get("cat") == "kernel")
        assert "kernel" in worker["views"] and worker["costs"]["Kernel"] > 0 and worker["costs"]["Communication"] > 0
    assert len(tensorboard["communication"]) == 8


def test_the_real_tools_see_the_selected_steps_and_ranks_with_their_modules_and_collectives(session):
    run = generate(session.folder / "run", ranks=4, steps=12, gpu=True)
    selection = [run, "--rank", "1,3", "--steps", "5:8"]
    hta, tensorboard = read_with_real_tools(session, *selection)
    report = session.report(*selection)
    assert hta["steps"] == [5, 6, 7]
    assert [row["rank"] for row in hta["temporal"]] == [1, 3]
    for rank, row in zip(report["ranks"], hta["temporal"]):
        worker = tensorboard["workers"][f"rank{rank['rank']}"]
        assert row["compute_time(us)"] / 1000 == approx(rank["gpu"]["compute_ms"], rel=0.001)
        assert (worker["steps"], sum(worker["kernels"].values())) == (["5", "6", "7"], rank["gpu"]["kernels"])
        assert worker["modules"]
        assert {row[0] for row in tensorboard["communication"][f"rank{rank['rank']}"]["rows"]} >= {"nccl:all_gather"}


@pytest.fixture(params=["generated", "imported"])
def gpu_run(request, session):
    if request.param == "generated":
        return generate(session.folder / "run", ranks=4, per_host=2, steps=30, gpu=True, straggler=2, skew_ms=30)
    session.prof("import", shared("traces/tracelens-h100/Qwen_Qwen1.5-0.5B-Chat__1016005.json.gz"), "-o", "run")
    return session.folder / "run"


def self_ms_by_function(report):
    times = collections.Counter()
    for function in report["functions"]:
        times[function["name"]] += function["self_ms"]
    return times


def test_the_totals_of_the_database_are_the_reports(session, gpu_run):
    report, query = session.report(gpu_run), sql(session, gpu_run)
    assert query("PRAGMA integrity_check") == [("ok",)]

    frames = "FROM slices WHERE category IN ('python', 'cuda', 'gc')"
    assert query(f"SELECT count(*) {frames}") == [(sum(function["calls"] for function in report["functions"]),)]
    by_function = dict(query(f"SELECT name, sum(self_ns) / 1e6 {frames} GROUP BY 1"))
    assert by_function == approx(self_ms_by_function(report), abs=1e-6)

    kernels = {name: (calls, ms) for name, calls, ms in query(KERNELS)}
    assert kernels == {kernel["name"]: (kernel["calls"], approx(kernel["gpu_ms"])) for kernel in report["kernels"]}

    for rank in report["ranks"]:
        number = rank["rank"]
        assert query("SELECT count(*) FROM steps WHERE rank = ?", number) == [(rank["steps"],)]
        assert query("SELECT count(*) FROM kernels WHERE rank = ? AND category = 'kernel'", number) == [
            (rank["gpu"]["kernels"],)
        ]
        if rank["steps"]:
            means = ", ".join(f"avg({column}_ns) / 1e6" for column in ["duration", *PHASES])
            (row,) = query(f"SELECT {means} FROM steps WHERE rank = ? AND NOT is_warmup", number)
            assert row == approx((rank["step_ms"]["mean"], *(rank["phases_ms"][phase] for phase in PHASES)))

    assert query("""SELECT count(*) FROM slices child LEFT JOIN slices parent ON parent.id = child.parent_id
        WHERE child.depth > 0 AND (parent.id IS NULL OR parent.depth != child.depth - 1
            OR child.start_ns < parent.start_ns OR child.end_ns > parent.end_ns)""") == [(0,)]
    assert query("""SELECT count(*) FROM kernels LEFT JOIN slices ON slices.id = launch_id
        WHERE launch_ns IS NOT slices.start_ns""") == [(0,)]


def test_the_totals_of_folded_stacks_are_the_reports(session, gpu_run):
    report = session.report(gpu_run)
    operators = {name for (name,) in sql(session, gpu_run)("SELECT name FROM operators")}
    leaves = collections.Counter()
    for frames, ns in stacks(session, gpu_run).items():
        stack = [frame for frame in frames if frame not in operators]
        is_module = stack[-1].startswith("nn.Module: ")
        leaves["Module._call_impl" if is_module else stack[-1].rsplit(" (", 1)[0]] += ns / 1e6
    expected = {name: ms for name, ms in self_ms_by_function(report).items() if ms}
    assert leaves == approx(expected, abs=1e-6)

    kernels = collections.Counter()
    for stack, ns in stacks(session, gpu_run, "--gpu").items():
        kernels[stack[-1]] += ns / 1e6
    assert kernels == approx({kernel["name"]: kernel["gpu_ms"] for kernel in report["kernels"]})


def test_every_format_holds_the_same_selection(session):
    run = generate(session.folder / "run", ranks=4, per_host=2, steps=30, gpu=True, straggler=2, straggler_since=10)
    selection = [run, "--rank", "2", "--steps", "9:12"]
    (rank,) = session.report(*selection)["ranks"]
    query = sql(session, *selection)
    for table in ["steps", "kernels", "collectives"]:
        assert query(f"SELECT DISTINCT rank, step FROM {table} ORDER BY 2") == [(2, 9), (2, 10), (2, 11)]
    assert query("SELECT count(*) FROM kernels WHERE category = 'kernel'") == [(rank["gpu"]["kernels"],)]
    assert query("SELECT step FROM slices WHERE name = 'read_shard' AND duration_ns > 50e6") == [(10,), (11,)]
    assert query("SELECT DISTINCT step FROM collectives WHERE was_last AND step > 9") == [(10,), (11,)]

    ((gpu_ns, wall_ns),) = query(
        "SELECT sum(duration_ns), (SELECT max(end_ns) - min(start_ns) FROM steps) FROM kernels"
    )
    assert sum(stacks(session, *selection, "--gpu").values()) == gpu_ns
    main_thread = [ns for stack, ns in stacks(session, *selection).items() if stack[:2] == ("rank 2", "MainThread")]
    assert sum(main_thread) == approx(wall_ns, rel=1e-4)
    assert sum(event["cat"] == "kernel" for event in events(session, *selection)) == rank["gpu"]["kernels"]


def test_gpu_time_lies_under_the_code_that_launched_it(session):
    source = """
        from cudasim import Cuda
        cuda = Cuda()
        def attend(): cuda.launch("gemm", us=300)
        def project(): cuda.launch("gemm", us=100)
        def waits(): cuda.synchronize()
        attend(); attend(); project(); waits()
    """
    session.python(source, env={"PYTHONPATH": SIMULATOR})
    weights = {(*stack[:3], *stack[-2:]): ns for stack, ns in stacks(session, "--gpu").items()}
    assert weights == {
        ("rank 0", "<module> (job.py:1)", "attend (job.py:3)", "cudaLaunchKernel", "gemm"): 600_000,
        ("rank 0", "<module> (job.py:1)", "project (job.py:4)", "cudaLaunchKernel", "gemm"): 100_000,
    }


def test_hostile_names_stay_text(session):
    names = ['"},{"rank": 7,\\', "'); DROP TABLE slices; --", "two\nlines 5", "a;b", "%s%n\x1b[2J", "é世😀"]
    source = """
        import json, sys, types
        for name in json.loads(sys.argv[1]):
            types.FunctionType((lambda: sum(range(1000))).__code__.replace(co_name=name, co_qualname=name), {})()
    """
    session.python(source, json.dumps(names))
    assert {name for (name,) in sql(session)("SELECT name FROM slices WHERE file GLOB '*job.py'")} >= set(names)
    assert {event["name"].split("): ", 1)[-1] for event in events(session)} >= set(names)
    leaves = {stack[3].rsplit(" (", 1)[0] for stack in stacks(session) if len(stack) == 4 and "job.py" in stack[3]}
    assert leaves == {names[0], "'), DROP TABLE slices, --", "two\\x0alines 5", "a,b", "%s%n\\x1b[2J", names[5]}


def test_a_job_exports_while_it_runs_and_after_it_is_killed(session):
    source = """
        import time
        def one_step(): pass
        def stuck(): time.sleep(1000)
        for _ in range(3): one_step()
        stuck()
    """
    job = session.start(sys.executable, session.script(source), env={"LIBPROF_STEP": "one_step"})
    session.report_when(lambda report: any(f["name"] == "stuck" for f in report["functions"]), "the last call")
    for state in ["running", "killed"]:
        if state == "killed":
            job.send_signal(signal.SIGKILL)
            job.wait()
        query = sql(session)
        assert query("SELECT step FROM steps") == [(0,), (1,), (2,)]
        assert query("SELECT step, depth FROM slices WHERE name = 'stuck'") == [(3, 1)]
        assert any(stack[-1] == "stuck (job.py:3)" for stack in stacks(session))
        unfinished = {event["name"].split("): ")[-1] for event in events(session, "--steps", "3")}
        assert {"ProfilerStep#3", "stuck"} <= unfinished and "one_step" not in unfinished


def peak_kib(session, *arguments):
    """Through a small parent, since a child starts with its parent's peak."""
    measure = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    done = session.run(sys.executable, "-S", "-c", measure, PROF, *arguments, preload=False)
    assert done.stderr.startswith("Wrote")
    return int(done.stdout)


@pytest.mark.long
@pytest.mark.parametrize("name", FORMATS)
def test_memory_does_not_grow_with_what_is_exported(session, name):
    run = generate(session.folder / "run", ranks=1, steps=12000, gpu=True)
    few, many = (peak_kib(session, "export", run, "--format", name, "--steps", s, "-o", name) for s in ("0:3000", "0:"))
    assert many < few + (16 << 10)


@pytest.mark.parametrize("name", FORMATS)
def test_a_failed_write_leaves_the_earlier_file_and_no_draft(session, name):
    run = generate(session.folder / "run", ranks=1, steps=20, gpu=True)
    earlier = session.folder / "out" / "earlier.json"
    earlier.parent.mkdir()
    earlier.write_text("earlier")
    capped = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", PROF, "export", run, "--format", name, "-o", earlier]
    assert f"cannot write {earlier}" in session.run(*capped, preload=False, code=1).stderr
    assert (earlier.read_text(), os.listdir(earlier.parent)) == ("earlier", ["earlier.json"])


def test_an_interrupted_export_leaves_no_draft(session):
    run = generate(session.folder / "run", ranks=2, steps=5)
    folder = session.folder / "traces"
    folder.mkdir()
    os.mkfifo(folder / "rank1.pt.trace.json")  # which nobody reads, so the export waits there
    export = session.start(PROF, "export", run, "--format", "kineto", "-o", folder, preload=False)
    wait_for(lambda: list(folder.glob("rank0*.part")), "the first draft")
    export.terminate()
    assert (export.wait(), os.listdir(folder)) == (-signal.SIGTERM, ["rank1.pt.trace.json"])


def test_paths_as_users_give_them(session):
    run = generate(session.folder / "run", ranks=2, steps=5)

    def export(*arguments, code=0):
        return session.prof("export", run, *arguments, code=code).stderr

    assert "2 files in new/traces/" in export("--format", "Kineto", "-o", "new/traces/")
    assert "also has 1 trace from before" in export("--format", "kineto", "-o", "new/traces", "--rank", "0")
    assert "Give -o a folder" in export("--format", "kineto", "-o", "both.json", code=1)
    export("--format", "kineto", "-o", "one.json.gz", "--rank", "1")
    assert json.loads(gzip.decompress((session.folder / "one.json.gz").read_bytes()))["distributedInfo"]["rank"] == 1

    (session.folder / "link.gz").symlink_to("one.json.gz")
    export("-o", "link.gz")
    assert (session.folder / "link.gz").is_symlink()
    assert perfetto(session.folder / "one.json.gz", "SELECT count(*) FROM slice WHERE category = 'step'") == [[["10"]]]

    export("--format", "sqlite", "-o", "file:a?mode=memory")
    assert (session.folder / "file:a?mode=memory").read_bytes().startswith(b"SQLite format 3")
    assert "a database needs a file" in export("--format", "sqlite", "-o", "-", code=1)
    assert "no GPU work" in export("--format", "folded", "--gpu", "-o", "-", code=1)
    assert "--gpu is for --format folded" in export("--gpu", "-o", "x", code=2)


def test_the_manual_names_every_column_and_its_queries_give_rows(session):
    manual = (ROOT / "docs/reference/export.md").read_text()
    query = sql(session, generate(session.folder / "run", ranks=2, steps=10, gpu=True, straggler=1))
    columns = query("SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c")
    assert [name for (name,) in columns if f"`{name}`" not in manual] == []
    examples = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    assert examples and all(query(example) for example in examples)
