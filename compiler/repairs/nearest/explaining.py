"""Explains nearest repair. The circuit says what each label's bounds were; this finds the rules that they came by."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ....runtime.changes import Cause, Change, Explanation
from ....runtime.stored.plan import Nearest
from ....runtime.stored.rules import Softmax, is_negated, label_of, literal_of
from ...circuit.scale import Scale
from ...spelling import counted
from ..explained_row import Row, quoted
from .implications import find_implications

# Many changes can share one long chain, so without this the work would grow quadratically.
_MOST_LINKS = 8


def explain_nearest(row: Row, nearest: Nearest) -> Explanation:
    """Flips come first, and then the scores that moved furthest."""
    report, changed, classes = _Report(row, nearest), set(row.changed), set(row.manifest.labels.classes)
    changes = [report.of_label(label) for label in row.changed if label not in classes]
    changes.sort(key=lambda each: (row.was_true[each.label] == row.is_true[each.label], -abs(each.new - each.old)))
    paragraphs = list(map(str, changes))
    for head in (head for head in row.manifest.labels.softmax if not changed.isdisjoint(head.classes)):
        chosen, *others = report.of_head(head, changed)
        changes += [chosen, *others]
        paragraphs.insert(0, str(chosen))
    flips = sum(was != now for was, now in zip(row.was_true, row.is_true, strict=True))
    broken = f"{counted(len(report.broken), 'rule')} broken" if report.broken else "no rule is broken"
    headline = f"{broken}; {counted(len(changes), 'score')} changed, and {counted(flips, 'label')} flipped."
    listed = ["\n  ".join(["broken:", *quoted(row.lines(report.broken))])] * bool(report.broken)
    text = "\n\n".join([headline + row.detection_note, *listed, *paragraphs])
    return Explanation(tuple(changes), text, row.lines(report.broken))


class _Report:
    def __init__(self, row: Row, nearest: Nearest) -> None:
        manifest, program = row.manifest, row.manifest.plan.correct
        self._row, self.broken = row, row.broken()
        self._implied = find_implications(manifest.statements, {*manifest.labels.classes, *manifest.settings.fixed})
        table, total = row.slots(1), Scale(manifest.settings, []).total
        values, negations = table.tolist(), (total - table).tolist()
        self._bounds = {
            label: (values[highest], values[slot], values[lowest])
            for slot, (label, highest, lowest) in enumerate(
                zip(program.columns, nearest.highest, nearest.lowest, strict=False)
            )
        }
        literals = {literal_of(label): values[slot] for slot, label in enumerate(self._bounds)}
        literals |= {literal_of(label, True): negations[slot] for slot, label in enumerate(self._bounds)}
        self._middle = total / 2
        self._reached = _reached(sorted(literals, key=literals.__getitem__, reverse=True), self._implied.exclusions)
        self._breaks: defaultdict[int, list[int]] = defaultdict(list)
        for origin in self.broken:
            for label in manifest.statements[origin].labels:
                self._breaks[label].append(origin)

    def of_label(self, label: int) -> Change:
        row, is_true = self._row, self._row.is_true[label]
        cause: Cause = "threshold"
        sources: list[int] = []
        if label in self._bounds:
            highest, own, lowest = self._bounds[label]
            moved = [
                literal_of(label, negated) for negated, bound in ((False, highest), (True, lowest)) if bound != own
            ]
            sources = [self._reached[literal][0] ^ is_negated(literal) for literal in moved]
            origins = [origin for literal in moved for origin in self._chain(literal)]
            terms = [
                f"{self._value(source)}, which {'it implies' if is_negated(literal) else 'implies it'}"
                for literal, source in zip(moved, sources, strict=True)
            ]
            reasons = [f"the mean of {' and '.join(['its own score', *terms][-2:])}"] * bool(moved)
            cause = "agreement" if moved else cause
            mean = highest / 2 + lowest / 2
            if (mean > self._middle) != is_true and (moved or row.was_true[label] != is_true):
                cause, origins = "flip", origins + self._breaks[label]
                why = "the tie goes that way" if mean == self._middle else "the most probable valid labelling has it so"
                reasons.append(f"held just on the {'true' if is_true else 'false'} side, since {why}")
        else:
            cause, origins = "fact", [self._implied.forced[literal_of(label, not is_true)]]
            reasons = [f"the facts force it to be {'true' if is_true else 'false'}"]
        reasons = reasons or ["moved off the threshold, where readers could disagree on the label"]
        lines, source = row.lines(origins), label_of(sources[0]) if sources else None
        text = "\n  ".join([row.title(label), *reasons, *quoted(lines)])
        return Change(label, row.old[label], row.new[label], cause, None, lines, source, text)

    def of_head(self, head: Softmax, changed: set[int]) -> Iterator[Change]:
        """The class that was chosen, and then the others that changed."""
        row = self._row
        top, chosen = (next(filter(true.__getitem__, head.classes)) for true in (row.was_true, row.is_true))
        others = [label for label in head.classes if label in changed and label != chosen]
        lines = row.lines(self._breaks[top] + self._breaks[chosen])
        reasons = [f"raised just above {self._value(literal_of(top))}, since the most probable valid labelling has it"]
        if others:
            why = "to make room" if row.manifest.settings.scores == "logits" else "so that the head sums to 1"
            reasons.append(f"{counted(len(others), 'other class', 'other classes')} scaled {why}")
        reasons += quoted(lines) or ["in no broken rule, but the other flips would break one without it"]
        text = "\n  ".join([row.title(chosen), *reasons])
        yield Change(chosen, row.old[chosen], row.new[chosen], "flip", None, lines, top, text)
        yield from (
            Change(each, row.old[each], row.new[each], "margin", None, (), None, row.title(each)) for each in others
        )

    def _value(self, literal: int) -> str:
        row, label = self._row, label_of(literal)
        negation = ("minus " if row.manifest.settings.scores == "logits" else "one minus ") * is_negated(literal)
        return f"{negation}the score of {row.name(label)} ({row.number(row.old[label])})"

    def _chain(self, literal: int) -> Iterator[int]:
        for _ in range(_MOST_LINKS):
            source, previous, origin = self._reached[literal]
            if source == literal:
                return
            yield origin
            literal = previous


def _reached(
    literals: Sequence[int], exclusions: Sequence[tuple[Sequence[int], int]]
) -> dict[int, tuple[int, int, int]]:
    """For each literal, the first of the `literals` that implies it, and the literal and statement of the last link."""
    lists_of: defaultdict[int, list[int]] = defaultdict(list)
    for number, (members, _) in enumerate(exclusions):
        for member in members:
            lists_of[member].append(number)
    # Two members of a list imply the negations of all, so it is read no more often.
    reads = [0] * len(exclusions)
    reached: dict[int, tuple[int, int, int]] = {}
    for source in (each for each in literals if each not in reached):
        reached[source], found = (source, source, 0), [source]
        for literal in found:
            for number in lists_of[literal]:
                members, origin = exclusions[number]
                reads[number] += 1
                for other in members if reads[number] <= 2 else ():
                    if other != literal and other ^ 1 not in reached:
                        reached[other ^ 1] = source, literal, origin
                        found.append(other ^ 1)
    return reached
