"""The hooks inside the interpreter: start-up, shutdown, exceptions, signals and other tools."""

import signal
import sys

import pytest
from harness import PROGRAMS, PYTHON_VERSIONS, ROOT, SUPPORTED, calls, environment, python
from unharmed import MONITORED, WORK, cases, finished, job, recorded_calls, unharmed, versions

WAIT = {"LIBPROF_OVERFLOW": "wait"}


def test_the_layouts_are_those_of_the_headers(session):
    headers = [environment(f"python{version}") / "include" / f"python{version}" for version in PYTHON_VERSIONS]
    printed = session.run(ROOT / "tests" / "python" / "print-layouts", *headers, preload=False).stdout
    assert printed == (ROOT / "preload" / "sources" / "python" / "layouts.inc").read_text()


@pytest.mark.parametrize("version", PYTHON_VERSIONS)
def test_development_mode(session, version):
    """Python would free an audit hook that we had left in its list, with the wrong allocator."""
    script = job(
        session,
        WORK,
        """
        repeat(3)
        print(sorted(sys.modules), sys.getprofile(), sys.gettrace())
    """,
    )
    unharmed(session, python(version), "-X", "dev", script)
    assert recorded_calls(session)["work"] == 3


@versions("3.12")
@pytest.mark.parametrize("options", ["-I -S", "-X tracemalloc", "-X dev -V", "-X dev --no-such-option"])
def test_other_ways_to_start(session, version, options):
    unharmed(session, python(version), *options.split(), "-c", "print(1)", code=2 if "such" in options else 0)


@pytest.mark.parametrize(
    "version, mode, reason",
    [
        ("3.14t", "standby", "only be recorded from its start"),
        pytest.param("3.8", "on", SUPPORTED, marks=pytest.mark.long),
    ],
)
def test_an_unsupported_python_is_told_why(session, version, mode, reason):
    script = job(
        session,
        WORK,
        """
        import threading
        threading.Thread(target=repeat, args=(100,)).start()
        print(getattr(sys, "_is_gil_enabled", bool)())
    """,
    )
    assert unharmed(session, python(version), "-X", "dev", script, says=[reason], env={"LIBPROF": mode}) == "False\n"


@versions()
def test_shutdown_with_daemon_threads_and_finalizers(session, version):
    script = job(
        session,
        WORK,
        """
        import atexit, threading
        class Late:
            def __del__(self, write=os.write): write(1, b"finalized")
        exec("def spin():\\n while True: (lambda: [[]])()", spinning := {})
        for _ in range(4):
            threading.Thread(target=spinning["spin"], daemon=True).start()
        sys.late = Late()
        atexit.register(repeat, 2)
        sys.exit(3)
    """,
    )
    # On 3.10 a race decides whether such a thread outlives the interpreter, one time in ten.
    for _ in range(30 if version == "3.10" else 1):
        assert unharmed(session, python(version), "-X", "dev", script, code=3, env=WAIT) == "finalized"
    assert recorded_calls(session)["work"] == 2


@versions()
def test_a_probe_in_the_last_collection(session, version):
    """By then the interpreter has no modules, and aborts if asked for them."""
    rules = session.folder / "late.rules"
    rules.write_text("*.py meet collective probe=collective(group,async_op)\n")
    script = job(
        session,
        """
        import os, sys
        def meet(group=None, async_op=False, write=os.write): write(1, b"met ")
        class Late:
            def __del__(self, meet=meet): meet()
        meet()
        sys.late = Late()
        sys.late.itself = sys.late
    """,
    )
    assert unharmed(session, python(version), script, env={"LIBPROF_RULES": rules}) == "met met "


