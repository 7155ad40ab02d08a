"""Layers by their paths: what they are called, what they cost, and which stands out."""

import json
import sys

import pytest
from attaching import end, record, start_ready, way_in
from harness import PROGRAMS, PYTHON_VERSIONS, environment, has_stepped, python
from pytest import approx

LAYERED = PROGRAMS / "layered.py"
long = pytest.mark.long


def train(session, shape, *arguments, interpreter=sys.executable, **options):
    return json.loads(session.run(interpreter, LAYERED, shape, *arguments, **options).stdout)


def by_path(report, model="Net"):
    return {layer["path"]: layer for layer in report["layers"] if layer["model"] == model}


def classes(layers):
    return {path: layer["class"] for path, layer in layers.items()}


@pytest.mark.alone
def test_the_odd_layer_stands_out_with_its_operator_and_the_rest_fold(session):
    truth = train(session, "odd", 20)
    report = session.report()
    layers = by_path(report)
    assert classes(layers) == truth["paths"] and len(layers) == len(report["layers"])
    assert layers["blocks.0.activation"]["calls"] == 8 and layers["blocks.7"]["calls"] == 1
    assert {path for path, layer in layers.items() if "odd" in layer} == {"blocks.5", "blocks.5.up", "blocks.5.down"}
    operator = layers["blocks.5"]["odd"]["operator"]
    assert operator["name"] == "aten::addmm" and any(8192 in shape for shape in operator["shapes"])
    counts = {(group["path"], group["count"]) for group in report["layer_groups"] if group["class"] == "Block"}
    assert counts == {("blocks.*", 7), ("blocks.5", 1)}

    whole = layers[""]
    assert whole["forward_ms"] == approx(report["ranks"][0]["phases_ms"]["forward"], rel=0.1)
    assert sum(layer["self_ms"] for layer in layers.values()) == approx(
        whole["forward_ms"] + whole["backward_ms"], rel=0.01
    )
    text = session.prof("report").stdout
    assert text.count("stands out") == 1 and "blocks.5 (Block) stands out" in text and "aten::addmm" in text


@pytest.mark.alone
@long
@pytest.mark.parametrize("shape, backward_ms", [("sleeper", 30), ("checkpoint", 30), ("reentrant", 40)])
def test_each_pass_has_its_own_time_and_recomputation_is_backward(session, shape, backward_ms):
    train(session, shape, env={"LIBPROF_DEEP": 3})
    layers = by_path(session.report())
    for path in ("head.1", "head"):
        assert layers[path]["calls"] == 1 and layers[path]["forward_ms"] == approx(10, rel=0.4)
        assert layers[path]["backward_ms"] == approx(backward_ms, abs=6)
    assert layers[""]["backward_ms"] >= layers["head"]["backward_ms"] >= layers["head.1"]["backward_ms"]


@long
def test_without_deep_steps_the_backward_pass_is_unknown(session):
    train(session, "two", env={"LIBPROF_DEEP": 0})
    report = session.report()
    assert by_path(report).keys() == by_path(report, "Net#2").keys()
    assert all(layer["backward_ms"] is None and layer["forward_ms"] > 0 for layer in report["layers"])


@long
@pytest.mark.parametrize("shape", ["ddp", "fsdp", "fsdp1", "parts"])
def test_paths_are_those_of_the_bare_model(session, shape):
    truth = train(session, shape)
    report = session.report()
    rows = [layer for layer in report["layers"] if shape != "parts" or layer["model"] != "Softmax"]
    layers = {layer["path"]: layer for layer in rows}
    assert layers.keys() == truth["paths"].keys() - ({""} if shape == "parts" else set())
    assert len(layers) == len(rows)
    assert all(layers[f"blocks.{i}"]["calls"] == 1 and layers[f"blocks.{i}.up"]["backward_ms"] > 0 for i in range(8))


@long
@pytest.mark.parametrize("shape", ["compiled", "compiled_blocks"])
def test_a_compiled_region_is_one_layer_and_compiles_as_without_us(session, shape):
    assert train(session, shape) == train(session, shape, preload=False)
    layers = by_path(session.report())
    wanted = {""} if shape == "compiled" else {"", "head", "head.0", "head.1", *(f"blocks.{i}" for i in range(8))}
    assert layers.keys() == wanted and all(layer["backward_ms"] > 0 for layer in layers.values())


