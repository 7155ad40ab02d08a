"""Training loops of every shape, each in a forked process that calls itself a rank, so that torch is imported once.

usage: training_loops.py NAME...
"""

import importlib
import tempfile
import time

import torch
import torch._dynamo  # noqa: F401 - the optimizers import it, which takes seconds in each child otherwise
from as_ranks import run_named
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

STEPS = 6
PAUSE = 0.05


def batches(count=STEPS):
    return DataLoader(torch.ones(count, 2, 4), batch_size=None)


def setup(model=None):
    model = model or nn.Linear(4, 1)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def update(model, optimizer, inputs):
    optimizer.zero_grad()
    model(inputs).sum().backward()
    optimizer.step()


class Slow(nn.Linear):
    def forward(self, inputs):
        time.sleep(PAUSE)
        return super().forward(inputs)


def without_loader():
    model, optimizer = setup()
    for _ in range(STEPS):
        update(model, optimizer, torch.ones(2, 4))


def accumulation():
    model, optimizer = setup()
    for index, inputs in enumerate(batches(3 * STEPS), 1):
        model(inputs).sum().backward()
        if index % 3 == 0:
            optimizer.step()


def closure_with_plain_work():
    model, optimizer = setup()
    for inputs in batches():

        def closure(inputs=inputs):
            time.sleep(PAUSE)
            model(inputs).sum().backward()
            time.sleep(PAUSE)

        optimizer.step(closure)


def line_search():
    model = nn.Linear(4, 1)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")

    def closure():
        time.sleep(PAUSE)
        optimizer.zero_grad()
        loss = model(torch.rand(2, 4)).pow(2).sum()
        loss.backward()
        return loss

    for _ in range(STEPS):
        optimizer.step(closure)


def subclassed_optimizer():
    class Logged(torch.optim.SGD):
        def step(self):
            return super().step()

    model, _ = setup()
    optimizer = Logged(model.parameters(), lr=0.01)
    for inputs in batches():
        update(model, optimizer, inputs)


def checkpointing():
    model, optimizer = setup(Slow(4, 1))
    for index, inputs in enumerate(batches()):
        checkpoint(model, inputs.requires_grad_(), use_reentrant=bool(index % 2)).sum().backward()
        optimizer.step()


def skipped_step():
    model, optimizer = setup()
    # The oldest torch has one only for GPUs. Without a GPU it is disabled, and steps every time.
    scaler = torch.amp.GradScaler("cpu") if hasattr(torch.amp, "GradScaler") else torch.cuda.amp.GradScaler()
    for index, inputs in enumerate(batches()):
        scaler.scale(model(inputs).sum() * (float("inf") if index == 2 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


def two_optimizers(source=batches):
    pairs = setup(), setup()
    for inputs in source():
        for pair in pairs:
            update(*pair, inputs)


def two_optimizers_without_loader():
    two_optimizers(lambda: torch.ones(STEPS, 2, 4))


def second_optimizer_now_and_then():
    critic, generator = setup(), setup()
    for index, inputs in enumerate(batches()):
        update(*critic, inputs)
        if index % 3 == 2:
            update(*generator, inputs)


def optimizer_in_backward():
    model = nn.Linear(4, 1)
    for parameter in model.parameters():
        optimizer = torch.optim.SGD([parameter], lr=0.01)
        parameter.register_post_accumulate_grad_hook(lambda _, optimizer=optimizer: optimizer.step())
    for inputs in batches():
        model(inputs).sum().backward()


def evaluation_loop():
    (model, optimizer), judge = setup(), Slow(4, 1)
    for inputs in batches():
        update(model, optimizer, inputs)
        with torch.no_grad():
            for held_out in batches(2):
                judge(held_out)


def evaluation_without_loader():
    (model, optimizer), judge = setup(), Slow(4, 1)
    for _ in range(STEPS):
        model.eval()
        with torch.no_grad():
            judge(torch.ones(2, 4))
        model.train()
        update(model, optimizer, torch.ones(2, 4))


def frozen_teacher():
    (model, optimizer), teacher = setup(), Slow(4, 1)
    for inputs in batches():
        model.train()
        output = model(inputs)
        teacher.eval()
        (output - teacher(inputs).detach()).sum().backward()
        optimizer.step()


def compiled():
    model, optimizer = setup()
    model = torch.compile(model, backend="aot_eager")
    for inputs in batches():
        update(model, optimizer, inputs)


def compiled_optimizer():
    model, optimizer = setup()
    step = torch.compile(optimizer.step, backend="eager")
    for inputs in batches():
        model(inputs).sum().backward()
        step()


def optimizer_with_compiled_arithmetic():
    halve = torch.compile(lambda gradient: gradient / 2, backend="eager")

    def rescale(parameter):
        time.sleep(PAUSE)
        parameter.grad = halve(parameter.grad)

    class Halving(torch.optim.Optimizer):
        def step(self):
            rescale(self.param_groups[0]["params"][0])

    model = nn.Linear(4, 1)
    optimizer = Halving(model.parameters(), {})
    for inputs in batches():
        update(model, optimizer, inputs)


def recompiled():
    model, optimizer = setup()
    model = torch.compile(model, backend="aot_eager", dynamic=False)
    for step in range(STEPS):
        model(torch.ones(2 if step < 4 else 3, 4)).sum().backward()  # recompiles
        optimizer.step()


def fit_with(package, **options):
    lightning = importlib.import_module(package)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.judge = nn.Linear(4, 1), Slow(4, 1)

        def training_step(self, batch):
            return self.net(batch).sum()

        def validation_step(self, batch):
            self.judge(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.net.parameters(), lr=0.01)

    quiet = dict(logger=False, enable_checkpointing=False, enable_model_summary=False, enable_progress_bar=False)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, **quiet, **options)
    trainer.fit(Model(), batches(STEPS // 2 * options.get("accumulate_grad_batches", 1)), batches(4))


def lightning():
    fit_with("lightning")


def pytorch_lightning():
    fit_with("pytorch_lightning", accumulate_grad_batches=2)


def fabric():
    fabric = importlib.import_module("lightning").Fabric(accelerator="cpu")
    model, optimizer = fabric.setup(*setup())
    for inputs in fabric.setup_dataloaders(DataLoader(torch.ones(STEPS, 4))):
        fabric.backward(model(inputs).sum())
        optimizer.step()


def accelerate():
    accelerator = importlib.import_module("accelerate").Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, optimizer, loader = accelerator.prepare(*setup(), DataLoader(torch.ones(2 * STEPS, 4)))
    for inputs in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(inputs).sum())
            optimizer.step()
            optimizer.zero_grad()


def hugging_face_trainer():
    transformers = importlib.import_module("transformers")

    class Model(nn.Linear):
        def forward(self, x, labels):
            time.sleep(0 if self.training else PAUSE)
            return {"loss": (super().forward(x) - labels).sum()}

    rows = [{"x": torch.ones(4), "labels": torch.ones(1)}] * 8
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=STEPS,
            per_device_train_batch_size=1,
            per_device_eval_batch_size=2,
            gradient_accumulation_steps=2,
            eval_strategy="steps",
            eval_steps=2,
            save_strategy="no",
            report_to=[],
            use_cpu=True,
            disable_tqdm=True,
        )
        transformers.Trainer(Model(4, 1), arguments, train_dataset=rows, eval_dataset=rows).train()


if __name__ == "__main__":
    run_named(globals(), packages=("lightning", "accelerate"))
