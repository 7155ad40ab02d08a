"""Runs of training.py with known answers. The tests run them on the rig, and gpu-check runs the same on a GPU.

Each case takes a Machine, and raises AssertionError if libprof's answer is wrong. Planted faults are large, and healthy
jobs are bound by their GPU, so that neither a busy host nor the speed of the GPU changes an answer.
"""

import collections
import contextlib
import sqlite3
import time

from machine import HERE

TRAINING = HERE / "training.py"
Case = collections.namedtuple("Case", "run gpus")
CASES = {}


def case(gpus=1):
    def register(function):
        CASES[function.__name__] = Case(function, gpus)
        return function

    return register


def line_after(definition):
    """The number of the last line of one of training.py's short functions."""
    lines = TRAINING.read_text().splitlines()
    return lines.index("", lines.index(next(line for line in lines if line.startswith(f"def {definition}("))))


def line_with(text):
    (number,) = [i for i, line in enumerate(TRAINING.read_text().splitlines(), 1) if text in line]
    return number


class Run:
    """What libprof says of one job."""

    def __init__(self, machine, job, truth=None):
        self.machine, self.job, self.truth = machine, job, truth
        self.report = machine.report(job)
        self.text = machine.prof("report", job.runs)
        self.ranks = self.report["ranks"]
        self.findings = [finding for finding in self.report["findings"] if finding["kind"] != "contention"]

    def expect(self, holds, what):
        assert holds, f"expected {what}\n{self.text}"

    def expect_near(self, value, wanted, share, what):
        self.expect(abs(value - wanted) <= share * wanted, f"{what} to be {wanted:.1f}, and not {value:.1f}")

    def expect_first(self, function, rank=0, kind=None):
        first = self.findings[0] if self.findings else {}
        named = (first.get("rank"), first.get("function"), first.get("line"))
        self.expect(named == (rank, function, line_after(function)), f"{function} on rank {rank} to be named first")
        self.expect(kind in (None, first["kind"]), f"a finding of the kind {kind}")
        return first

    def expect_healthy(self):
        self.expect(not self.findings and self.report["state"] == "finished", "no finding")
        self.expect_steps()
        for rank in self.ranks:
            gpu, step_ms = rank["gpu"], rank["step_ms"]
            self.expect(gpu["status"] == "traced" and not gpu["unfinished"], "whole GPU data")
            self.expect_near(step_ms["mean"], gpu["span_ms"] / gpu["steps"], 0.1, "a step")
            self.expect_near(step_ms["p50"], step_ms["mean"], 0.15, "the median step")
            self.expect(gpu["compute_ms"] > 0.8 * gpu["span_ms"], "a busy GPU")

    def expect_steps(self):
        counts = {rank["steps"] for rank in self.ranks}
        self.expect(counts == {self.truth["steps"]}, f"{self.truth['steps']} steps, and not {counts}")

    def query(self, sql):
        path = self.machine.scratch / f"{self.job.runs.name}.sqlite"
        if not path.exists():
            self.machine.prof("export", self.job.runs, "--format", "sqlite", "-o", path)
        with contextlib.closing(sqlite3.connect(path)) as database:
            return database.execute(sql).fetchall()

    def collectives(self, operation, on_gpu=True):
        return [row for row in self.report["collectives"] if (row["operation"], row["on_gpu"]) == (operation, on_gpu)]


def start(machine, words, ranks=1, limit=90, **environment):
    return machine.preloaded(words.split()[0], machine.training(ranks, *words.split()), environment, limit)


def train(machine, words, ranks=1, limit=90, **environment):
    job = start(machine, words, ranks, limit, **environment)
    return Run(machine, job, job.finish())


def wait_until(job, condition, what):
    while not condition():
        assert job.process.poll() is None and time.monotonic() < job.deadline, f"gave up waiting for {what}"
        time.sleep(0.5)


# Autograd's thread


