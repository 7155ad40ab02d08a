"""Models whose layers are known. It ends by printing, as JSON, the classes of those that it has called, by their paths.

usage: layered.py SHAPE [STEPS]    With 0 steps, it trains until its standard input ends.
"""

import json
import select
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

SHAPE, STEPS = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 12
WIDTH = 128


class Nap(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        time.sleep(0.01)
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        time.sleep(0.03)
        return gradient


class Sleeper(nn.Module):
    def forward(self, x):
        return Nap.apply(x)


class Block(nn.Module):
    def __init__(self, hidden, activation):
        super().__init__()
        self.up, self.activation, self.down = nn.Linear(WIDTH, hidden), activation, nn.Linear(hidden, WIDTH)

    def forward(self, x):
        return x + self.down(self.activation(self.up(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        shared = nn.GELU()
        widths = [8192 if SHAPE == "odd" and i == 5 else WIDTH for i in range(8)]
        self.blocks = nn.ModuleList(Block(width, shared) for width in widths)
        sleeps = SHAPE in ("sleeper", "checkpoint", "reentrant")
        self.head = nn.Sequential(nn.Linear(WIDTH, 4), Sleeper() if sleeps else nn.Tanh())

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        if SHAPE in ("checkpoint", "reentrant"):
            return checkpoint(self.head, x, use_reentrant=SHAPE == "reentrant")
        return nn.Softmax(-1)(self.head(x))


def wrapped(model):
    if SHAPE in ("ddp", "fsdp", "fsdp1"):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    if SHAPE == "ddp":
        model(torch.ones(1, WIDTH))
        return nn.parallel.DistributedDataParallel(model)
    if SHAPE == "fsdp":
        mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
        for module in (*model.blocks, model):
            dist.fsdp.fully_shard(module, mesh=mesh)
    if SHAPE == "fsdp1":
        from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

        model.blocks[1] = checkpoint_wrapper(model.blocks[1])
        policy = dist.fsdp.wrap.ModuleWrapPolicy({Block})
        return dist.fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"))
    if SHAPE == "compiled":
        return torch.compile(model, backend="aot_eager")
    if SHAPE == "compiled_blocks":
        for i, block in enumerate(model.blocks):
            model.blocks[i] = torch.compile(block, backend="aot_eager", fullgraph=True)
    if SHAPE == "parts":
        return model.forward
    return model


def is_over(step):
    if step == 3 and not STEPS:
        print("ready", flush=True)
    return step == STEPS if STEPS else select.select([sys.stdin], [], [], 0)[0]


def main():
    torch.manual_seed(0)
    model = Net()
    paths = {path: type(module).__name__ for path, module in model.named_modules() if path != "blocks"}
    teacher = Net().requires_grad_(False) if SHAPE == "two" else None
    run = wrapped(model)
    optimizer = torch.optim.SGD((run if SHAPE == "fsdp1" else model).parameters(), 0.01)
    step = 0
    while not is_over(step):
        x = torch.randn(64, WIDTH)
        loss = run(x).square().mean() + (teacher(x).mean() if teacher else 0)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"] if "compiled" in SHAPE else 0
    print(json.dumps({"paths": paths, "loss": loss.item(), "graphs": graphs}))
    time.sleep(0.2 * dist.is_initialized())


if "fsdp" in SHAPE:
    import torch.distributed.fsdp.wrap
main()
