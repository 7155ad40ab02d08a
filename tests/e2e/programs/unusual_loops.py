"""Loops that are more than a DataLoader and an optimizer, each in a forked process that calls itself a rank. All make
STEPS steps, and most sleep once in each.

usage: unusual_loops.py NAME...
"""

import concurrent.futures
import copy
import itertools
import queue
import threading
import time

import torch
import torch._dynamo  # noqa: F401 - the optimizers import it, which takes seconds in each child otherwise
from as_ranks import run_named
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm

STEPS = 6
PAUSE = 0.02


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh())


def setup():
    model = network()
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def update(model, optimizer, inputs=None):
    optimizer.zero_grad()
    model(torch.ones(2, 4) if inputs is None else inputs).sum().backward()
    optimizer.step()


class Augment(nn.Module):
    def forward(self, row):
        time.sleep(PAUSE / 4)
        return row


def stream(count=STEPS):
    augment = Augment()
    for _ in range(count):
        yield torch.stack([augment(torch.ones(4)) for _ in range(4)])


class Shards:
    def __init__(self):
        self.left = STEPS

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        time.sleep(PAUSE)
        return torch.ones(2, 4)


def get_batch():
    time.sleep(PAUSE)
    return torch.ones(2, 4)


def generator_with_transforms():
    pair = setup()
    for inputs in stream():
        update(*pair, inputs)


def iterator_in_a_progress_bar():
    pair = setup()
    for _, inputs in enumerate(tqdm(Shards(), disable=True)):
        update(*pair, inputs)


def next_in_a_while_loop():
    pair, rows = setup(), stream()
    while (inputs := next(rows, None)) is not None:
        update(*pair, inputs)


def function_that_gets_a_batch():
    model, optimizer = setup()
    for step in range(STEPS):
        if step % 2 == 0:
            model.eval()
            with torch.no_grad():
                for _ in range(20):
                    model(next(iter(DataLoader(torch.ones(2, 4)))))
            model.train()
        update(model, optimizer, get_batch())


def prefetching_thread():
    pair, ready, wanted = setup(), queue.Queue(), threading.Semaphore(0)

    def prefetch():
        rows = stream()
        for _ in range(STEPS):
            wanted.acquire()
            ready.put(next(rows))

    threading.Thread(target=prefetch).start()
    for _ in range(STEPS):
        wanted.release()
        update(*pair, ready.get())


def accumulation_from_a_generator():
    model, optimizer = setup()
    for index, inputs in enumerate(stream(2 * STEPS), 1):
        model(inputs).sum().backward()
        if index % 2 == 0:
            optimizer.step()


def evaluation_from_a_generator():
    model, optimizer = setup()
    for _ in range(2):
        for inputs in stream(STEPS // 2):
            update(model, optimizer, inputs)
        with torch.no_grad():
            for inputs in stream(4):
                model(inputs)


def average_kept_by_a_generator():
    model, optimizer = setup()
    average = copy.deepcopy(model)

    def pairs():
        time.sleep(PAUSE)
        yield from zip(average.parameters(), model.parameters())

    for _ in range(STEPS):
        with torch.no_grad():
            target = average(torch.ones(2, 4))
        update(model, optimizer, target)
        for old, new in pairs():
            old.data.lerp_(new.data, 0.1)


def generator_that_trains():
    def losses():
        pair = setup()
        for _ in range(STEPS):
            yield update(*pair)

    for _ in losses():
        time.sleep(PAUSE)


def critic_in_an_inner_loop():
    critic, generator = setup(), setup()
    for _ in range(STEPS):
        for _ in range(5):
            update(*critic, generator[0](torch.ones(2, 4)).detach())
        update(*generator)


def critic_with_a_loader():
    critic, generator = setup(), setup()
    rows = itertools.chain.from_iterable(itertools.repeat(DataLoader(torch.ones(7, 4))))
    for _ in range(STEPS):
        update(*generator)
        for _ in range(3):
            update(*critic, next(rows))


class Sharded:
    """As DeepSpeed's ZeRO does it."""

    def __init__(self, optimizer):
        self.optimizer, self.zero_grad = optimizer, optimizer.zero_grad

    def step(self):
        groups = self.optimizer.param_groups
        for group in groups:
            self.optimizer.param_groups = [group]
            self.optimizer.step()
        self.optimizer.param_groups = groups
        time.sleep(PAUSE)


def one_call_for_each_group():
    model = network()
    optimizer = Sharded(torch.optim.SGD([{"params": each} for each in model.parameters()], lr=0.01))
    for _ in range(STEPS):
        update(model, optimizer)


def update_by_hand():
    model = network()
    for inputs in stream():
        model(inputs).sum().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad


def update_by_hand_with_no_module():
    weight = torch.ones(4, requires_grad=True)
    for _ in range(STEPS):
        (gradient,) = torch.autograd.grad((weight * get_batch()).sum(), weight)
        weight.data -= 0.01 * gradient


class MazeEnv:
    def step(self, action):
        time.sleep(PAUSE / 4)
        return action


def rollouts():
    (actor, optimizer), critic, env, state = setup(), network(), MazeEnv(), torch.ones(4)
    for _ in range(STEPS):
        for _ in range(4):
            with torch.no_grad():
                action, _ = actor(state), critic(state)
            state = env.step(action)
        for inputs in DataLoader(torch.ones(3, 4)):
            update(actor, optimizer, inputs)


def rollouts_with_an_inline_world():
    (actor, optimizer), state = setup(), torch.ones(4)
    for _ in range(STEPS):
        actor.eval()
        for _ in range(20):
            state = actor(state).detach()
            time.sleep(PAUSE / 16)
        actor.train()
        for _ in range(2):
            update(actor, optimizer)


def episodes_with_gradients():
    (actor, optimizer), env = setup(), MazeEnv()
    for _ in range(STEPS):
        state, total = torch.ones(4), 0
        for _ in range(4):
            action = actor(state)
            state, total = env.step(action.detach()), total + action.sum()
        total.backward()
        optimizer.step()


def evaluation_before_the_optimizer():
    model = network().eval()
    for inputs in DataLoader(torch.ones(9, 4)):
        model(inputs)
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.01)
    for inputs in stream():
        update(model, optimizer, inputs)


def threads_side_by_side():
    together = threading.Barrier(3)

    def train():
        model, optimizer = setup()
        for _ in range(STEPS):
            loss = model(torch.ones(4)).sum()
            together.wait()
            loss.backward()
            optimizer.step()

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for future in [pool.submit(train) for _ in range(3)]:
            future.result()


def batches_of_a_loader():
    encoder, decoder = network(), network()
    for _ in range(3):
        encoder(torch.ones(4))
    with torch.inference_mode():
        for inputs in DataLoader(range(STEPS), collate_fn=lambda _: get_batch()):
            for _ in range(3):
                decoder(encoder(inputs))


def batches_of_a_generator():
    model = network().eval()
    for inputs in stream():
        model(inputs)


def passes_alone():
    encoder, decoder = network(), network()
    for _ in range(STEPS):
        decoder(encoder(torch.ones(4)))


def own_sampler():
    model = network()

    @torch.no_grad()
    def generate(state):
        for _ in range(10):
            state = model(state)
        time.sleep(PAUSE)

    for _ in range(STEPS):
        generate(torch.ones(4))


def hugging_face_generate():
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=9, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    for _ in range(STEPS):
        model.generate(torch.ones(1, 2, dtype=torch.long), min_new_tokens=3, max_new_tokens=3, pad_token_id=0)


if __name__ == "__main__":
    run_named(globals())