@case()
def slow_hook(machine):
    run = train(machine, "plain slowhook item")
    run.expect_first("slow_hook")
    top = run.report["lines"][0]
    run.expect(top["function"] == "slow_hook" and top["asleep_ms"] > 40, "the hook's sleep to lead the lines")
    run.expect(run.ranks[0]["phases_ms"]["backward"] > 50, "the hook in the backward pass")
    lines_ms = sum(line["work_ms"] + line["gpu_wait_ms"] for line in run.report["lines"])
    run.expect_near(lines_ms, run.ranks[0]["step_ms"]["mean"], 0.1, "the sum of the lines")

    threads = {name for (name,) in run.query("SELECT thread FROM slices WHERE name = 'slow_hook'")}
    run.expect(threads in ({"autograd (GPU 0)"}, {"autograd"}), f"autograd's thread by name, and not {threads}")
    # In the deep step, they have the lines of the forward pass.
    backward = run.query(
        "SELECT DISTINCT line FROM kernels WHERE phase = 'backward' AND file LIKE '%training.py' AND step != 2"
    )
    run.expect(backward == [(line_with("else loss).backward()"),)], f"kernels under backward(), and not {backward}")


@case()
def sync_in_hook(machine):
    run = train(machine, "plain synchook heavy=20")
    phases, top = run.ranks[0]["phases_ms"], run.report["lines"][0]
    run.expect(phases["gpu_wait"] > 8, "the hook's sync as GPU wait")
    run.expect(top["function"] == "syncing_hook" and top["gpu_wait_ms"] > 8, "the sync to lead the lines")
    # Whether the GPU then idles for long enough depends on the host's speed.
    gpu = run.ranks[0]["gpu"]
    if run.findings or gpu["idle_ms"] - gpu["idle_during_ms"]["data"] > 0.1 * gpu["span_ms"]:
        run.expect("syncing_hook" in [finding.get("function") for finding in run.findings], "a finding of the sync")


@case()
def optimizer_in_backward(machine):
    run = train(machine, "plain inbackward")
    run.expect_steps()
    phases = run.ranks[0]["phases_ms"]
    run.expect(min(phases["forward"], phases["backward"], phases["optimizer"]) > 0, "all three phases")


@case()
def compiled_backward(machine):
    run = train(machine, "compile heavy=60", limit=300)
    run.expect_healthy()
    files = run.query("SELECT DISTINCT file FROM kernels WHERE phase = 'backward' AND step > 3")
    run.expect(files == [(str(TRAINING),)], f"backward kernels under the user's code, and not {files}")
    run.expect(any("triton" in kernel["name"] for kernel in run.report["kernels"]), "Triton's kernels")


# A host that runs ahead


@case()
def full_launch_queue(machine):
    run = train(machine, "plain heavy=60 steps=60")
    run.expect_healthy()
    rank = run.ranks[0]
    run.expect(rank["phases_ms"]["gpu_wait"] > 0.5 * rank["step_ms"]["mean"], "most of a step to be GPU wait")
    first_steps = machine.report(run.job, "--steps", "2:8")["ranks"][0]["step_ms"]["mean"]
    run.expect_near(first_steps, rank["step_ms"]["mean"], 0.25, "a step before the queue has filled")

    per_step = sum(kernel["per_step"]["gpu_ms"] for kernel in run.report["kernels"])
    run.expect_near(per_step, sum(rank["gpu"]["phases_ms"].values()), 0.05, "the sum of the kernels")
    block = next(module for module in run.report["modules"] if module["name"] == "Block")
    run.expect_near(block["per_step"]["gpu_ms"], rank["gpu"]["phases_ms"]["forward"], 0.05, "the blocks' time")
    run.expect("forward only" in run.text, "the modules to say what they cover")


def healthy(name, words, ranks=1):
    def run(machine):
        train(machine, words, ranks).expect_healthy()

    CASES[f"healthy_{name}"] = Case(run, ranks)


healthy("graph", "graph heavy=20 steps=100")
healthy("amp", "plain fp16 fused clip workers heavy=60")
healthy("bf16", "plain bf16 heavy=60")
healthy("checkpointed", "plain checkpoint heavy=60")
healthy("evaluation", "plain evaluate heavy=60 steps=60")
healthy("lightning", "lightning nobar evaluate heavy=80")
healthy("ddp", "ddp heavy=100", 2)
healthy("fsdp2", "fsdp heavy=150", 2)
healthy("fsdp1", "fsdp1 heavy=150", 2)


# Operators, layers and throughput


def counted_by_torch(machine):
    return machine.spawn("counted", machine.training(1, "plain", "counted")).finish()


def calls_by_shape(rows):
    calls = collections.Counter()
    for name, shapes, count in rows:
        calls[name, str(shapes)] += count
    return calls


