"""The Triton back end against the torch code, in Triton's interpreter; and its kernels through the CUDA compiler."""

import copy
import dataclasses
import gc
import importlib.util
import json
import math
import os
import pickle
import re
import subprocess
import sys
import weakref
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from msgspec.structs import replace
from near_thresholds import around, cuts_of
from random_routines import evaluate, random_routine, with_routine
from random_rules import awkward_scores, plain_scores, random_cliques, random_hierarchy, random_rule_set
from support import compile_ordered, require_torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import shieldc
from shieldc.compiler.backends import triton as triton_backend
from shieldc.compiler.backends import triton_launcher
from shieldc.compiler.circuit.definition import Training
from shieldc.compiler.circuit.exclusions import has_cliques
from shieldc.compiler.repairs import repair_of
from shieldc.runtime.stored.plan import Plan, Program, Step

triton = pytest.importorskip("triton", minversion="3.7")
# The interpreter computes with NumPy, which warns of each infinity.
pytestmark = pytest.mark.filterwarnings(
    "ignore::shieldc.ShieldWarning", "ignore::RuntimeWarning:triton.runtime.interpreter"
)

TABLES, KERNELS = (f"shieldc.compiler.targets.triton.{name}" for name in ("tables", "kernels"))
RULES = "2 :- 0 n1\nn3 :- 2\n3 :- 1 4\n4 :-\n"
THRESHOLDS = [0.3, 0.9, 0.5, 0.01, 0.25, 0.7]
KINDS = ["probabilities", "logits"]


