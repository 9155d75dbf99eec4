"""Properties of every registered op, on the inputs that its definition supplies."""

import importlib
import itertools
import pkgutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad._kernels import available_variants, use_variant
from probgrad.autograd.context import using_generator
from probgrad.autograd.kinds import Elementwise, View
from probgrad.autograd.op import REGISTRY, Effect
from probgrad.autograd.structure import dense
from probgrad.autograd.tensor import as_tensor
from probgrad.ops.checks import Check
from probgrad.replay.analysis.axes import axes_of
from probgrad.replay.analysis.linearity import destinations, origins
from probgrad.replay.control.batching import run_batched
from probgrad.replay.ir.graph import Node, Value
from probgrad.replay.lowering.lower_ops import callback, rule_for

for module in pkgutil.walk_packages(pg.__path__, "probgrad."):
    if not module.name.startswith(("probgrad._kernels", "probgrad.distributed")):
        importlib.import_module(module.name)

every_op = pytest.mark.parametrize("op", REGISTRY.values(), ids=str)
BROADCASTS = [[(37,)], [()], [(0, 2)], [(2, 3), (3,), (2, 1)], [(), (11,)], [(11,), (), ()]]


def elementwise_inputs(op, rng):
    declared = op.kernel.signature.inputs
    domains = op.domain if isinstance(op.domain[0], tuple) else [op.domain] * len(declared)
    for shapes in BROADCASTS:
        arrays = [rng.uniform(*domain, shapes[k % len(shapes)]) for k, domain in enumerate(domains)]
        arrays = [x > 0 if each.type == "bool" else x for x, each in zip(arrays, declared)]
        yield [np.asarray(x, None if each.is_fused else each.type) for x, each in zip(arrays, declared)], {}


def strided(x):
    """The same values, reversed and spread out in memory."""
    holder = np.zeros([2 * size for size in x.shape[::-1]], x.dtype).T
    view = holder[(*[slice(None, None, -2)] * x.ndim, ...)]
    view[...] = x
    return view


def cases(op):
    rng = np.random.default_rng(0)
    found = [
        ([rng.normal(size=x) if isinstance(x, tuple) else np.asarray(x) for x in example.inputs], example.params)
        for example in op.examples
    ]
    return found or list(elementwise_inputs(op, rng))


def run(op, arrays, params):
    """The op's outputs as arrays; the inputs keep their strides."""
    with using_generator(0):
        return arrays_of(op(*map(pg.autograd.tensor.wrap, arrays), **params))


def arrays_of(result):
    return [np.asarray(each) for each in (result if isinstance(result, tuple) else (result,))]


def float_outputs(result):
    return [each for each in (result if isinstance(result, tuple) else (result,)) if each.dtype.kind == "f"]


def narrowed(arrays):
    return [x.astype(np.float32) if x.dtype.kind == "f" else x for x in arrays]


def assert_same(actual, expected, rtol=1e-12, atol=1e-13):
    assert [each.shape for each in actual] == [each.shape for each in expected]
    for got, wanted in zip(actual, expected):
        assert_allclose(got, wanted, rtol=rtol, atol=atol)


@pytest.fixture(params=available_variants())
def variant(request):
    with use_variant(request.param):
        yield


@every_op
def test_value_matches_the_reference_in_any_layout(op, variant):
    for arrays, params in cases(op):
        values = run(op, arrays, params)
        assert_same(run(op, [strided(x) for x in arrays], params), values)
        if op.reference is not None:
            assert_same(values, arrays_of(op.reference(*arrays, **params)))


@pytest.mark.parametrize("op", [op for op in REGISTRY.values() if isinstance(op, Elementwise) and op.probes], ids=str)
def test_value_is_right_where_a_naive_formula_breaks(op, variant):
    columns = list(np.array(op.probes, float).reshape(len(op.probes), -1).T)
    columns = [np.tile(column, 20) for column in columns]  # long enough to reach the vector loop
    with np.errstate(all="ignore"):
        assert_same(run(op, columns, {}), arrays_of(op.reference(*columns)), atol=0)


def declares_float64(op):
    """Whether the op's kernel returns float64 on purpose, whatever it is given."""
    return hasattr(op, "kernel") and any(each.type == "float64" for each in op.kernel.signature.outputs)


@every_op
def test_float32_stays_float32(op):
    for arrays, params in cases(op):
        if any(x.dtype.kind == "f" for x in arrays) and op.effect is not Effect.DRAW and not declares_float64(op):
            narrow = run(op, narrowed(arrays), params)
            assert all(each.dtype != np.float64 for each in narrow)
            assert_same(narrow, run(op, arrays, params), rtol=2e-4, atol=2e-5)


