"""The comments in nearest repair's generated code, and its guarantees in words."""

from collections.abc import Iterator, Sequence

from ....runtime.stored.format_rules import format_label, format_literals, format_place, format_softmax
from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Nearest, Program
from ...circuit.listing import legend, list_results, list_strata, wrapped
from ...circuit.scale import Scale
from ..consistent_scores import agreement
from ..optimal import diagram_comments, statement_comments
from ..ordered.describing import rule_comments
from ..repair import Comments
from .selection import selection_program

_LATER_STRATA = (
    ["At each choice, the second side's cost less the first's, and its negation. The positive one is picked."],
    ["Down the diagram, a part is positive if the choices lead to it. A label is true if it is chosen, or positive."],
)


def stage_comments(manifest: Manifest, nearest: Nearest, diagram_slots: Sequence[int]) -> Comments:
    program, labels = manifest.plan.correct, manifest.labels
    names = [format_label(label, labels) for label in range(labels.count)]
    results = {
        slot: f"{bound}({names[label]})"
        for bound, slots in (("lowest", nearest.lowest), ("highest", nearest.highest))
        for label, slot in zip(program.columns, slots, strict=False)
        if slot >= labels.count
    }
    (formulas,) = list_results(program, names, _negation(manifest), results)
    rules = [
        *statement_comments(manifest),
        *(
            ["and that have one class of each softmax head. The scores pick the first of their largest:"]
            if labels.softmax
            else []
        ),
        *(
            line
            for head in labels.softmax
            for line in wrapped(f"    {format_softmax(head, labels)}  [{format_place(head.statement)}]", ", ", 8)
        ),
    ]
    bounds = [
        "Through the two-literal clauses: the highest value that implies each label, and the lowest that it implies.",
        *legend(enumerate(names[label] for label in program.columns[: program.ruled])),
        *formulas,
    ]
    agreed = ["Each label takes the mean of its bounds."]
    for label, *slots in zip(program.columns, nearest.highest, nearest.lowest, strict=False):
        highest, lowest = (results.get(slot, names[label]) for slot in slots)
        agreed += wrapped(f"    {names[label]} = ({highest} + {lowest}) / 2", " + ", 8) if highest != lowest else []
    if nearest.forced:
        agreed += wrapped(f"The facts force {format_literals(nearest.forced, labels)}.", ", ", 4)
    stages = [list(_deriving(manifest, nearest.derive, names))] if nearest.derive else []
    stages += bounds, agreed
    if nearest.decide:
        decided = ", ".join(names[label] for label in nearest.decide.columns[: nearest.decide.ruled])
        agreed += wrapped(f"Then these get a weight, their scaled logit, for a diagram to decide: {decided}.", ", ", 4)
        stages += diagram_comments(manifest, selection_program(nearest.decide), diagram_slots, "chosen", _LATER_STRATA)
    return [rules + stages[0], *stages[1:]]


def _deriving(manifest: Manifest, program: Program, names: list[str]) -> Iterator[str]:
    """Each head's rules, and then its formula."""
    width, names = manifest.labels.count, names.copy()
    for function, labels in (
        ("allowed", set(manifest.labels.classes).difference(manifest.given)),
        ("given", manifest.given),
    ):
        for label in labels:
            names[label] = f"{function}({names[label]})"
    heads = {head.label: head for stratum in manifest.strata for head in stratum}
    if manifest.given:
        yield "given(x) is infinity where the fixed label x is true, and minus infinity where it is false."
    certain = f"{Scale(manifest.settings, []).certain:g}"
    for number, listing in enumerate(list_strata(program, [*names, certain], _negation(manifest))):
        if listing.formulas:
            yield f"Heads of stratum {number}:" if number else "Settled by the facts and the fixed labels:"
        for label, formula in sorted(listing.formulas.items()):
            yield from rule_comments(heads[label], manifest) if label in heads else ()
            yield from wrapped(f"    {formula}", ", ", 8)
        yield from (line for part in listing.parts for line in wrapped(part, ", ", 8))
        # They follow those of the bounds: the ruled labels, the constant, and then the partial results.
        first, skipped = manifest.plan.correct.slots, len(program.columns) - program.ruled - 1
        moved = {
            slot: program.ruled if slot == width < len(program.columns) else slot - skipped * (slot >= width)
            for slot in listing.slots
        }
        yield from legend((first + moved[slot], text) for slot, text in listing.slots.items()) if moved else ()


def _negation(manifest: Manifest) -> str:
    return "1 - " if Scale(manifest.settings, []).total else "-"


def guarantees(manifest: Manifest) -> Iterator[tuple[str, str]]:
    outside = (["a fixed label"] if manifest.settings.fixed else []) + (
        ["a softmax class"] if manifest.labels.softmax else []
    )
    yield agreement(manifest.settings, scope=f" without {' or '.join(outside)}" if outside else "")
    if manifest.strata:
        yield "Implications", "Each rule that is listed under a stratum raises its head to the least score of its body."
    if manifest.plan.with_goal is None:
        yield (
            "Competing labels",
            "A label that the facts or the fixed labels force is certain. Where rules make labels compete, each score "
            "becomes the mean of its bounds under the two-literal clauses"
            f"{', measured from its threshold' if manifest.settings.thresholds else ''}. The labels are the most "
            "probable valid labelling of those scores, and each score ends a margin away from its threshold.",
        )
    if manifest.labels.softmax:
        yield (
            "Softmax heads",
            "A class that is ruled out loses its probability. A head that has none, and keeps its top class, comes "
            f"back bit for bit. Otherwise the chosen class becomes the largest"
            f"{', and the head is divided by its sum' if manifest.settings.scores != 'logits' else ''}.",
        )
    yield "Valid rows", "A valid row keeps its labels, though its scores may move to agree."
    yield (
        "Exact",
        "A score that no rule moves comes back bit for bit, unless it is close to the threshold. Shielding twice "
        "keeps the labels. Rows do not affect each other, and the input is not modified.",
    )
    yield (
        "Differentiable",
        "The output has a gradient almost everywhere, and a score that is moved to its side keeps its own.",
    )
