"""A rule as it was written, downstream of the parser: one statement, with its name, file and line in every report."""

import hashlib
import json
import random
import re
import zipfile
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from support import as_target, require_torchscript

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.driver.print_after import print_pass
from shieldc.compiler.frontend.reader import read_rules
from shieldc.compiler.frontend.source import text_source
from shieldc.runtime.stored.archive import Artefact

COMMON = "# shared\n\nreview :- fraud  # why\n"
RULES = """labels fraud sanctioned vip new decline review
include "common.txt"
aml: if sanctioned then
    decline and review
vip xor new
"""
AML = "if sanctioned then decline and review"
BREAKS_ALL = [0.9, 0.8, 0.7, 0.6, 0.2, 0.1]
ASSUMING = """labels a b c x y
option fixed a,b,c
one: assume exactly one of (a, b, c)
a -> x and y
b -> not x
"""
REPAIRS = pytest.mark.parametrize("repair", ["ordered", "optimal", "nearest"])


@pytest.fixture(autouse=True)
def _in_a_folder_of_rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"common.txt": COMMON, "rules.txt": RULES, "assuming.txt": ASSUMING}.items():
        Path(name).write_text(text)


def run(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def written(text, name="other.txt"):
    Path(name).write_text(text)
    return name


def saved(rules="rules.txt", **options):
    require_torchscript()
    shieldc.compile(rules, **options).save("shield.pt")
    return "shield.pt"


@pytest.mark.parametrize("tnorm", ["godel", "product", "lukasiewicz"])
def test_a_formula_is_one_term_as_true_as_its_least_true_part(tnorm, target, tmp_path):
    rules = [["b :- a", "c :- a", "at most 1 of b, d, e :- a"], ["d or e"], ["a or e", "not a or not e"]]
    text = "labels a b c d e\na -> b and c and at most 1 of (b, d, e)\na -> a\nd or e\na xor e"
    shield = as_target(shieldc.compile(text=text), target, tmp_path)
    parts = [[shieldc.compile(text=f"labels a b c d e\n{part}") for part in rule] for rule in rules]
    for row in torch.rand(8, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_():
        expected = sum(max(part.loss(row, tnorm) for part in rule) for rule in parts) / 3
        found = shield.loss(row, tnorm)
        torch.testing.assert_close(found, expected)
        if tnorm == "product":  # The others have ties between parts.
            torch.testing.assert_close(*(torch.autograd.grad(each, row) for each in (found, expected)))
        first, *others = (all(part.satisfied(row) for part in rule) for rule in parts)
        assert shield.satisfied(row).tolist() == [first, True, *others]


def test_a_shield_lists_its_rules_and_labels(target, tmp_path):
    shield = as_target(shieldc.compile("rules.txt"), target, tmp_path)
    assert shield.rules == ["review :- fraud", "aml", "vip xor new"]
    assert shield.labels == ["fraud", "sanctioned", "vip", "new", "decline", "review"]
    with pytest.warns(shieldc.ShieldWarning, match="no rules"):
        empty = as_target(shieldc.compile(text="", num_labels=2), target, tmp_path)
    assert (empty.rules, empty.labels) == ([], ["y_0", "y_1"])


@pytest.mark.parametrize("name", ['"""\'); x = 1 / 0 #', "a\nb\\", "{0} {{ x }} inf */ ??/", "\x00\u202e\U000e0001é"])
def test_a_name_stays_text(name, target, tmp_path):
    shield = shieldc.compile(text=f"labels {json.dumps(name)} b c\n{json.dumps(name)}: y_0 -> b and c")
    loaded = as_target(shield, target, tmp_path)
    assert (loaded.rules, loaded.labels) == ([name], [name, "b", "c"])
    assert loaded.decode(torch.tensor([0.9, 0.1, 0.1])).all()


def test_no_name_reaches_the_code_of_a_refusal():
    rng = random.Random(0)
    edges = [(rng.randrange(child), child) for child in range(1, 150) for _ in range(3)]
    text = "\n".join(f'"{{\\" secret": {child} -> {parent}' for parent, child in edges)
    shield = shieldc.compile(text=text, repair="nearest", max_rules=1000)
    with pytest.raises(shieldc.ShieldError, match=r"labels linked to line \d+; train"):
        shield.marginals(torch.rand(150))


def test_verify_notices_a_renamed_rule():
    members = Artefact(saved()).members
    with zipfile.ZipFile("shield.pt", "w") as archive:
        for member, content in members.items():
            archive.writestr(f"shield/{member}", content.replace(b"aml", b"kyc") if member == "data.pkl" else content)
    assert "its member data.pkl is not what" in run("verify", "shield.pt", status=1)


def test_an_error_cites_a_formula_once_and_by_name():
    with pytest.raises(shieldc.ShieldError) as raised:
        shieldc.compile(text='labels a b c\nboth: a and b and c\n"not all": never a and b and c')
    assert re.findall(r":(\d):\d+: (\w+): (both|\"not all\"): ", str(raised.value)) == [
        ("2", "error", "both"),
        ("3", "note", '"not all"'),
    ]


def test_a_formula_is_redundant_only_if_all_of_it_is():
    text = "labels a b c d\nr: b :- a\na -> b and c\ncopy: a -> c and b\na and d -> b and c\nd -> d and (d or a)\n"
    assert re.findall(r":(\d):\d+: warning: (.*)", run("check", written(text))) == [
        ("6", "this rule is always true, so it changes nothing"),
        ("4", "copy: this rule is a duplicate of r, line 2; line 3"),
        ("5", "this rule is subsumed by r, line 2; line 3"),
    ]


@REPAIRS
def test_reports_count_and_cite_rules_as_written(repair):
    shield = saved(repair=repair)
    written("\n".join([",".join(map(str, BREAKS_ALL))] * 2), "scores.csv")
    summary = run("apply", shield, "scores.csv", "-o", "out.csv")
    assert summary.splitlines()[1:] == [
        "most broken, of 3 broken rules:",
        "  2 rows, common.txt line 3: review :- fraud",
        f"  2 rows, aml, line 3: {AML}",
        "  2 rows, line 5: vip xor new",
    ]
    explanation = shieldc.load(shield).explain(torch.tensor(BREAKS_ALL))
    assert f"aml, line 3: {AML}\n" in str(explanation)
    assert "line 5: vip xor new" in str(explanation)
    if repair != "ordered":
        assert "3 rules broken" in str(explanation)
        assert "common.txt line 3: review :- fraud  # why" in str(explanation)
        assert explanation.broken == ((3, AML), (5, "vip xor new"), (3, "review :- fraud  # why"))
    assert "the 3 statements" in run("verify", shield, "rules.txt")
    for suffix in (".py", ".c"):
        run("convert", shield, "-o", f"shield{suffix}")
        code = Path(f"shield{suffix}").read_text()
        assert all(each in code for each in ("[aml, line 3", "[common.txt line 3", "6 labels, 3 statements"))


def test_true_labels_that_break_a_formula_count_once():
    scores, truth = torch.tensor([BREAKS_ALL] * 2), torch.tensor([[0, 1, 1, 0, 0, 0], [0, 1, 1, -1, 0, -1]])
    report = json.dumps(shieldc.evaluate_scores("rules.txt", scores, truth))
    assert json.dumps([{"place": "aml, line 3", "rule": AML, "rows": 2}]) in report


def test_inspect_shows_formulas_and_included_files():
    shield, digest = saved(), hashlib.sha256(COMMON.encode()).hexdigest()
    assert f"common.txt, SHA-256 {digest}" in run("inspect", shield)
    clauses = ["decline :- sanctioned", "review :- sanctioned"]
    assert "\n    ".join([f"  {AML}  # aml, line 3", *clauses]) in run("inspect", shield, "--strata")
    view = json.loads(run("inspect", shield, "--json"))
    assert view["statements"][:2] == [
        {"rule": "review :- fraud", "line": 3, "tag": "", "file": "common.txt"},
        {"rule": AML, "line": 3, "tag": "", "name": "aml", "clauses": clauses},
    ]
    assert view["includes"] == [{"file": "common.txt", "sha256": digest, "text": COMMON}]
    cited = {
        each for heads in view["strata"] for head in heads for rule in head["rules"] for each in rule["statements"]
    }
    assert (cited, view["size"]["statements"]) == ({0, 1}, 3)
    run("inspect", shield, "--html", "report.html")
    page = Path("report.html").read_text()
    table = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert COMMON in page
    assert table["source"][table["rows"][0][4][0] - 1] == "review :- fraud  # why"
    assert (table["rows"][1][2:], table["whole"]) == ([AML, "aml, line 3", [3], clauses], {"3": f"aml: {AML}"})


def test_diff_and_verify_cite_a_formula_once():
    weaker = written(RULES.partition("include")[0] + "vip xor new")
    report = run("diff", "rules.txt", weaker, status=1)
    assert [line for line in report.splitlines() if "broken by" not in line][:3] == [
        "2 rules of rules.txt that other.txt does not imply:",
        "  common.txt:3: review :- fraud",
        f"  rules.txt:3: aml: {AML}",
    ]
    assert run("verify", saved(weaker), "rules.txt", status=1).count(f"can break rules.txt:3: aml: {AML}") == 1


@pytest.mark.sample(1)
@REPAIRS
@pytest.mark.parametrize("options", [{}, {"scores": "logits", "detection_label": True}], ids=["plain", "detection"])
def test_verify_speaks_of_the_rows_that_obey_the_assumptions(repair, options):
    shield = saved("assuming.txt", repair=repair, **options)
    report = run("verify", shield)
    assert "the fixed labels obey the 1 assumption" in report
    assert "is refused, or comes back NaN" in report
    assert "one: assume exactly one of (a, b, c)" in report
    run("verify", shield, "assuming.txt")
    assert "it assumes what" in run("verify", shield, written(re.sub("one: .*", "", ASSUMING)), status=1)
    assert "no row obeys" in run("verify", shield, written(ASSUMING + "assume a and b"), status=1)


def test_an_assumption_may_speak_of_a_softmax_head():
    text = "labels x\nsoftmax s: a, b, c\nlabels d\noption fixed s:a,s:b,s:c,d\nassume a -> not d\na -> x\nd -> not x"
    assert "the 1 assumption" in run("verify", saved(written(text)))


def test_every_view_shows_the_assumptions():
    shield = saved("assuming.txt")
    assert shieldc.load(shield).rules == ["a -> x and y", "b -> not x"]
    for view in (), ("--code",), ("--strata",):
        shown = run("inspect", shield, *view)
        assert "exactly one of (a, b, c)" in shown
    assert "is refused, or comes back NaN" in shown
    assert json.loads(run("inspect", shield, "--json"))["assumed"][0]["clauses"] == ["exactly 1 of a, b, c"]
    run("inspect", shield, "--html", "report.html")
    assert "<dt>Assumptions</dt>" in Path("report.html").read_text()


def test_diff_tells_an_assumption_from_a_rule():
    shield = saved("assuming.txt")
    assert "obey the assumptions" in run("diff", shield, "assuming.txt")
    run("diff", shield, written(ASSUMING + "not (a and b)"))
    report = run("diff", shield, written(ASSUMING.replace("assume", "")), status=1)
    assert report.startswith("1 assumption of shield.pt that other.txt does not make:")


def random_formula(rng, names, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(["", "not "]) + rng.choice(names)
    left, right = (random_formula(rng, names, depth - 1) for _ in range(2))
    if rng.random() < 0.25:
        count = rng.choice(["at least 2", "at most 1", "exactly 2", "between 1 and 2", "none", "all"])
        return f"{rng.choice(['', 'not '])}{count} of ({', '.join(rng.sample(names, 3))})"
    return f"{rng.choice(['', '', 'not '])}({left} {rng.choice(['&', '|', '⊕', '->', '->', '<->'])} {right})"


@pytest.mark.parametrize("seed", range(20))
def test_what_is_printed_after_parsing_parses_to_the_same_statements(seed):
    rng = random.Random(seed)
    names = [json.dumps(name) for name in rng.sample(["a", "b", "c:d", "or", "if", "never", "x y", "one", "7"], 5)]
    labels = f"labels {' '.join(names)}\n"
    lines = ["define risky = {} & not {}".format(*names), "{} :- {}, not {}".format(*names), f":- {names[0]}"]
    for _ in range(25):
        lines.append(rng.choice(["", "r: ", f"{names[0]}: "]) + random_formula(rng, [*names, "risky"], 3))

    def read(text):
        rules = read_rules(text_source("rules", labels + text), (), None, lambda warning: None)
        return rules, [(s.literals, s.condition, s.bound, s.count, s.name, s.continues) for s in rules.statements]

    rules, expected = read("\n".join(lines))
    assert read(print_pass("parse", rules.statements, rules))[1] == expected
