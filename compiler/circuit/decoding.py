"""From scores to labels, and from labels to whether each rule holds: `decode`, `satisfied` and the assumptions."""

from collections.abc import Callable, Mapping, Sequence

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Statement, is_negated, label_of, written_rules
from .formulas import Value, apply, constant, number, pick, select
from .routines import Builder, Routine
from .scale import Scale
from .softmax import Heads


def labels_routine(manifest: Manifest) -> Routine:
    """Its results are 1 for each true label, 0 for a false one, and NaN for one that reads a NaN."""
    build = Builder.on_columns(manifest, range(manifest.labels.count))
    labels = add_labels(build, manifest, range(manifest.labels.count))
    return build.routine([labels[column] for column in range(manifest.labels.count)])


def satisfied_routine(manifest: Manifest, statements: Sequence[Statement], or_no_object: bool = False) -> Routine:
    """Its results are positive for each rule that holds. `or_no_object` is for a detection threshold."""
    build = Builder.on_columns(manifest, range(manifest.labels.count))
    holds = add_rules(build, manifest, statements)
    if or_no_object:

        def unless_empty(holds: Value, detection: Value) -> Value:
            """A row without an object obeys every rule."""
            return holds.at_least(1 - _label(Scale(manifest.settings, [0]).is_true, detection))

        holds = list(build.new(unless_empty, holds, [0]))
    return build.routine(holds)


def truths_routine(manifest: Manifest) -> Routine:
    """For the rule losses of a shield with softmax heads: each label's probability, and then its negation's."""
    classes, width = manifest.labels.classes, manifest.labels.count
    columns = [*sorted(set(range(width)).difference(classes)), *classes]
    sigmoid, rest = range(width - len(classes)), range(width - len(classes), width)
    build, scale = Builder.on_columns(manifest, columns), Scale(manifest.settings, columns[: len(sigmoid)])
    shares = Heads(build, manifest, rest).probabilities(rest, rest) if scale.is_logits else rest
    true = [*build.new(scale.truth, sigmoid), *shares]
    false = [*build.new(scale.falsity, sigmoid), *build.new(lambda share: 1 - share, shares)]
    by_column = sorted(range(width), key=columns.__getitem__)
    return build.routine([slots[slot] for slots in (true, false) for slot in by_column])


def columns_read(manifest: Manifest, statements: Sequence[Statement]) -> set[int]:
    """Those that the statements mention, and the other classes of their softmax heads."""
    columns = {label_of(literal) for each in statements for literal in each.literals + each.condition}
    return columns.union(*(head.classes for head in manifest.labels.softmax if not columns.isdisjoint(head.classes)))


def add_labels(build: Builder, manifest: Manifest, columns: Sequence[int]) -> Mapping[int, int]:
    """For each of the columns, which must include whole heads, a slot as in `labels_routine`."""
    slot_of, wanted = {column: slot for slot, column in enumerate(build.program.columns)}, set(columns)
    classes = [column for column in manifest.labels.classes if column in wanted]
    sigmoid = sorted(wanted.difference(classes))
    is_true = Scale(manifest.settings, sigmoid).is_true
    note = "Each label: 1 if true, 0 if false, or NaN."
    labels = [*build.new(lambda score: _label(is_true, score), [slot_of[each] for each in sigmoid], note=note)]
    if classes:
        heads = Heads(build, manifest, build.new(lambda score: score, [slot_of[each] for each in classes]), classes)
        nans = heads.shared("add", build.new(nan_or_zero, heads.slots))
        labels += build.new(lambda is_top, nan: is_top + nan, heads.is_top, nans)
    return dict(zip(sigmoid + classes, labels, strict=True))


def add_rules(build: Builder, manifest: Manifest, statements: Sequence[Statement]) -> list[int]:
    """For each rule as written, a slot that is 1 or more if it holds, and 0 or less if not. A NaN spreads to it."""
    true = add_labels(build, manifest, sorted(columns_read(manifest, statements)))
    false = dict(zip(true, build.new(lambda label: 1 - label, list(true.values())), strict=True))
    (zero,) = build.spare(1)
    build.fill(zero, number(0), "The count of an empty list.")

    def counts(lists: Sequence[Sequence[int]]) -> list[int]:
        """How many of each list's literals are true."""
        slots = [[(false if is_negated(x) else true)[label_of(x)] for x in each] or [zero] for each in lists]
        return build.reduce("add", slots)

    groups = [each for each in statements if each.bound]

    def group_holds(count: Value, escapes: Value) -> Value:
        """A group holds if the number of its true members is allowed, or if its condition is false."""
        too_few = constant("too_few", lambda _: (each.allowed.start - 1 for each in groups))
        too_many = constant("too_many", lambda _: (each.allowed.stop for each in groups))
        return (count - too_few).at_most(too_many - count).at_least(escapes)

    of_clauses = iter(counts([each.literals + each.escapes for each in statements if not each.bound]))
    members, escapes = counts([each.literals for each in groups]), counts([each.escapes for each in groups])
    of_groups = iter(build.new(group_holds, members, escapes))
    parts = [next(of_groups if each.bound else of_clauses) for each in statements]
    return build.reduce("min", [parts[rule.start : rule.stop] for rule in written_rules(statements)])


def _label(is_true: Callable[[Value], Value], score: Value) -> Value:
    nan = nan_or_zero(score).called("nan")
    return pick(is_true(score), nan + 1, nan)


def nan_or_zero(score: Value) -> Value:
    return select(apply("is_nan", score), score, number(0)).detach()
