"""Which processes make one attempt, and which attempts one training."""

import json
import signal
import subprocess
import sys

import pytest
from harness import PROF, PROGRAMS, calls, free_port, wait_for
from histories import Process, rank, write_part

OOM = "RuntimeError: out of memory"


def fates(session):
    return [(each["training"], each["state"], each["steps"]) for each in session.report()["attempts"]]


def pids(session, attempt):
    return [each["pid"] for each in session.report("--attempt", attempt)["ranks"]]


def ids(*processes):
    return [process.id for process in processes]


def first_paragraph(session, *arguments):
    return session.prof("report", *arguments).stdout.partition("\n\n")[0]


@pytest.mark.parametrize("hosts", ["ab", "ba"])
def test_a_requeue_on_another_host_is_another_attempt(session, hosts):
    write_part(session, hosts[0], Process("train.py", 0, 100, 80, signal=signal.SIGKILL))
    write_part(session, hosts[1], Process("train.py", 101, 150, 30))
    assert fates(session) == [(1, "died", 80), (1, "finished", 30)]
    report = session.report()
    assert (report["state"], report["findings"], report["ranks"][0]["host"]) == ("finished", [], hosts[1])
    assert "hosts" not in first_paragraph(session)
    assert "Attempt 1 died after 80 steps: was killed by SIGKILL" in first_paragraph(session)


def test_a_crash_on_the_second_host_is_not_hidden_by_the_longer_first_attempt(session):
    write_part(session, "a", Process("train.py", 0, 100, 80))
    write_part(session, "b", Process("train.py", 101, 150, 30, raises=OOM))
    report = session.report()
    assert (report["state"], report["findings"][0]["since_step"]) == ("died", 30)


def test_a_requeue_that_keeps_one_host_of_two(session):
    first = rank(0, 2, 0, 100, 50, raises=OOM), rank(1, 2, 1, 101, 50, signal=signal.SIGTERM)
    second = rank(0, 2, 111, 200, 50), rank(1, 2, 110, 200, 50)
    for host, process in zip("abca", first + second):
        write_part(session, host, process)
    assert (pids(session, 1), pids(session, 2)) == (ids(*first), ids(*second))


def test_parts_that_do_not_overlap_do_not_fill_each_others_gaps(session):
    write_part(session, "a", rank(0, 2, 0, 100, 50, raises=OOM))
    write_part(session, "b", rank(1, 2, 110, 200, 20))
    assert fates(session) == [(1, "died", 50), (1, "finished", 20)]


@pytest.mark.parametrize("skew", [-7200, -25, 5, 25, 7200])
def test_hosts_whose_clocks_differ_share_their_attempts(session, skew):
    attempts = []
    for start, steps in ((0, 55), (25, 40)):
        attempts.append([rank(r, 2, start + r * skew, start + 20 + r * skew, steps) for r in (0, 1)])
        for host, process in zip("ab", attempts[-1]):
            write_part(session, host, process)
    assert len(fates(session)) == 2
    assert [pids(session, 1), pids(session, 2)] == [ids(*ranks) for ranks in attempts]


@pytest.mark.parametrize("hosts", ["aa", "ab"])
def test_each_elastic_agent_counts_restarts_for_itself(session, hosts):
    agents = [Process("train.py", 0, 100), Process("train.py", 1, 100)]
    first = [
        rank(0, 2, 5, 42, 55, parent=agents[0], restart=0, signal=signal.SIGTERM),
        rank(1, 2, 5, 40, 55, parent=agents[1], restart=0, raises=OOM),
    ]
    second = [rank(r, 2, 45, 99, 50, parent=agents[r], restart=r) for r in (0, 1)]
    for host in set(hosts):
        here = [r for r in (0, 1) if hosts[r] == host]
        write_part(session, host, *[processes[r] for processes in (agents, first, second) for r in here])
    assert fates(session) == [(1, "died", 55), (1, "finished", 50)]
    assert (pids(session, 1), pids(session, 2)) == (ids(*first), ids(*second))
    report = session.report()
    assert [each["pid"] for each in report["processes"] if each["role"] == "launcher"] == ids(*agents)
    assert not any("missing" in line for line in report["not_seen"])


def test_agents_without_a_common_name_are_joined_though_their_ranks_swap(session):
    ranks = []
    for side, host in enumerate("ab"):
        agent = Process("train.py", 0, 100)
        facts = {"parent": agent, "rendezvous": 29500}
        first = rank(side, 2, 5, 40, 55, restart=0, signal=signal.SIGKILL, **facts)
        ranks.append((first, rank(1 - side, 2, 45, 99, 50, restart=side, **facts)))
        write_part(session, host, agent, *ranks[-1], run=f"run-of-{host}")
    assert (pids(session, 1), pids(session, 2)) == (ids(ranks[0][0], ranks[1][0]), ids(ranks[1][1], ranks[0][1]))


