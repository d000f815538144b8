"""The generated Python, as an auditor reads it. UPDATE_GOLDEN=1 rewrites the example's file."""

import itertools
import os
import re
from pathlib import Path

import pytest
import torch
from random_rules import random_rule_set
from support import ROOT, compile_ordered, compiled

import shieldc

GOLDEN = Path(__file__).parent / "golden" / "street.py.txt"


def source_of(shield, tmp_path):
    shield.save(tmp_path / "shield.py")
    text = (tmp_path / "shield.py").read_text("utf-8").partition("\n# shieldc manifest")[0]
    return re.sub(r"# built with:.*\n", "", text)


def test_the_example_is_as_it_was_reviewed(tmp_path):
    source = source_of(shieldc.compile(ROOT / "examples" / "street.txt", repair="ordered"), tmp_path)
    if os.environ.get("UPDATE_GOLDEN") == "1":
        GOLDEN.write_text(source, "utf-8")
    assert source == GOLDEN.read_text("utf-8")


OPTIONS = [
    {"repair": repair, "scores": scores, **extra}
    for repair, scores, extra in itertools.product(
        ["ordered", "optimal"],
        ["probabilities", "logits"],
        [{}, {"threshold": 0.3}, {"detection_threshold": 0.4, "fixed": ["person"]}],
    )
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_rules_come_first_and_nothing_is_out_of_reach(options, tmp_path):
    source = source_of(compile_ordered(ROOT / "examples" / "street.txt", **options), tmp_path)
    assert "[line 5]" in "\n".join(source.splitlines()[:60])
    for method in set(re.findall(r"def (_[a-z]\w*)\(self", source)) - {"_apply"}:
        assert f"self.{method}(" in source
    for table in re.findall(r'TABLES\["(\w+?)(?:b?float\d\d)?"\] =', source):
        assert re.search(rf'self\.(tables\[|_saved\()"{table}"', source), table


@pytest.mark.parametrize("seed", range(12))
def test_the_formulas_in_the_comments_are_what_runs(seed, tmp_path):
    rules = random_rule_set(seed)
    shield = compiled(rules, coherency=["strong", "pishield", "none"][seed % 3])
    strata = source_of(shield, tmp_path).partition("def _strata(")[0]
    joined = re.sub(r"\n +# {9}(?=\S)", " ", strata)
    formulas = re.findall(r"#     (y_\d+) = (.*)", joined)
    assert [name for name, _ in formulas] == [f"y_{label}" for heads in shield.strata for label in heads]
    parts = dict(re.findall(r"\] (<part \d+>) = (.*?)(?=   \[|$)", strata, re.MULTILINE))
    for row in torch.rand(20, rules.num_labels, generator=torch.Generator().manual_seed(seed), dtype=torch.float64):
        values = {f"y_{label}": score for label, score in enumerate(row.tolist())}
        for name, formula in formulas:
            while "<part" in formula:
                formula = re.sub(r"<part \d+>", lambda found: parts[found[0]], formula)
            values[name] = eval(formula, {"min": lambda *each: min(each), "max": lambda *each: max(each)}, values)
        assert list(values.values()) == shield(row).tolist()
