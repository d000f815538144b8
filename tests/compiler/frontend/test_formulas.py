"""Formulas, definitions, names, statements over several lines, and what is said of a line that is not quite right."""

import itertools
import random
import re
import warnings

import pytest
import torch
from reference import holds
from support import ROOT

import shieldc
from shieldc.compiler.frontend.parser import parse_rule, tokenize
from shieldc.compiler.frontend.reader import read_rules
from shieldc.compiler.frontend.source import text_source

LABELS = "labels a b c d e\n"
TABLE = list(itertools.product([False, True], repeat=5))
SIGNS = {
    "not": ["not ", "NOT ", "!", "~", "¬"],
    "and": [" and ", " & ", "&&", " AND\n    "],
    "xor": [" xor "],
    "or": [" or ", "|", " or // why\n  "],
    "iff": [" <-> ", "<=>", " iff "],
}
IMPLICATIONS = [
    "{0} -> {1}",
    "{0}=>{1}",
    "{0} → {1}",
    "{0} implies {1}",
    "if {0} then {1}",
    "{1} if {0}",
    "{1} :- {0}",
    "{1} <- {0}",
]
LEVELS = {"iff": 0, "implies": 1, "or": 2, "xor": 3, "and": 4, "not": 5}
NUMBERS = ["0", "one", "Two", "3"]


def random_formula(rng, depth, least_level=0):
    """Its text, with few more parentheses than it needs, and its truth as a function of a row."""
    if not depth or rng.random() < 0.15:
        label = rng.randrange(5)
        return rng.choice(["abcde"[label], f'"{"abcde"[label]}"', f"y_{label}"]), lambda row: row[label]
    op = rng.choice([*LEVELS, "group"])
    if op == "group":
        return random_group(rng, depth)
    count = {"not": 1, "iff": 2, "implies": 2}.get(op, rng.randint(2, 3))
    texts, truths = zip(
        *(random_formula(rng, depth - 1, LEVELS[op] + (op != "not")) for _ in range(count)), strict=True
    )
    if op == "implies":
        text = rng.choice(IMPLICATIONS).format(*texts)
    else:
        text = rng.choice(SIGNS[op]) + texts[0] if op == "not" else rng.choice(SIGNS[op]).join(texts)
    meanings = {
        "not": lambda values: not values[0],
        "and": all,
        "or": any,
        "xor": lambda values: sum(values) % 2 == 1,
        "iff": lambda values: values[0] == values[1],
        "implies": lambda values: values[0] <= values[1],
    }
    is_enclosed = LEVELS[op] < least_level or rng.random() < 0.1
    return f"({text})" if is_enclosed else text, lambda row: meanings[op]([truth(row) for truth in truths])


def random_group(rng, depth):
    members = [
        ("abcde"[label], lambda row, label=label: row[label]) for label in rng.sample(range(5), rng.randint(1, 4))
    ]
    if depth > 1 and rng.random() < 0.3:
        text, truth = random_formula(rng, 1)
        members.append((f"(({text}) and e)", lambda row: truth(row) and row[4]))
    low, high = sorted(rng.choices(range(4), k=2))
    words, allowed = rng.choice(
        [
            (f"at least {NUMBERS[low]}", range(low, 9)),
            (f"at most {NUMBERS[high]}", range(high + 1)),
            (f"exactly {NUMBERS[low]}", [low]),
            (f"between {NUMBERS[low]} and {NUMBERS[high]}", range(low, high + 1)),
            ("none", [0]),
            ("any", range(1, 9)),
            ("all", [len(members)]),
        ]
    )
    return (
        f"{words} of ({', '.join(text for text, _ in members)})",
        lambda row: sum(truth(row) for _, truth in members) in allowed,
    )


def random_rule(rng):
    text, truth = random_formula(rng, 3)
    prefix = rng.choice(["", "", "always ", "r1: ", '"a rule": ', "never"])
    return (f"never ({text})", lambda row: not truth(row)) if prefix == "never" else (prefix + text, truth)


def read(text, warn=lambda warning: None, names=()):
    return read_rules(text_source("rules", text), names, None, warn)


