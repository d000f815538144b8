"""`dim=`, and `shield.correct` on arrays, frames and dicts."""

from importlib import metadata

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from c_support import needs_compiler
from support import as_target

import shieldc

PETS = "labels animal cat dog\nanimal :- cat\nnot cat or not dog\n"
HEADS = """softmax action: approve, decline
labels fraud
softmax queue: fast, slow, none
fraud -> decline
decline -> slow
"""
GIVEN = {"animal": [0.25, 0.875], "cat": [0.75, 0.125], "dog": [0.875, 0.25]}
CORRECTED = {"animal": [0.75, 0.875], "cat": [0.75, 0.125], "dog": [0.25, 0.25]}


def pets(**options):
    return shieldc.compile(text=PETS, order="as-written", **options)


def seeded(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def test_the_version_is_that_of_the_package():
    assert shieldc.__version__ == metadata.version("shieldc")


@pytest.mark.sample(4)
@pytest.mark.parametrize("dim", [0, 1, -2, 2])
def test_every_method_takes_the_axis_of_the_labels(target, dim, tmp_path):
    shield = as_target(shieldc.compile(text=PETS, repair="nearest"), target, tmp_path)
    last = seeded(3, 3, 3)
    goal = shield.decode(last.flip(0)).float()
    moved, moved_goal = last.movedim(-1, dim).contiguous(), goal.movedim(-1, dim)
    for method in (shield, shield.decode, shield.satisfied, shield.marginals):
        assert torch.equal(method(moved, dim=dim), method(last).movedim(-1, dim))
    assert shield(moved, dim=dim).is_contiguous()
    assert shield.nll(moved, moved_goal, dim=dim) == shield.nll(last, goal)
    assert shield.loss(moved, "product", dim=dim) == shield.loss(last, "product")


@pytest.mark.parametrize("backend", ["torch", pytest.param("native", marks=needs_compiler)])
@pytest.mark.parametrize("has_goal", [False, True])
def test_goals_and_gradients_follow_the_axis(backend, has_goal):
    shield, last = pets(backend=backend), seeded(2, 4, 5, 3).requires_grad_()
    goal = shield.decode(last.flip(0)).float() if has_goal else None
    found = shield(last.movedim(-1, 1), goal if goal is None else goal.movedim(-1, 1), dim=1).movedim(1, -1)
    expected = shield(last, goal)
    assert torch.equal(found, expected)
    assert torch.equal(*(torch.autograd.grad(each.square().sum(), last)[0] for each in (found, expected)))


@pytest.mark.parametrize(("dim", "message"), [(-1, "pass dim"), (0, "3 labels along dim 0"), (5, "along dim 5")])
def test_a_wrong_axis_is_an_error(dim, message):
    with pytest.raises(shieldc.ShieldError, match=message):
        pets()(seeded(2, 3, 4), dim=dim)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", ">f4"])
def test_an_array_comes_back_as_one(dtype):
    array = np.array(list(GIVEN.values()), dtype).T[::-1]
    array.flags.writeable = False
    corrected = pets().correct(array)
    assert (corrected.dtype.itemsize, corrected[::-1].T.tolist()) == (array.dtype.itemsize, list(CORRECTED.values()))
    assert np.array_equal(pets().correct(array.T, dim=0), corrected.T)


@pytest.mark.parametrize("scores", ["probabilities", "logits"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_annotations_come_back_in_their_type(dtype, scores):
    corrected = pets(scores=scores).correct(np.array([[0, 1, 1]], dtype))
    assert (corrected.dtype, corrected.tolist()) == (dtype, [[1, 1, 0]])


def test_a_pandas_frame_is_matched_by_name_and_keeps_the_rest():
    frame = pd.DataFrame({"dog": GIVEN["dog"], "id": ["a", "b"], **GIVEN}, index=[7, 7]).astype({"cat": "float32"})
    before = frame.copy()
    expected = pd.DataFrame({"dog": CORRECTED["dog"], "id": ["a", "b"], **CORRECTED}, index=[7, 7])
    pd.testing.assert_frame_equal(pets().correct(frame), expected)
    pd.testing.assert_frame_equal(frame, before)


def test_a_polars_frame():
    corrected = pets().correct(pl.DataFrame({"id": [1, None], **GIVEN}).select("dog", "id", "cat", "animal"))
    assert corrected.equals(pl.DataFrame({"id": [1, None], **CORRECTED}).select("dog", "id", "cat", "animal"))


def test_numbered_and_repeated_columns():
    numbered = shieldc.compile(text="0 :- 1", order="as-written").correct(pd.DataFrame([[0.25, 0.75]]))
    pd.testing.assert_frame_equal(numbered, pd.DataFrame([[0.75, 0.75]]))
    birds = shieldc.compile(text="y_2 :- heron", labels=["crane", "heron", "crane"], order="as-written")
    corrected = birds.correct(pd.DataFrame({"heron": [0.75], "crane": [0.125], "crane.1": [0.25]}))
    assert corrected.iloc[0].tolist() == [0.75, 0.125, 0.75]


@pytest.mark.parametrize("kind", [torch.Tensor.clone, torch.Tensor.numpy])
def test_a_dict_of_heads(kind):
    shield, scores = shieldc.compile(text=HEADS, scores="logits"), seeded(50, 6) * 4 - 2
    at = {name: column for column, name in enumerate(shield.labels)}
    columns = {
        "queue": [at[f"queue:{name}"] for name in ("fast", "slow", "none")],
        "fraud": at["fraud"],
        "action": [at["action:approve"], at["action:decline"]],
    }
    corrected = shield.correct({"id": "kept"} | {key: kind(scores[:, each]) for key, each in columns.items()})
    assert corrected.pop("id") == "kept"
    assert not torch.equal(shield(scores), scores)
    for key, each in columns.items():
        assert type(corrected[key]) is type(kind(scores))
        assert torch.equal(torch.as_tensor(corrected[key]), shield(scores)[:, each])


def test_heads_keep_their_gradients_and_their_axis():
    shield = shieldc.compile(text=HEADS, scores="logits")
    heads = {"action": seeded(4, 2, 5).requires_grad_(), "fraud": seeded(4, 1, 5), "queue": seeded(4, 3, 5)}
    corrected = shield.correct(heads, dim=1)
    assert {key: each.shape for key, each in corrected.items()} == {key: each.shape for key, each in heads.items()}
    assert torch.autograd.grad(corrected["action"].sum(), heads["action"])[0].any()


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        (PETS, pd.DataFrame(GIVEN).rename(columns={"cat": "catt"}), "no column for cat; is catt a misspelling"),
        (PETS, pl.DataFrame(GIVEN | {"cat": [0.5, None]}), "the column cat has no score in row 1"),
        (PETS, pd.DataFrame(GIVEN | {"cat": ["a", "b"]}), "expected numbers in the column cat"),
        (PETS, pl.LazyFrame(GIVEN), "collect"),
        (PETS, [np.zeros((3, 2))] * 3, "found list"),
        (PETS, np.array([[0, 2, 1]]), "annotations, which are 0 or 1"),
        (PETS, np.zeros((2, 4)), r"expected scores of shape \(..., 3\)"),
        (HEADS, {"action": np.zeros((4, 2)), "fraud": np.zeros(4)}, "the dict has no key queue$"),
        (
            HEADS,
            {"action": np.zeros((4, 3)), "fraud": np.zeros(4), "queue": np.zeros((4, 2))},
            "action to have 2 scores",
        ),
        (HEADS, {"action": np.zeros((4, 2)), "fraud": np.zeros(3), "queue": np.zeros((4, 3))}, "the same rows"),
        (HEADS, {"approve": 1, "decline": 0.0, "fraud": 0.5, "queue": [0.2, 0.3, 0.5]}, "mixes floats and annotations"),
        (HEADS, {"action": [0, 0], "fraud": 0.5, "queue": [0.2, 0.3, 0.5]}, "one true class, found 0"),
    ],
)
def test_what_cannot_be_corrected_is_named(text, data, message):
    with pytest.raises(shieldc.ShieldError, match=message):
        shieldc.compile(text=text).correct(data)