def of_floats(op, arrays, params):
    """The op as a function of its floating inputs alone, and those inputs."""
    chosen = [k for k, x in enumerate(arrays) if x.dtype.kind == "f" and (op.vjps is None or op.vjps[k])]

    def f(*floats):
        return op(*({**dict(enumerate(arrays)), **dict(zip(chosen, floats))}.values()), **params)

    return f, [arrays[k] for k in chosen]


@pytest.mark.parametrize("op", [op for op in REGISTRY.values() if op.differentiable and op.order], ids=str)
def test_derivatives(op):
    for arrays, params in cases(op):
        assert pg.gradcheck(*of_floats(op, arrays, params), order=op.order)


@pytest.mark.parametrize("op", [op for op in REGISTRY.values() if isinstance(op, Elementwise) and op.order], ids=str)
def test_a_zero_gradient_stays_zero_at_any_input(op):
    arrays, params = cases(op)[0]
    for poison in (np.nan, np.inf, -np.inf, 0.0):
        f, floats = of_floats(op, [np.full_like(x, poison) if x.dtype.kind == "f" else x for x in arrays], params)
        values, pullback = pg.vjp(lambda *inputs, f=f: float_outputs(f(*inputs)), *floats)
        for gradient in pullback([np.zeros(value.shape) for value in values]):
            assert not gradient.numpy().any()


def calls_python(op):
    return not isinstance(op, View) and rule_for(op) is callback


def replayed(f, arrays):
    """f's outputs on the third call, which is the first that the program makes, and the listing."""
    jitted = pg.jit(f)
    for _ in range(3):
        with using_generator(0):
            result = jitted(*arrays)
    return arrays_of(result), jitted.program


@every_op
def test_replay_agrees_with_eager(op):
    for number, (arrays, params) in enumerate(cases(op)):
        for inputs in (arrays, [strided(x) for x in arrays], narrowed(arrays))[: 3 if number < 4 else 1]:
            values, listing = replayed(lambda *inputs, params=params: op(*inputs, **params), inputs)
            expected = run(op, inputs, params)
            assert [each.dtype for each in values] == [each.dtype for each in expected]
            assert_same(values, expected, *((2e-5, 2e-6) if any(x.dtype == np.float32 for x in inputs) else ()))
            assert ("python:" in listing) == calls_python(op)


@pytest.mark.parametrize("op", [op for op in REGISTRY.values() if op.differentiable and op.order], ids=str)
def test_replayed_gradient_agrees_with_eager(op):
    for arrays, params in cases(op)[:4]:
        f, floats = of_floats(op, arrays, params)

        def gradient(*inputs, f=f):
            values, pullback = pg.vjp(lambda *inputs: float_outputs(f(*inputs)), *inputs)
            return pullback([value + 1.5 for value in values])

        with using_generator(0):
            expected = arrays_of(gradient(*floats))
        assert_same(replayed(gradient, floats)[0], expected, 1e-11, 1e-12)


def node_of(op, arrays, params):
    inputs, outputs = ([Value(x.shape, x.dtype) for x in side] for side in (arrays, run(op, arrays, params)))
    return Node(op, tuple(inputs), params, tuple(outputs))


def telling_cases(op):
    """Elementwise ops all get their structure from their kind, so the case that broadcasts most will do."""
    return cases(op)[3:4] if isinstance(op, Elementwise) and not op.examples else cases(op)


def labelled_lengths(node, axes):
    """The length of the axes with each label, of which there must be just one."""
    lengths = {}
    for value, labels in zip((*node.inputs, *node.outputs), (*axes.inputs, *axes.outputs), strict=True):
        for label, length in zip(labels, value.shape, strict=True):
            assert label is None or lengths.setdefault(label, length) == length
    return {label: length for label, length in lengths.items() if length > 1}


@pytest.mark.parametrize("op", [op for op in REGISTRY.values() if op.axes is not dense], ids=str)
def test_a_labelled_axis_can_be_shuffled_and_cut(op):
    for arrays, params in telling_cases(op):
        node, expected = node_of(op, arrays, params), run(op, arrays, params)
        axes = axes_of(node)
        for label, length in labelled_lengths(node, axes).items():
            input_axes, output_axes = axes.find(label)
            order, results = np.roll(np.arange(length), 1), []
            for piece in np.array_split(order, min(length, 3)):
                inputs = [x if axis is None else x.take(piece, axis) for x, axis in zip(arrays, input_axes)]
                is_kept = output_axes and output_axes[0] is not None
                results.append(run(op, inputs, op.resized(output_axes[0], len(piece), **params) if is_kept else params))
            for parts, axis, whole in zip(zip(*results), output_axes, expected):
                if axis is None:
                    assert_same(run(axes.joined_by, [np.stack(parts)], {"axes": (0,)}), [whole])
                else:
                    assert_same([np.concatenate(parts, axis)], [whole.take(order, axis)])


