"""Files of every format version keep opening. Those under formats/ are never rebuilt; a new version adds its own."""

import json

import pytest
import torch
from support import ROOT, jit_load

import shieldc
from shieldc.compiler.audit.verify import verify
from shieldc.runtime.manifest import FORMAT

FILES = sorted((ROOT / "tests" / "formats").glob("*/*.pt"))
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")


def assert_gives_the_stored_outputs(shield, path):
    stored = {name: torch.tensor(value) for name, value in json.loads(path.with_suffix(".json").read_text()).items()}
    scores = stored["scores"]
    torch.testing.assert_close(shield(scores), stored["corrected"], rtol=0, atol=1e-6)
    assert torch.equal(shield(scores) > 0.5, stored["corrected"] > 0.5)
    assert torch.equal(shield.satisfied(scores), stored["satisfied"])
    torch.testing.assert_close(shield.loss(scores), stored["loss"])
    if "goal" in stored:
        torch.testing.assert_close(shield(scores, stored["goal"]), stored["with_goal"], rtol=0, atol=1e-6)


def test_every_version_has_a_file():
    assert {int(path.parent.name) for path in FILES} == set(range(1, FORMAT + 1))


@each_file
@pytest.mark.parametrize("load", [shieldc.load, jit_load])
def test_it_loads(path, load):
    assert_gives_the_stored_outputs(load(path), path)


@each_file
def test_it_verifies_and_saves_again(path, tmp_path):
    assert verify(path).failures == ()
    shieldc.load(path).save(tmp_path / "again.pt")
    assert_gives_the_stored_outputs(shieldc.load(tmp_path / "again.pt"), path)
