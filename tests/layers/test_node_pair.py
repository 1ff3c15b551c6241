"""Writing a layer as `forward_node` and `backward_node`, and subclassing one that has them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops
from dnn.testing import check_layer

X = np.random.default_rng(0).standard_normal((4, 3)).astype("float32")
IMAGES = np.random.default_rng(1).standard_normal((2, 4, 4, 3)).astype("float32")


def leaf(x):
    return dnn.Tensor(x, requires_grad=True)


class Scale(layers.Layer):
    def build(self, input_shape):
        self.gain = self.add_weight(shape=input_shape[-1:], initializer="ones")

    def forward_node(self, x, gain):
        self.saved = x, gain
        return x * gain

    def backward_node(self, dy):
        x, gain = self.saved
        return dy * gain, (dy * x).reshape(-1, gain.size).sum(axis=0)


class Spy(layers.Layer):
    """Its weights hold 1, 2 and 3, and the second is not trainable."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seen = {}
        for value in (1, 2, 3):
            self.add_weight((), dnn.initializers.Constant(value), trainable=value != 2)

    def forward_node(self, *arrays, training=None, mask=None, factor=1):
        self.seen.update(arrays=arrays, training=training, mask=mask, factor=factor)
        self.seen["forward"] = self.needs_grad
        return arrays[0] * factor

    def backward_node(self, dy):
        self.seen["backward"] = self.needs_grad
        return (None,) * len(self.needs_grad)


def test_scale():
    layer, x = Scale(), leaf(X)
    layer.build((None, 3))
    layer.gain.assign([1, 2, 3])
    y = layer(x)
    assert (y.link.prevs, y.link.num_outputs) == ([x, layer.gain], 1)
    y.backward()
    assert_allclose(y, X * [1, 2, 3], rtol=1e-6)
    assert_allclose(x.grad, np.tile([1, 2, 3], (4, 1)))
    assert_allclose(layer.gain.grad, X.sum(0), rtol=1e-6)
    check_layer(Scale(), (None, 5, 3))


def test_arguments_are_the_flat_inputs_and_then_the_weights_created_trainable():
    spy = Spy()
    a, b, c = (np.float32([value]) for value in (10, 20, 30))
    spy({"z": c, "a": [a, b]})
    assert [x.item() for x in spy.seen["arrays"]] == [10, 20, 30, 1, 3]
    assert all(type(x) is dnn.xumo.ndarray for x in spy.seen["arrays"])
    spy.trainable = False
    spy(a, b)
    assert [x.item() for x in spy.seen["arrays"]] == [10, 20, 1, 3]


def test_tensors_given_by_keyword_arrive_in_the_declared_order():
    class Mix(layers.Layer):
        def forward_node(self, query, key, value):
            return 100 * query + 10 * key + value

    q, k, v = (np.float32([value]) for value in (1, 2, 3))
    assert Mix()(q, value=v, key=k).item() == 123
    assert Mix()(value=v, key=k, query=q).item() == 123
    assert Mix()(q, k, value=v).item() == 123


def test_needs_grad():
    spy, x = Spy(), leaf(X)
    y = spy([x, X])
    assert spy.seen["forward"] == (True, False, True, True)
    dnn.grad(y, spy.trainable_weights[1])
    assert spy.seen["backward"] == (False, False, False, True)
    spy.trainable = False
    spy(x).backward()
    assert spy.seen["forward"] == spy.seen["backward"] == (True, False, False)
    with dnn.no_grad():
        assert spy(x).link is None
    assert spy.seen["forward"] == (False, False, False)


def test_options_arrive_as_keywords_where_they_are_declared():
    spy, mask = Spy(), np.array([True, True, False, True])
    spy(X, training=True, mask=mask, factor=3)
    assert (spy.seen["training"], spy.seen["factor"]) == (True, 3)
    assert type(spy.seen["mask"]) is dnn.xumo.ndarray
    assert_array_equal(dnn.xumo.to_cpu(spy.seen["mask"]), mask, strict=True)
    assert_array_equal(Scale()(X, training=True), X)
    with pytest.raises(TypeError, match="factor") as caught:
        Scale()(X, factor=3)
    assert "Scale 'scale'" in caught.value.__notes__[0]
    with pytest.raises(dnn.DNNError, match=r"Spy 'spy' takes only tensors by position.*3"):
        spy(X, 3)


