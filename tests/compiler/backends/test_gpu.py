"""Every form of a shield on a CUDA device: the CPU's numbers, no wait for the host, and capture in a CUDA graph."""

import contextlib
from functools import partial

import pytest
import torch
from near_thresholds import hard_scores
from random_rules import awkward_scores, plain_scores, random_rule_set
from support import as_target

import shieldc

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning"),
]

DEVICE = "cuda"
# TorchScript optimises a method over its first calls, and Triton compiles a kernel on its first.
WARM_UP_CALLS = 4
MODES = ["inference", "gradient", "goal"]


@pytest.fixture(params=["pt", "py", "shield", "triton"])
def form(request):
    if request.param == "triton":
        pytest.importorskip("triton")
    return request.param


def shields(form, tmp_path, seed=0, **options):
    """A shield on the CPU, the same one in the given form on the GPU, and their number of labels."""
    rules = random_rule_set(seed)
    build = partial(shieldc.compile, text=rules.text, num_labels=rules.num_labels, order=rules.order, **options)
    if form == "triton":
        on_gpu = build(backend="triton")
        for method in "forward", "nll", "loss":
            setattr(on_gpu._generated, method, lambda *_: pytest.fail("the call fell back to the torch code"))
    else:
        on_gpu = as_target(build(), form, tmp_path)
    return build(), on_gpu.to(DEVICE), rules.num_labels


def batch(scores, seed=0):
    """Scores, a goal, and a gradient of whole numbers, which add up exactly in any order."""
    weights = torch.randint(-99, 99, scores.shape, generator=torch.Generator().manual_seed(seed)).float()
    return [scores, (weights % 2 == 0).float(), weights]


def to_gpu(tensors):
    return [each.to(DEVICE) for each in tensors]


def step(shield, mode, scores, goal, weights):
    if mode == "inference":
        return [shield(scores)]
    scores = scores.detach().requires_grad_()
    results = shield(scores, goal if mode == "goal" else None)
    return [results.detach(), torch.autograd.grad(results, scores, weights)[0]]


def assert_same(on_gpu, on_cpu):
    torch.testing.assert_close([each.cpu() for each in on_gpu], on_cpu, rtol=0, atol=0, equal_nan=True)


