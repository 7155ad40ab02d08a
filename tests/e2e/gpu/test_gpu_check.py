"""make gpu-check: what it does without a GPU, and its rehearsal on the rig."""

import os
import re
import subprocess
import sys
import tarfile

import model_trials
import pytest
import rig
import saved_buffers
import trials
from cases import CASES
from harness import BUILD, ROOT, environment, wait_for

CHECK = ROOT / "tests" / "gpu" / "check.py"
QUESTIONS = ("cupti_injection", "cupti_late_start", "cupti_hang")


def make_gpu_check(tmp_path, **variables):
    command = ["make", "-s", "-C", ROOT, "gpu-check", f"OUT={tmp_path}/out"]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)


def on_rig(name="venv", **switches):
    environment(name)
    return {**os.environ, **rig.variables(name), **{f"CUDASIM_{key}": str(value) for key, value in switches.items()}}


def rows_in(out):
    """Each row's verdict and detail, by its name."""
    table = (out / "table.txt").read_text()
    rows = re.findall(r"^(.+?) {2,}(pass|FAIL|seen|not run) *(.*)$", table, re.MULTILINE)
    return {name: (verdict, detail) for name, verdict, detail in rows}


def rehearse(out, *checks, name="venv", **switches):
    """The exit status and the rows."""
    command = [rig.python(name), CHECK, "--out", out, *(["--only", *checks] if checks else [])]
    done = subprocess.run(command, env=on_rig(name, **switches), capture_output=True, text=True)
    assert "the rig, not a GPU" in done.stdout, done.stderr
    assert (out / "table.txt").read_text() in done.stdout
    return done.returncode, rows_in(out)


def verdicts(rows):
    return [verdict for verdict, _ in rows.values()]


def named_switches(rows):
    return {name: int(value) for _, detail in rows.values() for name, value in re.findall(r"\(([A-Z_]+)=(\d+)", detail)}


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


def kinds_in_saved_buffers(out):
    """Walks them as CUPTI 13 lays them out. Each kernel's name must be there too."""
    with tarfile.open(out / "fixtures.tar.gz") as archive:
        (stem,) = [name.removesuffix(".buffers") for name in archive.getnames() if re.search(r"\d.buffers", name)]
        data = archive.extractfile(f"{stem}.buffers").read()
        names = dict(line.split() for line in archive.extractfile(f"{stem}.names"))
    kinds = set()
    for buffer in saved_buffers.split(data):
        for kind, offset in saved_buffers.records(buffer):
            kinds.add(kind)
            if kind == saved_buffers.KERNEL:
                address = saved_buffers.word_at(buffer, offset + saved_buffers.NAME_OFFSET)
                assert names[b"%#x" % address].startswith(b"_Z")
    return kinds


def test_the_answers_are_the_simulators_switches_and_the_saved_buffers_are_whole(tmp_path):
    status, rows = rehearse(tmp_path, *QUESTIONS, **OPPOSITE)
    assert (status, named_switches(rows)) == (0, OPPOSITE)
    assert kinds_in_saved_buffers(tmp_path) >= {10, 1, 22, 49}


@pytest.mark.long
@pytest.mark.parametrize("name, switches", [("old-torch-3.10", {}), ("venv", {"FORCED_FLUSH": 2})])
def test_other_switches_give_other_answers(tmp_path, name, switches):
    status, rows = rehearse(tmp_path, *QUESTIONS, "launch_queue", name=name, QUEUE_DEPTH=300, **switches)
    assert (status, named_switches(rows)) == (0, USUAL | switches | {"QUEUE_DEPTH": 300})


@pytest.mark.long
def test_an_answer_that_rules_out_a_later_question_leaves_it_not_run(tmp_path):
    status, rows = rehearse(tmp_path, *QUESTIONS, RESUBSCRIBE=0, FLUSH_BLOCKS=2)
    assert status == 0 and named_switches(rows).items() >= {"RESUBSCRIBE": 0, "FLUSH_BLOCKS": 2}.items()
    assert verdicts(rows).count("not run") == 2


