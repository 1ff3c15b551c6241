"""Programs with a user's own code, which must give on any number of ranks what one gives."""

import random

import numpy as np

import dnn
from dnn import layers, losses, metrics, ops
from tests.distributed.parity import SPARSE, Batches, Worst, case, classifier, fitted, table


class Doing(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(self, x)


def adding(penalty):
    return lambda layer, x: (layer.add_loss(penalty(x)), x)[1]


def counting(layer, x):
    layer.calls = getattr(layer, "calls", 0) + 1
    return x * (1 + 0.01 * (layer.calls % 3))


@dnn.ops.custom_gradient
def clipped_backward(x):
    return x, lambda upstream: ops.clip(upstream, -0.01, 0.01)


# Ranks can divide a model with one of these layers.
BY_ROW = {
    "elementwise": lambda _, x: ops.tanh(x) * ops.sum(x, -1, keepdims=True),
    "transposed": lambda _, x: ops.transpose(ops.softmax(ops.transpose(x), 0)),
    "folded": lambda _, x: ops.reshape(ops.softmax(ops.reshape(x, (-1, 2))), x.shape),
    "noise": lambda _, x: x + dnn.random.normal(x.shape) * dnn.random.uniform(()),
    "mean_loss": adding(lambda x: 0.5 * ops.mean(x * x) - 1),
    "total_loss": adding(lambda x: dnn.distributed.total(ops.sum(x * x)) / 100),
}
# Each of these needs the whole batch.
BY_BATCH = {
    "centred": lambda _, x: x - ops.mean(x, 0),
    "centred_by_zero": lambda _, x: x - 0 * ops.mean(x, 0),
    "numpy_mean": lambda _, x: x - x.detach().numpy().mean(0),
    "branch_on_mean": lambda _, x: x * (2 if float(ops.mean(x.detach())) > 0.1 else 1),
    "numpy_branch": lambda _, x: x * (2 if x.detach().numpy().max() > 0.99 else 1),
    "neighbours": lambda _, x: x + ops.repeat(x[::2], 2, 0)[: len(x)],
    "rolled": lambda _, x: x + ops.roll(x, 1, 0),
    "shuffled": lambda _, x: x + dnn.random.shuffle(x),
    "softmax_of_rows": lambda _, x: ops.softmax(x, 0),
    "by_length": lambda _, x: x / len(x),
    "summed_loss": adding(lambda x: ops.sum(x * x) / 100),
    "loss_per_row": adding(lambda x: ops.mean(x * x, -1) / 100),
    "squared_mean": adding(lambda x: ops.mean(x) ** 2),
    "shared_noise": lambda _, x: x + dnn.random.normal(x.shape[1:]),
    "time_major_noise": lambda _, x: x + ops.transpose(dnn.random.normal(x.shape[::-1])),
    "numpy_noise": lambda _, x: x + np.random.normal(size=x.shape).astype("float32"),
    "python_coin": lambda _, x: x * 2 if random.random() < 0.3 else x,
    "drawn_coin": lambda _, x: x - ops.mean(x, 0) if dnn.random.uniform(()) < 0.01 else x,
    "counting": counting,
    "clipped_backward": lambda _, x: clipped_backward(x),
}


def with_layer(function):
    return lambda ranks, folder: fitted(classifier(Doing(function)), *table(17), epochs=1)


LAYER_CASES = {name: with_layer(function) for name, function in (BY_ROW | BY_BATCH).items()}


@case
def generator_of_its_own(ranks, folder):
    generator = np.random.default_rng(3)
    model = classifier(layers.Lambda(lambda x: x * generator.random(x.shape, "float32")))
    return fitted(model, *table()), model.predict(table()[0], 8)


@case
def layer_that_is_switched_within_an_epoch(ranks, folder):
    layer = Doing(lambda layer, x: x - ops.mean(x, 0) if layer.mixes else x)
    layer.mixes, found = False, []
    switch = dnn.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, _: setattr(layer, "mixes", batch == 1)
    )
    model = classifier(layer, metrics=["accuracy"])
    found += [fitted(model, *table(), callbacks=switch)]
    return found, fitted(model, Batches(8), batch_size=None, callbacks=switch)


class Variational(dnn.Model):
    """Two built-in models, which the ranks divide, under a step that they do not."""

    def __init__(self):
        super().__init__()
        penalised = layers.Dense(4, activity_regularizer="l1")
        self.encoder = dnn.Sequential([layers.Dense(5), layers.BatchNormalization(), penalised])
        self.decoder = dnn.Sequential([layers.Dropout(0.2), layers.Dense(4, "sigmoid")])

    def call(self, x):
        mean, ln_var = ops.split(self.encoder(x["table"]), 2, axis=1)
        self.add_loss(ops.sum(mean**2 + ops.exp(ln_var) - ln_var) / 20)
        return self.decoder(ops.gaussian(mean, ln_var))


