"""What holds the memory of a real job, and whether it grows."""

import signal
import sys

import pytest
from attaching import WAYS, end, record, start_ready, way_in
from harness import PROF, PROGRAMS, environment, has_stepped, line_of
from isolation import memory_limit

JOB = PROGRAMS / "holding.py"
MIB = 1 << 20
TORCHES = ["venv", *(pytest.param(name, marks=pytest.mark.long) for name in ("old-torch-3.10", "torch-cpu"))]


def memory_findings(report):
    return [finding for finding in report["findings"] if finding["kind"] == "memory"]


def only_finding(session, mode, **options):
    session.run(sys.executable, JOB, mode, **options)
    (finding,) = memory_findings(session.report())
    return finding


@pytest.mark.parametrize("torch", TORCHES)
def test_running_out_names_what_held_the_memory_and_the_line_that_filled_it(session, torch):
    session.run(environment(torch) / "bin" / "python", JOB, "graphs", code=1)
    death, finding = session.report()["findings"][:2]
    assert (death["kind"], finding["kind"]) == ("death", "memory")
    assert finding["line"] == line_of(JOB, "torch.ones(512, 1024)")
    # The input, and the results of the first product and of tanh.
    assert finding["bytes_per_step"] >= finding["evidence"]["growth"]["per_step"] == pytest.approx(8 * MIB, rel=0.03)
    held = finding["evidence"]["held"]
    expected = {"parameters": 12 * MIB, "optimizer": 24 * MIB}
    assert {kind: held["kinds"][kind] for kind in expected} == pytest.approx(expected, rel=0.03)
    largest = held["lines"][0]
    assert (largest["line"], largest["kind"]) == (line_of(JOB, "self.wide(x"), "activations")
    assert largest["caller"]["line"] == finding["line"]
    assert "" in {layer["path"] for layer in held["layers"]}
    assert "keeps its graph" in finding["advice"] and "By layer" not in finding["text"]


@pytest.mark.long
@pytest.mark.parametrize("steps", [0, 30])
def test_a_real_kill_for_lack_of_memory_names_the_holder_and_the_limit(session, steps):
    source = f"""
        import torch
        class Hoarder(torch.nn.Linear):
            def forward(self, x, blocks):
                kept = [torch.ones(1 << 20) for _ in range(blocks)]
                return super().forward(x)
        model = Hoarder(4, 4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for blocks in [0] * {steps} + [500]:
            model(torch.ones(2, 4), blocks).sum().backward()
            optimizer.step()
    """
    with memory_limit(1024 * MIB) as contained:
        session.run(
            *contained, PROF, "run", "--", sys.executable, session.script(source), preload=False, code=-signal.SIGKILL
        )
    report = session.report()
    death, finding = report["findings"][:2]
    assert (death["kind"], finding["kind"], finding["line"], finding["evidence"]["killed"]) == (
        "death",
        "memory",
        4,
        True,
    )
    assert "the container's limit of 1.0 GiB" in finding["text"] and "scheduler" not in death["text"]
    assert (report["memory"]["host"]["limit"], report["memory"]["host"]["limit_bytes"]) == ("container", 1024 * MIB)
    assert not steps or report["account"]["ms"]["evaluation"] == 0


def test_a_filled_cache_and_blocks_that_other_threads_free_are_no_leak(session):
    session.run(sys.executable, JOB, "healthy")
    report = session.report()
    assert memory_findings(report) == []
    host, counters = report["memory"]["host"], report["ranks"][0]["counters"]
    assert (host["lines"][0]["line"], host["lines"][0]["bytes"]) == (line_of(JOB, "step < 25"), 100 * MIB)
    assert counters["host_tensor_bytes"] == pytest.approx((100 + 4 * 12) * MIB, rel=0.01)
    assert host["peak_bytes"] < host["private_bytes"] < host["limit_bytes"] and host["descriptors"] > 3
    assert report["memory"]["device"] is None


