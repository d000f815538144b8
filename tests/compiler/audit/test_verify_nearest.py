"""`shieldc verify` on nearest repair: the proof or a test objects to each harmful change of the plan or code."""

import itertools
import random
import re
import zipfile

import msgspec
import nearest_reference as plain
import pytest
import reference
import torch
from click.testing import CliRunner
from msgspec.structs import replace
from nearest_reference import Case, random_case
from random_rules import awkward_scores
from support import data_file, jit_load

import shieldc
from shieldc.compiler.audit import nearest_proof
from shieldc.compiler.audit.verify import verify
from shieldc.compiler.cli.main import main
from shieldc.compiler.driver.saving import torchscript, write_target
from shieldc.compiler.driver.shield import generated_module
from shieldc.runtime.stored.integrity import seal_of
from shieldc.runtime.stored.manifest import decode

CODE = "archive/code/__torch__/shieldc.py"
# Labels 3 and 4 are decided with the head, 5 to 9 by their bounds, 10 by a fact, and 12 by an implication.
RULES = "3 :- 0\n4 :- 3\nn1 :- 4\n6 :- 5\nn7 :- 6\n8 :- n9\n7 :- 8 10\n10\n12 :- 11\n"
CASE = Case(13, reference.read_clauses(RULES), [[0, 1, 2]], "softmax of 0 1 2\n" + RULES)
EXTRAS = [
    {},
    {"threshold": 0.3},
    {"detection_label": True},
    {"detection_forced": True},
    {"detection_threshold": 0.3},
    {"fixed": [9]},
]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text=CASE.text, **options):
    shield = shieldc.compile(text=text, repair="nearest", **options)
    shield.save("shield.pt")
    return shield._manifest


def with_plan(manifest, **changes):
    """As a forger would write it: with a new seal. None if the parts do not fit."""
    correct = changes.pop("correct", manifest.plan.correct)
    plan = replace(manifest.plan, correct=correct, nearest=replace(manifest.plan.nearest, **changes))
    forged = replace(manifest, plan=plan)
    try:
        return decode(msgspec.json.encode(replace(forged, seal=seal_of(forged))))
    except shieldc.ShieldError:
        return None


def failures_of(manifest):
    write_target(manifest, "forged.pt", torchscript)
    return verify("forged.pt").failures


def is_harmful(shield, kind="probabilities"):
    """Whether it breaks a rule or changes a valid labelling."""
    valid = CASE.valid
    keepers = valid * 0.5 - 0.25 + reference.threshold(kind)
    scores = torch.cat([keepers, CASE.scores(2000, kind, 0).float(), awkward_scores(CASE.width, kind=kind)])
    try:
        labels = CASE.labels_of(shield(scores), kind)
    except (RuntimeError, torch.jit.Error):
        return True
    return not (plain.is_valid(CASE, labels).all() and torch.equal(labels[: len(valid)], valid))


@pytest.mark.sample(4)
@pytest.mark.parametrize("seed", range(12))
def test_random_shields_are_proved(seed):
    case = random_case(seed, with_heads=seed % 4 < 2)
    saved(case.text + "10 :- 9", scores="logits" if seed >= 6 else "probabilities", **EXTRAS[seed % 6])
    verdict = verify("shield.pt")
    assert (verdict.failures, len(verdict.proved)) == ((), 2)


@pytest.mark.sample(1)
@pytest.mark.parametrize("file", ["road-r/rules.txt", "hmc/diatoms.txt", "hmc/funcat.txt"])
def test_public_rules_are_proved(file):
    shieldc.compile(data_file(file), repair="nearest").save("shield.pt")
    result = CliRunner().invoke(main, ["verify", "shield.pt", str(data_file(file))])
    assert result.output.endswith("shield.pt: verified\n")


def test_the_verdict_says_how_labels_are_decided_and_what_was_only_tested():
    saved()
    verdict = verify("shield.pt")
    assert (
        "implications, 5 labels by two-literal clauses, 5 labels by the decision diagram, 1 label by facts) obey the 9"
        in verdict.proved[0]
    )
    for words in ("surer one wins", "facts force", "labels that it picks", "ends on top"):
        assert words in " ".join(verdict.tested)