@pytest.mark.long
def test_libprof_passes_the_quick_rows(tmp_path):
    status, rows = rehearse(tmp_path, "injection", "graphs", "fork", "exit_order")
    assert (status, verdicts(rows)) == (0, ["pass"] * 5), rows


@pytest.mark.long
@pytest.mark.alone
@pytest.mark.timeout(3600)
def test_libprof_passes_the_whole_rehearsal(tmp_path):
    status, rows = rehearse(tmp_path)
    not_run = {name for name, (verdict, _) in rows.items() if verdict == "not run"}
    impossible = {"the loss is unchanged", "libprof starts without injection", "nvidia-smi says the same"}
    assert status == 0 and not_run <= impossible | model_trials.CHECKS.keys(), rows
    assert rows.keys() >= CASES.keys()


@pytest.mark.long
def test_a_case_runs_with_its_assertions_unless_it_needs_more_gpus(tmp_path):
    status, rows = rehearse(tmp_path, "healthy_graph", "healthy_ddp", DEVICES=1, NO_RECORDS=1)
    assert status == 1 and rows["healthy_ddp"] == ("not run", "needs 2 GPUs")
    assert rows["healthy_graph"][0] == "FAIL" and rows["healthy_graph"][1].startswith("expected ")


@pytest.mark.long
def test_missing_kernels_fail_their_rows(tmp_path):
    status, rows = rehearse(tmp_path, "injection", "graphs", DROP_EVERY=10)
    assert (status, verdicts(rows)) == (1, ["FAIL", "FAIL"])


def test_what_breaks_fails_its_row_alone_and_finished_rows_outlast_a_kill(session):
    source = f"""
        import sys
        sys.path.append({str(CHECK.parent)!r})
        import check, machine

        def raises(_):
            yield machine.Row("before the exception", machine.PASS, "")
            raise ZeroDivisionError

        def crashes(here):
            yield here.spawn("crash", ["sh", "-c", "echo last words >&2; exit 3"]).finish()

        def never_ends(_):
            yield machine.Row("the last row", machine.PASS, "")
            sys.stdin.read()

        check.ONE_AT_A_TIME.update(check.by_name(raises, crashes, never_ends))
        check.CHECKS.update(check.ONE_AT_A_TIME)
        check.main()
    """
    out = session.folder / "out"
    command = [rig.python(), session.script(source), "--out", out, "--only", "raises", "crashes", "never_ends"]
    variables = rig.variables() | {"TMPDIR": session.folder}
    process = session.start(*command, preload=False, env=variables, stdin=subprocess.PIPE)
    wait_for(lambda: (out / "table.txt").exists() and "the last row" in rows_in(out), "the last row")
    process.kill()
    process.communicate()
    rows = rows_in(out)
    assert verdicts(rows) == ["pass", "FAIL", "FAIL", "pass"]
    assert "ZeroDivisionError" in rows["raises"][1] and "exit status 3: last words" in rows["crashes"][1]
    with tarfile.open(out / "logs.tar.gz") as archive:
        assert b"in raises" in archive.extractfile("logs/raises/traceback.txt").read()
        assert archive.extractfile("logs/crashes/00-crash.err").read() == b"last words\n"


def kernels(lead_in, adds):
    return {"tan_kernel": (lead_in, 1), "add": (adds, 100)}


@pytest.mark.parametrize(
    "ours, controls, passes",
    [
        (kernels(200, 50), [kernels(200, 50), kernels(200, 50)], True),
        (kernels(200, 50), [kernels(190, 50), kernels(0, 47)], True),
        (kernels(200, 50), [kernels(0, 48), kernels(0, 47)], True),
        (kernels(200, 51), [kernels(200, 50), kernels(200, 50)], False),
        (kernels(200, 49), [kernels(190, 50), kernels(0, 47)], False),
        (kernels(190, 50), [kernels(190, 50), kernels(190, 50)], False),
    ],
)
def test_the_comparison_forgives_torch_profiler_its_losses_and_libprof_none(ours, controls, passes):
    assert all(row.verdict == "pass" for row in trials.compare_kernels(ours, *controls)) == passes