def test_an_elastic_job_that_shrinks(session):
    agent = Process("train.py", 0, 100)
    first = rank(0, 2, 5, 40, 55, parent=agent, restart=0, raises=OOM)
    write_part(session, "a", agent, first, rank(0, 1, 45, 99, 50, parent=agent, restart=1))
    write_part(session, "b", rank(1, 2, 5, 39, 55, restart=0, signal=signal.SIGKILL))
    assert [len(pids(session, attempt)) for attempt in (1, 2)] == [2, 1]


def test_two_jobs_at_once_on_the_same_two_hosts(session):
    jobs = [[rank(r, 2, 0, 100, 50, rendezvous=port) for r in (0, 1)] for port in (29500, 29501)]
    write_part(session, "a", jobs[0][0], jobs[1][1])
    write_part(session, "b", jobs[1][0], jobs[0][1])
    assert sorted([pids(session, 1), pids(session, 2)]) == [ids(*job) for job in jobs]
    assert [training for training, _, _ in fates(session)] == [1, 2]


def test_ranks_may_run_different_scripts(session):
    write_part(session, "a", rank(0, 2, 0, 100, 0, script="server.py"), rank(1, 2, 1, 99, 50))
    assert fates(session) == [(1, "finished", 50)] and len(pids(session, 1)) == 2


@pytest.mark.parametrize("times", [(0, 10, 11, 100), (0, 10, 1, 100), (5, 10, 0, 100), (101, 110, 0, 100)])
@pytest.mark.parametrize("steps", [0, 20])
def test_the_shorter_of_two_trainings_is_listed_with_its_crash(session, times, steps):
    write_part(session, "a", Process("a.py", *times[:2], steps, raises=OOM), Process("b.py", *times[2:], 90))
    listed = {each["script"]: (each["state"], each["steps"]) for each in session.report()["attempts"]}
    assert listed == {"a.py": ("died", steps), "b.py": ("finished", 90)}
    text = session.prof("report").stdout
    assert OOM in "\n".join(text.splitlines()[:8]) and "No fault found" not in text
    assert session.prof("ls").stdout.rstrip().endswith("(2 trainings, 1 failed)")


def test_a_failure_among_many_trials_is_on_the_first_screen(session):
    driver = Process("sweep.py", 0, 400)
    trials = [Process("trial.py", 10 * i, 10 * i + 9, 20, driver, raises=OOM if i == 2 else "") for i in range(1, 30)]
    write_part(session, "a", driver, *trials)
    heading = first_paragraph(session).splitlines()
    assert len(heading) == 8 and f"died after 20 steps: {OOM} (trial.py:7)" in heading[2]
    assert "and 23 more, of which none failed" in heading[-1]
    assert len(first_paragraph(session, "--top", 0).splitlines()) == 2 + 28


def test_what_runs_around_a_training_is_no_attempt(session):
    task = {"rank": 0, "world_size": 2}
    trainer = rank(0, 2, 10, 100, 50, script="worker.py")
    around = [
        Process("pip", 0, 5, **task),
        Process("tensorboard", 6, 110, signal=signal.SIGKILL, **task),
        Process("agent.py", 6, 101, code=1),
        Process("worker.py", 7, 30, code=1),
        Process("python", 11, 12, raises="ImportError: apex"),
        Process("convert.py", 20, 21, parent=trainer, code=3, **task),
        Process("worker.py", 12, 90, parent=trainer, worker=0, signal=signal.SIGTERM, **task),
        Process("upload.py", 102, 105, **task),
    ]
    write_part(session, "a", trainer, *around)
    write_part(session, "b", Process("pip", 0, 5, rank=1, world_size=2))
    assert fates(session) == [(1, "finished", 50)]
    assert pids(session, 1) == ids(trainer) and len(session.report()["processes"]) == 10


def test_a_restart_that_dies_before_its_first_step_is_the_one_shown(session):
    write_part(session, "a", Process("train.py", 0, 100, 80, signal=signal.SIGKILL))
    write_part(session, "a", Process("train.py", 101, 105, raises="EOFError: the checkpoint is cut short"))
    assert fates(session) == [(1, "died", 80), (1, "died", 0)] and session.report()["attempt"] == 2


STEPS = """
    import os, sys
    def work(): pass
    def step(): work()
    for _ in range(int(sys.argv[1])): step()
    if sys.argv[2:] == ["crash"]: raise OSError("disk on fire")
    if sys.argv[2:] == ["again"]: os.execv(sys.executable, [sys.executable, *sys.argv[:2]])
    if sys.argv[2:] == ["wait"]: print(flush=True), input()
"""
NAMED_STEP = {"LIBPROF_STEP": "step"}


