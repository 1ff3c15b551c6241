from dnn.core import tree
from dnn.layers.base.building import specs_from_shapes
from tests.layers.case import FIRST, PENALTIES, Case, case, inner


class WithStates(Case):
    """`shape` is [input, states], and the states, however nested, are the second argument."""

    @property
    def specs(self):
        return specs_from_shapes(self.shape, "float32")

    @property
    def shapes(self):
        return [spec.shape for spec in tree.flatten(self.specs)]

    def pack(self, inputs):
        return tree.pack_as(self.specs, [*inputs, *self.data()])

    def call(self, layer, inputs, **keywords):
        return layer(*self.pack(inputs), **keywords)


def with_states(layer, shape, states, /, **options):
    return WithStates(layer, options, [shape, states], None, spread=True)


ALL = {"return_sequences": True, "return_state": True}
X, H = (None, 2, 3), (None, 2)

# fmt: off
CASES = [
    case("SimpleRNN", X, "recurrent", units=2, activation="relu", go_backwards=True,
         recurrent_regularizer="l2"),
    with_states("LSTM", X, [H, H], units=2, recurrent_activation="softsign", **ALL),
    case("LSTM", (2, 1, 3), "recurrent", units=2, stateful=True, unit_forget_bias=False,
         recurrent_constraint="non_neg", **PENALTIES).given(takes_empty_batches=False),
    case("GRU", X, "recurrent", units=2, reset_after=False, use_bias=False),
    case("RNN", X, None, cell=[inner("GRUCell", units=2), inner("SimpleRNNCell", units=1)], **ALL),
    with_states("SimpleRNNCell", (None, 3), [H], units=2, use_bias=False),
    with_states("LSTMCell", (None, 3), [H, H], units=2, activation="softsign"),
    with_states("GRUCell", (None, 3), H, units=2, reset_after=False),
    with_states("StackedRNNCells", (None, 3), [[H], [H]],
                cells=[inner("SimpleRNNCell", units=2), inner("SimpleRNNCell", units=2)]),
    with_states("Bidirectional", X, [H, H], layer=inner("SimpleRNN", units=2, **ALL))
    .given(kernel="recurrent"),
    with_states("ConvLSTM1D", (None, 1, 5, 1), [(None, 3, 1)] * 2, filters=1, kernel_size=2,
                dilation_rate=2).given(kernel="conv2d"),
    case("ConvLSTM2D", (None, 2, 1, 4, 3), "conv2d", filters=2, kernel_size=(2, 1), strides=2,
         padding="same", return_sequences=True, **FIRST),
    case("ConvLSTM3D", (1, 1, 2, 2, 2, 1), None, filters=1, kernel_size=(1, 2, 1), use_bias=False),
    case("TimeDistributed", (None, None, 3), "dense",
         layer=inner("Dense", units=2, activation="softmax")),
]
# fmt: on
