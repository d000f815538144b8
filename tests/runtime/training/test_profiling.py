"""Named regions, and `shieldc profile`."""

import pytest
import torch
from click.testing import CliRunner
from support import compile_ordered

import shieldc
from shieldc.compiler.cli.main import main


def test_regions_nest_and_count_time_and_memory():
    kept = []
    with shieldc.Profiler() as profiler:
        for _ in range(3):
            with shieldc.region("step"):
                with shieldc.region("scratch"):
                    torch.empty(5000, dtype=torch.uint8)
                with shieldc.region("kept"):
                    kept.append(torch.empty(1000, dtype=torch.uint8))
            with shieldc.region("kept"):
                pass
    found = {path: (cost.count, cost.peak_memory, cost.net_memory) for path, cost in profiler.regions.items()}
    assert list(found.items()) == [
        (("step",), (3, 5000, 3000)),
        (("step", "scratch"), (3, 5000, 0)),
        (("step", "kept"), (3, 1000, 3000)),
        (("kept",), (3, 0, 0)),
    ]
    step, inner = profiler.regions["step",], profiler.regions["step", "kept"]
    assert 0 < inner.largest_seconds < inner.total_seconds < step.total_seconds
    assert str(profiler).splitlines()[2].startswith("  scratch")


def test_a_region_records_nothing_when_off():
    with pytest.raises(ZeroDivisionError), shieldc.Profiler(), shieldc.region("fails"):
        _ = 1 / 0
    with torch.profiler.profile() as profile, shieldc.region("unseen"):
        torch.empty(1)
    assert [event.name for event in profile.events()] == ["aten::empty"]


def test_profilers_do_not_nest():
    with shieldc.Profiler(), pytest.raises(shieldc.ShieldError, match="already running"):
        shieldc.Profiler().__enter__()


def test_the_command_shows_each_stratum(tmp_path):
    path = str(tmp_path / "shield.pt")
    compile_ordered(text="1 :- 0\n2 :- 0\n3 :- 1\n3 :- 2", scores="logits").save(path)
    header, first, second, *rest = CliRunner().invoke(main, ["profile", path, "--batch-size", "8"]).stdout.splitlines()
    assert header.split()[:5] == ["stratum", "heads", "rules", "forward", "backward"]
    assert (first.split()[:3], second.split()[:3]) == (["1", "2", "2"], ["2", "1", "2"])
    assert all(float(figure) > 0 for figure in first.split()[3::2])
    assert rest[1].startswith("total")
    refused = CliRunner().invoke(main, ["profile", path, "--device", "abacus"])
    assert (refused.exit_code, refused.stderr[:16]) == (1, "--device: error:")
