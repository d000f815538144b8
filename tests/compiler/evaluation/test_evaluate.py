"""`shieldc evaluate` and `shieldc.evaluate_scores`."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from sklearn import metrics
from torch.nn import functional

import shieldc
from shieldc import ShieldError, evaluate_scores
from shieldc.compiler.cli.main import main

RULES = "labels animal cat dog car\nanimal :- cat\nanimal :- dog\nnot cat or not dog\nexactly 1 of animal, car\n"
HEADS = "labels tame\nsoftmax kind: cat, dog, wolf\nnot tame :- wolf\n"
NAMES = ["animal", "cat", "dog", "car"]
VALID = torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
FIGURES = ("f1", "exact_match", "average_precision", "log_loss", "invalid_rows")


def noisy(valid=VALID, rows=200, seed=0, bias=0.0):
    """Logits, and the labels that they are a noisy reading of."""
    generator = torch.Generator().manual_seed(seed)
    truth = valid[torch.randint(len(valid), [rows], generator=generator)]
    return 3.0 * truth - 1.5 + bias + 1.5 * torch.randn(truth.shape, generator=generator, dtype=torch.float64), truth


LOGITS, TRUTH = noisy()
SCORES = LOGITS.sigmoid()


@pytest.fixture(scope="module")
def report():
    return evaluate_scores(RULES, SCORES, TRUTH)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.txt").write_text(RULES)
    np.save("scores.npy", SCORES.numpy())
    np.save("truth.npy", TRUTH.numpy())


def run(*arguments, status=0):
    result = CliRunner().invoke(main, ["evaluate", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def frame(values):
    return pd.DataFrame(values.numpy(), columns=NAMES)


def figures(row):
    return [row[name] for name in FIGURES]


def by_name(report):
    return {row["name"]: row for row in report["repairs"]}


def expected(shield, scores, truth, threshold=0.5):
    labels = scores > threshold
    return pytest.approx(
        [
            metrics.f1_score(truth, labels, average="micro"),
            metrics.accuracy_score(truth, labels),
            metrics.average_precision_score(truth, scores, average="micro"),
            float(functional.binary_cross_entropy(scores, truth.double(), reduction="sum")) / len(truth),
            int((~shield.satisfied(scores)).any(1).sum()),
        ]
    )


def test_each_row_measures_the_shield_that_its_options_compile(report):
    assert list(by_name(report)) == [
        "nearest",
        "ordered, as given",
        "ordered, as written",
        "ordered, reversed",
        "optimal",
    ]
    for row in report["repairs"]:
        shield = shieldc.compile(text=RULES, repair=row["repair"], order=row["order"] or "given")
        assert figures(row) == expected(shield, shield(SCORES), TRUTH)
        assert row["invalid_rows"] == 0
    assert figures(report["raw"]) == expected(shield, SCORES, TRUTH)
    assert report["raw"]["invalid_rows"] > 50


def test_the_lines_that_it_gives_select_the_best_repair():
    report = evaluate_scores(RULES, SCORES, TRUTH, repair="ordered")
    highest = max(row["f1"] for row in report["repairs"])
    best = min((row for row in report["repairs"] if row["f1"] >= highest - 0.005), key=lambda row: row["log_loss"])
    assert report["best"]["name"] == best["name"] != report["current"]
    text = "\n".join([RULES, *report["best"]["lines"]])
    shield = shieldc.compile(text=text)
    assert figures(best) == expected(shield, shield(SCORES), TRUTH)
    assert evaluate_scores(None, SCORES, TRUTH, text=text)["current"] == best["name"]


@pytest.mark.parametrize(("rows", "lines"), [(3, ["repair nearest"]), (30, ["repair ordered", "order given"])])
def test_a_change_is_advised_only_for_a_gain_beyond_chance(rows, lines):
    """The parent is always right, and the child is wrongly sure in some rows."""
    scores, truth = [[0.4, 0.9]] * rows + [[0.9, 0.9]] * 20, [[0, 0]] * rows + [[1, 1]] * 20
    assert evaluate_scores("0 :- 1", scores, truth)["best"]["lines"] == [f"option {line}" for line in lines]


def test_a_better_log_loss_alone_is_no_reason_to_change():
    report = evaluate_scores(RULES, 0.2 + 0.6 * TRUTH, TRUTH)
    assert by_name(report)["optimal"]["log_loss"] < by_name(report)["nearest"]["log_loss"]
    assert report["best"]["name"] == report["current"] == "nearest"


def test_labels_are_ranked_by_their_gain():
    scores, truth = [[0.01, 0.9]] * 3 + [[0.01, 0.1]] * 2, [[1, 1]] * 3 + [[0, 0]] * 2
    found = evaluate_scores("labels parent child\nparent :- child", scores, truth)
    gain = {"label": "parent", "column": 0, "positives": 3, "raw_errors": 3, "errors": 0, "raw_f1": 0.0, "f1": 1.0}
    assert (found["gains"], found["losses"]) == ([gain], [])


def test_the_command_prints_the_same(files, report):
    assert json.loads(run("rules.txt", "scores.npy", "truth.npy", "--json")) == report
    lines = [" ".join(line.split()) for line in run("rules.txt", "scores.npy", "truth.npy").splitlines()]
    for row in [{"name": "raw", **report["raw"]}, *report["repairs"]]:
        assert "{} {:.3f} {:.3f} {:.3f} {:.3f} {}".format(row["name"], *figures(row)) in lines
    assert "The true labels break no rule." in lines
    assert lines[-1].startswith("Keep the repair in use, nearest")
    assert run("rules.txt", "scores.npy", "truth.npy", "--repair", "ordered").endswith("    option repair optimal\n")


def test_python_takes_arrays_lists_frames_and_paths(files, report):
    assert evaluate_scores(Path("rules.txt"), SCORES.numpy(), TRUTH.bool().numpy()) == report
    assert evaluate_scores("rules.txt", SCORES.tolist(), TRUTH.tolist()) == report
    assert evaluate_scores("rules.txt", frame(SCORES)[NAMES[::-1]], "truth.npy") == report
    assert evaluate_scores("rules.txt", SCORES.view(4, 50, 4).requires_grad_(), TRUTH.view(4, 50, 4)) == report


def test_a_shield_brings_its_options_and_an_option_overrides_them(files):
    options = {"scores": "logits", "order": "dog,car", "threshold": [0.4, 0.3, 0.5, 0.6], "fixed": "car"}
    shield = shieldc.compile(text=RULES, **options)
    shield.save("shield.py")
    found = evaluate_scores(RULES, LOGITS, TRUTH, **options)
    assert found["current"] == "ordered, as listed"
    assert evaluate_scores(shield, LOGITS, TRUTH) == evaluate_scores("shield.py", LOGITS, TRUTH) == found
    assert evaluate_scores(shield, LOGITS, TRUTH, seed=1) == found
    other = evaluate_scores(RULES, LOGITS, TRUTH, **options | {"threshold": 0.5})
    assert evaluate_scores(shield, LOGITS, TRUTH, threshold=0.5) == other != found


def test_logits_are_measured_as_probabilities(report):
    found = evaluate_scores(RULES, LOGITS, TRUTH, scores="logits")
    assert figures(found["raw"]) == pytest.approx(figures(report["raw"]))
    sure = evaluate_scores("0 :- 1", [[math.inf, 25.0], [60.0, -math.inf]], [[1, 0], [0, 0]], scores="logits")
    assert sure["raw"]["average_precision"] == 1
    assert sure["raw"]["log_loss"] == pytest.approx((25 + 52 * math.log(2)) / 2)  # The second is at the cap.


@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_a_head_is_read_by_its_largest_score_and_costs_its_cross_entropy(kind):
    logits, truth = noisy(torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1]]))
    probabilities = torch.cat([logits[:, :1].sigmoid(), logits[:, 1:].softmax(1)], 1)
    found = evaluate_scores(HEADS, logits if kind == "logits" else probabilities, truth, scores=kind)
    labels = torch.cat([logits[:, :1] > 0, functional.one_hot(logits[:, 1:].argmax(1))], 1)
    loss = functional.binary_cross_entropy_with_logits(logits[:, 0], truth[:, 0].double())
    loss += functional.cross_entropy(logits[:, 1:], truth[:, 1:].argmax(1))
    assert figures(found["raw"])[:4] == pytest.approx(
        [
            metrics.f1_score(truth, labels, average="micro"),
            metrics.accuracy_score(truth, labels),
            metrics.average_precision_score(truth, probabilities, average="micro"),
            float(loss),
        ]
    )
    assert [row["refused"] for row in found["repairs"]] == [None] + ["takes no softmax heads"] * 4


@pytest.mark.parametrize("options", [{"detection_threshold": 0.3}, {"detection_label": True}])
def test_a_detection_column_is_a_label_and_switches_the_rules_off(options):
    logits, truth = noisy(torch.cat([functional.pad(VALID, [1, 0], value=1), torch.zeros(1, 5).long()]))
    shield, scores = shieldc.compile(text=RULES, **options), logits.sigmoid()
    found = evaluate_scores(shield, scores, truth)
    thresholds = torch.tensor([options.get("detection_threshold", 0.5), 0.5, 0.5, 0.5, 0.5])
    assert figures(found["repairs"][0]) == expected(shield, shield(scores), truth, thresholds)
    assert [row["invalid_rows"] for row in found["repairs"]] == [0] * 5
    assert found["broken_by_truth"] == []
    assert found == evaluate_scores(RULES, scores, truth, **options)


def test_unknown_labels_are_left_out():
    scores, truth = [[0.9, 0.8], [0.4, 0.1], [0.7, 0.7]], [[1, -1], [1, 0], [None, math.nan]]
    found = evaluate_scores("0 :- 1", scores, truth)
    assert found["unknown"] == 3
    assert figures(found["raw"]) == pytest.approx([2 / 3, 1 / 2, 1, -math.log(0.9 * 0.4 * 0.9) / 2, 0])
    with pytest.raises(ShieldError, match="write 0 for a false label"):
        evaluate_scores("0 :- 1", scores, [[1, -1]] * 3)


def test_the_rules_that_the_truth_breaks_are_listed():
    truth = [[1, 0, 0, 1], [1, 1, 1, 0], [0, 0, 0, 0], [-1, 0, 0, 1], [1, -1, -1, -1]]
    assert evaluate_scores(HEADS, SCORES[:5], truth)["broken_by_truth"] == [
        {"place": "line 2", "rule": "softmax kind has one true class", "rows": 2},
        {"place": "line 3", "rule": "not tame :- kind:wolf", "rows": 1},
    ]


@pytest.mark.parametrize(
    "text",
    [
        "-1,nan,-100,NA\n1,1,0,0\n0,?,0,1\n",
        ",,,\nTrue,TRUE,false,False\nFalse,,False,True\n",
        "car\tid\tdog\tcat\tanimal\n\ta\t\t\t\n0.0\tb\t0.0\t1.0\t1.0\n\n1.0\tc\t0.0\t\t0.0\n",
        "animal,cat,dog,car\n,,,\n1,1,0,0\n# a remark\n0,,0,1\n",
    ],
)
def test_a_text_file_of_truth(files, text):
    Path("truth.csv").write_text(text)
    truth = [[-1] * 4, [1, 1, 0, 0], [0, -1, 0, 1]]
    assert evaluate_scores(RULES, SCORES[:3], "truth.csv") == evaluate_scores(RULES, SCORES[:3], truth)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,animal,cat,dog,car\n7,1,1,0,0\n", "truth.csv: error: it has 1 row, but scores.csv has 2"),
        ("id,animal,cat,dog,car\n7,1,1,0,0\n9,1,1,0,0\n", "row 1 (counted from 0): the column id holds `9`, but in"),
        ("1,1,0,0\n1,0.3,0,0\n", "truth.csv:2:3: error: row 1 (counted from 0), column cat: a true label is 0 or 1"),
        ("1,1,0,0\n3,0,0,0\n", "give each class a column of its own"),
        ("1,1,0,0\n1,0\n", "has 2 cells, not 4"),
        ("1,1,0,0\n1,0,maybe,0\n", "found `maybe`"),
        ("animal,cat,dog\n1,1,0\n1,1,0\n", "the header has no column for car"),
        ("-1,-1,-1,-1\n" * 2, "every label is unknown"),
    ],
)
def test_a_faulty_file_of_truth(files, text, message):
    frame(SCORES[:2]).assign(id=[7, 8]).to_csv("scores.csv", index=False)
    Path("truth.csv").write_text(text)
    assert message in run("rules.txt", "scores.csv", "truth.csv", status=1)


def test_an_index_with_no_heading_is_an_id_only_if_both_have_the_same_values(files):
    frame(SCORES[:3]).to_csv("scores.csv")
    frame(TRUTH[:3]).set_axis([5, 9, 2]).to_csv("truth.csv")
    assert run("rules.txt", "scores.csv", "truth.csv").startswith("3 rows, 4 labels\n")
    frame(TRUTH[:3])[::-1].to_csv("truth.csv")
    assert "the column with no heading holds `2`" in run("rules.txt", "scores.csv", "truth.csv", status=1)


@pytest.mark.parametrize(
    ("rules", "scores", "truth", "message"),
    [
        (RULES, SCORES[:, :3], TRUTH, r"scores: error: expected the shape \(..., 4\), found \(200, 3\)"),
        (RULES, LOGITS, TRUTH, "is not a probability"),
        (RULES, TRUTH, SCORES, "the scores come first"),
        (RULES, [[0.1], [0.1, 0.2]], TRUTH, "equal lists of numbers"),
        (RULES, frame(SCORES).drop(columns="dog"), TRUTH, "the frame has no column for dog"),
        (RULES, SCORES[:0], TRUTH[:0], "there are no rows"),
        ("0 :-\nn0 :-", SCORES, TRUTH, "contradict each other"),
        (None, SCORES, TRUTH, "give either"),
    ],
)
def test_faulty_arguments(rules, scores, truth, message):
    with pytest.raises(ShieldError, match=message):
        evaluate_scores(rules, scores, truth)


@pytest.mark.filterwarnings("ignore:.*there are no rules")
@pytest.mark.parametrize("rules", ["labels a b c d\n", "labels a\nsoftmax kind: b, c, d\n"])
def test_with_no_rules_a_repair_changes_nothing(rules):
    found = evaluate_scores(rules, SCORES, TRUTH)
    assert figures(by_name(found)["nearest"]) == figures(found["raw"])


def test_a_shield_does_not_reopen_the_files_that_its_rules_name(files):
    Path("cuts.txt").write_text("cat,0.3")
    Path("rules.txt").write_text(RULES + "option threshold @cuts.txt\n")
    assert "would overwrite" in run("rules.txt", "scores.npy", "truth.npy", "--tune-thresholds", "cuts.txt", status=1)
    shield, found = shieldc.compile("rules.txt"), evaluate_scores("rules.txt", SCORES, TRUTH)
    Path("cuts.txt").unlink()
    assert evaluate_scores(shield, SCORES, TRUTH, seed=1) == found


@pytest.mark.filterwarnings("error::shieldc.ShieldWarning")
def test_tuning_leaves_softmax_heads_alone(files):
    logits, truth = noisy(torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1]]), bias=-3.0)
    shield = shieldc.compile(text=HEADS, scores="logits", threshold=0.6)
    tuning = evaluate_scores(shield, logits, truth, tune_thresholds="tuned.txt")["tuning"]
    assert tuning["thresholds"][0] < 0.3
    assert figures(evaluate_scores(shield, logits, truth, threshold="@tuned.txt")["repairs"][0]) == figures(
        tuning["after"]
    )


def test_a_refused_repair_gets_a_row_that_says_why(files):
    Path("rules.txt").write_text(f"at most 20 of {', '.join(map(str, range(60)))}")
    np.save("scores.npy", np.full((2, 60), 0.6))
    np.save("truth.npy", np.eye(2, 60))
    lines = run("rules.txt", "scores.npy", "truth.npy").splitlines()
    assert [line.partition("  ")[0] for line in lines if "refused: too large" in line] == [
        "ordered, as given",
        "ordered, as written",
        "ordered, reversed",
    ]
    assert "the limit of 5 " in run("rules.txt", "scores.npy", "truth.npy", "--max-rules", "5", status=1)


@pytest.mark.sample(2)
@pytest.mark.parametrize("repair", ["ordered", "optimal", "nearest"])
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_tuned_thresholds_give_what_is_reported_and_carry_over_to_new_rows(files, repair, kind):
    bias = torch.tensor([-2.0, -3.0, -1.0, 0.0])
    (scores, truth), (new_scores, new_truth) = (noisy(rows=600, seed=seed, bias=bias) for seed in (1, 2))
    if kind == "probabilities":
        scores, new_scores = scores.sigmoid(), new_scores.sigmoid()
    options = {"repair": repair, "scores": kind}
    tuning = evaluate_scores(RULES, scores, truth, tune_thresholds="tuned.txt", **options)["tuning"]
    assert tuning["name"].startswith(repair)
    assert tuning["after"]["invalid_rows"] == 0
    plain, tuned = (shieldc.compile(text=RULES, threshold=each, **options) for each in (0.5, "@tuned.txt"))

    def f1(shield, scores, truth):
        return metrics.f1_score(truth, shield.decode(scores), average="micro")

    assert [tuning[each]["f1"] for each in ("before", "after")] == [f1(each, scores, truth) for each in (plain, tuned)]
    assert f1(tuned, new_scores, new_truth) > f1(plain, new_scores, new_truth) + 0.03


def test_tuning_leaves_alone_rare_fixed_and_detection_columns(tmp_path):
    truth = torch.zeros(100, 5)
    truth[:, 0], truth[:50, 1:3], truth[:9, 3], truth[:60, 4] = 1, 1, 1, 1
    scores = 0.1 + 0.1 * truth  # A threshold of 0.15 would get every label right.
    scores[:, 3] += 0.6
    options = {"detection_label": True, "threshold": [0.05, 0.5, 0.5, 0.5, 0.5], "fixed": "given"}
    rules, path = "labels a b rare given\na :- b", tmp_path / "tuned.txt"
    tuning = evaluate_scores(rules, scores, truth, tune_thresholds=path, **options)["tuning"]
    detection, a, b, rare, given = tuning["thresholds"]
    assert (detection, given) == (0.05, 0.5)
    assert 0.1 <= min(a, b) <= max(a, b) < 0.2
    assert rare == (tuning["shared"] or 0.5)
    shield = shieldc.compile(text=rules, **options | {"threshold": f"@{path}"})
    assert by_name(evaluate_scores(shield, scores, truth))[tuning["name"]]["f1"] == tuning["after"]["f1"]


def test_the_command_says_what_it_tuned_for_and_spares_its_inputs(files, report):
    output = run("rules.txt", "scores.npy", "truth.npy", "--tune-thresholds", "tuned.txt")
    assert f"thresholds tuned for {report['best']['name']}" in output
    assert "they flatter them" in output
    assert output.endswith(" --threshold @tuned.txt\n")
    assert "would overwrite" in run("rules.txt", "scores.npy", "truth.npy", "--tune-thresholds", "truth.npy", status=1)
    with pytest.raises(ShieldError, match="would overwrite"):
        evaluate_scores("rules.txt", SCORES, TRUTH, tune_thresholds="rules.txt")
    assert Path("rules.txt").read_text() == RULES


def test_a_probability_just_out_of_range_counts_as_0_or_1():
    sure = SCORES.round()
    rounded = evaluate_scores(RULES, sure * 1.001 - 0.0005, TRUTH)
    assert rounded["raw"] == evaluate_scores(RULES, sure, TRUTH)["raw"]


def test_true_labels_are_preferred_to_predicted_ones(report):
    def listed(rows):
        return ["|".join(np.array(NAMES)[row.numpy() > 0.5]) for row in rows]

    truth = pd.DataFrame({"labels": listed(SCORES), "true_labels": listed(TRUTH)})
    assert evaluate_scores(RULES, SCORES, truth)["raw"] == report["raw"]


def test_apply_warns_if_it_may_have_taken_the_truth_for_the_scores(tmp_path):
    shieldc.compile(text=RULES).save(shield := tmp_path / "shield.py")
    headings = [prefix + name for prefix in ("", "prob_") for name in NAMES]
    pd.DataFrame(torch.cat([TRUTH, SCORES], 1).numpy(), columns=headings).to_csv(tmp_path / "both.csv")
    result = CliRunner().invoke(main, ["apply", str(shield), str(tmp_path / "both.csv"), "--dry-run"])
    assert 'if the scores are the columns "prob_*"' in result.stderr
