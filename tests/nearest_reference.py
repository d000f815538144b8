"""Nearest repair and the likelihood, by brute force. It shares no code with the compiler.

Clauses are as in reference.py, and a head is a list of columns.
"""

import functools
import itertools
import math
import random
from dataclasses import dataclass

import networkx as nx
import torch
from random_rules import random_rule_set
from reference import complement, mentioned, models, negate, obeys, threshold


@dataclass(frozen=True)
class Case:
    width: int
    clauses: list
    heads: list
    text: str
    # The numbers of the clauses that come from groups.
    grouped: frozenset = frozenset()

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
    """Every third has only two-literal clauses, facts and exclusive groups. Every other is mostly implications."""
    rng, rules = random.Random(seed), random_rule_set(seed)
    width, is_plain = rules.num_labels, seed % 3 == 2
    columns = rng.sample(range(width), width)
    heads = [sorted(head) for head in (columns[:3], columns[3:5] * (seed % 2)) if head and with_heads]
    case = Case(width, [], heads, "".join(f"softmax of {' '.join(map(str, head))}\n" for head in heads))
    written = [([clause[: 2 if is_plain else None]], None) for clause in rules.clauses]
    if seed % 2:
        written = [
            ([_as_implication(clause, columns)], None) if rng.random() < 0.8 else ([clause], None)
            for (clause,), _ in written
        ]
    written += [_random_group(rng, width, is_plain) for _ in range(seed % 4)]
    for clauses, line in rng.sample(written, len(written)):
        text = case.text + (line or " or ".join(map(_spelled, clauses[0]))) + "\n"
        grouped = case.grouped.union(range(len(case.clauses), len(case.clauses) + len(clauses)) if line else ())
        larger = Case(width, case.clauses + clauses, heads, text, grouped)
        case = larger if len(larger.valid) > 1 else case
    return case


def _as_implication(clause, order):
    head = max((label for label, _ in clause), key=order.index)
    return [(label, label == head) for label, _ in clause]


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


def simplified(case, fixed=()):
    """The literals that the facts force, and each clause that is left with whether it comes from a group or a head."""
    clauses = [(frozenset(clause), number in case.grouped) for number, clause in enumerate(case.clauses)]
    for head in (head for head in case.heads if not {*head}.isdisjoint(mentioned(case.clauses))):
        pairs = itertools.combinations([(column, False) for column in head], 2)
        clauses += [(frozenset(clause), True) for clause in (*pairs, [(column, True) for column in head])]
    clauses, forced = [each for each in clauses if each[0].isdisjoint(map(negate, each[0]))], set()
    while units := {each for clause, _ in clauses if len(clause) == 1 for each in clause if each[0] not in fixed}:
        forced |= units
        clauses = [(clause - set(map(negate, units)), is_group) for clause, is_group in clauses if not clause & units]
    return forced, [each for each in clauses if each[1] or not any(other < each[0] for other, _ in clauses)]


def two_literal_clauses(case, fixed=()):
    outside = {*case.classes, *fixed}
    return [
        tuple(each)
        for each, _ in simplified(case, fixed)[1]
        if len(each) == 2 and outside.isdisjoint(mentioned([each]))
    ]


def forced_in_rows(case, labels, fixed):
    """For each literal, the rows in which the facts or the fixed labels force it."""
    facts, clauses = simplified(case, fixed)
    forced = {
        each: torch.full([len(labels)], each in facts) for each in itertools.product(range(case.width), (False, True))
    }
    for _, (clause, _) in itertools.product(range(2 * case.width), clauses):
        for literal in (each for each in clause if each[0] not in fixed):
            others = clause - {literal}
            if all(label in fixed for label, _ in others):
                forced[literal] |= torch.stack([labels[:, label] != sign for label, sign in others]).all(0)
            elif len(others) == 1:
                forced[literal] |= forced[negate(*others)]
    return forced


def implications(case, fixed=()):
    """Those on no cycle, as heads and bodies; and the labels of the other linked sets of rules."""
    clauses, rules = simplified(case, fixed)[1], {}
    for clause, is_group in clauses:
        heads = [label for label, sign in clause if sign and label not in fixed]
        if len(heads) == 1 and not is_group and {*case.classes}.difference(fixed).isdisjoint(mentioned([clause])):
            rules[clause] = heads[0], [negate(each) for each in clause if each[0] != heads[0]]
    graph = nx.DiGraph((label, head) for head, body in rules.values() for label, _ in body)
    rules = {
        clause: rule
        for clause, rule in rules.items()
        if not any(nx.has_path(graph, rule[0], each) for each, _ in rule[1])
    }
    links = nx.Graph()
    for clause, _ in clauses:
        nx.add_path(links, [label for label, _ in clause if label not in fixed])
    others = mentioned([clause for clause, is_group in clauses if is_group or clause not in rules])
    weighed = {label for linked in nx.connected_components(links) if not linked.isdisjoint(others) for label in linked}
    return list(rules.values()), weighed.union({*fixed}.intersection(mentioned(case.clauses))).difference(case.classes)


