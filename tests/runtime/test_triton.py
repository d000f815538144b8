"""The Triton back end against the torch code, in Triton's interpreter; and its kernels through the CUDA compiler."""

import copy
import importlib.util
import json
import math
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from msgspec.structs import replace
from random_rules import awkward_scores, plain_scores, random_hierarchy, random_rule_set
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import shieldc
from shieldc.runtime.backends import triton as triton_backend
from shieldc.runtime.stored.plan import Plan, Program, Step

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")

KERNELS = "shieldc.compiler.targets.triton.kernels"
RULES = "2 :- 0 n1\nn3 :- 2\n3 :- 1 4\n4 :-\n"
KINDS = ["probabilities", "logits"]


def load_kernels(monkeypatch, interpreted):
    """Triton reads the variable as it defines a kernel, so each test gets a copy of the module."""
    monkeypatch.setenv("TRITON_INTERPRET", str(int(interpreted)))
    spec = importlib.util.find_spec(KERNELS)
    kernels = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(kernels)
    monkeypatch.setitem(sys.modules, KERNELS, kernels)
    return kernels


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Runs kernels in the interpreter, and lists their launches."""
    kernels, seen = load_kernels(monkeypatch, interpreted=True), []
    monkeypatch.setattr(triton_backend, "_launchers", {})
    for name in ("forward", "backward"):
        getattr(kernels, name).add_pre_run_hook(
            lambda name=name, **arguments: seen.append(SimpleNamespace(name=name, arguments=arguments))
        )
    return seen


@pytest.fixture
def long_blocks(monkeypatch):
    """The interpreter's time goes by blocks, not rows. Few lanes make small rule sets span several tiles."""
    monkeypatch.setattr(triton_backend, "_ROWS", 256)
    monkeypatch.setattr(triton_backend, "_LANES", 4)


def both(text=RULES, num_labels=6, **options):
    """The torch shield, and a Triton shield that fails rather than fall back."""
    plain = shieldc.compile(text=text, num_labels=num_labels, **options)
    return plain, without_fallback(shieldc.Shield(plain._manifest, "triton"))


def without_fallback(shield):
    shield._generated.forward = lambda *_: pytest.fail("the call fell back to the torch code")
    return shield


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def with_gradient(shield, scores, *arguments):
    scores = scores.detach().requires_grad_()
    results = shield(scores, *arguments)
    # Whole numbers add up exactly in any order.
    weights = torch.randint(-99, 99, scores.shape, generator=torch.Generator().manual_seed(0)).float()
    return results.detach(), torch.autograd.grad(results, scores, weights)[0]


def assert_agree(plain, fused, scores, *arguments):
    assert_same(with_gradient(fused, scores, *arguments), with_gradient(plain, scores, *arguments))


def random_goal(scores):
    return torch.rand(scores.shape, generator=torch.Generator().manual_seed(1)) < 0.5


@pytest.mark.usefixtures("long_blocks")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(9))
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


@pytest.mark.usefixtures("long_blocks")
def test_every_prefix_of_the_strata():
    plain, fused = both()
    scores = awkward_scores(6)
    assert len(plain.strata) > 1
    for strata in range(len(plain.strata) + 2):
        assert_agree(plain, fused, scores, None, strata)
        assert_same(fused(scores, random_goal(scores), strata), plain(scores, random_goal(scores), strata))


@pytest.mark.parametrize("rows", [1, 17, 35])
def test_odd_batches_on_a_grid_smaller_than_the_batch(rows, monkeypatch):
    monkeypatch.setattr(triton_backend, "_MOST_BLOCKS", 2)
    rules = random_hierarchy(0)
    scores = plain_scores(rows, 40)
    assert_agree(*both(rules.text, 40), scores, random_goal(scores))


def test_scratch_memory_stays_within_its_budget(launches, monkeypatch):
    plain, fused = both()
    fused(plain_scores(1, 6))
    one_block = launches[0].arguments["values"].nbytes
    monkeypatch.setattr(triton_backend, "_SCRATCH_BYTES", 2 * one_block)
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
    manifest = shieldc.compile(text="1 :- 0", num_labels=6)._manifest
    reverse = Program(6, tuple(range(6)), 0, ((Step("not", 0, ((5, 4, 3, 2, 1, 0),)),),))
    fused = without_fallback(shieldc.Shield(replace(manifest, plan=Plan(reverse, reverse)), "triton"))
    scores = plain_scores(3, 6)
    assert_same(fused(scores), 1 - scores.flip(1))


@pytest.mark.parametrize("has_goal", [False, True])
def test_one_launch_each_way_and_no_other_work(has_goal, launches, monkeypatch):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if not operator.is_view:
                operators.append(operator.name())
            return operator(*args, **(kwargs or {}))

    _, fused = both(scores="logits")
    scores, weights, operators = plain_scores(5, 6).requires_grad_(), torch.ones(5, 6), []
    goal = random_goal(scores) if has_goal else None
    fused(scores.detach())
    monkeypatch.setattr(triton_backend, "_tabulate", lambda *_: pytest.fail("tables were copied again"))
    launches.clear()
    with Recorder():
        torch.autograd.grad(fused(scores, goal), scores, weights)
    assert [launch.name for launch in launches] == ["forward", "backward"]
    assert operators == ["shieldc::triton_correct", "shieldc::triton_add_to_sources"]


