"""The probabilities of a softmax's ancestors, beside a product with a dense matrix; and a very large taxonomy."""

import random
import time
from functools import partial

import torch
from timing import duration, print_header, print_row, race
from workloads import Workload, generated

SIZES = {(1000, 800): (1, 64, 1024), (10_000, 8000): (64,), (100_000, 80_000): (64,)}
_MOST_DENSE = 10**8


def taxonomy(classes: int, ancestors: int) -> tuple[Workload, list[int]]:
    """A random tree about as deep as WordNet, and each node's parent. Classes come first, and the root last."""
    pick, last = random.Random(0), classes + ancestors - 1
    # Every ancestor gets a class, so that none is empty.
    parents = [classes + each if each < ancestors else pick.randint(classes, last) for each in range(classes)]
    parents += [last - pick.randint((last - node) // 3, (last - node) * 2 // 3) for node in range(classes, last)]
    members: dict[int, list[str]] = {node: [] for node in range(classes, last + 1)}
    for node, parent in enumerate(parents):
        members[parent].append(str(node) if node < classes else f"a{node}")
    lines = [f"softmax of 0..{classes - 1}", *(f"output a{node} = {' or '.join(own)}" for node, own in members.items())]
    return generated(f"taxonomy of {classes}", "\n".join(lines), classes), parents


def dense_matrix(classes: int, parents: list[int]) -> torch.Tensor:
    below = torch.eye(len(parents) + 1, classes)
    for node, parent in enumerate(parents):
        below[parent] += below[node]
    return below[classes:].t().contiguous()


@torch.no_grad()
def run() -> None:
    print_header("Outputs", ["classes", "ancestors", "compiling", "rows", "TorchScript", "over the matrix product"])
    for (classes, ancestors), sizes in SIZES.items():
        workload, parents = taxonomy(classes, ancestors)
        start = time.perf_counter()
        shield, seconds = workload.scripted(), time.perf_counter() - start
        matrix = dense_matrix(classes, parents) if classes * ancestors < _MOST_DENSE else None
        for rows in sizes:
            scores = workload.scores(rows).mul(8).softmax(1)
            jobs = {"ours": partial(shield.outputs, scores)}
            if matrix is not None:
                jobs["dense"] = partial(torch.matmul, scores, matrix)
                torch.testing.assert_close(jobs["ours"](), jobs["dense"]())
            times = race(jobs)
            over = f"{times['ours'] / times['dense']:.2f}x" if matrix is not None else "too large"
            print_row([f"{classes:,}", f"{ancestors:,}", duration(seconds), rows, duration(times["ours"]), over])
