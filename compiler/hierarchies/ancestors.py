"""For --ancestors: an `output` line for each ancestor that the model has no column for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...runtime.stored.format_rules import format_label, format_name, in_quotes
from ...runtime.stored.rules import Labels
from ...runtime.text import printable
from ..frontend.names import folded
from ..frontend.parser import tokenize
from ..support.limits import MAX_FORMULA_DEPTH
from .graph import Hierarchy


def output_lines(
    hierarchy: Hierarchy, top_down: Sequence[str], columns: Mapping[str, list[int]], labels: Labels, is_head: bool
) -> Iterator[str]:
    """Children come first. A softmax class with others below it leaves those out, so it gets an output too."""
    texts, taken = hierarchy.descriptions, set(map(folded, labels.names))
    uses = Counter(texts.values())
    is_by_text = all(labels.name(own[0]) == texts.get(name) for name, own in columns.items())
    below, depths = defaultdict[str, list[str]](list), Counter[str]()
    for name in reversed(top_down):
        members = [*(format_label(column, labels) for column in columns.get(name, ())), *reversed(below[name])]
        if members and (name not in columns or (is_head and len(members) > 1)):
            text = texts.get(name, name)
            own = text if is_by_text and uses[text] == 1 else name
            while folded(own) in taken:
                own = f"any {own}"
            taken.add(folded(own))
            comment = f"  # {printable(text)}" if text not in own else ""
            yield f"output {_spelled(own)} = {' or '.join(members)}{comment}"
            members = [_spelled(own)]
        if members and depths[name] >= MAX_FORMULA_DEPTH:
            raise hierarchy.source.error(f"--ancestors takes up to {MAX_FORMULA_DEPTH} levels, and there are more")
        for parent in hierarchy.parents[name] if members else ():
            # A sigmoid label is raised to its children's scores, and so stands for them all.
            below[parent] += members[:1]
            depths[parent] = max(depths[parent], depths[name] + 1)


def _spelled(name: str) -> str:
    """Only a label may be named like an operator without quotes."""
    spelled = format_name(name)
    return in_quotes(name) if spelled.isalpha() and tokenize(spelled, 1, lambda _: False)[0].type != "NAME" else spelled
