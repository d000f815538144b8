"""`shieldc verify` passes what is right and fails what is altered; `shieldc diff` compares meanings."""

import itertools
import json
import random
import re
import zipfile

import numpy as np
import pytest
import reference
import torch
from click.testing import CliRunner
from random_rules import awkward_scores, random_rule_set
from support import compile_ordered, data_file, jit_load

import shieldc
from shieldc.compiler.audit.verify import verify
from shieldc.compiler.cli.main import main

RULES = "2 :- 0 1\nn2 :- n0 3\n4 :- 2\n4 :- 3\n5 or not 4 or 1\nnot 5 or not 0\nnot 6\n"
CODE, MANIFEST, SOURCE = "archive/code/__torch__/shieldc.py", "archive/extra/manifest.json", "archive/extra/shield.py"
MODES = ["strong", "pishield", "none"]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def members_of(text=RULES, **options):
    compile_ordered(text=text, **options).save("shield.pt")
    return read_zip("shield.pt")


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def written(members):
    with zipfile.ZipFile("altered.pt", "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return "altered.pt"


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.output


def saved(name, text):
    with open(name, "w", encoding="utf-8") as stream:
        stream.write(text)
    return name


@torch.jit.optimized_execution(False)  # Each file runs once, so optimising it would only take time.
def can_break_a_rule(path, kind="probabilities"):
    """By torch's own loader, on every labelling and on ties."""
    cut = reference.threshold(kind)
    scores = torch.cat([reference.truth_table(7) * 0.5 - 0.25 + cut, awkward_scores(7, kind=kind)])
    try:
        out = jit_load(path)(scores)
    except (RuntimeError, torch.jit.Error):
        return True
    clauses = reference.read_clauses(RULES)
    return not (reference.obeys(clauses, out > cut) & reference.obeys(clauses, out >= cut)).all()


@pytest.mark.sample(4)
@pytest.mark.parametrize("seed", range(12))
def test_random_shields_pass(seed):
    rules = random_rule_set(seed)
    extras = [{}, {"threshold": 0.3}, {"detection_forced": True}, {"detection_threshold": 0.4, "threshold": 0.999}]
    options = {"coherency": MODES[seed % 3], "scores": "logits" if seed >= 6 else "probabilities", **extras[seed % 4]}
    members_of(rules.text + "at most 3 of 0 1 2 3 :- n0", num_labels=rules.num_labels, order=rules.order, **options)
    assert verify("shield.pt").failures == ()


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    ("file", "coherency"),
    [
        *itertools.product(["road-r/rules.txt", "ccn/genbase.txt"], MODES),
        *zip(["hmc/funcat.txt", "hmc/go.txt", "ccn/arts.txt", "ccn/yeast.txt"], itertools.cycle(MODES)),
    ],
)
def test_public_rules_pass(file, coherency):
    shieldc.compile(data_file(file), coherency=coherency).save("shield.pt")
    status, output = run("verify", "shield.pt", data_file(file))
    assert status == 0
    assert re.findall(r"^\w[^:]*", output, re.MULTILINE) == ["Proved", "Only tested", "Limits", "shield.pt"]


@pytest.mark.sample(2)
@pytest.mark.parametrize("seed", range(6))
def test_random_optimal_shields_pass(seed):
    rules = random_rule_set(seed)
    extras = [{}, {"threshold": 0.3}, {"detection_forced": True, "num_labels": 10}]
    members_of(
        rules.text + "at most 3 of 0 1 2 3 :- n0\n1 :- 9",
        repair="optimal",
        fixed=[9] * (seed % 2),
        scores="logits" if seed > 2 else "probabilities",
        **extras[seed % 3],
    )
    assert verify("shield.pt").failures == ()


@pytest.mark.slow
def test_an_optimal_shield_is_proved_against_other_rules():
    members_of("at most 2 of " + " ".join(map(str, range(250))), repair="optimal")
    assert "exactly those" in verify("shield.pt").proved[0]
    members_of("1 :- 0\n2 :- 1", repair="optimal")
    assert "admits a labelling that breaks more:2" in verify("shield.pt", saved("more", "1 :- 0\n0 :- 2")).failures[0]
    assert "enforces more" in verify("shield.pt", saved("fewer", "1 :- 0")).failures[0]


@pytest.mark.parametrize(("repair", "values"), [("ordered", 3), ("optimal", 1)])
@pytest.mark.usefixtures("proof_alone")
@pytest.mark.slow
def test_every_harmful_change_of_a_table_entry_fails(repair, values):
    members = members_of(repair=repair)
    rng = random.Random(0)
    harmful = 0
    for name in [name for name in members if re.fullmatch(r"archive/data/\d+", name)]:
        table = np.frombuffer(members[name], "<i8")
        for position, value in itertools.product(
            range(len(table) if repair == "ordered" else min(len(table), 8)), rng.sample(range(7), values)
        ):
            altered = table.copy()
            altered[position] = value
            path = written({**members, name: altered.tobytes()})
            if can_break_a_rule(path):
                harmful += 1
                assert not verify(path).passed, (name, position)
    assert harmful >= 15