def truth_of(text):
    statements = read(LABELS + text).statements
    return [all(holds(statement, row) for statement in statements) for row in TABLE]


def error_of(text, **options):
    with pytest.raises(shieldc.ShieldError) as raised:
        shieldc.compile(text=text, **options)
    return str(raised.value)


@pytest.mark.parametrize("seed", range(20))
def test_clauses_agree_with_a_truth_table(seed):
    rng = random.Random(seed)
    for text, truth in (random_rule(rng) for _ in range(40)):
        assert truth_of(text) == [truth(row) for row in TABLE], text


@pytest.mark.parametrize("seed", range(5))
def test_printing_then_parsing_is_the_identity(seed):
    def parsed(text):
        return parse_rule([each for line in text.split("\n") for each in tokenize(line, 1, "abcde".__contains__)]).tree

    rng = random.Random(seed)
    for text, _ in (random_rule(rng) for _ in range(40)):
        printed = str(parsed(text))
        assert str(parsed(printed)) == printed
        assert truth_of(printed) == truth_of(text) == truth_of(read(LABELS + text).statements[0].formula or text)


@pytest.mark.parametrize("seed", range(24))
def test_a_formula_is_one_column_of_satisfied_and_every_repair_obeys_it(seed):
    rng, rules = random.Random(seed), []
    while len(rules) < 3:
        rules.append(random_rule(rng))
        ambiguities = []
        read(LABELS + rules[-1][0], ambiguities.append)
        if ambiguities or not any(all(truth(row) for _, truth in rules) for row in TABLE):
            rules.pop()
    scores = torch.tensor(TABLE) * 0.5 + torch.rand(32, 5, generator=torch.Generator().manual_seed(seed)) * 0.4 + 0.05
    for repair in ("ordered", "optimal", "nearest"):
        shield = shieldc.compile(text=LABELS + "\n".join(text for text, _ in rules), repair=repair)
        assert shield.satisfied(scores).tolist() == [[truth(row) for _, truth in rules] for row in TABLE]
        assert all(truth(row) for row in shield.decode(scores).tolist() for _, truth in rules)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("never a :- b", "not a :- b"),
        ("never a if b", "not a :- b"),
        ("never a and b", ":- a, b"),
        ("never a", "not a"),
        ("always a :- b", "a :- b"),
        ("¬ a :- b", "not a :- b"),
        ("if a then never b and c", ":- a, b, c"),
        ("if a, b, then c", "c :- a, b"),
        ("if a\nthen if b then c", "c :- a, b"),
        ("a, b -> c", "c :- a, b"),
        ("a :- b and c", "a :- b, c"),
        ("a :- b, c or d", "a :- b, c\na :- d"),
        ("a or b :- c", "a or b or not c"),
        ("r: a :- b not c d..e.", "a :- b, not c, d, e"),
        ("r: a :-", "a"),
        ("r: :- a, b", ":- a, b"),
        ("define softmax = a or b\nc :- softmax", "c :- a\nc :- b"),
        ("r: :- a..c", ":- a, b, c"),
        (":- a :- b", "not (b -> a)"),
        ("a :- not\n  b c", "a :- not b, c"),
        ("a :-\n    b", "a :- b"),
        ("a :-  # why\n    # and how\n\tb,\n\tc", "a :- b, c"),
        ("a :-\n\n    b", "a\nb"),
        ("  a :-\n  b", "a\nb"),
        ("a :-\n    b :- c", "a\nb :- c"),
        ("a :- b and\nc", "a :- b, c"),
        ("a :- b\n  and c\n  # or\n  or d", "a :- b, c\na :- d"),
        ("a and b\n  -> c", "c :- a, b"),
        ("a\n  ∧ b", "a\nb"),
        ("a :- b\nand c :- d", "a :- b\nc :- d"),
        ("r:\n  a -> b\n  c -> d", "b :- a\nd :- c"),
        ("(a or\n\n b\n) -> c", "c :- a\nc :- b"),
        ("a:\n  b -> a", "a :- b"),
        ("exactly one of a b,\n  c :- d", "exactly 1 of a, b, c :- d"),
        ("none of a..c if d", "at most 0 of a, b, c :- d"),
        ("never at least two of a, b, c", "at most 1 of a, b, c"),
        ("define x = a or b\ndefine y = x and c\nd :- y\nnot x :- e", "d :- a, c\nd :- b, c\n:- a, e\n:- b, e"),
        ("define x = a or b\nat most 1 of x, c", ":- a, c\n:- b, c"),
        ("labels a, b, c, d, e\na :- b // why", "a :- b"),
    ],
)
def test_each_spelling_means_its_plain_rules(text, plain):
    assert truth_of(text) == truth_of(plain)


