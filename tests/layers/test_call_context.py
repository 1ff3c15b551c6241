"""What travels with a call: `training`, masks, added losses and random counters."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnn
from dnn import layers, ops
from dnn.graph.context import overriding
from dnn.runtime import kernels

X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype("float32")
ONES = np.ones((8, 5, 3), "float32")
MASK = np.array([[True, True, False], [True, False, False]])


def masked(mask=MASK, x=X):
    tensor = dnn.Tensor(x, requires_grad=True)
    tensor.mask = dnn.Tensor(mask)
    return tensor


class Reader(layers.Layer):
    def call(self, x, training=None, mask=None):
        self.training, self.mask = training, mask
        return x + 0


class Wrapper(layers.Layer):
    def __init__(self, inner, **options):
        super().__init__()
        self.inner, self.options = inner, options

    def call(self, x):
        return self.inner(x, **self.options)


@pytest.mark.parametrize("training", [None, False, True])
def test_training_passes_through_layers_that_do_not_declare_it(training):
    reader = Reader()
    Wrapper(Wrapper(reader))(X, training=training)
    assert reader.training is training
    reader(X)
    assert reader.training is None


def test_training_can_be_set_for_one_sublayer():
    class Two(layers.Layer):
        def call(self, x):
            return second(first(x, training=False))

    first, second = Reader(), Reader()
    Two()(X, training=True)
    assert (first.training, second.training) == (False, True)


def test_training_by_position_and_by_default():
    class Always(Wrapper):
        def call(self, x, training=True):
            return self.inner(x)

    reader = Reader()
    for arguments, expected in (((), True), ((False,), False)):
        Always(reader)(X, *arguments)
        assert reader.training is expected


def test_an_error_leaves_no_context_behind():
    with pytest.raises(dnn.DNNShapeError):
        Wrapper(layers.Conv2D(1, 1))(X, training=True)
    assert_array_equal(layers.Dropout(0.5)(ONES), ONES)
    np.asarray(masked())


def test_a_subclass_that_leaves_out_training_still_follows_it(both_paths):
    class Plain(layers.Dropout):
        def call(self, x):
            return super().call(x)

    assert (Plain(0.5)(ONES, training=True).numpy() == 0).any()
    assert_array_equal(Plain(0.5)(ONES), ONES)


def test_recording_does_not_depend_on_training(both_paths):
    assert layers.Dense(2)(X, training=False).link is not None


def test_a_mask_is_handed_on(both_paths):
    reader, x = Reader(), masked(x=X.astype("float64"))
    stack = [layers.Dense(4, "softmax"), layers.BatchNormalization(), layers.Dropout(0.5)]
    for layer in [*stack, layers.ReLU(), Wrapper(layers.Dense(2)), reader]:
        x = layer(x, training=True)
    assert_array_equal(reader.mask, MASK, strict=True)
    assert_array_equal(x.mask, MASK, strict=True)


@pytest.mark.parametrize("mask", [MASK, MASK.tolist(), MASK.astype("float32"), MASK.astype(int)])
def test_an_explicit_mask_wins_and_does_not_change_the_input(mask):
    x, reader = masked(~MASK), Reader()
    assert_array_equal(layers.Dropout(0.5)(x, mask=mask).mask, MASK, strict=True)
    assert_array_equal(layers.BatchNormalization()(x, True, mask).mask, MASK, strict=True)
    Wrapper(reader)(x, mask=mask)
    assert_array_equal(reader.mask, MASK, strict=True)
    assert_array_equal(x.mask, ~MASK)


def test_compute_mask_makes_and_removes_masks():
    class Positive(layers.Layer):
        def call(self, x):
            return x

        def compute_mask(self, inputs, mask=None):
            return inputs[..., 0] > 0 if mask is None else None

    x = dnn.Tensor(X, requires_grad=True)
    y = Positive()(x)
    assert_array_equal(y.mask, X[..., 0] > 0)
    assert (x.mask, Positive()(y).mask) == (None, None)
    assert_array_equal(dnn.grad(y, x)[0], 1)


def test_flatten_uses_a_mask_up_and_a_layer_of_ops_hands_it_on():
    assert layers.Flatten()(masked()).mask is None
    assert_array_equal(Wrapper(ops.tanh)(masked()).mask, MASK, strict=True)


def test_a_mask_that_no_longer_fits_raises():
    layer = layers.Reshape((4, 3))
    layer.supports_masking = True
    with pytest.raises(dnn.DNNShapeError, match=r"Reshape 'reshape'.*\(2, 4, 3\).*\(2, 3\)"):
        layer(masked())


@pytest.mark.parametrize("form", ["call", "forward_node"])
def test_each_argument_has_its_own_mask(form):
    seen = []

    def attend(self, query, value, query_mask=None, value_mask=None):
        seen[:] = [m if m is None else dnn.xumo.to_cpu(m) for m in (query_mask, value_mask)]
        return query + value

    layer = type("Attend", (layers.Layer,), {form: attend})()
    for call in (lambda q, v: layer(q, v), lambda q, v: layer(q, value=v)):
        call(masked(), masked(~MASK))
        assert_array_equal(seen, [MASK, ~MASK])
        call(X, masked())
        assert seen[0] is None
        assert_array_equal(seen[1], MASK)
    layer(X, masked(), value_mask=~MASK)
    assert_array_equal(seen[1], ~MASK)


def test_split_cuts_a_mask_along_its_axes_only():
    parts = layers.Split(1)(masked())
    np.testing.assert_equal([y.mask.numpy() for y in parts], [MASK[:, :1], MASK[:, 1:]])
    assert_array_equal([y.mask for y in layers.Split(1, axis=-1)(masked())], [MASK, MASK])


def test_padding_never_reaches_batch_normalization(both_paths):
    layer = layers.BatchNormalization(momentum=0.0, epsilon=0)
    y = layer(masked(x=np.where(MASK[..., None], X, np.float32(1e6))), training=True)
    valid = X[MASK]
    assert_allclose(y.numpy()[MASK], (valid - valid.mean(0)) / valid.std(0), atol=1e-5)
    assert_allclose(layer.moving_variance, valid.var(0), rtol=1e-5)


class Penalised(layers.Layer):
    def call(self, x):
        self.add_loss(ops.sum(x))
        return x


def totals(layer):
    return [float(loss) for loss in layer.losses]


def test_added_losses_last_until_the_next_outermost_call():
    class Twice(Wrapper):
        def call(self, x):
            return self.inner(2 * self.inner(x))

    layer, x = Twice(Penalised()), dnn.Tensor([[1.0]], requires_grad=True)
    for _ in range(2):
        layer(x)
        assert totals(layer) == totals(layer.inner) == [1, 2]
    assert dnn.grad(layer.losses, x)[0].item() == 3
    Penalised()(x)
    layer(dnn.Input((1,)))
    assert totals(layer) == [1, 2]
    layer.inner(5 * x)
    assert totals(layer) == [5]


def test_a_loss_that_is_not_added_again_is_gone():
    class InTraining(layers.Layer):
        def call(self, x, training=False):
            if training:
                self.add_loss(1.0)
            return x

    layer = Wrapper(InTraining())
    layer(X, training=True)
    assert totals(layer) == [1]
    layer(X)
    assert totals(layer) == []


def test_each_thread_has_its_own_losses():
    layer = Penalised()
    layer([[1.0]])
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (layer([[2.0]]), totals(layer))[1]).result() == [2]
    assert totals(layer) == [1]


def test_add_loss_refuses_what_would_have_no_gradient():
    class Raw(layers.Layer):
        def forward_node(self, x):
            self.add_loss(x.sum())
            return x

    for call in (lambda: Raw()(X), lambda: Raw().add_loss(dnn.Input((1,)))):
        with pytest.raises(dnn.DNNError, match="Raw 'raw': `add_loss`"):
            call()


def test_an_activity_regularizer_covers_each_float_output():
    class Several(layers.Layer):
        def call(self, x):
            return x, 2 * x, ops.argmax(x, -1), None

    layer = Several(activity_regularizer=ops.sum)
    layer(ONES)
    assert totals(layer) == [15, 30]


def test_penalties_on_weights_follow_the_weights():
    layer = layers.Dense(2, kernel_initializer="ones", kernel_regularizer=dnn.regularizers.L2(1))
    layer.build((None, 3))
    layer.kernel.assign(2 * layer.kernel)
    assert totals(layer) == [24]
    layer.trainable = False
    assert totals(layer) == []


def test_dropout_has_its_rate_and_scale(both_paths):
    y = layers.Dropout(0.25)(np.ones((200, 100)), training=True).numpy()
    assert_allclose(np.unique(y), [0, 4 / 3], rtol=1e-6)
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.01)
    shared = layers.Dropout(0.5, (None, 1, 3))(ONES, training=True).numpy()
    assert (shared == shared[:, :1]).all()
    assert (shared != shared[:1]).any()


def test_draws_depend_on_the_seed_and_the_counter_alone(every_path):
    def draws(seed):
        layer = layers.Dropout(0.5, seed=seed)
        layer(dnn.Input((5, 3)), training=True)
        layer(ONES)
        assert (layer.seed_generator.counter, layer.weights) == (0, [])
        return [layer(ONES, training=True).numpy() for _ in range(2)]

    with kernels.use("portable"):
        expected = draws(1)
    assert_array_equal(draws(1), expected)
    assert not np.array_equal(*expected)
    assert not np.array_equal(draws(None), draws(None))


@pytest.mark.parametrize("noise_shape", [None, (None, 1, 3), (1, 5, 3), (5, 1)])
@pytest.mark.parametrize("cut", [4, 7])
def test_the_parts_of_a_batch_draw_what_the_whole_would(both_paths, noise_shape, cut):
    def draw(start, stop):
        x = dnn.Tensor(ONES[start:stop], requires_grad=True)
        with overriding(first_row=start):
            y = layers.Dropout(0.5, noise_shape, seed=1)(x, training=True)
        assert_array_equal(dnn.grad(y, x, create_graph=True)[0], y)
        return y.numpy()

    assert_array_equal(np.concatenate([draw(0, cut), draw(cut, 8)]), draw(0, 8))


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.exp,
        np.sum,
        ops.convert_to_numpy,
        dnn.Tensor.numpy,
        lambda x: float(x[0, 0, 0]),
    ],
)
def test_a_conversion_that_would_cut_a_gradient_raises(convert):
    x = dnn.Tensor(X, requires_grad=True)
    with pytest.raises(dnn.GraphError, match=r"Wrapper 'wrapper'.*cut its gradient.*detach"):
        Wrapper(lambda x: x + convert(x))(x)
    Wrapper(lambda x: x + convert(x.detach()))(x)
    with dnn.no_grad():
        Wrapper(lambda x: x + convert(x))(x)
    convert(x)


def test_an_array_times_a_tensor_keeps_the_gradient_and_the_type():
    x = dnn.Tensor(X, requires_grad=True)
    y = Wrapper(lambda x: np.arange(4) * x * 0.5)(x)
    assert y.dtype == "float32"
    assert_array_equal(dnn.grad(y, x)[0][0, 0], np.arange(4) / 2)
