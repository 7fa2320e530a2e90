"""Fused kernels against their one definition, run by torch in float64."""

import pytest
import torch

from geodgs.kernels.fused import Lookup, fused
from geodgs.kernels.trace import Slot, Trace
from geodgs.model import motion


@fused
def every_operation(a, shared, *, power):
    x, y = a
    mixed = (x * shared[0] - y / (2 + shared[1] ** 2)).abs().clamp_max(1.5) + (x * x + 1) ** power
    bent = (-y).sigmoid().where(x < y, 3 - (y * y + 0.1).rsqrt()) * x.detach().exp()
    return [[mixed, bent], [1 / (x * x + 0.5).sqrt().clamp_min(0.8) + (y * y + 1e-3).log()]]


def lookup(lines, count):
    table = torch.randn(7, 20)
    table[:, 18].abs_()
    return Lookup(table, torch.randint(7, (lines, count), dtype=torch.int32))


def rows(count, *sizes):
    return [torch.randn(size, count) for size in sizes]


CASES = {
    "operations": lambda n: (every_operation, [*rows(n, 2), torch.randn(2)], {"power": 0.7}),
    "move 6d": lambda n: (motion.move_each, rows(n, 3, 6, 3, 12), {}),
    "move quaternion": lambda n: (motion.move_each, rows(n, 3, 4, 3, 10), {}),
    "table": lambda n: (motion.node_table, [*rows(n, 3, 12, 2), torch.tensor([0.7])], {}),
    "skinning": lambda n: (motion.follow_nodes, [*rows(n, 3, 6, 3, 3), lookup(4, n)], {}),
    "strain": lambda n: (motion.node_strain, [*rows(n, 20), lookup(6, n)], {}),
}


def run(function, arguments, options, device, dtype):
    def leaf(tensor):
        return tensor.to(device, dtype, copy=True).requires_grad_()

    given = [
        Lookup(leaf(a.table), a.lines.to(device)) if isinstance(a, Lookup) else leaf(a)
        for a in arguments
    ]
    outputs = function(*given, **options)
    torch.manual_seed(1)
    sum((y * torch.randn(y.shape).to(y)).sum() for y in outputs).backward()
    grads = [(a.table if isinstance(a, Lookup) else a).grad for a in given]
    return [x.detach().cpu().double() for x in (*outputs, *grads)]


@pytest.mark.parametrize("count", [1, 16, 1043])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, count, device):
    torch.manual_seed(count)
    formula, arguments, options = CASES[case](count)
    found = run(formula, arguments, options, device, torch.float32)
    expected = run(formula.unfused, arguments, options, "cpu", torch.float64)
    for a, b in zip(found, expected, strict=True):
        assert (a - b).norm() <= 2e-4 * b.norm() + 1e-5


@fused
def exp_and_log(a):
    return [[a[0].exp(), a[1].log()]]


def test_exp_and_log_hold_over_their_range(device):
    x = torch.stack([torch.linspace(-80, 80, 500), torch.logspace(-30, 30, 500)])
    expected = torch.stack([x[0].double().exp(), x[1].double().log()])
    torch.testing.assert_close(
        exp_and_log(x.to(device))[0].cpu().double(), expected, rtol=1e-5, atol=1e-7
    )


@fused
def add_and_double(a, b):
    return [[x + y for x, y in zip(a, b, strict=True)], [2 * y for y in b]]


def test_a_slice_of_columns_is_read_and_written_where_it_lies(device):
    a, b = torch.randn(2, 3, 70, generator=torch.Generator().manual_seed(0)).to(device)
    expected = torch.cat([a, b])
    expected[:3, 5:42] += b[:, 20:57]
    expected[3:, 20:57] *= 2
    assert torch.equal(add_and_double(a[:, 5:42], b[:, 20:57])[0], expected[:3, 5:42])
    add_and_double.in_place(a[:, 5:42], b[:, 20:57])
    assert torch.equal(torch.cat([a, b]), expected)
    with pytest.raises(ValueError, match="contiguous"):
        add_and_double.in_place(a[:, ::2], b[:, :35])


def test_mismatched_arguments_are_refused_before_any_memory_is_touched():
    with pytest.raises(ValueError, match="number of elements"):
        motion.move_each(*rows(5, 3, 6, 3), *rows(4, 12))
    with pytest.raises(ValueError, match="float64"):
        exp_and_log(torch.ones(2, 3, dtype=torch.float64))


def test_an_operation_without_a_gradient_rule_raises():
    trace = Trace("sine", lambda x: [[x[0].graph.add("sin", x[0])]], [Slot("rows", 1)])
    with pytest.raises(NotImplementedError, match="'sin' has no gradient rule"):
        trace.backward([True], [True])
