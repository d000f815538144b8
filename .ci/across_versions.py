"""Checks that a shield.pt written under one torch gives the same results under another.

python .ci/across_versions.py WRITER_PYTHON READER_PYTHON LOADER

LOADER is torch.jit, for which the reader needs no shieldc, or shieldc.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

RULES = Path(__file__).resolve().parent.parent / "examples" / "street.txt"

CALLS = """
import torch

def results_of(shield, scores, name):
    scores, is_ordered = scores.detach().requires_grad_(), name.startswith("ordered")
    goal = shield.decode(scores.flip(0)).float()
    loss = shield.loss(scores, "semantic" if name == "sequence" else "product")
    smooth = [shield(scores), shield(scores.t(), dim=0), loss, shield(scores[:0])]
    smooth += [shield(scores, goal)] if is_ordered else [shield.nll(scores, goal), shield.marginals(scores)]
    smooth += [shield(scores, mask=scores[:, 0] > 0)] if name == "sequence" else []
    smooth += [shield.outputs(scores), shield.outputs(scores[:0])] if name == "outputs" else []
    gradients = [torch.autograd.grad(each.square().sum(), scores)[0] for each in smooth if len(each.reshape(-1))]
    exact = [goal, shield.satisfied(scores), shield.satisfied(shield(scores.detach().bfloat16()))]
    exact += smooth[:2] * is_ordered + [shield.satisfied(scores[:0])]
    exact += [shield.most_specific(each, 0.4) for each in (scores, scores[:0])] if name == "outputs" else []
    return {"close": smooth + gradients, "exact": exact, "names": shield.labels + shield.rules}
"""

WRITE = """
import sys, shieldc
results = {}
for repair in ("ordered", "optimal", "nearest"):
    for kind, options in {"plain": {}, "logits": {"scores": "logits", "threshold": 0.3}}.items():
        shield = shieldc.compile(sys.argv[1], repair=repair, **options)
        shield.save(f"{repair}_{kind}.pt")
        scores = torch.rand(500, 12, generator=torch.Generator().manual_seed(0))
        scores = 4 * scores - 2 if kind == "logits" else scores
        results[f"{repair}_{kind}"] = scores, results_of(shield, scores, repair)
for name, rule in {"sequence": "3 -> previous 2 or previous 3", "outputs": "output low = 0 or 1 or 2"}.items():
    shield = shieldc.compile(text="softmax of 0..11\\n" + rule, scores="logits")
    shield.save(name + ".pt")
    results[name] = scores, results_of(shield, scores, name)
torch.save(results, "results")
print("written under", torch.__version__, end="; ")
"""

READ = """
import importlib, sys
for name, (scores, expected) in torch.load("results").items():
    shield = importlib.import_module(sys.argv[1]).load(name + ".pt")
    for _ in range(3):  # TorchScript optimises a method after its first calls.
        found = results_of(shield, scores, name)
        torch.testing.assert_close(found["close"], expected["close"], rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(found["exact"], expected["exact"], rtol=0, atol=0)
        assert found["names"] == expected["names"]
print(sys.argv[1] + ".load under", torch.__version__, "gives the same results")
"""

if __name__ == "__main__":
    # Not resolved: a virtual environment's python is a link out of it.
    writer, reader = (Path(python).absolute() for python in sys.argv[1:3])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([writer, "-W", "ignore", "-c", CALLS + WRITE, RULES], cwd=folder, check=True)
        subprocess.run([reader, "-W", "ignore", "-c", CALLS + READ, sys.argv[3]], cwd=folder, check=True)
        if (command := reader.with_name("shieldc")).exists():
            subprocess.run([command, "verify", "ordered_logits.pt"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
