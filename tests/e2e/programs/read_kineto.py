"""usage: read_kineto.py FOLDER. Prints what the real HTA and torch-tb-profiler make of a folder of traces, as JSON."""

import json
import sys

from hta.trace_analysis import TraceAnalysis
from torch_tb_profiler import io
from torch_tb_profiler.profiler import RunLoader


def rows(table):
    return json.loads(table.to_json(orient="records"))


def read_with_hta(folder):
    analysis = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True)
    ranks = sorted(analysis.t.traces)
    launches = analysis.get_cuda_kernel_launch_stats(ranks=ranks, visualize=False)
    return {
        "steps": analysis.get_profiler_steps(),
        "temporal": rows(analysis.get_temporal_breakdown(visualize=False)),
        "overlap": rows(analysis.get_comm_comp_overlap(visualize=False)),
        "kernel_types": rows(analysis.get_gpu_kernel_breakdown(visualize=False)[0]),
        "idle": rows(analysis.get_idle_time_breakdown(ranks=ranks[:1], visualize=False)[0]),
        "launches": [len(launches[rank]) for rank in ranks],
    }


def describe(profile):
    return {
        "views": [view.name for view in profile.views],
        "steps": [row[0] for row in profile.overview["steps"]["rows"]],
        "kernels": {row[0]: row[2] for row in profile.kernel_table["data"]["rows"]},
        "costs": {part["name"]: part["value"] for part in profile.overview["performance"][0]["children"]},
        "modules": [module.name for module in profile.module_stats or []],
    }


def read_with_tensorboard(folder):
    run = RunLoader("run", folder, io.Cache(folder)).load()
    workers = {worker: describe(profile) for (worker, _), profile in run.profiles.items() if worker != "All"}
    distributed = run.profiles.get(("All", "default"))
    return {"workers": workers, "communication": distributed and distributed.comm_ops["data"]}


if __name__ == "__main__":
    print(
        json.dumps({"hta": read_with_hta(sys.argv[1]), "tensorboard": read_with_tensorboard(sys.argv[1])}, default=int)
    )