def load_kernels(monkeypatch, interpreted):
    """Triton reads the variable as it defines a kernel, so each test gets a copy of the modules."""
    monkeypatch.setenv("TRITON_INTERPRET", str(int(interpreted)))
    for name in TABLES, KERNELS:
        monkeypatch.delitem(sys.modules, name, raising=False)
        spec = importlib.util.find_spec(name)
        monkeypatch.setitem(sys.modules, name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[KERNELS]


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Runs kernels in the interpreter, and lists their launches."""
    kernels, seen = load_kernels(monkeypatch, interpreted=True), []
    monkeypatch.setattr(triton_launcher, "launchers", {})
    for name in ("correct", "add_to_sources", "adjoint", "loss", "sum_partials"):
        getattr(kernels, name).add_pre_run_hook(
            lambda name=name, **arguments: seen.append(SimpleNamespace(name=name, arguments=arguments))
        )
    return seen


@pytest.fixture
def long_blocks(monkeypatch):
    """The interpreter's time goes by blocks, not rows."""
    monkeypatch.setattr(triton_launcher, "_ROWS", 512)


def both(text=RULES, num_labels=6, **options):
    """The torch shield, and a Triton shield that fails rather than fall back."""
    plain = compile_ordered(text=text, num_labels=num_labels, **options)
    return plain, without_fallback(shieldc.Shield(plain._manifest, "triton"))


def without_fallback(shield):
    for method in "forward", "nll", "loss":
        setattr(shield._generated, method, lambda *_: pytest.fail("the call fell back to the torch code"))
    return shield


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def with_gradient(shield, scores, *arguments):
    scores = scores.detach().requires_grad_()
    results = shield(scores, *arguments)
    # Whole numbers add up exactly in any order.
    weights = torch.randint(-99, 99, scores.shape, generator=torch.Generator().manual_seed(0)).float()
    if scores.dtype != torch.float32:
        weights = (weights % 7 - 3).to(scores.dtype)
    return results.detach(), torch.autograd.grad(results, scores, weights)[0]


def assert_agree(plain, fused, scores, *arguments):
    assert_same(with_gradient(fused, scores, *arguments), with_gradient(plain, scores, *arguments))


def random_goal(scores):
    return torch.rand(scores.shape, generator=torch.Generator().manual_seed(1)) < 0.5


@pytest.mark.usefixtures("long_blocks")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sample(4)
def test_values_and_gradients_equal_the_torch_code(seed, kind):
    rules = random_rule_set(seed)
    coherency = ["strong", "pishield", "none"][seed % 3]
    plain, fused = both(rules.text, rules.num_labels, order=rules.order, scores=kind, coherency=coherency)
    scores = awkward_scores(rules.num_labels, kind=kind, seed=seed)
    goal = random_goal(scores)
    goal[::2] = plain(scores.flip(0))[::2] > (0.0 if kind == "logits" else 0.5)  # Every other one is valid.
    assert_same(fused(scores), plain(scores))
    assert_agree(plain, fused, scores)
    assert_agree(plain, fused, scores, goal)


def hard_scores(shield, dtype):
    """Ties, extremes, NaNs, and scores on and next to every threshold as that dtype has it."""
    settings, width = shield._manifest.settings, shield._manifest.labels.count
    thresholds = torch.tensor([settings.threshold(column) for column in range(width)]).to(dtype).tolist()
    scores = around(cuts_of(thresholds, settings).to(dtype), awkward_scores(width, dtype, settings.scores, rows=8), 0)
    return torch.cat([scores, plain_scores(width, width, dtype, settings.scores).fill_diagonal_(math.nan)])


def labels_of(shield, results):
    settings = shield._manifest.settings
    thresholds = torch.tensor([settings.threshold(column) for column in range(results.size(1))]).to(results.dtype)
    return results.double() > cuts_of(thresholds.tolist(), settings)


def assert_close(actual, expected, at_least=0.0):
    """Within a few rounding steps of the largest in the row."""
    share = max(8 * torch.finfo(expected.dtype).eps, at_least)
    tolerance = share * expected.nan_to_num().abs().amax(1, keepdim=True).clamp(min=1)
    assert_same(torch.where((actual - expected).abs() <= tolerance, expected, actual), expected)


# Each dtype meets each option, and each kind of scores.
SETTINGS = [
    ("float16", "probabilities", {}),
    ("bfloat16", "probabilities", {"detection_threshold": 0.3}),
    ("float32", "probabilities", {"threshold": THRESHOLDS}),
    ("float16", "logits", {"threshold": THRESHOLDS, "fixed": [0]}),
    ("bfloat16", "logits", {}),
    ("float32", "logits", {"threshold": 0.7, "detection_threshold": 0.3}),
    ("float16", "probabilities", {"threshold": 1e-6, "detection_threshold": 0.9}),
    ("bfloat16", "probabilities", {"threshold": THRESHOLDS, "fixed": [0]}),
    ("float32", "probabilities", {"fixed": [0]}),
]
each_setting = pytest.mark.parametrize(
    ("dtype", "kind", "options"),
    [
        pytest.param(getattr(torch, dtype), kind, each, id="-".join([dtype, kind, *each]))
        for dtype, kind, each in SETTINGS
    ],
)


@pytest.mark.sample(2)
@pytest.mark.usefixtures("long_blocks")
@each_setting
def test_ordered_repair_with_any_setting(dtype, kind, options):
    plain, fused = both(scores=kind, **options)
    scores = hard_scores(plain, dtype)
    assert_same(fused(scores), plain(scores))
    assert_same(fused(scores, random_goal(scores)), plain(scores, random_goal(scores)))
    scores = plain_scores(200, scores.size(1), dtype, kind)
    for goal in None, random_goal(scores):
        for actual, expected in zip(
            with_gradient(fused, scores, goal), with_gradient(plain, scores, goal), strict=True
        ):
            assert_close(actual, expected)


@pytest.mark.sample(1)
@pytest.mark.usefixtures("long_blocks")
@each_setting
def test_optimal_repair_with_any_setting(dtype, kind, options):
    plain, fused = both(scores=kind, repair="optimal", **options)
    scores = hard_scores(plain, dtype)
    results, expected = fused(scores), plain(scores)
    assert_same(labels_of(plain, results), labels_of(plain, expected))
    (assert_same if kind == "logits" else assert_close)(results, expected)
    hard = scores[~scores.isnan().any(1)]
    # At a tie, either input may get the gradient, and narrow floats often tie.
    scores = plain_scores(200, scores.size(1), dtype, kind)
    sizes = scores.abs() if kind == "logits" else torch.minimum(scores, 1 - scores)
    scores = scores[(sizes.sort().values.diff(prepend=sizes[:, :1] * 0) > 0).all(1)]
    found, expected = (with_gradient(shield, torch.cat([hard, scores]))[1] for shield in (fused, plain))
    assert not found.isnan().any()
    # The slope of a sigmoid near 1 has few digits.
    assert_close(found[len(hard) :], expected[len(hard) :], at_least=1e-3)


@pytest.mark.usefixtures("long_blocks")
@pytest.mark.parametrize(("seed", "dtype"), [(0, torch.float32), (1, torch.float32), (2, torch.bfloat16)])
def test_a_routine_that_no_repair_makes(seed, dtype, monkeypatch):
    routine, manifest = random_routine(seed, 6), compile_ordered(text=RULES, num_labels=6, scores="logits")._manifest
    routine = dataclasses.replace(routine, results=routine.results[:6], widens=dtype == torch.float32)
    definition = with_routine(repair_of(manifest).lower(), routine, training=Training())
    fused, scores = triton_backend.build(definition, f"{seed} {dtype}"), plain_scores(50, 6, dtype, "logits")
    actual = with_gradient(lambda each: fused(each, None, None), scores)
    expected = with_gradient(lambda each: evaluate(routine, each), scores)
    assert_close(actual[0], expected[0])
    if routine.widens:
        assert_close(actual[1], expected[1])


@pytest.mark.usefixtures("long_blocks")
def test_every_prefix_of_the_strata():
    plain, fused = both()
    scores = awkward_scores(6)
    assert len(plain.strata) > 1
    for strata in range(len(plain.strata) + 2):
        assert_agree(plain, fused, scores, None, strata)
        assert_same(fused(scores, random_goal(scores), strata), plain(scores, random_goal(scores), strata))


@pytest.mark.parametrize("rows", [1, 67])
def test_odd_batches_on_a_grid_smaller_than_the_batch(rows, monkeypatch):
    monkeypatch.setattr(triton_launcher, "_MOST_BLOCKS", 2)
    rules = random_hierarchy(0)
    scores = plain_scores(rows, 40)
    assert_agree(*both(rules.text, 40), scores, random_goal(scores))


def test_scratch_memory_stays_within_its_budget(launches, monkeypatch):
    plain, fused = both()
    fused(plain_scores(1, 6))
    one_block = launches[0].arguments["values"].nbytes
    monkeypatch.setattr(triton_launcher, "_SCRATCH_BYTES", 2 * one_block)
    scores = plain_scores(70, 6)
    assert_same(fused(scores), plain(scores))
    assert launches[1].arguments["values"].nbytes == 2 * one_block


@pytest.mark.parametrize(
    "view",
    [
        lambda wide: wide[::2, 1::2],
        lambda wide: wide[:6].t(),
        lambda wide: wide[0, :6].expand(5, 6),
        lambda wide: wide.view(4, 6, 6).transpose(0, 1)[:3],
        lambda wide: wide[3, :6],
    ],
    ids=["strided", "transposed", "expanded", "three dimensions", "one dimension"],
)
def test_any_layout(view):
    plain, fused = both()
    wide = plain_scores(12, 12)
    assert_agree(plain, fused, view(wide), view(random_goal(wide)))
    assert_same(wide, plain_scores(12, 12))


@pytest.mark.parametrize("goal_dtype", [torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float64])
def test_goal_dtypes(goal_dtype):
    plain, fused = both()
    scores = plain_scores(9, 6)
    goal = random_goal(scores).to(goal_dtype)
    if goal_dtype == torch.float64:
        goal = 0.5 + goal * 1e-12
    assert_same(fused(scores, goal), plain(scores, goal))


@pytest.mark.usefixtures("long_blocks")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("has_goal", [False, True])
def test_a_nan_comes_back_at_its_label_and_stays_in_its_row(kind, has_goal):
    plain, fused = both(scores=kind)
    clean = plain_scores(13, 6, kind=kind)
    scores, goal = clean.clone(), random_goal(clean) if has_goal else None
    scores[:6].fill_diagonal_(math.nan)
    results, gradient = with_gradient(fused, scores, goal)
    assert results.diagonal().isnan().all()
    assert_same((results[6:], gradient[6:]), [each[6:] for each in with_gradient(plain, clean, goal)])
    assert_same(results, plain(scores, goal))


@pytest.mark.usefixtures("long_blocks")
@pytest.mark.parametrize(
    ("text", "options"),
    [("", {}), (RULES, {"detection_forced": True}), (RULES, {"range_check": False})],
    ids=["no rules", "detection", "out of range"],
)
def test_other_settings(text, options):
    plain, fused = both(text, **options)
    scores = plain_scores(50, plain._manifest.labels.count)
    if "range_check" in options:
        scores = scores * 3 - 1
    assert_agree(plain, fused, scores)
    assert_agree(plain, fused, scores, random_goal(scores))


@pytest.mark.usefixtures("long_blocks")
def test_a_step_reads_all_its_operands_before_it_writes():
    manifest = compile_ordered(text="1 :- 0", num_labels=6)._manifest
    reverse = Program(6, tuple(range(6)), 0, ((Step("not", 0, ((5, 4, 3, 2, 1, 0),)),),))
    fused = without_fallback(shieldc.Shield(replace(manifest, plan=Plan(reverse, reverse)), "triton"))
    scores = plain_scores(3, 6)
    assert_same(fused(scores), 1 - scores.flip(1))


class Recorder(TorchDispatchMode):
    """Lists the operators that are not views."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.operators.append(operator.name())
        return operator(*args, **(kwargs or {}))


def launched_each_way(call, scores, launches, monkeypatch):
    """The kernels of a call and of its backward pass, once the tables are copied. torch must launch none."""
    weights = torch.ones_like(call(scores.requires_grad_()))
    torch.autograd.grad(call(scores), scores, weights)
    monkeypatch.setattr(triton_launcher, "encode", lambda *_: pytest.fail("tables were copied again"))
    launches.clear()
    with Recorder() as recorder:
        results = call(scores)
        forward = [launch.name for launch in launches]
        torch.autograd.grad(results, scores, weights)
    assert [name.startswith("shieldc::") for name in recorder.operators] == [True, True], recorder.operators
    return forward, [launch.name for launch in launches[len(forward) :]]


SHIFTED = {"threshold": 0.3, "detection_threshold": 0.4}


@pytest.mark.parametrize(
    ("text", "options", "has_goal", "backward"),
    [
        ("1 :- 0", {}, False, "add_to_sources"),
        ("1 :- 0", SHIFTED, False, "add_to_sources"),
        ("1 :- 0", SHIFTED, True, "add_to_sources"),
        ("1 :- 0", {"repair": "optimal", "threshold": 0.3}, False, "adjoint"),
        ("not 1 :- 0", {"repair": "nearest", **SHIFTED}, False, "adjoint"),
        ("softmax of 0 1\n2 :- 0", {"repair": "nearest"}, False, "adjoint"),
    ],
    ids=["ordered", "thresholds", "goal", "optimal", "nearest", "softmax"],
)
def test_each_repair_takes_one_launch_each_way(text, options, has_goal, backward, launches, monkeypatch):
    _, fused = both(text, 3, scores="logits", **options)
    scores = plain_scores(5, len(fused.labels), torch.float16)
    goal = random_goal(scores) if has_goal else None
    assert launched_each_way(lambda each: fused(each, goal), scores, launches, monkeypatch) == (["correct"], [backward])


def test_backward_works_once_the_shield_is_gone(monkeypatch):
    monkeypatch.setattr(triton_launcher, "launchers", weakref.WeakValueDictionary())
    scores = plain_scores(5, 2).requires_grad_()
    totals = [shield(scores).sum() + shield.loss(scores, "semantic") for shield in both("1 :- 0", 2, repair="nearest")]
    gc.collect()
    torch.testing.assert_close(*(torch.autograd.grad(total, scores) for total in totals))


@pytest.mark.parametrize(
    "options", [{}, {"threshold": 0.3}, {"text": "1 :- 0", "num_labels": 2, "repair": "optimal"}], ids=str
)
def test_second_derivatives_and_an_expanded_gradient(options):
    def derivatives(shield):
        scores = plain_scores(5, shield._manifest.labels.count).requires_grad_()
        (of_sum,) = torch.autograd.grad(shield(scores).sum(), scores)
        (first,) = torch.autograd.grad(shield(scores).pow(3).sum(), scores, create_graph=True)
        return of_sum, torch.autograd.grad(first.square().sum(), scores)[0]

    tolerance = {"rtol": 1e-4, "atol": 1e-4} if "repair" in options else {}
    torch.testing.assert_close(*map(derivatives, both(**options)), **tolerance)


def test_a_tiny_threshold_leaves_the_gradient_of_an_unmoved_score_whole():
    scores = torch.tensor([[1e-7, 5e-7, 2e-7]], requires_grad=True)
    for shield in both("1 :- 0\nn2 :- 1", 3, threshold=1e-6):
        torch.testing.assert_close(torch.autograd.grad(shield(scores).sum(), scores)[0], torch.ones(1, 3))


def test_torch_compile_keeps_the_kernels_in_one_graph(launches):
    require_torch("2.13")
    plain, fused = both()
    compiled = torch.compile(fused, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (5, 9):
        scores = plain_scores(rows, 6)
        assert_agree(plain, compiled, scores, random_goal(scores), 2)
    assert_same(compiled(scores), plain(scores))
    assert [launch.name for launch in launches] == ["correct", "add_to_sources"] * 2 + ["correct"]


def test_torch_compile_keeps_the_adjoint_too(launches):
    require_torch("2.13")
    plain, fused = both("1 :- 0", 2, repair="optimal")
    compiled, scores = torch.compile(fused, fullgraph=True, backend="aot_eager"), plain_scores(5, 2)
    torch.testing.assert_close(with_gradient(compiled, scores), with_gradient(plain, scores), rtol=1e-4, atol=1e-4)
    assert [launch.name for launch in launches] == ["correct", "adjoint"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda shield: pickle.loads(pickle.dumps(shield))])
def test_a_copy_keeps_the_back_end(clone):
    plain, fused = both()
    scores = plain_scores(3, 6)
    fused(scores)
    assert_same(without_fallback(clone(fused))(scores), plain(scores))


def tangent(shield, scores):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(scores, torch.ones_like(scores))
        return forward_ad.unpack_dual(shield(dual, random_goal(scores))).tangent


@pytest.mark.parametrize(
    "call",
    [
        lambda shield, scores: shield(scores.double()),
        lambda shield, scores: shield(scores[:0]),
        lambda shield, scores: torch.func.grad(lambda each: shield(each).sum())(scores),
        tangent,
    ],
    ids=["float64", "empty", "torch.func", "forward mode"],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # Forward mode uses it inside torch.
def test_what_falls_back(call, launches):
    plain, fused = (compile_ordered(text=RULES, num_labels=6, backend=backend) for backend in ("torch", "triton"))
    assert_same(call(fused, plain_scores(4, 6)), call(plain, plain_scores(4, 6)))
    assert not launches


def test_an_exported_graph_holds_only_torch_operators():
    exported = torch.export.export(compile_ordered(text=RULES, backend="triton"), (plain_scores(4, 5),))
    assert {node.target.namespace for node in exported.graph.nodes if hasattr(node.target, "namespace")} == {"aten"}


def test_cpu_tensors_fall_back_outside_the_interpreter(monkeypatch):
    load_kernels(monkeypatch, interpreted=False)
    plain, scores = compile_ordered(text=RULES), plain_scores(4, 5)
    assert triton_backend.build(repair_of(plain._manifest).lower(), "plain")(scores, None, None) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(2, 7),), "shape"),
        ((torch.tensor(0.5),), "shape"),
        (([0.5] * 6,), "torch.Tensor"),
        ((torch.full((2, 6), 1.5),), "probabilities"),
        ((torch.zeros(2, 6), torch.zeros(1, 6)), "goal"),
        ((torch.zeros(2, 6), None, -1), "negative"),
    ],
)
def test_errors_are_those_of_the_torch_code(arguments, message):
    with pytest.raises(shieldc.ShieldError, match=message):
        compile_ordered(text=RULES, num_labels=6, backend="triton")(*arguments)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"repair": "optimal"}, (torch.zeros(2, 6), torch.zeros(2, 6)), "takes no goal"),
        ({"repair": "optimal"}, (torch.zeros(2, 6), None, 1), "has no strata"),
        ({"threshold": 0.999}, (torch.zeros(2, 6, dtype=torch.bfloat16),), "rounds to 1 in bfloat16"),
    ],
)
def test_refusals_are_those_of_the_torch_code(options, arguments, message):
    with pytest.raises(shieldc.ShieldError, match=message):
        compile_ordered(text=RULES, num_labels=6, backend="triton", **options)(*arguments)


@pytest.mark.parametrize("hip", [None, "7.0"])
def test_rocm_falls_back(hip, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", hip)
    kernel = compile_ordered(**TINY, backend="triton")._kernel
    with FakeTensorMode():
        scores = torch.empty(4, 2, device="cuda")
        assert [kernel(scores, None, None) is None, kernel.loss(scores, None) is None] == [bool(hip)] * 2


@pytest.mark.parametrize("compiler", ["/no/such/compiler", "false"])
def test_without_a_c_compiler_the_error_says_so(compiler, monkeypatch, tmp_path):
    from triton.backends.nvidia.driver import CudaDriver

    load_kernels(monkeypatch, interpreted=False)
    monkeypatch.setattr(CudaDriver, "is_active", lambda: True)
    for name in "TRITON_CACHE_DIR", "TRITON_LIBCUDA_PATH":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("CC", compiler)
    shield = compile_ordered(text=RULES, backend="triton")
    shield._kernel._device_types = ("cpu",)
    with pytest.raises(shieldc.ShieldError, match="needs a C compiler"):
        shield(plain_scores(4, 5))


def test_without_triton_the_error_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, KERNELS)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(shieldc.ShieldError, match=r'pip install "\.\[triton\]"'):
        compile_ordered(text=RULES, backend="triton")


@pytest.mark.usefixtures("long_blocks")
@pytest.mark.parametrize(
    ("heads", "dtype", "options"),
    [
        ("", torch.float32, {"scores": "logits", "threshold": 0.3}),
        ("softmax of 0 3 5\n", torch.float32, {}),
        ("softmax of 0 3 5\n", torch.bfloat16, {"scores": "logits"}),
    ],
)
def test_nearest_repair(heads, dtype, options):
    plain, fused = both(heads + RULES + "0 :- 1", repair="nearest", **options)
    kind = options.get("scores", "probabilities")
    scores = plain_scores(40, 6, dtype, kind)
    torch.testing.assert_close(with_gradient(fused, scores), with_gradient(plain, scores))
    assert plain.satisfied(fused(awkward_scores(6, dtype, kind))).all()


@pytest.mark.usefixtures("long_blocks")
@pytest.mark.parametrize("kind", KINDS)
def test_nearest_repair_settles_and_takes_a_goal(kind):
    plain, fused = both("1 :- 2, 3\n4 :- 1\nnot 1 :- 0\n:- 4, 5", repair="nearest", fixed=[0], scores=kind)
    scores = plain_scores(40, 6, kind=kind)
    for arguments in ((), (random_goal(scores), len(plain.strata))):
        torch.testing.assert_close(with_gradient(fused, scores, *arguments), with_gradient(plain, scores, *arguments))


@pytest.mark.sample(1)
@pytest.mark.usefixtures("long_blocks")
@pytest.mark.parametrize(
    ("seed", "dtype", "options"),
    [(0, torch.float32, {}), (1, torch.bfloat16, {"scores": "logits"}), (2, torch.float32, {"threshold": 0.3})],
)
def test_cliques_with_goals_and_after_some_strata(seed, dtype, options):
    plain, fused = both(**random_cliques(seed), **options)
    assert has_cliques(plain._manifest.plan.correct)
    scores = awkward_scores(27, dtype, plain._manifest.settings.scores, seed, rows=8)
    goal = random_goal(scores)
    goal[::2] = plain.decode(scores.flip(0))[::2]
    depth = len(plain.strata)
    for arguments in [((None, None), (goal, depth // 2)), ((None, 2), (goal, None)), ((None, depth - 1), (goal, 0))][
        seed
    ]:
        actual, expected = with_gradient(fused, scores, *arguments), with_gradient(plain, scores, *arguments)
        assert_same(actual[0], expected[0])
        (assert_close if "threshold" in options else assert_same)(actual[1], expected[1])


def loss_of(shield, scores, goal, dim=-1):
    return shield.loss(scores, "semantic", dim) if goal is None else shield.nll(scores, goal, dim)


def loss_and_gradient(shield, scores, goal, dim=-1):
    scores = scores.detach().requires_grad_()
    loss = loss_of(shield, scores, goal, dim)
    # With this weight, a row's gradient is that of its own loss.
    return loss.detach(), torch.autograd.grad(loss, scores, loss.new_tensor(scores.numel() / scores.size(dim)))[0]


def assert_losses_agree(plain, fused, scores, goal, dim=-1):
    actual, expected = (loss_and_gradient(shield, scores, goal, dim) for shield in (fused, plain))
    torch.testing.assert_close(actual[0], expected[0], equal_nan=True)
    assert actual[1].dtype == expected[1].dtype
    assert_close(actual[1].flatten(1), expected[1].flatten(1), at_least=1e-4)


def mixed_goal(plain, scores):
    """Rows that keep the rules and rows that need not; then both kinds again, with unknown labels."""
    goal = random_goal(scores).float()
    goal[::2] = plain.decode(scores.nan_to_num())[::2].float()
    unknown = goal[len(goal) // 2 :]
    unknown[::3, ::2], unknown[1::3, 1], unknown[2::3, 2:] = -1, math.nan, -100
    return goal


SMALL = "2 :- 0 n1\nn3 :- 2"
HEAD = "softmax of 1 2 3\n0 :- 1"


@pytest.mark.sample(2)
@pytest.mark.usefixtures("long_blocks")
@pytest.mark.parametrize(
    ("text", "dtype", "options"),
    [
        (SMALL, torch.float32, {"repair": "optimal"}),
        (SMALL, torch.float32, {"repair": "optimal", "scores": "logits", "fixed": [0], "threshold": 0.3}),
        ("2 :- 1", torch.float16, {"repair": "nearest", "scores": "logits", "detection_threshold": 0.3}),
        (HEAD, torch.float32, {"repair": "nearest"}),
        (HEAD, torch.bfloat16, {"repair": "nearest", "scores": "logits", "fixed": [1, 2, 3]}),
    ],
    ids=["probabilities", "fixed", "detection", "softmax", "fixed softmax"],
)
def test_the_losses_equal_the_torch_code(text, dtype, options):
    plain, fused = both(text, 4, **options)
    scores = awkward_scores(len(plain.labels), dtype, plain._manifest.settings.scores, rows=12)
    bound = torch.tensor(30.0, requires_grad=True)
    if not torch.autograd.grad(bound.clamp(max=30), bound)[0]:
        # The newest torch takes the outer slope where logits are clamped, and the kernels the inner one.
        scores = torch.where(scores.abs() == 30, scores.sign() * 29.875, scores)
    for goal in None, mixed_goal(plain, scores):
        assert_losses_agree(plain, fused, scores, goal)


TINY = {"text": "1 :- 0", "num_labels": 2, "scores": "logits", "repair": "optimal"}


@pytest.mark.parametrize("has_goal", [False, True])
def test_a_nan_spoils_the_loss_and_only_its_own_row_of_the_gradient(has_goal):
    plain, fused = both(**TINY)
    scores = plain_scores(5, 2, kind="logits")
    scores[0, 0], goal = math.nan, torch.ones(5, 2) if has_goal else None
    (loss, gradient), (_, expected) = (loss_and_gradient(shield, scores, goal) for shield in (fused, plain))
    assert loss.isnan()
    assert gradient[0].isnan().any()
    torch.testing.assert_close(gradient[1:], expected[1:])


def test_nll_reads_a_goal_of_any_dtype_and_strides():
    plain, fused = both(**TINY)
    scores = plain_scores(6, 2, kind="logits")
    wide = torch.tensor([0, 1, 1, -1, 0]).repeat(5)[:24].view(4, 6)
    goals = [wide[::2].t(), wide[:2].t() > 0, wide[0, :2].byte().expand(6, 2), wide.bfloat16().view(6, 4)[:, 1::2]]
    for goal in *goals, 0.5 + wide[2:].t().double() * 1e-12:
        torch.testing.assert_close(fused.nll(scores, goal), plain.nll(scores, goal))


def test_a_loss_over_more_blocks_than_the_grid_has(launches, monkeypatch):
    monkeypatch.setattr(triton_launcher, "_MOST_BLOCKS", 2)
    monkeypatch.setattr(triton_launcher, "_MOST_LOSS_ROWS", 32)
    plain, fused = both(**TINY)
    assert_losses_agree(plain, fused, plain_scores(70, 2, torch.bfloat16, "logits"), None)
    assert [launch.name for launch in launches] == ["loss", "sum_partials", "adjoint"]


@pytest.mark.parametrize(("shape", "dim", "has_goal"), [((256, 2), -1, False), ((2, 2, 3, 5), 1, True)], ids=str)
def test_a_loss_takes_one_launch_each_way(shape, dim, has_goal, launches, monkeypatch):
    plain, fused = both(**TINY)
    scores = plain_scores(math.prod(shape), 1, torch.float16, "logits").view(shape)
    goal = random_goal(scores) if has_goal else None
    if dim != -1:
        assert_losses_agree(plain, fused, scores, goal, dim)
    call = partial(loss_of, fused, goal=goal, dim=dim)
    assert launched_each_way(call, scores, launches, monkeypatch) == (["loss"], ["adjoint"])


@pytest.mark.parametrize("goal", [None, torch.tensor([[1, 1], [-1, 1], [1, 0]])], ids=["semantic", "nll"])
def test_second_derivatives_of_a_loss(goal):
    def derivative(shield):
        scores = plain_scores(3, 2, kind="logits").requires_grad_()
        (first,) = torch.autograd.grad(loss_of(shield, scores, goal).square(), scores, create_graph=True)
        return torch.autograd.grad(first.square().sum(), scores)

    torch.testing.assert_close(*map(derivative, both(**TINY)))


def test_torch_compile_keeps_the_losses_too(launches):
    require_torch("2.13")

    def total(shield, scores):
        return shield.nll(scores, scores > 0, 0) + shield.loss(scores, "semantic", 0)

    plain, fused = both(**TINY)
    compiled = torch.compile(partial(total, fused), fullgraph=True, dynamic=True, backend="aot_eager")
    scores = plain_scores(2, 5, kind="logits").requires_grad_()
    losses = compiled(scores), total(plain, scores)
    torch.testing.assert_close(*([each, *torch.autograd.grad(each, scores)] for each in losses))
    assert [launch.name for launch in launches] == ["loss", "loss", "adjoint", "adjoint"]


@pytest.mark.parametrize(
    ("repair", "scores", "goal", "dim"),
    [
        ("ordered", torch.zeros(3, 2), torch.zeros(3, 2), -1),
        ("ordered", torch.zeros(3, 2), None, -1),
        ("optimal", torch.zeros(3, 4), None, -1),
        ("optimal", torch.zeros(3, 2), None, 0),
        ("optimal", torch.zeros(3, 2, dtype=torch.int64), None, -1),
        ("optimal", [0.5, 0.5], torch.zeros(2), -1),
        ("optimal", torch.full((3, 2), 1.5), torch.zeros(3, 2), -1),
        ("optimal", torch.zeros(3, 2), torch.zeros(1, 2), -1),
        ("optimal", torch.zeros(2), [0, 1], -1),
    ],
)
def test_errors_of_a_loss_are_those_of_the_torch_code(repair, scores, goal, dim):
    messages = set()
    for backend in "torch", "triton":
        with pytest.raises(shieldc.ShieldError) as raised:
            loss_of(shieldc.compile(text="1 :- 0", repair=repair, backend=backend), scores, goal, dim)
        messages.add(str(raised.value))
    assert len(messages) == 1


def test_what_falls_back_of_a_loss(launches):
    plain, fused = (compile_ordered(**TINY, backend=backend) for backend in ("torch", "triton"))
    scores = plain_scores(4, 2)
    for each in scores.double(), scores[:0]:
        assert_same(fused.nll(each, each), plain.nll(each, each))
    assert_same(*(torch.func.grad(shield.nll)(scores, scores) for shield in (fused, plain)))
    assert_same(fused.loss(scores), plain.loss(scores))
    assert not launches


# In a process of its own, since the interpreter patches triton.language. Each launch compiles, and runs nothing.
COMPILE = """
import json, sys
from functools import partial
from types import SimpleNamespace
import torch, triton, shieldc
from triton.backends.compiler import GPUTarget
from shieldc.compiler.targets.triton import kernels

def compile_only(name, run, warmup, **arguments):
    asm = run(warmup=True, **arguments).asm
    built.append([name, arguments.get("routine") is not None, len(asm["cubin"]), asm["ttgir"], asm["ptx"]])

built = []
gpu = {"device": lambda: 0, "stream": lambda device: 0, "target": lambda: GPUTarget("cuda", 90, 32)}
triton.runtime.driver.set_active(SimpleNamespace(**{f"get_current_{name}": each for name, each in gpu.items()}))
for name in "correct", "add_to_sources", "adjoint", "loss", "sum_partials":
    getattr(kernels, name).run = partial(compile_only, name, getattr(kernels, name).run)
for options, method, rows, dtype, goal_dtype, trains in json.load(sys.stdin):
    shield = shieldc.compile(**options, seed=0, backend="triton")
    shield._kernel._device_types = ("cpu",)
    scores = torch.zeros(rows, 6, dtype=getattr(torch, dtype), requires_grad=trains)
    goal = goal_dtype and scores.to(getattr(torch, goal_dtype))
    results = getattr(shield, method)(scores, "semantic" if method == "loss" else goal)
    if trains:
        results.backward(torch.ones_like(results))
json.dump(built, sys.stdout)
"""


@pytest.mark.slow
def test_the_launched_kernels_compile_for_cuda(tmp_path):
    plain = {"text": RULES, "num_labels": 6}
    shifted = {**plain, "num_labels": 5, "threshold": THRESHOLDS[:5], "detection_threshold": 0.3}
    likely = {"text": "softmax of 0 3 5\n1 :- 0", "num_labels": 6, "scores": "logits", "repair": "nearest"}
    calls = [
        (plain, "forward", 2, "float16", None, True),
        ({**shifted, "scores": "logits"}, "forward", 2, "float32", "float32", False),
        (shifted, "forward", 2, "bfloat16", "bool", True),
        ({**shifted, "repair": "optimal"}, "forward", 2, "bfloat16", None, False),
        (likely, "nll", 64, "bfloat16", "int64", True),
        ({**plain, "repair": "optimal"}, "loss", 300, "float16", None, False),
    ]
    done = subprocess.run(
        [sys.executable, "-c", COMPILE],
        input=json.dumps(calls),
        env={**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    built = json.loads(done.stdout)
    assert len(built) == 10
    for name, has_values, cubin_bytes, ir, ptx in built:
        assert cubin_bytes > 0
        assert not re.search(r"\b(atom|red)\.", ptx)
        # The exp of a float64 checks its range by comparing its upper half, as a float32, with this constant.
        ptx = re.sub(r"abs\.ftz\.f32\s+(%\w+), %\w+;(?=[^$]*?\1, 0f4086232B)", "", ptx)
        # Arithmetic is the CPU's: tiny floats, NaNs, and one rounding for each op.
        assert not re.search(r"\.ftz\.f32|fma\.rn\.f32|\.(approx|full)\.f32", ptx)
        assert "min.NaN.f32" in ptx or not has_values
        if name != "sum_partials":
            assert re.search(r"\bbar(rier)?\.", ptx)
            assert_rows_keep_their_threads(ir)


def assert_rows_keep_their_threads(ir):
    """What the interpreter cannot show: which thread reads or writes which cell."""
    layouts = dict(re.findall(r"(#\w+) = #ttg.blocked<{sizePerThread = (.*?), warpsPerCTA", ir))
    accesses = set(re.findall(r"tt\.(?:load|store) .* : tensor<(\w+)x!tt.ptr<\w+>, (#\w+)", ir))
    # Outside a tile a row has one thread, so no barrier is missing.
    assert {layouts.get(each) for shape, each in accesses if "x" not in shape} == {"[1], threadsPerWarp = [32]"}
    # A warp goes along the rows of a tile on the caller's side of it.
    assert "[1, 1], threadsPerWarp = [2, 16]" in {layouts.get(each) for shape, each in accesses if "x" in shape}