@versions()
def test_subinterpreters(session, version):
    script = job(
        session,
        WORK,
        """
        import threading
        interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
        def visit():
            interpreter = interpreters.create()
            interpreters.run_string(interpreter, "import gc, json, os; gc.collect(); os.write(1, b'1')")
            repeat(5)
            interpreters.destroy(interpreter)
        visit()
        visit()
        __import__("json")
    """,
    )
    assert unharmed(session, python(version), script) == "11"
    assert recorded_calls(session)["work"] == 10


@versions("3.12", of=[version for version in PYTHON_VERSIONS if version != "3.15"], busy=False)
def test_a_host_that_starts_python_twice(session, version):
    """conda-forge's 3.15 comes without a library to embed."""
    home = environment(f"python{version}")
    link = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", f"-lpython{version}"]
    headers = home / "include" / f"python{version}"
    session.run("gcc", "-isystem", headers, PROGRAMS / "python_twice.c", *link, "-o", "twice", preload=False)
    source = "import gc, os\ndef work(): gc.collect()\nwork()\nos.fork() or os._exit(0)\nprint(os.wait()[1])"
    assert unharmed(session, "./twice", source, env={"PYTHONHOME": home}) == "0\n0\n"
    assert calls(finished(session))["work"] >= 1


@versions()
def test_no_code_of_the_job_runs_in_a_hook(session, version):
    """Signal handlers would run there too, and lose what they raise."""
    script = job(
        session,
        """
        import os, sys, threading
        def spy(what): os.write(1, what.encode() + b"\\n")
        class Thread(threading.Thread):
            _name = property(lambda self: spy("name") or "thread", lambda self, name: None)
        class Failure(Exception):
            args = property(lambda self: spy("args"))
            def __getattribute__(self, name): return spy(name) or super().__getattribute__(name)
        def fail(): raise Failure("the reason")
        sys.addaudithook(lambda event, _: event == "object.__getattr__" and spy(event))
        sys.excepthook = lambda *_: None
        thread = Thread()
        thread.start()
        thread.join()
        fail()
    """,
    )
    unharmed(session, python(version), script, code=1)
    assert "Failure: the reason" in session.prof("report").stdout


@versions()
def test_every_interrupt_reaches_the_job(session, version):
    """The loop is all new code and probed functions, so most of the signals arrive inside a hook."""
    script = job(
        session,
        """
        import os, signal, time
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        code = compile("(lambda: 0)()", "<new>", "exec")
        def await_interrupt(turn):
            signal.setitimer(signal.ITIMER_REAL, 0.0003)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                exec(code.replace(co_filename=f"<new {turn}>"))
                os.environ["UNUSED"] = "1"
            time.sleep(1)
            print("lost")
        for turn in range(500):
            try: await_interrupt(turn)
            except KeyboardInterrupt: pass
        print("all caught", flush=True)
        signal.raise_signal(signal.SIGTERM)
    """,
    )
    assert unharmed(session, python(version), script, code=-signal.SIGTERM) == "all caught\n"


@versions()
def test_exceptions_that_are_pending_across_hooks(session, version):
    script = job(
        session,
        """
        import traceback
        class Tidy:
            def __del__(self): exec(compile("pass", "bad \\udcff name", "exec"))
        def generator():
            try: yield
            except KeyError as error: yield repr(error)
        def raising():
            [Tidy(), 1 / 0]
        try: raising()
        except ZeroDivisionError: traceback.print_exc()
        started = generator()
        next(started)
        print(started.throw(KeyError(1)))
        # Its first event has the exception set.
        exec(compile("def unseen(): yield", "other \\udcff name", "exec"))
        try: unseen().throw(OSError(2))
        except OSError as error: print(repr(error), error.__context__)
        raise ValueError("\\udcff") from KeyError()
    """,
    )
    assert unharmed(session, python(version), script, code=1) == "KeyError(1)\nOSError(2) None\n"


