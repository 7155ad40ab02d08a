"""The notes of a stored run, for what the job says and no report shows as it is."""

import collections
import re

from gpu_jobs import SOURCE_TESTS
from harness import ROOT

Note = collections.namedtuple("Note", "ns ring type args text")


def note_types():
    types, number = {}, -1
    for name, given in re.findall(r"^ +NOTE_(\w+)(?: = (\d+))?,", (ROOT / "proto" / "record.h").read_text(), re.M):
        number = int(given) if given else number + 1
        types[number] = name
    return types


TYPES = note_types()


def read_notes(session, *types):
    """In the order in which the collector got them. `types` are named as in proto/record.h, without NOTE_."""
    segments = sorted({segment.resolve() for segment in session.runs.glob("*/*/*/detail-*.zst")})
    notes = []
    for line in session.run(SOURCE_TESTS / "print_notes", *segments, preload=False).stdout.splitlines():
        numbers, _, text = line.partition("\t")
        ns, ring, kind, *args = map(int, numbers.split())
        notes.append(Note(ns, ring, TYPES[kind], args, text))
    return [note for note in notes if note.type in types]
