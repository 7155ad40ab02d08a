"""A Python without a GIL, with eight threads in the hooks at once. See docs/internals/free-threading.md."""

import json
import os
import signal

import pytest
from harness import FREE_THREADED, PROGRAMS, calls, environment, line_of, python
from unharmed import finished, job, our_lines, recorded_calls, unharmed

pytestmark = pytest.mark.parametrize("version", FREE_THREADED)

WAIT = {"LIBPROF_OVERFLOW": "wait"}
# A race may need many tries, which `make test-long` has the time for.
lengths = pytest.mark.parametrize("scale", [1, pytest.param(5, marks=pytest.mark.long)])

EIGHT = """
    import gc, os, signal, sys, threading, time
    together = threading.Barrier(8)
    def in_eight(target, daemon=False):
        threads = [threading.Thread(target=target, args=[number], daemon=daemon) for number in range(8)]
        for thread in threads: thread.start()
        for thread in threads: daemon or thread.join()
        assert not sys._is_gil_enabled()
"""

# All that the probes ask of torch's classes.
MODULES = """
    class Module:
        def __init__(self, **children): self._modules, self._parameters = children, {"weight": object()}
        def __call__(self, *args, **kwargs): self._call_impl(*args, **kwargs)
        def _call_impl(self, *args, **kwargs):
            for child in list(self._modules.values()): child()
    class Leaf(Module): pass
    class Whole(Module): pass
    class Optimizer:
        def __init__(self, model): self.param_groups = [{"params": list(model._parameters.values())}]
        def step(self): pass
"""
RULES = """
    job.py _call_impl forward probe=module(self,args,kwargs)
    job.py step optimizer_step
"""


def with_modules(session):
    return {**WAIT, "LIBPROF_RULES": session.script(RULES, "rules")}


@lengths
def test_counts_are_exact_as_threads_and_code_come_and_go(session, version, scale):
    """All eight meet each new function at once, and each also compiles its own twin of another."""
    script = job(
        session,
        EIGHT,
        f"""
        def leaf(): pass
        def made(name):
            exec(compile(f"def {{name}}():\\n for _ in range(2): leaf()", "made.py", "exec"), space := {{"leaf": leaf}})
            return space[name]
        shared = [made(f"shared_{{turn}}") for turn in range({100 * scale})]
        def busy(number):
            for turn, function in enumerate(shared):
                together.wait()
                function()
                made(f"twin_{{turn}}")()
                visitor = threading.Thread(target=function)
                visitor.start()
                for _ in range(500): leaf()
                if turn % 40 == number: gc.collect()
                visitor.join()
        in_eight(busy)
    """,
    )
    unharmed(session, python(version), script, env=WAIT)
    report, turns = finished(session), range(100 * scale)
    assert calls(report, "job.py")["leaf"] == 8 * len(turns) * (500 + 3 * 2)
    made = [(each["name"], each["calls"]) for each in report["functions"] if each["file"].endswith("made.py")]
    assert sorted(made) == sorted(
        [("<module>", 9 * len(turns)), *((f"shared_{i}", 16) for i in turns), *((f"twin_{i}", 8) for i in turns)]
    )
    assert (report["state"], report["lost"]) == ("finished", 0)
    assert report["processes"][0]["python"].endswith("t")


