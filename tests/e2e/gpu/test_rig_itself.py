"""The rig, without libprof: that the CUDA build of torch behaves on it as tests/cudasim/README.md says.

Kernel times are read from CUDA events, which lie on the simulator's timeline, so a busy machine can only add to them.
"""

import json
import subprocess
import textwrap

import pytest
import rig
from harness import CACHE, ROOT, environment, torchrun

TRAINING = ROOT / "tests" / "gpu" / "training.py"
OLD_TORCH = "old-torch-3.10"

PRELUDE = """
import os, time, torch, torch.distributed as dist
def spin(ms): torch.cuda._sleep(ms * 1_700_000)
def mark():
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event
"""

# An NVTX tool that prints each range, with the size and the peer of a send or a receive.
NVTX_PRINTER = r"""
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stdio.h>
#include <string.h>
static nvtxStringHandle_t keep(nvtxDomainHandle_t domain, const char *text) { return (nvtxStringHandle_t)strdup(text); }
static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range)
{
    const nvtxPayloadData_t *data = range->reserved0 ? (void *)range->payload.ullValue : NULL;
    const long *fields = data && data->size == 24 ? data->payload : (long[]){0, 0, 0};
    return dprintf(1, "push %s %ld %d\n", (const char *)range->message.registered, fields[1], (int)fields[2]), 0;
}
static int pop(nvtxDomainHandle_t domain) { return dprintf(1, "pop\n"), 0; }
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exports)
{
    NvtxFunctionTable table;
    unsigned size;
    ((const NvtxExportTableCallbacks *)exports(NVTX_ETID_CALLBACKS))
        ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
    *table[NVTX_CBID_CORE2_DomainRegisterStringA] = (NvtxFunctionPointer)keep;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
"""


def on_rig(name="venv", **switches):
    assert rig.is_built(name), "make test-setup builds the rig, and make test-long the one for the older torch"
    return {"preload": False, "env": rig.variables(name) | {f"CUDASIM_{key}": value for key, value in switches.items()}}


def run_ranks(session, source, ranks, **variables):
    """Each rank's output. The ranks meet through a file, which spares the start of torchrun."""
    join = f"""
        rank = int(os.environ["RANK"])
        torch.cuda.set_device(rank)
        store, device = "file://{session.folder}/store", torch.device("cuda", rank)
        dist.init_process_group("nccl", store, rank=rank, world_size={ranks}, device_id=device)
        cpu_group = dist.new_group(backend="gloo")
    """
    leave = "torch.cuda.synchronize(); dist.barrier(cpu_group); time.sleep(0.2); dist.destroy_process_group()"
    script = session.script(PRELUDE + textwrap.dedent(join) + textwrap.dedent(source) + leave)
    shared = on_rig(DEVICES=ranks)["env"] | variables
    jobs = [session.start(rig.python(), script, preload=False, env=shared | {"RANK": rank}) for rank in range(ranks)]
    outputs = [job.communicate() for job in jobs]
    assert [job.returncode for job in jobs] == [0] * ranks, [errors for _, errors in outputs]
    return [output for output, _ in outputs]