@case()
def operators(machine):
    theirs, run = calls_by_shape(counted_by_torch(machine)["operators"]), train(machine, "plain")
    rows = run.report["operators"]
    ours = calls_by_shape(
        (row["name"], row["shapes"], row["calls"]) for row in rows if row["name"].startswith("aten::")
    )
    run.expect(ours == theirs, f"torch.profiler's operators, and not {ours - theirs} for {theirs - ours}")
    ((kernels_ms, alone),) = run.query(
        "SELECT SUM(duration_ns) / 1e6, SUM(operator IS NULL) FROM kernels WHERE step = 2"
    )
    run.expect(not alone, f"an operator for each kernel of the deep step, and not {alone} without")
    run.expect_near(sum(row["gpu_ms"] for row in rows), kernels_ms, 0.02, "the operators' GPU time")


def expect_layers_of_backward_kernels(run):
    """Also of the one that fills the loss's own gradient, since the model computes its loss itself."""
    rows = run.query(
        "SELECT layer IS NOT NULL, operator FROM kernels WHERE step = 2 AND phase = 'backward' AND collective IS NULL"
    )
    without = [operator for has_layer, operator in rows if not has_layer]
    run.expect(len(rows) > 20 and not without, f"a layer for each, and not {without}")


def layers(name, words, ranks=1):
    def check(machine):
        run = train(machine, f"{words} heavy=60", ranks)
        found, phases = {layer["path"]: layer for layer in run.report["layers"]}, run.ranks[0]["gpu"]["phases_ms"]
        run.expect({"", "embed", "blocks.1.mlp.3", "head"} <= found.keys(), f"the model's paths, and not {list(found)}")
        for path in ("blocks.0", "blocks.1"):
            backward_ms = found[path]["backward_gpu_ms"] or 0
            run.expect_near(found[path]["gpu_ms"] - backward_ms, phases["forward"] / 2, 0.1, f"{path} forward")
            run.expect_near(backward_ms, phases["backward"] / 2, 0.1, f"{path} backward")
        run.expect("blocks.* (2 x " in machine.prof("report", run.job.runs, "--top", "3"), "the blocks in one row")
        expect_layers_of_backward_kernels(run)

    CASES[name] = Case(check, ranks)


layers("layers", "plain evaluate")
layers("layers_checkpointed", "plain checkpoint")
layers("layers_ddp", "ddp", 2)
layers("layers_fsdp2", "fsdp", 2)
layers("layers_fsdp1", "fsdp1", 2)


@case()
def throughput(machine):
    flops, run = counted_by_torch(machine)["flops"], train(machine, "plain heavy=20")
    found, steps_per_second = run.report["throughput"], 1000 / run.ranks[0]["step_ms"]["mean"]
    run.expect_near(found["samples_per_second"] or 0, 8 * steps_per_second, 0.05, "samples a second")
    run.expect_near(found["tokens_per_second"] or 0, 8 * 32 * steps_per_second, 0.05, "tokens a second")
    run.expect_near(found["flops_per_step"] or 0, flops, 0.02, "the FLOPs of a step")
    run.expect(found["gpu"], "the GPU's model")
    environment = run.report["environment"]
    run.expect(all(environment[key] for key in ("torch", "cuda", "gpu")), f"the versions, and not {environment}")
    run.expect(0 < (found["mfu"] or 0) < 1, f"an MFU, and not {found['mfu']}: {found['methods']['mfu']}")


# Sums


@case()
def idle_time_of_lines(machine):
    job = start(machine, "plain raise workers")
    job.ending(job.deadline - time.monotonic())
    run = Run(machine, job)
    run.expect_first("fail", kind="death")
    rank, gpu = run.ranks[0], run.ranks[0]["gpu"]
    run.expect_near(gpu["span_ms"] / gpu["steps"], rank["step_ms"]["mean"], 0.25, "the GPU's time for a step")
    idle_ms = sum(line["gpu_idle_ms"] for line in run.report["lines"])
    run.expect(idle_ms <= 1.1 * gpu["idle_ms"] / gpu["steps"], f"the lines' {idle_ms:.1f} ms to fit the idle time")


@case()
def sync_is_a_line(machine):
    run = train(machine, "plain workers item heavy=40")
    first = run.text.split("Your lines")[1].splitlines()[0]
    run.expect("read_loss" in first and "waiting for the GPU" in first, "the sync to lead the lines")


