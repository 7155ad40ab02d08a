"""usage: every_stage.py PROF CASE...
Runs Lightning's validate, fit and test once for each case, which is START_METHOD:PROFILER, and prints each loss. Unless
PROF is "-", a hook reads the job's own run with it as the job goes."""

import contextlib
import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytorch_lightning as lightning
import torch

BATCHES = 8


class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return BATCHES

    def __getitem__(self, index):
        return torch.linspace(0, index, 4), torch.tensor([float(index * index)])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def error(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def training_step(self, batch):
        return self.error(batch)

    def validation_step(self, batch):
        self.error(batch)

    def test_step(self, batch):
        self.log("loss", self.error(batch), batch_size=1)

    def on_train_batch_end(self, _outputs, _batch, index):
        if sys.argv[1] != "-" and index % 4 == 3:
            for command in (["report"], ["export", "-o", "from-a-hook.pftrace", "--steps", "0:2"]):
                done = subprocess.run([sys.argv[1], *command], capture_output=True, text=True)
                # So early in the first fit, the collector may not have stored a step yet.
                assert done.returncode == 0 or (command[0] == "export" and done.returncode == 1), done

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-3)


def run(start_method, profiler):
    loader = torch.utils.data.DataLoader(Squares(), num_workers=1, multiprocessing_context=start_method)
    torch.manual_seed(0)
    model = Model()
    trainer = lightning.Trainer(
        accelerator="cpu",
        profiler=profiler if profiler in ("simple", "advanced", "pytorch") else None,
        max_epochs=1,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    summaries = []
    trainer.profiler.describe = lambda: summaries.append(trainer.profiler.summary())
    around = torch.profiler.profile(with_stack=True) if profiler == "with_stack" else contextlib.nullcontext()
    with around as profile:
        trainer.validate(model, loader, verbose=False)
        trainer.fit(model, loader)
        loss = trainer.test(model, loader, verbose=False)[0]["loss"]
    if profiler == "pytorch":
        (trace,) = Path().glob("fit-*.pt.trace.json")
        summaries = [trace.read_text()]
        trace.unlink()
    if profile:
        summaries = [event.name for event in profile.events() if Path(__file__).name in event.name]
    print(start_method, profiler, loss, "saw the step" if "training_step" in "".join(summaries) else "saw nothing")


if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["pytorch_lightning"])
    for case in sys.argv[2:]:
        run(*case.split(":"))