@pytest.mark.long
def test_blocks_too_small_to_be_followed_each_still_add_up(session):
    finding = only_finding(session, "small_tensors")
    assert finding["line"] == line_of(JOB, "torch.ones(4096)")
    assert finding["evidence"]["growth"]["per_step"] == pytest.approx(4 * MIB, rel=0.05)
    assert finding["evidence"]["growth"]["time_left_ms"] > 0


@pytest.mark.long
def test_a_librarys_model_has_its_layers_named_and_detached_results_their_own_advice(session):
    source = """
        import torch
        block = lambda: torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 4096))
        model, kept = torch.nn.Sequential(block(), torch.nn.Identity()), []
        optimizer = torch.optim.SGD(model.parameters(), lr=0)
        for _ in range(40):
            result = model(torch.ones(256, 8))
            result.sum().backward()
            optimizer.step()
            kept.append(result.detach())
    """
    session.python(source)
    (finding,) = memory_findings(report := session.report())
    assert finding["line"] == 6 and "See what keeps" in finding["advice"]
    text = session.prof("report", "--top", "50").stdout
    assert "by layer: 160 MiB in 0.1" in text and "  in Linear 0.1 (job.py:6)" in text
    assert report["memory"]["host"]["layers"][0]["path"] == "0.1"


@pytest.mark.long
def test_an_allocator_that_cannot_be_followed_is_told(session):
    session.python("import torch", env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert any("cudaMallocAsync" in words for words in session.report()["not_seen"])


@pytest.mark.long
def test_growth_outside_tensors_is_told_as_that(session):
    # With a fixed threshold, large blocks stay out of the heap, whose gaps would add an unknown growth of their own.
    finding = only_finding(session, "bytes", env={"MALLOC_MMAP_THRESHOLD_": 128 << 10})
    assert finding["evidence"]["growth"]["in"] == "outside_tensors" and "line" not in finding
    assert finding["bytes_per_step"] == pytest.approx(6 * MIB, rel=0.2)


@pytest.mark.long
def test_descriptors_that_run_out_have_their_rate_and_kind(session):
    finding = only_finding(session, "descriptors", code=1)
    assert finding["evidence"]["growth"]["per_step"] == pytest.approx(8, rel=0.2)
    assert finding["evidence"]["growth"]["limit"] == 256 and "Most are pipes" in finding["text"]


@pytest.mark.long
@WAYS
def test_after_an_attach_new_blocks_have_lines_and_replacing_old_ones_is_no_leak(session, way):
    # In glibc's heap, gaps between the blocks now and then make the process really grow.
    job = start_ready(session, sys.executable, JOB, "endless", **way_in(way, MALLOC_MMAP_THRESHOLD_=128 << 10))
    for _ in range(2):
        report = record(session, job.pid, has_stepped(81))
        assert memory_findings(report) == []
        assert line_of(JOB, "MIB // 4") in {row["line"] for row in report["memory"]["host"]["lines"]}
    end(job)


@pytest.mark.long
def test_forks_beside_a_thread_that_allocates_harm_no_child(session):
    source = """
        import os, signal, threading, torch, warnings
        warnings.simplefilter("ignore")
        def allocate():
            while True: torch.empty(1 << 17).zero_()
        inherited = [torch.ones(1 << 17)]
        threading.Thread(target=allocate, daemon=True).start()
        for _ in range(300):
            if not (child := os.fork()):
                signal.alarm(60)
                inherited.clear()
                os._exit(int(torch.ones(1 << 17).sum() != 1 << 17))
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    session.python(source)


@pytest.mark.long
def test_more_blocks_than_the_table_holds_still_add_up(session):
    session.python("import torch\nuntouched = [torch.empty(1 << 16) for _ in range(80_000)]")
    host = session.report()["memory"]["host"]
    assert host["peak_bytes"] == host["lines"][0]["bytes"] == pytest.approx(80_000 * MIB / 4, rel=0.02)
