"""Runs loops one after another, each in a forked process that calls itself a rank. So torch is imported only once."""

import importlib
import os
import sys
import traceback


def run_named(loops, packages=()):
    """Those that the command line names. A loop named after one of `packages` has that imported beforehand."""
    failed = False
    for rank, name in enumerate(sys.argv[1:]):
        if name in packages:
            importlib.import_module(name)
        if not os.fork():
            os.environ["PMI_RANK"] = str(rank)
            try:
                loops[name]()
            except Exception:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        failed |= os.wait()[1] != 0
    sys.exit(failed)
