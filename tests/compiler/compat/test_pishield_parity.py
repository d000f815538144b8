"""`coherency="pishield"` against pishield 1.0.0, used as a black box on the inputs that it handles correctly."""

import pytest
import torch
from random_rules import as_rule, comparable_rule_sets, plain_scores
from support import data_file, peer_layer

import shieldc

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")


def assert_same_scores(path, order, rows):
    scores = plain_scores(rows, len(order))
    scores = torch.where((scores - 0.5).abs() < 1e-3, 0.3, scores)  # The two differ on purpose at the threshold.
    expected = peer_layer(len(order), path, order)(scores)
    assert not torch.equal(expected, scores)
    shield = shieldc.compile(path, num_labels=len(order), order=order, coherency="pishield")
    torch.testing.assert_close(shield(scores), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("direction", [1, -1], ids=["ascending", "descending"])
def test_road_r(direction):
    assert_same_scores(data_file("road-r/rules.txt"), list(range(41))[::direction], rows=256)


def test_funcat_children_first():
    # Parents first, each head has a single rule and the rewrite would do nothing.
    assert_same_scores(data_file("hmc/funcat.txt"), list(range(499))[::-1], rows=32)


@pytest.mark.parametrize(("clauses", "order"), list(comparable_rule_sets(60)))
def test_random_rule_sets(clauses, order, tmp_path):
    path = tmp_path / "rules.txt"
    path.write_text("\n".join(f"0.0 {as_rule(clause)}" for clause in clauses))
    assert_same_scores(path, order, rows=256)
