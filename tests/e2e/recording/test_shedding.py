"""Short and frequent library calls go unrecorded, and all that tells of the job stays."""

import json
import os
import signal
import subprocess

import pytest
from attaching import end, has_called, record, start_loop
from harness import GIL_VERSIONS, calls, line_of, python, wait_for
from unharmed import versions

# One of each hook in every run, and the rest in the long one.
every_python = versions(busy=False)
attachable = versions(of=GIL_VERSIONS)
with_monitoring = pytest.mark.parametrize("version", ["3.12", "3.13", pytest.param("3.15", marks=pytest.mark.long)])

LIBRARY = """
    import contextlib, time

    def helper(action):
        return action() if action else None

    def middle(action):
        return helper(action)

    def entry(action=None):
        return middle(action)

    def naps():
        time.sleep(0.001)

    def slow_entry():
        naps()

    @contextlib.contextmanager
    def context():
        yield

    def values():
        yield 1
        yield 2

    def fails():
        raise KeyError

    def mixed_entry():
        try:
            with context():
                fails()
        except KeyError:
            return sum(values())

    def descend(depth):
        return descend(depth - 1) if depth else 0

    def deep_entry(depth):
        return descend(depth)
"""
WARM = "import os, sys, time\nimport library\nfor _ in range(5000): library.entry()\n"


@pytest.fixture
def env(session):
    (session.folder / "site-packages").mkdir()
    session.script(LIBRARY, "site-packages/library.py")
    return {"PYTHONPATH": session.folder / "site-packages"}


def job(session, *lines):
    return session.script(WARM + "\n".join(lines) + "\n")


def lower_bounds(report):
    return {each["name"] for each in report["functions"] if each.get("calls_are_lower_bound")}


@every_python
def test_only_short_calls_within_a_library_are_shed(session, env, version):
    script = job(
        session,
        "def mine(): pass",
        "for _ in range(5000): mine(); library.mixed_entry()",
        "for _ in range(100): library.slow_entry()",
    )
    session.run(python(version), script, env=env)
    report = session.report()
    counts = calls(report, "library.py")
    assert calls(report, "job.py") == {"<module>": 1, "mine": 5000}
    assert [counts[name] for name in ("entry", "mixed_entry", "slow_entry", "naps")] == [5000, 5000, 100, 100]
    assert counts["values"] == 3 * 5000  # the user's code might yet take it for its loader
    assert all(32 <= counts[name] < 2500 for name in ("middle", "helper", "context", "fails"))
    assert lower_bounds(report) & set(counts) == {"middle", "helper", "context", "fails"}
    assert (report["state"], report["lost"]) == ("finished", 0)


@pytest.mark.parametrize("spelling", ["all", " ALL\n"])
def test_detail_all_records_every_call(session, env, spelling):
    session.run(python("3.13"), job(session), env={**env, "LIBPROF_DETAIL": spelling})
    report = session.report()
    assert calls(report, "library.py") == {"<module>": 1, "entry": 5000, "middle": 5000, "helper": 5000}
    assert lower_bounds(report) == set()


def test_a_wrong_detail_is_told(session, env):
    done = session.run(python("3.13"), job(session), env={**env, "LIBPROF_DETAIL": "most"})
    assert "LIBPROF_DETAIL=most is not auto or all" in done.stderr
    assert "helper" in lower_bounds(session.report())


def callers_of(session, function, count):
    session.prof("export", "--format", "folded", "--all", "-o", "stacks.txt")
    lines = (session.folder / "stacks.txt").read_text().splitlines()
    paths = [[frame.split(" ")[0] for frame in line.split(";")] for line in lines]
    return {tuple(path[-1 - count : -1]) for path in paths if path[-1] == function}


@every_python
def test_a_callback_is_counted_exactly_and_keeps_its_callers(session, env, version):
    script = job(session, "def mine(): sum(range(2000))", "for _ in range(300): library.entry(mine)")
    session.run(python(version), script, env=env)
    assert calls(session.report(), "job.py")["mine"] == 300
    assert callers_of(session, "mine", 3) == {("entry", "middle", "helper")}


