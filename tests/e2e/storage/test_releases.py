"""Stored runs and scripts outlive the release that they were made with. See tests/fixtures/README.md."""

import contextlib
import json
import re
import sqlite3

import pytest
from harness import FIXTURES, LIBRARY, PROF, PROFD, calls

# Each rank's steps and kernels, some functions' calls, and the first finding.
STORED = {
    "format-1/gpu": ([(5, 15)], {"step": 5, "layer": 15}, {}),
    "format-1/restarted": ([(20, 0)], {"step": 20, "work": 60}, {}),
    "format-1/bucket": ([(20, 0)], {"step": 20, "work": 60}, {}),
    "format-1/hosts": ([(40, 360)] * 4, {"read_shard": 160}, {"rank": 2, "since_step": 20, "line": 27}),
    "format-1/attached": ([(29, 0)] * 2, {"read_shard": 60}, {}),
    "format-1/condensed": ([(1000, 9000)] * 2, {"read_shard": 2000}, {"rank": 1, "since_step": 601, "line": 27}),
    "format-1/imported": ([(3, 9)], {}, {"kind": "starved"}),
    "format-1/operators": ([(25, 450)], {"embedding": 25}, {}),
    "format-1/rules": ([(60, 0)], {"train_batch": 60, "read_shard": 60}, {"kind": "input", "line": 6}),
    "format-1/release-0.2.0": ([(40, 0)], {"read_sample": 40}, {"kind": "input", "since_step": 20, "line": 7}),
}
# The name of some slices, the steps to export, and how many that gives.
DETAIL = {
    "format-1/gpu": ("gemm", None, 15),
    "format-1/restarted": ("work", None, 60),
    "format-1/bucket": ("work", None, 60),
    "format-1/hosts": ("flash_bwd_kernel", None, 160),
    "format-1/attached": ("read_shard", None, 60),
    "format-1/condensed": ("read_shard", "599:603", 8),
    "format-1/imported": ("gemm", None, 3),
    "format-1/operators": ("aten::addmm", None, 2),
    "format-1/rules": ("read_shard", None, 60),
    "format-1/release-0.2.0": ("read_sample", None, 40),
}


def test_every_stored_run_is_checked():
    assert {str(run.relative_to(FIXTURES)) for run in FIXTURES.glob("format-*/*")} == set(STORED) == set(DETAIL)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_opens_whole(session, name):
    ranks, counts, finding = STORED[name]
    report = session.report(FIXTURES / name)
    assert (report["state"], report["lost"], report["damaged_frames"]) == ("finished", 0, 0)
    assert report["attached"] == name.endswith("attached")
    assert [(rank["steps"], rank["gpu"]["kernels"]) for rank in report["ranks"]] == ranks
    assert counts.items() <= calls(report).items()
    assert not finding or finding.items() <= report["findings"][0].items()

    slice_name, steps, count = DETAIL[name]
    export = [FIXTURES / name, *(["--steps", steps] if steps else ["--all"])]
    assert session.query(f"SELECT count(*) FROM slice WHERE name = '{slice_name}'", export=export) == [[[str(count)]]]


def test_stored_ranges_and_endings_are_whole(session):
    ranges = session.report(FIXTURES / "format-1" / "gpu")["ranges"]
    assert {row["name"]: row["calls"] for row in ranges} == {"forward": 5}

    run = FIXTURES / "format-1" / "restarted"
    death, hang = (session.report(run, "--attempt", attempt)["findings"][0] for attempt in (1, 2))
    assert [(end["kind"], end["since_step"], end["line"]) for end in (death, hang)] == [
        ("death", 12, 5),
        ("hang", 15, 7),
    ]
    assert "ValueError: bad shard" in death["text"]
    assert "clock_nanosleep" in session.prof("stacks", run, "--attempt", 2).stdout


