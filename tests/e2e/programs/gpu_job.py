"""One rank of a data-parallel job on the simulated GPU: real torch on the CPU, whose hooks launch the kernels.

Its all-reduces are asynchronous, and the host runs ahead of the GPU by a few steps.
usage: gpu_job.py FAULT; the fault is on rank 1, from step 10.
"""

import os
import signal
import sys
import threading
import time

import torch
from cudasim import FOREVER, Cuda
from torch.utils.data import DataLoader, Dataset

RANK, RANKS, FAULT = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), sys.argv[1]
STEPS, SYNC_EVERY = 40, 4

cuda = Cuda()
communicator = cuda.communicator("nccl", RANK, RANKS)


def fault_at(step):
    return FAULT if (RANK == 1 or RANKS == 1) and step >= 10 else None


def planted_slow_read():
    time.sleep(0.12)


def planted_slow_forward():
    deadline = time.perf_counter() + 0.12
    while time.perf_counter() < deadline:
        sum(range(5000))


def planted_garbage():
    cycles = [[] for _ in range(300_000)]
    for cycle in cycles:
        cycle.append(cycle)


def planted_slow_kernel():
    cuda.launch("throttled", us=40_000)


def planted_endless_kernel():
    cuda.launch("spins_for_ever", us=FOREVER)


def planted_hang():
    threading.Event().wait()


def planted_kill():
    os.kill(os.getpid(), signal.SIGKILL)


def planted_out_of_memory():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def planted_sync():
    cuda.item()  # the host has nothing queued when this returns
    time.sleep(0.015)


def planted_host_work():
    time.sleep(0.1)


class Batches(Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, step):
        if fault_at(step) == "slow_read":
            planted_slow_read()
        return torch.ones(4)


class Model(torch.nn.Linear):
    def forward(self, inputs, step):
        cuda.launch("forward_gemm", us=10_000)
        if fault_at(step) not in (None, "none", "slow_read"):
            globals()[f"planted_{FAULT}"]()
        return super().forward(inputs)


def launch_backward(_):
    cuda.launch("backward_gemm", us=20_000, c_thread=True)
    communicator.collective("AllReduce", 1 << 20, us=1000)


def main():
    model = Model(4, 1)
    model.weight.register_hook(launch_backward)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    cuda.malloc(1 << 30)
    communicator.collective("AllReduce", 4)
    cuda.synchronize()
    for step, inputs in enumerate(DataLoader(Batches(), batch_size=None)):
        model(inputs, step).sum().backward()
        optimizer.step()
        if step % SYNC_EVERY == SYNC_EVERY - 1:
            cuda.item()


main()
