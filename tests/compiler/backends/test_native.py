"""`backend="native"` against the torch code, and its cache."""

import copy
import math
import os
import pickle
import shlex
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from c_support import CC, OPTIONS, assert_same, needs_compiler, random_shield, use_style
from near_thresholds import hard_scores
from random_rules import plain_scores
from support import compile_ordered, require_torch, require_torchscript

import shieldc
from shieldc.compiler.backends.native_autograd import backward_op, forward_op
from shieldc.compiler.backends.native_cache import built_library
from shieldc.compiler.repairs import repair_of
from shieldc.compiler.targets.c.libraries import library_source

pytestmark = needs_compiler

TINY_SOURCE = "int answer(void) { return 42; }"


@pytest.fixture(scope="module", autouse=True)
def _shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHIELDC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIELDC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def reference():
    return random_shield(30, parts=2)


@pytest.fixture(scope="module")
def native(_shared_cache):
    return random_shield(30, parts=2, backend="native")


@pytest.fixture
def scores(reference):
    return plain_scores(13, reference._manifest.labels.count)


def without_fallback(shield):
    """The shield's kernel alone, which returns None where the shield would turn to the torch code."""
    return lambda scores, goal=None, strata=None: shield._kernel(scores, goal, strata)


def values_and_gradient(shield, scores, *arguments):
    scores = scores.detach().requires_grad_()
    corrected = shield(scores, *arguments)
    # Whole numbers add up exactly in any order.
    weights = (torch.arange(scores.numel()) % 7 + 1).to(scores.dtype).view(scores.shape)
    return corrected.detach(), torch.autograd.grad(corrected, scores, weights)[0]


@pytest.mark.sample(1)
@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS.values())), ids=OPTIONS)
def test_values_and_gradients_equal_torch(seed, options, monkeypatch):
    use_style(monkeypatch, ("looped", "inline")[seed % 2])
    reference, native = (random_shield(seed + 10, **options, backend=backend) for backend in ("torch", "native"))
    kernel = without_fallback(native)
    # A NaN sends a goal or a gradient with thresholds to the torch code.
    with_nan = native if reference._manifest.settings.thresholds else kernel
    scores = hard_scores(reference, seed)
    cut = 0.0 if options.get("scores") == "logits" else 0.5
    valid = (reference(scores.flip(0)) > cut).float()
    invalid = plain_scores(*scores.shape, seed=seed + 1).round()

    for strata in (None, *range(len(reference.strata) + 2)):
        assert_same(kernel(scores, None, strata), reference(scores, None, strata))
        for goal in (None, valid, invalid):
            assert_same(kernel(scores, goal, strata), reference(scores, goal, strata))
            assert_same(*(values_and_gradient(each, scores, goal, strata) for each in (kernel, reference)))

    for rows in (0, 1, 3, 5, 9, 17):
        for goal in (None, invalid[:rows]):
            assert_same(*(values_and_gradient(each, scores[40 : 40 + rows], goal) for each in (kernel, reference)))

    spoilt = scores.clone()
    rows = torch.arange(0, len(scores), 3)
    spoilt[rows, rows % scores.size(1)] = torch.where(rows % 2 == 0, math.nan, -math.nan)
    clean = ~spoilt.isnan().any(1)
    for goal in (None, invalid):
        corrected, gradient = values_and_gradient(with_nan, spoilt, goal)
        assert corrected[spoilt.isnan()].isnan().all()
        expected = values_and_gradient(reference, scores, goal)
        assert_same((corrected[clean], gradient[clean]), tuple(each[clean] for each in expected))


def test_any_shape_layout_and_goal_dtype(native, reference, scores):
    kernel = without_fallback(native)
    cube = scores[:12].view(3, 4, -1)
    views = [scores[0], cube, cube.transpose(0, 1), scores[::2], scores.t().contiguous().t(), cube[:1].expand(5, 4, -1)]
    for view in views:
        before = view.clone()
        for goal in (None, view < 0.5, (view < 0.5).long(), 1 - view, 1 - view.double()):
            assert_same(values_and_gradient(kernel, view, goal), values_and_gradient(reference, view, goal))
        assert_same(view, before)


