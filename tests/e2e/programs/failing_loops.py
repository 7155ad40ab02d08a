"""Training loops whose step 3 fails, each in a forked process that calls itself a rank, so that torch is imported once.

usage: failing_loops.py NAME:HOW...    HOW is raise or kill
"""

import contextlib
import itertools
import os
import signal
import sys

import lightning
from training_loops import batches, setup, update

FAILING_STEP = 3


def failing(how):
    """A function to call once in every step."""
    steps = itertools.count()

    def fail(*_):
        if next(steps) != FAILING_STEP:
            return
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise MemoryError("planted")

    return fail


def in_optimizer(fail, guard=contextlib.nullcontext):
    model, optimizer = setup()
    optimizer.register_step_pre_hook(fail)
    for inputs in batches():
        with guard():
            update(model, optimizer, inputs)


def caught(fail):
    in_optimizer(fail, lambda: contextlib.suppress(MemoryError))


def two_optimizers(before_second, in_second, guard=contextlib.nullcontext):
    first, second = setup(), setup()
    second[1].register_step_pre_hook(in_second)
    for inputs in batches():
        with guard():
            update(*first, inputs)
            before_second()
            update(*second, inputs)


def between_optimizers(fail):
    two_optimizers(fail, lambda *_: None)


def in_second_optimizer(fail):
    two_optimizers(lambda: None, fail)


def caught_in_second_optimizer(fail):
    two_optimizers(lambda: None, fail, lambda: contextlib.suppress(MemoryError))


def after_an_optimizer_in_backward(fail):
    model, optimizer = setup()
    model.bias.register_post_accumulate_grad_hook(lambda _: (optimizer.step(), fail())[0])
    for inputs in batches():
        model(inputs).sum().backward()


def fit(model):
    quiet = dict(logger=False, enable_checkpointing=False, enable_model_summary=False, enable_progress_bar=False)
    lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet).fit(model, batches())


def in_lightning(fail):
    class Model(lightning.LightningModule):
        net, optimizer = setup()

        def training_step(self, batch):
            fail()
            return self.net(batch).sum()

        def configure_optimizers(self):
            return self.optimizer

    fit(Model())


def between_lightnings_optimizers(fail):
    pairs = setup(), setup()

    class Model(lightning.LightningModule):
        automatic_optimization = False

        def training_step(self, batch):
            update(*pairs[0], batch)
            fail()
            update(*pairs[1], batch)

        def configure_optimizers(self):
            return [optimizer for _, optimizer in pairs]

    fit(Model())


for rank, case in enumerate(sys.argv[1:]):
    if not os.fork():
        os.environ["PMI_RANK"] = str(rank)
        name, how = case.split(":")
        globals()[name](failing(how))
        break
    os.wait()
