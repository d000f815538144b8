"""Runs one program on `shieldc.compat` and on pishield 1.0.0, which is used as a black box."""

import random
from functools import cache
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
import torch

from shieldc import compat

MODULES = "literal constraint clause constraints_group clauses_group constraints_module shield_layer slicer util"
MODULES += " strong_coherency detection_threshold profiler"


@cache
def pishield():
    names = {}
    for module in MODULES.split():
        names |= vars(pytest.importorskip(f"pishield.propositional_requirements.{module}"))
    return SimpleNamespace(**{name: names[name] for name in compat.__all__ if name in names})


def plain(value):
    """As data that compares equal between the libraries."""
    match type(value).__name__, value:
        case "Literal" | "Constraint" | "Clause", _:
            return type(value).__name__, str(value)
        case "ConstraintsGroup" | "ClausesGroup", _:
            return type(value).__name__, plain(frozenset(value))
        case _, nx.Graph():
            return value.is_directed(), plain(dict(value.nodes)), plain(nx.to_dict_of_dicts(value))
        case _, np.ndarray():
            return value.dtype, value.shape, value.tolist()
        case _, torch.Tensor():
            return value.dtype, value.shape, value.tolist()
        case _, dict():
            return {plain(key): plain(each) for key, each in value.items()}
        case _, set() | frozenset():
            return frozenset(map(plain, value))
        case _, list() | tuple():
            return tuple(map(plain, value))
    return value


def assert_alike(program, *arguments):
    assert plain(program(compat, *arguments)) == plain(program(pishield(), *arguments))


def random_constraints(library, seed, labels=7, count=8, fewest=1):
    """With repeats, facts and rules that contain others, but no tautology. All of `model(seed)` obey them."""
    rng, true = random.Random(seed), model(seed, labels)
    found = []
    while len(found) < count:
        head, *body = (
            (atom, rng.random() < 0.5) for atom in rng.sample(range(labels), rng.choice([fewest, 2, 2, 3, 3]))
        )
        if true[head[0]] == head[1] or any(true[atom] != sign for atom, sign in body):
            found.append(library.Constraint(library.Literal(*head), [library.Literal(*each) for each in body]))
    return library.ConstraintsGroup(found + found[:1])


def random_clauses(library, seed, **options):
    """The last label is in none, since PiShield refuses rules under which every label is a head."""
    return library.ClausesGroup.from_constraints_group(random_constraints(library, seed, **options))


def model(seed, labels=7):
    return np.random.default_rng(seed).random(labels) < 0.5


def scores(seed, labels=8, rows=40):
    """Multiples of 2**-11, on which neither library rounds; none is 0.5."""
    return (torch.randint(1024, (rows, labels), generator=torch.Generator().manual_seed(seed)) + 0.5) / 1024
