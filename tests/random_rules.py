"""Seeded rule sets, and the inputs on which a shield is most likely to go wrong."""

import itertools
import math
import random
from dataclasses import dataclass

import pytest
import torch
from reference import compact, models, negate, normalise, resolve

from shieldc.runtime.stored.rules import Statement


@dataclass(frozen=True)
class RuleSet:
    num_labels: int
    clauses: list
    order: list
    text: str


def random_rule_set(seed):
    """Satisfiable, with facts, tautologies, repeats, subsumed clauses and unmentioned labels among the seeds."""
    rng = random.Random(seed)
    num_labels = rng.randint(4, 9)
    used = rng.sample(range(num_labels), num_labels - rng.choice([0, 0, 1, 2]))
    clauses = _hierarchy(rng, used) if seed % 4 == 3 else []

    def literals(count):
        return [(label, rng.random() < 0.5) for label in rng.sample(used, min(count, len(used)))]

    def add(clause):
        if len(models([*clauses, clause], num_labels)):
            clauses.append(clause)

    for _ in range(2 if clauses else rng.randint(3, 2 * len(used))):
        add(literals(rng.choice([2, 2, 3, 3, 3, 4, 5])))
    (extra,) = literals(1)
    fact, tautology = literals(1), [extra, *literals(rng.randint(0, 2)), negate(extra)]
    duplicate, subsumed = rng.choice(clauses)[::-1], rng.choice(clauses) + literals(1)
    for clause in (fact, tautology, duplicate, subsumed):
        if rng.random() < 0.35:
            add(clause)
    rng.shuffle(clauses)
    return _rule_set(rng, num_labels, clauses)


def random_hierarchy(seed):
    """Only `parent :- child` rules, forming a DAG. Each clause is [parent, not child]."""
    rng = random.Random(seed)
    num_labels = rng.randint(4, 24)
    return _rule_set(rng, num_labels, _hierarchy(rng, rng.sample(range(num_labels), num_labels)))


def random_cliques(seed):
    """Options for `shieldc.compile`: groups of exclusive labels, some written as pairs, among other rules."""
    rng = random.Random(seed)
    labels, lines = rng.sample(range(26), 26), []
    for group in (labels[:9], labels[9:15], labels[13:20]):
        pairs = [f"not {a} or not {b}" for a, b in itertools.combinations(group, 2)]
        lines += rng.choice([pairs, [f"at most 1 of {' '.join(map(str, group))}"]])
    lines.append(" or ".join(map(str, labels[:9])))
    for _ in range(7):
        head, *body = rng.sample(labels[9:], rng.choice([2, 3]))
        lines.append(f"not {head} :- " + ", ".join(rng.choice(["", "not "]) + str(label) for label in body))
    lines += [f"{labels[25]} :- {labels[2]}", f"not {labels[24]}"]
    return {"text": "\n".join(lines), "num_labels": 27, "order": labels[20:24] + rng.sample(labels[:20], 20)}


def _hierarchy(rng, labels):
    return [
        [(parent, True), (labels[child], False)]
        for child in range(1, len(labels))
        for parent in rng.sample(labels[:child], min(child, rng.choice([1, 1, 2])))
    ]


def _rule_set(rng, num_labels, clauses):
    text = "".join(rng.choice([as_rule, as_disjunction])(clause) + "\n" for clause in clauses)
    return RuleSet(num_labels, clauses, rng.sample(range(num_labels), num_labels), text)


def as_rule(clause):
    head, *body = (f"{'' if positive else 'n'}{label}" for label, positive in [clause[0], *map(negate, clause[1:])])
    return " ".join([head, ":-", *body])


def as_disjunction(clause):
    return " or ".join(f"{'' if positive else 'not '}y_{label}" for label, positive in clause)


def plain_scores(rows, num_labels, dtype=torch.float32, kind="probabilities", seed=0):
    uniform = torch.rand(rows, num_labels, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return (uniform.logit() if kind == "logits" else uniform).to(dtype)


def awkward_values(dtype, kind="probabilities"):
    """The values at and next to the threshold, and the extreme ones."""
    info = torch.finfo(dtype)
    if kind == "logits":
        near = [0.0, info.tiny * info.eps, info.tiny, info.eps, 4 * info.eps, 5 * info.eps]
        far = [1e-12, 1.0, 30.0, 31.0, 1e4, info.max, math.inf]
        near, far = near + [-x for x in near], far + [-x for x in far]
    else:
        # Floats are twice as dense below 0.5 as above it.
        near = [0.5] + [0.5 + steps * step for steps in (1, 2, 3) for step in (-info.eps / 4, info.eps / 2)]
        far = [0.0, 1.0, 1e-12, info.tiny, info.tiny * info.eps, 1 - info.eps / 2, 0.25, 0.75]
    return torch.tensor(near, dtype=dtype), torch.tensor(far, dtype=dtype)


def awkward_scores(num_labels, dtype=torch.float32, kind="probabilities", seed=0, rows=24):
    """One constant row for each awkward value, then `rows` rows of each of several mixtures."""
    generator = torch.Generator().manual_seed(seed)
    near, far = awkward_values(dtype, kind)
    special = torch.cat([near, far])
    plain = plain_scores(rows, num_labels, dtype, kind, seed)
    repeated = plain.flatten()[:3]

    def drawn(values):
        return values[torch.randint(len(values), (rows, num_labels), generator=generator)]

    mixed = torch.where(torch.rand(plain.shape, generator=generator) < 0.5, plain, drawn(special))
    constant = special[:, None].expand(-1, num_labels)
    return torch.cat([constant, plain, mixed, drawn(near), drawn(far), drawn(special), drawn(repeated)])


def random_statement(rng, line, num_labels):
    def literals(count):
        return tuple(rng.sample(range(2 * num_labels), count))

    kind = rng.choice(["clause", "rule", "denial", "group", "group"])
    if kind == "group":
        size, bound = rng.randint(1, 5), rng.choice(["at least", "at most", "exactly"])
        return Statement(line, 1, literals(size), literals(rng.randint(0, 2)), bound, rng.randint(0, size + 1))
    if kind == "clause":
        return Statement(line, 1, literals(rng.randint(1, 4)))
    return Statement(line, 1, literals(kind == "rule"), literals(rng.randint(1, 3)))


def sudoku(box):
    """Each cell, row, column and box holds each digit once."""
    size = box * box
    cells = [(row, column, digit) for row in range(size) for column in range(size) for digit in range(size)]
    groups = {}
    for label, (row, column, digit) in enumerate(cells):
        for key in enumerate([(row, column), (row, digit), (column, digit), (row // box, column // box, digit)]):
            groups.setdefault(key, []).append(str(label))
    return "\n".join(f"exactly 1 of {' '.join(group)}" for group in groups.values())


def comparable_rule_sets(count):
    """Compacted, free of tautologies, and with a non-empty core."""
    for seed in range(count):
        rules = random_rule_set(seed)
        clauses = sorted(map(sorted, compact(normalise(rules.clauses))))
        # PiShield can read a fact only on a last line that has no newline.
        facts = [clause for clause in clauses if len(clause) == 1]
        clauses = [clause for clause in clauses if len(clause) > 1] + facts[:1]
        if ([], []) in resolve(clauses, rules.order).values():
            yield pytest.param(clauses, rules.order, id=f"seed{seed}")
