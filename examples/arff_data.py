"""Reads the Clus ARFF files of hierarchical multi-label data sets."""

from dataclasses import dataclass
from pathlib import Path

import networkx as nx
import torch
from torch import Tensor


@dataclass(frozen=True)
class Split:
    features: Tensor  # (rows, features), NaN where a value is missing
    labels: Tensor  # (rows, labels), 1 for each of a row's classes and their ancestors
    hierarchy: nx.DiGraph  # links run from parent to child; the nodes are in column order


def read_split(path: Path) -> Split:
    """Reads a dense file whose last attribute is the hierarchy. Nominal attributes become one-hot columns."""
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    kinds = [line.split(maxsplit=2)[-1] for line in lines if line.lower().startswith("@attribute")]
    if not kinds or not kinds[-1].lower().startswith("hierarchical "):
        raise ValueError(f"{path}: the last attribute must be hierarchical")
    hierarchy = _hierarchy(_cells(kinds[-1].split(maxsplit=1)[1]))
    choices = [_cells(kind.strip("{}")) if kind.startswith("{") else None for kind in kinds[:-1]]
    column = {name: index for index, name in enumerate(hierarchy)}
    implied = {name: [column[each] for each in (name, *nx.ancestors(hierarchy, name))] for name in hierarchy}

    rows = [(number, line) for number, line in enumerate(lines, 1) if line and line[0] not in "@%"]
    if not rows:
        raise ValueError(f"{path}: there are no data rows")
    features, labels = [], torch.zeros(len(rows), len(column))
    for row, (number, line) in enumerate(rows):
        *values, classes = _cells(line)
        try:
            features.append(_encode(values, choices))
            labels[row, [index for name in classes.split("@") for index in implied[name]]] = 1
        except KeyError as error:
            raise ValueError(f"{path}:{number}: class {error} is not in the hierarchy") from None
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
    return Split(torch.tensor(features), labels, hierarchy)


def _cells(text: str) -> list[str]:
    return [cell.strip() for cell in text.split(",")]


def _hierarchy(entries: list[str]) -> nx.DiGraph:
    graph = nx.DiGraph()
    # A tree lists its top classes as one-part paths; a DAG lists nothing but parent/child pairs.
    graph.graph["pairs"] = all(entry.count("/") == 1 for entry in entries)
    for entry in entries:
        parts = entry.split("/")
        chain = parts if graph.graph["pairs"] else ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
        nx.add_path(graph, chain)
    return graph


def _encode(values: list[str], choices: list[list[str] | None]) -> list[float]:
    if len(values) != len(choices):
        raise ValueError(f"expected {len(choices)} features, found {len(values)}")
    encoded: list[float] = []
    for value, options in zip(values, choices, strict=True):
        if value == "?":
            encoded += [torch.nan] * (len(options) if options else 1)
        elif options is None:
            encoded.append(float(value))
        elif value in options:
            encoded += [float(value == option) for option in options]
        else:
            raise ValueError(f"{value!r} is not one of {', '.join(options)}")
    return encoded