def test_other_dtypes_fall_back(native, reference, scores, dtype):
    assert_same(values_and_gradient(native, scores.to(dtype)), values_and_gradient(reference, scores.to(dtype)))


def test_errors_are_those_of_the_torch_code(native, reference, scores):
    calls = [(scores + 1,), (-scores, scores), (scores[:, 1:],), (scores.long(),), (scores.tolist(),), (scores[0, 0],)]
    for arguments in [*calls, (scores, scores[1:]), (scores, None, -1), (scores.to("meta"),)]:
        with pytest.raises(shieldc.ShieldError) as expected:
            reference(*arguments)
        with pytest.raises(shieldc.ShieldError) as raised:
            native(*arguments)
        assert str(raised.value) == str(expected.value)


def test_the_result_can_be_changed_in_place_and_differentiated_twice(native, reference, scores):
    def second_derivative(shield):
        leaf = scores.clone().requires_grad_()
        (first,) = torch.autograd.grad(shield(leaf).mul_(2).square().sum(), leaf, create_graph=True)
        return first, torch.autograd.grad(first.sum(), leaf)[0]

    torch.testing.assert_close(second_derivative(native), second_derivative(reference))


def test_batched_gradients(native, reference, scores):
    jacobians = (torch.autograd.functional.jacobian(each, scores[0], vectorize=True) for each in (native, reference))
    assert_same(*jacobians)


def test_function_transforms_fall_back(native, reference, scores):
    assert_same(*(torch.func.grad(lambda x, each=each: each(x).sum())(scores) for each in (native, reference)))


def test_threads_share_a_large_batch(native, reference):
    scores = plain_scores(100_003, reference._manifest.labels.count)
    expected = [values_and_gradient(reference, scores, goal) for goal in (None, scores.flip(0))]
    torch.set_num_threads(3)
    try:
        assert_same([values_and_gradient(native, scores, goal) for goal in (None, scores.flip(0))], expected)
        with ThreadPoolExecutor(3) as pool:
            assert_same(list(pool.map(native, [scores] * 3)), [expected[0][0]] * 3)
        scores[-1, -1] = 2
        assert without_fallback(native)(scores) is None
    finally:
        torch.set_num_threads(1)


