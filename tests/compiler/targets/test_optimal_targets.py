"""Optimal shields as C, on the native back end, as ONNX and as `.pt2`, against the torch code."""

import math
import random

import pytest
import reference
import torch
from c_support import NATIVE, Built, needs_compiler, use_style
from click.testing import CliRunner
from near_thresholds import cuts_of, hard_scores
from random_rules import plain_scores, random_hierarchy, random_rule_set
from support import data_file, exported_as, require_torch

import shieldc
from shieldc.compiler.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

C, KERNEL = (pytest.param(kind, marks=needs_compiler) for kind in ("c", "native"))
OPTIONS = {
    "probabilities": {},
    "logits": {"scores": "logits", "fixed": [1, 2]},
    "fixed": {"fixed": [1, 2], "range_check": False, "detection_threshold": 0.3},
    "thresholds": {"threshold": "each", "fixed": [1]},
    "logit-thresholds": {"threshold": "each", "scores": "logits", "detection_threshold": 0.3},
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIELDC_CACHE", str(tmp_path / "cache"))


def random_shield(seed, parts=3, **options):
    """Rule sets side by side, and their clauses. Label 0 is in no rule, and 1 and 2 can be fixed."""
    clauses, width = [[(1, False), (3, True)], [(2, True), (3, False), (4, False)]], 5
    for rules in [random_hierarchy(seed), *map(random_rule_set, range(seed * parts, (seed + 1) * parts))]:
        clauses += [[(width + label, sign) for label, sign in clause] for clause in rules.clauses]
        width += rules.num_labels
    if options.get("threshold") == "each":
        options["threshold"] = random.Random(seed).choices([0.3, 0.5, 0.7, 0.02], k=width)
    first = int("detection_threshold" in options)  # The object score goes before the labels.
    by_column = [[(first + label, sign) for label, sign in clause] for clause in clauses]
    text = "\n".join(" or ".join(f"{'not ' * (not sign)}y_{label}" for label, sign in each) for each in clauses)
    return shieldc.compile(text=text, num_labels=width, repair="optimal", **options), by_column


def as_kind(shield, kind, folder):
    if kind == "c":
        return Built(shield, folder, "-O1")
    if kind == "native":
        # The kernel alone, which returns None where the shield would turn to the torch code.
        kernel = shieldc.Shield(shield._manifest, "native")._kernel
        return lambda scores: kernel(scores, None, None)
    return exported_as(shield, kind, folder)


def check(shield, clauses, target):
    settings, width = shield._manifest.settings, shield._manifest.labels.count
    plain, hard = plain_scores(67, width, kind=settings.scores), hard_scores(shield)
    if settings.scores == "logits":
        error = {"rtol": torch.finfo().eps, "atol": 1e-12} if settings.thresholds else {"rtol": 0, "atol": 0}
        torch.testing.assert_close(target(hard), shield(hard), **error)
    torch.testing.assert_close(target(plain), shield(plain), rtol=1e-6, atol=1e-5)

    scores = torch.cat([plain, hard])
    out = target(scores)
    assert torch.equal(target(scores[3:16]), out[3:16])
    assert target(scores[:0]).shape == (0, width)
    free = sorted(set(range(width)) - set(reference.mentioned(clauses)))
    assert torch.equal(out[:, free].view(torch.int32), scores[:, free].view(torch.int32))
    assert torch.equal(out[:, list(settings.fixed)], shield(scores)[:, list(settings.fixed)])

    spoilt, places = plain.clone(), torch.arange(min(width, 60))
    spoilt[places, places] = math.nan
    result = target(spoilt)
    assert result[places, places].isnan().all()
    assert torch.equal(result[len(places) :], out[len(places) : len(plain)])

    if settings.detection_threshold:
        detected = scores[:, 0].double() > cuts_of(settings.detection_threshold, settings)
        assert torch.equal(out[~detected], scores[~detected])
        scores, out = scores[detected], out[detected]
    check_guarantees(settings, clauses, scores.double(), out.double())


def check_guarantees(settings, clauses, scores, out):
    cut = cuts_of(settings.thresholds or 0.5, settings)
    assert reference.obeys(clauses, out > cut).all()
    assert (out != cut)[:, reference.mentioned(clauses)].all()
    valid = reference.obeys(clauses, scores > cut)
    assert torch.equal(out[valid] > cut, scores[valid] > cut)
    if settings.thresholds:
        return
    for (a, a_positive), (b, b_positive) in (clause for clause in clauses if len(clause) == 2):
        if {a, b} & set(settings.fixed):
            continue
        if a_positive != b_positive:
            assert (out[:, a if a_positive else b] >= out[:, b if a_positive else a]).all()
        else:
            excess = out[:, a] + out[:, b] - 2 * cut
            assert ((excess if a_positive else -excess) >= -torch.finfo().eps).all()


@pytest.mark.sample(4)
@pytest.mark.parametrize(("seed", "name"), list(enumerate(OPTIONS)))
@pytest.mark.parametrize("kind", [C, KERNEL, "onnx"])
def test_random_rules(kind, seed, name, tmp_path, monkeypatch):
    use_style(monkeypatch, "inline" if kind == "c" else "looped")
    shield, clauses = random_shield(seed, **OPTIONS[name])
    check(shield, clauses, as_kind(shield, kind, tmp_path))


@pytest.mark.parametrize("kind", [C, KERNEL, "onnx"])
def test_scores_past_the_limit_still_decide(kind, tmp_path):
    for scores, rows in {
        "logits": [[45, 31, 0], [-3e38, -1e38, -math.inf], [1e9, 3e38, math.inf]],
        "probabilities": [[1e-15, 1e-20, 0], [0, 1e-30, 0], [0, 1e-20, 1e-15]],
    }.items():
        (tmp_path / scores).mkdir()
        shield = shieldc.compile(text="exactly 1 of 0, 1, 2", repair="optimal", scores=scores)
        assert as_kind(shield, kind, tmp_path / scores)(torch.tensor(rows)).argmax(1).tolist() == [0, 1, 2]


def test_pt2(tmp_path):
    shield, clauses = random_shield(1, parts=0, **OPTIONS["fixed"])
    check(shield, clauses, as_kind(shield, "pt2", tmp_path))


@pytest.mark.sample(1)
@pytest.mark.parametrize("kind", [C, KERNEL, "onnx"])
def test_road_r(kind, tmp_path):
    path = data_file("road-r/dimacs.txt")
    lines = (line.split() for line in path.read_text().splitlines() if line.strip() and line[0] not in "cp")
    clauses = [[(abs(int(word)) - 1, int(word) > 0) for word in words if word != "0"] for words in lines]
    shield = shieldc.compile(path, repair="optimal")
    check(shield, clauses, as_kind(shield, kind, tmp_path))


@needs_compiler
@pytest.mark.parametrize("flags", [["-O2", NATIVE], ["-O2", "-std=c99", "-DSHIELD_PORTABLE"]], ids=["best", "portable"])
def test_a_surer_score_never_comes_out_less_sure(flags, tmp_path):
    # With label 1 certain, the margin of label 0 is its own logit.
    shield = shieldc.compile(text="0 or 1", repair="optimal")
    built = Built(shield, tmp_path, *flags)
    # Neighbouring floats around each logit at which the exponential moves on to the next power of 2.
    seams = (torch.arange(-43, 15) * math.log(2)).sigmoid().view(torch.int32)
    near = (seams[:, None] + torch.arange(-200, 200, dtype=torch.int32)).flatten().view(torch.float32)
    scores = torch.stack([near, torch.ones_like(near)], 1)
    out = built(scores)
    assert (out[:, 0].diff() >= 0).all()
    torch.testing.assert_close(out, shield(scores), rtol=1e-5, atol=0)


@needs_compiler
def test_the_kernel_leaves_goals_and_strata_to_torch():
    native, plain = (shieldc.compile(text="0 :- 1", repair="optimal", backend=each) for each in ("native", "torch"))
    scores = plain_scores(5, 2)
    assert torch.equal(native(scores), native._kernel(scores, None, None))
    require_torch("2.13")
    assert torch.equal(torch.compile(native, backend="aot_eager", fullgraph=True)(scores), native(scores))
    for options in ({"goal": torch.ones(5, 2)}, {"strata": 0}, {"strata": 3}):
        with pytest.raises(ValueError, match="'semantic'"):
            native(scores, **options)
    with pytest.raises(ValueError, match=r"in \[0, 1\]"):
        native(scores + 1)
    scores.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(each(scores).sum(), scores)[0] for each in (native, plain)))


@pytest.mark.parametrize("suffix", ["c", "onnx"])
def test_converting_either_way_gives_the_bytes_of_compiling(suffix, tmp_path):
    shield = shieldc.compile(text="0 :- 1", repair="optimal")
    for source, target in (("py", suffix), (suffix, "py")):
        given, expected, found = (tmp_path / name for name in (f"a.{source}", f"b.{target}", f"c.{target}"))
        shield.save(given)
        shield.save(expected)
        result = CliRunner().invoke(main, ["convert", str(given), "-o", str(found)])
        assert result.exit_code == 0, result.output
        assert found.read_bytes() == expected.read_bytes()
