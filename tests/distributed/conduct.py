"""What only a job of several processes does. As a program, it runs this and `parity`."""

import os
import sys
import warnings

import numpy as np

import dnn
from dnn import layers, ops
from dnn.distributed import buckets
from dnn.graph.context import context
from tests.distributed import jobs, own_code, parity
from tests.distributed.parity import Batches, classifier, fitted, table

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def refusal(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except (dnn.DNNError, OSError) as error:
        return str(error)


@case
def normalization(ranks, folder):
    model = dnn.Sequential([dnn.Input((4,)), layers.BatchNormalization(momentum=0.0)])
    model.compile("sgd", "mse")
    x = table(7)[0]
    return fitted(model, x, x, shuffle=False, epochs=1)["weights"]


@case
def rows_and_batches_are_divided(ranks, folder):
    class Counting(layers.Layer):
        def call(self, x, training=None):
            sizes.extend([len(x)] * bool(training and context.observer is None))
            return x

    def own_loss(y_true, y_pred):
        scored.append(len(y_pred))
        return ops.sum(y_pred[:, 0])

    sizes, scored = [], []
    fitted(classifier(Counting()), *table(), epochs=1)
    fitted(classifier(Counting()), Batches(8), epochs=1, batch_size=None, shuffle=False)
    fitted(classifier(Counting(), loss=own_loss), *table(), epochs=1)
    return sizes, scored


@case
def work_of_one_rank(ranks, folder):
    rank, model, (x, y) = dnn.distributed.rank(), classifier(), table(70)
    x[-1] = rank
    found = [model.predict(x), model(x).numpy()]
    if rank == 0:
        model.evaluate(x, y, verbose=0)
        model.save(folder / "first.h5")
    dnn.distributed.barrier()
    assert (folder / "first.h5").exists()
    model.save_weights(folder / f"own{rank}.h5")
    only = [] if rank else [dnn.callbacks.ModelCheckpoint(folder / "only.h5", save_freq=2)]
    fitted(model, *table(), callbacks=only)
    return found, sorted(path.name for path in folder.iterdir())


@case
def models_of_their_own(ranks, folder):
    model, (x, y) = classifier(), table()
    model.set_weights([weight + dnn.distributed.rank() for weight in model.get_weights()])
    called = model(x).numpy()
    model.evaluate(x, y, verbose=0)
    return model.predict(x), called


@case
def python_of_a_step(ranks, folder):
    """Count how often a built-in layer's `call` runs, without replacing it."""
    model, calls = classifier(layers.Dropout(0.2)), []
    fitted(model, *table(64))
    code = layers.Dense.call.__code__
    sys.setprofile(lambda frame, event, _: frame.f_code is code and calls.append(event))
    try:
        fitted(model, *table(64))
    finally:
        sys.setprofile(None)
    return calls.count("call")


@case
def own_loops(ranks, folder):
    rank, (x, y) = dnn.distributed.rank(), table(24)
    share, model = (x[rank::ranks], y[rank::ranks]), classifier()
    before = model.get_weights()
    messages = [refusal(own_code.own_loop, model, *share), refusal(model.train_step, share)]
    np.testing.assert_equal(model.get_weights(), before)
    with dnn.distributed.alone():
        own_code.own_loop(model, *share)
    assert "different weights" in refusal(own_code.own_loop, model, *share)
    if rank == 0:
        own_code.own_loop(classifier(), x, y)
    dnn.distributed.barrier()
    dnn.utils.set_random_seed(0)
    weight = dnn.Param(np.ones(3, "float32"))
    dnn.optimizers.SGD(1.0).apply([np.full(3, 0.5 + 1e-6 * rank)], [weight])
    return messages, weight.numpy()


@case
def refusals(ranks, folder):
    rank, (x, y) = dnn.distributed.rank(), table()
    other = x.copy()
    other[-1] = rank
    stateful = dnn.Sequential([dnn.Input((4, 1), batch_size=5), layers.GRU(1, stateful=True)])
    stateful.compile("sgd", "mse")
    return [
        refusal(fitted, classifier(), other, y),
        refusal(fitted, classifier(), x, y, validation_data=(other, y)),
        refusal(fitted, classifier(layers.Dense(2 + rank)), x, y),
        refusal(fitted, classifier(), lambda: [(x, y)] * (2 + rank), batch_size=None),
        refusal(fitted, stateful, x[..., None], y, batch_size=5, shuffle=False),
        refusal(classifier().save, folder),
    ]


@case
def data_that_the_user_has_divided(ranks, folder):
    data = Batches(4)
    data.data = [np.roll(part, dnn.distributed.rank(), 0) for part in data.data]
    return refusal(fitted, classifier(), data, batch_size=None)


@case
def reports(ranks, folder):
    model, writers = classifier(), [dnn.callbacks.TensorBoard(folder)]
    model.summary()
    fitted(model, *table(), verbose=2, callbacks=writers)
    return len(list(folder.glob("train/*")))


def start():
    warnings.simplefilter("error", dnn.DNNWarning)
    warnings.filterwarnings("ignore", "The loss does not depend on these weights, .* dense_1")
    buckets.BUCKET_BYTES = 128
    dnn.distributed.init()
    dnn.distributed.init()


if __name__ == "__main__":
    start()
    setup = {
        "ranks": (dnn.distributed.rank(), dnn.distributed.local_rank()),
        "threads": dnn.kernels.num_threads(),
        "draws": (np.random.random(), classifier().get_weights()[0].sum()),
    }
    if not (child := os.fork()):
        os._exit(len(classifier().predict(table(40)[0])))
    setup["forked"] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    jobs.run_all(
        {"setup": lambda *_: setup} | parity.CASES | own_code.LAYER_CASES | CASES, sys.argv[1]
    )