def test_a_body_stays_a_condition_and_a_group_stays_a_group():
    (statement,) = read(LABELS + "aml: if a and not b then exactly 2 of (c, d, e)  # why").statements
    assert (statement.literals, statement.condition, statement.bound, statement.count) == (
        (4, 6, 8),
        (0, 3),
        "exactly",
        2,
    )
    assert (statement.name, statement.formula) == ("aml", "if a and not b then exactly 2 of (c, d, e)")
    out = shieldc.compile(text="labels animal cat\ncat -> animal", order="as-written")(torch.tensor([0.2, 0.9]))
    assert out.tolist() == pytest.approx([0.9, 0.9])
    shieldc.compile(text="100 -> between 40 and 41 of (0..99)", repair="optimal")


def test_a_declaration_goes_on_after_a_comma():
    rules = read("labels a, b,\n  c,\n  d\nsoftmax s: x,\n  y, z\nordering d,\n c, b\nlabels e,\na")
    assert rules.labels.names == ("a", "b", "c", "d", "s:x", "s:y", "s:z", "e")
    assert (rules.ordering, [each.literals for each in rules.statements]) == ((3, 2, 1), [(0,)])
    for rule in ("never a", "if a then x"):
        assert read(f"labels a\nsoftmax s: x, y,\n{rule}").labels.names == ("a", "s:x", "s:y")
    assert error_of("labels a,\n  b, a").startswith("<text>:2:6: error")


WORDS = "and xor if then implies iff never always assume define include option softmax none any all between one".split()  # noqa: SIM905


@pytest.mark.parametrize("seed", range(30))
def test_labels_may_be_named_like_the_new_keywords(seed):
    rng = random.Random(seed)
    names, indent = rng.sample(WORDS, 5), " " * rng.choice([0, 4])
    forms = ["{0} :- {1} {2} {3}", "{0} :- {1}, not {2}.", "{0} or {1} or not {2}", "{0} :-", "{0}", ":- {0} {1}"]
    lines = [(rng.choice([*forms, "exactly 1 of {0} {1} {2} :- {3}"]), rng.sample(range(5), 4)) for _ in range(8)]

    def meaning(spelled, **options):
        text = "".join(f"{indent}{form.format(*(spelled[label] for label in labels))}\n" for form, labels in lines)
        return [(each.literals, each.condition, each.bound, each.formula) for each in read(text, **options).statements]

    assert meaning(names, names=tuple(names)) == meaning(range(5))
    (statement,) = read(f"labels {' '.join(names)}\n{names[0]} & {names[1]} -> {names[2]}").statements
    assert (statement.literals, statement.condition) == ((4,), (0, 2))


@pytest.mark.parametrize("tag", ["if", "and", "define", "include", "rule"])
def test_any_other_word_before_a_rule_is_still_a_tag(tag):
    with pytest.warns(shieldc.ShieldWarning, match="read as a tag"):
        shield = shieldc.compile(text=f"{tag} 1 :- 0")
    assert shield(torch.tensor([0.75, 0.25])).tolist() == [0.75, 0.75]


BUSINESS = 'labels fraud review vip new approve tier1 tier2 "high-risk" "new user"\n'


@pytest.mark.parametrize("word", ["no", "No", "nto", "nott", "nt", "fruad", "frauds", "Fraud", "reveiw"])
def test_a_word_that_was_meant_for_the_rule_is_no_tag(word):
    assert f"2:1: error: `{word}` would be read as a tag" in error_of(f"{BUSINESS}{word} approve :- vip")


