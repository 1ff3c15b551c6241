"""State that lasts from one batch to the next."""

import numpy as np
import pytest

import dnn
from dnn import layers
from dnn.core import tree
from tests.layers.parity import close
from tests.layers.test_recurrent import MAKERS, all_close, arrays, normal, uneven

X, Y = normal(2, 4, 3), normal(2, 2, seed=1)


def compiled(batch=2):
    layer = layers.LSTM(2, stateful=True)
    model = dnn.Sequential([dnn.Input((None, 3), batch_size=batch), layer])
    model.compile("sgd", "mse")
    return model, layer


@pytest.mark.parametrize("kind", ["SimpleRNN", "LSTM", "own cell", "stack"])
def test_two_halves_make_the_whole(kind):
    whole, layer = (uneven(MAKERS[kind](stateful=s, return_state=True), X.shape) for s in (0, 1))
    assert whole.states is None
    assert len(layer.weights) == len(whole.weights)
    for reset in (layer.reset_state, layer.reset_states):
        layer(X[:, :1])
        all_close(layer(X[:, 1:]), whole(X))
        all_close(layer.states, whole(X)[1:])
        reset()


def test_bidirectional_keeps_and_resets_both_states():
    layer = MAKERS["Bidirectional"](stateful=True, return_state=True)
    first = layer(X)
    all_close(layer.states, first[1:])
    assert not np.allclose(layer(X)[0].numpy(), first[0].numpy())
    layer.reset_state()
    all_close(layer(X), first)


def test_no_gradient_crosses_batches():
    (_, layer), xs = compiled(), [dnn.Tensor(X, requires_grad=True) for _ in range(2)]
    layer(xs[0])
    earlier, own = dnn.grad(layer(xs[1]), xs)
    assert earlier is None
    assert own.numpy().all()


def test_a_failed_step_or_a_probe_leaves_the_state_alone():
    model, layer = compiled()
    model.fit(X, Y, batch_size=2, shuffle=False, verbose=0)
    before = arrays(layer.states)
    assert before[0].all()
    with pytest.raises(dnn.DNNError):
        model.train_on_batch(X, Y * np.nan)
    layer(dnn.Input((5, 3), batch_size=2), [dnn.Input((2,), batch_size=2)] * 2)
    np.testing.assert_equal(arrays(layer.states), before)


def test_saved_state():
    (model, layer), (twin, copy) = compiled(), compiled()
    twin.set_weights(model.get_weights())
    model.predict(X, verbose=0)
    copy.restore_state(layer.saved_state())
    close(twin.predict(X, verbose=0), model.predict(X, verbose=0))
    single = compiled(1)[1]
    single(X[:1])
    single.restore_state(layer.saved_state())
    assert not np.any(arrays(single.states))


def test_a_run_is_not_resumed_in_the_middle_of_other_rows(tmp_path):
    def stop(epoch, logs):
        if epoch:
            raise InterruptedError

    def fit(model, rows, *others):
        callbacks = [*others, dnn.callbacks.BackupAndRestore(tmp_path)]
        model.fit(X, Y, batch_size=rows, epochs=2, callbacks=callbacks, verbose=0)

    (model, _), (single, layer) = compiled(), compiled(1)
    with pytest.raises(InterruptedError):
        fit(model, 2, dnn.callbacks.LambdaCallback(on_epoch_begin=stop))
    with pytest.raises(dnn.DNNError, match="middle of 2 sequences"):
        fit(single, 1)
    model.save_weights(tmp_path / "weights.h5")
    single.load_weights(tmp_path / "weights.h5")
    assert not np.any(arrays(layer.states))


@pytest.mark.parametrize("kind", ["SimpleRNN", "LSTM", "GRU"])
def test_one_step_does_not_hide_a_nan_in_the_recurrent_kernel(kind):
    layer = getattr(layers, kind)(2)
    layer(X)
    layer.cell.recurrent_kernel.assign(np.full(layer.cell.recurrent_kernel.shape, np.nan))
    assert np.isnan(layer(X[:, :1]).numpy()).all()


def test_state_moves_with_the_model():
    model, layer = compiled()
    device = model.device
    model.predict(X, verbose=0)
    before = arrays(layer.states)
    model.to_cpu()
    assert all(isinstance(state.data, np.ndarray) for state in tree.flatten(layer.states))
    if device.is_gpu:
        model.to_gpu()
        assert all(dnn.xumo.on_gpu(state.data) for state in layer.states)
    np.testing.assert_equal(arrays(layer.states), before)


def test_the_batch_size_is_fixed():
    with pytest.raises(dnn.DNNShapeError, match="needs a fixed batch size"):
        compiled(None)
    with pytest.raises(dnn.DNNShapeError, match=r"each of 2 rows.*batch of 1"):
        compiled()[1](X[:1])


def test_a_symbolic_state_need_not_repeat_the_batch_size():
    sequences, state = dnn.Input((None, 3), batch_size=5), dnn.Input((2,))
    layer = layers.GRU(2, stateful=True, return_sequences=True)
    assert layer(sequences, state).shape == (5, None, 2)