@versions()
def test_garbage_collection_at_the_recursion_limit(session, version):
    script = job(
        session,
        """
        import gc
        def descend(depth):
            global reached
            reached = depth
            hoard.append([[], [], []])
            descend(depth + 1)
        hoard = []
        gc.set_threshold(1)
        try: descend(0)
        except RecursionError: print(reached)
    """,
    )
    unharmed(session, python(version), script)


@versions()
def test_another_user_of_code_slots_hears_only_of_its_own_code(session, version):
    script = job(
        session,
        WORK,
        """
        import ctypes
        api, prefix = ctypes.pythonapi, "PyUnstable_" if sys.version_info >= (3, 12) else "_Py"
        freed = []
        on_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(freed.append)
        index = getattr(api, prefix + "Eval_RequestCodeExtraIndex")(on_free)
        set_extra = getattr(api, prefix + "Code_SetExtra")
        for mark in (None, 77):
            code = compile("work()", "<short-lived>", "exec")
            exec(code)
            if mark:
                set_extra(ctypes.py_object(code), ctypes.c_long(index), ctypes.c_long(mark))
            del code
        __import__("gc").collect()  # without a GIL, nothing else frees code
        print(freed)
    """,
    )
    assert unharmed(session, python(version), script) == "[77]\n"


@versions(busy=False)
def test_beside_cprofile_and_trace_functions(session, version):
    """cProfile sees every thread, so beside busy ones it never prints the same twice."""
    script = job(
        session,
        WORK,
        """
        import cProfile, pstats
        with cProfile.Profile() as profile:
            repeat(10)
        print(sorted((name, counts[0]) for (_, _, name), counts in pstats.Stats(profile).stats.items()))
        def watch(frame, event, _):
            print(frame.f_code.co_name, frame.f_lineno, event)
            return watch
        for install in (sys.settrace, sys.setprofile):
            install(watch)
            repeat(10)
            install(None)
        repeat(10)
    """,
    )
    assert "('work', 10)" in unharmed(session, python(version), script)
    assert recorded_calls(session)["work"] == 40


@versions("3.11", "3.13", "3.14")
def test_beside_pdb(session, version):
    script = job(
        session,
        WORK,
        """
        import io, pdb
        commands = io.StringIO("break work\\ncontinue\\nwhere\\nup\\np count\\nreturn\\nstep\\nclear 1\\ncontinue\\n")
        def main():
            pdb.Pdb(stdin=commands, stdout=sys.stdout, readrc=False).set_trace()
            repeat(10)
        main()
        repeat(10)
    """,
    )
    assert "(Pdb) 10\n" in unharmed(session, python(version), script)
    assert recorded_calls(session)["work"] == 20


@pytest.mark.parametrize(
    "name, core",
    cases(
        [("venv", "ctrace"), ("venv-3.12", "sysmon")],
        of=[("venv", "ctrace"), ("venv", "pytrace"), ("venv-3.12", "ctrace"), ("venv-3.12", "sysmon")],
    ),
)
def test_beside_coverage(session, name, core):
    job(
        session,
        WORK,
        """
        def unused():
            pass
        repeat(10)
    """,
    )
    source = "import coverage, runpy; c = coverage.Coverage(data_file=None, include='job.py'); c.start()"
    source += "; runpy.run_path('job.py'); c.stop(); print(c.analysis('job.py')[1:3])"
    interpreter = environment(name) / "bin" / "python"
    output = unharmed(session, interpreter, "-c", source, env={"COVERAGE_CORE": core, **WAIT})
    statements, missing = eval(output)
    assert len(statements) > 5 and len(missing) == 1
    assert recorded_calls(session)["work"] == 10


