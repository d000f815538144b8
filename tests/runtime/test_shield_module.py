"""A shield as an ordinary torch module."""

import contextlib
import copy
import io
import pickle

import pytest
import torch
from support import as_target, compile_ordered
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import shieldc

RULES = "1 :- 0\n:- 1, 2\n3 :- 0 n2"
OTHER_RULES = "0 :- 1\n1 or 2\nn3 :- 0 2"
WIDTH = 4


@pytest.fixture
def shield():
    return compile_ordered(text=RULES)


@pytest.fixture
def module(shield, target, tmp_path):
    return as_target(shield, target, tmp_path)


@pytest.fixture(params=["shield", "py"])
def eager(request, shield, tmp_path):
    """The targets that are plain Python modules."""
    return as_target(shield, request.param, tmp_path)


@pytest.fixture
def error(target):
    return {"shield": shieldc.ShieldError, "py": ValueError, "pt": torch.jit.Error}[target]


def scores(*shape, dtype=torch.float32):
    """Odd multiples of 1/128: never 0.5, and exact with their complements in every dtype."""
    steps = torch.randint(64, (*shape, WIDTH), generator=torch.Generator().manual_seed(0))
    return ((2 * steps + 1) / 128).to(dtype)


def expected(x):
    """RULES, applied by hand."""
    a, b, c, d = x.unbind(-1)
    b = torch.maximum(b, a)
    c = torch.minimum(c, 1 - b)
    return torch.stack([a, b, c, torch.maximum(d, torch.minimum(a, 1 - c))], -1)


def assert_corrects(module, x):
    torch.testing.assert_close(module(x), expected(x), rtol=0, atol=0)


def saved_and_loaded(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False, **options)


@pytest.mark.parametrize("clone", [lambda m: pickle.loads(pickle.dumps(m)), copy.deepcopy, copy.copy, saved_and_loaded])
def test_copies_alone_and_inside_a_parent(shield, clone):
    twin = clone(shield.eval())
    assert isinstance(twin, shieldc.Shield)
    assert not twin.training
    assert_corrects(twin, scores(50))
    assert_corrects(clone(torch.nn.Sequential(shield)), scores(50))
    assert_corrects(shield, scores(50))


def test_a_deep_copy_moves_independently(eager):
    copy.deepcopy(eager).to("meta")
    assert_corrects(eager, scores(50))


def test_a_pickle_obeys_map_location(shield):
    assert saved_and_loaded(shield, map_location="meta")(scores(3).to("meta")).is_meta


def test_casting_changes_nothing(module, dtype):
    parent = torch.nn.Sequential(module)
    for cast in (parent.half, parent.bfloat16, parent.double, lambda: parent.to("cpu", dtype)):
        assert_corrects(cast(), scores(50, dtype=dtype))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.type(torch.float16),
        lambda m: m.to_empty(device="cpu"),
        lambda m: m.to("meta").to_empty(device="cpu"),
        lambda m: m.share_memory(),
    ],
    ids=["type", "to_empty", "meta_then_to_empty", "share_memory"],
)
def test_rules_survive_what_rewrites_buffers(module, change):
    assert_corrects(change(torch.nn.Sequential(module)), scores(50))


def test_averaging_a_model_leaves_its_shield_alone(target, tmp_path):
    # Averaging in float truncates some integers, but only larger ones.
    shield = compile_ordered(text="\n".join(f":- {label}, {label * 7 % 60}" for label in range(1, 60)))
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(60), as_target(shield, target, tmp_path))
    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)
    for _ in range(5):
        averaged.update_parameters(model)
    x = torch.rand(200, 60, generator=torch.Generator().manual_seed(0))
    assert torch.equal(averaged.module[1](x), shield(x))


def test_no_buffer_holds_anything(module):
    parent = torch.nn.Sequential(module)
    for tensor in [*parent.buffers(), *parent.state_dict().values()]:
        tensor.fill_(3)
    assert_corrects(parent, scores(50))


def test_a_replica_follows_its_own_buffer(module):
    # What DataParallel does for each device.
    parts = {part: part._replicate_for_data_parallel() for part in module.modules()}
    for part, replica in parts.items():
        for name, child in part.named_children():
            setattr(replica, name, parts[child])
        for name, buffer in part.named_buffers(recurse=False):
            setattr(replica, name, buffer.to("meta"))
    assert parts[module](scores(3).to("meta")).is_meta
    assert_corrects(module, scores(50))


def test_trains_under_distributed_data_parallel(module, tmp_path):
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        layers = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Sigmoid(), module)
        out = torch.nn.parallel.DistributedDataParallel(layers)(scores(20))
        out.sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert torch.equal(out, expected(layers[:2](scores(20))))
    assert layers[0].weight.grad.any()


