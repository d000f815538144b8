"""Seeded thresholds, and scores that lie on them or on a float next to them."""

import random

import torch
from random_rules import awkward_scores


def random_thresholds(seed, count):
    rng = random.Random(seed)
    choices = [0.3, 0.5, 0.25, 0.9, 0.01, 0.99, 1e-5, 1e-6, rng.uniform(0.05, 0.95)]
    return [rng.choice(choices)] * count if seed % 2 else rng.choices(choices, k=count)


def cuts_of(probabilities, settings):
    """Where a label turns on, for float32 scores."""
    rounded = torch.tensor(probabilities, dtype=torch.float32).double()
    return rounded.logit() if settings.scores == "logits" else rounded


def around(cuts, scores, seed):
    """The scores, then rows that lie on or next to the cuts, then mixtures of the two."""
    generator = torch.Generator().manual_seed(seed)
    near = torch.stack([cuts, cuts.nextafter(cuts + 1), cuts.nextafter(cuts - 1)])
    tied = near.gather(0, torch.randint(len(near), scores.shape, generator=generator))
    mixed = [torch.where(torch.rand(scores.shape, generator=generator) < 0.5, each, scores) for each in (*near, tied)]
    return torch.cat([scores, near, tied, *mixed])


def hard_scores(shield, seed=0):
    """Ties, extremes, and scores on and next to every threshold, that of detection included."""
    settings, width = shield._manifest.settings, shield._manifest.labels.count
    scores = awkward_scores(width, kind=settings.scores, seed=seed)
    cuts = cuts_of(settings.thresholds or [0.5] * width, settings).float()
    if settings.detection_threshold:
        cuts[0] = cuts_of(settings.detection_threshold, settings)
    beyond = [] if settings.range_check else [scores * 3 - 1]
    return torch.cat([around(cuts, scores, seed), *beyond])
