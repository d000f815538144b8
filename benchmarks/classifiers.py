"""Three public hierarchical data sets, and one small network that is trained on each in the same way."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from workloads import DATA

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from arff_data import read_split

Loss = Callable[[Tensor, Tensor], Tensor]

_HIDDEN = 256
_DROPOUT = 0.3
_RATE = 2e-3
_BATCH = 128
_LARGEST_FEATURE = 6.0


class Rows(NamedTuple):
    features: Tensor
    labels: Tensor


@dataclass(frozen=True)
class DataSet:
    name: str
    rule_file: str
    training_files: tuple[str, ...]
    test_file: str
    epochs: int
    is_by_depth: bool = True

    @property
    def files(self) -> list[str]:
        return [self.rule_file, *self.training_files, self.test_file]

    @property
    def rules(self) -> str:
        return (DATA / self.rule_file).read_text()

    @cached_property
    def paths(self) -> list[str]:
        """The labels in the rule file's order: that of the data's header, or by depth and then as text."""
        paths = list(read_split(DATA / self.test_file).hierarchy)
        return sorted(paths, key=lambda path: (path.count("/"), path)) if self.is_by_depth else paths

    @property
    def levels(self) -> list[list[int]]:
        return [list(level) for _, level in groupby(range(len(self.paths)), lambda at: self.paths[at].count("/"))]

    @cached_property
    def training(self) -> Rows:
        return Rows(*map(torch.cat, zip(*map(self._read, self.training_files), strict=True)))

    @cached_property
    def test(self) -> Rows:
        return self._read(self.test_file)

    def standardised(self, features: Tensor) -> Tensor:
        """By the training rows alone. A missing value becomes the mean."""
        centre = self.training.features.nanmean(0)
        spread = (self.training.features - centre).nan_to_num().std(0).clamp(min=1e-6)
        return ((features - centre) / spread).nan_to_num().clamp(-_LARGEST_FEATURE, _LARGEST_FEATURE)

    def _read(self, file: str) -> Rows:
        split = read_split(DATA / file)
        column = {path: index for index, path in enumerate(split.hierarchy)}
        return Rows(split.features, split.labels[:, [column[path] for path in self.paths]])


IMCLEF = DataSet("ImCLEF07A", "hmc/imclef07a.txt", ("hmc/ImCLEF07A_Train.arff",), "hmc/ImCLEF07A_Test.arff", 20)
DIATOMS = DataSet("Diatoms", "hmc/diatoms.txt", ("hmc/Diatoms_train.arff",), "hmc/Diatoms_test.arff", 50)
CELLCYCLE = DataSet(
    "cellcycle_FUN",
    "hmc/funcat.txt",
    ("hmc/cellcycle_FUN.train.arff", "hmc/cellcycle_FUN.valid.arff"),
    "hmc/cellcycle_FUN.test.arff",
    20,
    is_by_depth=False,
)


def cross_entropy_of_heads(heads: Sequence[list[int]]) -> Loss:
    return lambda logits, labels: sum(nn.functional.cross_entropy(logits[:, each], labels[:, each]) for each in heads)


def trained_logits(data: DataSet, seed: int, loss: Loss, starts_at_base_rates: bool = False) -> Tensor:
    """For the test rows."""
    torch.manual_seed(seed)
    features, labels = data.standardised(data.training.features), data.training.labels
    last = nn.Linear(_HIDDEN, labels.size(1))
    network = nn.Sequential(nn.Linear(features.size(1), _HIDDEN), nn.ReLU(), nn.Dropout(_DROPOUT), last)
    if starts_at_base_rates:
        last.bias.data = ((labels.sum(0) + 0.5) / (len(labels) + 1)).logit()
    optimiser = torch.optim.AdamW(network.parameters(), _RATE)
    for _ in range(data.epochs):
        for batch in torch.randperm(len(labels)).split(_BATCH):
            optimiser.zero_grad()
            loss(network(features[batch]), labels[batch]).backward()
            optimiser.step()
    with torch.no_grad():
        return network.eval()(data.standardised(data.test.features))
