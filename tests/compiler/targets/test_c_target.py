"""The `.c` target, built and called as a C programmer would."""

import math
import subprocess
from pathlib import Path

import pytest
import torch
from c_support import (
    IS_X86,
    NATIVE,
    OPTIONS,
    STRICT,
    Built,
    assert_same,
    build,
    cc,
    needs_compiler,
    random_shield,
    use_style,
)
from click.testing import CliRunner
from near_thresholds import hard_scores

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.compiler.targets.c.steps import FLOAT, CProgram
from shieldc.runtime.stored.plan import Program, Step

pytestmark = needs_compiler


# Every array has exactly its size, so that a sanitiser sees any step outside it.
ODD_BATCHES = """
#include <stdlib.h>
#include <string.h>
int shield(const float *, float *, size_t, void *);
extern const size_t shield_labels, shield_workspace_bytes;
int main(void) {
    for (size_t rows = 0; rows < 36; rows++) {
        size_t count = rows * shield_labels;
        float *scores = malloc(count * sizeof(float)), *corrected = malloc(count * sizeof(float));
        char *workspace = malloc(shield_workspace_bytes + 1);
        for (size_t i = 0; i < count; i++) scores[i] = i % 97 == 96 ? __builtin_nanf("") : rand() % 101 / 100.0f;
        if (shield(scores, corrected, rows, workspace + 1) || shield(scores, scores, rows, workspace + 1)) return 1;
        if (memcmp(scores, corrected, count * sizeof(float))) return 2;
        free(scores), free(corrected), free(workspace);
    }
    return 0;
}
"""


def check_against_torch(shield, built):
    scores = hard_scores(shield)
    for rows in (0, 1, 3, 7, 8, 9, 17, len(scores)):
        batch = scores[len(scores) - rows :]
        assert_same(built(batch), shield(batch))
        assert_same(built(batch, in_place=True), shield(batch))

    spoilt = scores.clone()
    rows = torch.arange(0, len(scores), 3)
    spoilt[rows, rows % scores.size(1)] = math.nan
    corrected, clean = built(spoilt, in_place=True), ~spoilt.isnan().any(1)
    assert corrected[spoilt.isnan()].isnan().all()
    assert_same(corrected[clean], shield(scores)[clean])


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS.values())), ids=OPTIONS)
def test_equals_torch_under_full_optimisation(seed, options, tmp_path, monkeypatch):
    use_style(monkeypatch, ("inline", "looped")[seed % 2])
    shield = random_shield(seed, **options)
    check_against_torch(shield, Built(shield, tmp_path, "-O3", NATIVE, "-ffp-contract=fast"))


@pytest.mark.parametrize("flags", [["-O0"], ["-O2", "-std=c99", "-DSHIELD_PORTABLE"]], ids=["baseline", "portable"])
@pytest.mark.parametrize("options", ["default", "thresholds"])
def test_equals_torch_without_wide_vectors(flags, options, tmp_path):
    shield = random_shield(20, **OPTIONS[options])
    check_against_torch(shield, Built(shield, tmp_path, *flags))


@pytest.mark.skipif(not IS_X86, reason="needs a compiler for x86")
def test_builds_for_avx512(tmp_path):
    shield = random_shield(21, parts=1)
    shield.save(tmp_path / "shield.c")
    build(*STRICT, "-O2", "-mavx512f", "-c", tmp_path / "shield.c", "-o", tmp_path / "shield.o")


@pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")
@pytest.mark.parametrize(("text", "width"), [("0 :-", 1), ("n2 :- 0 n1", 3), ("3 :- 0", 4), ("", 5), ("1 :- 70", 71)])
def test_any_width(text, width, tmp_path):
    shield = shieldc.compile(text=text, num_labels=width)
    check_against_torch(shield, Built(shield, tmp_path, "-O1"))


@pytest.mark.parametrize("options", ["default", "thresholds"])
def test_reports_a_score_out_of_range_and_corrects_the_other_rows(options, tmp_path):
    shield = random_shield(22, parts=1, **OPTIONS[options])
    built, scores = Built(shield, tmp_path), hard_scores(shield)[:11]
    for bad in (-1e-45, 1 + 2**-23, math.inf, -math.inf):
        spoilt = scores.clone()
        spoilt[-1, -1] = bad
        assert_same(built(spoilt, status=1)[:-1], shield(scores[:-1]))
    scores[-1] = -0.0
    assert_same(built(scores), shield(scores))


