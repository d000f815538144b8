"""`softmax` lines and ranges, wherever they are read."""

import pytest
import torch
from click.testing import CliRunner
from msgspec import structs
from support import run_on_rules

import shieldc
from shieldc import compat
from shieldc.compiler.audit.source_rules import own_labels, read_stored_text
from shieldc.compiler.cli.main import main
from shieldc.compiler.driver import pipeline
from shieldc.compiler.driver.options import Options
from shieldc.compiler.frontend import names
from shieldc.compiler.frontend.source import text_source
from shieldc.compiler.repairs.job import Observer
from shieldc.runtime.stored.rules import Labels, Softmax

HEAD = "softmax action: approve, decline, hold\n"
LOANS = f"labels fraud\n{HEAD}labels vip\ndecline :- fraud\n"
FULL = ("action:approve", "action:decline", "action:hold")


def read(text, warnings=None, **options):
    warn = pytest.fail if warnings is None else warnings.append
    return pipeline.read(text_source("rules", text), Options(**options), Observer(warn))


def meaning(text):
    return [(each.literals, each.condition, each.bound) for each in read(text, []).rules.statements]


def error_of(text, **options):
    with pytest.raises(shieldc.ShieldError) as caught:
        read(text, [], **options)
    return str(caught.value).splitlines()[0]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_a_head_declares_its_columns_in_file_order():
    job = read(LOANS)
    assert job.rules.labels == Labels(5, ("fraud", *FULL, "vip"), (Softmax("action", 2, (1, 2, 3)),))
    assert job.settings.repair == "nearest"
    assert meaning(LOANS) == meaning(LOANS.replace("decline :-", "action:decline :-")) == [((4,), (0,), None)]
    corrected = shieldc.compile(text=LOANS)(torch.tensor([0.99, 0.5, 0.4, 0.1, 0.3]))
    assert corrected[1:4].argmax() == 1


@pytest.mark.parametrize(
    ("text", "count", "heads"),
    [
        ("softmax of 8..17", 18, [("", tuple(range(8, 18)))]),
        ("  SOFTMAX OF 3 y_0, 1 .. 2.  # any order", 4, [("", (0, 1, 2, 3))]),
        ("softmax kind of b..c\nlabels a b c", 3, [("kind", (1, 2))]),
        ('softmax of a "b c"\nsoftmax "x y" : p "q r"\nlabels a "b c"', 4, [("", (2, 3)), ("x y", (0, 1))]),
    ],
)
def test_heads_need_no_rules(text, count, heads):
    labels = read(text).rules.labels
    assert (labels.count, [(head.name, head.classes) for head in labels.softmax]) == (count, heads)
    scores = torch.rand(4, count)
    assert torch.equal(shieldc.compile(text=text)(scores), scores)


def test_a_full_name_goes_before_a_short_one():
    assert meaning(f"labels hold\n{HEAD}hold :- action:hold") == [((0,), (6,), None)]
    warnings = []
    read("labels a b\nsoftmax kind: a, b", warnings)
    assert ["`softmax kind of ...`" in each.message for each in warnings] == [True]


@pytest.mark.parametrize(
    ("ranged", "listed"),
    [
        ("at most 1 of 1..3, n0 :- 4..4", "at most 1 of 1, 2, 3, n0 :- 4"),
        ('a :- b.."d d", e.', 'a :- b, c, "d d", e'),
        (":- y_0 .. c", ":- a, b, c"),
    ],
)
def test_a_range_is_its_labels(ranged, listed):
    assert meaning(f'labels a b c "d d" e\n{ranged}') == meaning(f'labels a b c "d d" e\n{listed}')


@pytest.mark.parametrize(
    "value", ["1..3", "b..3", 'b.."d d"', "b .. d d", '"b"..c, d d', "b..c 3", ["b..d d"], [1, "2..3"]]
)
def test_options_take_ranges(value):
    job = read('labels a b c "d d" e\nordering c..e a..b\na :- b', order=value, fixed=value)
    assert job.order == job.settings.fixed == (1, 2, 3)
    assert job.rules.ordering == (2, 3, 4, 0, 1)


