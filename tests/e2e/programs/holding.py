"""usage: holding.py MODE. A small training, and something that it holds on to. `endless` steps until its input ends."""

import os
import resource
import select
import sys
import threading

import torch
from torch import nn

MIB = 1 << 20
mode, kept = sys.argv[1], []


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(1024, 1024))
        self.wide = nn.Linear(1024, 2048, bias=False)

    def forward(self, x):
        return self.wide(x @ self.table).tanh()


def hand_to_thread(tensors):
    thread = threading.Thread(target=tensors.clear)
    thread.start()
    thread.join()


def fork_and_allocate():
    child = os.fork()
    if not child:
        kept.clear()
        os._exit(int(torch.ones(MIB).sum() != MIB))
    assert os.waitpid(child, 0)[1] == 0


def hold(step):
    if mode == "graphs":
        kept.append(model(torch.ones(512, 1024)).mean())
        if step == 20:
            torch.empty(1 << 50)
    elif mode == "small_tensors":
        kept.extend(torch.ones(4096) for _ in range(256))
    elif mode == "bytes":
        kept.append(b"x" * 6 * MIB)
    elif mode == "descriptors":
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        kept.extend(os.pipe() for _ in range(4))
    elif mode == "healthy":
        kept.extend(torch.ones(MIB) for _ in range(step < 25))
        hand_to_thread([torch.ones(MIB), torch.ones(MIB).share_memory_()])
    elif mode == "endless":
        kept.append(torch.ones(MIB // 4))
        del kept[:-100]
        if step % 10 == 0:
            fork_and_allocate()


model = Net()
optimizer = torch.optim.Adam(model.parameters())
for step in range(10**6 if mode == "endless" else 40):
    optimizer.zero_grad()
    model(torch.ones(4, 1024)).sum().backward()
    optimizer.step()
    hold(step)
    if mode == "endless" and step == 100:
        print("ready", flush=True)
    if mode == "endless" and select.select([0], [], [], 0)[0]:
        break
