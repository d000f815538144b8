"""The `.c` target, built and called as a C programmer would.

UPDATE_GOLDEN=1 rewrites golden/street.c. Read the diff before keeping it.
"""

import math
import os
import re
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
from support import ROOT, compile_ordered

import shieldc
from shieldc.compiler.cli.main import main
from shieldc.runtime.stored.embedded import split_source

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


@pytest.mark.sample(3)
@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS.values())), ids=OPTIONS)
def test_equals_torch_under_full_optimisation(seed, options, tmp_path, monkeypatch):
    use_style(monkeypatch, ("inline", "looped")[seed % 2])
    shield = random_shield(seed, **options)
    check_against_torch(shield, Built(shield, tmp_path, "-O3", NATIVE, "-ffp-contract=fast"))


@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_optimal_repair_of_logits_equals_torch(threshold, tmp_path):
    shield = shieldc.compile(ROOT / "examples/street.txt", repair="optimal", scores="logits", threshold=threshold)
    check_against_torch(shield, Built(shield, tmp_path, "-O2", NATIVE, "-ffp-contract=fast"))


@pytest.mark.parametrize("flags", [["-O0"], ["-O2", "-std=c99", "-DSHIELD_PORTABLE"]], ids=["baseline", "portable"])
@pytest.mark.parametrize("options", ["default", "thresholds"])
def test_equals_torch_without_wide_vectors(flags, options, tmp_path):
    shield = random_shield(20, **OPTIONS[options])
    check_against_torch(shield, Built(shield, tmp_path, *flags))


@pytest.mark.skipif(not IS_X86, reason="needs a compiler for x86")
@pytest.mark.parametrize("repair", ["ordered", "optimal"])
def test_builds_for_avx512(repair, tmp_path):
    shield = shieldc.compile(ROOT / "examples/street.txt", repair=repair)
    shield.save(tmp_path / "shield.c")
    build(*STRICT, "-O2", "-mavx512f", "-c", tmp_path / "shield.c", "-o", tmp_path / "shield.o")


@pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")
@pytest.mark.parametrize(("text", "width"), [("0 :-", 1), ("n2 :- 0 n1", 3), ("3 :- 0", 4), ("", 5), ("1 :- 70", 71)])
def test_any_width(text, width, tmp_path):
    shield = compile_ordered(text=text, num_labels=width)
    check_against_torch(shield, Built(shield, tmp_path, "-O1"))


@pytest.mark.parametrize("options", ["default", "thresholds"])
def test_reports_a_score_out_of_range_and_corrects_the_other_rows(options, tmp_path):
    shield = random_shield(22, parts=1, **OPTIONS[options])
    built, scores = Built(shield, tmp_path), hard_scores(shield)[:11]
    for bad in (-0.0011, 1.0011, math.inf, -math.inf):
        spoilt = scores.clone()
        spoilt[-1, -1] = bad
        assert_same(built(spoilt, status=1)[:-1], shield(scores[:-1]))
    scores[-1] = -0.0
    assert_same(built(scores), shield(scores))


def wide_shield(width=1500):
    return compile_ordered(text="\n".join(f"{child // 3} :- {child}" for child in range(1, width)))


def test_a_large_table_lives_in_the_callers_workspace(tmp_path):
    shield = wide_shield()
    built = Built(shield, tmp_path, "-O2", "-Wframe-larger-than=4096")
    check_against_torch(shield, built)
    scores = torch.rand(1, 1500)
    assert built.function(scores.data_ptr(), scores.data_ptr(), 1, None) == 2