def test_it_is_proved_against_other_rules(tmp_path):
    def failures(text):
        (tmp_path / "other").write_text(text)
        return " ".join(verify("shield.pt", "other").failures)

    group = f"at most 1 of {' '.join(map(str, range(3, 23)))}\n"
    saved(group + "1 :- 0\n2 :- 1\nnot 23")
    assert not failures(group + "1 :- 0\n2 :- 1\n2 :- 0, 5\nnot 23")
    assert "can break other:5" in failures(group + "1 :- 0\n2 :- 1\nnot 23\n0 :- 2")
    assert "it changes y_2 " in failures(group + "1 :- 0\nnot 23")
    assert "a bound of y_" in failures("1 :- 0\n2 :- 1\nnot 23")
    assert "it changes y_23" in failures(group + "1 :- 0\n2 :- 1")


def test_a_proof_that_is_given_up_is_not_claimed(monkeypatch):
    saved()
    monkeypatch.setattr(nearest_proof, "MOST_STEPS", 20)
    result = CliRunner().invoke(main, ["verify", "shield.pt"])
    assert result.exit_code == 1
    assert "the solver gave up after 20 steps" in result.output
    assert "Proved" not in result.output


@pytest.mark.sample(2)
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (lambda plan: {"true_at_tie": ()}, "at a tie break <stored rules>:7"),
        (lambda plan: {"forced": (plan.forced[0] ^ 1,)}, "can break <stored rules>:9"),
        (lambda plan: {"lowest": tuple(range(len(plan.lowest)))}, "do not heed"),
        (lambda plan: {"highest": plan.highest[::-1]}, "leave out its own score"),
    ],
)
def test_the_proof_says_what_is_wrong_with_a_plan(changes, words):
    manifest = saved()
    assert words in "\n".join(failures_of(with_plan(manifest, **changes(manifest.plan.nearest))))


def altered_programs(program, rng):
    """For each step, one with another op or operand."""
    others = {"min": "max", "max": "min", "add": "min", "sub": "add"}
    for number, steps in enumerate(program.strata):
        for place, step in enumerate(steps):
            first = list(step.args[0])
            first[rng.randrange(step.size)] = rng.choice([*range(program.ruled), *step.args[-1]])
            changed = replace(step, args=(tuple(first), *step.args[1:]))
            changed = replace(step, op=others[step.op]) if step.op in others and rng.random() < 0.5 else changed
            strata = list(program.strata)
            strata[number] = (*steps[:place], changed, *steps[place + 1 :])
            yield replace(program, strata=tuple(strata))


@pytest.mark.slow
@pytest.mark.parametrize("part", ["correct", "decide", "derive"])
def test_the_proof_objects_to_every_harmful_change_of_a_step(part):
    manifest, harmful = saved(), 0
    program = manifest.plan.correct if part == "correct" else getattr(manifest.plan.nearest, part)
    for altered in altered_programs(program, random.Random(0)):
        forged = with_plan(manifest, **{part: altered})
        if forged and is_harmful(generated_module(forged)):
            harmful += 1
            # A trial's failure gives its input "as" a dtype.
            assert "input, as" not in failures_of(forged)[0]
    assert harmful >= (1 if part == "derive" else 5)


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.usefixtures("proof_alone")
@pytest.mark.slow
def test_the_proof_or_a_trial_objects_to_every_harmful_change_of_the_arithmetic(kind):
    saved(scores=kind)
    with zipfile.ZipFile("shield.pt") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    code, harmful = members[CODE].decode(), 0
    swaps = {"minimum": "maximum", "maximum": "minimum", "sub": "add", "add": "sub", "mul": "add", "sign": "abs"}
    swaps |= {"eq": "ne", "gt": "le", "div": "sub", "0.5": "0.6", "-1.": "0."}
    methods = re.finditer(r"def (_before|_stratum_3|_after)\(.*?(?=\n  def |\Z)", code, re.DOTALL)
    spots = itertools.chain(
        *(re.compile(r"(?<=torch\.)\w+(?=\([^\"])|-?\d\.\d*").finditer(code, *each.span()) for each in methods)
    )
    spots = [each for each in spots if each[0] in swaps]
    for found in [each for number, each in enumerate(spots) if number % 3 == 0 or each[0] == "sign"]:
        with zipfile.ZipFile("altered.pt", "w") as archive:
            for name, data in {**members, CODE: code[: found.start()] + swaps[found[0]] + code[found.end() :]}.items():
                archive.writestr(name, data)
        if is_harmful(jit_load("altered.pt"), kind):
            harmful += 1
            assert not verify("altered.pt").passed, code[found.start() - 40 : found.end() + 40]
    assert harmful >= 10