def test_reads_no_value_off_the_cpu(module):
    # A meta tensor has no values, so anything that would make a host wait for a GPU raises.
    module.to("meta")
    x = torch.empty(5, WIDTH, device="meta", requires_grad=True)
    for result in (module(x.detach()), module(x), module(x, x.detach())):
        assert (result.is_meta, result.shape) == (True, x.shape)
    assert module.satisfied(x).shape == (5, 3)
    (module(x).sum() + module.loss(x)).backward()
    assert x.grad.is_meta


def test_scores_on_another_device_get_advice(module, error):
    with pytest.raises(error, match=r"\.to\(device\)"):
        module(scores(3).to("meta"))


@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16])
def test_autocast_keeps_dtype_and_values(module, dtype, low):
    x = scores(50, dtype=dtype)
    with torch.autocast("cpu", low):
        results = [module(x), module(x.clone().requires_grad_())]
    for result in results:
        torch.testing.assert_close(result, expected(x), rtol=0, atol=0)


def test_inference_mode(module):
    with torch.inference_mode():
        assert_corrects(module, scores(50))
    module(x := scores(50).requires_grad_()).sum().backward()
    assert x.grad.any()


def assert_compiles(module, backend, gradients, batches):
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend=backend)
    for rows in batches:
        # Distinct values, so that the gradient is unique.
        x = torch.rand(rows, WIDTH, generator=torch.Generator().manual_seed(rows)).requires_grad_(gradients)
        result = compiled(x)
        assert torch.equal(result, expected(x))
        if gradients:
            weights = scores(rows)
            torch.testing.assert_close(*(torch.autograd.grad(y, x, weights) for y in (result, expected(x))))


@pytest.mark.sample(1)
@pytest.mark.parametrize("gradients", [False, True])
def test_compiles_to_one_graph(eager, gradients):
    assert_compiles(eager, "aot_eager", gradients, batches=(5, 9))


@pytest.mark.slow
def test_compiles_with_the_default_backend(shield):
    assert_compiles(shield, "inductor", gradients=False, batches=(5,))


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("text", [OTHER_RULES, "n1 :- 0\n:- 1, 2\n3 :- 0 n2", "2 :- 0\n:- 2, 1\n3 :- 0 n1"])
def test_checkpoint_of_other_rules_never_swaps_them(module, target, text, strict, tmp_path):
    other = as_target(compile_ordered(text=text), target, tmp_path)
    assert not torch.equal(other(scores(50)), expected(scores(50)))
    # Refusing the checkpoint and ignoring it are both safe.
    with contextlib.suppress(RuntimeError):
        torch.nn.Sequential(module).load_state_dict(torch.nn.Sequential(other).state_dict(), strict=strict)
    assert_corrects(module, scores(50))


def test_checkpoint_of_the_same_rules_loads(module, shield, target, tmp_path):
    twin = as_target(shield, target, tmp_path)
    result = torch.nn.Sequential(module).load_state_dict(saved_and_loaded(torch.nn.Sequential(twin).state_dict()))
    assert result.missing_keys == result.unexpected_keys == []
    assert_corrects(module, scores(50))


@pytest.mark.parametrize("gradients", [False, True])
def test_any_leading_shape(module, dtype, gradients):
    for shape in [(), (0,), (1,), (7,), (2, 3), (2, 0, 3), (2, 1, 3)]:
        x = scores(*shape, dtype=dtype).requires_grad_(gradients)
        assert_corrects(module, x)
        assert module(x).requires_grad == gradients
        assert module.satisfied(x).shape == (*shape, 3)


def test_views_are_corrected_and_left_alone(module, dtype):
    base = scores(6, 8, dtype=dtype)
    views = [base[::2], base.transpose(0, 1), base[0, :WIDTH].t(), base.view(-1, 8)[:, ::2], base[0, 0].expand(5, -1)]
    for view in views:
        assert not view.is_contiguous()
        assert_corrects(module, view)
    assert torch.equal(base, scores(6, 8, dtype=dtype))


def test_batch_of_several_blocks(module):
    x = scores(300_001)
    assert_corrects(module, x)
    assert torch.equal(module.satisfied(x)[:, 0], (x[:, 0] < 0.5) | (x[:, 1] > 0.5))
    whole, tail = x.clone().requires_grad_(), x[-50:].clone().requires_grad_()
    for each in (whole, tail):
        module(each).sum().backward()
    assert torch.equal(whole.grad[-50:], tail.grad)


