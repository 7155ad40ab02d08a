"""libprof under the CUDA build of torch: the cases that gpu-check runs on a GPU, here on the rig."""

import time

import memory_trials
import pytest
import rig
from cases import CASES, train
from harness import BUILD, environment, perfetto
from machine import PASS, Machine

pytestmark = pytest.mark.alone

OLD_TORCH = "old-torch-3.10"
MAIN_JOB = "lightning_fsdp_slow_loader"
QUICK = {"slow_hook", "sync_in_hook", "healthy_graph"}
ON_OLD_TORCH = ["slow_hook", "sync_in_hook", "optimizer_in_backward", "full_launch_queue", "healthy_graph"]
ON_OLD_TORCH += ["healthy_ddp", "ddp_slow_hook", "fsdp1_slow_hook", "late_to_cpu_barrier", "uneven_all_to_all"]


class Rig(Machine):
    def __init__(self, folder, name):
        environment(name)
        super().__init__(BUILD, folder, time.monotonic() + 550, gpus=2, is_rig=True)
        self.environment.update(rig.variables(name))
        self.python = rig.python(name)

    def training(self, ranks, *words):
        return [self.python, *super().training(ranks, *words)[1:]]


@pytest.fixture
def machine(tmp_path, request):
    machine = Rig(tmp_path, getattr(request, "param", "venv"))
    yield machine
    machine.end_jobs()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.long) for name in CASES if name != MAIN_JOB]
)
def test_case(machine, name):
    CASES[name].run(machine)


@pytest.mark.long
@pytest.mark.parametrize("machine", [OLD_TORCH], indirect=True)
@pytest.mark.parametrize("name", ON_OLD_TORCH)
def test_case_on_cuda_12_with_the_older_nccl_group(machine, name):
    CASES[name].run(machine)


def test_lightning_with_fsdp_names_the_slow_loader_and_shows_both_passes_in_perfetto(machine, tmp_path):
    run = CASES[MAIN_JOB].run(machine)
    machine.prof("export", run.job.runs, "--steps", "10:13", "-o", tmp_path / "trace.pftrace")
    (rows,) = perfetto(
        tmp_path / "trace.pftrace",
        """SELECT DISTINCT process.name, thread.name, EXTRACT_ARG(kernel.arg_set_id, 'debug.phase')
        FROM flow JOIN slice kernel ON kernel.id = flow.slice_in JOIN slice call ON call.id = flow.slice_out
        JOIN thread_track ON thread_track.id = call.track_id JOIN thread USING (utid) JOIN process USING (upid)
        WHERE kernel.category = 'kernel'""",
    )
    for rank in (0, 1):
        launched = {(thread, phase) for process, thread, phase in rows if f"rank {rank}" in process}
        assert {("MainThread", "forward"), (f"autograd (GPU {rank})", "backward")} <= launched


@pytest.mark.long
def test_a_non_blocking_communicator_keeps_its_bytes_lines_and_matches(machine):
    run = train(machine, "fsdp slowdata steps=20", 2, CUDASIM_NCCL_NONBLOCKING=1)
    run.expect_first("slow_read", rank=1)
    assert run.query("SELECT COUNT(*), MIN(bytes) > 0, MIN(module IS NOT NULL) FROM collectives WHERE step = 10") == [
        (2 * 8, 1, 1)
    ]
    assert run.query("SELECT DISTINCT file LIKE '%training.py' FROM kernels WHERE collective IS NOT NULL") == [(1,)]


@pytest.mark.parametrize(
    "machine, check",
    [
        ("venv", "out_of_memory"),
        pytest.param("venv", "fragmentation", marks=pytest.mark.long),
        pytest.param("venv", "memory_growth", marks=pytest.mark.long),
        pytest.param(OLD_TORCH, "out_of_memory", marks=pytest.mark.long),
    ],
    indirect=["machine"],
)
def test_a_devices_memory_agrees_with_torchs_own_figures(machine, check):
    rows = list(getattr(memory_trials, check)(machine))
    assert {row.verdict for row in rows} == {PASS}, rows


def test_the_peak_of_a_device_includes_expandable_segments_which_cupti_does_not_report(session):
    environment("venv")
    source = """
        import torch
        block = torch.empty(200 << 20, dtype=torch.uint8, device="cuda").zero_()
        torch.cuda.synchronize()
        assert torch.cuda.memory_snapshot()[0]["is_expandable"]
        print(torch.cuda.max_memory_reserved())
    """
    variables = rig.variables("venv") | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    reserved = int(session.python(source, interpreter=rig.python(), env=variables).stdout)
    assert session.report()["ranks"][0]["gpu"]["peak_memory_bytes"] == reserved >= 200 << 20
