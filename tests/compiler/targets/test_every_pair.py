"""Every target, over each pair of a kind of rule and a value of an option."""

import itertools

import pytest
import torch
from c_support import Built
from random_rules import plain_scores
from support import as_target, exported_as

import shieldc

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

KINDS = {
    "denial": "not b",
    "fact": "b :-",
    "implication": "b :- a, c",
    "exclusion": "never a and b",
    "group": "exactly 2 of a, b, c",
    "tautology": "a or not a or b",
    "no-rule": "",
    "formula": "a <-> (b xor c)",
}
CHOICES = {
    "repair": ["nearest", "ordered", "optimal"],
    "scores": ["probabilities", "logits"],
    "threshold": [0.5, 0.3, [0.2, 0.5, 0.7, 0.9]],
    "fixed": [(), "a"],
    "detection": [{}, {"detection_label": True}, {"detection_threshold": 0.4}],
}


def covering_pairs(choices):
    """A few of all the combinations, among which any two values of two choices meet."""
    grid = list(itertools.product(*(range(len(values)) for values in choices)))
    pairs_of = {row: set(itertools.combinations(enumerate(row), 2)) for row in grid}
    left = set().union(*pairs_of.values())
    while left:
        row = max(grid, key=lambda row: len(pairs_of[row] & left))
        left -= pairs_of[row]
        yield [values[number] for values, number in zip(choices, row, strict=True)]


CASES = list(covering_pairs([list(KINDS), *CHOICES.values()]))


@pytest.mark.sample(9)
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case[:3]))
@pytest.mark.parametrize("target", ["pt", "py", "onnx", "c", "pt2"])
def test_a_target_equals_the_shield(target, case, tmp_path):
    kind, *values, detection = case
    options = dict(zip(CHOICES, values, strict=False)) | detection
    shield = shieldc.compile(text="labels a b c free\n" + KINDS[kind], **options)
    if target == "c":
        opened = Built(shield, tmp_path)
    else:
        opened = (exported_as if target in ("onnx", "pt2") else as_target)(shield, target, tmp_path)
    scores = plain_scores(64, len(shield.labels), kind=options["scores"])
    assert shield.satisfied(opened(scores)).all()
    torch.testing.assert_close(opened(scores), shield(scores))
