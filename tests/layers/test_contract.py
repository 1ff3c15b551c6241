import numpy as np
import pytest

import dnn
from dnn import layers
from dnn.graph.operation import Operation
from dnn.ir.steps import cache
from dnn.runtime import kernels
from dnn.testing import check_layer
from tests.layers.cases import CASES

FORWARD_KERNELS = {name for case in CASES for name in (case.kernel or "").split()}
# The ops for these are instructions of a plan, rather than calls.
INSTRUCTIONS = {"dense": {"matmul"}, "activate": {"activate", "relu", "tanh"}}
every_case = pytest.mark.parametrize("case", CASES, ids=str)


def test_every_exported_layer_is_in_the_table():
    exported = {getattr(layers, name) for name in layers.__all__}
    classes = {c for c in exported if isinstance(c, type) and issubclass(c, layers.Layer)}
    assert classes - {layers.Layer, layers.Wrapper} == {
        getattr(layers, case.layer) for case in CASES
    }


@every_case
def test_contract(case):
    data = case.pack(case.data()) if case.draw else None
    options = {"call_kwargs": case.keywords, "spread": case.spread}
    check_layer(case.make(layers), case.shape, input_data=data, **options)


@every_case
def test_the_fused_kernel_runs_where_it_should(case, every_path, monkeypatch):
    ran, recorded, call = set(), set(), Operation.__call__

    def spy(name, kernel):
        return lambda *args: ran.add(name) or kernel(*args)

    backend = kernels.dispatch.backends[dnn.xumo.Device.current().xm.ndarray]
    for name in FORWARD_KERNELS - INSTRUCTIONS.keys():
        monkeypatch.setattr(backend, name, spy(name, getattr(backend, name)))
    monkeypatch.setattr(
        Operation, "__call__", lambda op, *xs, **kw: recorded.add(op.name) or call(op, *xs, **kw)
    )
    cache.clear()
    for y in dnn.core.tree.flatten(case.call(case.make(layers), case.data(), training=True)):
        y.numpy()
    cache.clear()
    expected = set(case.kernel.split()) if case.kernel and every_path != "portable" else set()
    if case.layer == "Embedding" and case.options["output_dim"] <= 4:
        expected -= {"gather_rows"}  # On the CPU, NumPy gathers rows as short as these.
    ran -= {"gather_rows"} - expected  # It also serves indexing, in any layer.
    assert ran == expected - INSTRUCTIONS.keys()
    assert all(recorded & INSTRUCTIONS[name] for name in expected & INSTRUCTIONS.keys())


@pytest.mark.parametrize("make", [layers.Flatten, lambda: layers.Reshape((-1,))])
def test_reshapes_are_views(make, monkeypatch):
    x = dnn.Tensor(np.ones((2, 3, 4), "float32"), requires_grad=True)
    if dnn.xumo.on_gpu(x.data):
        assert dnn.xumo.may_share_memory(x._data, make()(x)._data)
        return
    cpu, kinds = kernels.dispatch.cpu, []
    make_program = cpu.make_program

    def spy(sizes, input_count, instructions, results):
        kinds.extend(instruction[0] for instruction in instructions)
        return make_program(sizes, input_count, instructions, results)

    monkeypatch.setattr(cpu, "make_program", spy)
    cache.clear()
    y = dnn.ops.matmul(make()(x), np.ones((12, 5), "float32"))
    np.testing.assert_array_equal(y.numpy(), np.full((2, 5), 12))
    assert kinds == ["matmul"]


@pytest.mark.parametrize("case", [c for c in CASES if c.takes_empty_batches], ids=str)
def test_an_empty_batch_goes_through_and_changes_no_weight(case, both_paths):
    layer = case.make(layers)
    shapes = [y.shape for y in dnn.core.tree.flatten(case.call(layer, case.data()))]
    weights = layer.get_weights()
    xs = [dnn.Tensor(x[:0], requires_grad=x.dtype.kind == "f") for x in case.data()]
    ys = dnn.core.tree.flatten(case.call(layer, xs, training=True))
    assert [y.shape for y in ys] == [(0, *shape[1:]) for shape in shapes]
    sources = [x for x in xs + layer.trainable_weights if x.requires_grad]
    if sources and (ys := [y for y in ys if y.dtype.kind == "f"]):
        assert not any(dx is not None and dx.numpy().any() for dx in dnn.grad(ys, sources))
    np.testing.assert_equal(layer.get_weights(), weights)


def test_masked_batch_normalization():
    mask = np.array([[True, True, False], [True, False, False]])
    check_layer(layers.BatchNormalization(), (2, 3, 3), call_kwargs={"mask": mask})


@pytest.mark.parametrize(
    ("make", "dtypes"),
    [
        (layers.Add, ["int8", "int32"]),
        (layers.Add, ["int32", "float32"]),
        (layers.Concatenate, ["uint8", "int16"]),
        (layers.Concatenate, ["bool", "int32"]),
        (layers.Flatten, ["uint8"]),
        (lambda: layers.Split(1), ["int64"]),
        (lambda: layers.Dense(2), ["uint8"]),
        (lambda: layers.Dense(2, dtype="float64"), ["float32"]),
        (lambda: layers.Dense(2, autocast=False), ["float64"]),
        (lambda: layers.Flatten(autocast=False), ["float64"]),
    ],
)
def test_other_types(make, dtypes):
    data = [np.arange(6).reshape(2, 3).astype(dtype) for dtype in dtypes]
    check_layer(make(), input_data=data if len(data) > 1 else data[0])
