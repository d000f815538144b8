"""Checks that a shield.pt written under either of two torch versions opens under the other.

python .ci/across_versions.py PINNED_PYTHON NEWEST_PYTHON
"""

import subprocess
import sys
import tempfile
from pathlib import Path

RULES = Path(__file__).resolve().parent.parent / "examples" / "street.txt"

WRITE = """
import sys, torch, shieldc
results = {}
ordered = {"repair": "ordered"}
variants = {"nearest": {}, "plain": ordered, "logits": {**ordered, "scores": "logits", "threshold": 0.3}}
for name, options in variants.items():
    shield = shieldc.compile(sys.argv[1], **options)
    shield.save(f"{name}.pt")
    scores = torch.rand(500, 12, generator=torch.Generator().manual_seed(0), requires_grad=True)
    corrected = shield(scores)
    (gradient,) = torch.autograd.grad(corrected.square().sum(), scores)
    results[name] = scores, corrected, gradient, shield.satisfied(scores)
torch.save(results, "results")
print("written under", torch.__version__, end="; ")
"""

READ = """
import torch, {module}
for name, (scores, corrected, gradient, satisfied) in torch.load("results").items():
    shield = {module}.load(name + ".pt")
    found = shield(scores)
    torch.testing.assert_close(found, corrected, rtol=torch.finfo().eps, atol=0)
    torch.testing.assert_close(torch.autograd.grad(found.square().sum(), scores)[0], gradient)
    assert torch.equal(shield.satisfied(scores), satisfied)
print("{module}.load under", torch.__version__, "gives the same results")
"""


def check(writer: Path, reader: Path, module: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([writer, "-c", WRITE, RULES], cwd=folder, check=True)
        subprocess.run([reader, "-W", "ignore", "-c", READ.format(module=module)], cwd=folder, check=True)


if __name__ == "__main__":
    # Not resolved: a virtual environment's python is a link out of it.
    pinned, newest = (Path(python).absolute() for python in sys.argv[1:])
    check(pinned, newest, "shieldc")
    check(newest, pinned, "torch.jit")