@pytest.mark.parametrize(
    ("rules", "method", "arguments"),
    [
        ("not a or not b", "forward", []),
        ("not a or not b", "forward", [torch.ones(1, 1).expand(1_000_001, 3)]),
        ("option repair ordered\nnot a or not b", "forward", [torch.ones(1, 1).expand(1_000_001, 3)]),
        ("not a or not b", "satisfied", []),
        ("softmax of a, b, c\noutput d = a or b", "outputs", []),
        ("softmax of a, b, c\noutput d = a or b", "most_specific", [0.5]),
        ("a :- previous b", "forward", []),
    ],
)
def test_the_blocks_of_a_call_share_one_table(rules, method, arguments, monkeypatch):
    shield, tables = shieldc.compile(text=rules, labels=["a", "b", "c"]), []
    table_for = shield._generated._table
    monkeypatch.setattr(shield._generated, "_table", lambda *given: tables.append(table_for(*given)) or tables[-1])
    x = torch.rand(1_000_001, 3, generator=torch.Generator().manual_seed(0)).softmax(1)
    getattr(shield, method)(x.view(-1, 101, 3) if "previous" in rules else x, *arguments)
    # Two, where the scores are corrected first.
    assert len({table.data_ptr() for table in tables}) <= 2 < len(tables)


@pytest.mark.parametrize("method", ["forward", "satisfied"])
def test_wrong_scores_say_what_was_expected(module, error, method):
    for shape in [(), (3,), (2, 5), (WIDTH, 2), (0, 3)]:
        with pytest.raises(error, match=r"expected scores of shape \(\.\.\., 4\)"):
            getattr(module, method)(torch.zeros(shape))
    for wrong in (torch.int64, torch.bool, torch.complex64):
        with pytest.raises(error, match="float16, bfloat16, float32 or float64"):
            getattr(module, method)(torch.zeros(2, WIDTH, dtype=wrong))


@pytest.mark.parametrize("value", [-0.01, 1.01, float("inf"), -float("inf")])
def test_range_error_suggests_logits_even_beside_a_nan(module, error, value):
    for neighbour in (0.3, float("nan")):
        with pytest.raises(error, match="--scores logits"):
            module(torch.tensor([[neighbour, 0.0, 1.0, 0.0], [0.1, 0.1, value, 0.1]]))


def test_satisfied_has_a_column_for_each_statement_as_written(target, dtype, tmp_path):
    # The duplicate and the tautology are compiled away, yet keep their columns.
    module = as_target(compile_ordered(text="2 :- 1\n0 :- 0\n:- 0, 1\n2 :- 1\n0 or 2"), target, tmp_path)
    x = torch.cartesian_prod(*[torch.tensor([0.0, 0.4, 0.5, 0.6, 1.0], dtype=dtype)] * 3)
    a, b, c = (x > 0.5).unbind(-1)
    torch.testing.assert_close(module.satisfied(x), torch.stack([c | ~b, a | ~a, ~(a & b), c | ~b, a | c], -1))
    assert module.satisfied(module(x)).all()


def test_checkpoint_of_the_torchscript_form_loads_only_into_the_same_rules(shield, tmp_path):
    checkpoint = torch.nn.Sequential(as_target(shield, "pt", tmp_path)).state_dict()
    assert torch.nn.Sequential(shield).load_state_dict(checkpoint).unexpected_keys == []
    with pytest.raises(RuntimeError, match="Unexpected key"):
        torch.nn.Sequential(compile_ordered(text=OTHER_RULES)).load_state_dict(checkpoint)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # Forward mode uses it inside torch.
@pytest.mark.parametrize("repair", ["ordered", "optimal"])
def test_forward_mode_gradients_equal_reverse_mode(repair):
    shield, row = shieldc.compile(text="0 :- 1\n:- 1, 2", repair=repair), torch.tensor([0.1, 0.9, 0.8])
    expected = torch.func.jacrev(shield)(row)
    assert expected.any()
    torch.testing.assert_close(torch.func.jacfwd(shield)(row), expected)


def test_a_shield_made_in_inference_mode_trains_later(target, tmp_path):
    with torch.inference_mode():
        shield = as_target(shieldc.compile(text="0 :- 1\nat most 2 of 0, 1, n1", repair="optimal"), target, tmp_path)
    row = torch.tensor([0.25, 0.75], requires_grad=True)
    (shield.loss(row) + shield.loss(row, "semantic") + shield(row)[0]).backward()
    assert row.grad.all()


def test_arguments_of_the_wrong_type_are_named(shield):
    for options in ({"goal": [0] * WIDTH}, {"strata": 1.5}):
        with pytest.raises(shieldc.ShieldError, match=r"goal as a torch\.Tensor and strata as a whole number"):
            shield(scores(), **options)
    with pytest.raises(shieldc.ShieldError, match="expected the path"):
        shieldc.load(b"PK")
