"""Several trainings in one process, and programs that only look as if they had several."""

import json
import sys

import pytest
from harness import PROGRAMS, calls, line_of, torchrun
from histories import Process, write_part

SCRIPT = PROGRAMS / "trainings.py"

# The steps of each training.
SEVERAL = {
    "sweep": [10, 20, 30],
    "built_beforehand": [10, 20, 30],
    "folds_of_one_copy": [10, 20],
    "teacher_then_student": [10, 20],
    "winner_goes_on": [10, 20, 30],
    "sweep_of_gans": [12, 14],
    "with_workers": [10, 20],
    "pruned_trial": [7, 10],
    "failed_trial": [10, ("died", 7), 10],
    "closures": [("died", 10), 20, 30],
    "failure_raised_again": [("died", 7), 10],
    "dies_before_its_first_step": [10, ("died", 0)],
}
ONE = [
    "adversarial",
    "patient_critic",
    "critic_joins_later",
    "actor_and_critic",
    "inner_loops",
    "phases",
    "loose_modules",
    "averaged",
    "optimized_inputs",
    "short_lived_copies",
    "dry_run",
]


def record(session, *cases):
    """The reports of each case's trainings."""
    case_of = {
        int(pid): case
        for case, pid in map(
            str.split, session.run(sys.executable, SCRIPT, *cases, env={"LIBPROF_RUN": "job"}).stdout.splitlines()
        )
    }
    reports = {case: [] for case in cases}
    for number in range(len(session.report()["attempts"])):
        report = session.report("--attempt", number + 1)
        reports[case_of[report["ranks"][0]["pid"]]].append(report)
    return reports


def outcome(report):
    steps = report["ranks"][0]["steps"]
    return steps if report["state"] == "finished" else (report["state"], steps)


@pytest.mark.long
def test_trainings_are_told_apart_by_their_models(session):
    reports = record(session, *SEVERAL, *ONE)
    assert {case: [outcome(report) for report in reports[case]] for case in SEVERAL} == SEVERAL
    assert [case for case in ONE if len(reports[case]) != 1] == []
    attempts = session.report()["attempts"]
    assert [each["training"] for each in attempts] == list(range(1, len(attempts) + 1))

    death = reports["failed_trial"][1]["findings"][0]
    assert (death["kind"], death["since_step"], death["line"]) == ("death", 7, line_of(SCRIPT, "the loss is nan"))

    # Each has only its own calls, workers and part of the timeline.
    first, second = reports["with_workers"]
    for report, own, other, steps in (
        (first, "small_trial", "large_trial", 10),
        (second, "large_trial", "small_trial", 20),
    ):
        selection = ["--attempt", report["attempt"]]
        assert (calls(report)[own], calls(report).get(other), report["ranks"][0]["workers"]) == (steps, None, 1)
        assert session.exported_calls(own, *selection) == steps
        assert session.exported_calls(own, *selection, "--steps", "2:5") == 3
    assert session.exported_calls("small_trial", "--attempt", second["attempt"]) == 0
    sides = ["--attempt", first["attempt"], "--attempt", second["attempt"]]
    compared = json.loads(session.prof("diff", "--json", *sides).stdout)
    assert [compared[side]["end_step"] for side in ("before", "after")] == [10, 20]
    for command in ("top", "stacks"):
        assert "finished this training" in session.prof(command, "--attempt", first["attempt"]).stdout

    # A run of several hosts is read in another way.
    write_part(session, "elsewhere", Process("pip", 0, 1))
    assert session.report("--attempt", second["attempt"])["functions"] == second["functions"]


@pytest.mark.long
def test_ranks_go_through_a_sweep_together(session):
    script = session.script("""
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for steps in (10, 20):
            net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
            optimizer = torch.optim.SGD(net.parameters(), 1e-3)
            for _ in range(steps):
                net(torch.randn(4, 8)).sum().backward()
                optimizer.step()
                dist.barrier()
        dist.destroy_process_group()
        time.sleep(0.2)  # gloo's threads must be idle when Python shuts down: see docs/internals/testing.md.
    """)
    session.run(*torchrun(2, script))
    for attempt in (1, 2):
        report = session.report("--attempt", attempt, "--steps", "2:8")
        assert (report["state"], [each["steps"] for each in report["attempts"]]) == ("finished", [10, 20])
        assert [rank["rank"] for rank in report["ranks"]] == [0, 1]
        assert [each["calls"] for each in report["collectives"] if each["operation"] == "barrier"] == [2 * 6]


@pytest.mark.long
def test_lightning_fits_and_tests_one_model_and_then_another(session):
    reports = record(session, "lightning_fits")["lightning_fits"]
    assert [outcome(report) for report in reports] == [20, 30]
    stages = [{stage["name"]: stage["batches"] for stage in report["stages"]} for report in reports]
    assert stages == [{"fit": 20, "test": 3}, {"fit": 30, "test": 3}]


@pytest.mark.long
def test_past_the_limit_the_oldest_trainings_count_as_one(session):
    session.run(sys.executable, SCRIPT, "very_many", env={"LIBPROF_OVERFLOW": "wait"})
    report = session.report()
    assert [each["steps"] for each in report["attempts"]] == [7 * 4] + [4] * 1023
    assert any("first 7 trainings" in line for line in report["not_seen"])
