"""usage: memory_jobs.py full|fragmented|growing

Trains on a device that is made small. When that runs out, it prints what torch's own snapshot says each line holds.
"""

import collections
import json
import sys

import torch
from torch import nn

MIB = 1 << 20
DEVICE_BYTES = 400 * MIB
KEPT_BYTES_PER_STEP = 4 * MIB


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(512, 2048, device="cuda"), nn.Linear(2048, 512, device="cuda")

    def forward(self, x):
        wide = self.up(x)
        active = nn.functional.gelu(wide)
        return x + self.down(active)


def print_holders(*_):
    """A block that autograd's thread has made has no frames."""
    held = collections.Counter()
    for block in (block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]):
        if block["state"] == "active_allocated":
            lines = (frame["line"] for frame in block.get("frames", ()) if frame["filename"] == __file__)
            held[next(lines, 0)] += block["size"]
    print(json.dumps({"held": held}), flush=True)


def train(steps, after_step):
    model = nn.Sequential(*(Block() for _ in range(4)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(256, 512, device="cuda")).square().mean().backward()
        optimizer.step()
        after_step(model)


def full():
    kept = []
    train(100, lambda model: kept.append(model(torch.randn(128, 512, device="cuda")).mean()))


def fragmented():
    torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
    pieces = [torch.empty(15 * MIB, dtype=torch.uint8, device="cuda") for _ in range(20)]
    del pieces[::2]
    torch.empty(120 * MIB, dtype=torch.uint8, device="cuda")


def growing():
    kept = []
    train(40, lambda _: kept.append(torch.empty(KEPT_BYTES_PER_STEP, dtype=torch.uint8, device="cuda")))
    capacity = torch.cuda.get_device_properties(0).total_memory
    print(json.dumps({"peak": torch.cuda.max_memory_allocated(), "capacity": capacity, "kept": KEPT_BYTES_PER_STEP}))


if __name__ == "__main__":
    torch.cuda.set_per_process_memory_fraction(DEVICE_BYTES / torch.cuda.get_device_properties(0).total_memory)
    torch.cuda.memory._record_memory_history(stacks="python")
    torch._C._cuda_attach_out_of_memory_observer(print_holders)
    {"full": full, "fragmented": fragmented, "growing": growing}[sys.argv[1]]()