def test_an_unused_output_gets_zeros():
    x = leaf(X)
    first, second = layers.Split(1)(x)
    assert (first.link, second.index, first.link.num_outputs) == (second.link, 1, 2)
    second.backward()
    assert_array_equal(x.grad, np.tile([0, 1, 1], (4, 1)))


def test_attributes_belong_to_the_call():
    layer = Scale()
    first, second = layer(X), layer(layer(2 * X))
    assert not hasattr(layer, "saved")
    assert_allclose(dnn.grad(first, layer.gain)[0], X.sum(0), rtol=1e-6)
    assert_allclose(dnn.grad(second, layer.gain)[0], 4 * X.sum(0), rtol=1e-6)


def test_threads_that_are_inside_one_layer_at_once():
    barrier = threading.Barrier(4, timeout=30)

    class Waiting(Scale):
        def forward_node(self, x, gain, training=None):
            y = super().forward_node(x, gain)
            barrier.wait()
            return y + training

    def work(index):
        barrier.wait()
        y = layer(X * index, training=index % 2 == 1)
        return y, dnn.grad(y, layer.gain)[0]

    layer = Waiting()
    with ThreadPoolExecutor(4) as pool:
        for index, (y, dgain) in enumerate(pool.map(work, range(4))):
            assert_allclose(y, X * index + index % 2, rtol=1e-6)
            assert_allclose(dgain, (X * index).sum(0), rtol=1e-6)
    assert len(layer.weights) == 1


def test_a_changed_weight_is_refused_by_name(both_paths):
    layer = layers.Dense(2, name="head")
    y = layer(leaf(X))
    layer.kernel.assign(layer.kernel * 2)
    with pytest.raises(dnn.GraphError, match="head/kernel"):
        y.backward()


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda self, dy: dy, "Wrong 'wrong'.*2 arguments, 1 of them weights.*returned 1"),
        (lambda self, dy: (dy, dy), r"Wrong 'wrong'.*shape \(3,\).*argument 1.*\(4, 3\)"),
        (lambda self, dy: (self.gain * dy, None), "Wrong 'wrong' must return raw arrays"),
    ],
)
def test_a_wrong_backward_is_named(backward, message):
    layer = type("Wrong", (Scale,), {"backward_node": backward})()
    with pytest.raises(dnn.DNNError, match=message):
        layer(leaf(X)).backward()


def test_a_layer_with_no_form_says_so():
    with pytest.raises(dnn.DNNError, match="Layer 'layer' must define `call`"):
        layers.Layer()(X)


class PairedDense(layers.Dense):
    """Has both forms, for tanh or sigmoid."""

    def call(self, inputs):
        return super().call(inputs)

    def forward_node(self, x, kernel, bias):
        xp, z = dnn.xumo.get_array_module(x), x @ kernel + bias
        is_tanh = self.activation is dnn.activations.get("tanh")
        y = xp.tanh(z) if is_tanh else 1 / (1 + xp.exp(-z))
        self.saved = x, kernel, 1 - y * y if is_tanh else y * (1 - y)
        return y

    def backward_node(self, dy):
        x, kernel, slope = self.saved
        dz = dy * slope
        return dz @ kernel.T, x.T @ dz, dz.sum(0)


def in_every_way(layer, x):
    """Yield the output of a plain call, and of the built-in step, where layers may be chained."""
    yield layer(x).numpy()
    yield dnn.Sequential([layer, layers.Activation("linear")]).predict(x, verbose=0)