def derive(case, scores, kind, fixed=(), goal=None):
    """Settles, and then raises the heads."""
    labels, certain = case.labels_of(scores.detach(), kind), 30.0 if kind == "logits" else 1.0
    forced, rules = forced_in_rows(case, labels, fixed), implications(case, fixed)[0]

    @functools.cache
    def value(label):
        score = scores[:, label]
        if label in case.classes or label in fixed:
            return score
        for body in (body for head, body in rules if head == label and any(each not in fixed for each, _ in body)):
            given = [torch.where(labels[:, each] == sign, math.inf, -math.inf) for each, sign in body if each in fixed]
            values = torch.stack([value(each) for each, _ in body if each not in fixed], 1)
            if goal is not None:
                is_true = goal[:, [each for each, _ in body if each not in fixed]]
                values = torch.where(
                    goal[:, [label]], values.where(is_true, -math.inf), values.where(~is_true, math.inf)
                )
            least = functools.reduce(torch.minimum, given, values.amin(1))
            score = score.maximum(least.where(least < math.inf, certain))
        score = torch.where(forced[label, True], score.clamp(min=certain), score)
        return torch.where(forced[label, False], score.clamp(max=2 * threshold(kind) - certain), score)

    derived = torch.stack([value(label) for label in range(case.width)], 1)
    for head in case.heads:
        is_out = torch.stack([forced[column, False] for column in head], 1)
        if kind == "logits":
            below = scores[:, head].where(~is_out, -math.inf).amax(1, keepdim=True).detach() - 30
            derived[:, head] = torch.where(is_out, scores[:, head].minimum(below), scores[:, head])
        else:
            kept = scores[:, head].where(~is_out, 0)
            derived[:, head] = kept / kept.sum(1, keepdim=True).where(is_out.any(1, keepdim=True), 1)
    return derived


def agree(case, scores, kind, fixed=(), goal=None):
    scores, weighed = derive(case, scores, kind, fixed, goal), implications(case, fixed)[1]
    implied = {(label, sign): {(label, sign)} for label in range(case.width) for sign in (False, True)}
    for _, (first, second) in itertools.product(range(2 * case.width), two_literal_clauses(case, fixed)):
        implied[negate(first)] |= implied[second]
        implied[negate(second)] |= implied[first]

    def values(literals):
        return torch.stack(
            [scores[:, label] if sign else complement(scores[:, label], kind) for label, sign in literals]
        )

    def mean(label):
        highest = values(each for each in implied if (label, True) in implied[each]).amax(0)
        return (highest / 2 + values(implied[label, True]).amin(0) / 2).nan_to_num(0, math.inf, -math.inf)

    return torch.stack([mean(label) if label in weighed else scores[:, label] for label in range(case.width)], 1)


def log_probabilities(case, scores, kind, labellings):
    """Rows x labellings, before any rule."""
    logits = (scores if kind == "logits" else scores.logit()).clamp(-30, 30)
    true, false = torch.nn.functional.logsigmoid(logits), torch.nn.functional.logsigmoid(-logits)
    for head in case.heads:
        weights = scores[:, head] if kind == "logits" else scores[:, head].clamp(min=1e-30).log()
        gaps = (weights - weights.amax(1, keepdim=True)).nan_to_num(0.0)  # Equal infinities tie.
        true[:, head], false[:, head] = gaps.clamp(min=-30).log_softmax(1), 0
    return true @ labellings.double().t() + false @ (~labellings).double().t()


def repair(case, scores, kind, fixed=(), goal=None):
    """The corrected scores and their labels. Also each row's lead on the runner-up. A `goal` must obey the rules."""
    agreed, valid, fixed = agree(case, scores, kind, fixed, goal), case.valid, list(fixed)
    weighed = sorted(implications(case, fixed)[1])
    # Each labelling of the weighed labels once. The other labels are finished.
    others = sorted(set(range(case.width)).difference(weighed, case.classes))
    valid = valid.index_fill(1, torch.tensor(others, dtype=torch.int64), False).unique(dim=0)
    keeps_fixed = (case.labels_of(scores, kind)[:, None, weighed + case.classes] == valid[:, weighed + case.classes])[
        ..., [each in fixed for each in weighed + case.classes]
    ].all(2)
    chances = log_probabilities(case, agreed, kind, valid).where(keeps_fixed, -math.inf)
    best = torch.cat([chances, torch.full_like(chances, -math.inf)], 1).topk(2)
    labels, cut, margin = valid[best.indices[:, 0]], threshold(kind), 0.04 if kind == "logits" else 0.01
    held = torch.where(labels, agreed.clamp(min=cut + margin), agreed.clamp(max=cut - margin))
    held[:, others], labels[:, others] = agreed[:, others], agreed[:, others] > cut
    for head in case.heads:
        top, overtakes = agreed[:, head].amax(1, keepdim=True), labels[:, head] & ~case.labels_of(agreed, kind)[:, head]
        ahead = top + (top.abs() / 32).clamp(min=0.04) if kind == "logits" else top * (1 + 1 / 32)
        raised = torch.where(overtakes, ahead, agreed[:, head])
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
