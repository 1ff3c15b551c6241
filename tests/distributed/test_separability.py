"""Which models ranks may divide. It takes no job to find that out."""

import random

import numpy as np
import pytest

import dnn
from dnn import layers
from dnn.distributed import separability
from tests.distributed.own_code import BY_BATCH, BY_ROW, Doing
from tests.distributed.parity import classifier, table


def divides(model, x):
    return bool(separability.output_ranks(model, ((dnn.Tensor(x),), {}), len(x), True))


@pytest.mark.parametrize("name", BY_ROW | BY_BATCH)
def test_a_layer_is_divided_only_if_it_treats_each_row_alone(name):
    model = classifier(Doing((BY_ROW | BY_BATCH)[name]))
    assert divides(model, table(6)[0]) == (name in BY_ROW)


def test_built_in_layers_are_divided():
    stack = [
        layers.Embedding(9, 4, mask_zero=True),
        layers.BatchNormalization(),
        layers.Bidirectional(layers.LSTM(3, dropout=0.2, return_sequences=True)),
        layers.LayerNormalization(),
        layers.GlobalAveragePooling1D(),
        layers.Dense(3, activity_regularizer="l2"),
    ]
    assert divides(dnn.Sequential([dnn.Input((5,)), *stack]), np.arange(1, 21).reshape(4, 5) % 9)
    stack = [layers.RandomFlip(), layers.Conv2D(4, 3), layers.BatchNormalization()]
    images = np.random.default_rng(0).random((4, 6, 6, 1), "float32")
    assert divides(dnn.Sequential([dnn.Input((6, 6, 1)), *stack, layers.Dropout(0.5)]), images)


def test_a_trial_leaves_no_trace():
    generator = np.random.default_rng(0)

    def meddle(layer, x):
        layer.calls += 1
        layer.seen.append(x)
        return x * generator.random() * np.random.random() * random.random()

    layer = Doing(meddle)
    layer.calls, layer.seen = 0, []
    model = classifier(layer, layers.BatchNormalization(), drop := layers.Dropout(0.5))

    def state():
        draws = generator.bit_generator.state, np.random.get_state(), random.getstate()
        return draws, layer.calls, len(layer.seen), drop.seed_generator.counter, model.get_weights()

    before = state()
    assert not divides(model, table(6)[0])
    np.testing.assert_equal(state(), before)