@pytest.mark.parametrize(
    ("line", "words"),
    [("tier4 tier1 or tier2", "tier4:"), ("tier4 review :- vip", "tier4:")],
)
def test_a_tag_among_names_gets_a_warning_and_strict_makes_that_an_error(line, words):
    with pytest.warns(shieldc.ShieldWarning, match=words):
        shieldc.compile(text=BUSINESS + line)
    assert words in error_of(BUSINESS + line, strict=True)
    assert "(--strict)" in error_of(f"option strict\n{BUSINESS}{line}")
    with warnings.catch_warnings(action="error"):
        shieldc.compile(text=f"{BUSINESS}0.3 1 :- 0\nc7 5 or 6", strict=True)


@pytest.mark.parametrize(
    ("line", "readings"),
    [
        ("review, approve :- vip", ["(review and approve) :- vip", "(review or approve) :- vip"]),
        ("fraud -> review -> vip", ["fraud -> (review -> vip)", "(fraud -> review) -> vip"]),
        ("if fraud then review if new", ["fraud -> (review :- new)", "(fraud -> review) :- new"]),
        ("fraud <-> new <-> vip", ["(fraud <-> new) and (new <-> vip)", "(fraud <-> new) <-> vip"]),
        ("never fraud, vip", ["not (fraud and vip)", "not (fraud or vip)"]),
        ("review: fraud", ["review :- fraud", '"review": fraud']),
    ],
)
def test_an_ambiguous_line_shows_both_readings(line, readings):
    assert re.findall("`(.*?)`", error_of(BUSINESS + line).partition("is ambiguous; write")[2]) == readings
    for reading in readings:
        assert read(BUSINESS + reading).statements


@pytest.mark.parametrize(
    ("line", "column", "words"),
    [
        ("review : - fraud", 10, "`:-` or `->` for an implication"),
        ("fraud --> review", 7, "`:-` or `->` for an implication"),
        ("review :- -vip", 11, "write `not` to negate"),
        ("review :- fraud adn new", 17, "unknown label adn"),
        ("if fraud, review", 17, "expected `then`"),
        ("approve unless fraud or new", 9, "unknown label unless"),
        ("approve only if vip", 9, "found `only`"),
        ("fraud excludes approve", 7, "found `excludes`"),
        ("neither fraud nor new", 9, "expected an operator"),
        ("either vip or new", 1, "`either` cannot be a tag"),
        ("vip != new", 6, "write a label alone or after `not`"),
        ("vip = new", 5, "`<->` for an equivalence"),
        ("risky = fraud or new", 7, "`define NAME = ...`"),
        ("at most 1 vip, new", 11, "expected `of`"),
        ("no more than 1 of vip, new", 16, "expected an operator"),
        ("review :- at least 2 of fraud, new, vip", 25, "goes in parentheses"),
        ("at least 2 of fraud, new -> review", 26, "goes in parentheses"),
        ("high-risk and new user -> review", 5, "double quotes"),
        ("new user -> review", 5, "found `user`"),
        ("(vip new) -> review", 6, "expected an operator"),
        ("review :- vip (new)", 15, "expected an operator"),
        ("rule 7.1: fraud -> review", 6, "found `7.1`"),
        ("my rule: fraud -> review", 8, "in double quotes if it has spaces"),
        ("not both vip and new", 5, "unknown label both"),
        ("vip nand new", 5, "found `nand`"),
        ("either vip or new but not both", 19, "unknown label but"),
        ("at most one of vip, new and fraud", 25, "goes in parentheses"),
        ("exactly one of (vip, new, or fraud)", 27, "expected a label"),
        ("not any of vip, new", 12, "goes in parentheses"),
        ("fraud == 1 -> approve = false", 7, "write a label alone"),
        ("(fraud or new -> review", 1, "never closed"),
        ("if vip then approve else review", 21, "unknown label else"),
        ("% a comment", 1, "starts with `#`"),
    ],
)
def test_other_ways_to_write_a_rule_get_a_located_error(line, column, words):
    headline = error_of(BUSINESS + line).splitlines()[0]
    assert headline.startswith(f"<text>:2:{column}: error: ")
    assert words in headline


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("a :-\n    b\n    c", "3:1", "end this one with a comma"),
        ("if a then\n    b\n    c", "3:1", "end this one with a comma or an operator"),
        ("exactly one of\n    a\n    b", "3:1", "end this one with a comma or an operator"),
        ("never: a and b", "2:1", "drop the colon"),
        ("assume: a or b", "2:1", "drop the colon"),
        ("define and = a", "2:8", "found `and`"),
        ("labels: f, g", "2:7", "write `labels a, b, c`"),
        ("a -> b; c -> d", "2:7", "a line of its own"),
        ("define x = a and\n\nb :- x", "2:17", "expected a label"),
        ("a :- (b\n  c)", "3:3", "expected an operator"),
        ("a -> (b or\n  c\nd :- e", "2:6", "never closed"),
        ("a or\n\nb", "2:5", "expected a label before the end"),
        ("a ->\n   b and x", "3:10", "unknown label x"),
        ("a :- x\ndefine x = b", "2:6", "before its definition, at line 3"),
        ("define x = x or a", "2:12", "before its definition"),
        ("define a = b", "2:8", "a is a label"),
        ("define x = a\ndefine x = b", "3:8", "already defined, at line 2"),
        ("between 2 and 1 of a, b", "2:9", "run backwards"),
        ("a -> at most 1 of (b, c, b)", "2:26", "twice"),
        ("at most eleven of a, b", "2:9", "whole number"),
        ("a and not a", "2:1", "contradict"),
        ("assume a xor b", "2:1", "a is not fixed"),
    ],
)
def test_errors_point_at_the_cause(text, place, words):
    first, *others = re.findall(r"<text>:(\d+:\d+): error: (.*)", error_of(LABELS + text))
    assert (first[0], others) == (place, [])
    assert words in first[1] or words == "contradict"


