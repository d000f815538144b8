"""Raising parents in a hierarchy, beside a maximum over a dense matrix of descendants, as in C-HMCNN."""

from functools import partial

import networkx as nx
import torch
from timing import beside, duration, print_header, print_row, race
from workloads import FUNCAT, GO, SCRATCH, Workload, clauses, jit_load

import shieldc


def descendants(workload: Workload) -> torch.Tensor:
    """1 where the column's label is the row's, or lies below it."""
    graph = nx.DiGraph((parent - 1, -child - 1) for parent, child in clauses(workload))
    matrix = torch.eye(workload.labels)
    for label in graph:
        matrix[label, list(nx.descendants(graph, label))] = 1
    return matrix


def dense(matrix: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    # In blocks, or 64 rows of GO would need 4 GB.
    return torch.cat([(block.unsqueeze(1) * matrix).amax(2) for block in scores.split(max(1, 2**22 // matrix.numel()))])


@torch.no_grad()
def run() -> None:
    print_header("Hierarchies", ["rules", "rows", "dense", "TorchScript", "native"])
    for workload, sizes in ((FUNCAT, (1, 64, 4096)), (GO, (1, 16))):
        native = shieldc.compile(workload.path, num_labels=workload.labels, backend="native")
        native.save(SCRATCH / "raising.pt")
        contenders = {
            "dense": partial(dense, descendants(workload)),
            "script": jit_load(SCRATCH / "raising.pt"),
            "native": native,
        }
        for rows in sizes:
            scores = workload.scores(rows)
            torch.testing.assert_close(native(scores), contenders["dense"](scores))
            theirs, *ours = race({name: partial(each, scores) for name, each in contenders.items()}).values()
            print_row([workload.name, f"{rows:,}", duration(theirs), *beside(theirs, ours)])