def test_one_process_has_a_bounded_queue_timed_kernels_real_copies_and_two_devices(session):
    source = """
        import threading
        cell = torch.zeros(1, device="cuda")
        began = mark(); spin(200); ended = mark()
        for _ in range(1024):
            cell.add_(1)
        assert ended.query(), "the launch that overfills the queue waits for the oldest"
        assert began.elapsed_time(ended) >= 200

        assert torch.arange(5).cuda().to("cuda:1").tolist() == [0, 1, 2, 3, 4]
        assert torch.full((3,), 7.0, device="cuda").tolist() == [7, 7, 7]

        threads = []
        net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8)).cuda()
        net[0].weight.register_hook(lambda _: threads.append(threading.current_thread()))
        net(torch.ones(2, 3, 8, 8, device="cuda")).sum().backward()
        assert threads and threading.main_thread() not in threads

        torch.cuda.synchronize()
        spin(3_600_000); stuck = mark()
        for _ in range(1023):
            cell.add_(1)
        with torch.cuda.device(1):
            spin(1); torch.cuda.synchronize()
        assert not stuck.query(), "neither a queue with room nor the other device waits"
        os._exit(0)
    """
    options = on_rig()
    options["env"]["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    session.python(PRELUDE + textwrap.dedent(source), interpreter=rig.python(), **options)


@pytest.mark.long
def test_a_send_waits_for_its_receive_alone_and_a_collective_for_all(session):
    source = """
        data = torch.zeros(4, device="cuda")
        dist.all_to_all_single(torch.empty(3, device="cuda"), torch.empty(3, device="cuda"), [1, 1, 1], [1, 1, 1])
        torch.cuda.synchronize()

        def waits_for(late, operation):
            if rank != late:
                operation()
                done = mark()
                time.sleep(0.1)
                assert not done.query()
            dist.barrier(cpu_group)
            if rank == late:
                operation()
            torch.cuda.synchronize()

        def pass_on():
            operation = dist.P2POp(dist.isend, data, 1) if rank == 0 else dist.P2POp(dist.irecv, data, 0)
            for request in dist.batch_isend_irecv([operation]):
                request.wait()

        if rank == 2:
            dist.barrier(cpu_group)
        else:
            waits_for(1, pass_on)
        dist.barrier(cpu_group)
        waits_for(2, lambda: dist.all_reduce(data))

        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            dist.all_reduce(data)
        for late in (0, 1):
            waits_for(late, graph.replay)
        del graph

        sizes = torch.tensor([rank + 5]).cuda()
        dist.broadcast(sizes, 2)
        assert sizes.item() == 7
    """
    run_ranks(session, source, 3)


@pytest.mark.parametrize("is_blocking", [True, pytest.param(False, marks=pytest.mark.long)])
def test_an_uneven_all_to_all_is_a_range_for_each_send_and_receive_and_one_kernel(session, is_blocking):
    printer, headers = session.folder / "printer.so", CACHE / "cuda-13/nvidia/cu13/include"
    compiler = ["cc", "-shared", "-fPIC", "-isystem", headers, "-o", printer, "-xc", "-"]
    subprocess.run(compiler, input=NVTX_PRINTER, text=True, check=True)
    source = f"""
        import ctypes, sys, threading, types
        sys.path.append({str(ROOT / "tests" / "cudasim")!r})
        from observer import Observer
        class Printer(Observer):
            def on_call(self, call):
                if "nccl" in (call.kernel or ""):
                    is_caller = threading.current_thread() is threading.main_thread()
                    os.write(1, f"launch {{'SendRecv' in call.kernel}} {{is_caller}}\\n".encode())
        sent, received = [3, 1], [[3, 3], [1, 1]][rank]
        target, rows = torch.empty(sum(received), device="cuda"), torch.empty(4, device="cuda")
        cuda = types.SimpleNamespace(cupti=ctypes.CDLL("libcupti.so.13"))
        printer = Printer(types.SimpleNamespace(init=lambda: cuda), kinds=())
        os.write(1, b"from here\\n")
        dist.all_to_all_single(target, rows, received, sent)
        cuda.cupti.cuptiUnsubscribe(printer.subscriber)
        os.write(1, b"to here\\n")
    """
    variables = {"NVTX_INJECTION64_PATH": printer, "CUDASIM_NCCL_NONBLOCKING": int(not is_blocking)}
    output = run_ranks(session, source, 2, **variables)[0]
    start, exchange = output.split("to here")[0].split("from here\n")
    # The range of init ends through nvtxRangePopPayload, which this tool does not receive.
    assert "push ncclCommInitRankConfig" in start and start.count("push") == start.count("pop") + 1
    lines = exchange.splitlines()
    calls = sorted(line for line in lines if line.startswith(("push ncclSend", "push ncclRecv")))
    assert calls == ["push ncclRecv 12 0", "push ncclRecv 12 1", "push ncclSend 12 0", "push ncclSend 4 1"]
    ending = ["launch True True", "pop"] if is_blocking else ["pop", "launch True False"]
    assert lines[-3:] == ["push ncclGroupEnd 0 0", *ending] and exchange.count("launch") == 1


def summary_of(session, name, ranks, words):
    command = [TRAINING, *words.split(), "steps=22"]
    command = torchrun(ranks, *command, interpreter=rig.python(name)) if ranks > 1 else [rig.python(name), *command]
    return json.loads(session.run(*command, **on_rig(name)).stdout.splitlines()[-1])


JOBS = [
    (1, "plain workers fp16 clip fused checkpoint evaluate item"),
    (1, "plain inbackward heavy=5"),
    (1, "graph"),
    (1, "devices"),
    (1, "lightning two nobar"),
    (2, "ddp latebarrier"),
    (2, "fsdp1 bf16"),
    (2, "pipeline"),
    (2, "pipeline batched"),
    (2, "alltoall"),
    (2, "lightning fsdp evaluate"),
]
NEEDS_NEW_TORCH = [(2, "fsdp eager"), (1, "compile"), (1, "compile graphs")]


@pytest.mark.long
@pytest.mark.parametrize(
    "name, ranks, words", [("venv", *job) for job in JOBS + NEEDS_NEW_TORCH] + [(OLD_TORCH, *job) for job in JOBS]
)
def test_each_job_takes_all_its_steps(session, name, ranks, words):
    environment(name)
    warm_up = words == "graph"
    assert summary_of(session, name, ranks, words)["steps"] == 22 + warm_up


@pytest.mark.long
@pytest.mark.parametrize("name", ["venv", OLD_TORCH])
def test_torchs_own_profiler_gets_kernels(session, name):
    environment(name)
    assert summary_of(session, name, 1, "kineto")["kineto_events"] > 50