def frames_of(session):
    (place,) = json.loads(session.prof("stacks", "--json").stdout)["places"]
    return [frame["function"] for frame in place["threads"][0]["frames"]]


@every_python
def test_shed_frames_are_in_the_stack_of_a_hang_and_of_a_kill(session, env, version):
    script = job(session, "print('ready', flush=True)", "library.entry(sys.stdin.buffer.read)")
    running = session.start(python(version), script, env={**env, "LIBPROF_HANG": "1s"}, stdin=subprocess.PIPE)
    running.stdout.readline()
    session.report_when(lambda report: "helper" in lower_bounds(report), "the shedding")
    expected = {"<module>", "entry", "middle", "helper"}
    wait_for(lambda: set(frames_of(session)) == expected, "the shed frames")
    os.killpg(running.pid, signal.SIGKILL)
    running.communicate()
    session.report_when(lambda report: report["state"] != "running", "the end")
    assert set(frames_of(session)) == expected


@every_python
def test_samples_name_a_shed_function_that_turns_slow(session, env, version):
    script = job(
        session,
        "import functools",
        "def step(pause): time.sleep(0.002); library.entry(functools.partial(time.sleep, pause))  # here",
        "for number in range(50): step(0.04 * (number >= 30))",
    )
    session.run(python(version), script, env={**env, "LIBPROF_STEP": "step"})
    report = session.report()
    finding = report["findings"][0]
    assert (finding["line"], finding["library"]["function"]) == (line_of(script, "# here"), "helper")
    assert report["library_places"][0]["function"] == "helper" and "helper" in lower_bounds(report)
    functions = {each["name"]: each for each in report["functions"]}
    assert functions["entry"]["self_ms"] >= 800 > 10 * functions["helper"]["total_ms"]


@every_python
def test_an_import_is_recorded_by_module_and_yours_call_by_call(session, env, version):
    session.script("import time\ndef build(): time.sleep(0.05)\nbuild(); build()", "site-packages/heavy.py")
    session.script("def prepare(): pass\nfor _ in range(100): prepare()", "own.py")
    session.run(python(version), session.script("import heavy, own"), env=env)
    report = session.report()
    (module,) = [each for each in report["functions"] if each["file"].endswith("heavy.py") and each["calls"]]
    assert (module["name"], module["calls"]) == ("<module>", 1) and module["total_ms"] >= 100
    assert calls(report, "own.py") == {"<module>": 1, "prepare": 100}


@every_python
def test_a_shed_function_may_recurse_as_deep_as_without_us(session, env, version):
    depth = 5000 if version in ("3.9", "3.10") else 50_000
    script = job(
        session,
        "sys.setrecursionlimit(100_000)",
        "for _ in range(5000): library.deep_entry(3)",
        f"library.deep_entry({depth})",
        "def after(): pass",
        "after()",
    )
    session.run(python(version), script, env=env)
    report = session.report()
    assert "descend" in lower_bounds(report) and calls(report, "job.py")["after"] == 1


@every_python
def test_a_fork_child_is_right_about_what_its_parent_shed(session, env, version):
    script = job(
        session,
        "def mine(): pass",
        "if not os.fork():",
        "    for _ in range(70): library.entry(mine)",
        "    sys.exit()",
        "os.wait()",
    )
    session.run(python(version), script, env=env)
    report = session.report()
    assert calls(report, "job.py")["mine"] == 70 and calls(report, "library.py")["entry"] == 5070
    assert report["lost"] == 0


