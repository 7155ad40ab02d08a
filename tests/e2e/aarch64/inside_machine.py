"""Run by test_machine.py, in the emulated machine."""

import os

from harness import environment, line_of

TRAINING = """
    import torch
    weight, inputs = torch.ones(6, 7, requires_grad=True), torch.ones(5, 6)
    model, kept = torch.nn.Linear(7, 1), []
    for _ in range(7):
        model((inputs @ weight).tanh()).sum().backward()
        kept.append(torch.empty(1 << 20))
    print(model.bias.grad.item())
"""


def test_it_is_aarch64_with_large_pages_and_the_timer_is_used(session):
    assert (os.uname().machine, os.sysconf("SC_PAGESIZE")) == ("aarch64", 16384)
    assert "yes  the processor's timer" in session.prof("doctor", code=None).stdout


def test_torch_tells_of_its_operators_and_tensors(session):
    done = session.python(TRAINING, env={"PYTHONPATH": environment("aarch64-torch")})
    report = session.report()
    assert done.stdout == "35.0\n" and "libprof:" not in done.stderr
    assert (report["state"], report["lost"], report["ranks"][0]["steps"]) == ("finished", 0, 7)
    operators = {(row["name"], str(row["shapes"])): row["calls"] for row in report["operators"]}
    assert operators["aten::matmul", "[[5, 6], [6, 7]]"] == operators["aten::tanh_backward", "[[5, 7], [5, 7]]"] == 1
    holder = report["memory"]["host"]["lines"][0]
    assert holder["line"] == line_of(session.folder / "job.py", "torch.empty") and holder["bytes"] >= 24 << 20