def test_stored_arguments_and_counters_are_whole(session):
    session.prof("export", FIXTURES / "format-1" / "rules", "--format", "sqlite", "--all", "-o", "run.db")
    with contextlib.closing(sqlite3.connect(session.folder / "run.db")) as database:
        paths = {path for (path,) in database.execute("SELECT value FROM arguments WHERE name = 'path'")}
        collections = dict(database.execute("SELECT step, value FROM counters WHERE name = 'gc_collections'"))
    assert paths == {f"shard-{step}" for step in range(60)}
    assert collections == dict.fromkeys(range(60), 1)


def test_stored_operators_layers_and_memory_are_whole(session):
    report = session.report(FIXTURES / "format-1" / "operators")
    products = [row for row in report["operators"] if row["name"] == "aten::mm" and row["module"] == "1"]
    assert {(str(row["shapes"]), row["line"], row["backward"], len(row["kernels"])) for row in products} == {
        ("[[128, 512], [512, 256]]", 12, True, 1),
        ("[[512, 128], [128, 256]]", 12, True, 1),
    }
    layers = {layer["path"]: layer["class"] for layer in report["layers"] if layer["backward_ms"]}
    assert layers == {"": "Sequential", "0": "Embedding", "1": "Linear", "2": "ReLU", "3": "Linear"}
    (growth,) = [finding for finding in report["findings"] if finding["kind"] == "memory"]
    assert (growth["line"], growth["bytes_per_step"]) == (15, pytest.approx(4 << 20, rel=0.01))
    assert report["memory"]["device"]["lines"][0]["line"] == 15
    assert report["throughput"]["flops_per_step"] == 3 * 2 * 128 * (256 * 512 + 512 * 64)


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in (f"{path}.{key}", *key_paths(item, f"{path}.{key}"))}
    return set()


def commands_and_options(session):
    commands = re.findall(r"^  (?!prof )(\w+) ", session.prof("--help").stdout, re.MULTILINE)
    helps = {f"prof {command}": session.prof("help", command).stdout for command in commands}
    helps["profd"] = session.run(PROFD, "--help", preload=False).stdout
    option = re.compile(r"^  (--?[a-z][a-z-]*)", re.MULTILINE)
    return {*helps, *(f"{command} {name}" for command, text in helps.items() for name in option.findall(text))}


def variables_and_symbols(session):
    code = b"\0".join(binary.read_bytes() for binary in (LIBRARY, PROF, PROFD))
    variables = {f"variable {name.decode()}" for name in re.findall(rb"(?<=\0)LIBPROF[A-Z_]*(?=\0)", code)}
    symbols = session.run("nm", "-D", "--defined-only", "-j", LIBRARY, preload=False).stdout.split()
    return variables | {f"symbol {name}" for name in symbols}


def keys_and_columns(session):
    hosts = FIXTURES / "format-1" / "hosts"
    reports = [session.report(FIXTURES / name) for name in STORED]
    reports += [session.report(FIXTURES / "format-1" / "restarted", "--attempt", attempt) for attempt in (1, 2)]
    names = {path for report in reports for path in key_paths(report, "json report")}
    diff = session.prof("diff", hosts, "--steps", "2:20", "--steps", "20:40", "--json", "--top", 0).stdout
    names |= key_paths(json.loads(diff), "json diff")
    for command in "steps", "stacks", "top":
        printed = session.prof(command, FIXTURES / "format-1" / "restarted", "--attempt", 2, "--json").stdout
        names |= key_paths(json.loads(printed), f"json {command}")
    names |= key_paths(json.loads(session.prof("ls", FIXTURES / "format-1", "--json").stdout), "json ls")

    session.prof("export", hosts, "--format", "sqlite", "-o", "run.db")
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    with contextlib.closing(sqlite3.connect(session.folder / "run.db")) as database:
        return names | {f"sqlite {table}.{column}" for table, column in database.execute(columns)}


def test_no_released_name_is_gone(session):
    present = commands_and_options(session) | variables_and_symbols(session) | keys_and_columns(session)
    released = set((FIXTURES / "interface.txt").read_text().splitlines())
    assert sorted(released - present) == [], "scripts rely on these"
    assert sorted(present - released) == [], "add these to tests/fixtures/interface.txt"