@versions("3.12", of=MONITORED)
def test_the_job_may_take_any_monitoring_id(session, version):
    script = job(
        session,
        WORK,
        """
        monitoring, seen = sys.monitoring, []
        for tool in (4, 3, 5, 0, 1):
            monitoring.use_tool_id(tool, "mine")
            monitoring.register_callback(tool, monitoring.events.PY_START, lambda code, _: seen.append(code.co_name))
            monitoring.set_events(tool, monitoring.events.PY_START)
            repeat(2)
        for arguments in [(4, "again"), (9, "none"), ("text",), ()]:
            try: monitoring.use_tool_id(*arguments)
            except (TypeError, ValueError) as error: print(error)
        monitoring.use_tool_id(2, "the last")
        repeat(2)
        print(seen.count("work"))
    """,
    )
    assert unharmed(session, python(version), script, says=["every sys.monitoring id"]).endswith("\n40\n")
    assert recorded_calls(session)["work"] == 10


@versions("3.13", of=MONITORED)
def test_a_return_with_no_recorded_call(session, version):
    """The job switches our events off, and on again two calls further in."""
    script = job(
        session,
        WORK,
        """
        monitoring = sys.monitoring
        tool = [monitoring.get_tool(tool) for tool in range(6)].index("libprof")
        events = monitoring.get_events(tool)
        def inner():
            monitoring.set_events(tool, events)
        def outer():
            inner()
            work()
        monitoring.set_events(tool, 0)
        outer()
        repeat(2)
    """,
    )
    assert session.run(python(version), script).stderr == ""
    assert recorded_calls(session)["work"] == 3
    assert callers(session, "work") == {"outer": 1, "repeat": 2}


def callers(session, name):
    (rows,) = session.query(
        f"""SELECT caller.name, count(*) FROM slice JOIN slice caller ON slice.parent_id = caller.id
        WHERE slice.name = '{name}' GROUP BY 1"""
    )
    return {caller: int(count) for caller, count in rows}


@pytest.mark.parametrize("name", ["venv", "venv-3.12"])
@pytest.mark.parametrize("depth", cases([4500], of=[3, 4500]))
def test_greenlets(session, name, depth):
    """The deeper greenlet is past the limit on recorded depth, and the shallow one is recorded all the same."""
    script = job(
        session,
        WORK,
        f"""
        import greenlet
        sys.setrecursionlimit(10_000)
        def descend(depth):
            if depth: return descend(depth - 1)
            for _ in range(5): main.switch()
            raise KeyError
        def abandoned():
            main.switch()
        def take_turns():
            greenlet.greenlet(abandoned).switch()
            other = greenlet.greenlet(descend)
            for _ in range(5):
                other.switch({depth})
                work()
            try: other.switch()
            except KeyError: print("raised")
        main = greenlet.getcurrent()
        take_turns()
        repeat(2)
    """,
    )
    assert unharmed(session, environment(name) / "bin" / "python", script) == "raised\n"
    assert recorded_calls(session)["work"] == 7
    assert callers(session, "work") == {"take_turns": 5, "repeat": 2}


def test_unbalanced_ranges(session):
    script = job(
        session,
        """
        import nvtx, threading
        def elsewhere(function, *arguments):
            thread = threading.Thread(target=function, args=arguments)
            thread.start()
            thread.join()
        nvtx.pop_range()
        elsewhere(nvtx.push_range, "left by its thread")
        elsewhere(nvtx.end_range, nvtx.start_range("ended elsewhere"))
        nvtx.push_range("popped elsewhere")
        elsewhere(nvtx.pop_range)
        twice = nvtx.start_range("ended twice")
        nvtx.end_range(twice)
        nvtx.end_range(twice)
        nvtx.push_range("balanced")
        nvtx.pop_range()
        nvtx.push_range("never popped")
        print("done")
    """,
    )
    assert unharmed(session, sys.executable, script) == "done\n"
    ranges = {entry["name"]: entry["calls"] for entry in finished(session)["ranges"]}
    names = ["left by its thread", "ended elsewhere", "popped elsewhere", "ended twice", "balanced", "never popped"]
    assert ranges == dict.fromkeys(names, 1)
    (exported,) = session.query("SELECT name FROM slice")
    assert set(names) <= {name for (name,) in exported}