def test_second_derivatives_and_an_expanded_gradient():
    def derivatives(shield):
        scores = plain_scores(5, 6).requires_grad_()
        (of_sum,) = torch.autograd.grad(shield(scores).sum(), scores)
        (first,) = torch.autograd.grad(shield(scores).pow(3).sum(), scores, create_graph=True)
        return of_sum, torch.autograd.grad(first.square().sum(), scores)[0]

    torch.testing.assert_close(*map(derivatives, both()))


def test_torch_compile_keeps_the_kernels_in_one_graph(launches):
    plain, fused = both()
    compiled = torch.compile(fused, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (5, 9):
        scores = plain_scores(rows, 6)
        assert_agree(plain, compiled, scores, random_goal(scores), 2)
    assert_same(compiled(scores), plain(scores))
    assert [launch.name for launch in launches] == ["forward", "backward"] * 2 + ["forward"]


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
    ("options", "call"),
    [
        ({}, lambda shield, scores: shield(scores.double())),
        ({}, lambda shield, scores: shield(scores.half())),
        ({}, lambda shield, scores: shield(scores[:0])),
        ({}, lambda shield, scores: torch.func.grad(lambda each: shield(each).sum())(scores)),
        ({}, tangent),
        ({"threshold": 0.3}, lambda shield, scores: shield(scores)),
        ({"detection_threshold": 0.3, "num_labels": 5}, lambda shield, scores: shield(scores)),
    ],
    ids=["float64", "float16", "empty", "torch.func", "forward mode", "threshold", "detection threshold"],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # Forward mode uses it inside torch.
def test_what_falls_back(options, call, launches):
    plain, fused = (
        shieldc.compile(text=RULES, **{"num_labels": 6, **options}, backend=backend) for backend in ("torch", "triton")
    )
    assert_same(call(fused, plain_scores(4, 6)), call(plain, plain_scores(4, 6)))
    assert not launches


def test_an_exported_graph_holds_only_torch_operators():
    exported = torch.export.export(shieldc.compile(text=RULES, backend="triton"), (plain_scores(4, 5),))
    assert {node.target.namespace for node in exported.graph.nodes if hasattr(node.target, "namespace")} == {"aten"}


def test_cpu_tensors_fall_back_outside_the_interpreter(monkeypatch):
    load_kernels(monkeypatch, interpreted=False)
    plain, scores = shieldc.compile(text=RULES), plain_scores(4, 5)
    assert triton_backend.build(plain._manifest)(scores, None, None) is None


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
        shieldc.compile(text=RULES, num_labels=6, backend="triton")(*arguments)


def test_without_triton_the_error_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, KERNELS)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(shieldc.ShieldError, match=r'pip install "\.\[triton\]"'):
        shieldc.compile(text=RULES, backend="triton")


# In a process of its own, since the interpreter patches triton.language.
COMPILE = """
import json, runpy, sys
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

kernels = runpy.run_path(sys.argv[1])
sources = [ASTSource(kernels[name], signature, constants) for name, signature, constants in json.load(sys.stdin)]
built = [triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm for source in sources]
json.dump([[len(each["cubin"]), each["ptx"]] for each in built], sys.stdout)
"""


def compiler_input(launch):
    pointers = {torch.float32: "*fp32", torch.int32: "*i32", torch.int64: "*i64", torch.bool: "*u1"}
    constants = {name: value for name, value in launch.arguments.items() if name.isupper() or value is None}
    signature = {
        name: "constexpr" if name in constants else pointers[value.dtype] if torch.is_tensor(value) else "i32"
        for name, value in launch.arguments.items()
    }
    return launch.name, signature, constants


def test_the_launched_kernels_compile_for_cuda(launches, tmp_path):
    scores = plain_scores(2, 6)
    for kind, goal in zip(KINDS, (random_goal(scores), random_goal(scores).float()), strict=True):
        _, fused = both(scores=kind)
        fused(scores)
        fused(scores.clone().requires_grad_())
        trained = fused(scores.clone().requires_grad_(kind == "probabilities"), goal)
        if trained.requires_grad:
            trained.sum().backward()
    done = subprocess.run(
        [sys.executable, "-c", COMPILE, sys.modules[KERNELS].__file__],
        input=json.dumps([compiler_input(launch) for launch in launches]),
        env={**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    built = json.loads(done.stdout)
    assert len(built) == 7
    for launch, (cubin_bytes, ptx) in zip(launches, built, strict=True):
        assert cubin_bytes > 0
        # What the interpreter cannot show: barriers, no atomics, and the CPU's tiny floats and NaNs.
        assert ptx.count("bar.sync") >= 3
        assert "atom." not in ptx
        assert ".ftz" not in ptx
        assert ("min.NaN.f32" in ptx) == (launch.arguments.get("values") is not None)
