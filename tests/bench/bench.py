"""libprof's cost beside its peers', in one run. usage: bench.py [PART...]"""

import sys

import comparing
import exporting
import footprint
import importing
import overhead
import reading

OF_THE_JOB = ["calls", "step", "depth", "peers", "launches", "sustained", "startup", "memory", "outage"]
PARTS = {name: getattr(overhead, name) for name in OF_THE_JOB}
PARTS.update({module.__name__: module.main for module in (footprint, reading, importing, exporting, comparing)})

if __name__ == "__main__":
    names, sys.argv[1:] = sys.argv[1:] or list(PARTS), []
    if unknown := set(names) - set(PARTS):
        sys.exit(f"There is no part {unknown.pop()}. There are: {', '.join(PARTS)}")
    for name in names:
        PARTS[name]()
