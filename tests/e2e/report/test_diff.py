"""prof diff: planted changes are found and named, and noise is not."""

import itertools
import json
import os
import sys

import pytest
from generated import generate
from harness import PROGRAMS, line_of

# Standard library only, so that a run takes a second. Each function's cost is a number of rounds.
JOB = """
    import json, random, re, statistics, sys, textwrap, time
    def prepare(): return [textwrap.fill("some words to wrap " * 8, 30) for _ in range(10)]
    def encode(batch): return [json.loads(json.dumps(batch, indent=1)) for _ in range(20)]
    def score(batch): return statistics.stdev(random.randrange(9) for _ in re.findall("w", "".join(batch)))
    def validate(seconds):
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline: pass
    def one_step():
        started = time.perf_counter()
        batch = prepare(); encode(batch); score(batch)
        validate(float(sys.argv[1]) * (time.perf_counter() - started))
    for _ in range(1000): one_step()
"""


def diff(session, *arguments, code=0):
    return json.loads(session.prof("diff", "--json", *arguments, code=code).stdout)


def changed(result, key):
    return [row["name"] for row in result[key] if row["changed"]]


def pair(session, before=None, after=None, **both):
    both = {"ranks": 2, "steps": 300, "noise": 3, **both}
    sides = (("before", 1, before), ("after", 2, after))
    return [generate(session.folder / name, **{"seed": seed, **both, **(own or {})}) for name, seed, own in sides]


@pytest.mark.parametrize("speed", [0, 20, -20])
def test_a_regression_is_named_however_fast_the_machine_was(session, speed):
    runs = pair(session, after={"slower": 10, "speed": speed})
    result = diff(session, *runs)
    assert result["verdict"] == "slower"
    assert result["change_percent"] == pytest.approx(10, abs=2)
    assert result["drift_percent"]["host"] == pytest.approx(speed, abs=5)
    assert [result["cause"][key] for key in ("function", "file", "line")] == ["augment", "/job/data.py", 55]
    assert changed(result, "functions") == ["augment"]
    assert [phase for phase, row in result["phases"].items() if row["changed"]] == ["other"]

    backwards = diff(session, *reversed(runs), "--fail-over", "0")
    assert (backwards["verdict"], backwards["cause"]["function"]) == ("faster", "augment")


@pytest.mark.parametrize("gpu", [False, True])
def test_ten_pairs_of_like_runs_on_a_wandering_machine_are_unchanged(session, gpu):
    speeds = [0, 3, -4, 6, 1] if gpu else [0, 8, -12, 30, 2]
    options = {"ranks": 2, "steps": 300, "noise": 2 if gpu else 6, "gpu": gpu}
    runs = [generate(session.folder / str(seed), seed=seed, speed=s, **options) for seed, s in enumerate(speeds)]
    for two in itertools.combinations(runs, 2):
        # Nothing measures a GPU's speed, so that takes the user's word.
        result = diff(session, *two, "--fail-over", "2", *(["--drift", "10"] if gpu else []))
        assert result["verdict"] == "unchanged"
        assert changed(result, "functions") == changed(result, "kernels") == []


@pytest.mark.parametrize("edit, function", [({"check_ms": 10}, "check_weights"), ({"extracted": True}, "update")])
def test_new_work_is_told_from_moved_work_under_a_step_that_is_too_noisy_to_tell(session, edit, function):
    options = {"ranks": 1, "steps": 300, "noise": 3, "backward_noise": 30}
    olds = [generate(session.folder / f"old-{seed}", seed=seed, **options) for seed in range(1, 6)]
    news = [generate(session.folder / f"new-{seed}", seed=seed, **options, **edit) for seed in range(11, 16)]
    for old, new in itertools.product(olds, news):
        result, backwards = diff(session, old, new), diff(session, new, old)
        assert function in changed(result, "functions")
        if "check_ms" in edit:
            assert result["verdict"] == "slower"
            assert backwards["verdict"] == ("unknown" if backwards["unexplained_percent"] > 0 else "faster")
        else:
            assert {result["verdict"], backwards["verdict"]} <= {"unchanged", "unknown"}


def test_a_larger_batch_is_not_put_down_to_the_machine(session):
    result = diff(session, *pair(session, after={"work": 33}), "--fail-over", "5%", code=1)
    assert (result["verdict"], result["change_percent"]) == ("slower", pytest.approx(33, abs=4))
    assert result["phases"]["forward"]["changed"] and result["phases"]["backward"]["changed"]


