"""Padding a batch more changes no prediction: masks are carried, or their loss raises."""

import numpy as np
import pytest

import dnn
from dnn import layers, ops
from dnn.layers import Dense, GlobalAveragePooling1D, Lambda
from tests.training.helpers import assert_close

ROWS = [[3, 1, 4, 1, 5, 2, 6], [2, 7, 1, 8, 2]]
DEPTH = 4


def padded(length, front=False):
    margins = [(length - len(row), 0) if front else (0, length - len(row)) for row in ROWS]
    return np.array([np.pad(row, margin) for row, margin in zip(ROWS, margins, strict=True)])


class Reader(dnn.Model):
    """Embeds tokens, and applies `body` to them, with the layers that it is given."""

    def __init__(self, body, parts, head):
        super().__init__()
        self.embed = layers.Embedding(9, DEPTH, "normal", mask_zero=True)
        self.body, self.parts, self.head = body, parts, head

    def call(self, tokens):
        return self.head(self.body(20 * self.embed(tokens), *self.parts))


def model_of(body, parts=(), head=None, style="subclass"):
    model = Reader(body, list(parts), head or GlobalAveragePooling1D())
    if style == "functional":
        return dnn.Model(tokens := dnn.Input((None,), dtype="int32"), model.call(tokens))
    return model.call if style == "eager" else model


def assert_ignores_padding(model, front=True):
    expected = np.concatenate([model(np.array([row])).numpy() for row in ROWS])
    for _ in range(3):  # Later calls are skipped.
        assert_close(model(padded(10)), expected, 1e-4, 1e-5)
    if front:
        assert_close(model(padded(10, front)), expected, 1e-4, 1e-5)


class Positions(layers.Layer):
    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(512, DEPTH)

    def call(self, x):
        return x * DEPTH**0.5 + self.table(ops.arange(x.shape[1]))


class OwnAttention(layers.Layer):
    def __init__(self):
        super().__init__()
        self.project = Dense(3 * DEPTH)

    def heads(self, x):
        parts = ops.split(self.project(x), 3, -1)
        return [ops.transpose(p.reshape(*x.shape[:2], 2, -1), (0, 2, 1, 3)) for p in parts]

    def call(self, x, hidden=0.0):
        q, k, v = self.heads(x)
        weights = ops.softmax(q @ ops.swapaxes(k, -1, -2) + hidden)
        return ops.transpose(weights @ v, (0, 2, 1, 3)).reshape(x.shape)


class MaskedByHand(OwnAttention):
    def call(self, x, mask=None):
        return super().call(x, -1e9 * (1 - ops.cast(mask, "float32"))[:, None, None])


def attention():
    return layers.MultiHeadAttention(2, 3)


def with_token(x):
    return ops.concatenate([ops.ones((x.shape[0], 1, DEPTH)), x], 1)


BODIES = {
    "residual": (lambda x, a: x + a(x, x), attention),
    "block": (lambda x, a, n: n(a(x, x) + x) / 2 - 1, attention, layers.LayerNormalization),
    "gate": (lambda x, d: ops.gelu(x) * ops.sigmoid(d(x)), lambda: Dense(1)),
    "where": (lambda x: ops.where(x > 0, x, ops.cast(ops.cast(-x, "float64"), "float32")),),
    "features": (lambda x: ops.concatenate([x[..., :2], ops.stop_gradient(x)], -1),),
    "own gradient": (ops.custom_gradient(lambda x: (2 * x, lambda upstream: upstream)),),
    "reversed": (lambda x: ops.flip(x, 1),),
    "there and back": (lambda x: ops.swapaxes(ops.tanh(ops.swapaxes(x, 1, 2)), 1, 2),),
    "differences": (lambda x: x[:, 1:] - x[:, :-1],),
    "einsum": (lambda x: ops.einsum("btd,de->bte", x, np.eye(DEPTH, 2, dtype="float32")),),
    "normalised": (lambda x: ops.layer_normalization(x) + ops.softmax(x),),
    "lambda": (lambda x, f: f(x), lambda: Lambda(lambda x: x - ops.mean(x**2, 1, True))),
    "add": (lambda x, a: layers.add([x, a(np.ones((1, 1, 2)))]), lambda: Dense(DEPTH)),
    "einsum dense": (lambda x, d: d(x), lambda: layers.EinsumDense("abc,cd->abd", (None, 2))),
    "dot": (
        lambda x, a, b, c: c([b(a([x, x])), x]),
        *(lambda: layers.Dot(2), layers.Softmax, lambda: layers.Dot((2, 1))),
    ),
    "own attention": (lambda x, a: x + a(x), OwnAttention),
    "attention masked by hand": (lambda x, a: a(x), MaskedByHand),
    "class token": (lambda x, f: f(x), lambda: Lambda(with_token)),
}


