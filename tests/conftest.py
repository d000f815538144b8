import os
import random
from itertools import groupby

import pytest
import torch

# The tensors are small, so more threads, here or in a subprocess, only add contention.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
# Importing OpenVINO would otherwise report to its makers.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test marked `sample(n)`, all but n of the cases are slow."""
    marked = [item for item in items if item.get_closest_marker("sample")]
    for _, group in groupby(marked, lambda item: item.function):
        cases = list(group)
        random.Random(0).shuffle(cases)
        for item in cases[cases[0].get_closest_marker("sample").args[0] :]:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _tiny_floats_count():
    """Older releases of torch.compile load libraries that make the whole process read tiny floats as 0."""
    torch.set_flush_denormal(False)


@pytest.fixture
def proof_alone(monkeypatch):
    """`verify` skips its comparison with what shieldc writes, which any altered file fails."""
    monkeypatch.setattr("shieldc.compiler.audit.verify._altered_part", lambda shield: "")


@pytest.fixture(params=[torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=lambda d: str(d)[6:])
def dtype(request):
    """Each float type that a shield accepts."""
    return request.param


@pytest.fixture(params=["shield", "pt", "py"])
def target(request):
    """Each kind that `support.as_target` takes."""
    return request.param
