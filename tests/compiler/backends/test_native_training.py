"""The likelihood losses and the gradients of repairs on `backend="native"`, against the torch code."""

import math
import pickle

import pytest
import torch
from c_support import assert_same, build, needs_compiler, random_shield
from nearest_reference import random_case
from random_rules import awkward_scores
from support import compile_ordered, require_torch

import shieldc
from shieldc.compiler.repairs import repair_of
from shieldc.compiler.targets.c.libraries import listed_source, tracing_source

pytestmark = [needs_compiler, pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")]

RULES = "1 :- 0\nnot 2 :- 1, 3\n3 or 4 or not 5\n6 :- 4, 2"
OPTIONS = {
    "optimal": {"text": RULES, "repair": "optimal"},
    "optimal-options": {
        "text": RULES,
        "repair": "optimal",
        "scores": "logits",
        "fixed": [0, 5],
        "threshold": [0.3, 0.7, 0.5, 0.02, 0.6, 0.4, 0.9],
        "detection_threshold": 0.3,
    },
    "nearest-heads": {"text": random_case(1, True).text, "num_labels": random_case(1, True).width, "repair": "nearest"},
    "nearest-options": {
        "text": f"softmax of 7 8 9\n{RULES}\n7 :- 6\n11 :- 10",
        "repair": "nearest",
        "scores": "logits",
        "threshold": 0.3,
    },
}


@pytest.fixture(scope="module", autouse=True)
def _shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIELDC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def pair(**options):
    return tuple(compile_ordered(**options, backend=backend) for backend in ("native", "torch"))


def forbid_fallback(shield):
    shield._generated.forward = shield._generated.loss = shield._generated.nll = None
    shield._kernel._training._code = None


def some_scores(shield, rows):
    logits = 2 * torch.randn(rows, len(shield.labels), generator=torch.Generator().manual_seed(rows))
    return logits if shield._manifest.settings.scores == "logits" else logits.sigmoid()


def with_extremes(shield, scores):
    """One score in each row is certain, or is one that a limit applies to."""
    is_logits = shield._manifest.settings.scores == "logits"
    extremes = torch.tensor([math.inf, -math.inf, 80, -80] if is_logits else [0, 1, 1e-30, 1e-6])
    rows, scores = torch.arange(len(scores)), scores.clone()
    scores[rows, rows // 4 % scores.size(1)] = extremes[rows % 4]
    return scores


def value_and_gradient(function, scores, *arguments):
    scores = scores.detach().requires_grad_()
    value = function(scores, *arguments)
    weights = (torch.arange(value.numel()) % 7 + 2.0).view(value.shape)
    return value.detach(), torch.autograd.grad(value, scores, weights)[0]


def assert_near(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4, equal_nan=True)


@pytest.mark.sample(1)
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_losses_equal_torch(options):
    native, reference = pair(**options)
    forbid_fallback(native)
    plain = some_scores(native, 75)
    whole = reference.decode(plain.flip(0))
    broken = (plain.roll(1, 0) > plain.median()).long()
    unknown = whole.double().where(
        plain.roll(2, 0) > plain.median(), torch.tensor([-1, math.nan]).repeat(38)[:75, None]
    )
    mixed = torch.cat([whole[:40], unknown[40:]])
    for scores in (plain, with_extremes(native, plain)):
        for method, argument in ("loss", "semantic"), *(("nll", goal) for goal in (whole, broken, unknown, mixed)):
            found, expected = (
                value_and_gradient(getattr(each, method), scores, argument) for each in (native, reference)
            )
            torch.testing.assert_close(found[0], expected[0], rtol=1e-5, atol=1e-6)
            if scores is not plain and "scores" not in options:  # Rounding counts for as much more as a log is steeper.
                found, expected = ((each[0], each[1] * scores.clamp(min=1e-6)) for each in (found, expected))
            assert_near(found[1], expected[1])
            assert_same(getattr(native, method)(scores, argument), found[0])
    awkward = awkward_scores(plain.size(1), kind=native._manifest.settings.scores)
    value, gradient = value_and_gradient(native.loss, awkward, "semantic")
    assert_near(value, reference.loss(awkward, "semantic"))
    assert gradient.isfinite().all()
    for rows in (slice(0), slice(1), 0):
        assert_near(*(value_and_gradient(each.nll, plain[rows], whole[rows]) for each in (native, reference)))
    cube, goal = (each.view(5, 15, -1).transpose(1, 2) for each in (plain, whole))
    assert_near(*(value_and_gradient(each.nll, cube, goal, 1) for each in (native, reference)))
    assert_near(*(value_and_gradient(each.loss, cube, "semantic", 1) for each in (native, reference)))


@pytest.mark.sample(2)
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_gradients_of_repairs_equal_torch(options):
    native, reference = pair(**options)
    forbid_fallback(native)
    plain = some_scores(native, 203)
    for scores in (plain, with_extremes(native, plain), plain[:0], plain[0], plain.t().contiguous().t()):
        found, expected = (value_and_gradient(each, scores) for each in (native, reference))
        assert_same(found[0], native(scores))
        assert_near(found, expected)


def test_rows_narrower_than_a_tile():
    native, reference = pair(text="1 :- 0", repair="optimal")
    forbid_fallback(native)
    scores = some_scores(native, 11)
    assert_near(*(value_and_gradient(each.nll, scores, scores.flip(0)) for each in (native, reference)))
    assert_near(*(value_and_gradient(each, scores) for each in (native, reference)))


def test_the_mean_is_accurate_and_the_same_for_any_number_of_threads():
    native, _ = pair(**OPTIONS["optimal"])
    few = some_scores(native, 100)
    scores = few.repeat(3001, 1)
    alone = value_and_gradient(native.loss, scores, "semantic")
    torch.testing.assert_close(alone[0], native.loss(few, "semantic"), rtol=2e-7, atol=0)
    torch.set_num_threads(3)
    try:
        assert_same(value_and_gradient(native.loss, scores, "semantic"), alone)
    finally:
        torch.set_num_threads(1)


@pytest.fixture(params=["semantic", "nll", "repair", "thresholds"])
def functions(request):
    """On the native back end and on torch, and scores for them."""
    shields = pair(text=RULES, threshold=0.3) if request.param == "thresholds" else pair(**OPTIONS["optimal"])
    scores = some_scores(shields[0], 9)
    goal = shields[1].decode(scores.flip(0))
    call = {
        "semantic": lambda shield, each: shield.loss(each, "semantic"),
        "nll": lambda shield, each: shield.nll(each, goal),
        "repair": lambda shield, each: shield(each),
        "thresholds": lambda shield, each: shield(each, goal, 2),
    }[request.param]
    shields = pickle.loads(pickle.dumps(shields))
    return [lambda each, shield=shield: call(shield, each) for shield in shields], scores


@pytest.mark.sample(1)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_other_kinds_of_derivative(functions):
    (native, reference), scores = functions

    def twice(function):
        leaf = scores.clone().requires_grad_()
        given = leaf * 1
        result = function(given).mul_(2)
        if function is native:
            given.zero_()
        (first,) = torch.autograd.grad(result.square().sum(), leaf, create_graph=True)
        return first, torch.autograd.grad(first.square().sum(), leaf)[0]

    def forward_mode(function):
        with torch.autograd.forward_ad.dual_level():
            return torch.autograd.forward_ad.unpack_dual(function(torch.autograd.forward_ad.make_dual(scores, scores)))

    assert_near(twice(native), twice(reference))
    assert_same(tuple(forward_mode(native)), tuple(forward_mode(reference)))
    assert_near(*(torch.autograd.functional.jacobian(each, scores, vectorize=True) for each in (native, reference)))
    assert_same(*(torch.func.grad(lambda x, each=each: each(x).sum())(scores) for each in (native, reference)))


def test_nan_and_errors_are_those_of_the_torch_code(functions):
    (native, reference), scores = functions
    for wrong in (scores + 1, scores[:, 1:], scores.long()):
        with pytest.raises(shieldc.ShieldError) as expected:
            reference(wrong)
        with pytest.raises(shieldc.ShieldError) as raised:
            native(wrong.requires_grad_(wrong.is_floating_point()))
        assert str(raised.value) == str(expected.value)
    scores[4, 3] = math.nan
    assert_same(*(value_and_gradient(each, scores)[1] for each in (native, reference)))
    assert value_and_gradient(native, scores)[0].isnan().any()


def test_torch_compile_takes_the_torch_code():
    require_torch("2.13")
    native, reference = pair(text="1 :- 0", repair="optimal")
    compiled = torch.compile(lambda x: native.loss(x, "semantic") + native(x), fullgraph=True, backend="eager")
    scores = some_scores(native, 5)
    expected = value_and_gradient(lambda x: reference.loss(x, "semantic") + reference(x), scores)
    assert_near(value_and_gradient(compiled, scores), expected)


def test_training_code_is_built_on_first_need_and_serves_other_rules(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIELDC_CACHE", str(tmp_path / "cache"))
    native = compile_ordered(**OPTIONS["optimal"], backend="native")
    native(some_scores(native, 1))
    assert len(list((tmp_path / "cache").iterdir())) == 1
    native.loss(some_scores(native, 1), "semantic")
    assert len(list((tmp_path / "cache").iterdir())) == 2
    other = random_shield(3, repair="optimal")
    assert (
        len({listed_source(repair_of(each._manifest).lower(), "semantic_loss").text for each in (native, other)}) == 1
    )


def test_the_sources_are_free_of_warnings_and_of_the_manifests_text(tmp_path):
    options = {"text": "zebra :- not okapi # giraffe", "labels": ["okapi", "zebra"], "detection_threshold": 0.3}
    plain, shifted, optimal = (
        repair_of(compile_ordered(**options, **more)._manifest).lower()
        for more in ({}, {"threshold": 0.6}, {"repair": "optimal"})
    )
    tasks = (shifted, "thresholds"), (optimal, "gradient"), (optimal, "nll")
    for source in (*map(tracing_source, (plain, shifted)), *(listed_source(*each).text for each in tasks)):
        assert not any(word in source.lower() for word in ("zebra", "okapi", "giraffe"))
        (tmp_path / "library.c").write_text(source)
        build("-Wall", "-Wextra", "-fsyntax-only", tmp_path / "library.c")
