"""Turns a program back into formulas over the labels' names, for the comments in generated code.

[17] = not [2]
[4] = min [4], [1], [17]        ->      bus = min(bus, vehicle, 1 - car)
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...runtime.stored.plan import Program
from .exclusions import cliques_in

# A longer partial result gets a name, or a large group's shared bounds would be spelled out again and again.
_LONGEST_INLINE = 90
_LINE_WIDTH = 106


@dataclass
class Listing:
    """Of one stratum: the formula of each label that it corrects, and what each slot that it touches holds."""

    formulas: dict[int, str] = field(default_factory=dict)
    slots: dict[int, str] = field(default_factory=dict)
    has_clique: bool = False
    # The maxima of a clique's earlier members, which have no slot in the plan.
    parts: list[str] = field(default_factory=list)


def list_strata(program: Program, names: Sequence[str], negation: str) -> Iterator[Listing]:
    """`names` are the columns', with that of the constant last. `negation` goes before a negated one."""
    held = dict(enumerate(names[column] for column in program.columns))
    limits = [
        f"{kind}({names[label]})"
        for kind, labels in (("floor", program.floors), ("ceiling", program.ceilings))
        for label in labels
    ]
    held.update(enumerate(limits, len(held)))
    parts = 0
    for steps in program.strata:
        listing = Listing()
        for step in steps:
            args = step.args[:1] if step.op == "exclude" else step.args
            operands = [[held[slot] for slot in dict.fromkeys(slots)] for slots in zip(*args, strict=True)]
            listing.slots = {slot: held[slot] for arg in args for slot in arg} | listing.slots
            listing.has_clique |= step.op == "exclude"
            starts = {step.out + clique.start for clique in cliques_in(step)} if step.op == "exclude" else set()
            earlier: list[str] = []
            for slot, texts in enumerate(operands, step.out):
                if step.op != "exclude":
                    text = _formula(step.op, texts, negation)
                else:
                    earlier = [] if slot in starts else [*earlier, held[slot - 1]]
                    if sum(map(len, earlier)) > _LONGEST_INLINE // 2:
                        parts += 1
                        listing.parts.append(f"<part {parts}> = {_formula('max', earlier, negation)}")
                        earlier = [f"<part {parts}>"]
                    text = _member(texts[0], earlier, negation)
                if slot < len(program.columns):
                    listing.formulas[program.columns[slot]] = f"{held[slot]} = {text}"
                elif len(text) > _LONGEST_INLINE:
                    parts += 1
                    held[slot], listing.slots[slot] = f"<part {parts}>", f"<part {parts}> = {text}"
                else:
                    held[slot] = listing.slots[slot] = text
        yield listing


def list_results(
    program: Program,
    names: Sequence[str],
    negation: str,
    results: Mapping[int, str],
    slot_of: Sequence[int] | None = None,
) -> Iterator[list[str]]:
    """For each stratum of a program that reads each slot as one value: a line with the formula of each slot.

    `results` names some of the slots, and `slot_of` says where they all are if the program runs inside another.
    """
    held = dict(enumerate([*(names[column] for column in program.columns), *names[len(program.columns) :]]))
    for steps in program.strata:
        lines = []
        for step in steps:
            for slot, operands in enumerate(zip(*step.args, strict=True), step.out):
                texts, place = [held[operand] for operand in operands], f"[{slot_of[slot] if slot_of else slot}]"
                text = _formula(step.op, list(dict.fromkeys(texts)) if step.op in ("min", "max") else texts, negation)
                held[slot] = results.get(slot, text if step.op == "not" else place)
                lines += wrapped(
                    f"    {place} {results[slot]} = {text}" if slot in results else f"    {place} {text}", ", ", 8
                )
        yield lines


def _formula(op: str, operands: Sequence[str], negation: str) -> str:
    if op in ("add", "sub"):
        return (" + " if op == "add" else " - ").join(operands)
    return negation + operands[0] if op == "not" else f"{op}({', '.join(operands)})"


def _member(operand: str, earlier: Sequence[str], negation: str) -> str:
    """Of a clique."""
    if not earlier:
        return operand
    own = operand[4:-1] if operand.startswith("min(") else operand
    return f"min({own}, {negation}{earlier[0] if len(earlier) == 1 else _formula('max', earlier, negation)})"


def legend(slots: Iterable[tuple[int, str]]) -> list[str]:
    return wrapped("slots  " + "   ".join(f"[{slot}] {text}" for slot, text in sorted(slots)), "   [", 7)


def wrapped(text: str, separator: str, indent: int) -> list[str]:
    """Broken only at the separator, whose spaces are then dropped, so that a name stays in one piece."""
    if len(text) <= _LINE_WIDTH:
        return [text]
    kept_before, _, kept_after = separator.partition(" ")
    first, *others = text.split(separator)
    lines = [first]
    for piece in others:
        if len(lines[-1]) + len(separator + piece) <= _LINE_WIDTH:
            lines[-1] += separator + piece
        else:
            lines[-1] += kept_before
            lines.append(" " * indent + kept_after.lstrip() + piece)
    return lines