@case
def models_inside_one_that_mixes_rows(ranks, folder):
    x, model = table(30)[0], Variational()
    model.compile(dnn.optimizers.SGD(0.1), "binary_crossentropy")
    data = {"table": x}, (x > 0).astype("float32")
    steps = [model.train_on_batch(*data) for _ in range(3)]
    return steps, fitted(model, *data), model.evaluate(*data, verbose=0)


@case
def wired_across_rows(ranks, folder):
    hidden = layers.Dense(3)(x := dnn.Input((4,)))
    model = dnn.Model(x, layers.Softmax()(hidden - ops.max(hidden, 0, keepdims=True)))
    model.compile("sgd", SPARSE)
    return fitted(model, *table(), validation_split=0.3), model.predict(table()[0], 8)


@case
def losses_over_the_batch(ranks, folder):
    def contrastive(y_true, y_pred):
        scores = ops.matmul(y_pred, ops.transpose(y_pred))
        return losses.sparse_categorical_crossentropy(ops.arange(len(scores)), scores, True)

    def summed(y_true, y_pred):
        return ops.sum(losses.sparse_categorical_crossentropy(y_true, y_pred)) / 10

    x, y = table(26)
    found = []
    for loss in (contrastive, summed):
        middle = layers.BatchNormalization(), layers.Dense(4, activity_regularizer="l2")
        model = classifier(*middle, layers.Dropout(0.2), loss=loss, metrics=["accuracy"])
        found += [fitted(model, x, y, validation_data=(x, y))]
    return found, fitted(classifier(loss=losses.CosineSimilarity(axis=0)), x, x[:, :3])


class Tampering(dnn.Sequential):
    """Mixes its samples with NumPy, and changes its gradients before it applies them."""

    def __init__(self, way):
        norm = layers.BatchNormalization(epsilon=0.1)
        super().__init__([dnn.Input((4,)), layers.Dense(5, "tanh"), norm, layers.Dense(4)])
        self.way, self.worst, self.total = way, Worst(), metrics.Sum("total")
        self.compile("sgd")

    def train_step(self, x):
        x = 0.7 * x + 0.3 * ops.take(x, np.random.permutation(len(x)), 0)
        y, weights = self(x, training=True), self.trainable_weights
        loss = ops.sum((y - x) ** 2)
        grads = [g / (ops.norm(ops.ravel(g)) + 1) for g in self.way(loss, weights)]
        self.optimizer.apply([ops.clip(g, -0.2, 0.2) for g in grads], weights)
        self.worst.update_state(x, y)
        self.total.update_state(loss)
        return {"worst": self.worst.result(), "total": self.total.result(), "top": ops.max(y)}


@case
def gradients_are_global_before_apply(ranks, folder):
    def backward(loss, weights):
        for weight in weights:
            weight.grad = None
        loss.backward()
        return [weight.grad for weight in weights]

    def penalised(loss, weights):
        slopes = dnn.grad(loss, weights, create_graph=True)
        return dnn.grad(loss + sum(ops.sum(g * g) for g in slopes) / 50, weights)

    def managed(loss, weights):
        return dnn.GradManager(create_graph=False).grad(loss, weights)

    ways = dnn.grad, backward, penalised, managed
    return [fitted(Tampering(way), table()[0], epochs=1) for way in ways]


@case
def augmenting_py_dataset(ranks, folder):
    class Augmenting(Batches):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + np.random.normal(size=x.shape) * random.random(), y

        def on_epoch_end(self):
            order = np.random.permutation(25)
            self.data = [part[order] for part in self.data]

    return fitted(classifier(), Augmenting(6), batch_size=None)


@case
def first_rank_draws_for_all(ranks, folder):
    generator = np.random.default_rng(dnn.distributed.rank())

    class Sampling(Batches):
        def __getitem__(self, index):
            rows = generator.integers(25, size=generator.integers(4, 9))
            return tuple(part[rows] for part in self.data)

        def on_epoch_begin(self):
            generator.bit_generator.state = np.random.PCG64(dnn.distributed.rank()).state

    noisy = layers.Lambda(lambda x: x + generator.random(x.shape, "float32"))
    models = classifier(), classifier(noisy)
    return [fitted(model, Sampling(6), batch_size=None) for model in models]


def own_loop(model, x, y):
    for rows in np.array_split(np.random.permutation(len(x)), 3):
        loss = model.compute_loss(y=y[rows], y_pred=model(x[rows], training=True))
        model.optimizer.apply(dnn.grad(loss, model.trainable_weights), model.trainable_weights)
    return model.get_weights()


@case
def loop_of_its_own(ranks, folder):
    model = classifier(layers.BatchNormalization(), layers.Dropout(0.2))
    model.train_step(table())
    return own_loop(model, *table())