def affine(layer, x=X):
    layer(x)
    return x @ layer.kernel.numpy() + layer.bias.numpy()


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
class TestSubclassesOfDense:
    @staticmethod
    def check(cls, activation, formula):
        layer, function = cls(2, activation), dnn.activations.get(activation)
        expected = formula(function(affine(layer)).numpy())
        for y in in_every_way(layer, X):
            assert_allclose(y, expected, rtol=1e-5)
        check_layer(layer, (None, 3))

    def test_call(self, activation):
        class Doubled(layers.Dense):
            def call(self, inputs):
                return 2 * super().call(inputs)

        self.check(Doubled, activation, lambda y: 2 * y)

    def test_call_from_a_mixin(self, activation):
        class Doubling:
            def call(self, inputs):
                return 2 * super().call(inputs)

        self.check(type("Doubled", (Doubling, layers.Dense), {}), activation, lambda y: 2 * y)

    def test_the_pair(self, activation):
        class Doubled(PairedDense):
            def forward_node(self, x, kernel, bias):
                return 2 * super().forward_node(x, kernel, bias)

            def backward_node(self, dy):
                return super().backward_node(2 * dy)

        self.check(Doubled, activation, lambda y: 2 * y)

    def test_both_forms(self, activation):
        class Doubled(PairedDense):
            def call(self, inputs):
                return 2 * super().call(inputs)

            def forward_node(self, x, kernel, bias):
                return 2 * super().forward_node(x, kernel, bias)

            def backward_node(self, dy):
                return super().backward_node(2 * dy)

        self.check(Doubled, activation, lambda y: 2 * y)

    def test_both_forms_with_another_weight(self, activation):
        class Shifted(PairedDense):
            def build(self, input_shape):
                super().build(input_shape)
                self.shift = self.add_weight((), "ones")

            def call(self, inputs):
                return super().call(inputs) + self.shift

            def forward_node(self, x, kernel, bias, shift):
                return super().forward_node(x, kernel, bias) + shift

            def backward_node(self, dy):
                return *super().backward_node(dy), dy.sum()

        self.check(Shifted, activation, lambda y: y + 1)

    def test_call_beside_methods_whose_names_the_pair_happens_to_mention(self, activation):
        class Doubled(PairedDense):
            def call(self, inputs):
                return self.reshape(self.dense(inputs))

            def dense(self, x):
                return super().call(x)

            def reshape(self, y):
                return 2 * y

        self.check(Doubled, activation, lambda y: 2 * y)

    def test_backward_alone(self, activation):
        class Reversed(PairedDense):
            def backward_node(self, dy):
                return super().backward_node(-dy)

        layer, plain, x = Reversed(2, activation), layers.Dense(2, activation), leaf(X)
        y, _ = layer(x), plain(x)
        plain.set_weights(layer.get_weights())
        assert_allclose(dnn.grad(y, x)[0], -dnn.grad(plain(x), x)[0], rtol=1e-4)
        with pytest.raises(dnn.GraphError, match="Reversed 'reversed' has only `forward_node`"):
            dnn.grad(y, x, create_graph=True)

    def test_more_weights(self, activation):
        class Gated(layers.Dense):
            def build(self, input_shape):
                self.gate = self.add_weight((), dnn.initializers.Constant(3))
                super().build(input_shape)

            def call(self, inputs):
                return self.gate * super().call(inputs)

        self.check(Gated, activation, lambda y: 3 * y)

    def test_the_call_operator(self, activation):
        class Doubled(layers.Dense):
            def __call__(self, inputs, **kwargs):
                return 2 * super().__call__(inputs, **kwargs)

        self.check(Doubled, activation, lambda y: 2 * y)


def test_a_subclass_that_adds_a_weight_loses_the_inherited_pair():
    class Both(Scale):
        def call(self, x):
            return x * sum(self.weights)

        forward_node = Scale.forward_node

    class More(Both):
        def build(self, input_shape):
            super().build(input_shape)
            self.add_weight((), "ones")

    assert type(Both()(X).link.layer_node) is Both
    assert_allclose(More()(X), 2 * X)


def test_a_subclass_whose_forms_could_not_both_run_is_refused():
    with pytest.raises(TypeError, match=r"Half changes `call` and `backward_node`.*`forward_node`"):

        class Half(PairedDense):
            def call(self, inputs):
                return inputs

            def backward_node(self, dy):
                return dy


def test_a_subclass_that_changes_no_computation_keeps_the_pair():
    class Head(PairedDense):
        def __init__(self):
            super().__init__(2, "tanh")

    assert isinstance(Head()(X).link.layer_node, Head)


def test_a_built_in_layer_has_no_pair_to_inherit():
    class Doubled(layers.Dense):
        def forward_node(self, x, kernel, bias):
            return 2 * super().forward_node(x, kernel, bias)

    with pytest.raises(AttributeError, match=r"Doubled inherits no `forward_node`.*super\(\).call"):
        Doubled(2)(X)
    with pytest.raises(TypeError, match="Reversed defines `backward_node`, but it inherits no"):
        type("Reversed", (layers.Dense,), {"backward_node": lambda self, dy: -dy})
    assert not hasattr(layers.Dense(2), "forward_node")


