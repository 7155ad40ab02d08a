"""usage: models.py resnet|gpt2|lora [slow]

Trains a library's own model at its real size, from random weights. It ends with one line of JSON.
"""

import json
import sys
import tempfile
import time

import torch

STEPS, WARM_UP, SLOW_FROM = 80, 20, 50
step_ends = []


def slow_read():
    time.sleep(0.2)


class Images(torch.utils.data.Dataset):
    """Each item is a whole batch."""

    def __init__(self):
        self.images = torch.randint(256, (128, 3, 224, 224), dtype=torch.uint8)

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if "slow" in sys.argv and index >= SLOW_FROM:
            slow_read()
        return self.images, torch.randint(1000, (len(self.images),))


def resnet():
    """cuDNN, a loader process and pinned memory. The host runs ahead of the GPU."""
    import torchvision

    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for images, labels in torch.utils.data.DataLoader(Images(), None, num_workers=1, pin_memory=True):
        images = images.cuda(non_blocking=True).to(torch.bfloat16, memory_format=torch.channels_last) / 255
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels.cuda(non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        note_step()


def note_step():
    step_ends.append(torch.cuda.Event(enable_timing=True))
    step_ends[-1].record()


def train_language_model(batch, length, adapt=lambda model: model):
    import transformers

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, arguments, state, control, **_):
            if "slow" in sys.argv and state.global_step >= SLOW_FROM:
                slow_read()
            note_step()

    rows = [{"input_ids": row, "labels": row} for row in torch.randint(50257, (STEPS * batch, length))]
    with torch.device("cuda"):
        model = adapt(transformers.GPT2LMHeadModel(transformers.GPT2Config()))
    options = {"per_device_train_batch_size": batch, "max_steps": STEPS, "bf16": True, "save_strategy": "no"}
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(folder, report_to=[], disable_tqdm=True, **options)
        transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Clock()]).train()


def gpt2():
    """Hugging Face's Trainer, with batches that keep the GPU busy."""
    train_language_model(16, 1024)


def lora():
    """The same with PEFT and short batches, so that the host's launches set the pace: the worst case for a profiler."""
    import peft

    train_language_model(2, 128, lambda model: peft.get_peft_model(model, peft.LoraConfig(fan_in_fan_out=True)))


if __name__ == "__main__":
    torch.manual_seed(0)
    {"resnet": resnet, "gpt2": gpt2, "lora": lora}[sys.argv[1]]()
    torch.cuda.synchronize()
    mean_ms = step_ends[WARM_UP - 1].elapsed_time(step_ends[-1]) / (len(step_ends) - WARM_UP)
    print("\n" + json.dumps({"steps": len(step_ends), "first_timed": WARM_UP, "mean_ms": mean_ms}), flush=True)
