"""Nearest repair and softmax heads in every target and back end, against the torch code."""

import pytest
import torch
from c_support import Built
from nearest_reference import is_valid, random_case
from random_rules import awkward_scores, plain_scores
from support import as_target, exported_as

import shieldc

EXTRAS = [{}, {"threshold": 0.3}, {"detection_threshold": 0.4}]


def opened(kind, shield, folder):
    if kind == "native":
        shield.save(folder / "shield.pt")
        native = shieldc.load(folder / "shield.pt", backend="native")
        native._generated.forward = lambda *_: pytest.fail("the call fell back to the torch code")
        return native
    if kind == "c":
        return Built(shield, folder)
    return (exported_as if kind in ("onnx", "pt2") else as_target)(shield, kind, folder)


@pytest.mark.sample(9)
@pytest.mark.parametrize(
    ("kind", "seed"), [*((kind, seed) for kind in ("pt", "onnx", "c") for seed in range(9)), ("native", 1), ("pt2", 7)]
)
def test_a_target_gives_the_same_scores_and_valid_labels(kind, seed, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIELDC_CACHE", str(tmp_path / "cache"))
    case, scale, extra = (
        random_case(seed, with_heads=seed % 4 != 0),
        ["probabilities", "logits"][seed % 2],
        EXTRAS[seed // 3],
    )
    shield = shieldc.compile(text=case.text, num_labels=case.width, repair="nearest", scores=scale, **extra)
    target, shift = opened(kind, shield, tmp_path), int("detection_threshold" in extra)
    plain = torch.cat([torch.linspace(-1, 1, 200)[:, None].abs()[:, :shift], case.scores(200, scale, seed).float()], 1)
    is_same = (shield._generated.read_labels(target(plain)) == shield.decode(plain)).all(1)
    # Two labellings can tie, since agreed scores are often each other's complements.
    assert is_same.all() if scale == "logits" else is_same.float().mean() > 0.9
    torch.testing.assert_close(target(plain)[is_same], shield(plain)[is_same], rtol=1e-6, atol=1e-7)
    out = target(awkward_scores(case.width + shift, kind=scale, seed=seed))
    assert not out.isnan().any()
    assert shield.satisfied(out).all()
    assert extra or is_valid(case, case.labels_of(out, scale)).all()


SETTLED = """\
labels u a b c d x y z
softmax of x y z
option fixed u
not a :- u
a :- b, c
d :- not u, a
not x :- u
b :- y
"""


@pytest.mark.sample(2)
@pytest.mark.parametrize("scale", ["probabilities", "logits"])
@pytest.mark.parametrize("kind", ["pt", "onnx", "c", "native"])
def test_a_target_settles_labels_and_classes(kind, scale, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIELDC_CACHE", str(tmp_path / "cache"))
    shield, scores = shieldc.compile(text=SETTLED, scores=scale), plain_scores(200, 8, kind=scale)
    target = opened(kind, shield, tmp_path)
    torch.testing.assert_close(target(scores), shield(scores))
    assert shield.satisfied(target(awkward_scores(8, kind=scale))).all()
    if kind == "native":
        goal, weights = scores.flip(0) > scores.median(), plain_scores(200, 8, seed=1)
        found, expected = (each(scores.requires_grad_(), goal, len(shield.strata)) for each in (target, shield))
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(each, scores, weights) for each in (found, expected)))