@pytest.mark.parametrize("machine", [{"speed": 40}, {"crowded": 50}, {"speed": 20, "crowded": 30}])
def test_the_machine_explains_as_much_as_was_measured_and_no_more(session, machine):
    quiet, slow = pair(session, after=machine)
    assert "UNCHANGED but for the machine" in session.prof("diff", quiet, slow, "--fail-over", "5%").stdout
    assert diff(session, slow, quiet)["verdict"] == "unchanged"
    larger = generate(session.folder / "larger", ranks=2, steps=300, work=33, **machine)
    assert diff(session, quiet, larger, "--fail-over", "5%", code=1)["change_percent"] == pytest.approx(33, abs=6)


@pytest.mark.parametrize("crowded", [33, 90])
def test_a_slow_machine_under_the_first_run_hides_no_regression(session, crowded):
    result = diff(session, *pair(session, {"crowded": crowded}, {"work": 50}), "--fail-over", "5%", code=1)
    assert result["step"]["after_ms"] < 1.05 * result["step"]["before_ms"]
    assert (result["verdict"], result["change_percent"]) == ("unknown", pytest.approx(50, abs=6))


@pytest.mark.parametrize("speed, probe", [(0, 25), (10, 25), (-5, 30)])
def test_a_probe_that_overstates_the_machine_cancels_no_new_function(session, speed, probe):
    runs = pair(session, after={"check_ms": 10, "speed": speed, "probe": probe})
    result, backwards = diff(session, *runs, "--fail-over", "3%", code=1), diff(session, *reversed(runs))
    assert (result["verdict"], result["cause"]["function"]) == ("slower", "check_weights")
    assert result["cause"]["change_ms"] == pytest.approx(10, abs=2)
    assert (backwards["verdict"], backwards["cause"]["function"]) == ("faster", "check_weights")


@pytest.mark.parametrize("probe", [-20, 25])
def test_a_probe_that_is_off_makes_no_new_work_of_moved_work(session, probe):
    runs = pair(session, after={"extracted": True, "probe": probe}, backward_noise=10)
    for result in diff(session, *runs), diff(session, *reversed(runs)):
        assert result["verdict"] in ("unchanged", "unknown") and result["masked_percent"] == 0


@pytest.mark.parametrize("before", [{"speed": 10, "probe": -9}, {"speed": 90, "probe": -25}])
def test_a_faster_machine_than_the_probe_shows_lets_no_new_function_pass(session, before):
    runs = pair(session, before, {"check_ms": 10})
    done = session.prof("diff", *runs, "--fail-over", "5%", code=1)
    assert "CANNOT TELL whether steps are" in done.stdout and "/step in check_weights" in done.stdout
    assert "a faster machine would hide that" in done.stderr
    result = diff(session, *runs, "--fail-over", "20%")
    share = 100 * result["functions"][0]["change_ms"] / (result["step"]["after_ms"] - 10)
    assert (result["verdict"], result["masked_percent"]) == ("unknown", pytest.approx(share, abs=1.5))
    assert diff(session, *runs, "--drift", "0", "--fail-over", "5%")["masked_percent"] == 0


def test_a_slowdown_that_a_faster_machine_may_understate_fails_the_limit(session):
    runs = pair(session, {"speed": 5, "probe": -5}, {"check_ms": 10}, noise=0.5)
    assert "It may be as much as" in session.prof("diff", *runs, "--fail-over", "6%", code=1).stdout
    result = diff(session, *runs, "--fail-over", "6%", code=1)
    assert result["verdict"] == "slower" and result["change_percent"] < 6 < result["masked_percent"]


def test_waiting_for_the_jobs_own_threads_is_not_the_machines_doing(session):
    result = diff(session, *pair(session, after={"crowded": 40, "crowds_itself": True}), "--fail-over", "5%", code=1)
    assert (result["verdict"], result["after"]["crowded_percent"]) == ("slower", 0)


@pytest.mark.parametrize(
    "before, after, reason",
    [
        ({"unmeasured": True}, {"work": 33}, "do not both show the machine's speed"),
        ({}, {"work": 12}, "a machine can differ by that much unseen"),
        ({"gpu": True}, {"gpu": True, "work": 8}, "whether the GPU's clock or its work changed"),
        ({}, {"work": 20, "crowded": 40}, "Other programs used the cores"),
        ({"steps": 24}, {"steps": 24, "backward_noise": 90, "seed": 4}, "vary too much"),
    ],
)
def test_a_change_that_cannot_be_explained_is_called_so_and_fails_the_limit(session, before, after, reason):
    runs = pair(session, before, after, noise=0.5)
    done = session.prof("diff", *runs, "--fail-over", "5%", code=1)
    assert "CANNOT TELL why steps are" in done.stdout and reason in done.stdout
    assert "over the limit of 5 %, and the runs do not tell why" in done.stderr
    result = diff(session, *runs, "--fail-over", "200%")
    assert result["verdict"] == "unknown" and result["unexplained_percent"] == result["change_percent"] > 5
    assert diff(session, *reversed(runs), "--fail-over", "5%")["verdict"] == "unknown"


