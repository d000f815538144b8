"""Nearest repair and the likelihood, by brute force. It shares no code with the compiler.

Clauses are as in reference.py, and a head is a list of columns.
"""

import itertools
import math
import random
from dataclasses import dataclass

import torch
from random_rules import random_rule_set
from reference import complement, mentioned, models, negate, normalise, obeys, threshold


@dataclass(frozen=True)
class Case:
    width: int
    clauses: list
    heads: list
    text: str

    @property
    def classes(self):
        return [column for head in self.heads for column in head]

    @property
    def valid(self):
        """Every valid labelling."""
        table = models(self.clauses, self.width)
        return table[self.has_one_class(table)]

    def has_one_class(self, labels):
        return torch.stack([labels[:, 0] | True, *(labels[:, head].sum(1) == 1 for head in self.heads)]).all(0)

    def labels_of(self, scores, kind):
        labels = scores > threshold(kind)
        for head in self.heads:
            labels[:, head] = torch.nn.functional.one_hot(scores[:, head].double().argmax(1), len(head)).bool()
        return labels

    def scores(self, rows, kind, seed):
        """Plain ones, in which each head's probabilities sum to 1."""
        logits = 2 * torch.randn(rows, self.width, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
        scores = logits.sigmoid()
        for head in self.heads:
            scores[:, head] = logits[:, head].softmax(1)
        return logits if kind == "logits" else scores


def random_case(seed, with_heads=False):
    """Every third has only two-literal clauses, facts and exclusive groups."""
    rng, rules = random.Random(seed), random_rule_set(seed)
    width, is_plain = rules.num_labels, seed % 3 == 2
    columns = rng.sample(range(width), width)
    heads = [sorted(head) for head in (columns[:3], columns[3:5] * (seed % 2)) if head and with_heads]
    case = Case(width, [], heads, "".join(f"softmax of {' '.join(map(str, head))}\n" for head in heads))
    written = [([clause[: 2 if is_plain else None]], None) for clause in rules.clauses]
    written += [_random_group(rng, width, is_plain) for _ in range(seed % 4)]
    for clauses, line in rng.sample(written, len(written)):
        text = case.text + (line or " or ".join(map(_spelled, clauses[0]))) + "\n"
        larger = Case(width, case.clauses + clauses, heads, text)
        case = larger if len(larger.valid) > 1 else case
    return case


def _spelled(literal):
    return f"{'' if literal[1] else 'not '}y_{literal[0]}"


def _random_group(rng, width, is_plain):
    members = [(label, rng.random() < 0.85) for label in rng.sample(range(width), rng.randint(2, width))]
    bound, count = ("at most", 1) if is_plain else (rng.choice(["at most", "at least", "exactly"]), rng.randint(0, 2))
    condition = [] if is_plain else [(rng.randrange(width), rng.random() < 0.7)] * rng.randint(0, 1)
    clauses = []
    if bound != "at least":
        clauses += itertools.combinations(map(negate, members), count + 1)
    if bound != "at most" and count:
        clauses += itertools.combinations(members, len(members) - count + 1)
    line = f"{bound} {count} of {', '.join(map(_spelled, members))}" + "".join(
        f" :- {_spelled(each)}" for each in condition
    )
    return [[*clause, *map(negate, condition)] for clause in clauses], line


def two_literal_clauses(case, fixed=()):
    """The literals that the facts force, and the two-literal clauses that are left."""
    clauses = [clause for clause in normalise(case.clauses) if {*case.classes, *fixed}.isdisjoint(mentioned([clause]))]
    forced = set()
    while units := {literal for clause in clauses if len(clause) == 1 for literal in clause}:
        forced |= units
        clauses = [clause - set(map(negate, units)) for clause in clauses if not clause & units]
    return forced, [tuple(clause) for clause in clauses if len(clause) == 2]


def agree(case, scores, kind, fixed=()):
    forced, pairs = two_literal_clauses(case, fixed)
    implied = {(label, sign): {(label, sign)} for label in range(case.width) for sign in (False, True)}
    for _, (first, second) in itertools.product(range(2 * case.width), pairs):
        implied[negate(first)] |= implied[second]
        implied[negate(second)] |= implied[first]

    def values(literals):
        return torch.stack(
            [scores[:, label] if sign else complement(scores[:, label], kind) for label, sign in literals]
        )

    columns = []
    for label in range(case.width):
        highest = values(each for each in implied if (label, True) in implied[each]).amax(0)
        mean = (highest / 2 + values(implied[label, True]).amin(0) / 2).nan_to_num(0, math.inf, -math.inf)
        if (label, True) in forced:
            mean = scores[:, label].clamp(min=30) if kind == "logits" else torch.ones_like(mean)
        if (label, False) in forced:
            mean = scores[:, label].clamp(max=-30) if kind == "logits" else torch.zeros_like(mean)
        columns.append(mean)
    return torch.stack(columns, 1)


def log_probabilities(case, scores, kind, labellings):
    """Rows x labellings, before any rule."""
    logits = (scores if kind == "logits" else scores.logit()).clamp(-30, 30)
    true, false = torch.nn.functional.logsigmoid(logits), torch.nn.functional.logsigmoid(-logits)
    for head in case.heads:
        weights = scores[:, head] if kind == "logits" else scores[:, head].clamp(min=1e-30).log()
        gaps = (weights - weights.amax(1, keepdim=True)).nan_to_num(0.0)  # Equal infinities tie.
        true[:, head], false[:, head] = gaps.clamp(min=-30).log_softmax(1), 0
    return true @ labellings.double().t() + false @ (~labellings).double().t()


def repair(case, scores, kind, fixed=()):
    """The corrected scores, in the limit of a small step, and their labels. Also each row's lead on the runner-up."""
    agreed, valid, fixed = agree(case, scores, kind, fixed), case.valid, list(fixed)
    keeps_fixed = (case.labels_of(scores, kind)[:, None, fixed] == valid[:, fixed]).all(2)
    chances = log_probabilities(case, agreed, kind, valid).where(keeps_fixed, -math.inf)
    best = torch.cat([chances, torch.full_like(chances, -math.inf)], 1).topk(2)
    labels = valid[best.indices[:, 0]]
    held = torch.where(labels, agreed.clamp(min=threshold(kind)), agreed.clamp(max=threshold(kind)))
    for head in case.heads:
        raised = torch.where(labels[:, head], scores[:, head].amax(1, keepdim=True), scores[:, head])
        held[:, head] = raised if kind == "logits" else raised / raised.sum(1, keepdim=True)
    return held, labels, best.values[:, 0] - best.values[:, 1]


def nll(case, scores, kind, goal):
    valid = case.valid
    chances = log_probabilities(case, scores, kind, valid).log_softmax(1)
    fits = (~(goal >= 0)[:, None] | ((goal > 0.5)[:, None] == valid)).all(2)
    return -chances.where(fits | ~fits.any(1, keepdim=True), -math.inf).logsumexp(1).mean()


def marginals(case, scores, kind):
    return log_probabilities(case, scores, kind, case.valid).softmax(1) @ case.valid.double()


def semantic_loss(case, scores, kind):
    return -log_probabilities(case, scores, kind, case.valid).logsumexp(1).mean()


def is_valid(case, labels):
    return obeys(case.clauses, labels) & case.has_one_class(labels)
