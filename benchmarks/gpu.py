"""The torch code and the Triton kernels on a GPU, called from Python and replayed from a CUDA graph."""

from functools import partial
from importlib.util import find_spec

import torch
from timing import Job, duration, print_header, print_row, race
from training import step
from workloads import FUNCAT, GO, ROAD_R

import shieldc

# Rules, what they are compiled with, and batch sizes.
CASES = (
    (ROAD_R, {}, (1, 64, 256, 4096, 65536)),
    (ROAD_R, {"threshold": 0.3}, (64, 4096)),
    (ROAD_R, {"repair": "optimal"}, (64, 4096)),
    (ROAD_R, {"repair": "ordered"}, (64, 4096)),
    (FUNCAT, {}, (64, 4096)),
    (FUNCAT, {"repair": "ordered"}, (64, 4096)),
    (GO, {}, (64, 4096)),
)
TITLES = {
    "inference": "Inference",
    "training": "Training step, with a goal if the repair takes one,",
    "nll": "Training step with nll",
    "semantic": "Training step with the semantic loss",
}
_WARM_UP_CALLS = 4


def run() -> None:
    if not torch.cuda.is_available():
        print("\n### GPU\n\nNot measured: torch finds no CUDA device.")
        return
    backends = ["torch", "triton"] if find_spec("triton") else ["torch"]
    columns = [name + manner for name in backends for manner in ("", ", CUDA graph")]
    for mode, title in TITLES.items():
        print_header(f"{title} on {torch.cuda.get_device_name()}", ["rules", "rows", *columns, "plain copy"])
        for workload, options, sizes in CASES:
            if mode in ("nll", "semantic") and options.get("repair") == "ordered":
                continue
            build = partial(shieldc.compile, workload.path, num_labels=workload.labels, **options)
            shields = [build(backend=backend).cuda() for backend in backends]
            label = ", ".join([workload.name, *(f"{name} {value}" for name, value in options.items())])
            for rows in sizes:
                scores = workload.scores(rows).cuda()
                takes_goal = mode == "nll" or options.get("repair") != "optimal"
                goal = shields[0].decode(scores.flip(0)).float() if takes_goal else None
                calls = [job_of(mode, shield, scores, goal) for shield in shields]
                jobs = dict(zip(columns, (job for call in calls for job in (call, captured(call))), strict=True))
                jobs["plain copy"] = scores.clone
                times = race({name: partial(finish, job) for name, job in jobs.items()})
                print_row([label, f"{rows:,}", *map(duration, times.values())])


def job_of(mode: str, shield: shieldc.Shield, scores: torch.Tensor, goal: torch.Tensor | None) -> Job:
    if mode == "inference":
        return partial(shield, scores)
    method, argument = {"training": (shield, goal), "nll": (shield.nll, goal), "semantic": (shield.loss, mode)}[mode]
    return partial(step, method, scores.clone().requires_grad_(), argument)


def finish(job: Job) -> None:
    """A launch returns at once, so a time counts only once the GPU is done."""
    job()
    torch.cuda.synchronize()


def captured(job: Job) -> Job:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_CALLS):
            job()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        job()
    return graph.replay
