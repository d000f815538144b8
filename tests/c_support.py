"""What the tests of the `.c` target and of the native back end share."""

import os
import random
import shlex
import shutil

import pytest
import torch
from random_rules import awkward_scores, random_rule_set

import shieldc
from shieldc.compiler.targets.c import steps

CC = shlex.split(os.environ.get("CC") or "cc")
needs_compiler = pytest.mark.skipif(shutil.which(CC[0]) is None, reason=f"no C compiler: {CC[0]} is not on PATH")

# "each" stands for a threshold of its own for each label.
OPTIONS = {
    "default": {},
    "logits": {"scores": "logits"},
    "unchecked": {"range_check": False, "coherency": "pishield"},
    "thresholds": {"threshold": "each"},
    "logit-thresholds": {"threshold": "each", "scores": "logits"},
    "detection-label": {"detection_forced": True, "coherency": "none"},
    "detection": {"detection_threshold": 0.3},
    "logit-detection": {"detection_threshold": 0.3, "scores": "logits"},
    "detection-thresholds": {"detection_threshold": 0.6, "threshold": 0.3},
}


def use_style(monkeypatch, style):
    monkeypatch.setattr(steps, "MOST_INLINE_SIZE", {"inline": 10**9, "looped": 0}[style])


def random_shield(seed, parts=4, **options):
    """Several random rule sets side by side, so that one build covers them all."""
    lines, order = [], []
    for rules in map(random_rule_set, range(seed * parts, (seed + 1) * parts)):
        first = len(order)
        lines += [" or ".join(f"{'not ' * (not sign)}y_{first + y}" for y, sign in each) for each in rules.clauses]
        order += [first + label for label in rules.order]
    if options.get("threshold") == "each":
        rng = random.Random(seed)
        options["threshold"] = [rng.choice([0.3, 0.5, 0.7, 1e-6, rng.uniform(0.01, 0.99)]) for _ in order]
    return shieldc.compile(text="\n".join(lines), num_labels=len(order), order=order, **options)


def hard_scores(shield, seed=0):
    """Ties, extremes, and scores on and next to every threshold."""
    settings, width = shield._manifest.settings, shield._manifest.labels.count
    scores = awkward_scores(width, kind=settings.scores, seed=seed)
    cuts = torch.tensor(settings.thresholds or [settings.detection_threshold or 0.5] * width)
    cuts = cuts.double().logit().float() if settings.scores == "logits" else cuts
    generator = torch.Generator().manual_seed(seed)
    near = cuts.nextafter(cuts + torch.randint(-1, 2, scores.shape, generator=generator))
    mixed = torch.where(torch.rand(scores.shape, generator=generator) < 0.5, near, scores)
    beyond = [] if settings.range_check else [scores * 3 - 1]
    return torch.cat([scores, near, mixed, *beyond])


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
