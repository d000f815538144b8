"""The `.onnx` target on routines and formulas that no repair need produce."""

import math
import random

import onnx
import pytest
import torch
from random_routines import with_routine
from support import compile_ordered, open_onnx

from shieldc.compiler.circuit.formulas import Formula, apply, constant, number
from shieldc.compiler.circuit.routines import Map, Routine
from shieldc.compiler.repairs import repair_of
from shieldc.compiler.targets.onnx.model import onnx_bytes
from shieldc.runtime.stored.plan import Step

pytestmark = pytest.mark.filterwarnings("ignore::shieldc.ShieldWarning")


def definition_of(**options):
    return repair_of(compile_ordered(text="1 :- 0\nnot 2 :- 1", num_labels=4, **options)._manifest).lower()


def opened(width, before, after=(), results=None):
    columns = tuple(range(width))
    routine = Routine(10**5, columns, tuple(before), (), tuple(after), tuple(results or columns), 1.0, widens=False)
    definition = with_routine(definition_of(scores="logits"), routine, width=width)
    data = onnx_bytes(definition, b"{}")
    onnx.checker.check_model(data, full_check=True)
    return open_onnx(data)


def each(*numbers):
    return constant("each", lambda dtype: numbers)


def bits(scores):
    return scores.view(torch.int32)


@pytest.mark.parametrize(
    ("op", "low", "high"), [("log", 0, math.inf), ("log1p", -1, math.inf), ("exp", -math.inf, math.inf)]
)
def test_functions_are_close_over_every_magnitude_and_ignore_the_batch(op, low, high):
    target = opened(1, [Map(Formula.of(lambda value: apply(op, value)), range(1), ([0],))])
    sizes = torch.arange(0, 0x7F800000, 9973, dtype=torch.int32).view(torch.float32)
    edges = torch.cat([2.0 ** torch.arange(-149, 129), 1 + torch.arange(-99, 99) * 2.0**-24])
    values = torch.cat([sizes, edges, -sizes, -edges, torch.tensor([torch.finfo().max])])
    values = values[(low <= values) & (values <= high)][:, None]
    found, expected = target(values), getattr(values.double(), op)().float()
    torch.testing.assert_close(found, expected, rtol=3 * torch.finfo().eps, atol=2.0**-148)
    assert torch.equal(torch.cat([target(row) for row in values[::211].split(1)]), found[::211])


def test_maps_and_steps_in_any_mix():
    def scaled(value, factor):
        return value * factor + each(1, 2, 3)

    def gated(value, unread):
        return apply("above", value, 0.25, 0.125).straight_through(unread)

    before = [
        Map(Formula.of(scaled), range(8, 11), ([5, 0, 3], [7])),
        Step("not", 11, ((10, 1),)),
        Map(Formula.of(lambda: each(4, 5)), range(13, 15), ()),
        Map(Formula.of(lambda: number(6)), range(15, 17), ()),
    ]
    after = [
        Map(Formula.of(lambda value, unread: abs(value).straight_through(unread)), range(17, 19), ([11], [0, 1])),
        Step("add", 19, ((13, 14), (15, 16), (17, 18))),
        Map(Formula.of(gated), range(21, 23), ([6, 2], [0])),
    ]
    target = opened(8, before, after, results=[10, 8, 20, 19, 12, 22, 21, 8])
    scores = torch.rand(37, 8, generator=torch.Generator().manual_seed(0))
    s = scores.T
    first, third = s[5] * s[7] + 1, s[3] * s[7] + 3
    gates = s[2].where(s[2] > 0.25, 0.125), s[6].where(s[6] > 0.25, 0.125)
    expected = torch.stack([third, first, 11 + (1 - third).abs(), 10 + (1 - third).abs(), 1 - s[1], *gates, first], 1)
    for rows in (0, 1, 37):
        assert torch.equal(target(scores[:rows]), expected[:rows])


@pytest.mark.parametrize("offset", [number(1), each(*range(19))], ids=["alike", "each_its_own"])
def test_a_map_of_nearly_every_column_leaves_the_other(offset):
    read = [*range(19, 7, -1), *range(7)]
    target = opened(
        20, [Map(Formula.of(lambda value: value + offset), range(20, 39), (read,))], results=[*range(20, 39), 7]
    )
    scores = torch.rand(5, 20, generator=torch.Generator().manual_seed(0))
    moved = scores[:, read] + torch.tensor(offset.numbers["float32"])
    assert torch.equal(target(scores), torch.cat([moved, scores[:, 7:8]], 1))


@pytest.mark.parametrize(("operands", "size"), [(3, 20), (25, 1), (101, 3), (20_000, 1)])
def test_a_long_sum_ignores_the_batch(operands, size):
    args = [random.Random(each).choices(range(50), k=size) for each in range(operands)]
    target = opened(50, [Step("add", 0, tuple(map(tuple, args)))])
    scores = torch.rand(19, 50, generator=torch.Generator().manual_seed(0))
    found = target(scores)
    torch.testing.assert_close(found[:, :size], scores.double()[:, torch.tensor(args)].sum(1).float())
    assert torch.equal(torch.cat([target(row) for row in scores.split(1)]), found)


@pytest.mark.parametrize("repair", ["ordered", "optimal"])
@pytest.mark.parametrize("scores", ["probabilities", "logits"])
@pytest.mark.parametrize("options", [{}, {"threshold": 0.3, "detection_threshold": 0.4}])
def test_a_graph_has_no_float64_and_nothing_unread_and_keeps_a_free_zero(repair, scores, options):
    definition = definition_of(repair=repair, scores=scores, **options)
    data = onnx_bytes(definition, b"{}")
    graph = onnx.shape_inference.infer_shapes(data).graph
    types = {each.type.tensor_type.elem_type for each in graph.value_info} | {c.data_type for c in graph.initializer}
    assert onnx.TensorProto.FLOAT in types
    assert onnx.TensorProto.DOUBLE not in types
    made = {node.output[0] for node in graph.node} | {each.name for each in graph.initializer}
    assert made - {name for node in graph.node for name in node.input} == {"corrected"}

    given = torch.tensor([[0.9], [-0.9 * (scores == "logits")]]).repeat(1, definition.width)
    given[:, -1] = -0.0
    assert torch.equal(bits(open_onnx(data)(given))[:, -1], bits(given)[:, -1])
