"""An optimizer's state never outlives the weights that it was made for."""

import copy

import numpy as np
import pytest

import dnn
from dnn import callbacks, optimizers
from tests.callbacks.helpers import X, Y, fit, scripted, seeded, weights
from tests.training.helpers import SPARSE, state


def averaging(rate=0.1):
    return seeded(optimizers.SGD(rate, use_ema=True, ema_momentum=0.8))


def rests(model):
    """Tell whether a `fit` that learns nothing leaves the trainable weights as they are."""
    before = [weight.numpy() for weight in model.trainable_weights]
    model.optimizer.learning_rate = 0.0
    fit(model)
    pairs = zip(before, model.trainable_weights, strict=True)
    return all(np.allclose(old, weight.numpy(), atol=1e-6) for old, weight in pairs)


def load(model, path):
    seeded().save(path)
    model.load_weights(path)


def train_with_another(model, path):
    own = model.optimizer
    model.compile("adam", SPARSE)
    fit(model)
    model.compile(own, SPARSE)


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        load,
        train_with_another,
        lambda model, _: model.set_weights(seeded().get_weights()),
        lambda model, _: [w.assign(w * 2) for w in model.trainable_weights],
        lambda model, _: model.trainable_weights[0].assign_add(1.0),
        lambda model, _: setattr(model.weights[0], "data", np.ones(model.weights[0].shape)),
    ],
)
def test_changed_weights_are_not_overwritten_by_their_old_averages(change, copied, tmp_path):
    model = averaging()
    fit(model)
    model = copy.deepcopy(model) if copied and change is not train_with_another else model
    change(model, tmp_path / "m.h5")
    assert rests(model)


def test_the_best_weights_are_where_the_next_fit_starts():
    model = averaging()
    stopping = callbacks.EarlyStopping("score", mode="min", patience=2, restore_best_weights=True)
    fit(model, scripted([1, 2, 3]), stopping, epochs=3)
    assert rests(model)


@pytest.mark.parametrize("swap", [False, True])
def test_weights_that_a_callback_sets_in_the_last_epoch_stay(swap):
    model, wanted = averaging(), seeded()
    setter = callbacks.LambdaCallback(
        on_epoch_end=lambda *_: model.set_weights(wanted.get_weights())
    )
    fit(model, callbacks.SwapEMAWeights(swap), setter)
    assert weights(model) == weights(wanted)


def test_only_the_elements_that_are_assigned_lose_their_average(both_paths):
    weight, optimizer = dnn.Param([0.0, 0.0]), optimizers.SGD(1.0, use_ema=True, ema_momentum=0.5)
    for _ in range(2):  # The weight is [2, 4], and its average [1.5, 3].
        optimizer.apply([[-1.0, -2.0]], [weight])
    weight.assign([9.0, 9.0])
    weight.assign([2.0, 4.0])
    weight.assign_add(1.0)
    weight.assign_sub(1.0)
    weight.assign(dnn.ops.minimum(weight, 2.5))
    optimizer.finalize_variable_values([weight])
    assert weight.numpy().tolist() == [1.5, 2.5]


def test_what_a_layer_assigns_in_training_is_averaged():
    layer = dnn.layers.SpectralNormalization(dnn.layers.Dense(2, use_bias=False))
    layer.build((None, X.shape[1]))
    (kernel,), seen = layer.trainable_weights, []
    optimizer = optimizers.SGD(0.5, use_ema=True, ema_momentum=0.5)
    for _ in range(2):
        optimizer.apply(dnn.grad(dnn.ops.mean(layer(X, training=True)), [kernel]), [kernel])
        seen.append(kernel.numpy())
    optimizer.finalize_variable_values([kernel])
    np.testing.assert_allclose(kernel.numpy(), np.mean(seen, axis=0), atol=1e-6)


@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_a_checkpoint_of_the_averages_predicts_with_them_and_trains_on(suffix, tmp_path):
    whole, swap = averaging(), callbacks.SwapEMAWeights(swap_on_epoch=True)
    saver = callbacks.ModelCheckpoint(tmp_path / f"{{epoch}}.{suffix}")
    scores = fit(whole, swap, saver, epochs=3, validation_data=(X, Y))["val_loss"]
    resumed = dnn.models.load_model(tmp_path / f"2.{suffix}")
    for listed in ([], [swap]):
        assert resumed.evaluate(X, Y, 8, 0, callbacks=listed)[0] == pytest.approx(scores[1])
    fit(resumed, initial_epoch=2, epochs=3)
    assert state(resumed) == state(whole)


def test_the_best_model_is_the_one_that_was_scored(tmp_path):
    model, path = averaging(), tmp_path / "best.h5"
    listed = [
        callbacks.ModelCheckpoint(path, save_best_only=True),
        callbacks.EarlyStopping(patience=9, restore_best_weights=True),
        callbacks.SwapEMAWeights(),
    ]
    best = min(fit(model, *listed, epochs=2, validation_data=(X, Y))["val_loss"])
    for each in (model, dnn.models.load_model(path)):
        assert each.evaluate(X, Y, 8, verbose=0)[0] == pytest.approx(best)


@pytest.mark.parametrize("train", [fit, lambda model: model.train_on_batch(X, Y)])
def test_a_used_optimizer_is_refused_for_a_new_model(train):
    optimizer = optimizers.Adam()
    first, second = seeded(optimizer), seeded(optimizer)
    train(first)
    before = state(first), weights(second)
    with pytest.raises(dnn.DNNError, match="new optimizer for each model"):
        train(second)
    with pytest.raises(dnn.DNNError, match="new optimizer for each model"):
        optimizer.apply(second.trainable_weights, second.trainable_weights)
    assert (state(first), weights(second)) == before
    optimizer.build(first.trainable_weights + second.trainable_weights)
    train(second)


def test_an_optimizer_may_turn_to_other_layers_of_its_model():
    model = seeded()
    for trained in (model.layers[-1], model.layers[0]):
        for layer in model.layers:
            layer.trainable = layer is trained
        model.compile(model.optimizer, SPARSE)
        fit(model)
    assert model.optimizer.iterations.item() == 10