@case()
def sync_in_progress_bar(machine):
    # The GPU must outlast the host, and yet idle for well over 5 % of a step during a fast host's 2 ms after the sync.
    run = train(machine, "lightning heavy=25")
    finding = next((finding for finding in run.findings if finding["kind"] == "sync"), {})
    hook = finding.get("library", {}).get("function", "")
    run.expect(hook.endswith("on_train_batch_end") and "progress" in finding["library"]["file"], "the progress bar")


@case()
def attach_to_training(machine):
    runs = machine.new_runs()
    variables = {"LIBPROF_DIR": runs}
    job = machine.spawn("forever", machine.training(1, "plain", "forever", "item", "heavy=10"), variables, runs=runs)
    wait_until(job, lambda: "training" in job.output.read_text(), "the first steps")
    machine.prof("attach", job.process.pid, environment=variables)
    wait_until(job, lambda: sum(rank["gpu"]["steps"] for rank in machine.report(job)["ranks"]) > 100, "100 steps")
    job.go_on()
    run = Run(machine, job, job.finish())
    gpu = run.ranks[0]["gpu"]
    run.expect(not any("since_step" in one for one in run.findings if one["kind"] == "sync"), "no onset of the sync")
    without = [step for (step,) in run.query("SELECT step FROM steps WHERE NOT IFNULL(kernels, 0)")]
    gaps = [range(gap["first_step"], gap["end_step"]) for gap in gpu["gaps"]]
    run.expect(all(any(step in gap for gap in gaps) for step in without), f"steps {without} among the gaps")
    run.expect(bool(gaps) == ("GPU work in step" in run.text), "the gap under Not seen")
    run.expect(gpu["peak_memory_bytes"] is None and " allocated" not in run.text, "no claim about memory")


@case(gpus=2)
def two_devices(machine):
    run = train(machine, "devices heavy=40")
    busy, idle = run.ranks[0]["gpu"]["devices"]
    run.expect(busy["compute_ms"] > 0.8 * busy["span_ms"] and idle["idle_ms"] > 0.8 * idle["span_ms"], "an idle GPU 1")
    run.expect("GPU 1: " in run.text, "a line for each device")


# Communication


def same_on_cpu(machine, words, function):
    """The GPU's run, after both have named the same rank and line."""
    train(machine, f"{words} cpu", 2).expect_first(function, rank=1)
    run = train(machine, f"{words} heavy=10", 2)
    run.expect_first(function, rank=1)
    run.expect({finding.get("rank", 1) for finding in run.findings} == {1}, "no finding about the rank that waits")
    return run


def expect_waiting(run):
    """Of rank 0, which waits in NCCL for 50 ms a step or more."""
    rank, gpu = run.ranks[0], run.ranks[0]["gpu"]
    run.expect(gpu["peer_wait_ms"] / gpu["steps"] > 25, "the GPU's waiting as such")
    run.expect(gpu["phases_ms"]["collectives"] > 25 > gpu["phases_ms"]["backward"], "NCCL's time in collectives")
    run.expect(rank["phases_ms"]["collectives"] > 15, "the host's waiting in collectives")
    run.expect(all(module["per_step"]["gpu_ms"] < 10 for module in run.report["modules"]), "no waiting in a module")
    run.expect("nccl" not in run.text.split("Kernels")[1].split("Modules")[0], "no waiting among the kernels")
    row = next(line for line in run.text.splitlines() if line.startswith("0 "))
    run.expect(float(row.split()[-2]) < 50, "a GPU that is not busy")


@case(gpus=2)
def ddp_slow_hook(machine):
    expect_waiting(same_on_cpu(machine, "ddp slowhook", "slow_hook"))


@case(gpus=2)
def ddp_slow_loader(machine):
    expect_waiting(same_on_cpu(machine, "ddp slowdata", "slow_read"))


@case(gpus=2)
def fsdp2_slow_loader(machine):
    run = same_on_cpu(machine, "fsdp slowdata", "slow_read")
    expect_waiting(run)
    files = run.query("SELECT DISTINCT file FROM kernels WHERE step > 3 AND launch_id")
    run.expect(files == [(str(TRAINING),)], f"FSDP's kernels under the user's code, and not {files}")


@case(gpus=2)
def fsdp1_slow_hook(machine):
    same_on_cpu(machine, "fsdp1 slowhook", "slow_hook")