@pytest.mark.parametrize(
    ("text", "words", "settled"),
    [
        ("a :- b\n  not c", "a statement of its own", "a :- b.\n  not c"),
        ("a\n  :- b", "a statement of its own", "a\n:- b"),
        ("a :-\nb", "a statement of its own", "a :- .\nb"),
    ],
)
def test_a_line_that_reads_otherwise_in_english_gets_a_warning(text, words, settled):
    found = []
    read(LABELS + text, found.append)
    read(LABELS + settled, found.append)
    assert [words in each.message for each in found] == [True]
    assert truth_of(text) == truth_of(settled)


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("never a -> b", ["a -> not b", "not (a -> b)"]),
        ("if a then b <-> c", ["(a -> b) <-> c", "a -> (b <-> c)"]),
        ("a :- b <-> c", ["(a :- b) <-> c", "a :- (b <-> c)"]),
        ("a <-> b :- c", ["a <-> (b :- c)", "(a <-> b) :- c"]),
        ("exactly one of (a, b or c)", ["exactly 1 of (a, b, c)", "exactly 1 of (a, (b or c))"]),
    ],
)
def test_a_line_with_two_readings_is_an_error_that_shows_how_to_write_each(text, readings):
    message = error_of(LABELS + text).splitlines()[0]
    assert message.startswith("<text>:2:")
    shown = re.findall("`(.*?)`", message.partition("; write ")[2])
    assert list(map(truth_of, shown)) == list(map(truth_of, readings))
    assert truth_of(shown[0]) != truth_of(shown[1])
    for reading in shown:
        with warnings.catch_warnings(action="error"):
            shieldc.compile(text=LABELS + reading)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0.3 a :- b", '`"0.3": ...`'),
        ("nevr a :- b", "write `never`, or `nevr:`"),
        ("assume a :- b", "drop `assume` to enforce the rule"),
        ("labels f, g and h\na", "`g and`"),
    ],
)
def test_a_word_that_would_be_ignored_or_split_is_an_error(text, words):
    assert words in error_of(LABELS + text)