def test_a_name_with_dots_is_no_range():
    assert read("0 :- 1", labels=["a", "b", "c", "a..c"], fixed="a..c").settings.fixed == (3,)


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("softmax a: x, y\nsoftmax b: x, z\ny :- x", "3:6", "write one of a:x, b:x"),
        ("softmax a: x, y\nsoftmax b: x, z\nx y :- z", "3:1", "cannot be a tag"),
        ("softmax a: x, y\nx :- a", "2:6", "a is a softmax head; write one of a:x, a:y"),
        (f"{HEAD}aprove", "2:1", "did you mean approve?"),
        ("softmax of 0..2\nsoftmax of 4, 2..3", "2:15", "y_2 is in the head at line 1 too"),
        ("softmax of x, c\nlabels c\nsoftmax a: x, y", "1:12", "a:x is in the head at line 3 too"),
        ("softmax of 0 1 0", "1:16", "in this head twice"),
        ("softmax a: x, x", "1:15", "already names column 0"),
        ("softmax a: x\nsoftmax a: y", "2:9", "already names the head at line 1"),
        ("softmax of 0, not 1", "1:15", "cannot be negated"),
        ("softmax a: x, not y", "1:15", "cannot be negated"),
        ("softmax of 0, n1", "1:15", "negation"),
        ("softmax a: 0..9", "1:12", "`softmax a of ...`"),
        ("softmax a:x, y", "1:12", "a space after the colon"),
        ("softmax x y z", "1:11", "or `softmax of a, b, c`"),
        ("softmax a:", "1:11", "expected a label"),
        ("softmax of 3..1", "1:12", "runs backwards"),
        ("labels a b\nsoftmax of 0..2", "2:12", "out of range"),
        ("labels a..c", "1:8", "already declared"),
        ("labels a: b", "1:9", "unexpected `:`"),
        ("0 :- not 1..3", "1:10", "none of it or not all of it"),
        ("0..2 :- 3", "1:1", "stands in a list"),
        ("at most 1 of 0..2, 1..3", "1:20", "y_1 is in the group twice"),
        ("ordering 0..2 2..3", "1:15", "y_2 is in the order twice"),
        (":- 0..99999999", "1:4", "limit of 500,000 labels"),
    ],
)
def test_errors_point_at_the_cause(text, place, words):
    assert error_of(text).startswith(f"rules:{place}: error: ")
    assert words in error_of(text)


def test_ranges_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(names, "MAX_LABELS_IN_RANGES", 25)
    assert error_of(":- 0..9\n" * 3).startswith("rules:3:4: error: the ranges up to this one hold more")


@pytest.mark.parametrize(
    ("text", "given", "names", "classes"),
    [
        (LOANS, ["fraud", *FULL, "vip"], ("fraud", *FULL, "vip"), (1, 2, 3)),
        (LOANS, ["fraud", "approve", "decline", "hold", "vip"], ("fraud", *FULL, "vip"), (1, 2, 3)),
        (LOANS, ["fraud", "vip"], ("fraud", *FULL, "vip"), (1, 2, 3)),
        (HEAD, ["hold", "x", "action:approve", "decline"], (FULL[2], "x", *FULL[:2]), (0, 2, 3)),
        (HEAD, ["x", "y"], ("x", "y", *FULL), (2, 3, 4)),
        ("softmax of y..z", ["x", "y", "z"], ("x", "y", "z"), (1, 2)),
    ],
)
def test_label_lists_meet_heads(text, given, names, classes):
    warnings = []
    labels = read(text, warnings, labels=given).rules.labels
    assert (labels.names, labels.softmax[0].classes) == (names, classes)
    assert len(warnings) == (given == ["x", "y"])
    # As when the text in an artefact is read again.
    assert read(text, labels=names).rules.labels == labels


def test_label_lists_that_do_not_fit_are_refused():
    assert "column 1 is action:approve here and hold there" in error_of(LOANS, labels=["fraud", "hold"])
    assert "but not action:hold" in error_of(HEAD, labels=["approve", "decline", "hodl"])


@pytest.mark.parametrize(
    "value", ["action", '"action"', "approve..hold", "approve, decline, 3", ["action"], {"action"}]
)
def test_a_head_is_fixed_whole(value):
    assert read(LOANS, fixed=value).settings.fixed == (1, 2, 3)
    assert read(LOANS, fixed=value, detection_label=True).settings.fixed == (2, 3, 4)


def test_options_that_do_not_suit_a_head():
    assert "the list lacks action:hold" in error_of(LOANS, fixed="approve, decline")
    assert error_of(LOANS, repair="ordered").startswith("--repair: error: the softmax head at line 2 needs nearest")
    assert error_of(f"{LOANS}option repair optimal").startswith("rules:5:15: error: the softmax head")
    assert "write one of a:x, b:x" in error_of("softmax a: x, y\nsoftmax b: x, z", order="x")
    assert read(LOANS, order="hold, vip", coherency="none").settings.repair == "nearest"