@case(gpus=2)
def late_to_cpu_barrier(machine):
    run = same_on_cpu(machine, "ddp latebarrier", "late_for_barrier")
    barriers, reductions = run.collectives("barrier", on_gpu=False), run.collectives("all_reduce")
    run.expect(barriers and barriers[0]["wait_ms"] > 30 * run.truth["steps"], "the wait in the barrier")
    run.expect(reductions and not run.collectives("all_reduce", on_gpu=False), "each all-reduce once")


@case(gpus=2)
def uneven_all_to_all(machine):
    run = train(machine, "alltoall slowdata", 2)
    run.expect_first("slow_read", rank=1)
    rows, steps = run.collectives("all_to_all"), run.truth["steps"]
    run.expect(rows and not run.collectives("send"), "the exchange by its name")
    # Each rank makes four a step, and in each the two ranks together send all of their rows.
    run.expect(rows[0]["calls"] == 2 * 4 * steps and rows[0]["bytes"] == 4 * steps * 2 * 256 * 64 * 4, "its bytes once")
    ((last,),) = run.query("SELECT SUM(was_last) FROM collectives WHERE operation = 'all_to_all'")
    run.expect(last == 4 * steps, f"each matched across the ranks, and not {last}")


@case(gpus=2)
def pipeline_stages(machine):
    run = train(machine, "pipeline slowhook heavy=10", 2)
    run.expect_first("slow_hook", rank=1)
    run.expect_steps()
    steps = run.truth["steps"]
    counts = [sum(row["calls"] for row in run.collectives(operation)) for operation in ("send", "recv")]
    run.expect(counts == [2 * steps] * 2, f"every send and receive, and not {counts}")
    expect_two_matched_stages(run)


def expect_two_matched_stages(run):
    ((unmatched,),) = run.query(
        "SELECT COUNT(*) FROM collectives WHERE operation IN ('send', 'recv') AND was_last IS NULL"
    )
    run.expect(unmatched == 0, f"each send paired with its receive, and not {unmatched} alone")
    run.expect(any("pipeline of 2 stages" in note for note in run.report["notes"]), "the stages")


@case(gpus=2)
def batched_pipeline(machine):
    run = train(machine, "pipeline batched heavy=10", 2)
    run.expect_steps()
    run.expect(not any(finding["kind"] == "straggler" for finding in run.findings), "no straggler")
    expect_two_matched_stages(run)


@case(gpus=2)
def long_wait_for_checkpoint(machine):
    run = train(machine, "ddp save heavy=100", 2)
    told = {(finding["kind"], finding.get("rank"), finding.get("shape")) for finding in run.findings}
    run.expect(told <= {("overhead", 0, "once")}, "no finding but the checkpoint itself")
    run.expect(not any(rank["gpu"]["unfinished"] for rank in run.ranks), "no kernel left unfinished")
    run.expect(run.collectives("all_reduce")[0]["wait_ms"] > 3000, "the wait among the collectives")


@case(gpus=2)
def hung_rank(machine):
    job = start(machine, "ddp hang heavy=100", 2)
    wait_until(job, lambda: "seems hung" in job.errors.read_text(errors="replace"), "the hang to be noticed")
    wait_until(job, lambda: machine.report(job)["state"] == "hung", "the hang to be stored")
    run = Run(machine, job)
    first = run.expect_first("hang", rank=1, kind="hang")
    run.expect(len(run.findings) == 1, "no finding besides")
    run.expect(first["since_step"] == 20 and "step 20" in run.text.splitlines()[0], "one step number")


# Beside torch.profiler, and the whole


@case()
def after_torch_profiler(machine):
    run = train(machine, "kineto heavy=60 steps=80")
    gaps = run.ranks[0]["gpu"]["gaps"]
    run.expect(run.truth["kineto_events"] > 50, "torch.profiler to keep its data")
    run.expect(len(gaps) == 1 and gaps[0]["first_step"] <= 20 < gaps[0]["end_step"] < 70, f"one gap, and not {gaps}")
    run.expect(not run.findings and "GPU work in step" in run.text, "the gap as such, and no finding")


@case(gpus=2)
def lightning_fsdp_slow_loader(machine):
    run = train(machine, "lightning fsdp slowdata", 2)
    run.expect_first("slow_read", rank=1)
    run.expect_steps()
    launched = run.query("SELECT DISTINCT rank, phase FROM kernels WHERE launch_id AND collective IS NULL")
    wanted = {(rank, phase) for rank in (0, 1) for phase in ("forward", "backward", "optimizer")}
    run.expect(wanted <= set(launched), f"kernels in each pass on each rank, and not only {launched}")
    return run
