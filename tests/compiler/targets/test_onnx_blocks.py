"""Large batches of a wide `.onnx` shield, which run in blocks of rows."""

import math

import onnx
import pytest
import torch
from near_thresholds import hard_scores
from support import compile_ordered, open_onnx

import shieldc

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

WIDTH = 500
# Label 0 is in no rule.
RULES = "".join(f"{child // 8 + 1} :- {child}\n" for child in range(2, WIDTH))
OPTIONS = [{}, {"scores": "logits", "threshold": 0.3}, {"repair": "nearest"}]


def saved(options, folder):
    shield, path = compile_ordered(text=RULES, **options), folder / "shield.onnx"
    shield.save(path)
    return shield, path


def large_batch(shield, rows):
    scores = hard_scores(shield)
    return scores[torch.randint(len(scores), (rows,), generator=torch.Generator().manual_seed(0))]


def fewest_rows_in_blocks(path):
    (scores,) = onnx.load(path).graph.initializer
    return math.ceil(onnx.numpy_helper.to_array(scores) / WIDTH)


@pytest.mark.parametrize("options", OPTIONS)
def test_blocks_give_what_small_batches_do(options, tmp_path):
    shield, path = saved(options, tmp_path)
    onnx.checker.check_model(path, full_check=True)
    target, fewest = open_onnx(path), fewest_rows_in_blocks(path)
    scores = large_batch(shield, 2 * fewest + 1)
    expected = shield(scores)
    for start, odd in enumerate((math.nan, math.inf, -math.inf)):
        scores[start::7, start::11] = odd
    piecewise = torch.cat([target(piece) for piece in scores.split(100)])
    assert torch.equal(piecewise[3::7], expected[3::7])
    assert piecewise[scores.isnan()].isnan().all()
    for rows in (0, 1, fewest - 1, fewest, fewest + 1, 2 * fewest - 1, len(scores)):
        torch.testing.assert_close(target(scores[:rows]), piecewise[:rows], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("rows", [1, 2003])
def test_the_batch_may_be_fixed(rows, tmp_path):
    shield, path = saved({}, tmp_path)
    model, scores = onnx.load(path), large_batch(shield, rows)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = rows
    assert torch.equal(open_onnx(model.SerializeToString())(scores), shield(scores))


@pytest.mark.parametrize("options", OPTIONS)
def test_blocks_keep_the_rules_in_openvino(options, tmp_path):
    ov = pytest.importorskip("openvino")
    shield, path = saved(options, tmp_path)
    ov.save_model(ov.convert_model(path), path.with_suffix(".xml"), compress_to_fp16=True)
    compiled = ov.Core().compile_model(path.with_suffix(".xml"), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    scores = large_batch(shield, fewest_rows_in_blocks(path) + 3)
    for batch in (scores, scores[:0], scores[:1], scores[1:]):
        found = torch.from_numpy(compiled(batch.numpy())[0])
        assert shield.satisfied(found).all()
        torch.testing.assert_close(found, shield(batch), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "width"),
    [("1 :- 0", 127), ("".join(f"{label + 1} :- {label} n{label + 600}\n" for label in range(500)), 1100)],
    ids=["narrow", "long"],
)
def test_a_shield_that_blocks_would_not_help_has_no_control_flow(text, width, tmp_path):
    shieldc.compile(text=text, num_labels=width, order="as-written").save(tmp_path / "shield.onnx")
    assert {"If", "Scan"}.isdisjoint(node.op_type for node in onnx.load(tmp_path / "shield.onnx").graph.node)