def test_thresholds_leave_classes_alone():
    assert read(LOANS, threshold=0.3).settings.thresholds == (0.3, 0.5, 0.5, 0.5, 0.3)
    warnings = []
    assert read(LOANS, warnings, threshold={"hold": 0.2, "vip": 0.7}).settings.thresholds == (0.5, 0.5, 0.5, 0.5, 0.7)
    assert [each.message.endswith("no threshold applies to action:hold") for each in warnings] == [True]


def test_score_files_may_use_short_names(tmp_path):
    shieldc.compile(text=LOANS).save(tmp_path / "shield.py")
    (tmp_path / "in.csv").write_text("hold,vip,action:approve,fraud,decline\n0.1,0.3,0.5,0.99,0.4\n")
    run("apply", tmp_path / "shield.py", tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    output = (tmp_path / "out.csv").read_text()
    _, _, approve, _, decline = map(float, output.splitlines()[1].split(","))
    assert decline > approve


@pytest.mark.parametrize("options", [{}, {"detection_label": True}, {"detection_forced": True}])
def test_stored_heads_are_checked_against_the_text(options):
    text = LOANS + "softmax size: small, large"
    manifest = pipeline.compile_source(text_source("rules", text), Options(**options), Observer(pytest.fail))
    assert own_labels(manifest) == read(text).rules.labels
    assert read_stored_text(manifest, "stored")
    fewer = structs.replace(manifest, labels=structs.replace(manifest.labels, softmax=manifest.labels.softmax[:1]))
    assert not read_stored_text(fewer, "stored")


@pytest.mark.parametrize(
    ("new", "status", "words"),
    [
        (LOANS.replace("decline :- fraud", "not approve :- fraud\nnot hold :- fraud"), 0, "logically equal"),
        (f"{HEAD}labels vip fraud\ndecline :- fraud", 0, "their columns differ"),
        (f"labels fraud {' '.join(FULL)} vip\n2 :- 0\nexactly 1 of 1..3", 0, "old.py:2 is not a head of"),
        (f"labels fraud {' '.join(FULL)} vip\n2 :- 0", 1, "old.py:2: exactly 1 of action:approve"),
        ("softmax action: approve, refer", 1, "new.txt:1 is not a head of"),
        (f"{HEAD}decline :- fraud", 0, "logically equal"),
    ],
)
def test_diff_knows_that_one_class_is_true(new, status, words, tmp_path):
    shieldc.compile(text=LOANS).save(tmp_path / "old.py")
    (tmp_path / "new.txt").write_text(new)
    result = run("diff", tmp_path / "old.py", tmp_path / "new.txt")
    assert result.exit_code == status
    assert words in result.stdout


def test_check_finds_what_a_head_forces(tmp_path):
    result = run_on_rules(tmp_path, f"{HEAD}not approve\nnot hold")
    assert "rules.txt:1:1: warning: the rules force action:decline always on" in result.stderr


def test_check_takes_a_large_head_in_a_few_questions(tmp_path):
    text = "softmax of 0..1999\n" + "".join(f"2000 :- {column}\n" for column in range(2000))
    assert "the rules force y_2000 always on" in run_on_rules(tmp_path, text).stderr


def test_the_compatible_loss_reads_only_the_statements(tmp_path):
    (tmp_path / "heads.txt").write_text(LOANS)
    (tmp_path / "plain.txt").write_text("2 :- 0")
    scores = torch.rand(6, 5)
    assert compat.ShieldLoss(5, tmp_path / "heads.txt")(scores) == compat.ShieldLoss(5, tmp_path / "plain.txt")(scores)


@pytest.mark.parametrize("word", ["option", "softmax", "OPTION"])
@pytest.mark.parametrize("line", ["{}", "{}.", "{} or repair", " {} :- repair", "repair :- {} nearest", "{} # of 0 1"])
def test_the_keywords_are_still_labels(word, line):
    text = "labels {} repair nearest\n" + line
    assert meaning(text.format(word, word)) == meaning(text.format("plain", "plain"))


@pytest.mark.parametrize("word", ["option", "softmax"])
@pytest.mark.parametrize("rule", ["repair :- nearest", "not repair:-", '"#" :- repair'])
def test_the_keywords_are_still_tags(word, rule):
    declaration = 'labels repair nearest "#"\n'
    assert meaning(f"{declaration}{word} {rule}") == meaning(declaration + rule)