def test_a_kill_keeps_each_threads_calls_and_lines(session, version):
    """Each thread runs a copy of the bytecode of its own, by which the hook and the sampler must find its lines."""
    script = job(
        session,
        EIGHT,
        """
        def work(): pass
        def spin():
            counted.release()
            while True: sum(range(20_000))  # spins
        def busy(number):
            for _ in range(20_000): work()
            spin()  # calls
        counted = threading.Semaphore(0)
        in_eight(busy, daemon=True)
        for _ in range(8): counted.acquire()
        print("ready", flush=True)
        time.sleep(600)
    """,
    )
    running = session.start(python(version), script, env=WAIT)
    assert running.stdout.readline() == "ready\n"
    wanted = [[("busy", line_of(script, "# calls")), ("spin", line_of(script, "# spins"))]] * 8

    def stacks(report):
        threads = report["processes"][0]["threads"] if report["processes"] else []
        return [[(f["function"], f.get("line")) for f in thread["frames"][-2:]] for thread in threads[1:]]

    session.report_when(lambda report: stacks(report) == wanted, "a sample of each thread")
    os.kill(running.pid, signal.SIGKILL)
    os.waitid(os.P_PID, running.pid, os.WEXITED | os.WNOWAIT)
    report = finished(session)
    assert (report["state"], report["lost"], report["processes"][0]["signal"]) == ("died", 0, 9)
    assert calls(report, "job.py") == {"<module>": 1, "in_eight": 1, "busy": 8, "work": 160_000, "spin": 8}
    assert stacks(report) == wanted


LIBRARY = """
    def helper(action): return action() if action else None
    def middle(action): return helper(action)
    def entry(action=None): return middle(action)
"""


def with_library(session):
    (session.folder / "site-packages").mkdir()
    session.script(LIBRARY, "site-packages/library.py")
    return {**WAIT, "PYTHONPATH": session.folder / "site-packages"}


def test_shedding_under_open_frames_loses_no_exit(session, version):
    script = job(
        session,
        EIGHT,
        """
        import library
        def mine(): sum(range(2000))
        def busy(number):
            together.wait()
            for _ in range(5000): library.entry()
            for _ in range(100): library.entry(mine); mine()
        in_eight(busy)
    """,
    )
    session.run(python(version), script, env=with_library(session))
    report = finished(session)
    counts = calls(report)
    assert (counts["entry"], counts["mine"], report["lost"]) == (8 * 5100, 1600, 0) and counts["helper"] < 8 * 5000
    session.prof("export", "--format", "folded", "--all", "-o", "stacks.txt")
    paths = [[f.split(" ")[0] for f in line.split(";")] for line in (session.folder / "stacks.txt").open()]
    callers = {tuple(path[path.index("busy") : -1]) for path in paths if path[-1] == "mine"}
    assert callers == {("busy",), ("busy", "entry", "middle", "helper")}


def test_shedding_waits_for_no_thread(session, version):
    """One that is in C and stays attached to Python would hold up any stop of the world for good."""
    script = job(
        session,
        """
        import ctypes, gc, library, os, threading, time
        gc.disable()
        pause = ctypes.PyDLL(None).pause
        thread = threading.Thread(target=pause, daemon=True)
        thread.start()
        time.sleep(0.2)
        for _ in range(5000): library.entry()
        os.write(1, b"done")
        os._exit(0)
    """,
    )
    assert unharmed(session, "timeout", 100, python(version), script, env=with_library(session)) == "done"
    assert calls(finished(session))["helper"] < 5000


@lengths
def test_probes_read_what_other_threads_change_and_free(session, version, scale):
    """In development mode Python overwrites what it frees."""
    script = job(
        session,
        EIGHT,
        MODULES,
        f"""
        import weakref
        steady, changing, batch = Whole(first=Leaf(), second=Leaf()), Whole(), {{}}
        def busy(number):
            global latest
            together.wait()
            for turn in range({500 * scale}):
                changing._modules[str(turn % 5)] = Module(inner=Leaf())
                changing._parameters = {{str(turn): object()}}
                batch[str(turn % 3)] = [[turn], str(turn)]
                latest = own = Module(shared=changing, part=Leaf())
                optimizer = Optimizer(own)
                own(batch, **dict(batch))
                optimizer.step()
                steady()
                references.append(weakref.ref(own))
                os.environ[f"VARIABLE_{{number}}_{{turn % 200}}"] = "1"
        references = []
        steady()
        in_eight(busy)
        latest = None
        gc.collect()
        print(sum(reference() is not None for reference in references))
    """,
    )
    assert unharmed(session, python(version), "-X", "dev", script, env=with_modules(session)) == "0\n"
    report = finished(session)
    classes = {"first": "Leaf", "second": "Leaf", "inner": "Leaf", "part": "Leaf", "shared": "Whole"}
    found = {(layer["path"].split(".")[-1], layer["class"]) for layer in report["layers"]}
    assert {(key, kind) for key, kind in found if key in classes} <= set(classes.items()) and ("first", "Leaf") in found
    assert (report["state"], report["lost"]) == ("finished", 0)


