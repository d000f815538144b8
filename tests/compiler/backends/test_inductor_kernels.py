"""The Triton kernels that `torch.compile` writes for a GPU, run in Triton's interpreter.

They work in float32 whatever the dtype, and drop the casts in between. A constant must be rounded before it gets there.
"""

import os
import subprocess
import sys

import pytest
from support import require_torch

# In a process of its own, since Triton reads the variable as it is imported.
PROGRAM = r"""
import re
from unittest import mock

import torch, triton
from torch._inductor import async_compile, codecache, config

import shieldc

launches = []


class Interpreted:
    def __init__(self, name, source, device_str=None):
        untuned = re.sub(r"@triton_heuristics\..*?(?=@triton\.jit)", "", source, flags=re.DOTALL)
        untuned = re.sub(r"libdevice\.isnan\((\w+)\)", r"(\1 != \1)", untuned)  # The interpreter has no libdevice.
        self.kernel = getattr(codecache.PyCodeCache.load(untuned), name)

    def run(self, *arguments, stream=None):
        given = dict(zip(self.kernel.arg_names, arguments))
        blocks = self.kernel.arg_names[len(arguments) :]
        sizes = {name: triton.next_power_of_2(given[name.replace("BLOCK", "numel").lower()]) for name in blocks}
        launches.append(self.kernel[(1, 1, 1)](*arguments, **sizes))


config.cpu_backend, config.compile_threads, config.force_disable_caches = "triton", 1, True
mock.patch("torch.utils._triton.triton_hash_with_backend", lambda: "interpreter").start()
mock.patch.object(async_compile.AsyncCompile, "triton", staticmethod(Interpreted)).start()

torch.manual_seed(0)
shield = shieldc.compile(repair="ordered", text="0 :- 1\nn1 :- 2", threshold=0.515)
# An odd number of rows, so that every kernel checks its bounds.
scores = (0.515 + torch.randint(-3, 4, (1001, 3)) * 2.0**-11).half()
corrected = torch.compile(shield, fullgraph=True)(scores)
assert launches
assert shield.satisfied(corrected).all()
assert torch.equal(corrected, shield(scores))
"""


@pytest.mark.slow
def test_float16_scores_next_to_a_threshold():
    pytest.importorskip("triton")
    require_torch("2.13")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