@pytest.mark.parametrize("op", [op for op in REGISTRY.values() if op.linear], ids=str)
def test_an_op_is_linear_where_it_says_and_is_its_own_derivative(op):
    rng = np.random.default_rng(1)
    for (arrays, params), group in itertools.product(cases(op), op.linear):
        chosen = [k for k in range(len(arrays)) if k in group]
        u, v = ([rng.normal(size=arrays[k].shape) for k in chosen] for _ in range(2))

        def f(*unknowns, arrays=arrays, params=params, chosen=chosen):
            return op(*(dict(enumerate(arrays)) | dict(zip(chosen, unknowns))).values(), **params)

        combined = arrays_of(f(*(2 * a - 3 * b for a, b in zip(u, v))))
        assert_same(combined, [2 * a - 3 * b for a, b in zip(arrays_of(f(*u)), arrays_of(f(*v)))], 1e-9, 1e-11)
        assert_same(arrays_of(pg.jvp(f, tuple(u), tuple(v))[1]), arrays_of(f(*v)), 1e-9, 1e-11)


@pytest.mark.parametrize("op", [op for op in REGISTRY.values() if op.moves], ids=str)
def test_an_op_that_moves_entries_only_copies_them(op):
    for arrays, params in cases(op):
        node = node_of(op, arrays, params)
        entries = np.concatenate([*(x for k, x in enumerate(arrays) if k in op.moves), [0.0]], None)
        assert_same([entries[each] for each in origins(node, dict(zip(node.inputs, arrays)))], run(op, arrays, params))


@pytest.mark.parametrize("op", [op for op in REGISTRY.values() if op.scatters], ids=str)
def test_an_op_that_scatters_adds_each_entry_to_one_place(op):
    for arrays, params in cases(op):
        node, (expected,) = node_of(op, arrays, params), run(op, arrays, params)
        totals = np.zeros(expected.size + 1)  # the last takes what goes nowhere
        np.add.at(totals, destinations(node, dict(zip(node.inputs, arrays))), arrays[0])
        assert_same([totals[:-1].reshape(expected.shape)], [expected])


def members(x):
    """Two values like `x` that are as valid as it is."""
    return np.stack([x, 0.99 * x if x.dtype.kind == "f" else x])


def stackable(op, arrays):
    """Each input alone, and all together. A kernel's settings and a check's bounds are always single numbers."""
    free = [0] if isinstance(op, Check) or op.name == "adam" else range(len(arrays))
    return {tuple(k in chosen for k in range(len(arrays))) for chosen in (free, *([k] for k in free))}


@pytest.mark.parametrize("op", [op for op in REGISTRY.values() if op.batch], ids=str)
def test_a_batch_is_a_loop_in_value_and_gradient(op):
    for arrays, params in telling_cases(op):
        node = node_of(op, arrays, params)
        for stacked in stackable(op, arrays):

            def batched(*inputs, node=node, stacked=stacked):
                return tuple(run_batched(node, list(map(as_tensor, inputs)), stacked, 2))

            def looped(*inputs, params=params, stacked=stacked):
                calls = [op(*(x[k] if each else x for x, each in zip(inputs, stacked)), **params) for k in range(2)]
                return tuple(map(np.stack, zip(*(each if isinstance(each, tuple) else (each,) for each in calls))))

            inputs = [members(x) if each else x for x, each in zip(arrays, stacked)]
            assert_same(
                values_and_gradients(op, batched, inputs), values_and_gradients(op, looped, inputs), 1e-9, 1e-11
            )


def values_and_gradients(op, f, arrays):
    inputs = [pg.Tensor(x, requires_grad=x.dtype.kind == "f" and op.differentiable and op.order > 0) for x in arrays]
    outputs = f(*inputs)
    if any(each.requires_grad for each in outputs):
        sum(np.sin(each).sum() for each in float_outputs(outputs)).backward()
    return [each.numpy() for each in (*outputs, *(x.grad for x in inputs)) if each is not None]
