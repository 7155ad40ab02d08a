"""Libraries' own models at their real sizes: what libprof costs them, and what it says of them."""

import math
import os
from importlib.util import find_spec

from machine import HERE, NOT_RUN, SEEN, Row, judged
from trials import completeness, is_whole

MODELS = HERE / "models.py"
PACKAGES = {"resnet": ["torchvision"], "gpt2": ["transformers", "accelerate"], "lora": ["transformers", "peft"]}
LIMIT_SECONDS = 90


def trial(machine, model):
    command = [machine.training(1)[0], MODELS, model]
    # Hugging Face's Trainer would spread the model over all that it sees.
    one_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    alone = machine.spawn(model, command, one_gpu, LIMIT_SECONDS).finish()
    job = machine.preloaded(model, command, one_gpu, LIMIT_SECONDS)
    ours = job.finish()
    detail = f"{alone['mean_ms']:.2f} ms alone, {ours['mean_ms'] / alone['mean_ms']:.3f} times that with libprof"
    yield Row(f"{model}: the cost of a step", SEEN, detail)

    report = machine.report(job)
    holds = report["ranks"][0]["steps"] == ours["steps"] and is_whole(report)
    yield judged(f"{model}: every step, and whole GPU data", holds, completeness(report))
    step_ms = machine.report(job, "--steps", f"{ours['first_timed']}:")["ranks"][0]["step_ms"]["mean"]
    holds = math.isclose(step_ms, ours["mean_ms"], rel_tol=0.05)
    yield judged(f"{model}: the step is that of CUDA's events", holds, f"{step_ms:.2f} and {ours['mean_ms']:.2f} ms")
    yield Row(f"{model}: the verdict", SEEN, report["verdict"] or "")

    job = machine.preloaded(model, [*command, "slow"], one_gpu, LIMIT_SECONDS)
    job.finish()
    findings = machine.report(job)["findings"]
    holds = findings and findings[0].get("function") == "slow_read"
    yield judged(f"{model}: a planted fault is named first", holds, findings[0]["text"][:200] if findings else "none")


def check_of(model):
    def check(machine):
        if machine.is_rig:
            yield Row(model, NOT_RUN, "its time is that of real kernels")
        elif missing := [package for package in PACKAGES[model] if not find_spec(package)]:
            yield Row(model, NOT_RUN, f"needs {' and '.join(missing)}")
        else:
            yield from trial(machine, model)

    return check


CHECKS = {model: check_of(model) for model in PACKAGES}