def wide_shield(width=1500):
    return shieldc.compile(text="\n".join(f"{child // 3} :- {child}" for child in range(1, width)))


def test_a_large_table_lives_in_the_callers_workspace(tmp_path):
    shield = wide_shield()
    built = Built(shield, tmp_path, "-O2", "-Wframe-larger-than=4096")
    check_against_torch(shield, built)
    scores = torch.rand(1, 1500)
    assert built.function(scores.data_ptr(), scores.data_ptr(), 1, None) == 2


@pytest.mark.parametrize("kind", ["detection", "detection-thresholds", "wide"])
def test_clean_under_sanitisers(kind, tmp_path):
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", NATIVE, "-o", tmp_path / "program"]
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }")
    if cc(*flags, tmp_path / "empty.c").returncode or subprocess.run(tmp_path / "program").returncode:
        pytest.skip("the sanitisers do not work here")
    (wide_shield() if kind == "wide" else random_shield(23, parts=1, **OPTIONS[kind])).save(tmp_path / "shield.c")
    (tmp_path / "main.c").write_text(ODD_BATCHES)
    build(*flags, tmp_path / "shield.c", tmp_path / "main.c")
    ran = subprocess.run(tmp_path / "program", capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")


@pytest.mark.parametrize("flag", ["-ffast-math", "-ffinite-math-only"])
def test_refuses_fast_math(flag, tmp_path):
    shieldc.compile(text="1 :- 0").save(tmp_path / "shield.c")
    built = cc(flag, "-fsyntax-only", tmp_path / "shield.c")
    assert built.returncode != 0
    assert "without -ffast-math" in built.stderr


def test_two_shields_from_the_command_line_link_together(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rule in (("raising", "1 :- 0"), ("lowering", "n1 :- 0")):
        Path("rules.txt").write_text(rule)
        assert CliRunner().invoke(main, ["compile", "rules.txt", "-o", f"{name}.c"]).exit_code == 0
        build(f"-DSHIELD_NAME={name}", "-c", f"{name}.c")
    Path("main.c").write_text("""
        #include <stdio.h>
        int raising(const float *, float *, size_t, void *), lowering(const float *, float *, size_t, void *);
        extern const size_t raising_labels;
        int main(void) {
            float scores[] = {0.75f, 0.625f}, raised[2], lowered[2];
            if (raising(scores, raised, 1, NULL) || lowering(scores, lowered, 1, NULL)) return 1;
            printf("%zu %g %g", raising_labels, raised[1], lowered[1]);
        }
    """)
    build("main.c", "raising.o", "lowering.o", "-o", "program")
    assert subprocess.check_output("./program", text=True) == "2 0.75 0.25"


@pytest.mark.parametrize("style", ["inline", "looped"])
def test_comments_name_the_rules_and_no_name_escapes_one(style, tmp_path, monkeypatch):
    use_style(monkeypatch, style)
    names = ["car", "vehicle", "*/ boom /*", "what??/", "???=", "slash\\", "caf\u00e9"]
    text = "\n".join(f"{label + 1} :- {label}" for label in range(len(names) - 1))
    shield = shieldc.compile(text=text, labels=names)
    check_against_torch(shield, Built(shield, tmp_path, "-std=c11"))
    source = (tmp_path / "shield.c").read_text("utf-8")
    assert "vehicle :- car  [line 1]" in source
    assert "??" not in source
    assert "\\\n" not in source


def test_a_step_reads_all_its_operands_before_it_writes():
    swap = Step("not", 0, ((1, 0),))
    (lines,) = CProgram("apply", Program(2, (0, 1), 2, ((swap,),)), FLOAT, 1.0).statements()
    variables = {"slot": {0: 0.25, 1: 0.125}, "total": 1.0}
    exec("\n".join(lines), variables)
    assert (variables["slot"][0], variables["slot"][1]) == (0.875, 0.75)
