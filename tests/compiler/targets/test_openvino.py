"""The guarantee in OpenVINO, which folds constants, rewrites arithmetic, and by default saves floats as float16."""

import pytest
import torch
from near_thresholds import hard_scores
from support import ROOT, compile_ordered, open_onnx

import shieldc

ov = pytest.importorskip("openvino")

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

RULES = (ROOT / "examples" / "street.txt").read_text()
HEADS = "labels fraud vip\nsoftmax action: approve, decline, hold\nfraud -> decline or hold\nvip -> not decline\n"
OPTIONS = {
    "plain": {},
    "logits": {"scores": "logits"},
    "threshold": {"threshold": 0.515},
    "logit_threshold": {"scores": "logits", "threshold": 0.3},
    "thresholds": {"threshold": [0.3, 0.5, 1e-5, 0.99, 0.7, 0.1] * 2},
    "detection": {"detection_threshold": 0.3},
    "fixed": {"fixed": [0]},
}


def in_openvino(path, is_compressed):
    model = ov.convert_model(path)
    ov.save_model(model, path.with_suffix(".xml"), compress_to_fp16=is_compressed)
    compiled = ov.Core().compile_model(path.with_suffix(".xml"), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda scores: torch.from_numpy(compiled(scores.numpy())[0])


def assert_keeps_the_rules(shield, path):
    shield.save(path)
    scores = hard_scores(shield)
    expected = open_onnx(path)(scores)
    found, compressed = (in_openvino(path, is_compressed)(scores) for is_compressed in (False, True))
    assert shield.satisfied(found).all()
    assert torch.equal(compressed, found)
    return found, expected


@pytest.mark.sample(6)
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("repair", ["ordered", "optimal", "nearest"])
def test_no_rule_breaks_on_ties(repair, name, tmp_path):
    shield = shieldc.compile(text=RULES, repair=repair, **OPTIONS[name])
    found, expected = assert_keeps_the_rules(shield, tmp_path / "shield.onnx")
    # Where labellings tie to within rounding, the other repairs may pick either.
    agreeing = torch.isclose(found, expected, atol=1e-5).all(1).float().mean()
    assert agreeing == 1 if repair == "ordered" else agreeing > 0.8


@pytest.mark.parametrize("scores", ["probabilities", "logits"])
def test_softmax_heads(scores, tmp_path):
    assert_keeps_the_rules(compile_ordered(text=HEADS, scores=scores), tmp_path / "shield.onnx")
