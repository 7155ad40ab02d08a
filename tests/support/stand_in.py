"""Just enough of torch for libprof to see ranks and collectives, since it goes by file and function. Nothing is sent:
each call does what the job tells it to, so a test states a rank's fate outright."""

import sys
import textwrap

FILES = {
    "__init__.py": """
        from . import _C
        class Tensor(type("torch._C.TensorBase", (), {"is_sparse": False})):
            def __init__(self, nbytes): self.nbytes = nbytes
    """,
    "_C.py": "def _has_torch_function_unary(tensor): return False\n",
    "distributed/__init__.py": "from .distributed_c10d import *\n",
    "distributed/distributed_c10d.py": """
        class _world: _default_pg = None
        _world = _world()
        def _update_default_pg(pg): _world._default_pg = pg
        def init_process_group(rank=-1, world_size=-1, then=int):
            then()
            methods = {"rank": lambda _: rank, "size": lambda _: world_size, "group_name": "0"}
            _update_default_pg(type("torch._C._distributed_c10d.ProcessGroup", (), methods)())
        def all_reduce(tensor=None, group=None, async_op=False, then=int): then()
        def all_gather(tensor=None, group=None, async_op=False, then=int): then()
        def barrier(group=None, async_op=False, then=int): then()
    """,
}

PRELUDE = """
import os, signal, sys, threading, time, torch, torch.distributed as dist
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
for_ever = signal.pause
def reach(mark): open(mark, "w").close()
def await_(mark):
    while not os.path.exists(mark): time.sleep(0.05)
def join(): dist.init_process_group(RANK, SIZE)
"""


def start_ranks(session, source, ranks, size=None, hang="1s", hosts=False):
    """Each step is a call of `step`. With `hosts`, each rank has a collector and a folder of its own."""
    packages = session.folder / "site-packages"
    for name, text in FILES.items():
        (packages / "torch" / name).parent.mkdir(parents=True, exist_ok=True)
        (packages / "torch" / name).write_text(textwrap.dedent(text))
    # A package, so that its waits are not taken for the job's own lines.
    (packages / "prelude.py").write_text(PRELUDE)
    script = session.script("from prelude import *\n" + textwrap.dedent(source).lstrip("\n"))
    env = {"PYTHONPATH": packages, "LIBPROF_STEP": "step", "LIBPROF_HANG": hang, "WORLD_SIZE": size or ranks}
    return [
        session.start(sys.executable, script, env={**env, "RANK": rank, "LIBPROF_RUN": f"job{rank if hosts else ''}"})
        for rank in range(ranks)
    ]
