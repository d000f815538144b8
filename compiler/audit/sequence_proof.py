"""Proves that the stored tables of moves allow exactly the sequences that obey the rules, and tests the scan."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import PREVIOUS, REMEMBERED, Statement, links_steps
from ...runtime.stored.sequences import Chain
from ..frontend.ir import RuleSet, columns_in
from .interpreter import Interpreter
from .numeric_tests import NumericTests, Shared, usable_dtypes
from .proofs import Claims
from .rule_checker import RuleChecker
from .source_rules import cite, with_heads
from .stored_script import StoredScript
from .windows import Window

_STEP_PREFIX = "_step_"
_SHAPE = 32, 7


def with_steps(claims: Claims) -> Claims:
    proved = (
        "The tables of moves allow exactly the sequences that obey the rules between steps, and every input has one."
    )
    tested = "Real sequences, with and without skipped steps, come back valid, and valid ones keep their labels."
    limit = "Not proved: that the scan over the steps follows its tables, and finds the most probable path."
    stepwise = [f"Before the scan, at each step: {claim[0].lower()}{claim[1:]}" for claim in claims.proved]
    return Claims([proved, *stepwise], [tested, *claims.tested], [limit, *claims.limits])


def stepwise_script(script: StoredScript) -> StoredScript:
    """With the methods for one step in place of those for a sequence."""
    own = {name.removeprefix(_STEP_PREFIX): each for name, each in script.methods.items() if _STEP_PREFIX in name}
    return replace(script, methods=script.methods | own)


def split_rules(rules: RuleSet, manifest: Manifest) -> tuple[RuleSet, RuleSet]:
    """Those that hold step by step, and those that are left to the scan."""
    decided, parts = set(manifest.decided_by_scan), (list[Statement](), list[Statement]())
    for each in rules.written:
        parts[links_steps(each) or not decided.isdisjoint(columns_in(each))].extend(each)
    return replace(rules, statements=tuple(parts[0])), replace(rules, statements=tuple(parts[1]))


def table_failures(chains: Sequence[Chain], manifest: Manifest, rules: RuleSet) -> Iterator[str]:
    decided, (stepwise, linked) = set(manifest.decided_by_scan), split_rules(rules, manifest)
    if sum(len(decided.intersection(chain.labels)) for chain in chains) > len(decided):
        yield "two of its tables of moves decide the same label"
        return
    window = Window(linked.labels, reach=3)
    heads = [head.statement for head in linked.labels.softmax]
    # A head that no table decides has one true class as it comes in.
    given = [*stepwise.statements, *linked.assumed, *(each for each in heads if each.labels.isdisjoint(decided))]
    for signal in window.everywhere(given):
        window.logic.require(signal)
    allowed, remembers = zip(*(_path(window, chain) for chain in chains), strict=True)
    asked = replace(linked, statements=tuple(with_heads(linked)))
    for parts in asked.written:
        broken = -window.logic.all_hold(parts, window.at[0])
        if example := window.example(broken, *(signal for each in allowed for signal in each.values())):
            yield f"the output can break {cite(asked, parts[0])}\nat {window.show(example)}"
    obeyed = window.everywhere(asked.statements)
    for each in allowed:
        if example := window.example(-each[0], *obeyed, *remembers):
            yield f"it enforces more than these rules, since it refuses {window.show(example)}"
    if not all(_has_every_input(window, chain, set(manifest.settings.fixed)) for chain in chains):
        yield "for some length, or some values of the fixed labels, no sequence obeys the rules"


def _has_every_input(window: Window, chain: Chain, fixed: set[int]) -> bool:
    """A search of the sets of states that a sequence can end in. The fixed labels may be any at each step."""
    logic, own, by_input = window.logic, fixed.intersection(chain.labels), defaultdict[frozenset[int], set[int]](set)
    for number, state in enumerate(chain.states):
        by_input[frozenset(own.intersection(state))].add(number)
    known = (logic.all_of(window.at[0][label] * (1 if label in each else -1) for label in own) for each in by_input)
    if logic.example(-logic.any_of(known)):
        return False
    waiting, seen = [frozenset(chain.first)], {frozenset(chain.first)}
    while waiting:
        for reached in map(waiting.pop().intersection, by_input.values()):
            if reached.isdisjoint(chain.last):
                return False
            is_open = [not reached.isdisjoint(each) for each in chain.sets]
            if (then := frozenset(state for state, at in enumerate(chain.after) if is_open[at])) not in seen:
                seen.add(then)
                waiting.append(then)
    return True


def _path(window: Window, chain: Chain) -> tuple[dict[int, int], int]:
    """For each inner step, that the chain allows it; and that the labels which remember the step before do so."""
    logic, states, remembers = window.logic, {}, list[int]()
    for step in window.inner:
        signals = {label: logic.variable() if label >= REMEMBERED else window.at[step][label] for label in chain.labels}
        for label in (label for label in chain.labels if label >= REMEMBERED):
            own, earlier = signals[label], window.at[step][label - REMEMBERED + PREVIOUS]
            remembers += logic.any_of([own, -earlier]), logic.any_of([-own, earlier])
        states[step] = [
            logic.all_of(signal if label in state else -signal for label, signal in signals.items())
            for state in map(set, chain.states)
        ]

    def among(step: int, numbers: Sequence[int]) -> int:
        return logic.any_of(states[step][number] for number in numbers)

    allowed = {}
    for step in window.inner:
        before = [among(step - 1, each) if step - 1 in states else logic.true for each in chain.sets]
        moves = logic.any_of(
            logic.all_of([state, before[at]]) for state, at in zip(states[step], chain.after, strict=True)
        )
        cases = [
            (-window.exists[step - 1], moves),
            (window.exists[step - 1], among(step, chain.first)),
            (window.exists[step + 1], among(step, chain.last)),
        ]
        allowed[step] = logic.any_of([-window.exists[step], logic.all_of(map(logic.any_of, cases))])
    return allowed, logic.all_of(remembers)


def scan_failures(script: StoredScript, manifest: Manifest, rules: RuleSet) -> Iterator[str]:
    # A row has a step's labels, then those before it, then those after it: each followed by whether it exists.
    width = rules.labels.count
    columns = {label: label // PREVIOUS * (width + 1) + min(label % PREVIOUS, width) for label in rules.mentioned}
    code, checker = Interpreter(script), RuleChecker([each.with_labels(columns) for each in rules.statements])
    mask = torch.rand(_SHAPE, generator=torch.Generator().manual_seed(0)) < torch.linspace(0, 2, _SHAPE[0])[:, None]
    for dtype in usable_dtypes(manifest.settings):
        tests = NumericTests(script, manifest, Shared(replace(rules, statements=())), dtype)
        scores = tests.scores(mask.numel()).view(*_SHAPE, -1)
        result = code.run("forward", scores.clone(), None, None, -1, mask)
        again = code.run("forward", result.clone(), None, None, -1, mask)
        for row, is_kept in enumerate(mask):
            if not is_kept.any():
                continue
            given, labels, relabelled = (tests.labels(each[row, is_kept]) for each in (scores, result, again))
            own = np.pad(np.pad(labels, ((0, 0), (0, 1)), constant_values=True), ((1, 1), (0, 0)))
            broken = np.flatnonzero(~checker.of(np.hstack([own[1:-1], own[:-2], own[2:]])).all(0))
            fixed = list(manifest.given)
            if len(broken):
                yield tests.failure(
                    f"the output breaks {cite(rules, rules.written[broken[0]][0])}", scores[row, is_kept]
                )
            elif (labels != relabelled).any() or (labels != given)[:, fixed].any():
                yield tests.failure(
                    "it changes a fixed label, or a sequence that obeys every rule", scores[row, is_kept]
                )
        if not torch.equal(result[~mask], scores[~mask]):
            yield "it changes a step that the mask skips"
