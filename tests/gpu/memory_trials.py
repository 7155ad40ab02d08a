"""What libprof says of a device's memory, held to torch's own figures."""

import collections

from machine import HERE, CheckFailed, judged

JOBS = HERE / "memory_jobs.py"
TOLERANCE = 0.05
# Smaller lines than this share of all are mostly blocks that are only sampled.
LEAST_SHARE = 0.02


def memory_finding(machine, name, exit_status):
    """The job's results, the report, and its one finding about memory."""
    job = machine.preloaded(name, [machine.training(1)[0], JOBS, name])
    if (ending := job.ending(max(1, machine.seconds_left()))) != f"exit status {exit_status}":
        raise CheckFailed(f"{job.errors.name}: {ending}")
    report = machine.report(job)
    findings = [finding for finding in report["findings"] if finding["kind"] == "memory"]
    if len(findings) != 1:
        raise CheckFailed(f"{len(findings)} findings about memory")
    return job.results(), report, findings[0]


def line_with(text):
    return next(number for number, line in enumerate(JOBS.read_text().splitlines(), 1) if text in line)


def out_of_memory(machine):
    got, _, finding = memory_finding(machine, "full", 1)
    held, ours = finding["evidence"]["held"], collections.Counter()
    for row in held["lines"]:
        ours[row["line"]] += row["bytes"]
    theirs = {int(line) or line_with(".backward()"): size for line, size in got["held"].items()}
    whole = sum(theirs.values())
    errors = [abs(ours[line] / size - 1) for line, size in theirs.items() if size >= LEAST_SHARE * whole]
    detail = f"{len(errors)} lines, off by {max(errors):.1%} at most; the total by {held['bytes'] / whole - 1:.1%}"
    yield judged("the lines that held a full device", max(errors) <= TOLERANCE and not held["fragmented"], detail)
    expected = {"parameters": theirs[line_with("nn.Linear(")], "optimizer": theirs[line_with("optimizer.step()")]}
    holds = all(abs(held["kinds"][kind] / size - 1) <= TOLERANCE for kind, size in expected.items())
    yield judged(
        "the same by kind", holds, ", ".join(f"{kind} {size >> 20} MiB" for kind, size in held["kinds"].items())
    )
    yield judged(
        "the line that filled it", finding.get("line") == line_with("kept.append(model("), finding["text"][-200:]
    )


def fragmentation(machine):
    _, _, finding = memory_finding(machine, "fragmented", 1)
    yield judged("fragmentation is told", finding["evidence"]["held"]["fragmented"], finding["text"][-100:])


def memory_growth(machine):
    got, report, finding = memory_finding(machine, "growing", 0)
    holds = abs(finding["bytes_per_step"] / got["kept"] - 1) <= TOLERANCE
    holds &= finding.get("line") == line_with("torch.empty(KEPT_BYTES_PER_STEP")
    holds &= finding["evidence"]["growth"].get("limit") == got["capacity"]
    yield judged("growth on a device, with its line and limit", holds, finding["text"][:200])
    peak = report["memory"]["device"]["peak_bytes"]
    yield judged("the peak of its tensors", abs(peak / got["peak"] - 1) <= 0.01, f"{peak:,} of {got['peak']:,} bytes")