@long
def test_the_oldest_torch_has_the_same_paths(session):
    truth = train(session, "ddp", interpreter=environment("old-torch-3.10") / "bin" / "python")
    assert classes(by_path(session.report())) == truth["paths"]


@long
def test_a_cold_attach_finds_the_paths(session):
    job = start_ready(session, sys.executable, LAYERED, "sleeper", 0, **way_in("cold"))
    report = record(session, job.pid, has_stepped(11))
    assert classes(by_path(report)) == json.loads(end(job))["paths"]


@long
@pytest.mark.alone
def test_a_diff_names_the_layer_that_changed(session):
    train(session, "plain", 100, env={"LIBPROF_RUN": "before"})
    train(session, "odd", 100, env={"LIBPROF_RUN": "after"})
    rows = json.loads(session.prof("diff", "--json", "before", "after", code=None).stdout)["layers"]
    assert {row["path"] for row in rows[:3]} == {"blocks.5.up", "blocks.5.down", "blocks.0.activation"}
    assert "blocks.5.up (Linear)" in session.prof("diff", "--top", "3", "before", "after", code=None).stdout


# All that the probe asks of a module, for the Pythons that have no torch.
MODULES = """
    class Module:
        def __init__(self, **children): self._modules = children
        def __call__(self): self._call_impl()
        def _call_impl(self):
            for child in self._modules.values():
                if child: child()
    class Leaf(Module): pass
    class Whole(Module): pass
    class Extra(Module): pass
    def step(*calls):
        for call in calls: call()
"""


def run_modules(session, source, interpreter=sys.executable):
    rules = session.script("job.py _call_impl forward probe=module(self)\n", "rules")
    session.python(MODULES + source, interpreter=interpreter, env={"LIBPROF_RULES": rules, "LIBPROF_STEP": "step"})
    return session.report()


def names(report):
    return {(layer["model"], layer["path"], layer["class"]) for layer in report["layers"]}


@pytest.mark.parametrize("version", PYTHON_VERSIONS)
def test_a_part_is_named_by_the_model_that_a_caller_or_the_script_holds(session, version):
    source = """
    outer = Whole(part=Module(leaf=Leaf(), gone=None))
    def main():
        tried = Module(leaf=Leaf())
        tried()
        inner = Extra(body=tried, again=tried, other=Leaf())
        for _ in range(5): step(outer._modules["part"], inner._modules["other"], tried)
    main()
    """
    assert names(run_modules(session, source, python(version))) == {
        *(("Whole", "part", "Module"), ("Whole", "part.leaf", "Leaf")),
        *(("Extra", "other", "Leaf"), ("Extra", "body", "Module"), ("Extra", "body.leaf", "Leaf")),
    }


def test_models_that_come_and_go_keep_their_own_names_and_are_not_kept_alive(session):
    source = """
    import weakref
    for i in range(3000):
        model = Whole(odd=Leaf()) if i % 2 else Extra(even=Leaf())
        step(model)
        reference, model = weakref.ref(model), None
        assert reference() is None
    """
    report = run_modules(session, source)
    wanted = {("Whole", "", "Whole"), ("Whole", "odd", "Leaf"), ("Extra", "", "Extra"), ("Extra", "even", "Leaf")}
    assert names(report) == wanted and not report["losses"]
    assert [layer["calls"] for layer in report["layers"]] == approx([0.5] * 4, abs=0.01)


def test_layers_past_the_limits_are_their_callers_time_and_are_told_of(session):
    source = """
    model = Whole(**{"x" * 600: Leaf()}, **{str(i): Leaf() for i in range(40_000)})
    for _ in range(3): step(model)
    """
    report = run_modules(session, source)
    assert 32_000 < len(report["layers"]) <= 32_768 and report["losses"].keys() == {"layers"}
    assert all(len(layer["path"]) < 6 for layer in report["layers"]) and "limits on layers" in str(report["not_seen"])