IN_HOOKS = """
    def busy(number):
        while True:
            exec(compile("Whole(part=Leaf())()", f"<new {number}>", "exec"))
    in_eight(busy, daemon=True)
"""


@lengths
def test_forks_while_threads_are_in_the_hooks(session, version, scale):
    source = f"""
        import warnings
        warnings.simplefilter("ignore")
        def in_child(): Whole(part=Leaf())()
        for _ in range({5 * scale}):
            if not os.fork():
                signal.alarm(100)
                in_child()
                os._exit(0)
            assert os.wait()[1] == 0
    """
    unharmed(session, python(version), job(session, EIGHT, MODULES, IN_HOOKS, source), env=with_modules(session))
    assert recorded_calls(session)["in_child"] == 5 * scale


@lengths
def test_shutdown_while_threads_are_in_the_hooks(session, version, scale):
    source = """
        class Late:
            def __del__(self, write=os.write, model=Whole(part=Leaf())): model(); write(1, b"finalized")
        sys.late = Late()
        signal.alarm(100)
        time.sleep(0.02)
    """
    script = job(session, EIGHT, MODULES, IN_HOOKS, source)
    for _ in range(scale):
        assert unharmed(session, python(version), script, env=with_modules(session)) == "finalized"


@pytest.mark.parametrize("options", ["-X gil=1", "-X tlbc=0"])
def test_with_the_gil_back_on_or_with_shared_bytecode(session, version, options):
    session.run(python(version), *options.split(), PROGRAMS / "known_calls.py")
    report = session.report()
    assert calls(report, "known_calls.py")["leaf"] == 8 * 5000 + 1 + 70 + 300 + 1
    assert ("without_gil" in report["processes"][0]) == ("gil=1" not in options)


TRAINING = """
    import sys, threading, time, torch
    from torch import nn
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.utils.data.TensorDataset(torch.randn(6400, 256), torch.randint(10, (6400,)))
    def train(log):
        for inputs, targets in torch.utils.data.DataLoader(data, batch_size=64):
            loss = nn.functional.cross_entropy(model(inputs), targets)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            log(loss.item())
        print(sys._is_gil_enabled())
"""


def train(session, version, script, has_gil):
    """Left to itself, Python turns the GIL on for Triton, which torch imports."""
    env = {"LIBPROF_DEEP": 10, **({} if has_gil else {"PYTHON_GIL": 0})}
    done = session.run(environment(f"torch-{version}") / "bin" / "python", script, env=env)
    assert (done.stdout, our_lines(done)) == (f"{has_gil}\n", [])
    return finished(session)


@pytest.mark.long
@pytest.mark.alone
@pytest.mark.parametrize("has_gil", [False, True])
def test_torch_gets_its_verdict(session, version, has_gil):
    """On a thread of its own, so that it runs a copy of the bytecode."""
    start = "threading.Thread(target=train, args=[log]).start()"
    script = job(session, TRAINING, "def log(loss):\n    time.sleep(0.03)  # planted", start)
    report = train(session, version, script, has_gil)
    assert report["processes"][0].get("without_gil", False) != has_gil
    assert (report["ranks"][0]["steps"], report["lost"]) == (100, 0)
    first = report["findings"][0]
    assert (first["kind"], first["function"], first["line"]) == ("overhead", "log", line_of(script, "# planted"))
    layers = {layer["path"]: layer["class"] for layer in report["layers"] if layer["model"] == "Sequential"}
    assert layers == {"": "Sequential", "0": "Linear", "1": "ReLU", "2": "Linear"}
    assert "aten::addmm" in json.dumps(report["operators"])
