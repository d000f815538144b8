"""`Shield.explain` and `shieldc explain`."""

import dataclasses
from collections import Counter

import pytest
import torch
from click.testing import CliRunner
from random_rules import awkward_scores, plain_scores, random_rule_set
from support import compile_ordered

import shieldc
from shieldc.compiler.cli.main import main

OPTIONS = [
    {},
    {"scores": "logits"},
    {"threshold": 0.3},
    {"threshold": 0.8, "scores": "logits"},
    {"detection_forced": True},
    {"detection_threshold": 0.4},
]


def explained(text, row, **options):
    return compile_ordered(text=text, **options).explain(torch.tensor(row))


def centred(scores, options):
    """Distance from the threshold, on a scale on which negation is a change of sign."""
    threshold = torch.tensor(options.get("threshold", 0.5), dtype=scores.dtype).double()
    if options.get("scores") == "logits":
        return scores.double() - threshold.logit()
    return (scores.double() - threshold) / torch.where(scores > threshold, 1 - threshold, threshold)


@pytest.mark.sample(3)
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options) or "plain")
@pytest.mark.parametrize("coherency", ["strong", "pishield", "none"])
def test_explanations_agree_with_the_shield(coherency, options):
    kind = options.get("scores", "probabilities")
    causes = Counter()
    for seed in range(8):
        seed += 8 * OPTIONS.index(options)
        dtype = [torch.float16, torch.bfloat16, torch.float32, torch.float64][(seed + seed // 4) % 4]
        rules = random_rule_set(seed)
        shield = compile_ordered(
            text=rules.text, num_labels=rules.num_labels, order=rules.order, coherency=coherency, **options
        )
        width = rules.num_labels + any(name.startswith("detection") for name in options)
        awkward = awkward_scores(width, dtype, kind, seed, rows=2)[-12:]
        rows = torch.cat([awkward, plain_scores(12, width, dtype, kind, seed)])
        near = 16 * torch.finfo(dtype).eps
        for row, corrected in zip(rows, shield(rows), strict=True):
            changes = shield.explain(row).changes
            assert sorted(change.label for change in changes) == (row != corrected).nonzero().flatten().tolist()
            before, after = centred(row, options).tolist(), centred(corrected, options).tolist()
            listed = set()
            for change in changes:
                causes[change.cause] += 1
                assert (change.old, change.new) == (row[change.label].item(), corrected[change.label].item())
                check_cause(change, before, after, near, kind)
                assert change.source is None or change.source in listed or before[change.source] == after[change.source]
                assert all(text == rules.text.splitlines()[line - 1] for line, text in change.lines if line)
                # Without thresholds the replay must be exact, and would own up to any difference this way.
                assert "then moved off" not in str(change) or (
                    "threshold" in options and abs(after[change.label]) < near
                )
                listed.add(change.label)
    assert causes["rule"]
    assert coherency != "none" or not causes["pivot"]


def check_cause(change, before, after, near, kind):
    old, new = before[change.label], after[change.label]
    if change.cause == "threshold":
        assert max(abs(old), abs(new)) < near
        return
    assert change.lines
    head, _, body = change.rule.partition(" :-")
    lowers = head.startswith("not ")
    assert head.removeprefix("not ") == f"y_{change.label}"
    if abs(new - old) > near:
        assert (lowers == (new < old)) == (change.cause != "swap")
    if change.source is None:
        assert not body
        assert abs(new) == pytest.approx(30 if kind == "logits" else 1, rel=0.06)
        return
    assert abs(new) == pytest.approx(abs(after[change.source]), rel=near, abs=near)
    if body and "pivot" not in str(change):
        literals = [(word.startswith("not "), int(word.rpartition("_")[2])) for word in body.strip().split(", ")]
        least = min(-after[label] if negated else after[label] for negated, label in literals)
        assert (-new if lowers else new) == pytest.approx(least, rel=near, abs=near)


def test_a_chain_is_followed_back_to_the_input():
    text = "labels cat mammal animal\nmammal :- cat  # by birth\nanimal :- mammal\n"
    assert str(explained(text, [0.9, 0.2, 0.1])).endswith(
        "animal: 0.1 -> 0.9\n"
        "  raised by the rule `animal :- mammal`\n"
        "  to the score of mammal (0.9)\n"
        "  line 3: animal :- mammal\n"
        "  chain: animal <- mammal <- cat (input 0.9)"
    )


@pytest.mark.parametrize(
    ("text", "row", "coherency", "cause", "source", "lines", "words"),
    [
        ("2 :- 0\n2 :- 1", [0.9, 0.6, 0.1], "pishield", "pivot", 1, [1], "capped by the coherency pivot"),
        ("3 :- 0 1\nn3 :- n0 2", [0.9, 0.8, 0.6, 0.1], "strong", "pivot", 2, [1], "the score of y_2 (0.6)"),
        ("2 :- 0 1\nn2 :- 0 n1", [0.9, 0.6, 0.1], "none", "rule", 1, [1], "raised by the rule"),
        ("\nnot y_0", [0.75], "strong", "fact", None, [2], "lowered by the fact `not y_0`"),
        ("0 or 1", [0.9, 0.5], "strong", "threshold", None, [], "moved off the threshold"),
        ("2 :- 0\nn2 :- 1", [0.9, 0.8, 0.9], "strong", "rule", 0, [1, 2], "the derived rule `not y_1 :- y_0`"),
    ],
)
def test_causes(text, row, coherency, cause, source, lines, words):
    change = explained(text, row, coherency=coherency).changes[0]
    assert (change.cause, change.source, [line for line, _ in change.lines]) == (cause, source, lines)
    assert words in str(change)


def test_swapped_bounds_cite_both_rules():
    # The resolvent lowers y_2 to 0.4, which leaves y_3 an upper bound of 0.6 and a lower bound of 0.9.
    change = explained("3 :- 1\nn3 :- 0 2", [0.6, 0.9, 0.8, 0.95], coherency="none").changes[-1]
    assert (change.cause, change.rule, change.source) == ("swap", "y_3 :- y_1", 1)
    assert change.new == pytest.approx(0.9)
    assert [line for line, _ in change.lines] == [1, 2]
    assert "lowered by the rule `not y_3 :- y_0, y_2`\n  the bounds crossed and were swapped" in str(change)


def test_deep_chains_take_linear_text():
    depth = 5000
    explanation = explained("\n".join(f"{n + 1} :- {n}" for n in range(depth)), [0.75] + [0.25] * depth)
    assert [change.source for change in explanation.changes] == list(range(depth))
    assert len(str(explanation)) < 300 * depth
    assert str(explanation).endswith("y_4997 <- (4,996 more, each listed above) <- y_0 (input 0.75)")


def test_rows_that_pass_through_and_rows_that_are_refused():
    shield = compile_ordered(text="1 :- 0", detection_threshold=0.5)
    explanation = shield.explain(torch.tensor([0.1, 0.9, 0.1], requires_grad=True))
    assert "does not exceed the detection threshold" in str(explanation)
    with pytest.raises(dataclasses.FrozenInstanceError):
        explanation.changes = ()
    with pytest.raises(shieldc.ShieldError, match="one row"):
        shield.explain(torch.rand(2, 3))
    with pytest.raises(shieldc.ShieldError, match="y_1 is NaN"):
        shield.explain(torch.tensor([0.9, torch.nan, 0.1]))


def test_the_command_shows_names_as_text_and_counts_rows_from_zero(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = 'labels "</script><b>" "=1+1" "\\"); x = ("\n"=1+1" :- "</script><b>" # \x1b[2J\n"\\"); x = (" :- "=1+1"'
    compile_ordered(text=text).save("shield.pt")
    (tmp_path / "scores.csv").write_text("0.1,0.2,0.3\n\n0.9,0.2,0.3\n0.9,,0.3\n")

    def run(row):
        return CliRunner().invoke(main, ["explain", "shield.pt", "scores.csv", "--row", row], catch_exceptions=False)

    assert run("0").stdout == "Row 0 (line 1 of the file): 0 scores changed.\n"
    shown = run("1").stdout
    assert shown.startswith("Row 1 (line 3 of the file): 2 scores changed.")
    assert 'chain: "\\"); x = (" <- "=1+1" <- "</script><b>" (input 0.9)' in shown
    assert "# \\u001b[2J" in shown
    assert "row 2 (counted from 0)" in run("2").stderr
    (tmp_path / "scores.csv").write_text("0.1,0.2,0.3\n")
    assert (run("1").exit_code, run("-1").exit_code) == (1, 2)
    assert "there is no row 1: the file has 1 row" in run("1").stderr