@pytest.mark.parametrize("width", [400, 1000])
def test_thresholds_narrow_the_vectors_rather_than_need_a_workspace(width, tmp_path):
    text = "\n".join(f"{child // 3} :- {child}" for child in range(1, width))
    shield = compile_ordered(text=text, threshold=[0.3, 0.6] * (width // 2))
    built = Built(shield, tmp_path, "-O2", NATIVE, f"-Wframe-larger-than={66 << 10}")
    assert built.workspace_bytes == 0
    check_against_torch(shield, built)


@pytest.mark.sample(1)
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
    compile_ordered(text="1 :- 0").save(tmp_path / "shield.c")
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
    assert subprocess.check_output("./program", text=True) == "2 0.75 0.4375"


@pytest.mark.parametrize("style", ["inline", "looped"])
def test_comments_name_the_rules_and_no_name_escapes_one(style, tmp_path, monkeypatch):
    use_style(monkeypatch, style)
    names = ["car", "vehicle", "*/ boom /*", "what??/", "???=", "slash\\", "caf\u00e9"]
    text = "\n".join(f"{label + 1} :- {label}" for label in range(len(names) - 1))
    shield = compile_ordered(text=text, labels=names)
    check_against_torch(shield, Built(shield, tmp_path, "-std=c11"))
    source = (tmp_path / "shield.c").read_text("utf-8")
    assert "vehicle :- car  [line 1]" in source
    assert "??" not in source
    assert "\\\n" not in source


def source_of(shield, folder):
    shield.save(folder / "shield.c")
    return split_source((folder / "shield.c").read_bytes())[0].decode()


def test_the_example_is_as_in_its_golden_file(tmp_path):
    golden = Path(__file__).parent / "golden/street.c"
    shield = shieldc.compile(ROOT / "examples/street.txt", repair="ordered")
    found = re.sub(r"// built with:.*\n", "", source_of(shield, tmp_path))
    if os.environ.get("UPDATE_GOLDEN") == "1":
        golden.write_text(found, "utf-8")
    assert found == golden.read_text("utf-8")


@pytest.mark.parametrize("repair", ["ordered", "optimal"])
def test_the_rules_come_first_however_many_labels_there_are(repair, tmp_path):
    text = "\n".join(f"{child // 3} :- {child}" for child in range(1, 600))
    options = {"threshold": 0.3, "fixed": [0], "detection_threshold": 0.4, "range_check": False}
    source = source_of(shieldc.compile(text=text, repair=repair, **options), tmp_path)
    opening = "\n".join(source.splitlines()[:60])
    assert "[line " in opening
    assert "#include" not in opening


def test_a_file_holds_only_the_ops_that_it_reaches(tmp_path):
    def helpers(**options):
        source = source_of(compile_ordered(text="not 0 :- 1", **options), tmp_path)
        return {op for op in ("above", "abs", "exp", "log", "mul", "side") if f"{op}32(" in source}

    assert helpers() == {"above", "abs"}
    assert helpers(scores="logits") == helpers(scores="logits", repair="optimal") == {"abs", "mul", "side"}
    assert helpers(repair="optimal") == {"abs", "log", "mul", "side"}


@pytest.mark.parametrize("style", ["inline", "looped"])
def test_any_label_gets_a_name_that_c_accepts(style, tmp_path, monkeypatch):
    use_style(monkeypatch, style)
    usable = {"bus": "BUS", "traffic light": "TRAFFIC_LIGHT", "int": "INT", "width": "WIDTH", "__LINE__": "LINE"}
    others = [
        "EOF",
        "null",
        "infinity",
        "a b",
        "a-b",
        "3d",
        "\u732b",
        "?",
        "Y 0",
        "vector bytes",
        "shield name",
        "inline",
    ]
    names = [*usable, *others]
    shield = compile_ordered(text="\n".join(f"{y + 1} :- {y}" for y in range(len(names) - 1)), labels=names)
    check_against_torch(shield, Built(shield, tmp_path, "-include", "stdio.h", "-include", "math.h"))
    declared = re.findall(r"(\w+) = \d+[, ]", source_of(shield, tmp_path).partition("#include")[0])
    assert declared == [*usable.values(), *(f"Y_{column}" for column in range(len(usable), len(names)))]
