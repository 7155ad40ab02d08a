"""A small transformer in training, with faults to plant. The same file runs on a GPU, on the rig and on the CPU.

usage: training.py MODE [OPTION...]

Rank 0 ends with one line of JSON, in which `steps` counts the optimizer steps that were really executed.
"""

import contextlib
import json
import os
import select
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.utils.checkpoint
from torch import nn

MODES = {
    "plain": "one device",
    "graph": "the whole step in a CUDA graph",
    "compile": "torch.compile",
    "kineto": "a window of torch.profiler around step 20",
    "devices": "the model split over cuda:0 and cuda:1, which has only the head",
    "lightning": "Lightning's Trainer with bf16-mixed; DDP if there are several ranks",
    "ddp": "DistributedDataParallel, under torchrun like those below",
    "fsdp": "fully_shard",
    "fsdp1": "FullyShardedDataParallel",
    "pipeline": "a stage on each rank, with sends and receives between them",
    "alltoall": "DDP with an uneven all_to_all_single in each pass",
}
OPTIONS = {
    "cpu": "no GPU, and gloo in place of NCCL",
    "steps=": "how many batches (40)",
    "forever": "train until a line comes on the standard input",
    "heavy=": "about this many milliseconds of GPU work in a step",
    "workers": "two loader processes and pinned memory",
    "bf16": "autocast",
    "fp16": "autocast and a GradScaler",
    "clip": "clip the gradients",
    "fused": "fused AdamW",
    "checkpoint": "recompute the blocks in the backward pass",
    "inbackward": "an optimizer for each parameter, stepped in its post-accumulate hook",
    "evaluate": "an evaluation loop every 20 steps",
    "eager": "make the NCCL communicator in init_process_group",
    "watchdog": "a timeout of 10 s for collectives",
    "batched": "pipeline: through batch_isend_irecv",
    "graphs": "compile: with CUDA graphs",
    "two": "lightning: two devices, for which it starts the second rank itself",
    "fsdp": "lightning: FSDPStrategy, which Lightning has only for GPUs; with cpu it stays DDP",
    "compiled": "lightning: torch.compile",
    "nvtx": "lightning: its PyTorchProfiler with emit_nvtx",
    "nobar": "lightning: no progress bar",
    "item": "read the loss in each step",
    "slowdata": "the last rank reads its samples slowly",
    "slowhook": "the last rank has a slow backward hook",
    "synchook": "a backward hook waits for the GPU",
    "latebarrier": "the last rank comes late to a barrier of a gloo side group in each step",
    "save": "rank 0 takes 6 s to save a checkpoint before step 20",
    "hang": "the last rank stops before step 20: for 25 s, or with watchdog until the job is aborted",
    "raise": "an exception before step 20",
    "counted": "torch's own tools count the operators of one turn of the loop, and the FLOPs of another",
}


def read_words(words):
    options = {}
    for word in words[1:]:
        name, equals, value = word.partition("=")
        options[name + equals] = value
    if not words or words[0] not in MODES or not options.keys() <= OPTIONS.keys():
        sys.exit("\n".join([__doc__, *(f"  {word:12} {text}" for word, text in (*MODES.items(), *OPTIONS.items()))]))
    return words[0], options


MODE, GIVEN = read_words(sys.argv[1:])
has = GIVEN.__contains__
STEPS, HEAVY_MS = int(GIVEN.get("steps=", 40)), float(GIVEN.get("heavy=", 0))
LOCAL_RANK = int(os.environ.get("LOCAL_RANK", 0))
RANK, RANKS = int(os.environ.get("RANK", LOCAL_RANK)), int(os.environ.get("WORLD_SIZE", 1 + has("two")))
IS_LAST = RANK == RANKS - 1
ON_GPU = not has("cpu")
DEVICE = torch.device("cuda", LOCAL_RANK) if ON_GPU else torch.device("cpu")
BATCH, LENGTH, WIDTH, WORDS, BLOCKS = 8, 32, 64, 100, 2
EVENTFUL_STEP = 20
CYCLES_PER_MS = 1_700_000

summary = {"mode": MODE, "ranks": RANKS, "steps": 0}


def slow_read():
    time.sleep(0.01)


def slow_hook(gradient):
    time.sleep(0.05)


def syncing_hook(gradient):
    gradient.sum().item()


def read_loss(loss):
    return loss.item()


def late_for_barrier():
    time.sleep(0.05)


def save_checkpoint():
    time.sleep(6)


