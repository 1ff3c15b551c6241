"""Node pairs that keep what backward needs in something that all their calls share."""

import dataclasses
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dnn
from dnn import layers, xumo


@dataclasses.dataclass(slots=True)
class Record:
    x: object = None


class Plain:
    x = None


def put_item(key):
    return lambda cache, x: cache.__setitem__(key, x)


def put_attribute(cache, x):
    cache.x = x


def refill(cache, x):
    cache[...] = x


def zeros():
    return xumo.Device.current().xm.zeros((1, 2), "float32")


# How to make a cache, store the input in it, and get that back.
CACHES = {
    "dict": (dict, put_item("x"), lambda c: c["x"]),
    "long dict": (lambda: dict.fromkeys(range(1000)), put_item(7), lambda c: c[7]),
    "list": (lambda: [None], put_item(0), lambda c: c[0]),
    "log": (list, list.append, lambda c: c[-1]),
    "stack": (list, list.append, list.pop),
    "deque": (lambda: deque(maxlen=1), deque.append, lambda c: c[0]),
    "namespace": (SimpleNamespace, put_attribute, lambda c: c.x),
    "dataclass": (Record, put_attribute, lambda c: c.x),
    "object": (Plain, put_attribute, lambda c: c.x),
    "nested": (lambda: ({"a": []},), lambda c, x: c[0]["a"].append(x), lambda c: c[0]["a"][-1]),
    "buffer": (zeros, refill, lambda c: c),
    "buffer in a dict": (lambda: {"x": zeros()}, lambda c, x: refill(c["x"], x), lambda c: c["x"]),
}


def cube(kind, base, on_class=False):
    make, store, load = CACHES[kind]

    class Cube(base):
        def forward_node(self, x):
            store(self.cache, x)
            return x**3

        def backward_node(self, dy):
            return 3 * load(self.cache) ** 2 * dy

    node = Cube()
    (Cube if on_class else node).cache = make()
    return node


@pytest.mark.parametrize("on_class", [False, True])
@pytest.mark.parametrize("base", [layers.Layer, dnn.LayerNode])
@pytest.mark.parametrize("kind", CACHES)
def test_a_node_that_is_used_twice_has_the_slope_of_the_formula(kind, base, on_class):
    node = cube(kind, base, on_class)
    for value in np.linspace(0.5, 1.5, 8):
        x = dnn.Tensor(np.full((1, 2), value, "float32"), requires_grad=True)
        y = node(node(x))
        if kind != "stack":
            node(dnn.Tensor(np.zeros((1, 2), "float32")))
        assert_allclose(dnn.grad(y, x)[0].numpy(), 9 * value**8, rtol=1e-5)


def test_a_stack_that_backward_pops_stays_empty():
    node, x = cube("stack", layers.Layer), dnn.Tensor([[1.0, 2.0]], requires_grad=True)
    dnn.grad(node(node(x)), x)
    assert node.cache == []


def test_results_do_not_lie_in_a_buffer_that_is_refilled():
    class Double(layers.Layer):
        def __init__(self):
            super().__init__()
            self.out, self.back = zeros(), zeros()

        def forward_node(self, x):
            self.out[...] = 2 * x
            return self.out

        def backward_node(self, dy):
            self.back[...] = 2 * dy
            return self.back

    layer = Double()
    xs = [dnn.Tensor(np.full((1, 2), n, "float32"), requires_grad=True) for n in range(8)]
    ys = [layer(x) for x in xs]
    assert [y.numpy()[0, 0] for y in ys] == list(range(0, 16, 2))
    slopes = [dnn.grad(layer(x) * x, x)[0] for x in xs]
    assert [slope.numpy()[0, 0] for slope in slopes] == list(range(0, 32, 4))
