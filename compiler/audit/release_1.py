"""Frozen: the torch code that the first release wrote for a manifest, to recognise its files by.

None of this code is ever run, only compared. It must give the same text for ever, so it shares nothing with
today's targets, and no fix belongs here.
"""

import hashlib
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby
from typing import Any

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import Program, Step
from ...runtime.stored.rules import Head, Statement
from ..spelling import counted, printable, spell_label, spell_lines, spell_rule, spell_statement
from ..targets.rendering import render

_OPS = ("min", "max", "not", "add", "sub")
_PAIRWISE = {"min": "minimum", "max": "maximum", "add": "add", "sub": "sub"}
_ROUNDS_TO_ONE_FROM = {"bfloat16": 1 - 2.0**-9 - 2.0**-25, "float16": 1 - 2.0**-12 - 2.0**-25}

_Context = dict[str, Any]


class Release1Source:
    """`script()` is what TorchScript compiled, and `module()` the commented source that went with it."""

    def __init__(self, manifest: Manifest) -> None:
        self.buffers: dict[str, list[Any]] = {}
        self.lists: dict[str, list[int]] = {}
        self._manifest = manifest
        settings, plan, width = manifest.settings, manifest.plan, manifest.labels.count
        logits, truth = settings.scores == "logits", self._truth(manifest.statements, width)
        self._context = {
            "settings": settings,
            "width": width,
            "depth": len(plan.correct.strata),
            "ops": _OPS,
            "optimal": self._optimal(plan.correct, width) if settings.repair == "optimal" else None,
            "logits": logits,
            "middle": 0.0 if logits else 0.5,
            "certain": 30.0 if logits else 1.0,
            "checks_range": settings.range_check and not logits,
            "thresholds": settings.thresholds and self._thresholds(settings.thresholds, plan.correct),
            "keys": {
                "tags": 2.0**20,
                "scale": 9 * 2.0**21,
                "lift": 2.0**32,
                "certain": 2**32 - 1 + (width + 1) / 2**20,
            },
            "correct": self._sweep(plan.correct, width),
            "with_goal": plan.with_goal and self._sweep(plan.with_goal, width),
            "truth": truth,
            "block_rows": _block_rows(plan.correct, 1 << 18),
            "key_rows": _block_rows(plan.with_goal or plan.correct, 1 << 17),
            "truth_rows": max(16, (1 << 20) // (truth["reads"] + width)),
        }

    def script(self) -> str:
        return self._methods(scripted=True, notes=[])

    def module(self) -> str:
        methods = self._methods(scripted=False, notes=_notes(self._manifest))
        return render("release_1/module.py.j2", header=_header(self._manifest), methods=methods, source=self)

    def _methods(self, **flavour: object) -> str:
        return render("release_1/methods.py.j2", **self._context, **flavour).rstrip() + "\n"

    def _table(self, kind: str, values: Iterable[int] | Iterable[Sequence[int]]) -> str:
        table = [each if isinstance(each, int) else list(each) for each in values]
        name = f"{kind}_{hashlib.sha256(str(table).encode()).hexdigest()[:8]}"
        while self.buffers.setdefault(name, table) != table:
            name += "_"
        return name

    def _list(self, kind: str, values: Iterable[int]) -> str:
        name = f"{kind}_{len(self.lists)}"
        self.lists[name] = list(values)
        return name

    def _sweep(self, program: Program, width: int) -> _Context:
        slot_of = {column: slot for slot, column in enumerate(program.columns)}
        floors = range(len(program.columns), len(program.columns) + len(program.floors))
        limits = (
            ("sub", program.floors, floors),
            ("add", program.ceilings, range(floors.stop, floors.stop + len(program.ceilings))),
        )
        is_long = sum(map(len, program.strata)) > 800
        return {
            "slots": program.slots,
            "loaded": len(program.columns),
            "ruled": program.ruled,
            "columns": self._table("columns", program.columns),
            "results": self._table("slots", (slot_of[label] for label in range(width))),
            "limits": [(op, self._table("columns", labels), slots) for op, labels, slots in limits if labels],
            "strata": [] if is_long else [self._stratum(steps) for steps in program.strata],
            "listing": is_long and self._listing(program.strata),
        }

    def _listing(self, strata: Sequence[Sequence[Step]]) -> _Context:
        steps: list[int] = []
        slots: list[int] = []
        for step in chain.from_iterable(strata):
            steps += [_OPS.index(step.op), step.out, step.size, len(step.args), len(slots)]
            slots += chain.from_iterable(step.args)
        ends = self._list("ends", accumulate(map(len, strata), initial=0))
        return {"ends": ends, "steps": self._list("steps", steps), "slots": self._table("slots", slots)}

    def _stratum(self, steps: Sequence[Step]) -> list[str]:
        def view(span: range) -> str:
            return f"table[{span.start}]" if len(span) == 1 else f"table[{span.start}:{span.stop}]"

        calls = [call for step in steps for call in self._calls(step)]
        uses = Counter(span for _, spans in calls for span in spans)
        shared = [span for span, count in uses.items() if count > 1]
        names = {span: f"slot_{span[0]}" if len(span) == 1 else f"slots_{span[0]}_to_{span[-1]}" for span in shared}
        lines = [f"{name} = {view(span)}" for span, name in names.items()]
        return lines + [text.format(*(names.get(span) or view(span) for span in spans)) for text, spans in calls]

    def _calls(self, step: Step) -> Iterator[tuple[str, list[range]]]:
        out = range(step.out, step.out + step.size)
        args = [arg[:1] if position and len(set(arg)) == 1 else arg for position, arg in enumerate(step.args)]
        spans = [span if tuple(span := range(arg[0], arg[0] + len(arg))) == arg else None for arg in args]

        def gather(slots: Iterable[int]) -> str:
            return f"table.index_select(0, self.{self._table('slots', slots)})"

        def read(position: int) -> tuple[str, list[range]]:
            return ("{}", [span]) if (span := spans[position]) else (gather(step.args[position]), [])

        if len(spans) > 3 or (len(spans) == 3 and (None in spans or spans[2] == out)):
            if step.size == 1:
                yield f"torch.a{step.op}({gather(chain.from_iterable(step.args))}, 0, out={{}})", [out]
            else:
                table = self._table("slots", step.args)
                yield f"torch.a{step.op}(torch.embedding(table, self.{table}), 0, out={{}})", [out]
            return
        left, used = read(0)
        if step.op == "not":
            yield f"torch.sub(total, {left}, out={{}})", [*used, out]
        for right, also_used in map(read, range(1, len(spans))):
            yield f"torch.{_PAIRWISE[step.op]}({left}, {right}, out={{}})", [*used, *also_used, out]
            left, used = "{}", [out]

    def _thresholds(self, thresholds: Sequence[float], program: Program) -> _Context:
        high, low = zip(*(divmod(int(threshold * 2**80), 2**40) for threshold in thresholds), strict=True)
        ruled = set(program.columns[: program.ruled])
        return {
            "radix": 2.0**40,
            "high": self._table("thresholds", high),
            "low": self._table("thresholds", low),
            "ruled": self._table("ruled", (int(label in ruled) for label in range(len(thresholds)))),
            "unusable": [dtype for dtype, limit in _ROUNDS_TO_ONE_FROM.items() if max(thresholds) >= limit],
        }

    def _optimal(self, program: Program, width: int) -> _Context:
        slot_of = {label: slot for slot, label in enumerate(program.columns[: program.ruled])}
        fixed = [label for label in self._manifest.settings.fixed if label in slot_of]
        pick_of = slot_of | {label: place for place, label in enumerate(fixed, program.ruled + width)}
        steps = list(chain.from_iterable(program.strata))
        sizes = [width, *[1] * len(program.constants), *(step.size for step in steps)]
        starts = list(accumulate(sizes, initial=0))
        replay: list[int] = []
        sources: list[int] = []
        places: list[int] = []
        for step in steps:
            read = [(bisect_right(starts, slot) - 1, slot) for slot in chain.from_iterable(step.args)]
            joined = sorted({result for result, _ in read})
            offsets = dict(zip(joined, accumulate((sizes[result] for result in joined), initial=0), strict=False))
            replay += [_OPS.index(step.op), step.size, len(step.args), len(places), len(sources)]
            sources += joined
            replay.append(len(sources))
            places += (offsets[result] + slot - starts[result] for result, slot in read)
        cost_step = bisect_right(starts, program.cost) - 1
        return {
            "limit": 30.0,
            "least_probability": 1 / (1 + math.exp(30.0)),
            "constants": program.constants,
            "picks": self._table("picks", (pick_of.get(label, program.ruled + label) for label in range(width))),
            "fixed": fixed,
            "fixed_cost": 2.0**30,
            "fixed_columns": fixed and self._table("columns", fixed),
            "is_fixed": fixed and self._table("fixed", (int(label in fixed) for label in range(width))),
            "steps": len(steps),
            "cost_steps": len(program.strata[0]),
            "cost_step": cost_step,
            "cost_place": program.cost - starts[cost_step],
            "replay": self._list("replay", replay),
            "sources": self._list("sources", sources),
            "places": self._table("places", places),
        }

    def _truth(self, statements: Sequence[Statement], width: int) -> _Context:
        def rows_of(literals: Iterable[int], flip: int = 0) -> list[int]:
            return [(literal >> 1) + width * ((literal ^ flip) & 1) for literal in literals]

        def padded(length: int, members: Iterable[list[int]]) -> str:
            return self._table(
                "literals", zip(*(each + [zero] * (length - len(each)) for each in members), strict=True)
            )

        zero, breakable = 2 * width, [number for number, each in enumerate(statements) if not each.is_tautology]
        counts: list[list[int]] = []
        clauses: list[list[int]] = []
        needed: list[int] = []
        bounds: list[tuple[int, int]] = []
        for statement in map(statements.__getitem__, breakable):
            claim, allowed, first = rows_of(statement.literals), statement.allowed, len(counts)
            if statement.bound:
                for flip, count in enumerate((allowed.start, len(claim) - allowed.stop + 1)):
                    if count > 0:
                        counts.append(rows_of(statement.literals, flip) + [zero] * (count > len(claim)))
                        needed.append(count)
                bounds.append((first, len(counts) - 1))
                claim = [zero + len(bounds)]
            clauses.append(list(dict.fromkeys(claim + rows_of(statement.escapes))))
        (count_groups, count_row), (clause_groups, clause_row) = _by_length(counts), _by_length(clauses)
        term_of = dict(zip(breakable, clause_row, strict=True))
        return {
            "statements": len(statements),
            "terms": len(breakable),
            "reads": sum(size * len(group) for size, group in [*count_groups.items(), *clause_groups.items()]),
            "counts": [
                (padded(size, (counts[i] for i in group)), self._table("needed", (needed[i] for i in group)))
                for size, group in count_groups.items()
            ],
            "bounds": bounds and self._table("bounds", ([count_row[pair[side]] for pair in bounds] for side in (0, 1))),
            "clauses": [padded(size, (clauses[i] for i in group)) for size, group in clause_groups.items()],
            "term_of_statement": self._table("terms", (term_of.get(i, len(breakable)) for i in range(len(statements)))),
        }


def _by_length(lists: Sequence[list[int]]) -> tuple[dict[int, list[int]], list[int]]:
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for number, members in enumerate(lists):
        groups[1 << max(len(members) - 1, 0).bit_length()].append(number)
    joined = list(chain.from_iterable(groups.values()))
    return groups, sorted(range(len(joined)), key=joined.__getitem__)


def _block_rows(program: Program, cached_values: int) -> int:
    reads = [step.size * len(step.args) for steps in program.strata for step in steps]
    amortising = (1 << 16) * len(reads) // (sum(reads) + 4 * program.slots)
    largest = (1 << 23) // (program.slots + max(reads, default=0))
    return (min(max(cached_values // program.slots, amortising, 128), max(largest, 16)) // 16 | 1) * 16


def _header(manifest: Manifest) -> list[tuple[str, str]]:
    settings, is_optimal = manifest.settings, manifest.settings.repair == "optimal"
    steps = list(chain.from_iterable(manifest.plan.correct.strata))
    circuit = f"a circuit of {counted(sum(step.size for step in steps), 'node')} in {counted(len(steps), 'step')}"
    strata = f"{counted(manifest.num_rules, 'compiled rule')} in {counted(len(manifest.strata), 'stratum', 'strata')}"
    low, high = min(settings.thresholds, default=0.5), max(settings.thresholds, default=0.5)
    detection = f"only rows whose column 0 exceeds {settings.detection_threshold} are corrected"
    if settings.detection_label:
        detection = "column 0 is a label that every rule depends on" + ", forced" * settings.detection_forced
    facts = {
        "rules": f"SHA-256 {manifest.sha256}",
        "size": f"{counted(manifest.labels.count, 'label')}, {counted(len(manifest.statements), 'statement')}; "
        + (circuit if is_optimal else strata),
        "scores": settings.scores,
        "order": (settings.order + f" (seed {settings.seed})" * settings.order.endswith("random")) * (not is_optimal),
        "coherency": settings.coherency * (not is_optimal),
        "threshold": str(low) if low == high else f"one for each label, from {low} to {high}",
        "fixed": ", ".join(spell_label(label, manifest.labels) for label in settings.fixed),
        "detection": detection * settings.has_detection_column,
        "range check": "off" * (not settings.range_check),
        "built with": ", ".join(f"{name} {version}" for name, version in manifest.versions.items()),
        "repair": "optimal" * is_optimal,
    }
    return [(name, printable(value)) for name, value in facts.items() if value]


def _notes(manifest: Manifest) -> list[list[str]]:
    program, labels, statements = manifest.plan.correct, manifest.labels, manifest.statements
    slot_of = {column: slot for slot, column in enumerate(program.columns)}

    def of_head(head: Head) -> Iterator[str]:
        pivot = f", rules split on {spell_label(head.pivot or 0, labels)}" * any(map(head.splits, head.rules))
        yield f"{spell_label(head.label, labels)} (slot {slot_of[head.label]}{pivot})"
        for (_, origins), run in groupby(head.rules, key=lambda rule: (rule.head, rule.origins)):
            rules, source = list(run), "from " * (len(origins) > 1) + spell_lines(origins, statements)
            yield from (f"    {spell_rule(rule, labels)}  [{source}]" for rule in rules[: 2 if len(rules) > 12 else 12])
            if len(rules) > 12:
                yield f"    and {len(rules) - 2:,} more, down to {spell_rule(rules[-1], labels)}  [{source}]"

    if manifest.settings.repair != "optimal":
        by_slot = (sorted(heads, key=lambda head: slot_of[head.label]) for heads in manifest.strata)
        return [[line for head in heads for line in of_head(head)] for heads in by_slot]
    return [
        [
            "Costs, up a diagram of the valid labellings: a literal costs its logit's size if it goes against it,",
            f"independent parts add, and a choice takes the cheaper side. Slot {program.cost} gets the least cost.",
            *(f"{spell_label(label, labels)} (slot {slot_of[label]})" for label in program.columns[: program.ruled]),
            "The valid labellings are those that obey:",
            *(f"    {spell_statement(each, labels)}  [{spell_lines([0], [each])}]" for each in statements),
        ],
        ["Choices: the cheaper side of each has no regret, and the other the difference. None is a tie."],
        ["Regrets, down the diagram. Last, each label gets the regret of its being false less that of its being true."],
    ]
