"""Reading whole jobs: many hosts, ranks that were attached to, several attempts, and what recording them cost."""

import contextlib
import fcntl
import json
import os
import shutil
import sqlite3
import sys

import pytest
from generated import generate
from harness import PROF, calls

SCREEN_LINES = 40


def report_and_peak(session, *arguments):
    """The output, and the peak memory in MiB. A small program starts it, since a child inherits its parent's peak."""
    measured = session.folder / "peak"
    time = shutil.which("time", path=os.defpath) or pytest.skip("needs GNU time")
    done = session.run(time, "-o", measured, "-f", "%M", PROF, "report", *arguments, preload=False)
    return done.stdout, int(measured.read_text()) / 1024


@pytest.mark.parametrize("steps", [20, pytest.param(1000, marks=pytest.mark.long)])
def test_the_straggler_among_1024_ranks_is_found_on_one_screen(session, steps):
    since = steps // 2
    run = generate(session.folder / "run", ranks=1024, steps=steps, gpu=True, straggler=701, straggler_since=since)
    text, peak_mib = report_and_peak(session, run)
    assert f"SLOW since step {since}" in text and "Rank 701" in text and "asleep in read_shard (data.py:27)" in text
    assert len(text.splitlines()) <= SCREEN_LINES
    assert peak_mib <= 512


@pytest.mark.parametrize("gpu", [False, True])
def test_the_straggler_in_a_condensed_run_is_found_at_its_step(session, gpu):
    job = {"ranks": 4, "per_host": 2, "steps": 20_000, "straggler": 3, "straggler_since": 12_347}
    run = generate(session.folder / "run", condensed=True, summary_mib=1, jobs=2, gpu=gpu, **job)
    assert len(list(run.glob("*/001/condensed-*"))) == 2
    report = session.report(run)
    first = report["findings"][0]
    assert (first["kind"], first["rank"], first["since_step"], first["line"]) == ("straggler", 3, 12_347, 27)
    assert first["evidence"]["waiting_ranks"] == [0, 1, 2]
    assert [rank["steps"] for rank in report["ranks"]] == [20_000] * 4
    assert report["damaged_frames"] == 0


def condensed(session, name, **options):
    return generate(session.folder / name, condensed=True, gpu=True, **options)


def test_memory_does_not_grow_with_the_steps(session):
    runs = [condensed(session, str(steps), ranks=1, steps=steps) for steps in (100_000, 10_000_000)]
    (_, short), (text, long) = (report_and_peak(session, run) for run in runs)
    assert "10,000,000 steps" in text and long < max(1.5 * short, 40)


@pytest.mark.long
@pytest.mark.parametrize("ranks", [72, 1024])
def test_the_straggler_in_a_million_steps_is_named_by_every_view_on_any_number_of_cores(session, ranks):
    run = condensed(session, "run", ranks=ranks, steps=1_000_000, straggler=41, straggler_since=600_001, jobs=2)
    text, peak_mib = report_and_peak(session, run, "--json", "--html", "page.html")
    report = json.loads(text)
    finding = report["findings"][0]
    assert (finding["rank"], finding["since_step"], finding["function"]) == (41, 600_001, "read_shard")
    assert calls(report)["read_shard"] == ranks * 1_000_000
    assert {rank["steps"] for rank in report["ranks"]} == {1_000_000} and peak_mib < 512
    assert "SLOW since step 600001" in (session.folder / "page.html").read_text()
    assert "SLOW since step 600001" in session.prof("top", run).stdout
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    alone = json.loads(session.run(*one_core, PROF, "report", "--json", run, preload=False).stdout)
    assert alone == report


def test_a_host_that_is_named_twice_counts_once(session):
    run = generate(session.folder / "run", ranks=4, per_host=2, steps=20)
    once, twice = session.report(run), session.report(run, run / "node0001")
    assert (twice["ranks"], twice["functions"], len(twice["attempts"])) == (once["ranks"], once["functions"], 1)


@pytest.mark.long
@pytest.mark.parametrize("options", [{}, {"no_sequence": True, "per_host": 4}])
def test_long_attached_ranks_agree_with_an_export_on_their_steps(session, options):
    job = {
        "ranks": 4,
        "per_host": 2,
        "steps": 30_000,
        "layers": 2,
        "straggler": 3,
        "straggler_since": 20_001,
        **options,
    }
    run = generate(session.folder / "run", attached=True, detail_mib=3000, **job)
    report = session.report(run)
    (steps,) = {rank["steps"] for rank in report["ranks"]}
    assert (report["findings"][0]["rank"], report["findings"][0]["since_step"]) == (3, 20_001 - (30_000 - steps))
    session.prof("export", run, "--format", "sqlite", "--steps", "1234:1301", "-o", "run.db")
    with contextlib.closing(sqlite3.connect(session.folder / "run.db")) as database:
        means = database.execute("SELECT avg(forward_ns) / 1e6 FROM steps GROUP BY rank ORDER BY rank").fetchall()
    ranks = session.report(run, "--steps", "1234:1301")["ranks"]
    assert [rank["phases_ms"]["forward"] for rank in ranks] == pytest.approx([mean for (mean,) in means])


