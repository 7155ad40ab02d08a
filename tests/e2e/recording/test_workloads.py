"""Real PyTorch jobs give the same loss under the preload, lose nothing, and get the right steps and phases."""

import json
import sys

import pytest
from harness import WORKLOADS, line_of, torchrun

FOUR_PHASES = ["data", "forward", "backward", "optimizer"]


def result_of(done):
    return json.loads(done.stdout.splitlines()[-1])


def run_both_ways(session, *command):
    bare, traced = (result_of(session.run(*command, preload=preload)) for preload in (False, True))
    assert traced["loss"] == bare["loss"]
    report = session.report()
    assert (report["state"], report["lost"]) == ("finished", 0)
    for rank in report["ranks"]:
        assert rank["steps"] == traced["steps"]
        assert sum(rank["phases_ms"].values()) == pytest.approx(rank["step_ms"]["mean"])
    return report, traced


@pytest.mark.alone
@pytest.mark.long
def test_closure_phases_match_what_the_script_measured(session):
    script = WORKLOADS / "closure.py"
    report, result = run_both_ways(session, sys.executable, script)
    truth, phases = result["truth_seconds_per_step"], report["ranks"][0]["phases_ms"]
    for phase in FOUR_PHASES:
        share = 100 * phases[phase] / sum(phases[other] for other in FOUR_PHASES)
        assert share == pytest.approx(100 * truth[phase] / sum(truth.values()), abs=2)
    (slow_input,) = [finding for finding in report["findings"] if finding["kind"] == "input"]
    assert (slow_input["function"], slow_input["line"]) == ("doze", line_of(script, "time.sleep"))


@pytest.mark.long
def test_transformer_with_a_worker(session):
    report, _ = run_both_ways(session, sys.executable, WORKLOADS / "transformer.py", "--steps", 100, "--workers", 1)
    (rank,) = report["ranks"]
    assert rank["workers"] == 1 and all(rank["phases_ms"][phase] > 0 for phase in FOUR_PHASES)
    assert rank["gpu"]["status"] != "traced" and any(line.startswith("GPU: ") for line in report["not_seen"])
    labels = {label["name"]: label["calls"] for label in report["ranges"]}
    assert labels["Optimizer.step#AdamW.step"] == 100


def test_lightning_stages_hooks_and_actions(session):
    report, _ = run_both_ways(session, sys.executable, WORKLOADS / "lightning_stages.py", "--steps", 40)
    stages = [(stage["name"], stage["batches"], stage["evaluation_batches"]) for stage in report["stages"]]
    assert stages == [("validate", 4, 0), ("fit", 40, 4), ("test", 4, 0)]
    actions = {action["name"]: action for action in report["ranges"]}
    batch, hook = actions["run_training_batch"], actions["[LightningModule]Forecaster.optimizer_step"]
    assert batch["calls"] == hook["calls"] == 40 and 0 < hook["self_ms"] < hook["total_ms"] < batch["total_ms"]
    (rank,) = report["ranks"]
    assert rank["workers"] == 4
    # Lightning's own figure for the optimizer holds the forward and backward passes. Ours must not.
    inside = sum(rank["phases_ms"][phase] for phase in ("forward", "backward", "optimizer")) * 39
    assert inside < hook["total_ms"]


@pytest.mark.long
def test_fsdp_under_torchrun(session):
    report, _ = run_both_ways(session, *torchrun(2, WORKLOADS / "fsdp.py", "--steps", 20, "--workers", 1))
    assert [(rank["rank"], rank["workers"]) for rank in report["ranks"]] == [(0, 1), (1, 1)]
    assert sorted(process["role"] for process in report["processes"] if process["role"] != "helper") == [
        "launcher",
        *["rank"] * 2,
        *["worker"] * 2,
    ]
    rows = {(row["operation"], row["module"]): row["calls"] for row in report["collectives"]}
    assert rows["all_gather", "blocks.1"] == 2 * 20 * 2
    assert rows["reduce_scatter", "blocks.1"] == rows["all_reduce", None] == 2 * 20
    assert not {finding["kind"] for finding in report["findings"]} & {"straggler", "hang", "death"}
