"""The semantic loss and `nll`, forward plus backward, beside KLay (Maene, Derkinderen and Zuidberg Dos Martires)."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
from timing import beside, duration, print_header, print_row, race
from training import SIZES, step
from workloads import DATA, Workload

# Our rules, and KLay's own circuit for the same.
CASES = (
    (Workload("ROAD-R", DATA / "road-r/dimacs.txt", 41).with_options(repair="optimal"), DATA / "klay/road_r.sdd"),
    (
        Workload("4x4 sudoku", DATA / "sudoku/sudoku_4.cnf", 64).with_options(repair="optimal"),
        DATA / "klay/sudoku_4.sdd",
    ),
)

Loss = Callable[..., torch.Tensor]


def run() -> None:
    if not (find_spec("klay") and all(circuit.exists() for _, circuit in CASES)):
        print("\n### Circuits\n\nNot measured: it needs klaycircuits, and KLay's circuits in SHIELDC_DATA.")
        return
    print_header("Circuits", ["rules", "loss", "rows", "KLay", "TorchScript", "native"])
    for workload, circuit in CASES:
        shields = {"script": workload.scripted(), "native": workload.native()}
        for name, peer in klay_losses(circuit).items():
            for rows in SIZES:
                scores = (0.01 + 0.98 * workload.scores(rows)).requires_grad_()
                goal = shields["native"].decode(scores.flip(0)).float()
                argument = goal if name == "nll" else name
                ours = {form: shield.nll if name == "nll" else shield.loss for form, shield in shields.items()}
                for loss in ours.values():
                    torch.testing.assert_close(loss(scores, argument), peer(scores, argument), rtol=1e-4, atol=0)
                times = race(
                    {form: partial(step, loss, scores, argument) for form, loss in {"KLay": peer, **ours}.items()}
                )
                theirs = times.pop("KLay")
                print_row([workload.name, name, f"{rows:,}", duration(theirs), *beside(theirs, list(times.values()))])


def klay_losses(path: Path) -> dict[str, Loss]:
    import klay

    circuit = klay.Circuit()
    circuit.set_root(circuit.add_sdd_from_file(str(path)))
    log_probability = circuit.to_torch_module("log", compile=False)

    def semantic(scores: torch.Tensor, _: object = None) -> torch.Tensor:
        return -log_probability(scores.log()).mean()

    def nll(scores: torch.Tensor, goal: torch.Tensor) -> torch.Tensor:
        """For a goal that is valid and has no unknown label, which takes one pass of the circuit."""
        return torch.nn.functional.binary_cross_entropy(scores, goal, reduction="sum") / len(scores) - semantic(scores)

    return {"semantic": semantic, "nll": nll}
