"""What a shield computes, written for reading and not for speed. It shares no code with the compiler.

A literal is a pair (label, positive), a clause is a collection of literals, and scores have shape (rows, labels).
"""

import itertools
import math
import re
from functools import reduce

import torch

FACT_LOGIT = 30.0
TRUE = (-1, True)  # Stands in for a fact's empty body, so that its finite logit outlives a split.


def negate(literal):
    return literal[0], not literal[1]


def read_clauses(text):
    """The clauses of `tag head :- body` and `or` lines over indices."""
    clauses = []
    for line in filter(str.strip, text.splitlines()):
        head, arrow, body = line.partition(":-")
        if arrow:
            clauses.append([_read_literals(head)[-1], *map(negate, _read_literals(body))])
        else:
            clauses.append(_read_literals(line))
    return clauses


def _read_literals(text):
    return [(int(index), not sign) for sign, index in re.findall(r"(not |n)?(?:y_)?(\d+)", text)]


def mentioned(clauses):
    return sorted({label for clause in clauses for label, _ in clause})


def obeys(clauses, labels):
    """For each row of boolean labels, whether every clause holds."""
    valid = torch.ones(len(labels), dtype=torch.bool)
    for clause in clauses:
        valid &= reduce(torch.logical_or, (labels[:, label] == positive for label, positive in clause))
    return valid


def truth_table(num_labels):
    return torch.tensor(list(itertools.product([False, True], repeat=num_labels)))


def models(clauses, num_labels):
    table = truth_table(num_labels)
    return table[obeys(clauses, table)]


def least_change(clauses, order, labels):
    """Each label in turn keeps its value if some model agrees with it and with the labels before it."""
    valid = models(clauses, labels.shape[1]).tolist()
    rows = []
    for row in labels.tolist():
        left = valid
        for label in order:
            left = [model for model in left if model[label] == row[label]] or left
        rows.append(left[0])
    return torch.tensor(rows)


def normalise(clauses):
    return {frozenset(clause) for clause in clauses if not any(negate(literal) in clause for literal in clause)}


def compact(clauses):
    return {clause for clause in clauses if not any(other < clause for other in clauses)}


def resolve(clauses, order):
    """For each label, the bodies of its raising rules and of its lowering rules."""
    clauses = compact(normalise(clauses))
    rules = {}
    for head in reversed(order):
        raising = [clause - {(head, True)} for clause in clauses if (head, True) in clause]
        lowering = [clause - {(head, False)} for clause in clauses if (head, False) in clause]
        rest = {clause for clause in clauses if head not in mentioned([clause])}
        clauses = compact(rest | normalise(a | b for a in raising for b in lowering))
        if frozenset() in clauses:
            raise ValueError("the rules contradict each other")
        rules[head] = _bodies(raising), _bodies(lowering)
    return rules


def _bodies(remainders):
    return sorted(sorted(map(negate, remainder)) or [TRUE] for remainder in remainders)


def rewrite(raising, lowering, order):
    """Split every rule that lacks the pivot in two."""
    read = [label for body in raising + lowering for label, _ in body if label in order]
    if not read:
        return raising, lowering
    pivot = max(read, key=order.index)

    def split(body):
        return [body] if pivot in mentioned([body]) else [[*body, (pivot, True)], [*body, (pivot, False)]]

    return [new for body in raising for new in split(body)], [new for body in lowering for new in split(body)]


def threshold(kind):
    return 0.0 if kind == "logits" else 0.5


def complement(values, kind):
    return -values if kind == "logits" else 1 - values


def off_threshold(column, kind, eps):
    """Move scores that are too near the threshold to be negated safely; the gradient stays."""
    if kind == "logits":
        near, moved = column.abs() < 4 * eps, torch.where(column > 0, 4 * eps, -4 * eps).to(column.dtype)
    else:
        near, moved = (column > 0.5 - eps / 2) & (column <= 0.5), 0.5 - eps / 2
    return torch.where(near, column - column.detach() + moved, column)


def correct(clauses, order, scores, coherency="strong", kind="probabilities", precision=torch.float64):
    """The corrected scores, computed and returned in `precision`."""
    return evaluate(clauses, order, scores, coherency, kind, precision)[0]


def evaluate(clauses, order, scores, coherency="strong", kind="probabilities", precision=torch.float64):
    """The corrected scores, and the rows in which the bounds of the last step crossed.

    Those bounds cannot cross in exact probabilities, so no winner is specified. They do cross when 1 - p rounds
    to 1, and when a logit is surer than a fact's.

    Heads are taken one at a time in the order, which is the same as by strata: bodies read only earlier labels.
    """
    columns = list(scores.to(precision).unbind(1))
    for label in mentioned(clauses):
        columns[label] = off_threshold(columns[label], kind, torch.finfo(scores.dtype).eps)
    bottom, top, fact = (
        torch.full_like(columns[0], constant)
        for constant in ((-math.inf, math.inf, FACT_LOGIT) if kind == "logits" else (0, 1, 1))
    )

    def value(literal):
        label, positive = literal
        score = fact if label == TRUE[0] else columns[label]
        return score if positive else complement(score, kind)

    def bounds(raising, lowering):
        lower = reduce(torch.maximum, (reduce(torch.minimum, map(value, body)) for body in raising), bottom)
        upper = reduce(torch.minimum, (reduce(torch.maximum, map(value, map(negate, body))) for body in lowering), top)
        return lower, upper

    def hold(score, lower, upper):
        lower, upper = torch.minimum(lower, upper), torch.maximum(lower, upper)
        return torch.minimum(torch.maximum(score, lower), upper)

    rules = resolve(clauses, order)
    crossed = torch.zeros(len(scores), dtype=torch.bool)
    for head in order:
        raising, lowering = rules[head]
        if coherency == "pishield" or (coherency == "strong" and raising and lowering):
            columns[head] = hold(columns[head], *bounds(*rewrite(raising, lowering, order)))
        else:
            columns[head] = hold(columns[head], *bounds(raising, lowering))
        if coherency != "pishield":
            short = ([body for body in bodies if len(body) == 1] for bodies in (raising, lowering))
            lower, upper = bounds(*short)
            crossed |= lower > upper
            columns[head] = hold(columns[head], lower, upper)
    return torch.stack(columns, 1), crossed


def finite_logits(logits, clauses):
    """For optimal repair, an infinite logit is just beyond the largest in any rule, and at least 30."""
    largest = logits[..., mentioned(clauses)].abs().nan_to_num(posinf=0).amax(-1, keepdim=True)
    certain = (largest * (1 + 2**-10)).clamp(min=30)
    return torch.where(logits.isinf(), logits.sign() * certain, logits)


def holds(statement, row):
    def true(literal):
        return row[literal // 2] != literal % 2

    count = sum(map(true, statement.literals))
    claim = {
        None: count >= 1,
        "at least": count >= statement.count,
        "at most": count <= statement.count,
        "exactly": count == statement.count,
    }[statement.bound]
    return claim or not all(map(true, statement.condition))
