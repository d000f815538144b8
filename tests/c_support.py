"""What the tests of the `.c` target and of the native back end share."""

import ctypes
import os
import platform
import random
import shlex
import shutil
import subprocess

import pytest
import torch
from random_rules import random_rule_set

import shieldc
from shieldc.compiler.targets.c import steps

CC = shlex.split(os.environ.get("CC") or "cc")
needs_compiler = pytest.mark.skipif(shutil.which(CC[0]) is None, reason=f"no C compiler: {CC[0]} is not on PATH")

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
IS_X86 = platform.machine() == "x86_64"
NATIVE = "-march=native" if IS_X86 else "-mcpu=native"

# "each" stands for a threshold of its own for each label.
OPTIONS = {
    "default": {},
    "logits": {"scores": "logits"},
    "unchecked": {"range_check": False, "coherency": "pishield"},
    "thresholds": {"threshold": "each"},
    "logit-thresholds": {"threshold": "each", "scores": "logits"},
    "detection-label": {"detection_forced": True, "coherency": "none"},
    "detection": {"detection_threshold": 0.3},
    "logit-detection": {"detection_threshold": 0.3, "scores": "logits"},
    "detection-thresholds": {"detection_threshold": 0.6, "threshold": 0.3},
}


def use_style(monkeypatch, style):
    monkeypatch.setattr(steps, "MOST_INLINE_SIZE", {"inline": 10**9, "looped": 0}[style])


def random_shield(seed, parts=4, **options):
    """Several random rule sets side by side, so that one build covers them all."""
    lines, order = [], []
    for rules in map(random_rule_set, range(seed * parts, (seed + 1) * parts)):
        first = len(order)
        lines += [" or ".join(f"{'not ' * (not sign)}y_{first + y}" for y, sign in each) for each in rules.clauses]
        order += [first + label for label in rules.order]
    if options.get("threshold") == "each":
        rng = random.Random(seed)
        options["threshold"] = [rng.choice([0.3, 0.5, 0.7, 1e-6, rng.uniform(0.01, 0.99)]) for _ in order]
    return shieldc.compile(text="\n".join(lines), num_labels=len(order), order=order, **options)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def cc(*arguments):
    return subprocess.run([*CC, *map(str, arguments)], capture_output=True, text=True)


def build(*arguments):
    built = cc(*arguments)
    assert (built.returncode, built.stderr) == (0, "")


class Built:
    """A shield's C file, or one that is given as text, as a shared library."""

    def __init__(self, shield, folder, *flags):
        if isinstance(shield, str):
            (folder / "shield.c").write_text(shield)
        else:
            shield.save(folder / "shield.c")
        build(*STRICT, *flags, "-shared", "-fPIC", folder / "shield.c", "-o", folder / "shield.so")
        library = ctypes.CDLL(str(folder / "shield.so"))
        self.function = library.shield
        self.function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
        self.workspace_bytes = ctypes.c_size_t.in_dll(library, "shield_workspace_bytes").value

    def __call__(self, scores, in_place=False, status=0):
        corrected = scores.clone() if in_place else torch.empty_like(scores)
        workspace = ctypes.create_string_buffer(self.workspace_bytes) if self.workspace_bytes else None
        source = corrected if in_place else scores
        assert self.function(source.data_ptr(), corrected.data_ptr(), len(scores), workspace) == status
        return corrected
