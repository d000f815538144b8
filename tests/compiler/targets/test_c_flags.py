"""Whatever a compiler is told about floats, the C file is right or does not build."""

import shutil
import subprocess

import numpy as np
import pytest
import torch
from c_support import NATIVE
from near_thresholds import hard_scores
from support import ROOT, compile_ordered

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

# A program, since linking with these flags can change how a whole process treats tiny floats.
FILTER = """
#include <stdio.h>
#include <stdlib.h>
int shield(const float *, float *, size_t, void *);
extern const size_t shield_labels, shield_workspace_bytes;
int main(void) {
    static float scores[1 << 20];
    const size_t count = fread(scores, sizeof(float), 1 << 20, stdin);
    if (shield(scores, scores, count / shield_labels, malloc(shield_workspace_bytes))) return 1;
    return fwrite(scores, sizeof(float), count, stdout) != count;
}
"""
FLAGS = [
    "-funsafe-math-optimizations",
    "-ffast-math -fno-finite-math-only",
    "-fassociative-math -fno-signed-zeros -fno-trapping-math",
    "-freciprocal-math -ffp-contract=fast",
]


def require(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")


@pytest.mark.parametrize("options", [{"repair": "optimal"}, {"repair": "nearest", "threshold": 0.3}])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.sample(1)
def test_loose_arithmetic_is_undone_or_refused(compiler, options, tmp_path):
    require(compiler)
    shield = compile_ordered(text="exactly 1 of 0..3\n4 :- 0\n4 :- 1\nn5 :- 4", **options)
    shield.save(tmp_path / "shield.c")
    (tmp_path / "main.c").write_text(FILTER)
    untied = torch.rand(2000, len(shield.labels), generator=torch.Generator().manual_seed(0))
    scores = torch.cat([hard_scores(shield), untied])

    def corrected(flags):
        command = [compiler, "-O2", NATIVE, *flags.split(), "main.c", "shield.c", "-o", "filter"]
        built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        if built.returncode:
            assert "the guarantees need exact IEEE arithmetic" in built.stderr
            return None
        output = subprocess.run(tmp_path / "filter", input=scores.numpy().tobytes(), capture_output=True, check=True)
        return torch.tensor(np.frombuffer(output.stdout, np.float32)).view_as(scores)

    exact = corrected("")
    for flags in FLAGS + ["-fno-honor-infinities", "-fno-honor-nans"] * (compiler == "clang"):
        if (found := corrected(flags)) is not None:
            assert shield.satisfied(found).all(), flags
            # A fused product moves the last bit of a logarithm, which may settle a tie the other way.
            torch.testing.assert_close(found[-len(untied) :], exact[-len(untied) :], msg=flags)


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_clang_builds_it_for_windows(machine, tmp_path):
    require("clang")
    compile_ordered(ROOT / "examples" / "street.txt").save(tmp_path / "shield.c")
    command = ["clang", f"--target={machine}-pc-windows-msvc", "-ffreestanding", "-O2", "-Wall", "-c", "shield.c"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (built.returncode, built.stderr) == (0, "")