def doubling(form):
    return (
        "define d0 = 0 or 1\n"
        + "".join(f"define d{at + 1} = {form.format(f'd{at}', 2 * at + 2, 2 * at + 3)}\n" for at in range(40))
        + "d40"
    )


@pytest.mark.sample(4)
@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("(" * 10_000 + "0" + ")" * 10_000, ""),
        ("(" * 10_000, "never closed"),
        ("(0 and " * 10_000 + "1" + ")" * 10_000, "nested past the limit"),
        ("not " * 10_000 + "0", "nested past the limit"),
        (" xor ".join(map(str, range(60))), "expanding this formula"),
        ("0 :- at least 30 of (1..60)", "expanding this formula"),
        (doubling("{0} and {0}"), ""),
        (doubling("{0} xor {0} xor {0}"), ""),
        (doubling("({1} -> {0}) and ({2} -> {0})"), "expanding this formula"),
        (doubling("({0} and {1}) or ({0} and {2})"), "expanding this formula"),
        ('0 -> "' + '\\"' * 200_000, "never closed"),
        ('option repair "' + '\\"' * 200_000, "repair"),
        ('include "a"' + " " * 400_000 + "x", "expected an operator"),
    ],
    ids=range(13),
)
def test_hostile_formulas_get_an_answer(text, refusal):
    if refusal:
        assert refusal in error_of(text)
    else:
        assert read(text).statements


@pytest.mark.parametrize("seed", range(4))
def test_any_soup_of_tokens_is_read_or_refused(seed):
    rng = random.Random(seed)
    tokens = [
        *WORDS,
        *[
            "a",
            "b",
            "c",
            "a",
            "b",
            "c",
            "(",
            "(",
            ")",
            ")",
            ",",
            ",",
            ":-",
            "->",
            "<->",
            ":",
            ".",
            "..",
            "=",
            "not",
            "or",
            "of",
            "1",
            "0.5",
            "\n",
            "\n",
            "!",
        ],
        "at most",
        "\n  ",
        '"',
    ]
    answers = set()
    for _ in range(600):
        try:
            answers.add(bool(read(LABELS + " ".join(rng.choices(tokens, k=rng.randint(1, 7)))).statements))
        except shieldc.ShieldError as error:
            answers.add(bool(re.match(r"rules:\d+:\d+: error: ", str(error))) and "refused")
    assert answers >= {True, "refused"}


@pytest.mark.parametrize("repair", ["ordered", "optimal", "nearest"])
def test_an_assumption_lets_rules_rest_on_fixed_labels(repair):
    text = LABELS + "option fixed a, b\nc :- a\nnot c :- b\n"
    assert "say so with `assume`" in error_of(text, repair=repair)
    assert "rules imply" in error_of(text + "assume a or b", repair=repair)
    for assumption in ("assume never a and b", "assume not a :- b", "one: assume at most one of a, b"):
        shield = shieldc.compile(text=text + assumption, repair=repair, strict=True)
        scores = torch.tensor(TABLE[:24]) * 0.5 + 0.25
        assert shield.satisfied(shield(scores)).tolist() == [[True, True]] * 24
        assert torch.equal(shield(scores)[:, :2], scores[:, :2])
    assert "contradict" in error_of(text + "assume a and b", repair=repair)


def test_the_manual_opens_with_a_file_that_compiles(tmp_path):
    manual = (ROOT / "docs" / "rules.md").read_text("utf-8")
    shield = shieldc.compile(text=re.search("```text\n(.*?)```", manual, re.DOTALL)[1], strict=True)
    scores = torch.rand(100, len(shield.labels))
    scores[:, shield.labels.index("vip")] = scores[:, shield.labels.index("new")] < 0.5  # As the file assumes.
    assert shield.satisfied(shield(scores)).all()


def test_a_label_named_include_includes_nothing():
    (statement,) = read('labels include a\n:- include "a"\n// include "a"').statements
    assert statement.condition == (0, 2)


def test_a_contradiction_counts_formulas_and_not_their_clauses():
    assert "these 2 rules contradict" in error_of(LABELS + "a xor b\na <-> b")