@pytest.mark.parametrize("between", [";", "&"])
def test_two_scripts_under_one_prof_run(session, between):
    for name in ("a.py", "b.py"):
        session.script(STEPS, name)
    command = f"{sys.executable} a.py 20 crash {between} {sys.executable} b.py 50; wait"
    done = session.run(PROF, "run", "--step", "step", "--", "sh", "-c", command, preload=False)
    assert "OSError: disk on fire" in done.stderr.partition("record")[2]
    listed = {each["script"]: (n, each["state"]) for n, each in enumerate(session.report()["attempts"], 1)}
    assert (listed["a.py"][1], listed["b.py"][1]) == ("died", "finished")
    assert [session.exported_calls("work", "--attempt", listed[name][0]) for name in ("a.py", "b.py")] == [20, 50]


@pytest.mark.parametrize("second, training", [(["20", "crash"], 1), (["30"], 2)])
def test_only_the_same_command_resumes_a_training(session, second, training):
    script, env = session.script(STEPS), {**NAMED_STEP, "LIBPROF_RUN": "job"}
    for arguments in (["20", "crash"], second):
        session.run(sys.executable, script, *arguments, env=env, code=None)
    assert [each[0] for each in fates(session)] == [1, training]


def test_a_finished_trial_is_not_kept_running_by_its_driver(session):
    session.script(STEPS, "trial.py")
    driver = session.script("""
        import subprocess, sys
        for words in (["10"], ["20", "wait"]): subprocess.run([sys.executable, "trial.py", *words])
    """)
    job = session.start(sys.executable, driver, env=NAMED_STEP, stdin=subprocess.PIPE)
    session.report_when(lambda report: [each["steps"] for each in report["attempts"]] == [10, 20], "the second trial")
    assert fates(session) == [(1, "finished", 10), (2, "running", 20)]
    job.communicate("\n")


def test_a_script_that_runs_itself_again_goes_on_counting(session):
    session.python(STEPS, 50, "again", env={**NAMED_STEP, "LIBPROF_RUN": "job"})
    report = session.report()
    assert fates(session) == [(1, "finished", 100)] and len(report["processes"]) == 1
    assert calls(report)["work"] == 100
    assert session.exported_calls("work") == 100
    assert session.exported_calls("work", "--steps", "45:60") == 15
    # A run of several hosts is read in another way.
    write_part(session, "elsewhere", Process("pip", 0, 1))
    assert calls(session.report())["work"] == 100


@pytest.mark.parametrize("step, missing", [(None, False), (4294967290, False), (0, True)])
def test_only_srun_makes_tasks(session, step, missing):
    slurm = {"SLURM_JOB_ID": 5, "SLURM_NTASKS": 8, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}
    session.python(STEPS, 5, env={**NAMED_STEP, **slurm, **({} if step is None else {"SLURM_STEP_ID": step})})
    report = session.report()
    assert len(report["ranks"]) == 1
    assert any("Ranks 1-7 of 8: missing" in line for line in report["not_seen"]) == missing


def test_the_newest_run_is_the_newest_that_trained_or_tried_to(session):
    session.run(sys.executable, session.script(STEPS, "train.py"), 5, env=NAMED_STEP)
    session.run(sys.executable, "-c", "pass")
    session.run(sys.executable, "-c", "import missing", code=1)
    session.run(sys.executable, session.script("pass", "plot.py"))
    assert session.report()["script"] == "train.py"
    assert "A newer run trained nothing" in session.prof("report").stdout
    session.run(sys.executable, session.script("import missing", "broken.py"), code=1)
    assert session.report()["script"] == "broken.py"


@pytest.mark.long
@pytest.mark.parametrize("env", [{}, {"LIBPROF_RUN": "two"}])
def test_a_real_restart_of_two_elastic_agents(session, env):
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-endpoint", f"127.0.0.1:{free_port()}", "--rdzv-id", "two"]
    options = ["--nnodes", 2, "--nproc-per-node", 1, "--max-restarts", 3, "--local-addr", "127.0.0.1", *rendezvous]
    command = [sys.executable, "-m", "torch.distributed.run", *options, PROGRAMS / "elastic.py"]
    agents = [session.start(*command, env=env) for _ in range(2)]
    wait_for(lambda: all(agent.poll() is not None for agent in agents), "both agents", seconds=600)
    said = [json.loads(line) for agent in agents for line in agent.communicate()[0].splitlines()]
    resumed = {each["rank"]: each for each in said if each["first_step"]}
    assert sorted(each["restarts"] for each in resumed.values()) == [0, 1]

    assert fates(session) == [(1, "died", 55), (1, "finished", 50)]
    assert pids(session, 2) == [resumed[r]["pid"] for r in (0, 1)]
    assert not any("missing" in line for line in session.report()["not_seen"])
    death = session.report("--attempt", 1)["findings"][0]
    assert (death["kind"], death["rank"]) == ("death", 1) and "stale file handle" in death["text"]