def hang():
    time.sleep(120 if has("watchdog") else 25)


def fail():
    raise ValueError("planted")


def plant_hooks(x):
    """On CUDA these run on autograd's thread for the device."""
    if has("slowhook") and IS_LAST and x.requires_grad:
        x.register_hook(slow_hook)
    if has("synchook") and x.requires_grad:
        x.register_hook(syncing_hook)
    return x


def before_step(number, side_group):
    if number == EVENTFUL_STEP:
        if has("save") and RANK == 0:
            save_checkpoint()
        if has("hang") and IS_LAST:
            hang()
        if has("raise"):
            fail()
    if side_group:
        if IS_LAST:
            late_for_barrier()
        dist.barrier(side_group)


def keep_device_busy(share):
    """A third of each block's time is in the forward pass. Recomputation adds that third again."""
    milliseconds = HEAVY_MS * share / BLOCKS
    if ON_GPU:
        torch.cuda._sleep(int(milliseconds * CYCLES_PER_MS))
        return
    until = time.perf_counter() + milliseconds / 1000
    while time.perf_counter() < until:
        torch.ones(128, 128) @ torch.ones(128, 128)


class HeavyWork(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        keep_device_busy(1 / 3)
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        keep_device_busy(1 / 3)
        keep_device_busy(1 / 3)
        return gradient


@torch.compiler.disable
def heavy_work(x):
    return HeavyWork.apply(x)


def exchange(rows, sent, received):
    result = rows.new_empty(sum(received), WIDTH)
    dist.all_to_all_single(result, rows.contiguous(), received, sent)
    return result


class AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(context, rows, sent, received):
        context.splits = received, sent
        return exchange(rows, sent, received)

    @staticmethod
    def backward(context, gradient):
        return exchange(gradient, *context.splits), None, None


def visit_experts(x):
    """Each rank sends most of its rows to rank 0, and gets them back."""
    rows = x.flatten(0, 1)
    few = len(rows) // (2 * RANKS)
    sent = [len(rows) - few * (RANKS - 1)] + [few] * (RANKS - 1)
    received = [sent[RANK]] * RANKS
    return AllToAll.apply(AllToAll.apply(rows, sent, received).relu(), received, sent).view_as(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Dropout(0.1), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        if HEAVY_MS:
            x = heavy_work(x)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, WIDTH // 4)).permute(2, 0, 3, 1, 4)
        x = x + self.out(nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(BLOCKS))
        self.head = nn.Linear(WIDTH, WORDS)

    def transform(self, x):
        x = plant_hooks(x)
        for block in self.blocks:
            x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False) if has("checkpoint") else block(x)
        return visit_experts(x) if MODE == "alltoall" else x

    def score(self, x, tokens):
        if MODE == "devices":
            x, tokens = x.to(self.head.weight.device), tokens.to(self.head.weight.device)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1), tokens.flatten())

    def forward(self, tokens):
        return self.score(self.transform(self.embed(tokens)), tokens)


class Tokens(torch.utils.data.Dataset):
    def __init__(self, batches):
        self.batches = batches

    def __len__(self):
        return self.batches * BATCH

    def __getitem__(self, index):
        if has("slowdata") and IS_LAST:
            slow_read()
        return torch.randint(WORDS, (LENGTH,))


def training_loader():
    data = Tokens(10**7 if has("forever") else STEPS)
    return torch.utils.data.DataLoader(
        data, BATCH, num_workers=2 * has("workers"), pin_memory=has("workers") and ON_GPU
    )


def evaluation_loader():
    return torch.utils.data.DataLoader(Tokens(5), BATCH)


def is_told_to_stop(number, stop_group):
    """Says when training is under way. The ranks share one standard input, which they watch and never read."""
    if number == 3 and RANK == 0:
        print("training", flush=True)
    told = torch.tensor(len(select.select([sys.stdin], [], [], 0)[0]))
    if stop_group:
        dist.all_reduce(told, group=stop_group)
    return bool(told)


def gloo_group(is_wanted):
    return dist.new_group(backend="gloo") if is_wanted and dist.is_initialized() else None


def count_step(*_):
    summary["steps"] += 1


def join_ranks():
    options = {"device_id": DEVICE} if has("eager") and ON_GPU else {}
    timeout = timedelta(seconds=10 if has("watchdog") else 600)
    dist.init_process_group("nccl" if ON_GPU else "gloo", timeout=timeout, **options)


