"""Samples, tokens, FLOPs and MFU, against the real torch."""

import sys

import pytest
from harness import PROGRAMS, environment, torchrun
from pytest import approx
from traces import import_trace, on_gpu, span

PROGRAM = PROGRAMS / "known_arithmetic.py"
BATCH, LENGTH = 4, 24
long = pytest.mark.long


def train(session, words, **variables):
    """The throughput, what torch counts, and the steps in a second."""
    done = session.run(sys.executable, PROGRAM, *words.split(), env=variables)
    report = session.report()
    return report["throughput"], int(done.stdout or 0), 1000 / report["ranks"][0]["step_ms"]["mean"]


@pytest.mark.parametrize(
    ("words", "samples", "tokens", "dtype"),
    [
        ("transformer", BATCH, BATCH * LENGTH, "float32"),
        pytest.param("resnet", BATCH, None, "float32", marks=long),
        pytest.param("transformer accumulate autocast", 3 * BATCH, 3 * BATCH * LENGTH, "bfloat16", marks=long),
        pytest.param("transformer checkpoint", BATCH, BATCH * LENGTH, "float32", marks=long),
        pytest.param("sequence_first", None, BATCH * LENGTH, "float32", marks=long),
        pytest.param("upsampler", BATCH, None, "float32", marks=long),
    ],
)
def test_the_figures_are_those_of_the_batch_and_of_torchs_counter(session, words, samples, tokens, dtype):
    throughput, flops, steps = train(session, words, COUNTS_FLOPS=1)
    assert (throughput["flops_per_step"], throughput["dtype"]) == (approx(flops, rel=0.001), dtype)
    assert throughput["samples_per_second"] == (samples and approx(samples * steps))
    assert throughput["tokens_per_second"] == (tokens and approx(tokens * steps))
    assert (throughput["recomputed_flops_per_step"] > flops / 5) == ("checkpoint" in words)
    assert (throughput["mfu"], throughput["methods"]["mfu"]) == (None, "the arithmetic is done on the CPU")
    assert "FLOP a step" in session.prof("report", "--top", "1").stdout


@long
@pytest.mark.parametrize("model", ["transformer", "resnet"])
@pytest.mark.parametrize("torch", ["old-torch-3.10", "torch-2.8"])
def test_the_flops_are_those_of_an_older_torchs_counter(session, torch, model):
    """That of 2.8 leaves out the CPU's fused attention."""
    done = session.run(environment(torch) / "bin" / "python", PROGRAM, model, "unfused", env={"COUNTS_FLOPS": 1})
    assert session.report()["throughput"]["flops_per_step"] == approx(int(done.stdout), rel=0.001)


@long
@pytest.mark.parametrize(("model", "reason"), [("recurrent", "aten::mkldnn_rnn_layer"), ("graph", "a sparse tensor")])
def test_arithmetic_of_an_unknown_amount_gives_no_figure(session, model, reason):
    throughput, _, _ = train(session, model)
    assert throughput["flops_per_step"] is None and reason in throughput["methods"]["flops_per_step"]
    assert (throughput["samples_per_second"] is None) == (model == "graph")


@long
def test_a_compiled_model_has_a_lower_bound(session):
    throughput, flops, steps = train(session, "resnet compile", COUNTS_FLOPS=1)
    assert (throughput["flops_per_step"], throughput["flops_are_lower_bound"]) == (approx(flops, rel=0.02), True)
    assert throughput["samples_per_second"] == approx(BATCH * steps)


@long
def test_a_deep_step_is_scaled_to_the_mean_batch(session):
    throughput, flops, steps = train(session, "transformer ragged", COUNTS_FLOPS=1)
    mean_length = throughput["tokens_per_second"] / steps / BATCH
    assert 1.3 * LENGTH < mean_length < 1.7 * LENGTH
    assert throughput["flops_per_step"] == approx(flops * mean_length / LENGTH, rel=0.2)
    assert "scaled to the mean batch" in throughput["methods"]["flops_per_step"]


@long
def test_replicas_add_up(session):
    session.run(*torchrun(2, PROGRAM, "resnet", "ddp"))
    report = session.report()
    each = [BATCH * 1000 / rank["step_ms"]["mean"] for rank in report["ranks"]]
    assert report["throughput"]["samples_per_second"] == approx(sum(each))
    assert report["throughput"]["per_rank"]["samples_per_second"] == approx(sum(each) / 2)


@long
def test_without_deep_steps_there_are_samples_and_no_flops(session):
    throughput, _, steps = train(session, "resnet", LIBPROF_DEEP=0)
    assert (throughput["samples_per_second"], throughput["flops_per_step"]) == (approx(BATCH * steps), None)


@pytest.mark.parametrize(
    ("gpu", "dtype", "mfu"),
    [
        ("NVIDIA A100-SXM4-80GB", "c10::BFloat16", 0.5),
        ("NVIDIA H100 80GB HBM3", "c10::Half", 156 / 989),
        ("Tesla V100-SXM2-32GB", "c10::BFloat16", None),
        ("Tesla T4", "c10::Half", None),
        ("A newer one", "float", None),
    ],
)
def test_mfu_goes_by_the_model_and_the_innermost_dtype(session, gpu, dtype, mfu):
    """Each step of 1 ms has one product of 156 GFLOP, which autocast calls a second time."""

    def product(start, duration, dtype):
        inputs = {"Input Dims": [[1000, 7800], [7800, 10000]], "Input type": [dtype, dtype]}
        return span("cpu_op", "aten::mm", start, duration, **inputs)

    events = []
    for step, at in enumerate(range(0, 3000, 1000)):
        events += [span("user_annotation", f"ProfilerStep#{step}", at, 1000)]
        events += [product(at + 10, 100, "float"), product(at + 20, 80, dtype)]
        events += [span("cuda_runtime", "cudaLaunchKernel", at + 30, 10, correlation=step + 1)]
        events += [on_gpu("gemm", at + 50, 900, step + 1)]
    report = import_trace(session, events, deviceProperties=[{"id": 0, "name": gpu}])
    throughput = report["throughput"]
    assert (throughput["flops_per_step"], throughput["gpu"], report["environment"]["gpu"]) == (156e9, gpu, gpu)
    assert (throughput["mfu"], throughput["samples_per_second"]) == (mfu and approx(mfu), None)


@long
def test_looking_at_odd_inputs_runs_no_code_of_the_job_and_keeps_no_reference(session):
    source = """
        import collections, sys, torch
        class Model(torch.nn.Linear):
            def forward(self, *args, **kwargs): return self.weight.sum()
        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *args, **kwargs): print("subclass")
        class Mode(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None): print(function.__name__)
        class Encoding(collections.UserDict):
            def __getattr__(self, name): print(name)
        model, x, circle = Model(4, 4), torch.ones(3, 4), []
        circle.append(circle)
        inputs = [circle, x.as_subclass(Watched), x.to_sparse(), torch.nested.nested_tensor([x, x[:2]]), x[:0]]
        inputs += [torch.ones([1] * 12), Encoding(input_ids=x.long()), [x] * 100_000, {"\\udc80": x}, None]
        def references(): return [sys.getrefcount(each) for each in (x, model, torch.int64, *inputs[:-1])]
        before = references()
        for index in range(len(inputs)):
            model(inputs[index]).backward()
            model(x, inputs[index], input_ids=inputs[index]).backward()
        with Mode():
            model(x)
        print(references() == before)
    """
    assert session.python(source).stdout == "sum\nTrue\n"