@pytest.mark.parametrize(
    ("kind", "repair"), [("probabilities", "ordered"), ("logits", "ordered"), ("logits", "optimal")]
)
@pytest.mark.usefixtures("proof_alone")
@pytest.mark.sample(1)
def test_every_harmful_change_of_an_operator_or_constant_fails(kind, repair):
    members = members_of(scores=kind, repair=repair)
    code = members[CODE].decode()
    swaps = {"minimum": "maximum", "maximum": "minimum", "amin": "amax", "amax": "amin", "sub": "add", "ge": "lt"}
    swaps |= {"add": "sub", "mul": "add", "abs": "neg", "sign": "abs", "0.5": "0.6", "-1.": "0.", "1.": "0."}
    changes = list(swaps.items())
    if repair == "optimal":
        # Its guarantee does not rest on the costs being right, so it takes more kinds of change to do harm.
        changes += [("add", "minimum"), ("sub", "minimum")]
    harmful = 0
    for method in re.finditer(
        r"def (_correct|_before|_after|_solve|_strata|_stratum_\d+)\(.*?(?=\n  def |\Z)", code, re.DOTALL
    ):
        for found in re.finditer(r"(?<=torch\.)\w+|-?\d\.\d*", method[0]):
            for new in {new for old, new in changes if old == found[0]}:
                start, stop = method.start() + found.start(), method.start() + found.end()
                path = written({**members, CODE: code[:start] + new + code[stop:]})
                if can_break_a_rule(path, kind):
                    harmful += 1
                    assert not verify(path).passed, code[start - 40 : stop + 40]
    assert harmful >= 15


@pytest.mark.usefixtures("proof_alone")
def test_a_failure_names_the_rule_and_an_input_that_breaks_it():
    members = members_of("labels animal cat\nanimal :- cat")
    status, output = run(
        "verify", written({**members, CODE: members[CODE].replace(b"torch.minimum(slot", b"torch.maximum(slot")})
    )
    assert status == 1
    assert "<stored rules>:2: animal :- cat\n      input   true: cat; all others false" in output
    assert "Proved" not in output


RETURN = b"    return (self)._labels_at(_11, dim, )"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            RETURN,
            b"    if torch.eq(float(torch.sum(torch.detach(rows))), 3.14):\n      _11 = scores\n" + RETURN,
            "forward",
        ),
        (RETURN, b'    torch.save(scores, "copy")\n' + RETURN, "forward"),
        (b"      if torch.ge(float(least), 0.):", b"      if torch.eq(float(least), 0.125):", "_needs_guard"),
        (b"        _25 = bool(", b"        scores[0] = 1\n        _25 = bool(", "_needs_guard"),
        (b"  def _rows(", b"  def __setstate__(self: Any) -> None:\n    return None\n  def _rows(", "__setstate__"),
        (b"torch.channel_shuffle(pixel, height)", b"torch.channel_shuffle(pixel, width)", "_transposed"),
        (b"torch.sub(torch.detach(finite), finite)", b"torch.add(torch.detach(finite), finite)", "_with_gradient"),
    ],
)
def test_back_doors_fail(old, new, words):
    members = members_of(RULES + "7 :- 8")
    # TorchScript numbers its temporaries, and the numbers shift with the templates.
    found = re.search(
        re.sub(rb"_\d+", rb"(_\\d+)", re.escape(old)) + (rb"(?=\n  def _with_gradient)" if b"return" in old else b""),
        members[CODE],
    )
    altered = members[CODE].replace(found[0], re.sub(rb"_\d+", found[found.lastindex or 0], new), 1)
    assert f"its method `{words}` is not" in verify(written({**members, CODE: altered})).failures[0]


OPTIONS = [
    {"repair": repair, "scores": scores, **threshold, **extra}
    for repair, scores, threshold, extra in itertools.product(
        ["ordered", "optimal"],
        ["probabilities", "logits"],
        [{}, {"threshold": 0.3}, {"threshold": [0.2, 0.5, 0.9, 0.6]}],
        [{}, {"fixed": [3]}, {"detection_label": True}, {"detection_forced": True}, {"detection_threshold": 0.3}],
    )
]
# Each holds for calls that a proof on one small batch, and tests on a few more, would never make.
CONDITIONS = [
    "True",
    "torch.eq(torch.size(scores, 0), 1)",
    "torch.__and__(torch.ge(torch.size(scores, 0), 3), torch.le(torch.size(scores, 0), 200))",
    "torch.eq(torch.dim(scores), 3)",
    "torch.__not__(torch.is_grad_enabled())",
    "torch.__not__(torch.is_contiguous(scores))",
    "torch.__not__(ops.prim.is_cpu(scores))",
    "torch.eq(torch.numel(scores), 4321)",
]


