"""The few things that the checks ask of a GPU, done by torch on a real one or by the simulator in a rehearsal."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]


def add_kernel(table, name, microseconds):
    calls, total = table.get(name, (0, 0))
    table[name] = (calls + 1, total + microseconds)


class TorchDevice:
    """Making one maps CUDA's libraries; `start` starts the driver."""

    def __init__(self):
        import torch

        self.torch = torch

    def start(self, index=0):
        self.torch.cuda.set_device(index)
        # empty() launches nothing, so every kernel is one that a check asked for.
        self.cell = self.torch.empty(1, device="cuda")

    def describe(self):
        torch = self.torch
        name = f"{torch.cuda.get_device_name()}, torch {torch.__version__}, CUDA {torch.version.cuda}"
        return {"name": name, "count": torch.cuda.device_count()}

    def launch(self, count=1):
        add, cell = self.cell.add_, self.cell
        for _ in range(count):
            add(cell)

    def spin(self, seconds):
        """One kernel of roughly this length: GPU clocks are near 1.7 GHz."""
        self.torch.cuda._sleep(int(seconds * 1.7e9))

    def synchronize(self):
        self.torch.cuda.synchronize()

    def move_memory(self):
        torch = self.torch
        block = torch.ones(1 << 24, dtype=torch.uint8, pin_memory=True).cuda(non_blocking=True)
        block.clone().sum().item()
        if torch.cuda.device_count() > 1:
            block.to("cuda:1")
        del block
        torch.cuda.empty_cache()

    def capture(self, kernels):
        """Returns the function that replays the graph. torch runs a few kernels of its own to prepare a capture."""
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            self.launch(kernels)
        return graph.replay

    def used_memory(self):
        free, total = self.torch.cuda.mem_get_info()
        return total - free

    def training_step(self):
        """Returns a function that trains one step and gives its loss."""
        sys.path.append(str(TESTS / "workloads"))
        import transformer

        torch = self.torch
        torch.manual_seed(0)
        model = transformer.Transformer().cuda()
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
        rows = [transformer.Progressions(transformer.BATCH)[row] for row in range(transformer.BATCH)]
        tokens, targets = (torch.stack(column) for column in zip(*rows))
        return lambda: transformer.train_step(model, optimizer, tokens.cuda(), targets.cuda())

    def all_reducer(self, path, rank, ranks, size):
        distributed = self.torch.distributed
        distributed.init_process_group("nccl", init_method=f"file://{path}", rank=rank, world_size=ranks)
        block = self.torch.zeros(size // 4, device="cuda")
        return lambda: distributed.all_reduce(block)

    @contextlib.contextmanager
    def other_profiler(self):
        """Yields a table that, afterwards, gives each kernel's calls and microseconds."""
        table = {}
        with self.torch.profiler.profile() as profile:
            yield table
            self.synchronize()
        with tempfile.TemporaryDirectory() as folder:
            profile.export_chrome_trace(f"{folder}/trace.json")
            events = json.loads(Path(folder, "trace.json").read_text(errors="replace"))["traceEvents"]
        for event in events:
            if event.get("cat") == "kernel":
                add_kernel(table, event["name"], event["dur"])


class SimulatedDevice:
    def __init__(self, version):
        sys.path.append(str(TESTS / "cudasim"))
        from cudasim import Cuda

        self.cuda = Cuda(version)

    def start(self, index=0):
        self.cuda.set_device(index)
        self.stream = self.cuda.stream()

    def describe(self):
        return {"name": f"the simulator of CUDA {self.cuda.version}, not a GPU", "count": 2}

    def launch(self, count=1):
        self.cuda.launch("add", us=1, count=count, stream=self.stream)

    def spin(self, seconds):
        self.cuda.launch("spin_kernel", us=seconds * 1e6, stream=self.stream)

    def synchronize(self):
        self.cuda.synchronize()

    def move_memory(self):
        block = self.cuda.malloc(1 << 24)
        self.cuda.copy("HtoD", 1 << 24, pinned=True)
        self.cuda.memset(4)
        self.cuda.item()
        self.cuda.peer_copy(0, 1, 1 << 24)
        self.cuda.free(block)

    def capture(self, kernels):
        with self.cuda.capture(self.stream) as graph:
            self.launch(kernels)
        return lambda: self.cuda.launch_graph(graph, self.stream)

    def used_memory(self):
        return None

    def training_step(self):
        def step():
            self.cuda.launch("forward", us=40, count=5)
            self.cuda.launch("backward", us=80, count=5, c_thread=True)
            self.cuda.item()

        return step

    def all_reducer(self, path, rank, ranks, size):
        communicator = self.cuda.communicator(path, rank, ranks)
        return lambda: communicator.collective("AllReduce", size)

    @contextlib.contextmanager
    def other_profiler(self):
        table = {}
        self.cuda.kineto_start()
        yield table
        self.cuda.kineto_stop()
        for name, nanoseconds in self.cuda.kineto_kernels():
            add_kernel(table, name, nanoseconds / 1000)
