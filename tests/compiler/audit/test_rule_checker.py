"""The numeric tests' own reading of the rules, against a plain one."""

import random

import numpy as np
import pytest

from shieldc.compiler.audit.rule_checker import RuleChecker
from shieldc.runtime.stored.rules import Statement, written_rules


def holds(statement, row):
    listed, condition = (
        [row[each // 2] != each % 2 for each in side] for side in (statement.literals, statement.condition)
    )
    return not all(condition) or sum(listed) in statement.allowed


def random_statement(rng):
    literals, condition = (tuple(rng.sample(range(12), rng.randrange(most))) for most in (5, 3))
    bound = rng.choice([None, None, "at least", "at most", "exactly"])
    return Statement(1, 1, literals, condition, bound, rng.randrange(4) if bound else 1, continues=rng.random() < 0.3)


@pytest.mark.parametrize("count", [0, 1, 60])
@pytest.mark.parametrize("rows", [1, 8, 43])
def test_clauses_groups_and_formulas_are_read_row_by_row(count, rows):
    rng = random.Random(rows)
    statements = [random_statement(rng) for _ in range(count)]
    labels = np.random.default_rng(0).random((rows, 6)) < 0.5
    expected = [
        [all(holds(statements[part], row) for part in parts) for parts in written_rules(statements)]
        for row in labels.tolist()
    ]
    assert RuleChecker(statements).of(labels).tolist() == expected
