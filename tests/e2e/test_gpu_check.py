"""make gpu-check: what it does without a GPU, and its rehearsal against the simulator."""

import os
import re
import struct
import subprocess
import sys
import tarfile

import pytest
from harness import BUILD, ROOT

QUESTIONS = ("cupti_injection", "cupti_late_start", "cupti_hang")


def make_gpu_check(tmp_path, **variables):
    command = ["make", "-s", "-C", ROOT, "gpu-check", f"OUT={tmp_path}/out"]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)


def rehearse(out, *checks, version="13", **switches):
    """The exit status, and each row's verdict and detail by its name."""
    command = [sys.executable, ROOT / "tests/gpu/check.py", "--simulator", version, "--out", out, "--only", *checks]
    variables = {f"CUDASIM_{name}": str(value) for name, value in switches.items()}
    done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    assert "not a GPU" in done.stdout, done.stderr
    assert (out / "table.txt").read_text() in done.stdout
    rows = re.findall(r"^(.+?) {2,}(pass|FAIL|seen|not run) +(.*)$", done.stdout, re.MULTILINE)
    return done.returncode, {name: (verdict, detail) for name, verdict, detail in rows}


def named_switches(rows):
    return {name: int(value) for _, detail in rows.values() for name, value in re.findall(r"\(([A-Z_]+)=(\d)", detail)}


def test_without_a_driver_it_says_so_and_fails(tmp_path):
    load_driver = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
    if subprocess.run(load_driver, capture_output=True).returncode == 0:
        pytest.skip("this machine has an NVIDIA driver")
    done = make_gpu_check(tmp_path)
    assert done.returncode != 0 and "no GPU: there is no NVIDIA driver" in done.stderr
    assert not (tmp_path / "out").exists()


def test_with_a_driver_but_no_device_it_says_so_and_fails(tmp_path):
    done = make_gpu_check(tmp_path, LD_LIBRARY_PATH=str(BUILD / "cudasim/13"), CUDASIM_DEVICES="0")
    assert done.returncode != 0 and "no GPU: the driver found none" in done.stderr


USUAL = {
    **dict.fromkeys(["INJECTION", "OLD_GRAPHS_TRACED", "NESTED_CALLBACKS", "CAPTURE_CALLBACKS"], 1),
    **dict.fromkeys(["LAST_REGISTRATION_WINS", "RESUBSCRIBE", "UNFINISHED_WITHHOLDS"], 1),
    **dict.fromkeys(["STALE_GRAPH_CORRELATION", "FLUSH_BLOCKS", "FORCED_FLUSH"], 0),
}
OPPOSITE = {name: 1 - value for name, value in USUAL.items()} | {"RESUBSCRIBE": 1, "FLUSH_BLOCKS": 0}


@pytest.mark.parametrize("version, switches", [("12.1", USUAL), ("13", OPPOSITE), ("12.8", {"FORCED_FLUSH": 2})])
def test_the_answers_are_the_simulators_switches(tmp_path, version, switches):
    status, rows = rehearse(tmp_path, *QUESTIONS, version=version, **switches)
    assert (status, named_switches(rows)) == (0, USUAL | switches)


def test_an_answer_that_rules_out_a_later_question_leaves_it_not_run(tmp_path):
    status, rows = rehearse(tmp_path, *QUESTIONS, RESUBSCRIBE=0, FLUSH_BLOCKS=2)
    assert status == 0 and named_switches(rows).items() >= {"RESUBSCRIBE": 0, "FLUSH_BLOCKS": 2}.items()
    assert [verdict for verdict, _ in rows.values()].count("not run") == 2


def test_the_saved_buffers_are_whole_and_their_names_can_be_found(tmp_path):
    rehearse(tmp_path, "cupti_late_start")
    with tarfile.open(tmp_path / "fixtures.tar.gz") as archive:
        data = archive.extractfile("fixtures/cupti-130001.buffers").read()
        names = dict(line.split() for line in archive.extractfile("fixtures/cupti-130001.names"))
    sizes, kinds, offset = {10: 216, 1: 96, 22: 96, 2: 88, 49: 128}, set(), 0
    while offset < len(data):
        end = offset + 8 + struct.unpack_from("Q", data, offset)[0]
        offset += 8
        while offset < end:
            [kind] = struct.unpack_from("I", data, offset)
            assert kind != 10 or names[b"%#x" % struct.unpack_from("Q", data, offset + 104)] == b"add"
            kinds.add(kind)
            offset += sizes[kind]
        assert offset == end
    assert kinds == set(sizes)


@pytest.mark.parametrize(
    "check", ["injection", "fallback", "graphs", "hand_over", "fork", "comparison", "nccl", "long_run", "hang"]
)
def test_libprof_passes_the_rehearsal(tmp_path, check):
    status, rows = rehearse(tmp_path, check)
    verdicts = {verdict for verdict, _ in rows.values()}
    if check == "fallback" and verdicts == {"not run"}:
        pytest.skip("needs the right to make a mount namespace")
    assert status == 0 and verdicts - {"seen"} == {"pass"}, rows


@pytest.mark.long
def test_the_rest_of_the_rehearsal(tmp_path):
    status, rows = rehearse(tmp_path, "cupti_cost", "attach", "lightning_fsdp", "lightning_compile", "lightning_nvtx")
    assert status == 0 and len(rows) == 6 and rows["Lightning: torch.compile"][0] == "pass", rows
    assert rows["prof attach, with a graph built earlier"][0] == "pass"


def test_missing_kernels_fail_their_rows(tmp_path):
    status, rows = rehearse(tmp_path, "injection", "graphs", DROP_EVERY=10)
    assert status == 1 and [verdict for verdict, _ in rows.values()] == ["FAIL", "FAIL"]


def test_a_job_that_breaks_fails_its_row_and_the_rest_still_run(tmp_path):
    status, rows = rehearse(tmp_path, "cupti_late_start", "cupti_injection", SUBSCRIBED=1)
    assert status == 1 and rows["cupti_late_start"][0] == "FAIL" and "error 39" in rows["cupti_late_start"][1]
    assert named_switches(rows) == {"INJECTION": 1}
