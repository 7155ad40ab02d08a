"""Python frames, on every supported CPython."""

import pytest
from harness import PROGRAMS, PYTHON_VERSIONS, calls, line_of, python

every_python = pytest.mark.parametrize("version", PYTHON_VERSIONS)


@every_python
def test_call_counts_are_exact(session, version):
    session.run(python(version), PROGRAMS / "known_calls.py")
    report = session.report()
    assert calls(report, "known_calls.py") | {"<listcomp>": 1} == {
        "<module>": 2,  # the spawned child imports it again
        "<listcomp>": 1,  # inlined from 3.12
        "main": 1,
        "in_thread": 8,
        "in_raw_thread": 1,
        "leaf": 8 * 5000 + 1 + 70 + 300 + 1,
        "three_values": 4,
        "delegates": 4,
        "catches_throw": 3,
        "pauses_twice": 3,
        "raises": 50,
        "in_fork_child": 1,
        "in_spawned_child": 1,
        "at_exit": 1,
    }
    assert (report["state"], report["lost"]) == ("finished", 0)
    assert [rank["rank"] for rank in report["ranks"]] == [0]


def test_a_function_of_short_calls_has_its_line_too(session):
    script = session.script("""
        import time

        def transform():
            size = 20_000
            return sum(range(size))

        deadline = time.thread_time() + 0.6
        while time.thread_time() < deadline: transform()
    """)
    session.run(python("3.12"), script)
    first = session.report()["lines"][0]
    assert (first["function"], first["line"]) == ("transform", line_of(script, "return sum"))


@every_python
def test_time_goes_to_the_line_that_spends_it(session, version):
    script = session.script("""
        import time

        def naps():
            pause = 0.4
            time.sleep(
                pause)

        def spins():
            deadline = time.thread_time() + 0.2
            while time.thread_time() < deadline: sum(range(500))

        def collects():
            import gc
            hoard = [[] for _ in range(200_000)]
            for _ in range(10): gc.collect()

        naps(); spins(); collects()
    """)
    session.run(python(version), script)
    report = session.report()
    lines = {(line["function"], line["line"]): line for line in report["lines"]}
    nap, spin = lines["naps", line_of(script, "time.sleep")], lines["spins", line_of(script, "while time")]
    assert nap["asleep_ms"] >= 390
    assert spin["work_ms"] >= 190 and spin["asleep_ms"] < spin["work_ms"] / 2
    assert lines["collects", line_of(script, "gc.collect")]["work_ms"] > 0
    assert calls(report)["garbage collection"] >= 10


def test_recursion_counts_once_in_a_total_and_self_times_add_up(session):
    session.python("""
        import time
        def descend(depth):
            time.sleep(0.02)
            if depth: descend(depth - 1)
        def outer(): descend(4)
        outer()
    """)
    functions = {function["name"]: function for function in session.report()["functions"]}
    descend, outer = functions["descend"], functions["outer"]
    assert descend["calls"] == 5 and descend["self_ms"] >= 100
    assert descend["total_ms"] == pytest.approx(descend["self_ms"])
    assert outer["total_ms"] == pytest.approx(outer["self_ms"] + descend["total_ms"])


def test_recorded_time_agrees_with_the_system_clock(session):
    done = session.python("""
        import time
        def inner(): time.sleep(0.3)
        def outer():
            before = time.monotonic(); inner(); return time.monotonic() - before
        print(outer() * 1000)
    """)
    totals = {function["name"]: function["total_ms"] for function in session.report()["functions"]}
    measured = float(done.stdout)
    assert 299.9 <= totals["inner"] <= measured + 0.1 and measured - 0.1 <= totals["outer"]


def test_code_made_at_run_time_keeps_its_own_name(session):
    session.python("""
        for i in range(300):
            space = {}
            exec(compile(f"def made_{i}(): pass", "generated.py", "exec"), space)
            for _ in range(i % 3 + 1): space[f"made_{i}"]()
    """)
    counts = calls(session.report(), "generated.py")
    assert counts == {"<module>": 300, **{f"made_{i}": i % 3 + 1 for i in range(300)}}