def test_torch_compile_captures_the_custom_op(native, reference, scores):
    require_torch("2.13")
    graphs = []

    def recording(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(native, fullgraph=True, dynamic=True, backend=recording)
    assert_same(compiled(scores), reference(scores))
    for batch in (scores, scores[:5]):
        assert_same(
            values_and_gradient(compiled, batch, batch < 0.5), values_and_gradient(reference, batch, batch < 0.5)
        )
    assert graphs
    assert all("shieldc.native_forward" in code for code in graphs)


def test_an_exported_graph_does_not_need_the_kernel(native, scores):
    nodes = torch.export.export(native, (scores,)).graph.nodes
    assert {node.target.namespace for node in nodes if hasattr(node.target, "namespace")} == {"aten"}


def test_the_ops_refuse_tensors_that_do_not_fit(native, scores):
    name = native._kernel._name
    for arguments in ((scores[:, 1:], None), (scores.half(), None), (scores, scores[1:])):
        with pytest.raises(shieldc.ShieldError, match="fit no native kernel"):
            forward_op(*arguments, 1, True, name)
    with pytest.raises(shieldc.ShieldError, match="fit no native kernel"):
        backward_op(scores, scores[1:].int(), name)


def test_copies_and_loaded_files_keep_the_backend(native, reference, scores, tmp_path):
    native.save(tmp_path / "shield.pt")
    loaded = shieldc.load(tmp_path / "shield.pt", backend="native")
    for other in (copy.deepcopy(native), pickle.loads(pickle.dumps(native)), loaded):
        assert_same(without_fallback(other)(scores), reference(scores))


@pytest.mark.parametrize("options", ["default", "logit-detection", "detection-thresholds"])
def test_the_source_is_free_of_warnings_and_of_the_manifests_text(options):
    shield = compile_ordered(text="zebra :- not okapi # giraffe", labels=["okapi", "zebra"], **OPTIONS[options])
    source = library_source(repair_of(shield._manifest).lower())
    assert not any(word in source.lower() for word in ("zebra", "okapi", "giraffe"))
    command = [*CC, "-Wall", "-Wextra", "-S", "-o", os.devnull, "-x", "c", "-"]
    assert subprocess.run(command, input=source, capture_output=True, text=True, check=True).stderr == ""


def test_the_cache_is_private_and_keyed_by_source_and_compiler(empty_cache, monkeypatch):
    first = built_library(TINY_SOURCE)
    inode = first.stat().st_ino
    assert built_library(TINY_SOURCE).stat().st_ino == inode
    assert {stat.S_IMODE(path.stat().st_mode) for path in (empty_cache, first)} == {0o700}
    built_library(TINY_SOURCE + "\n")
    monkeypatch.setenv("CC", shlex.join([*CC, "-DOTHER"]))
    built_library(TINY_SOURCE)
    assert len(list(empty_cache.iterdir())) == 3


def test_the_cache_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("SHIELDC_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert built_library(TINY_SOURCE).parent == tmp_path / "shieldc"


def test_a_damaged_library_is_rebuilt(empty_cache):
    path = built_library(TINY_SOURCE)
    whole = path.read_bytes()
    for damaged in (b"", whole[:1000], whole[:-1] + b"?"):
        path.write_bytes(damaged)
        assert len(rebuilt := built_library(TINY_SOURCE).read_bytes()) == len(whole)
        assert rebuilt != damaged


def test_an_unusable_cache_is_refused(empty_cache, monkeypatch):
    library = built_library(TINY_SOURCE)
    empty_cache.chmod(0o777)
    with pytest.raises(shieldc.ShieldError, match="writable by you alone"):
        built_library(TINY_SOURCE)
    monkeypatch.setenv("SHIELDC_CACHE", str(library))
    with pytest.raises(shieldc.ShieldError, match=r"cannot use the cache.*SHIELDC_CACHE"):
        built_library(TINY_SOURCE)


@pytest.mark.slow
def test_processes_build_at_once_and_run_after_a_fork(empty_cache):
    script = """if True:
        import multiprocessing, shieldc, torch

        def correct(_):
            shield = shieldc.compile(text="1 :- 0", backend="native")
            return shield._kernel(scores, None, None)[-1].tolist()

        scores = torch.tensor([0.75, 0.25]).repeat(1_000_000, 1)
        torch.set_num_threads(2)
        for _ in range(2):
            with multiprocessing.get_context("fork").Pool(3) as pool:
                assert pool.map(correct, range(3), chunksize=1) == [[0.75, 0.75]] * 3
            assert correct(0) == [0.75, 0.75]
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
    assert {path.suffix for path in empty_cache.iterdir()} == {".so"}


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "true", "unclosed'quote"])
def test_no_working_compiler_is_a_clear_error(compiler, empty_cache, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(shieldc.ShieldError, match=r'needs a C compiler.*name it in CC, or use backend="torch"'):
        compile_ordered(text="1 :- 0", backend="native")
    assert not list(empty_cache.glob("*"))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_scripting_runs_the_torch_code():
    require_torchscript()
    scripted = torch.jit.script(torch.nn.Sequential(compile_ordered(text="0 :- 1", backend="native")))
    assert scripted(torch.tensor([0.25, 0.75])).tolist() == [0.25, 0.25]
