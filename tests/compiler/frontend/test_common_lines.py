"""Common lines skip lark, and must come out as the grammar reads them."""

import random

import shieldc
from shieldc.compiler.frontend import statements
from shieldc.compiler.frontend.reader import read_rules
from shieldc.compiler.frontend.source import text_source

NAMES = ["0", "17", "n3", "y_4", "c7", "cat", "GO:01", "orange", "nothing", "größe", '"a or b"', '"#, :-"', "or_", "if"]
LABELS = ("c7", "cat", "GO:01", "orange", "nothing", "größe", "a or b", "#, :-", "or_", "if", "or", "not")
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
    "and",
    "never",
    "if",
]


def random_line(rng):
    literals = [rng.choice(["", "", "not ", "Not  "]) + rng.choice(NAMES) for _ in range(rng.randint(1, 4))]
    joins = rng.choice(
        [
            [" :- ", ", ", " "],
            [":-", " ", ","],
            [" or ", " OR ", " or  "],
            [", "] * 3,
            [", ", "\t:-\t", " "],
            [" or ", " :- ", " "],
        ]
    )
    parts = [
        rng.choice(["", " ", "0.0 ", "c7 "]),
        rng.choice(["at most 1 of ", ":- "]) if joins[0] == ", " else "",
        literals[0],
    ]
    for join, literal in zip(joins, literals[1:], strict=False):
        parts += join, literal
    parts.append(rng.choice(["", ".", " ", ". # a :- b", "#"]))
    for _ in range(rng.randrange(3)):
        at = rng.randrange(len(parts))
        parts[at : at + rng.randrange(2)] = [rng.choice(ODD + KEYWORDS + NAMES) + rng.choice(["", " "])]
    return "".join(parts)


def outcome(line):
    warnings = []
    try:
        return read_rules(text_source("rules", line), LABELS, 20, warnings.append).statements, warnings
    except shieldc.ShieldError as error:
        return str(error)


def test_the_regular_expression_agrees_with_the_grammar(monkeypatch):
    rng = random.Random(0)
    lines = [line for _ in range(5000) if statements._COMMON_LINE.fullmatch(line := random_line(rng))]
    quick = list(map(outcome, lines))
    assert sum(not isinstance(each, str) for each in quick) > 1000
    monkeypatch.setattr(statements.StatementReader, "_common_line", lambda *arguments: None)
    assert quick == list(map(outcome, lines))