def test_a_small_named_change_does_not_stand_for_a_large_unexplained_one(session):
    runs = pair(session, after={"work": 30, "check_ms": 2}, unmeasured=True, noise=0.5, backward_noise=5)
    done = session.prof("diff", *runs, "--fail-over", "5%", code=1)
    assert "check_weights" in done.stdout and "It may be as much as 3" in done.stdout


def test_the_user_may_vouch_for_the_machine_either_way(session):
    runs = pair(session, after={"speed": 15}, noise=0.5)
    text = session.prof("diff", *runs).stdout
    assert "A fixed piece of work on the job's cores took 15 % longer" in text and "--drift 0" in text
    result = diff(session, *runs, "--drift", "0")
    assert (result["verdict"], result["change_percent"]) == ("slower", pytest.approx(15, abs=1.5))
    unseen = generate(session.folder / "unseen", ranks=2, steps=300, speed=15, unmeasured=True)
    assert diff(session, runs[0], unseen, "--drift", "20", "--fail-over", "5%")["verdict"] == "unchanged"
    assert diff(session, runs[0], unseen)["drift_percent"]["probe"] is None


@pytest.mark.parametrize(
    "before, after",
    [
        ({}, {"save_ms": 1500}),
        ({"save_ms": 500}, {"save_ms": 1200}),
        ({"save_ms": 900, "save_every": 13}, {"save_ms": 900, "save_every": 6}),
        ({}, {"save_ms": 1500, "save_every": 30}),
    ],
    ids=["new", "dearer", "more often", "once"],
)
def test_a_periodic_cost_is_no_noise(session, before, after):
    result = diff(session, *pair(session, before, after, ranks=1, steps=40), "--fail-over", "5%", code=1)
    assert (result["verdict"], result["cause"]["function"]) == ("slower", "save")


def test_one_checkpoint_more_in_a_run_of_another_length_is_no_regression(session):
    runs = pair(session, {"steps": 50}, {"steps": 41}, ranks=1, save_ms=1500)
    assert diff(session, *runs)["verdict"] in ("unchanged", "unknown")


def test_a_longer_wait_for_data_counts_under_a_step_that_is_too_noisy_to_tell(session):
    runs = pair(session, after={"wait_ms": 25, "seed": 3}, ranks=1, steps=24, backward_noise=60)
    result = diff(session, *runs, "--fail-over", "5%", code=1)
    assert result["verdict"] == "slower" and result["phases"]["data"]["changed"]
    assert changed(result, "functions") == []


@pytest.mark.long
def test_the_machines_speed_survives_condensing(session):
    slow = generate(session.folder / "slow", ranks=2, steps=10_000, gpu=True, speed=30)
    assert list(slow.glob("*/*/condensed-*"))
    usual = generate(session.folder / "usual", ranks=2, gpu=True)
    result = diff(session, usual, slow, "--steps", "1:", "--steps", "100:1000")
    assert result["drift_percent"]["probe"] == pytest.approx(30, abs=3)


def test_a_slower_kernel_is_named_with_the_line_that_launches_it(session):
    result = diff(session, *pair(session, after={"slower": 10, "slower_kernel": True}, gpu=True, noise=1))
    assert result["verdict"] == "slower"
    assert (result["cause"]["name"], result["cause"]["function"]) == ("flash_fwd_kernel", "Attention.forward")
    assert changed(result, "kernels") == ["flash_fwd_kernel"]


def test_host_work_that_hides_behind_the_gpu_is_listed_but_is_no_regression(session):
    result = diff(session, *pair(session, after={"slower": 10, "slower_forward": True}, gpu=True, noise=0.5))
    assert (result["verdict"], changed(result, "functions")) == ("unchanged", ["MLP.forward"])


def test_one_rank_among_many_is_not_lost_in_their_mean(session):
    result = diff(session, *pair(session, after={"straggler": 19, "straggler_ms": 10}, ranks=32, steps=100))
    assert (result["verdict"], result["rank"], result["cause"]["function"]) == ("slower", 19, "read_shard")