def bypassed(code, method, condition):
    """The method returns its input when the condition holds."""
    pattern = rf"(def {method}\(.*?\n)    return ([^\n]*)"
    added = rf"\1    if {condition}:\n      answer = scores\n    else:\n      answer = \2\n    return answer"
    altered, count = re.subn(pattern, added, code.decode(), count=1, flags=re.DOTALL)
    assert count == 1
    return altered


@pytest.mark.sample(6)
@pytest.mark.parametrize("seed", range(len(OPTIONS)))
def test_every_mix_of_options_passes_and_fails_once_altered(seed):
    rng = random.Random(seed)
    text = rng.choice(["0 :- 1", "0 :- 1\n:- 1, 2\n2 :- 3", "exactly 1 of 0 1 2 :- 3"])
    members = members_of(text, num_labels=4, coherency=rng.choice(MODES), **OPTIONS[seed])
    assert verify("shield.pt").failures == ()
    method = rng.choice(["forward", "satisfied", "loss"])
    verdict = verify(written({**members, CODE: bypassed(members[CODE], method, rng.choice(CONDITIONS))}))
    assert f"its method `{method}` is not what shieldc" in verdict.failures[-1]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_code_that_skips_the_rules_for_some_calls_fails(condition):
    members = members_of()
    assert run("verify", written(members))[0] == 0
    status, output = run("verify", written({**members, CODE: bypassed(members[CODE], "forward", condition)}))
    assert (status, "Proved" in output) == (1, False)
    assert "so the file cannot be verified" in output


@pytest.mark.sample(4)
@pytest.mark.parametrize("repair", ["ordered", "optimal", "nearest"])
@pytest.mark.parametrize("member", [SOURCE, CODE, "archive/data.pkl", MANIFEST])
def test_an_edited_file_fails_without_a_traceback(member, repair):
    members = members_of(repair=repair)
    for edited in (members[member] + b"# checked\n", members[member].replace(b"_", b"\xff"), b""):
        path = written({**members, member: edited})
        assert run("verify", path)[0] == (member != "archive/data.pkl" or not edited.endswith(b"checked\n"))
        assert run("inspect", path, "--code")[0] == (member in (SOURCE, MANIFEST))


def test_a_member_that_no_release_writes_fails():
    assert "bytecode.pkl" in verify(written({**members_of(), "archive/bytecode.pkl": b""})).failures[0]


def test_a_right_file_with_a_detection_threshold_passes():
    members_of("0 :- 1", repair="optimal", detection_threshold=0.3)
    assert verify("shield.pt").failures == ()


def test_every_change_of_a_threshold_table_fails():
    members = members_of("1 :- 0\n2 :- 1", threshold=[0.25, 0.375, 0.625])
    tables = {name: np.frombuffer(data, "<i4") for name, data in members.items() if re.search(r"data/\d", name)}
    chosen = [name for name, table in tables.items() if len(table) == 3]  # Three floats; the others have 8 bytes each.
    assert np.float32([0.25, 0.375, 0.625]).tobytes() in [members[name] for name in chosen]
    for name, position in itertools.product(chosen[::3], range(3)):
        altered = tables[name].copy()
        altered[position] -= 1
        assert not verify(written({**members, name: altered.tobytes()})).passed, (name, position)


def test_the_manifest_must_belong_to_the_code():
    ours, theirs = members_of(), members_of(RULES.replace("4 :- 3", "n4 :- 3"))
    assert "is not what shieldc" in verify(written({**ours, MANIFEST: theirs[MANIFEST]})).failures[0]
    assert "commented source" in verify(written({**ours, SOURCE: theirs[SOURCE]})).failures[0]
    for part, words in (("plan", "is not what shieldc"), ("statements", "not those of the rule text")):
        manifest = json.loads(ours[MANIFEST])
        if part == "plan":
            manifest["plan"]["correct"]["strata"][-1][-1][0] = {"min": "max", "max": "min"}[
                manifest["plan"]["correct"]["strata"][-1][-1][0]
            ]
        else:
            manifest["statements"][0][2] = [0]
        assert words in verify(written({**ours, MANIFEST: json.dumps(manifest)})).failures[0]


@pytest.mark.parametrize(("change", "words"), [("body", "not corrected by the rules"), ("lines", "does not follow")])
@pytest.mark.usefixtures("proof_alone")
def test_the_listed_strata_must_be_what_runs(change, words):
    members = members_of("2 :- 0\n2 :- 1")
    manifest = json.loads(members[MANIFEST])
    _, body, origins = manifest["strata"][0][0][1][0]
    if change == "body":
        body.append(2)
    else:
        origins[0] = 1
    assert words in verify(written({**members, MANIFEST: json.dumps(manifest)})).failures[0]


