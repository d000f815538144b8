"""Builds the C file for other processors, runs it in their emulators, and compares it with the torch code."""

import subprocess
import tempfile
from itertools import product
from pathlib import Path

import torch

import shieldc

RULES = (Path(__file__).parent.parent / "examples" / "street.txt").read_text()
# Not a multiple of any vector's width.
ROWS = 1001
MAIN = """
#include <stdio.h>
#include <stdlib.h>
int shield(const float *, float *, size_t, void *);
extern const size_t shield_labels, shield_workspace_bytes;
int main(void) {
    const size_t row_bytes = shield_labels * sizeof(float);
    float *scores = malloc(ROWS * row_bytes);
    if (fread(scores, row_bytes, ROWS, stdin) != ROWS) return 9;
    const int status = shield(scores, scores, ROWS, malloc(shield_workspace_bytes));
    fwrite(scores, row_bytes, ROWS, stdout);
    return status;
}
"""
WASI = """
const wasi = new (require("node:wasi").WASI)({version: "preview1"});
WebAssembly.instantiate(require("node:fs").readFileSync("main"), wasi.getImportObject())
    .then(({instance}) => process.exit(wasi.start(instance)));
"""
PROCESSORS = {
    "NEON": (["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64", "./main"]),
    "wasm32": (["clang", "--target=wasm32-wasi", "-Wl,-z,stack-size=1048576"], ["node", "--no-warnings", "-e", WASI]),
}


def run_on(processor: str, shield: shieldc.Shield, scores: torch.Tensor, folder: Path) -> torch.Tensor:
    compiler, emulator = PROCESSORS[processor]
    shield.save(folder / "shield.c")
    (folder / "main.c").write_text(MAIN)
    (folder / "input").write_bytes(scores.numpy().tobytes())
    subprocess.run([*compiler, "-O2", f"-DROWS={ROWS}", "main.c", "shield.c", "-o", "main"], cwd=folder, check=True)
    with open(folder / "input", "rb") as given, open(folder / "output", "wb") as output:
        subprocess.run(emulator, cwd=folder, stdin=given, stdout=output, check=True)
    return torch.from_file(str(folder / "output"), size=scores.numel()).reshape(scores.shape)


for processor, repair, kind in product(PROCESSORS, ("nearest", "ordered", "optimal"), ("probabilities", "logits")):
    shield = shieldc.compile(text=RULES, repair=repair, scores=kind, threshold=0.4)
    logits = torch.randn(ROWS, len(shield.labels), generator=torch.Generator().manual_seed(0)) * 3
    logits[0] = torch.nan
    scores = logits if kind == "logits" else logits.sigmoid()
    with tempfile.TemporaryDirectory() as scratch:
        corrected = run_on(processor, shield, scores, Path(scratch))
        assert shield.satisfied(corrected[1:]).all()
        torch.testing.assert_close(corrected, shield(scores), rtol=1e-4, atol=1e-4, equal_nan=True)
    print(f"{processor}, {repair} repair of {kind}: the same scores")