def build_model():
    model = Net().to(DEVICE)
    if MODE == "devices" and ON_GPU:
        model.head.to("cuda:1")
    if MODE in ("ddp", "alltoall"):
        return nn.parallel.DistributedDataParallel(model, device_ids=[LOCAL_RANK] if ON_GPU else None)
    if MODE == "fsdp":
        from torch.distributed.fsdp import fully_shard

        mesh = dist.device_mesh.init_device_mesh(DEVICE.type, (RANKS,))
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh)
    if MODE == "fsdp1":
        from torch.distributed.fsdp import FullyShardedDataParallel, wrap

        return FullyShardedDataParallel(model, auto_wrap_policy=wrap.ModuleWrapPolicy({Block}), device_id=DEVICE)
    if MODE == "compile":
        return torch.compile(model, mode="reduce-overhead" if has("graphs") else None)
    return model


def new_optimizer(parameters):
    return torch.optim.AdamW(parameters, fused=has("fused") or None, capturable=MODE == "graph")


def step_in_backward(model):
    optimizers = {parameter: new_optimizer([parameter]) for parameter in model.parameters()}

    def step_parameter(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(step_parameter)
    next(iter(optimizers.values())).register_step_post_hook(count_step)


def transfer(operation, tensor, peer):
    if has("batched"):
        operation = dist.isend if operation is dist.send else dist.irecv
        for request in dist.batch_isend_irecv([dist.P2POp(operation, half, peer) for half in tensor.chunk(2)]):
            request.wait()
    else:
        operation(tensor, peer)


def receive_from(peer):
    tensor = torch.empty(BATCH, LENGTH, WIDTH, device=DEVICE)
    transfer(dist.recv, tensor, peer)
    return tensor


def run_stage(model, tokens):
    """The first stage has the embedding and the last the head. All have blocks."""
    inputs = model.embed(tokens) if RANK == 0 else receive_from(RANK - 1).requires_grad_()
    outputs = model.transform(inputs)
    if IS_LAST:
        loss = model.score(outputs, tokens)
        loss.backward()
    else:
        loss = outputs.detach().mean()
        transfer(dist.send, outputs.detach(), RANK + 1)
        outputs.backward(receive_from(RANK + 1))
    if RANK > 0:
        transfer(dist.send, inputs.grad, RANK - 1)
    return loss


def autocast():
    if not has("fp16") and not has("bf16"):
        return contextlib.nullcontext()
    return torch.autocast(DEVICE.type, torch.float16 if has("fp16") else torch.bfloat16, cache_enabled=MODE != "graph")


def make_step(model):
    if has("inbackward"):
        step_in_backward(model)

        def backward_and_step(tokens):
            with autocast():
                loss = model(tokens)
            loss.backward()
            return loss

        return backward_and_step

    optimizer = new_optimizer(model.parameters())
    optimizer.register_step_post_hook(count_step)
    scaler = None
    if has("fp16"):
        scaler = torch.amp.GradScaler(DEVICE.type) if hasattr(torch.amp, "GradScaler") else torch.cuda.amp.GradScaler()

    def step(tokens):
        optimizer.zero_grad()
        if MODE == "pipeline":
            loss = run_stage(model, tokens)
        else:
            with autocast():
                loss = model(tokens)
            (scaler.scale(loss) if scaler else loss).backward()
        if has("clip"):
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if scaler:
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()
        return loss

    return step


def capture(step):
    """One step is run to warm up, and counts. The step that is captured is not run, and does not."""
    tokens = torch.zeros(BATCH, LENGTH, dtype=torch.long, device=DEVICE)
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(tokens)
    torch.cuda.current_stream().wait_stream(side)
    executed = summary["steps"]
    with torch.cuda.graph(graph):
        loss = step(tokens)
    summary["steps"] = executed

    def replay(batch):
        tokens.copy_(batch)
        graph.replay()
        count_step()
        return loss

    return replay


def profile_step(step, tokens):
    with torch.profiler.profile() as profile:
        loss = step(tokens)
    summary["kineto_events"] = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())
    return loss


def counted_batches(loader):
    """A turn runs from one batch to the next, so it has a fetch too."""
    from torch.utils.flop_counter import FlopCounterMode

    batches = iter(loader)
    yield next(batches)
    yield next(batches)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        yield next(batches)
    rows = profile.key_averages(group_by_input_shape=True)
    summary["operators"] = [(row.key, row.input_shapes, row.count) for row in rows if row.key.startswith("aten::")]
    with FlopCounterMode(display=False) as counter:
        yield next(batches)
    summary["flops"] = counter.get_total_flops()