def capture(job):
    """A CUDA graph of the job, and the outputs that it refills."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_CALLS):
            job()
    torch.cuda.current_stream().wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, job()


@contextlib.contextmanager
def waiting_forbidden():
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("seed", range(4))
def test_the_gpu_equals_the_cpu(form, seed, kind, tmp_path):
    on_cpu, on_gpu, labels = shields(form, tmp_path, seed, scores=kind)
    awkward, plain = batch(awkward_scores(labels, kind=kind)), batch(plain_scores(1001, labels, kind=kind))
    for mode in MODES:
        # At a tie, either input may get the gradient.
        assert_same(step(on_gpu, mode, *to_gpu(awkward))[:1], step(on_cpu, mode, *awkward)[:1])
        assert_same(step(on_gpu, mode, *to_gpu(plain)), step(on_cpu, mode, *plain))


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("options", [{}, {"threshold": 0.3, "detection_threshold": 0.4}], ids=["plain", "thresholds"])
def test_every_dtype_and_option(form, kind, dtype, options, tmp_path):
    on_cpu, on_gpu, _ = shields(form, tmp_path, scores=kind, **options)
    scores = hard_scores(on_cpu).to(dtype)
    found, expected = on_gpu(scores.to(DEVICE)).cpu(), on_cpu(scores)
    # A threshold takes a division, which torch does on CUDA through the reciprocal.
    steps = 2 * torch.finfo(dtype).eps if options else 0
    torch.testing.assert_close(found, expected, rtol=steps, atol=steps, equal_nan=True)
    assert torch.equal(on_cpu._generated.read_labels(found), on_cpu._generated.read_labels(expected))


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
@pytest.mark.parametrize("repair", ["optimal", "nearest"])
def test_other_repairs(form, kind, repair, tmp_path):
    on_cpu, on_gpu, labels = shields(form, tmp_path, scores=kind, repair=repair)
    awkward = awkward_scores(labels, kind=kind)
    assert on_cpu.satisfied(on_gpu(awkward.to(DEVICE)).cpu()).all()
    inputs = batch(plain_scores(1001, labels, kind=kind))
    outputs = [each.cpu() for each in step(on_gpu, "gradient", *to_gpu(inputs))]
    torch.testing.assert_close(outputs, step(on_cpu, "gradient", *inputs), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("mode", MODES)
def test_a_large_strided_batch(form, mode, tmp_path):
    """More rows than one pass of the Triton grid covers. A race between threads would show here."""
    on_cpu, on_gpu, labels = shields(form, tmp_path)
    wide = batch(plain_scores(140_003, 2 * labels))
    expected = step(on_cpu, mode, *(each[:, ::2] for each in wide))
    assert_same(step(on_gpu, mode, *(each[:, ::2] for each in to_gpu(wide))), expected)


@pytest.mark.parametrize("mode", MODES)
def test_the_host_never_waits(form, mode, tmp_path):
    on_cpu, on_gpu, labels = shields(form, tmp_path)
    inputs = batch(plain_scores(65, labels))
    moved = to_gpu(inputs)
    for _ in range(WARM_UP_CALLS):
        step(on_gpu, mode, *moved)
    with waiting_forbidden():
        outputs = step(on_gpu, mode, *moved)
    assert_same(outputs, step(on_cpu, mode, *inputs))


@pytest.mark.parametrize("mode", MODES)
def test_a_cuda_graph_replays_on_new_scores(form, mode, tmp_path):
    on_cpu, on_gpu, labels = shields(form, tmp_path)
    captured = to_gpu(batch(plain_scores(65, labels)))
    graph, outputs = capture(partial(step, on_gpu, mode, *captured))
    for seed in (1, 2):
        inputs = batch(plain_scores(65, labels, seed=seed), seed)
        for old, new in zip(captured, inputs, strict=True):
            old.copy_(new)
        graph.replay()
        assert_same(outputs, step(on_cpu, mode, *inputs))


@pytest.mark.parametrize("mode", MODES)
def test_the_triton_back_end_under_torch_compile(mode, tmp_path):
    pytest.importorskip("triton")
    on_cpu, on_gpu, labels = shields("triton", tmp_path)
    inputs = batch(plain_scores(65, labels))
    assert_same(step(torch.compile(on_gpu, fullgraph=True), mode, *to_gpu(inputs)), step(on_cpu, mode, *inputs))


def loss_step(shield, loss, scores, goal, weights):
    """Some of the goal's labels are unknown."""
    scores = scores.detach().requires_grad_()
    mean = shield.nll(scores, torch.where(weights > -40, -1, goal)) if loss == "nll" else shield.loss(scores, loss)
    return [mean.detach(), torch.autograd.grad(mean, scores)[0] * len(scores)]


# For Triton: one warp, one block of several, many blocks, and more rows than one pass of the grid covers.
@pytest.mark.parametrize("rows", [1, 200, 1001, 140_003])
@pytest.mark.parametrize("loss", ["nll", "semantic"])
@pytest.mark.parametrize("repair", ["optimal", "nearest"])
def test_a_loss_equals_the_cpu_never_waits_and_replays(form, repair, loss, rows, tmp_path):
    on_cpu, on_gpu, labels = shields(form, tmp_path, scores="logits", repair=repair)
    first, second = (batch(plain_scores(rows, labels, kind="logits", seed=seed), seed) for seed in (0, 1))
    captured = to_gpu(first)
    graph, replayed = capture(partial(loss_step, on_gpu, loss, *captured))
    with waiting_forbidden():
        called = loss_step(on_gpu, loss, *captured)
    for old, new in zip(captured, second, strict=True):
        old.copy_(new)
    graph.replay()
    for outputs, inputs in (called, first), (replayed, second):
        expected = loss_step(on_cpu, loss, *inputs)
        torch.testing.assert_close([each.cpu() for each in outputs], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("repair", "method", "rows", "launches"),
    [
        *((repair, "forward", 64, 2) for repair in ("ordered", "optimal", "nearest")),
        ("optimal", "nll", 256, 2),
        ("optimal", "nll", 257, 3),
    ],
)
def test_the_launches_that_the_gpu_sees(repair, method, rows, launches, tmp_path):
    pytest.importorskip("triton")
    _, on_gpu, labels = shields("triton", tmp_path, repair=repair)
    scores, goal, _ = to_gpu(batch(plain_scores(rows, labels)))
    call = partial(getattr(on_gpu, method), scores.requires_grad_(), goal if method == "nll" else None)
    weights = torch.ones_like(call())
    torch.autograd.grad(call(), scores, weights)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.autograd.grad(call(), scores, weights)
        torch.cuda.synchronize()
    assert sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events()) == launches