def test_other_rules_are_proved_whatever_the_file_was_built_from():
    members_of("labels a b c\nb :- a\nc :- b", detection_label=True)
    assert run("verify", "shield.pt", saved("same", "labels a b c\nnot a or b\nc :- b\nc :- a"))[0] == 0
    assert run("verify", "shield.pt", saved("dimacs", "p cnf 3 2\n-1 2 0\n-2 3 0"))[0] == 0
    for text, words in [
        ("b :- a\nc :- b\na :- c", "can break other:3"),
        ("b :- a", "enforces more than these rules"),
        ("labels a z\nz :- a", "other:2:1: error: the shield has no label z"),
    ]:
        status, output = run("verify", "shield.pt", saved("other", text))
        assert (status, words in output) == (1, True)


@pytest.mark.parametrize("seed", range(25))
def test_diff_agrees_with_a_truth_table(seed):
    rules = random_rule_set(seed)
    lines = rules.text.splitlines()
    dropped = seed % len(lines)
    status, output = run(
        "diff", saved("old", rules.text), saved("new", "\n".join(lines[:dropped] + lines[dropped + 1 :]))
    )
    rest = rules.clauses[:dropped] + rules.clauses[dropped + 1 :]
    is_equal = len(reference.models(rest, rules.num_labels)) == len(reference.models(rules.clauses, rules.num_labels))
    assert (status, output.splitlines()[-1]) == ((0, "logically equal") if is_equal else (1, "not logically equal"))
    if not is_equal:
        assert f"old:{dropped + 1}: " in output
        for example in re.findall(r"broken by true: (.*);", output):
            labels = torch.tensor([[f"y_{label}" in example.split(", ") for label in range(rules.num_labels)]])
            assert (reference.obeys(rest, labels).item(), reference.obeys(rules.clauses, labels).item()) == (
                True,
                False,
            )


def test_diff_matches_names_reads_artefacts_and_keeps_names_as_text():
    members_of('labels "</script><b>" "=1+1" "\\u001b[2J"\nat most 1 of 0 1 2')
    header = 'labels "\\u001b[2J" "=1+1" "</script><b>"\n'
    status, output = run("diff", "shield.pt", saved("pairs", header + ":- 0 1\n:- 1 2\n:- 0 2"))
    assert (status, "columns differ" in output) == (0, True)
    status, output = run("diff", saved("fewer", header + ":- 0 1\n:- 1 2"), "shield.pt")
    assert status == 1
    assert 'broken by true: "\\u001b[2J", "</script><b>"; all others false' in output


def test_diff_on_road_r():
    folder = data_file("road-r")
    assert run("diff", folder / "rules.txt", folder / "clauses.txt") == (0, "logically equal\n")
    status, output = run("diff", folder / "rules.txt", folder / "dimacs.txt", "--labels", folder / "labels.txt")
    assert status == 1
    assert re.findall(r"txt:\d+: \w+ :- (\w+)", output) == ["MedVeh"]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("labels b a c", "column 0 is b in the rule file, and a in the shield"),
        (
            "labels a b c\noption threshold 0.3",
            "--threshold differs: 0.3 for a in the rule file, and 0.5 in the",
        ),
        ("labels a b c\noption fixed a", "--fixed differs: a in the rule file, and none in the shield"),
        ("labels a b c\noption scores logits", "--scores differs: logits in the rule file, and probabilities in the"),
    ],
)
def test_a_shield_that_reads_scores_otherwise_than_the_rule_file_fails(written, words):
    shieldc.compile(text="labels a b c\nb :- a").save("shield.pt")
    rules = saved("rules.txt", written + "\nb :- a")
    status, output = run("verify", "shield.pt", rules)
    assert (status, words in output) == (1, True)
    assert (words if "option" in written else "their columns differ") in run("diff", rules, "shield.pt")[1]
    shieldc.compile(rules).save("shield.pt")
    assert run("verify", "shield.pt", rules)[0] == 0


def test_the_claims_are_limited_by_options_that_the_rule_file_does_not_state():
    rules = saved("rules.txt", "labels a b\na :- b")
    shieldc.compile(rules, detection_threshold=0.9, threshold=0.3).save("shield.pt")
    verdict = verify("shield.pt", rules)
    assert all(each.endswith("provided that the detection score in column 0 is above 0.9.") for each in verdict.proved)
    assert "--threshold differs: 0.5 for a in the rule file, and 0.3 in the shield" in verdict.caveats[0]


def test_a_shield_without_names_must_have_every_column_of_the_rule_file():
    members_of("0 :- 1")
    assert "has 3 labels, and the shield 2" in verify("shield.pt", saved("rules", "labels a b z\na :- b")).failures[0]