@torch.no_grad()
def evaluate(model):
    model.eval()
    for batch in evaluation_loader():
        model(batch.to(DEVICE, non_blocking=True))
    model.train()


def train():
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    if MODE in ("ddp", "fsdp", "fsdp1", "pipeline", "alltoall"):
        join_ranks()
    side_group, stop_group = gloo_group(has("latebarrier")), gloo_group(has("forever"))
    model = build_model()
    step = capture(make_step(model)) if MODE == "graph" else make_step(model)
    for number, batch in enumerate(counted_batches(training_loader()) if has("counted") else training_loader()):
        if has("forever") and is_told_to_stop(number, stop_group):
            break
        before_step(number, side_group)
        tokens = batch.to(DEVICE, non_blocking=True)
        loss = profile_step(step, tokens) if MODE == "kineto" and number == EVENTFUL_STEP else step(tokens)
        if has("item"):
            read_loss(loss)
        if has("evaluate") and (number + 1) % 20 == 0:
            evaluate(model)


def leave():
    if ON_GPU:
        torch.cuda.synchronize()
    if dist.is_initialized():
        dist.barrier()
    # A thread of gloo or autograd that still wants the GIL when the interpreter ends aborts the process.
    uses_gloo = dist.is_initialized() and (not ON_GPU or has("latebarrier") or has("forever"))
    if uses_gloo or has("inbackward"):
        time.sleep(0.2)
    if dist.is_initialized():
        dist.destroy_process_group()


def broadcast_objects_without_kernels():
    """broadcast_object_list adds up sizes on the device, where the rig computes nothing. Its copies are real."""
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_map_only

    class SumsOnHost(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.overloadpacket not in (torch.ops.aten.sum, torch.ops.aten.add, torch.ops.aten.cat):
                return operator(*args, **(kwargs or {}))
            return operator(*tree_map_only(torch.Tensor, torch.Tensor.cpu, args), **(kwargs or {})).to(DEVICE)

    def broadcast_object_list(*args, original=dist.broadcast_object_list, **kwargs):
        with SumsOnHost():
            return original(*args, **kwargs)

    dist.broadcast_object_list = broadcast_object_list


def fit():
    import lightning
    from lightning.pytorch.plugins import environments
    from lightning.pytorch.profilers import PyTorchProfiler
    from lightning.pytorch.strategies import FSDPStrategy

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.compile(Net()) if has("compiled") else Net()

        def on_train_start(self):
            self.side_group, self.stop_group = gloo_group(has("latebarrier")), gloo_group(has("forever"))
            self.trainer.optimizers[0].register_step_post_hook(count_step)

        def on_train_batch_start(self, batch, number):
            if has("forever") and is_told_to_stop(number, self.stop_group):
                return -1
            before_step(number, self.side_group)

        def training_step(self, batch):
            loss = self.net(batch)
            self.log("loss", loss, prog_bar=True)
            if has("item"):
                read_loss(loss)
            return loss

        def validation_step(self, batch):
            self.net(batch)

        def configure_optimizers(self):
            return new_optimizer(self.trainer.model.parameters())

    if ON_GPU and (RANKS > 1 or has("fsdp")):
        broadcast_objects_without_kernels()
    # Left to find the cluster itself, Lightning imports mpi4py, which fails where there is no MPI library.
    under_torchrun = environments.TorchElasticEnvironment.detect()
    cluster = environments.TorchElasticEnvironment() if under_torchrun else environments.LightningEnvironment()
    trainer = lightning.Trainer(
        accelerator=DEVICE.type,
        devices=RANKS,
        strategy=FSDPStrategy(auto_wrap_policy={Block}) if has("fsdp") and ON_GPU else "auto",
        precision="bf16-mixed",
        plugins=[cluster],
        max_epochs=1,
        val_check_interval=20 if has("evaluate") else None,
        limit_val_batches=None if has("evaluate") else 0,
        num_sanity_val_steps=0,
        profiler=PyTorchProfiler(emit_nvtx=True) if has("nvtx") else None,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=not has("nobar"),
        use_distributed_sampler=False,
    )
    trainer.fit(Module(), training_loader(), evaluation_loader())


if __name__ == "__main__":
    fit() if MODE == "lightning" else train()
    leave()
    if RANK == 0:
        print("\n" + json.dumps(summary), flush=True)