@pytest.mark.parametrize("style", ["subclass", "functional", "eager"])
@pytest.mark.parametrize("name", BODIES)
def test_a_mask_survives_ops(name, style):
    body, *makers = BODIES[name]
    assert_ignores_padding(model_of(body, [make() for make in makers], style=style))


def test_a_mask_survives_positions():
    model = model_of(lambda x, add: add(x), [Positions()], layers.LSTM(2), "functional")
    assert_ignores_padding(model, front=False)


def pooled_by_attention(x):
    return ops.sum(ops.softmax(x[..., :1], 1) * x, 1)


HEADS = {
    "mean": lambda x: ops.mean(x, 1),
    "max": lambda x: ops.max(x - 9, 1),
    "min": lambda x: ops.min(x + 9, (1, 2))[:, None],
    "std": lambda x: ops.std(x, 1),
    "logsumexp": lambda x: ops.logsumexp(x, 1),
    "attention": pooled_by_attention,
    "product": lambda x: (ops.swapaxes(x, 1, 2) @ x)[:, 0],
    "fused": lambda x: ops.mean(ops.dot_product_attention(*[x[:, :, None]] * 3), (1, 2)),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_sum_over_steps_leaves_padding_out(name, both_paths):
    assert_ignores_padding(model_of(lambda x: x, head=Lambda(HEADS[name])))


@pytest.mark.parametrize("total", [ops.sum, ops.mean])
def test_code_that_weighs_by_its_own_mask_gets_what_it_wrote(total):
    class Average(Reader):
        def call(self, tokens):
            kept = ops.cast(tokens != 0, "float32")[..., None]
            return total(self.embed(tokens) * kept, 1) / total(kept, 1)

    assert_ignores_padding(Average(None, [], None))


WINDOWS = {
    "valid": lambda: [layers.Conv1D(3, 3)],
    "same": lambda: [layers.Conv1D(3, 4, padding="same"), layers.Conv1D(2, 3, padding="same")],
    "causal": lambda: [layers.Conv1D(3, 3, 2, "causal")],
    "dilated": lambda: [layers.SeparableConv1D(3, 2, dilation_rate=3)],
    "strided": lambda: [layers.DepthwiseConv1D(3, 2)],
    "max": lambda: [layers.Conv1D(3, 2), layers.MaxPooling1D(2)],
    "same max": lambda: [layers.MaxPooling1D(2, padding="same")],
    "same average": lambda: [layers.AveragePooling1D(3, 1, "same")],
}


@pytest.mark.parametrize("head", [layers.GlobalMaxPooling1D, lambda: layers.GRU(2)])
@pytest.mark.parametrize("name", WINDOWS)
def test_windows_give_what_the_bare_sequence_gives(name, head):
    stack = [layers.Embedding(9, DEPTH, mask_zero=True), *WINDOWS[name](), head()]
    model = dnn.Sequential([dnn.Input((None,), dtype="int32"), *stack])
    assert_ignores_padding(model)
    unmasked = model.predict(padded(10))
    stack[0].mask_zero = False
    assert_close(model.predict(np.array(ROWS[1:])), unmasked[1:])


@pytest.mark.parametrize("tokens", [[1, 2, 0, 0, 0], [0, 0, 0, 1, 2]])
def test_a_sequence_shorter_than_the_kernel_keeps_one_window(tokens):
    y = layers.Conv1D(1, 3)(layers.Embedding(3, 2, mask_zero=True)(np.array([tokens])))
    assert y.mask.numpy().tolist() == [[tokens[0] > 0, False, tokens[-1] > 0]]


@pytest.mark.parametrize("name", ["Add", "Subtract", "Average"])
def test_a_merge_leaves_out_the_padding_of_one_input(name):
    a, b = (dnn.Tensor(np.array([[[value], [value]]], "float32")) for value in (2, 7))
    a._keras_mask, b._keras_mask = [[True, True]], [[True, False]]
    y = getattr(layers, name)()([a, b])
    assert y.numpy()[0, 1].tolist() == [2]
    assert y.mask.numpy().all()


class Doubled(layers.Layer):
    def forward_node(self, x):
        return 2 * x

    def backward_node(self, dy):
        return 2 * dy


class Halved(dnn.LayerNode):
    def forward_node(self, x):
        return x / 2


LOSERS = {
    "Halved": Halved,
    "Conv1DTranspose": lambda: layers.Conv1DTranspose(DEPTH, 2),
    "UpSampling1D": layers.UpSampling1D,
    "Conv1D": lambda: layers.Conv1D(DEPTH, 3, 2, "same"),
    "Doubled": Doubled,
    "ops.sort": lambda: Lambda(lambda x: ops.sort(x, 1)),
}
NEEDERS = {
    "LSTM": lambda x: layers.LSTM(2)(x),
    "Bidirectional": lambda x: layers.Bidirectional(layers.GRU(2))(x),
    "MultiHeadAttention": lambda x: attention()(x, x),
    "Attention": lambda x: layers.Attention()([x, x]),
    "GlobalMaxPooling1D": lambda x: layers.GlobalMaxPooling1D()(x),
    "BatchNormalization": lambda x: layers.BatchNormalization()(x, training=True),
    "Softmax": lambda x: layers.Softmax(1)(x),
    "MaskedByHand": lambda x: MaskedByHand()(x),
    "ops.mean": lambda x: Lambda(HEADS["mean"])(x),
    "mean_squared_error": lambda x: dnn.losses.MeanSquaredError()(np.zeros(x.shape), x),
    "mean_absolute_error": lambda x: dnn.metrics.MeanAbsoluteError()(np.zeros(x.shape), x),
}


def embedded():
    return layers.Embedding(9, DEPTH, mask_zero=True)(padded(8))


@pytest.mark.parametrize("needer", NEEDERS)
@pytest.mark.parametrize("loser", LOSERS)
def test_a_lost_mask_raises_where_it_is_needed(loser, needer):
    x = LOSERS[loser]()(embedded())
    x = layers.TimeDistributed(Dense(DEPTH))(layers.add([x, ops.tanh(Dense(DEPTH)(x))]))
    with pytest.raises(dnn.DNNError, match=f"{needer}.*lost in .*{loser}.*DropMask"):
        NEEDERS[needer](layers.LayerNormalization()(x))


@pytest.mark.parametrize("needer", NEEDERS)
def test_a_mask_can_be_dropped_on_purpose(needer):
    if needer != "MaskedByHand":
        NEEDERS[needer](layers.DropMask()(layers.UpSampling1D()(embedded())))


def test_a_lost_mask_that_nothing_needs_is_silent():
    for end in (layers.Flatten(), Lambda(lambda x: x[:, 0])):
        model = dnn.Sequential([layers.Embedding(9, 2, mask_zero=True), Doubled(), end])
        model << layers.BatchNormalization() << layers.RepeatVector(8) << layers.GRU(1)
        model.compile("sgd", "mse", metrics=["mae"])
        model.fit(padded(8), np.zeros(2), epochs=3, verbose=0)


def test_a_mask_by_hand_stands_for_a_lost_one():
    x, kept = Doubled()(embedded()), padded(8) != 0
    assert x._keras_mask is None
    layers.LSTM(2)(x, mask=kept)
    attention()(x, x, attention_mask=kept[:, None])
    dnn.losses.MeanSquaredError()(np.zeros(x.shape), x, kept)
    (layer := Doubled()).supports_masking = True
    assert layer(embedded()).mask.numpy().tolist() == kept.tolist()


def test_a_call_that_declares_its_mask_cannot_lose_it_unseen():
    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self.read = layers.GRU(2)

        def call(self, x, mask=None):
            return self.read(ops.sort(x, 1))

    with pytest.raises(dnn.DNNError, match=r"GRU.*lost in ops\.sort of Block"):
        Block()(embedded())


def test_padded_frames_are_left_out_of_a_network_for_each_frame():
    frame = [layers.Conv2D(2, 2), layers.BatchNormalization(), layers.GlobalAveragePooling2D()]
    video = np.random.default_rng(0).integers(0, 2, (2, 5, 3, 3, 1)).astype("float32")
    video[:, 3:] = 0
    for inner in (dnn.Sequential(frame), layers.Flatten()):
        model = dnn.Sequential([dnn.Input((None, 3, 3, 1)), layers.Masking()])
        model << layers.TimeDistributed(inner) << layers.LSTM(2)
        assert_close(model(video, training=True), model(video[:, :3], training=True), 1e-4, 1e-5)


def test_gradients_ignore_padding():
    stack = [Positions(), layers.Conv1D(DEPTH, 2), layers.MaxPooling1D(), OwnAttention()]
    model = model_of(lambda x, f: f(x), [dnn.Sequential(stack)], Lambda(pooled_by_attention))
    short, long = (dnn.grad(ops.sum(model(padded(n))), model.trainable_weights) for n in (7, 12))
    for a, b in zip(short, long, strict=True):
        assert_close(a, b, 1e-3, 1e-4)


@pytest.mark.parametrize("drop_axis", [layers.Flatten, lambda: layers.Reshape((2,))])
def test_a_sample_counts_though_its_only_category_is_masked(drop_axis):
    embedding = layers.Embedding(3, 2, mask_zero=True)
    model = dnn.Sequential([dnn.Input((1,), dtype="int32"), embedding, drop_axis()])
    model.compile("sgd", "mse")
    loss = model.evaluate(np.arange(3)[:, None], np.zeros((3, 2)), verbose=0)
    assert loss == pytest.approx(np.mean(embedding.get_weights()[0] ** 2), rel=1e-4)
