"""`previous` and `next`, which move a formula to a neighbouring step, and the `tags` line, which writes such rules."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from ...runtime.stored.format_rules import format_label, format_literals
from ...runtime.stored.rules import EXISTS, NEXT, PREVIOUS, Labels, Softmax, Statement, is_negated, label_of, literal_of
from .clauses import Node
from .names import BadLabel, Columns, short_names

# The letters of the tags that begin an entity, go on with it, end it, and are a whole one.
SCHEMES = {"BIO": "BI", "BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES", "IOB2": "BI", "IOBES": "BIES"}
_TAG = re.compile(r"([BIMESLU])|([BIMESLUbimeslu])[-_](.+)")


def shifted(whole: Node, shift: int) -> Node:
    """The formula at the step before or after, which is false where there is none."""

    @cache
    def moved(node: Node) -> Node:
        if node.op == "literal" and label_of(node.literal) >= PREVIOUS:
            raise BadLabel("`previous` and `next` do not nest")
        return replace(node, args=tuple(map(moved, node.args)), literal=node.literal + literal_of(shift))

    @cache
    def if_all_false(node: Node) -> bool:
        values = list(map(if_all_false, node.args))
        return {
            "literal": is_negated(node.literal),
            "not": not any(values),
            "and": all(values),
            "or": any(values),
            "xor": sum(values) % 2 == 1,
            "implies": values != [True, False],
            "count": sum(values) in node.allowed,
        }[node.op]

    exists = Node("literal", literal=literal_of(shift + EXISTS))
    return Node("and", (exists, moved(whole)), depth=whole.depth + 1) if if_all_false(whole) else moved(whole)


def tag_head(columns: Columns, heads: Sequence[Softmax], line: int, file: str) -> Softmax | None:
    """A new head of the tags, unless they are classes already."""
    names = short_names(columns.full_names, heads)
    tags = [label for label, name in enumerate(columns.full_names) if _TAG.fullmatch(names.get(label, name))]
    if not tags:
        raise BadLabel('no label is a tag such as "B-PER"; declare the labels, or give --labels')
    if free := set(tags).difference(*(head.classes for head in heads)):
        outside = [each for each in columns.all_named("O") if all(each not in head.classes for head in heads)]
        unplaced = len(columns.full_names) - sum(len(head.classes) for head in heads)
        if len(free) < len(tags) or len(outside) > 1 or unplaced > len(tags) + len(outside):
            raise BadLabel("cannot tell which labels the tagger chooses among; list them all in a `softmax` line")
        return Softmax("", line, tuple(sorted([*tags, *outside])), file)
    return None


def tag_rules(scheme: str, columns: Columns, heads: Sequence[Softmax], line: int, file: str) -> Iterator[Statement]:
    letters, labels = SCHEMES[scheme], Labels(len(columns.full_names), columns.full_names)
    names = dict(enumerate(labels.names)) | short_names(labels.names, heads)
    entities = defaultdict[tuple[Softmax, str], dict[str, int]](dict)
    for head, label in ((each, label) for each in heads for label in each.classes):
        if found := _TAG.fullmatch(names.get(label, "")):
            letter = (found[1] or found[2]).upper()
            if (first := entities[head, found[3]].setdefault(letter, label)) != label:
                raise BadLabel(f"{format_label(label, labels)} repeats the tag {format_label(first, labels)}")
    used = {letter: label for tags in entities.values() for letter, label in tags.items()}
    for letter in (each for each in used if each not in letters):
        advice = next((f"; write `tags {name}`" for name, own in SCHEMES.items() if used.keys() <= {*own}), "")
        raise BadLabel(f"{format_label(used[letter], labels)} is no tag of {scheme}{advice}")
    for tags in entities.values():
        begin, inside, end = (*letters, "")[:3]
        needs = [(inside + end, PREVIOUS, begin + inside), (begin + inside if end else "", NEXT, inside + end)]
        for own, shift, others in needs:
            for letter in (letter for letter in own if letter in tags):
                missing = begin if shift == PREVIOUS else end
                if missing not in tags:
                    problem = f"{format_label(tags[letter], labels)} could never be true: it has no {missing} tag"
                    raise BadLabel(problem + "; if I may begin an entity, as in IOB1, leave out `tags`" * (not end))
                claim = tuple(literal_of(tags[each] + shift) for each in others if each in tags)
                text = f"{format_label(tags[letter], labels)} -> {format_literals(claim, labels, ' or ')}"
                yield Statement(line, 1, claim, (literal_of(tags[letter]),), file=file, formula=text)
