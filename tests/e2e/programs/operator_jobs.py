"""Loops whose operators torch.profiler also counts. usage: operator_jobs.py LOOP

Prints as JSON what torch.profiler's table has for a late step: each name, its shapes and its calls.
"""

import contextlib
import json
import sys
from collections import Counter

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

PLAIN_STEPS, PROFILED_STEPS = 4, 3


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x / 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2  # by hand


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU())
        self.encoder = nn.TransformerEncoderLayer(8, 2, 24, dropout=0, batch_first=True)
        self.head = nn.Linear(16, 5)

    def forward(self, images):
        x = self.stem(images)  # the stem
        x = x.reshape(4, 2, 2, 2, 3, 3).sum(1, keepdim=True).expand(-1, 2, -1, -1, -1, -1).reshape(4, 8, 9)
        x = checkpoint(self.encoder, x.transpose(1, 2), use_reentrant=False)
        x = torch.cat([x[:, torch.tensor([0])].squeeze(1), Halved.apply(x.double().mean(1)).float()], 1)
        return self.head(x)  # the head


def loss_of(model):
    return nn.functional.cross_entropy(model(torch.randn(4, 3, 7, 7)), torch.zeros(4, dtype=torch.int64))


def plain(model):
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()

    return step


def accumulating(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=True)

    def step():
        for _ in range(3):
            loss_of(model).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def adversarial(model):
    critic = nn.Linear(5, 1)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.01) for each in (critic, model)]

    def step():
        for optimizer, sign in zip(optimizers, (1, -1)):
            critic.zero_grad(), model.zero_grad()
            (sign * critic(model(torch.randn(4, 3, 7, 7))).mean()).backward()
            optimizer.step()

    return step


def by_hand(model):
    def step():
        model.zero_grad()
        loss_of(model).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.sub_(parameter.grad, alpha=0.01)

    return step


def inferring(model):
    model.eval()

    @torch.no_grad()
    def step():
        model(torch.randn(4, 3, 7, 7)).argmax(1)

    return step


def table_of(profiled):
    rows = profiled.key_averages(group_by_input_shape=True)
    return Counter({(row.key, json.dumps(row.input_shapes)): row.count for row in rows})


def table_of_tree(profiled):
    """The same table for torch 2.2, whose own nests operators by times in whole microseconds: it now and then counts an
    overload twice, or takes two quick calls in a row for one."""
    results = profiled.profiler.kineto_results
    shapes = {event.correlation_id(): event.shapes() for event in results.events()}
    counts, pending = Counter(), list(results.experimental_event_tree())
    while pending:
        event = pending.pop()
        pending += event.children
        is_overload = event.parent and [child.name for child in event.parent.children] == [event.parent.name]
        counts[event.name, json.dumps(shapes[event.correlation_id])] += not is_overload
    return +counts


def main(loop):
    torch.manual_seed(0)
    step = globals()[loop](Network())
    profiles = [contextlib.nullcontext()] * PLAIN_STEPS
    profiles += [profile(activities=[ProfilerActivity.CPU], record_shapes=True) for _ in range(PROFILED_STEPS)]
    for each in profiles:
        with each:
            step()
    counts = (table_of_tree if torch.__version__ < "2.3" else table_of)(profiles[-1])
    rows = [(name, json.loads(shapes), count) for (name, shapes), count in counts.items()]
    print(json.dumps([row for row in rows if not row[0].startswith("Optimizer.")]))


main(sys.argv[1])
