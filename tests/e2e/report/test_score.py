"""A few jobs of `make score`, whose faults are too large to miss, through its recorder and its grader."""

from dataclasses import replace

import corpus
import pytest
import recording
import score
from harness import BUILD

pytestmark = pytest.mark.alone

LONG = ["chores/device_query", "ddp/unused_head", "captions/copied_pages"]
CASES = ["inference/remote_samples", *(pytest.param(case, marks=pytest.mark.long) for case in LONG)]


@pytest.mark.parametrize("case", CASES)
def test_a_large_fault_is_named(tmp_path, case):
    trial = next(trial for trial in corpus.trials(corpus.read_jobs()) if trial.name == f"{case}-idle-1")
    folder = tmp_path / "kept"
    assert recording.read_kept(trial, folder) is None
    recording.record(trial, BUILD, folder)
    # The machine that runs the tests may be busy by itself.
    trial = replace(trial, condition="busy")
    grade, finding, checks = score.judge(
        trial, recording.read_report(BUILD, folder), recording.read_kept(trial, folder)
    )
    assert (grade, checks["steps"], checks["wall"]) == ("named", [], []), finding
