"""Forward plus backward, through the shield with a goal or with options, and through the rule losses."""

from collections.abc import Callable
from functools import partial

import torch
from timing import beside, duration, print_header, print_row, race, ratio
from workloads import CONTENDERS, FUNCAT, ROAD_R, clause_signs

SIZES = (64, 4096)
# Each workload, and whether it is given a goal.
WITH_OPTIONS = {
    "ROAD-R, a threshold of 0.3": (ROAD_R.with_options(threshold=0.3), False),
    "ROAD-R, a threshold of 0.3 and a goal": (ROAD_R.with_options(threshold=0.3), True),
    "ROAD-R, optimal repair": (ROAD_R.with_options(repair="optimal"), False),
    "ROAD-R, no goal": (ROAD_R, False),
}


def step(function: Callable[..., torch.Tensor], scores: torch.Tensor, *arguments: object, **options: object) -> None:
    torch.autograd.grad(function(scores, *arguments, **options).sum(), scores)


def run() -> None:
    print_header("Training step with a goal, on uniform scores", ["rules", "rows", "PiShield", *CONTENDERS])
    for workload in (ROAD_R, FUNCAT):
        peer, shields = workload.peer(), workload.contenders()
        for rows in SIZES:
            scores = workload.scores(rows).requires_grad_()
            goal = shields[CONTENDERS[0]].decode(scores.flip(0)).float()
            modes = workload.peer_modes(rows)
            peers = {f"peer {mode}": partial(step, peer, scores, goal, iterative=mode) for mode in modes}
            times = race(peers | {name: partial(step, shield, scores, goal) for name, shield in shields.items()})
            theirs = min(times.pop(name) for name in peers)
            print_row([workload.name, f"{rows:,}", duration(theirs), *beside(theirs, list(times.values()))])

    print_header("Training step with options", ["shield", "rows", "TorchScript", "native"])
    for name, (workload, has_goal) in WITH_OPTIONS.items():
        shields = {"script": workload.scripted(), "native": workload.native()}
        for rows in SIZES:
            scores = workload.scores(rows).requires_grad_()
            goal = shields["native"].decode(scores.flip(0)).float() if has_goal else None
            times = race({form: partial(step, shield, scores, goal) for form, shield in shields.items()})
            print_row([name, f"{rows:,}", duration(times["script"]), *beside(times["script"], [times["native"]])])

    # pishield 1.0.0 has no rule loss, so the yardstick is the same formula on a dense rules x labels mask.
    print_header(f"Rule losses on {ROAD_R.name}", ["t-norm", "rows", "dense formula", "TorchScript", "speed-up"])
    shield, signs = ROAD_R.scripted(), clause_signs(ROAD_R)
    for tnorm in ("godel", "product", "lukasiewicz"):
        for rows in SIZES:
            scores = ROAD_R.scores(rows).requires_grad_()
            torch.testing.assert_close(shield.loss(scores, tnorm), dense_loss(scores, tnorm, signs))
            jobs = {"dense": partial(dense_loss, signs=signs), "ours": shield.loss}
            times = race({name: partial(step, job, scores, tnorm) for name, job in jobs.items()})
            print_row([tnorm, f"{rows:,}", *map(duration, times.values()), ratio(times["dense"] / times["ours"])])


def dense_loss(scores: torch.Tensor, tnorm: str, signs: torch.Tensor) -> torch.Tensor:
    values = torch.addcmul((signs < 0).float(), signs, scores.unsqueeze(1))
    if tnorm == "product":
        return (1 - values).prod(-1).mean()
    return 1 - (values.amax(-1) if tnorm == "godel" else values.sum(-1).clamp(max=1)).mean()
