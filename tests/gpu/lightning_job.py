"""Fits the Lightning workload's model in one of the three ways that cannot run without a GPU.

With --cpu, for a rehearsal, it does the nearest thing that can.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import lightning
import torch
from lightning.pytorch.profilers import PyTorchProfiler
from lightning.pytorch.strategies import FSDPStrategy
from torch.utils.data import DataLoader

sys.path.append(str(Path(__file__).resolve().parents[1] / "workloads"))
from lightning_stages import BATCH, Forecaster, Waves  # noqa: E402


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", choices=["fsdp", "compile", "emit_nvtx"])
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--cpu", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    model, settings = Forecaster(), {}
    with tempfile.TemporaryDirectory() as scratch:
        if options.way == "fsdp":
            strategy = FSDPStrategy(auto_wrap_policy={torch.nn.Linear})
            settings = {"precision": "bf16-mixed", "strategy": "auto" if options.cpu else strategy}
        elif options.way == "compile":
            model.net = torch.compile(model.net, backend="aot_eager" if options.cpu else "inductor")
        else:
            settings = {"profiler": PyTorchProfiler(dirpath=scratch, emit_nvtx=True)}
        trainer = lightning.Trainer(
            accelerator="cpu" if options.cpu else "cuda",
            devices=options.devices,
            default_root_dir=scratch,
            max_epochs=1,
            limit_val_batches=0,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
            **settings,
        )
        trainer.fit(model, DataLoader(Waves(options.steps * BATCH * options.devices, 0), batch_size=BATCH))
    if trainer.is_global_zero:
        print(json.dumps({"steps": trainer.global_step}))


if __name__ == "__main__":
    main()