@pytest.mark.parametrize("options", [{"gpu": True}, {"no_sequence": True}])
def test_a_job_reads_the_same_on_one_host_as_on_many(session, options):
    job = {"ranks": 6, "steps": 60, "straggler": 4, "straggler_since": 30, **options}
    one = session.report(generate(session.folder / "one", per_host=6, **job))
    many = session.report(generate(session.folder / "many", per_host=2, skew_ms=3000, **job))
    # Who is last among ranks that come together is a matter of the clocks' error.
    for ours, theirs in zip(one["findings"], many["findings"], strict=True):
        assert ours["evidence"].pop("last_share") == pytest.approx(theirs["evidence"].pop("last_share"), abs=0.05)
    for key in ("findings", "functions", "lines", "ranges", "kernels", "modules"):
        assert one[key] == many[key]
    assert one["findings"][0]["rank"] == 4
    for alone, apart in zip(one["ranks"], many["ranks"], strict=True):
        assert apart["clock_error_us"] < 500
        assert apart["collective_wait_ms"] == pytest.approx(alone["collective_wait_ms"], abs=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"per_host": 2, "skew_ms": 60_000},
        {"per_host": 2, "skew_ms": 60_000, "gpu": True},
        {"no_sequence": True},
        {"no_sequence": True, "per_host": 2, "skew_ms": 300},
    ],
)
def test_attached_ranks_count_steps_from_the_first_that_all_saw_whole(session, options):
    job = {"ranks": 8, "steps": 200, "straggler": 5, "straggler_since": 120, **options}
    whole = generate(session.folder / "whole", **job)
    report = session.report(generate(session.folder / "attached", attached=True, **job))
    (steps,) = {rank["steps"] for rank in report["ranks"]}
    missed = 200 - steps
    assert 10 < missed <= 22
    assert (report["state"], report["attached"]) == ("finished", True)
    (finding,) = [finding for finding in report["findings"] if finding["kind"] != "input"]
    assert (finding["rank"], finding["since_step"], finding["function"]) == (5, 120 - missed, "read_shard")
    assert {(rank["warmup_steps"], rank["startup_ms"]) for rank in report["ranks"]} == {(0, 0)}
    assert all(rank["gpu"]["unfinished"] == [] for rank in report["ranks"])

    # The same job, recorded from its start, has the same steps under later numbers.
    ours = session.report("attached", "--steps", "0:3")["ranks"]
    theirs = session.report(whole, "--steps", f"{missed}:{missed + 3}")["ranks"]
    for a, b in zip(ours, theirs, strict=True):
        assert a["gpu"]["kernels"] == b["gpu"]["kernels"]
        assert a["phases_ms"] == pytest.approx(b["phases_ms"], abs=0.002)
        assert a["collective_wait_ms"] == pytest.approx(b["collective_wait_ms"], abs=0.5)


def test_a_fault_older_than_the_recording_has_no_first_step(session):
    run = generate(session.folder / "run", ranks=4, steps=100, attached=True, straggler=1)
    finding = session.report(run)["findings"][0]
    assert (finding["kind"], finding["rank"], "since_step" in finding) == ("straggler", 1, False)
    text = session.prof("report", run).stdout
    assert "detached" in text.splitlines()[0] and "start-up" not in text


def test_the_report_states_the_profilers_own_cost(session):
    session.python("def leaf(): pass\nfor _ in range(300_000): leaf()")
    cost = json.loads(session.prof("report", "--json").stdout)["profiler"]
    assert cost["estimated_hooks_cpu_ms"] > 600_000 * 10e-6
    assert cost["sender_cpu_ms"] > 0 and cost["collector_cpu_ms"] > 0 and cost["cpu_percent"] > 0
    assert 1 << 15 < cost["process_peak_memory_bytes"] < 16 << 20 and cost["collector_peak_memory_bytes"] > 1 << 20
    stored = sum(path.stat().st_size for path in session.runs.rglob("*.zst"))
    assert cost["disk_bytes"] == pytest.approx(stored, rel=0.05)
    text = session.prof("report").stdout
    assert "(estimated), sender" in text and "in a collector" in text and "on disk" in text


def test_pythons_around_the_training_are_no_attempts(session):
    env = {"LIBPROF_RUN": "job", "LIBPROF_STEP": "step"}
    script = session.script("import sys\ndef step(): pass\nfor _ in range(int(sys.argv[1])): step()")
    for part, words in enumerate([("-c", "1"), (script, 5), ("-c", "1"), (script, 7), ("-c", "1")], 1):
        session.run(sys.executable, *words, env=env)
        # The collector holds this lock until it has closed its part.
        folder = os.open(*session.runs.glob(f"job/*/{part:03}"), os.O_RDONLY)
        fcntl.flock(folder, fcntl.LOCK_SH)
        os.close(folder)
    report = session.report()
    assert [attempt["steps"] for attempt in report["attempts"]] == [5, 7]
    assert (report["script"], [rank["steps"] for rank in report["ranks"]]) == ("job.py", [7])


@pytest.mark.parametrize("since", [37, 50, 61])
def test_a_line_that_became_slow_costs_what_the_verdict_says(session, since):
    report = session.report(generate(session.folder / "run", ranks=4, steps=100, straggler=1, straggler_since=since))
    finding, line = report["findings"][0], report["lines"][0]
    assert finding["function"] == line["function"] == "read_shard"
    assert line["work_ms"] == pytest.approx(finding["cost_ms"], rel=0.05)
