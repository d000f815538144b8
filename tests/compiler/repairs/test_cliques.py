"""Labels that exclude each other run in a closed form, which changes no result, and are stored in linear room."""

import itertools
import json

import pytest
import torch
from click.testing import CliRunner
from random_rules import awkward_scores, random_cliques
from support import as_target, compile_ordered, exported_as

import shieldc
from shieldc.compiler.audit.verify import verify
from shieldc.compiler.circuit.exclusions import has_cliques
from shieldc.compiler.cli.main import main
from shieldc.compiler.repairs.ordered import cliques
from shieldc.compiler.targets.torch import steps as torch_steps
from shieldc.runtime.stored.manifest import decode, encode

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")
OPTIONS = [{}, {"scores": "logits"}, {"threshold": 0.3}, {"coherency": "none"}]


def members(size):
    return " ".join(map(str, range(size)))


def steps(shield):
    return sum(map(len, shield._manifest.plan.correct.strata))


def with_and_without(monkeypatch, seed, **options):
    options = {**random_cliques(seed), **OPTIONS[seed % 4], **options}
    monkeypatch.setattr(cliques, "_SMALLEST", 3)
    closed = compile_ordered(**options)
    monkeypatch.setattr(cliques, "_SMALLEST", 1000)
    plain = compile_ordered(**options | {"backend": "torch"})
    assert has_cliques(closed._manifest.plan.correct)
    assert not has_cliques(plain._manifest.plan.correct)
    return closed, plain


def assert_alike(closed, plain, scores):
    """With goals that keep the rules, goals that break them and none, and after any number of strata."""
    depth, generator = len(plain.strata), torch.Generator().manual_seed(0)
    weights = torch.randint(1, 9, scores.shape, generator=generator).to(scores.dtype)
    goals = [None, plain.decode(scores.flip(0)), torch.rand(scores.shape, generator=generator) > 0.4]
    for goal, strata in itertools.product(goals, [None, 0, 2, depth // 2, depth - 1]):
        found, expected = (shield(scores.requires_grad_(), goal, strata) for shield in (closed, plain))
        assert torch.equal(found, expected)
        assert torch.equal(*(torch.autograd.grad(each, scores, weights)[0] for each in (found, expected)))


@pytest.mark.sample(5)
@pytest.mark.parametrize("seed", range(16))
def test_the_closed_form_changes_no_bit(seed, monkeypatch, tmp_path):
    closed, plain = with_and_without(monkeypatch, seed)
    assert closed.strata == plain.strata
    dtype = [torch.float32, torch.float16, torch.float64, torch.bfloat16][seed // 4]
    scores = awkward_scores(len(plain.labels), dtype, plain._manifest.settings.scores, seed)
    assert str(closed.explain(scores[-1])) == str(plain.explain(scores[-1]))
    assert_alike(as_target(closed, ["shield", "pt", "py"][seed % 3], tmp_path), plain, scores)


@pytest.mark.parametrize("seed", range(2))
def test_so_does_the_native_back_end(seed, monkeypatch):
    closed, plain = with_and_without(monkeypatch, seed, backend="native")
    assert_alike(closed, plain, awkward_scores(len(plain.labels), kind=plain._manifest.settings.scores, seed=seed))


@pytest.mark.parametrize("kind", ["onnx", "pt2"])
def test_and_so_do_exported_graphs(kind, monkeypatch, tmp_path):
    closed, plain = with_and_without(monkeypatch, 4)
    scores = awkward_scores(len(plain.labels))
    assert torch.equal(exported_as(closed, kind, tmp_path)(scores), plain(scores))


@pytest.mark.parametrize("size", [5, 8, 9, 13, 38])
def test_a_large_batch_takes_another_way_to_the_same(size):
    shield = compile_ordered(text=f"at most 1 of {members(size)}")
    scores = torch.rand(3000, size, generator=torch.Generator().manual_seed(size)) ** (size / 4)
    expected = scores.clone()
    for label in range(1, size):
        expected[:, label] = torch.minimum(scores[:, label], 1 - expected[:, :label].amax(1))
    assert torch.equal(shield(scores), expected)
    assert torch.equal(shield(scores[:9]), expected[:9])


def test_a_program_that_is_looped_over_runs_its_cliques_too(monkeypatch, tmp_path):
    closed, plain = with_and_without(monkeypatch, 0)
    monkeypatch.setattr(torch_steps, "_MOST_STEPS_WRITTEN_OUT", 3)
    closed.save(tmp_path / "shield.pt")
    assert "def _stratum(" in CliRunner().invoke(main, ["inspect", str(tmp_path / "shield.pt"), "--code"]).stdout
    assert verify(tmp_path / "shield.pt").failures == ()
    assert_alike(as_target(closed, "pt", tmp_path), plain, awkward_scores(len(plain.labels)))


def test_a_clique_takes_as_many_steps_whatever_its_size_and_however_it_is_written():
    pairs = "\n".join(f"not {a} or not {b}" for a, b in itertools.combinations(range(40), 2))
    texts = [f"at most 1 of {members(6)}", f"at most 1 of {members(200)}", pairs]
    assert [steps(shieldc.compile(text=text, order="random")) for text in texts] == [3, 3, 3]


@pytest.mark.parametrize("seed", range(2))
def test_it_verifies_and_profiles(seed, monkeypatch, tmp_path):
    shield, path = with_and_without(monkeypatch, seed)[0], str(tmp_path / "shield.pt")
    shield.save(path)
    assert verify(path).failures == ()
    rows = CliRunner().invoke(main, ["profile", path, "--batch-size", "2"]).stdout.splitlines()
    assert sum(row.split()[0].isdigit() for row in rows if row) == len(shield.strata)
    assert any("above" in row for row in rows)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("exactly 1 of {}", {}),
        ("exactly 1 of {}\nnot 3\nnot 20 or not 11", {"order": "random", "coherency": "pishield"}),
        ("at most 1 of {}", {"detection_label": True}),
        ("at least {fewest} of {}", {"order": "rev-given"}),
    ],
)
def test_a_group_is_stored_in_linear_room_and_read_back_whole(text, options):
    sizes = []
    for size in (40, 160):
        manifest = compile_ordered(text=text.format(members(size), fewest=size - 1), **options)._manifest
        assert decode(encode(manifest)) == manifest
        stored = json.loads(encode(manifest))
        sizes.append(len(str([stored["strata"], stored["runs"]])))
    assert sizes[1] < 4.5 * sizes[0]


@pytest.mark.parametrize(("field", "value"), [(0, 99), (1, 0), (2, 0), (2, 7), (3, 1), (4, 3)])
def test_a_damaged_run_is_refused(field, value):
    shield = compile_ordered(text=f"not 12 :- not 0, not 1\nat most 1 of {members(13)}")
    state = shield.__getstate__()
    stored = json.loads(state["_manifest"])
    stored["runs"][-1][field] = value
    with pytest.raises(shieldc.ShieldError, match="damaged"):
        shield.__setstate__(state | {"_manifest": json.dumps(stored)})
