"""What nearest repair says of itself: the comments on each stage, and its guarantees."""

from collections.abc import Iterator

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Nearest
from ...circuit.listing import legend, list_results, wrapped
from ...circuit.scale import Scale
from ...spelling import spell_label, spell_literals, spell_place, spell_softmax
from ..agreement import agreement
from ..optimal import diagram_comments, statement_comments
from ..repair import Comments


def stage_comments(manifest: Manifest, nearest: Nearest) -> Comments:
    program, labels = manifest.plan.correct, manifest.labels
    names = [spell_label(label, labels) for label in range(labels.count)]
    results = {
        slot: f"{bound}({names[label]})"
        for bound, slots in (("lowest", nearest.lowest), ("highest", nearest.highest))
        for label, slot in zip(program.columns, slots, strict=False)
        if slot >= labels.count
    }
    formulas = list_results(program, names, "1 - " if Scale(manifest.settings, []).total else "-", results)
    bounds = [
        *statement_comments(manifest),
        *["and that have one class of each softmax head. The scores pick the first of their largest:"]
        * bool(labels.softmax),
        *(
            line
            for head in labels.softmax
            for line in wrapped(f"    {spell_softmax(head, labels)}  [{spell_place(head.statement)}]", ", ", 8)
        ),
        "Through the two-literal clauses: the highest value that implies each label, and the lowest that it implies.",
        *legend(enumerate(names[label] for label in program.columns[: program.ruled])),
        *(line for slot, formula in formulas for line in wrapped(f"    [{slot}] {formula}", ", ", 8)),
    ]
    agreed = ["Each label takes the mean of its bounds."]
    if nearest.forced:
        agreed += wrapped(f"The facts force {spell_literals(nearest.forced, labels)}.", ", ", 4)
    if nearest.decide is None:
        return [bounds, agreed]
    decided = ", ".join(names[label] for label in nearest.decide.columns[: nearest.decide.ruled])
    return [
        bounds,
        agreed + wrapped(f"Then these are weighed, for a diagram to decide: {decided}.", ", ", 4),
        *diagram_comments(),
    ]


def guarantees(manifest: Manifest) -> Iterator[tuple[str, str]]:
    outside = ["a fixed label"] * bool(manifest.settings.fixed) + ["a softmax class"] * bool(manifest.labels.softmax)
    yield agreement(manifest.settings, scope=f" without {' or '.join(outside)}" * bool(outside))
    yield (
        "Nearest labelling",
        "Each score becomes the mean of its bounds under the two-literal clauses"
        f"{', measured from its threshold' * bool(manifest.settings.thresholds)}. The labels are the most probable "
        "valid labelling of those scores, and a score on the wrong side of its threshold moves just across it.",
    )
    if manifest.labels.softmax:
        yield (
            "Softmax heads",
            "If a head's top class is kept, the head comes back bit for bit. If not, the chosen class becomes "
            f"strictly the largest{', and the head is divided by its sum' * (manifest.settings.scores != 'logits')}.",
        )
    yield "Valid rows", "A valid row keeps its labels, though its scores may move to agree."
    yield (
        "G4, exact",
        "A score that no rule moves comes back bit for bit, unless it is on or next to the threshold. Shielding twice "
        "equals shielding once, within rounding. Rows do not affect each other, and the input is not modified.",
    )
    yield "Differentiable", "The output has a gradient almost everywhere, and a held score passes its gradient through."
