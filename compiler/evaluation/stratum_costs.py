"""Measures what each stratum of a shield costs, for `shieldc profile`."""

import re
from collections.abc import Callable

import torch
from humanize import naturalsize

from ...runtime.errors import ShieldError
from ...runtime.stored.manifest import Manifest
from ...runtime.training.profiler import Cost, Profiler, format_seconds, format_table, region
from ..audit.inspecting import stages
from ..repairs import repair_of
from ..targets.torch.module import module_of

_CALLS = 10
_PHASES = ("forward", "backward", "both, with a goal")


def stratum_costs(manifest: Manifest, rows: int, device: str) -> str:
    """Returns a table of each stratum's mean time for a call.

    A stratum's backward time is that of tracing each result to the input that it came from. With a goal, that also
    gives the values. A circuit's backward time is not split by stage.
    """
    try:
        scores = torch.rand(rows, manifest.labels.count, device=device)
        scores.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = re.split(r"\. |\n", str(error))[0]
        raise ShieldError(f"--device: error: cannot run on {device}: {reason}") from error
    logits = manifest.settings.scores == "logits"
    scores = scores.logit() if logits else scores
    code = module_of(repair_of(manifest).lower(), _in_region).to(device)
    goal = code(scores) > (0.0 if logits else 0.5)

    def step() -> None:
        leaf = scores.detach().requires_grad_()
        with region("forward"):
            code(scores)
        total = code(leaf).sum()  # The part of this that serves the gradient opens the same region.
        with region("backward"):
            total.backward()
        if manifest.plan.with_goal:
            with region("both, with a goal"):
                code(leaf, goal).sum().backward()

    step()
    with Profiler() as profiler:
        for _ in range(_CALLS):
            step()
    return _table(manifest, profiler.regions)


def _in_region(name: object, work: Callable[[], object]) -> object:
    with region(str(name)):
        return work()


def _table(manifest: Manifest, costs: dict[tuple[str, ...], Cost]) -> str:
    phases = [phase for phase in _PHASES if (phase,) in costs]
    by_ends = {(path[0], path[-1]): cost for path, cost in costs.items()}
    if circuit := stages(manifest):
        table = [["stage", "steps", "nodes", *phases]]
        parts = [(stage.name, stage.steps, stage.nodes) for stage in circuit]
    else:
        table = [["stratum", "heads", "rules", *phases]]
        parts = [
            (str(number), len(heads), sum(len(head.rules) for head in heads))
            for number, heads in enumerate(manifest.strata, 1)
        ]
    split = ["forward"] if circuit else phases
    blanks = [""] * (len(phases) - len(split))
    outside = {phase: costs[phase,].total_seconds for phase in split}
    for number, (name, *sizes) in enumerate(parts, 1):
        # A stratum that runs together with an earlier one is timed with that one.
        seconds = {phase: cost.total_seconds for phase in split if (cost := by_ends.get((phase, str(number))))}
        outside = {phase: outside[phase] - seconds.get(phase, 0) for phase in split}
        times = [format_seconds(seconds[phase] / _CALLS) if phase in seconds else "above" for phase in split]
        table.append([name, *(f"{size:,}" if size else "" for size in sizes), *times, *blanks])
    table.append(["in and out", "", "", *(format_seconds(each / _CALLS) for each in outside.values()), *blanks])
    table.append(["total", "", "", *(format_seconds(costs[phase,].total_seconds / _CALLS) for phase in phases)])
    table.append(["peak memory", "", "", *(naturalsize(costs[phase,].peak_memory) for phase in phases)])
    return format_table(table)
