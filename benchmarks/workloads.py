"""The rule sets that the benchmarks run: public ones if they are at hand, else generated look-alikes."""

import contextlib
import io
import os
import random
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

import shieldc

DATA = Path(os.environ.get("SHIELDC_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

CONTENDERS = ("default, TorchScript", "default, native", "ordered, TorchScript", "ordered, native")

_scratch = tempfile.TemporaryDirectory()
SCRATCH = Path(_scratch.name)


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path
    labels: int
    options: tuple[tuple[str, object], ...] = ()

    def with_options(self, **options: object) -> "Workload":
        return replace(self, options=(*self.options, *options.items()))

    @cache  # noqa: B019 (workloads live as long as the process)
    def artefact(self, suffix: str = ".pt") -> Path:
        path = Path(tempfile.mkdtemp(dir=SCRATCH)) / f"shield{suffix}"
        shieldc.compile(self.path, num_labels=self.labels, **dict(self.options)).save(path)
        return path

    def scripted(self) -> Any:
        return jit_load(self.artefact())

    def native(self) -> shieldc.Shield:
        return shieldc.load(self.artefact(), backend="native")

    def contenders(self) -> dict[str, Any]:
        """The default repair and ordered repair, each in TorchScript and on the native back end."""
        ordered = self.with_options(repair="ordered")
        shields = self.scripted(), self.native(), ordered.scripted(), ordered.native()
        return dict(zip(CONTENDERS, shields, strict=True))

    def peer(self) -> Any:
        from pishield.propositional_requirements.profiler import Profiler
        from pishield.propositional_requirements.shield_layer import ShieldLayer

        Profiler.disable()
        with contextlib.redirect_stdout(io.StringIO()):
            return ShieldLayer(self.labels, str(self.path), "custom", ",".join(map(str, range(self.labels))))

    def scores(self, rows: int) -> torch.Tensor:
        return torch.rand(rows, self.labels, generator=torch.Generator().manual_seed(rows))

    def peer_modes(self, rows: int) -> list[bool]:
        """The values of `iterative` worth trying: False needs rows x rules x labels memory."""
        rules = len(self.path.read_text().splitlines())
        return [True, False] if rows * rules * self.labels < 100_000_000 else [True]


def jit_load(path: Path) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.load(path)


def clauses(workload: Workload) -> list[list[int]]:
    """The `tag head :- body` rules of a workload, as DIMACS literals."""
    rules = [line.replace(":-", "").split()[1:] for line in workload.path.read_text().splitlines()]
    signed = [[-int(word[1:]) - 1 if word[0] == "n" else int(word) + 1 for word in rule] for rule in rules]
    return [[head, *(-literal for literal in body)] for head, *body in signed]


def clause_signs(workload: Workload) -> torch.Tensor:
    """Rules x labels: 1 where the label is positive in the clause, -1 where it is negated."""
    columns = range(1, workload.labels + 1)
    return torch.tensor(
        [[(label in each) - (-label in each) for label in columns] for each in clauses(workload)]
    ).float()


def generated(name: str, text: str, labels: int) -> Workload:
    path = SCRATCH / f"{''.join(filter(str.isalnum, name))}.txt"
    path.write_text(text)
    return Workload(name, path, labels)


def group(bound: str, size: int) -> Workload:
    return generated(f"{bound} {size}", f"{bound} of " + " ".join(map(str, range(size))), size)


def hierarchy_rules(labels: int, rules: int) -> str:
    """A random DAG, parents numbered first, about as deep as the Gene Ontology."""
    pick = random.Random(0)
    edges = {(pick.randrange(child // 8, child // 2 + 1), child) for child in range(1, labels)}
    while len(edges) < rules:
        child = pick.randrange(1, labels)
        edges.add((pick.randrange(child // 8, child // 2 + 1), child))
    return "\n".join(f"0.0 {parent} :- {child}" for parent, child in sorted(edges))


def exclusion_rules() -> str:
    """Four groups of ten exclusive labels, of which the first needs a member."""
    pairs = [(a, b) for b in range(40) for a in range(b - b % 10, b)]
    some = " ".join(f"n{label}" for label in range(9))
    return "\n".join([*(f"0.0 n{b} :- {a}" for a, b in pairs), f"0.0 9 :- {some}"])


def _public(name: str, file: str, labels: int, stand_in: str, rules: Callable[[], str]) -> Workload:
    return Workload(name, DATA / file, labels) if (DATA / file).exists() else generated(stand_in, rules(), labels)


ROAD_R = _public("ROAD-R", "road-r/rules.txt", 41, "generated groups", exclusion_rules)
FUNCAT = _public("FunCat", "hmc/funcat.txt", 499, "generated tree", lambda: hierarchy_rules(499, 498))
GO = _public("GO", "hmc/go.txt", 4126, "generated DAG", lambda: hierarchy_rules(4126, 5827))
