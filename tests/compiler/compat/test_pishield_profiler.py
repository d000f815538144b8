"""PiShield's profiler, on a made-up clock and GPU."""

import random
from types import SimpleNamespace

import pytest
import torch
from both_libraries import assert_alike, pishield

import shieldc
from shieldc import ShieldError, compat

KINDS = ("all", "time", "gpu")


@pytest.fixture(autouse=True)
def _enabled():
    for library in (compat, pishield()):
        library.Profiler.enable()


@pytest.fixture
def gpu(monkeypatch):
    state = SimpleNamespace(held=0, peak=0)

    def allocate(mebibytes):
        state.held += mebibytes << 20
        state.peak = max(state.peak, state.held)

    def reset(*_):
        state.peak = state.held

    functions = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "synchronize": lambda *_: None,
        "memory_allocated": lambda *_: state.held,
        "max_memory_allocated": lambda *_: state.peak,
        "reset_peak_memory_stats": reset,
        "reset_max_memory_allocated": reset,
    }
    for name, function in functions.items():
        monkeypatch.setattr(torch.cuda, name, function)
    return SimpleNamespace(allocate=allocate, clear=lambda: vars(state).update(held=100 << 20, peak=500 << 20))


@pytest.mark.parametrize("seed", range(6))
def test_nested_watches_each_get_their_own_memory(seed, gpu):
    def program(library):
        gpu.clear()
        rng, root, manager, peaks = random.Random(seed), library.Profiler(), library.PeakMemoryManager(), []

        def work(profiler, depth):
            for _ in range(3):
                gpu.allocate(rng.randint(-5, 9))
                if depth:
                    with profiler.watch(rng.choice("ab")):
                        manager.enter()
                        work(profiler.branch(rng.choice("xy")), depth - 1)
                        peaks.append(manager.exit())

        root.wrap(work)(root, 2)
        return peaks, root.all("gpu"), root.combined("gpu"), root.total("gpu"), manager is root.manager

    assert_alike(program)


def test_reports_before_and_after_a_reset():
    def program(library):
        root, reports = library.Profiler(), []
        inner = root.branch("inner")
        for profiler, name, size in (root, "a", 1), (inner, "b", 3), (root, "a", 2):
            profiler.register(name, size << 21, size << 19, size / 4)
        for _ in range(2):
            reports += [(root.all(kind), root.combined(kind), root.total(kind), inner.total(kind)) for kind in KINDS]
            root.reset()
        library.Profiler.disable()
        with root.watch("unseen"):
            reports.append((library.Profiler.enabled(), inner.wrap(abs)(-2), root.all()))
        return reports, library.Profiler.shared() is library.Profiler.shared()

    assert_alike(program)


def test_a_watch_is_timed_even_if_it_fails_and_is_a_region_too(monkeypatch):
    monkeypatch.setattr(compat.profiling, "time", SimpleNamespace(perf_counter=iter([1, 2, 4, 8]).__next__))
    profiler = compat.Profiler()
    with shieldc.Profiler() as regions, pytest.raises(ZeroDivisionError), profiler.watch("step"):
        profiler.wrap(divmod)(1, 0)
    assert profiler.combined("time") == {"divmod": (2, 2), "step": (7, 7)}
    assert list(regions.regions) == [("step",), ("step", "divmod")]
    assert compat.PeakMemoryManager().stack == []


def test_mistakes_are_named():
    profiler = compat.Profiler({"taken": []})
    for call in (lambda: profiler.total("disk"), lambda: profiler.branch("taken"), compat.PeakMemoryManager().exit):
        with pytest.raises(ShieldError):
            call()
