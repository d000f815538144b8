"""The optimiser and very large or deep rule sets. Sizes are counted; times are in the benchmarks."""

import itertools
import random

import pytest
import reference
import torch
from click.testing import CliRunner
from random_rules import as_disjunction, awkward_scores, plain_scores
from support import as_target, compile_ordered

from shieldc.compiler.audit.verify import verify
from shieldc.compiler.cli.main import main
from shieldc.compiler.repairs.ordered import compiling


def group(size):
    return "exactly 1 of " + " ".join(map(str, range(size)))


def reads(shield):
    return sum(step.size * len(step.args) for steps in shield._manifest.plan.correct.strata for step in steps)


def steps_of(text, **options):
    return [step.op for steps in compile_ordered(text=text, **options)._manifest.plan.correct.strata for step in steps]


def test_a_group_costs_work_and_code_linear_in_its_size(tmp_path):
    sizes = []
    for size in (60, 240):
        shield = compile_ordered(text=group(size))
        assert ((shield(plain_scores(50, size)) > 0.5).sum(1) == 1).all()
        shield.save(tmp_path / "shield.py")
        sizes.append((reads(shield), (tmp_path / "shield.py").stat().st_size))
    assert all(large < 4.5 * small for small, large in zip(*sizes, strict=True))


@pytest.mark.sample(6)
@pytest.mark.parametrize("coherency", ["strong", "pishield", "none"])
@pytest.mark.parametrize("seed", range(5))
def test_sharing_prefixes_changes_no_result(seed, coherency, monkeypatch):
    rng = random.Random(seed)
    exclusive = rng.sample(range(30), 18)
    clauses = [[(a, False), (b, False)] for a, b in itertools.combinations(exclusive, 2)]
    clauses += [[(label, True) for label in [*exclusive[:9], extra]] for extra in set(range(30)) - set(exclusive)]
    options = {"text": "\n".join(map(as_disjunction, clauses)), "order": "random", "seed": seed, "coherency": coherency}
    shared = compile_ordered(**options)
    monkeypatch.setattr(compiling, "share_prefixes", lambda circuit: circuit)
    plain = compile_ordered(**options)
    assert reads(shared) < reads(plain)
    scores = awkward_scores(30, seed=seed)
    assert reference.obeys(clauses, shared(scores) > 0.5).all()
    for goal, strata in itertools.product([None, scores.flip(0)], [None, 3, 9]):
        assert torch.equal(shared(scores, goal, strata), plain(scores, goal, strata))


def test_facts_are_folded_into_the_rules_that_read_them():
    assert "max" not in steps_of("not 0\nnot 3 :- not 0, 1\nnot 3 :- 2, not 0")
    # A logit can be surer than a fact.
    assert "max" in steps_of("not 0\nnot 3 :- not 0, 1\nnot 3 :- 2, not 0", scores="logits")


def test_bounds_that_cannot_cross_are_not_swapped():
    apart, crossing = (steps_of(f"3 :- 0, 1\nnot 3 :- {body}, 2", coherency="none") for body in ("not 0", "0"))
    assert apart == ["not", "min", "max", "min"]
    assert len(crossing) >= len(apart) + 2


@pytest.fixture(scope="module")
def chain():
    return compile_ordered(text="\n".join(f"{label} :- {label + 1}" for label in range(5000)))


def test_a_chain_five_thousand_deep(chain, target, tmp_path):
    shield = as_target(chain, target, tmp_path)
    scores = (plain_scores(3, 5001) * 0.4 + torch.linspace(0.6, 0, 5001)).requires_grad_()
    expected, sources = scores.detach().cummin(1)
    out = shield(scores)
    assert torch.equal(out, expected)
    out.sum().backward()
    assert torch.equal(scores.grad, torch.zeros(3, 5001).scatter_add_(1, sources, torch.ones(3, 5001)))
    assert torch.equal(shield(scores, torch.ones(3, 5001)), expected)
    assert torch.equal(shield(scores, None, 10), torch.cat([expected[:, :11], scores[:, 11:]], 1))


@pytest.mark.slow
def test_a_looped_program_verifies_and_profiles(tmp_path):
    path = str(tmp_path / "shield.pt")
    compile_ordered(text="\n".join(f"exactly 1 of {label} {label + 1}" for label in range(280))).save(path)
    assert "def _stratum(" in CliRunner().invoke(main, ["inspect", path, "--code"]).stdout
    assert verify(path).failures == ()
    assert "\n280 " in CliRunner().invoke(main, ["profile", path, "--batch-size", "2"]).stdout
