"""libprof's cost beside its peers', in one run. usage: bench.py [PART...]"""

import sys

import footprint
import importing
import overhead
import reading

PARTS = {
    **{
        name: getattr(overhead, name)
        for name in ("calls", "step", "peers", "launches", "sustained", "startup", "memory")
    },
    "footprint": footprint.main,
    "reading": reading.main,
    "importing": importing.main,
}

if __name__ == "__main__":
    names, sys.argv[1:] = sys.argv[1:] or list(PARTS), []
    if unknown := set(names) - set(PARTS):
        sys.exit(f"There is no part {unknown.pop()}. There are: {', '.join(PARTS)}")
    for name in names:
        PARTS[name]()