def test_a_pair_may_come_from_a_later_base():
    class Doubling:
        def forward_node(self, x):
            return 2 * x

    assert_allclose(type("Doubled", (layers.Layer, Doubling), {})()(X), 2 * X)


@pytest.mark.parametrize("activation", [None, "sigmoid"])
@pytest.mark.parametrize("where", ["subclass", "instance", "instance's call"])
def test_a_hook_is_never_bypassed(both_paths, where, activation):
    class Negated(layers.Conv2D):
        def convolution_op(self, inputs, kernel):
            return super().convolution_op(inputs, -kernel)

    plain = layers.Conv2D(2, 3, activation=activation)
    layer = (Negated if where == "subclass" else layers.Conv2D)(2, 3, activation=activation)
    if where == "instance":
        layer.convolution_op = lambda inputs, kernel: ops.conv(inputs, -kernel)
    elif where == "instance's call":
        layer.call = lambda inputs: layers.Conv2D.call(layer, -inputs)
    expected, _ = plain(-IMAGES), layer(IMAGES)
    layer.set_weights(plain.get_weights())
    for y in in_every_way(layer, IMAGES):
        assert_allclose(y, expected, atol=1e-5)


def test_a_hook_of_the_users_own_counts_too():
    class Power(layers.Layer):
        def call(self, x):
            return self.apply(x)

        def apply(self, x):
            return x * x

        def forward_node(self, x):
            return x * x

    class Cube(Power):
        def apply(self, x):
            return x * x * x

    assert type(Power()(leaf(X)).link.layer_node) is Power
    assert_allclose(Cube()(X), X**3, rtol=1e-6)


def square():
    """Return a new class whose helpers serve `call`, the pair, both forms and neither."""

    class Square(layers.Layer):
        def call(self, x):
            return self.shared() * self.in_ops(x) * self.gain

        def forward_node(self, x):
            self.x = x
            return self.shared() * self.on_arrays(x)

        def backward_node(self, dy):
            return dy * self.shared() * self.slope(self.x)

        gain = property(lambda self: 1)

        def in_ops(self, x):
            return x * x

        def on_arrays(self, x):
            return x * x

        def slope(self, x):
            return 2 * x

        def shared(self):
            return 1

        def describe(self):
            return "square"

    return Square


def overridden(where, **methods):
    cls = square()
    if where == "subclass":
        return type("Own", (cls,), methods)()
    layer = type("Child", (cls,), {})()
    layer(X)
    for name, method in methods.items():
        if where == "class":
            setattr(cls, name, method)
        else:
            setattr(layer, name, method.__get__(layer))
    return layer


@pytest.mark.parametrize("where", ["subclass", "instance", "class"])
@pytest.mark.parametrize(
    ("methods", "y", "dx", "by_pair", "twice"),
    [
        ({"call": lambda self, x: x**3}, X**3, 3 * X**2, False, True),
        ({"backward_node": lambda self, dy: dy}, X**2, 1, True, False),
        ({"in_ops": lambda self, x: x**3}, X**3, 3 * X**2, False, True),
        ({"on_arrays": lambda self, x: x**3}, X**3, 2 * X, True, False),
        ({"slope": lambda self, x: -x}, X**2, -X, True, False),
        ({"shared": lambda self: 3}, 3 * X**2, 6 * X, True, True),
        ({"describe": lambda self: "other"}, X**2, 2 * X, True, True),
    ],
)
def test_an_override_runs_wherever_it_was_put(where, methods, y, dx, by_pair, twice):
    layer, x = overridden(where, **methods), leaf(X)
    for _ in range(2):
        result = layer(x)
        assert isinstance(result.link.layer_node, layers.Layer) == by_pair
        assert_allclose(result, y, rtol=1e-5)
        assert_allclose(dnn.grad(result, x)[0], dx, rtol=1e-5)
    if twice:
        assert_allclose(dnn.grad(result, x, create_graph=True)[0], dx, rtol=1e-5)
    else:
        with pytest.raises(dnn.GraphError, match="has only `forward_node`"):
            dnn.grad(result, x, create_graph=True)