def test_two_stretches_of_one_run(session):
    run = generate(session.runs / "run", ranks=2, steps=600, noise=3, slower=10, slower_since=400)
    assert diff(session, run, "--steps", "1:200", "--steps", "200:400")["verdict"] == "unchanged"
    result = diff(session, "--steps", "1:400", "--steps", "400:")
    assert (result["verdict"], result["cause"]["function"]) == ("slower", "augment")
    assert (result["after"]["first_step"], result["after"]["end_step"]) == (400, 600)
    assert diff(session, run, run, "--steps", "400:")["verdict"] == "unchanged"


def test_the_limit_sets_the_exit_code(session):
    runs = pair(session, after={"slower": 10})
    for limit in ("5%", "5", " 5.0 %"):
        done = session.prof("diff", *runs, "--fail-over", limit, code=1)
        assert "SLOWER by" in done.stdout and "augment (data.py:55)" in done.stdout
        assert "over the limit of 5 %" in done.stderr
    session.prof("diff", *runs, "--fail-over", "20%")
    for limit in ("five", "-5%", "5,5%", "nan", ""):
        assert "is not a percentage" in session.prof("diff", *runs, "--fail-over", limit, code=2).stderr
    assert "name two runs" in session.prof("diff", runs[0], code=2).stderr


def test_too_few_steps_pass_no_limit(session):
    runs = pair(session, steps=3)
    assert diff(session, *runs)["verdict"] == "unknown"
    assert "too few steps" in session.prof("diff", *runs, "--fail-over", "5%", code=1).stderr
    session.run(sys.executable, "-c", "pass", env={"LIBPROF_RUN": "empty"})
    assert "has no finished steps" in session.prof("diff", runs[0], "empty", code=1).stderr


def check_real_runs(session, command, function, env):
    """`command` gives the words that run a job which is slower by a share."""
    for name, share in [*((f"like-{i}", 0) for i in range(5)), ("slower", 0.1)]:
        session.run(*command(share), env={"LIBPROF_RUN": name, **env})
    for a, b in itertools.combinations(range(5), 2):
        done = session.prof("diff", f"like-{a}", f"like-{b}")
        assert "UNCHANGED" in done.stdout or "CANNOT TELL" in done.stdout, done.stdout
    result = diff(session, "like-0", "slower", "--fail-over", "3%", code=1)
    assert result["drift_percent"]["probe"] is not None
    row = next(row for row in result["functions"] if row["function"] == function)
    assert row["changed"] and row["change_ms"] > 0
    if result["verdict"] == "slower":
        assert result["cause"] == row
    else:
        # Right only where the machine was faster under the second run, so that the steps gained less than the function.
        assert result["verdict"] == "unknown" and result["change_percent"] < result["masked_percent"]
    return row


@pytest.mark.alone
def test_real_runs_of_plain_python(session):
    script = session.script(JOB)
    check_real_runs(session, lambda share: [sys.executable, script, share], "validate", {"LIBPROF_STEP": "one_step"})


@pytest.mark.alone
@pytest.mark.long
def test_real_runs_of_the_transformer(session):
    program = PROGRAMS / "regressed.py"
    row = check_real_runs(session, lambda share: [sys.executable, program, share], "check_gradients", {})
    assert 0 <= row["line"] - line_of(program, "def check_gradients") <= 3


@pytest.mark.alone
@pytest.mark.parametrize("neighbours", [0, pytest.param(len(os.sched_getaffinity(0)), marks=pytest.mark.long)])
def test_a_slower_loader_is_followed_into_its_worker(session, neighbours):
    for _ in range(neighbours):
        session.start(sys.executable, "-c", "while True: pass", preload=False)
    job = """
        import time, torch
        def decode(index): time.sleep(0.02 if index >= 100 else 0.005)
        class Samples(torch.utils.data.Dataset):
            def __len__(self): return 300
            def __getitem__(self, index): decode(index); return torch.ones(4)
        model = torch.nn.Linear(4, 1); optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in torch.utils.data.DataLoader(Samples(), num_workers=1):
            model(batch).sum().backward(); optimizer.step()
    """
    session.python(job)
    result = diff(session, "--steps", "5:95", "--steps", "105:")
    assert result["verdict"] == "slower" and result["phases"]["data"]["changed"]
    assert (result["cause"]["function"], result["cause"]["in_workers"]) == ("decode", True)
