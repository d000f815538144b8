"""Options given as mappings, pandas Series and sets, and the files that hold the like."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import shieldc
from shieldc import ShieldError

LABEL2ID = {"B": 1, "I": 2, "O": 0}
ID2LABEL = {"1": "B", "2": "I", "0": "O"}
RULES = 'labels cat dog "traffic light"\ndog :- cat'


def manifest(text=RULES, **options):
    return shieldc.compile(text=text, **options)._manifest


def written(tmp_path, text):
    (tmp_path / "option").write_text(text)
    return tmp_path / "option"


@pytest.mark.parametrize(
    "labels",
    [
        LABEL2ID,
        ID2LABEL,
        {1: "B", 2: "I", 0: "O"},
        {"B": "1", "I": "2", "O": "0"},
        {np.str_(name): np.int64(column) for name, column in LABEL2ID.items()},
        {np.uint8(column): name for name, column in LABEL2ID.items()},
        pd.Series(LABEL2ID),
        pd.Series(ID2LABEL),
        pd.Series(["O", "B", "I"]).sort_values(),
        {"id2label": ID2LABEL, "label2id": LABEL2ID, "hidden_size": 8},
        pd.Series(["O", "B", "I"]),
        pd.Index(["O", "B", "I"]),
        pd.DataFrame(columns=["O", "B", "I"]),
        np.array(["O", "B", "I"]),
        dict.fromkeys("OBI"),
        dict.fromkeys("OBI", 0).keys(),
    ],
)
def test_labels_go_to_the_columns_of_their_ids(labels):
    shield = shieldc.compile(text="not O", labels=labels)
    assert shield(torch.full([3], 0.75)).tolist() == [0, 0.75, 0.75]
    assert shield._manifest.labels.names == ("O", "B", "I")


def test_a_config_object_gives_its_labels_and_not_its_settings():
    config = pytest.importorskip("transformers").BertConfig(id2label=ID2LABEL)
    assert shieldc.compile(text="0 :- 1", labels=config).labels == ["O", "B", "I"]


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ({"0": 1, "1": 0}, ("1", "0")),
        ({"0": "0", "1": "1"}, ("0", "1")),
        ({"1": "10", "0": "20"}, ("20", "10")),
        ({"10": "1", "20": "0"}, ("20", "10")),
        ({"id2label": 1, "label2id": 0}, ("label2id", "id2label")),
    ],
)
def test_names_may_look_like_ids(labels, names):
    assert manifest("0 :- 1", labels=labels).labels.names == names


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"B", "I", "O"}, "a set has no order"),
        (frozenset("BIO"), "a set has no order"),
        ({"O": 0, "B": 2}, "no label has the id 1"),
        ({1: "O", 2: "B"}, "no label has the id 0"),
        (pd.Series(["O", "B"], index=[0, 5]), "no label has the id 1"),
        ({"O": 0, "B": 0}, "O and B both have the id 0"),
        (pd.Series(["O", "B"], index=[0, 0]), "O and B both have the id 0"),
        ({"O": 0, "pad": -100}, "pad has the id -100"),
        ({"0": "O", "-1": "pad"}, "pad has the id -1"),
        ({"O": 0.0, "B": 1.0}, "whole-number ids"),
        ({"O": False, "B": True}, "whole-number ids"),
        ({"O": 0, 1: "B"}, "whole-number ids"),
        ({"0": "1", "1": "2", "2": "0"}, "either the keys or the values"),
        (3, "expected a list"),
    ],
)
def test_doubtful_labels_are_refused(labels, message):
    with pytest.raises(ShieldError, match=f"--labels: error: .*{message}"):
        manifest("not 0", labels=labels)


@pytest.mark.parametrize(
    "config",
    [
        {"id2label": ID2LABEL, "label2id": None},
        {"label2id": LABEL2ID},
        {"architectures": ["Bert"], "id2label": ID2LABEL, "label2id": LABEL2ID},
    ],
)
def test_a_model_configuration_is_a_label_file(config, tmp_path):
    assert manifest("not O", labels=written(tmp_path, json.dumps(config, indent=2))).labels.names == ("O", "B", "I")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(LABEL2ID), "holds an id2label or a label2id"),
        ('{"id2label": {"0": "O"}, "label2id": {"LABEL_0": 0}}', "disagree"),
        ('{"id2label": {"0": "O", "0": "B"}}', 'the key "0" is listed twice'),
        (repr(LABEL2ID), "not valid JSON"),
        ("{1: 'B',\n 0: 'O'}", "not valid JSON"),
    ],
)
def test_other_objects_are_refused_as_label_files(text, message, tmp_path):
    with pytest.raises(ShieldError, match=message):
        manifest("not 0", labels=written(tmp_path, text))


@pytest.mark.parametrize("detection", [False, True])
@pytest.mark.parametrize(
    "threshold",
    [
        {"traffic light": 0.9, "cat": 0.2},
        {2: 0.9, np.int64(0): np.float64(0.2)},
        {"y_2": 0.9, "0": 0.2},
        pd.Series({"traffic light": 0.9, "dog": 0.5, "cat": 0.2}),
        pd.Series([0.9, 0.2], index=[2, 0]),
        pd.Series([0.2, 0.5, 0.9]),
        pd.Series([0.2, 0.5, 0.9])[::-1],
        '{"traffic light": 0.9, "cat": 0.2}',
    ],
)
def test_thresholds_go_by_label(threshold, detection):
    found = manifest(threshold=threshold, detection_label=detection).settings.thresholds
    assert found == (0.5,) * detection + (0.2, 0.5, 0.9)


@pytest.mark.parametrize("threshold", [{"cat": 0.2}, {0: 0.2}, pd.Series({"cat": 0.2}), pd.Series({0: 0.2})])
def test_one_keyed_threshold_is_not_for_every_label(threshold):
    assert manifest(threshold=threshold).settings.thresholds == (0.2, 0.5, 0.5)


@pytest.mark.parametrize(
    "threshold",
    [
        pd.Series([0.1, 0.2, 0.3, 0.4]),
        pd.Series([0.1, 0.2, 0.3, 0.4], index=np.arange(4)),
        pd.Series({"object": 0.1, "dog": 0.3, "cat": 0.2, "traffic light": 0.4}),
    ],
)
def test_a_series_may_start_with_the_detection_column(threshold):
    assert manifest(threshold=threshold, detection_label=True).settings.thresholds == (0.1, 0.2, 0.3, 0.4)


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        ({0.2, 0.3, 0.4}, "a set has no order"),
        ({"trafic light": 0.2}, 'unknown label "trafic light"; did you mean "traffic light"'),
        (pd.Series({"cta": 0.2, "dog": 0.2, "traffic light": 0.2}), "did you mean cat"),
        ({3: 0.2}, "index 3 is out of range"),
        ({-1: 0.2}, "index -1 is out of range"),
        ({"cat": 0.2, 0: 0.3}, "cat is listed twice"),
        (pd.Series({"cat": np.nan}), "found nan"),
        (pd.Series([0.2, 0.3]), "found 2"),
    ],
)
@pytest.mark.parametrize("detection", [False, True])
def test_doubtful_thresholds_are_refused(threshold, message, detection):
    with pytest.raises(ShieldError, match=f"--threshold: error: .*{message}"):
        manifest(threshold=threshold, detection_label=detection)


@pytest.mark.parametrize(
    "text",
    [
        '{\n  "traffic light": 0.9,\n  "cat": 0.2\n}\n',
        "traffic light,0.9\r\ncat,0.2\r\n",
        '# tuned\n"traffic light"\t0.9\ny_0\t0.2\n',
        "0.2, 0.5\n0.9\n",
        "sep=;\ntraffic light;0,9;\n;;\ncat;0,2;\n",
        'cat,"0,2"  \n"traffic light", 0.9  # tuned, by hand\n',
    ],
)
def test_a_threshold_file_may_name_its_labels(text, tmp_path):
    assert manifest(threshold=f"@{written(tmp_path, text)}").settings.thresholds == (0.2, 0.5, 0.9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"cat": 0.2, "cat": 0.3}', "cat is listed twice"),
        ("cat,0.2\ndgo,0.3", "2:1: error: unknown label dgo; did you mean dog"),
        ("cat,0.2\ndog,0,3", "2:1: error: expected only numbers, or a label and a number"),
        ("cat,dog\n0.2,0.3", "error"),
        ("1,0.2\n0,0.3", "a threshold is a probability"),
    ],
)
def test_doubtful_threshold_files_are_refused(text, message, tmp_path):
    with pytest.raises(ShieldError, match=message):
        manifest(threshold=f"@{written(tmp_path, text)}")


@pytest.mark.parametrize("order", [pd.Series(["cat", "dog"])[::-1], pd.Series([1, 0]), dict.fromkeys(["dog", "cat"])])
def test_an_order_is_read_row_by_row(order):
    assert manifest(order=order).order == (1, 0, 2)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("order", {"cat", "dog"}, "a set has no order"),
        ("order", {"cat": 1, "dog": 0}, "found a mapping"),
        ("order", pd.Series({"cat": 1, "dog": 0}), "its index or its values"),
        ("fixed", {"cat": True, "dog": False}, "found a mapping"),
        ("fixed", pd.Series({"cat": 0, "dog": 1}), "its index or its values"),
    ],
)
def test_doubtful_label_lists_are_refused(option, value, message):
    with pytest.raises(ShieldError, match=f"--{option}: error: .*{message}"):
        manifest(**{option: value})


def test_a_set_of_fixed_labels_goes_by_column():
    assert manifest("z :- a", labels=list("abcdefgz"), fixed=set("gfedcba")).settings.fixed == tuple(range(7))
