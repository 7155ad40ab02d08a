"""A model of eight blocks under AdamW, with a held-out loss, and a cache that fills in the first third and stays.

[kept_graph]
about: a running total of the held-out loss keeps each step's graph
kinds: memory
shape: growing
first_try: silent

[kept_until_full]
about: the same, until an allocation fails
kinds: death memory
first_try: wrong

[kept_arrays]
about: a copy of each step's inputs is kept as a NumPy array
kinds: memory
says: outside tensors
shape: growing
first_try: silent
"""

import resource

import torch
import truth
from torch import nn
from truth import fault


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(256, 512), nn.Linear(512, 256)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(x)))


def limit_address_space(spare_bytes):
    with open("/proc/self/statm") as statm:
        limit = int(statm.read().split()[0]) * resource.getpagesize() + spare_bytes
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


model = nn.Sequential(*(Block() for _ in range(8)))
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
inputs, held_out, cache, arrays, total = torch.randn(4096, 256), torch.randn(128, 256), {}, [], 0
for step in range(90):
    if step % 30 not in cache:
        cache[step % 30] = inputs.roll(step, 0)
    truth.lap("data other")
    optimizer.zero_grad()
    model(cache[step % 30][:512]).square().mean().backward()
    optimizer.step()
    truth.step()
    with torch.set_grad_enabled(fault in ("kept_graph", "kept_until_full")):
        total += model(held_out).square().mean()  # fault: kept_graph kept_until_full
    truth.lap("training evaluation other")
    if fault == "kept_arrays":
        arrays.append(inputs.numpy().copy())
    if fault == "kept_until_full" and step == 32:
        limit_address_space(200 << 20)
    truth.lap("other")
