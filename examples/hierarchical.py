"""Trains a hierarchical classifier on Clus ARFF files, with and without a shield, and scores both.

python examples/hierarchical.py TRAIN VALID              # to tune: trains on TRAIN, scores VALID as it goes
python examples/hierarchical.py TRAIN VALID --test TEST  # trains on TRAIN and VALID, scores TEST once

The network is that of C-HMCNN (Giunchiglia and Lukasiewicz, NeurIPS 2020).
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import networkx as nx
import torch
from arff_data import Split, read_split
from sklearn.metrics import average_precision_score
from torch import Tensor, nn

import shieldc

WIDTH = 500
DROPOUT = 0.7


def compile_hierarchy(arff: Path, hierarchy: nx.DiGraph) -> shieldc.Shield:
    """Imports the file's hierarchy as `parent :- child` rules, in the data's column order, and compiles them."""
    with tempfile.TemporaryDirectory() as folder:
        labels, rules = Path(folder, "labels.txt"), Path(folder, "rules.txt")
        labels.write_text("\n".join(hierarchy), encoding="utf-8")
        command = [Path(sys.executable).with_name("shieldc"), "import", arff, "--labels", labels, "-o", rules]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            sys.exit(result.stderr.strip())
        return shieldc.compile(rules, scores="logits")


def standardise(training: Tensor, held_out: Tensor) -> tuple[Tensor, Tensor]:
    """Fills gaps with the mean and scales to unit variance, from the training rows alone."""
    centre = training.nanmean(0)
    spread = (training - centre).nan_to_num().std(0, correction=0)
    spread[spread < 1e-6] = 1
    return ((training - centre) / spread).nan_to_num(), ((held_out - centre) / spread).nan_to_num()


def build_network(features: int, labels: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(features, WIDTH),
        nn.ReLU(),
        nn.Dropout(DROPOUT),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(),
        nn.Dropout(DROPOUT),
        nn.Linear(WIDTH, labels),
    )


def train(
    network: nn.Module, shield: shieldc.Shield | None, features: Tensor, labels: Tensor, options: argparse.Namespace
) -> Iterator[int]:
    """Trains the network in place, and yields the number of each finished epoch."""
    optimiser = torch.optim.Adam(network.parameters(), options.rate, weight_decay=options.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, options.epochs)
    for epoch in range(1, options.epochs + 1):
        network.train()
        for rows in torch.randperm(len(features)).split(options.batch):
            logits, goal = network(features[rows]), labels[rows]
            if shield is not None:
                # With the goal, a false child is never pushed up to make its true parent right.
                logits = shield(logits, goal)
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, goal).backward()
            optimiser.step()
        schedule.step()
        yield epoch


@torch.no_grad()
def predict(network: nn.Module, shield: shieldc.Shield | None, features: Tensor) -> Tensor:
    logits: Tensor = network.eval()(features)
    return logits if shield is None else shield(logits)


def area_under_prc(logits: Tensor, split: Split) -> float:
    """Micro-averaged. As in C-HMCNN, a DAG's root and the ontologies just below it are not scored."""
    graph = split.hierarchy
    unscored = {"root", *graph["root"]} if graph.graph["pairs"] and "root" in graph else set()
    columns = [index for index, name in enumerate(graph) if name not in unscored]
    return float(average_precision_score(split.labels[:, columns], logits[:, columns], average="micro"))


def incoherent_rows(logits: Tensor, hierarchy: nx.DiGraph) -> int:
    """Counts the rows in which parent >= child fails for some link, with no tolerance."""
    column = {name: index for index, name in enumerate(hierarchy)}
    parents = [column[parent] for parent, _ in hierarchy.edges]
    children = [column[child] for _, child in hierarchy.edges]
    return int((~(logits[:, parents] >= logits[:, children])).any(1).sum())


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("valid", type=Path)
    parser.add_argument("--test", type=Path, help="train on both files and score this one")
    parser.add_argument("--epochs", type=positive, default=60, help="default: %(default)s")
    parser.add_argument("--batch", type=positive, default=64, help="default: %(default)s")
    parser.add_argument("--rate", type=float, default=8e-3, help="Adam's first learning rate; default: %(default)s")
    parser.add_argument("--weight-decay", type=float, default=3e-5, help="default: %(default)s")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="default: 0")
    parser.add_argument("--only", choices=["shielded", "unshielded"], help="train just one of the networks")
    return parser.parse_args()


def read_splits(paths: list[Path]) -> list[Split]:
    first, *others = splits = [read_split(path) for path in paths]
    for path, split in zip(paths[1:], others, strict=True):
        if list(split.hierarchy) != list(first.hierarchy) or split.features.shape[1] != first.features.shape[1]:
            raise ValueError(f"{path}: its attributes differ from those of {paths[0]}")
    return splits


def main() -> None:
    options = parse_options()
    torch.set_num_threads(1)
    # Weight decay drives unused weights to denormals, which make a CPU several times slower.
    torch.set_flush_denormal(True)
    try:
        *training, held_out = read_splits([options.train, options.valid, *filter(None, [options.test])])
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    features, held_out_features = standardise(torch.cat([split.features for split in training]), held_out.features)
    labels = torch.cat([split.labels for split in training])
    shields = {"shielded": compile_hierarchy(options.train, held_out.hierarchy), "unshielded": None}
    rows = len(held_out.labels)
    print(f"training on {len(labels)} rows, scoring {rows} {'test' if options.test else 'validation'} rows")

    for name in [options.only] if options.only else shields:
        shield, areas = shields[name], []
        for seed in options.seeds:
            # Both networks get the same initial weights, batches and dropout masks.
            torch.manual_seed(seed)
            network = build_network(features.shape[1], labels.shape[1])
            for epoch in train(network, shield, features, labels, options):
                if not options.test and epoch % 20 == 0 and epoch < options.epochs:
                    area = area_under_prc(predict(network, shield, held_out_features), held_out)
                    print(f"  epoch {epoch}: AU(PRC) {area:.4f}", flush=True)
            logits = predict(network, shield, held_out_features)
            areas.append(area_under_prc(logits, held_out))
            broken = incoherent_rows(logits, held_out.hierarchy)
            print(f"{name}, seed {seed}: AU(PRC) {areas[-1]:.4f}, child above parent in {broken} of {rows} rows")
            if shield is not None and broken:
                sys.exit("error: the shielded scores break the hierarchy")
        if len(areas) > 1:
            print(f"{name}, mean: AU(PRC) {mean(areas):.4f}")


if __name__ == "__main__":
    main()