@with_monitoring
def test_another_monitoring_tool_hears_all_that_it_would_without_us(session, env, version):
    source = """
        import collections, sys
        import library

        monitoring, heard = sys.monitoring, collections.Counter()
        events = monitoring.events

        def listen(tool, answer, *names):
            monitoring.use_tool_id(tool, "other")
            for name in names:
                def callback(code, *_, name=name):
                    heard[tool, name, code.co_name] += code.co_filename == library.__file__
                    return answer
                monitoring.register_callback(tool, getattr(events, name), callback)
            monitoring.set_events(tool, sum(getattr(events, name) for name in names))

        def work():
            for _ in range(3000): library.entry()

        work()
        listen(1, monitoring.DISABLE, "PY_START", "PY_RETURN", "LINE")
        work()
        monitoring.restart_events()
        work()
        monitoring.set_events(1, 0)
        listen(2, None, "PY_START", "PY_RETURN", "LINE")
        work()
        print(sorted((+heard).items()))
    """
    bare = session.python(source, interpreter=python(version), env=env, preload=False)
    assert "((2, 'PY_START', 'helper'), 3000)" in bare.stdout
    assert session.python(source, interpreter=python(version), env=env).stdout == bare.stdout
    assert "helper" in lower_bounds(session.report())


@pytest.mark.parametrize("way", ["cold", "standby"])
@attachable
def test_an_attach_that_asks_for_all_calls_gets_those_that_an_earlier_one_shed(session, env, version, way):
    source = """
        import select, library
        print("ready", flush=True)
        while not select.select([0], [], [], 0.001)[0]:
            for _ in range(20): library.entry()
    """
    running = start_loop(session, way, python(version), source, **env)
    record(session, running.pid, lambda report: "helper" in lower_bounds(report))
    report = record(session, running.pid, has_called("entry", 200), "--detail", "all")
    counts = calls(report, "library.py")
    assert counts["entry"] > 0 and abs(counts["helper"] - counts["entry"]) <= 1
    end(running)


@every_python
def test_a_wait_is_followed_through_a_librarys_quick_handovers(session, env, version):
    source = """
        import queue, threading
        items = queue.Queue()
        def fill(source):
            for item in source: items.put(item)
        def start(source): threading.Thread(target=fill, args=[source], daemon=True).start()
    """
    session.script(source, "site-packages/prefetch.py")
    script = session.script("""
        import prefetch, time
        def produce():
            for number in range(400):
                if number >= 370: time.sleep(0.04)  # here
                yield number
        def step(): prefetch.items.get(); sum(range(20_000))
        prefetch.start(produce())
        for _ in range(400): step()
    """)
    session.run(python(version), script, env={**env, "LIBPROF_STEP": "step"})
    report = session.report()
    assert calls(report, "/queue.py")["put"] == 400
    assert line_of(script, "# here") in [finding.get("line") for finding in report["findings"]]


@every_python
def test_a_hang_within_an_import_has_its_innermost_frames(session, env, version):
    session.script("import sys\ndef connect(): sys.stdin.buffer.read()\nconnect()", "site-packages/stuck.py")
    running = session.start(python(version), session.script("import stuck"), env=env, stdin=subprocess.PIPE)
    session.report_when(lambda report: calls(report, "stuck.py").get("<module>"), "the import")
    wait_for(lambda: "connect" in frames_of(session), "the hidden frame")
    end(running)


@attachable
def test_an_import_that_was_running_at_an_attach_hides_nothing_after_its_end(session, env, version):
    session.script("print('ready', flush=True)\ninput()", "site-packages/slow.py")
    source = "import library, slow\nfor _ in range(20): library.slow_entry()"
    running = start_loop(session, "standby", python(version), source, **env)
    session.prof("attach", running.pid)
    running.communicate("\n")
    report = session.report_when(lambda report: report["state"] == "finished", "the end")
    assert calls(report, "library.py") == {"slow_entry": 20, "naps": 20}


@with_monitoring
def test_a_function_is_not_shed_while_its_twin_is_open_in_another_thread(session, version):
    source = """
        import threading
        def make():
            names = {}
            exec(compile("def relay(action): return action()", "/site-packages/torch/made.py", "exec"), names)
            return names["relay"]
        relay, entered, lock = make(), threading.Event(), threading.Lock()
        def waits(): entered.set(); lock.acquire()
        def later(): sum(range(5000))
        def work(): relay(waits); later()
        with lock:
            (thread := threading.Thread(target=work)).start()
            entered.wait()
            make()(int)
            for _ in range(2000): relay(int)
        thread.join()
    """
    session.python(source, interpreter=python(version))
    assert callers_of(session, "later", 1) == {("work",)}