def test_overrides_that_no_form_is_seen_to_honour_are_refused():
    layer = overridden("subclass", gain=property(lambda self: 2))
    with pytest.raises(TypeError, match=r"overrides \['gain'\].*`call = Square.call`"):
        layer(X)
    type(layer).call = type(layer).__base__.call
    assert_allclose(layer(X), 2 * X**2, rtol=1e-5)
    with pytest.raises(TypeError, match="Neither form runs all"):
        overridden("subclass", in_ops=lambda self, x: x, slope=lambda self, x: x)(X)


def test_a_class_gets_its_forms_back_with_its_methods(monkeypatch):
    layer = square()()
    with monkeypatch.context() as patch:
        patch.setattr(type(layer), "call", lambda self, x, training=None: x + training)
        assert_allclose(layer(X, training=True), X + 1)
    assert isinstance(layer(leaf(X)).link.layer_node, layers.Layer)


def test_a_pair_on_the_instance_is_never_bypassed(both_paths):
    layer = layers.Dense(2)
    layer.forward_node = lambda x, kernel, bias, **_: 2 * (x @ kernel + bias)
    for y in in_every_way(layer, X):
        assert_allclose(y, 2 * affine(layer), rtol=1e-5)
    del layer.forward_node
    for y in in_every_way(layer, X):
        assert_allclose(y, affine(layer), rtol=1e-5)
    assert layer._forms is layers.Dense._forms


def test_a_tied_kernel_is_the_one_that_is_used(both_paths):
    first, second = layers.Dense(3), layers.Dense(3)
    second(first(X))
    second.kernel = first.kernel
    y = second(X)
    assert_allclose(y, affine(first), rtol=1e-5)
    assert_allclose(dnn.grad(y, first.kernel)[0], X.T @ np.ones((4, 3)), rtol=1e-5)


def test_an_activation_may_be_any_callable(both_paths):
    @dataclass
    class Times:
        factor: float

        def __call__(self, x):
            return x * self.factor

    layer = layers.Dense(3, Times(2))
    for y in in_every_way(layer, X):
        assert_allclose(y, 2 * affine(layer), rtol=1e-5)
    assert_allclose(layers.Activation(Times(2))(X), 2 * X)
    nested = layers.Dense(3, Scale())
    check_layer(nested, (2, 3))
    nested(X)
    assert len(nested.weights) == 3


class Counted(layers.Layer):
    """x ** 2 times the number of calls so far, in both forms."""

    def build(self, input_shape):
        self.calls = self.add_weight((), "zeros", trainable=False)

    def call(self, x, power=2):
        self.calls.assign_add(1)
        self.add_loss(ops.sum(x))
        return x**power * self.calls.detach()

    def forward_node(self, x, power=2):
        self.calls.assign_add(1)
        self.slope = power * x ** (power - 1) * self.calls.data
        return x**power * self.calls.data

    def backward_node(self, dy):
        return dy * self.slope


def test_a_replay_has_the_options_and_state_of_its_call_and_leaves_no_trace():
    layer, x = Counted(), leaf(X)
    _, y, _ = layer(x), layer(x, power=3), layer(x)
    (dx,) = dnn.grad(y, x, create_graph=True)
    assert_allclose(dx, 2 * 3 * X**2, rtol=1e-5)
    assert_allclose(dnn.grad(dx, x)[0], 2 * 6 * X, rtol=1e-5)
    assert (float(layer.calls), layer.losses) == (3, [])


def test_a_replay_of_dropout_has_the_forward_mask(both_paths):
    layer, x = layers.Dropout(0.5), leaf(np.ones((8, 8), "float32"))
    y, _ = layer(x, training=True), layer(x, training=True)
    assert_array_equal(dnn.grad(y, x, create_graph=True)[0], y)
    assert layer.seed_generator.counter == 2


def test_a_replay_of_batch_normalization_has_the_statistics_of_its_call(both_paths):
    layer, x = layers.BatchNormalization(momentum=0.5, epsilon=0), leaf(X)
    inferred, trained = layer(x), layer(x, training=True)
    dnn.grad(trained, x, create_graph=True)
    assert_allclose(layer.moving_mean, 0.5 * X.mean(0), rtol=1e-5)
    assert_allclose(dnn.grad(inferred, x, create_graph=True)[0], 1)


def test_the_pair_alone_cannot_be_differentiated_twice():
    x = leaf(X)
    with pytest.raises(dnn.GraphError, match=r"Scale 'scale' has only.*Define `call`"):
        dnn.grad(Scale()(x), x, create_graph=True)
