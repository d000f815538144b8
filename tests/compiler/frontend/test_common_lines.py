"""Common lines skip lark, and must come out as the grammar reads them."""

import random

from lark import Token

from shieldc.compiler.frontend import syntax

NAMES = ["0", "17", "n3", "y_4", "c7", "cat", "GO:01", "orange", "nothing", "größe", '"a or b"', '"#, :-"', '""', "or_"]
ODD = ["1e5", "1E", "0.5", ".", "..", ":", ":-", ",", "#", "//", '"', '"\\""', "\t", "\u2028", "\u200b", "→", "²", "-"]
KEYWORDS = [
    "not",
    "NOT",
    "or",
    "Or",
    "of",
    "at most",
    "exactly",
    "labels",
    "label\u017f",
    "ordering",
    "softmax",
    "option",
]


def random_line(rng):
    literals = [rng.choice(["", "", "not ", "Not  "]) + rng.choice(NAMES) for _ in range(rng.randint(1, 4))]
    joins = rng.choice([[" :- ", ", ", " "], [":-", " ", ","], [" or ", " OR ", " or  "]])
    parts = [rng.choice(["", " ", "0.0 ", "c7 "]), literals[0]]
    for join, literal in zip(joins, literals[1:], strict=False):
        parts += join, literal
    parts.append(rng.choice(["", ".", " ", ". # a :- b", "#"]))
    for _ in range(rng.randrange(3)):
        at = rng.randrange(len(parts))
        parts[at : at + rng.randrange(2)] = [rng.choice(ODD + KEYWORDS + NAMES) + rng.choice(["", " "])]
    return "".join(parts)


def in_full(value):
    if isinstance(value, Token):
        return value.type, value.value, value.start_pos, value.line, value.column
    return (type(value), *map(in_full, value)) if isinstance(value, tuple) else value


def test_the_short_cut_agrees_with_the_grammar():
    rng = random.Random(0)
    common = [found for _ in range(10_000) if (found := syntax._COMMON.fullmatch(random_line(rng)))]
    assert len(common) > 3000
    for found in common:
        assert in_full(syntax._common_claim(found)) == in_full(syntax._parser().parse(found.string, start="start"))
