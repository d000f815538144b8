"""Checks and completes rows of true labels in which some labels are unknown."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ..stored.format_rules import format_place, format_written
from ..stored.manifest import Manifest
from ..stored.rules import Statement, first_parts, rule_numbers
from ..text import printable
from .known_labels import KnownLabels

_BLOCK_ELEMENTS = 1 << 22


class _Inequalities(NamedTuple):
    """The rules in pseudo-Boolean form: the weights of an inequality's false literals add up to at most its `bound`."""

    # One entry for each inequality.
    statement: Tensor
    bound: Tensor
    # One entry for each literal of each inequality.
    inequality: Tensor
    literal: Tensor
    weight: Tensor


class BrokenRule(NamedTuple):
    place: str
    rule: str
    rows: int


class PartialLabels:
    def __init__(self, manifest: Manifest, device: torch.device) -> None:
        self._manifest = manifest
        self._device = device
        # Scores always have one top class in a head, but labels need not.
        self._statements = (*manifest.statements, *(head.statement for head in manifest.labels.softmax))
        self._written = first_parts(self._statements)
        # Under a detection threshold, column 0 is in no statement but switches them all on.
        self._has_detection = manifest.settings.detection_threshold is not None

    def broken(self, labels: KnownLabels) -> Tensor:
        """Whether the known labels alone break each rule: bool, of shape (rows, rules + softmax heads)."""
        blocks = []
        for false in self._false_literals(labels):
            violated = _any_by(self._inequalities.statement, self._slack(false) < 0, len(self._written))
            blocks.append(violated & false[1] if self._has_detection else violated)
        return torch.cat(blocks, 1).t()

    def most_broken(self, counts: Sequence[int]) -> list[BrokenRule]:
        """Lists the broken rules, most often broken first, from the column totals of `broken`."""
        worst = sorted((number for number, count in enumerate(counts) if count), key=lambda number: -counts[number])
        return [BrokenRule(format_place(self._written[each]), self._format_rule(each), counts[each]) for each in worst]

    def fill(self, labels: KnownLabels, repair: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Returns a goal that keeps the known labels, and whether each row of it is usable: valid, or wholly known.

        `repair` makes rows of labels valid. It cannot change an early label to suit a later one, so what
        the known labels force is filled in first.
        """
        known, true = labels.known, labels.values > 0.5
        forced = torch.cat([self._propagate(false)[1::2] for false in self._false_literals(labels)], 1)
        start = forced.t().contiguous().view(known.shape)
        if self._has_detection:
            start[..., 0].fill_(True)  # The model may detect an object where the labels have none.
        filled = repair(start)
        is_kept = (filled == true) | ~known
        is_usable = is_kept[..., int(self._has_detection) :].all(-1, keepdim=True) | known.all(-1, keepdim=True)
        return true.where(known, filled), is_usable

    def _format_rule(self, number: int) -> str:
        labels = self._manifest.labels
        head = number - len(self._written) + len(labels.softmax)
        if head < 0:
            return format_written(self._written[number], labels)
        return printable(f"softmax {labels.softmax[head].name}".strip()) + " has one true class"

    def _false_literals(self, labels: KnownLabels) -> Iterator[Tensor]:
        """Whether each literal is known to be false: bool, (literals, rows), in blocks that bound memory."""
        true = labels.values > 0.5
        false = torch.stack([labels.known & ~true, true], -1).reshape(-1, 2 * true.size(-1))
        rows = max(_BLOCK_ELEMENTS // max(len(self._inequalities.literal), 1), 1)
        return (block.t().contiguous() for block in torch.split(false, rows))

    def _slack(self, false: Tensor) -> Tensor:
        inequalities = self._inequalities
        lost = false.index_select(0, inequalities.literal) * inequalities.weight.unsqueeze(1)
        return inequalities.bound.unsqueeze(1).repeat(1, false.size(1)).index_add_(0, inequalities.inequality, -lost)

    def _propagate(self, false: Tensor) -> Tensor:
        """Unit propagation, for a set number of rounds: only on the CPU is it free to ask whether it is done."""
        inequalities = self._inequalities
        for _ in self._manifest.strata:
            is_needed = inequalities.weight.unsqueeze(1) > self._slack(false).index_select(0, inequalities.inequality)
            is_open = ~(false[::2] | false[1::2]).repeat_interleave(2, 0)
            found = _any_by(inequalities.literal ^ 1, is_needed, len(false)) & is_open
            if found.is_cpu and not found.any():
                break
            false = false | found
        return false

    @cached_property
    def _inequalities(self) -> _Inequalities:
        inequalities: list[tuple[int, int]] = []
        members: list[tuple[int, int, int]] = []
        for number, statement in zip(rule_numbers(self._statements), self._statements, strict=True):
            for literals, needed in _lower_bounds(statement):
                # One literal that makes the condition false is as good as all those needed.
                weighted = [(each, 1) for each in literals] + [(each, needed) for each in statement.escapes]
                members += [(len(inequalities), *pair) for pair in weighted]
                inequalities.append((number, sum(weight for _, weight in weighted) - needed))
        return _Inequalities(*self._columns(inequalities, 2), *self._columns(members, 3))

    def _columns(self, table: Sequence[tuple[int, ...]], width: int) -> Tensor:
        return torch.tensor(table, dtype=torch.int64).view(-1, width).t().contiguous().to(self._device)


def _lower_bounds(statement: Statement) -> list[tuple[Sequence[int], int]]:
    """Returns the statement without its condition as pairs (literals, k), of which at least k must be true."""
    literals, allowed = statement.literals, statement.allowed
    negations = [literal ^ 1 for literal in literals]
    bounds = [(literals, min(allowed.start, len(literals) + 1)), (negations, len(literals) + 1 - allowed.stop)]
    return [(members, needed) for members, needed in bounds if needed > 0]


def _any_by(groups: Tensor, flags: Tensor, count: int) -> Tensor:
    """For each of `count` groups, whether any of its rows of `flags` is true."""
    return flags.new_zeros([count, flags.size(1)], dtype=torch.float32).index_add_(0, groups, flags.float()) > 0
