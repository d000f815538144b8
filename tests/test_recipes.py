"""Runs the code of docs/recipes.md as it is written. Each recipe ends by asserting its result."""

import re
import subprocess
import sys

import pytest
from support import ROOT, require_torch

PAGE = (ROOT / "docs" / "recipes.md").read_text("utf-8")
RECIPES = dict(re.findall(r"^## (.*?)\n.*?```python\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))

# What the page says in a comment and in words.
FROM_A_PLAIN_MODEL = """
hf.BertModel(hf.BertConfig(**sizes)).save_pretrained("plain")
config = ShieldedConfig(**{**hf.BertConfig.from_pretrained("plain").to_diff_dict(), **settings})
ShieldedClassifier.from_pretrained("plain", config=config).save_pretrained("tuned")
model = hf.AutoModelForSequenceClassification.from_pretrained("tuned")
with torch.no_grad():
    model.classifier.weight.zero_()
    model.classifier.bias.copy_(torch.tensor([-1.0, 3.0, 2.0]))
assert (model(torch.zeros(1, 5, dtype=torch.long)).logits > 0).tolist() == [[True, True, False]]
"""


@pytest.mark.sample(1)
@pytest.mark.parametrize("heading", RECIPES)
def test_recipe(heading, tmp_path):
    program = RECIPES[heading]
    if "transformers" in program:
        require_torch("2.6")
        program += FROM_A_PLAIN_MODEL
    (tmp_path / "rules.txt").write_text(re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1])
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
