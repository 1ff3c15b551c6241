"""Programs that must give on any number of ranks what they give in one process.

Each takes the number of ranks that it is to match, and a folder. 25 rows in batches of 8 leave a
last batch of one row, and so ranks without any.
"""

import numpy as np

import dnn
from dnn import callbacks, layers, losses, metrics, ops

CASES = {}
SPARSE = "sparse_categorical_crossentropy"


def case(function):
    CASES[function.__name__] = function
    return function


def table(rows=25):
    random = np.random.default_rng(1)
    return random.normal(size=(rows, 4)).astype("float32"), random.integers(3, size=rows)


def classifier(*middle, optimizer=None, **options):
    stack = [layers.Dense(6, "tanh"), *middle, layers.Dense(3, "softmax")]
    model = dnn.Sequential([dnn.Input((4,)), *stack])
    model.compile(optimizer or dnn.optimizers.SGD(0.1, 0.5), **{"loss": SPARSE} | options)
    return model


def fitted(model, *data, **options):
    history = model.fit(*data, **{"epochs": 2, "batch_size": 8, "verbose": 0} | options)
    return {"history": history.history, "weights": model.get_weights()}


class Batches(dnn.utils.PyDataset):
    def __init__(self, size):
        super().__init__()
        self.size, self.data, self.loaded = size, table(), []

    def __len__(self):
        return -(-25 // self.size)

    def __getitem__(self, index):
        self.loaded.append(index)
        return tuple(part[index * self.size : (index + 1) * self.size] for part in self.data)


@case
def built_in_step(ranks, folder):
    model = classifier(layers.Dropout(0.3), optimizer="adam", metrics=["accuracy"])
    log = callbacks.Logger()
    found = fitted(model, *table(), callbacks=log)
    return found | {"losses": log.get_log("train_loss")}


@case
def weights_and_synchronized_normalization(ranks, folder):
    penalised = layers.Dense(5, kernel_regularizer="l2", activity_regularizer="l1")
    model = classifier(
        *(layers.BatchNormalization(momentum=0.5), layers.Dropout(0.2)),
        penalised,
        optimizer=dnn.optimizers.SGD(0.1, 0.5, global_clipnorm=0.3),
        weighted_metrics=["accuracy"],
    )
    return fitted(model, *table(33), sample_weight=np.arange(33) % 4, validation_split=0.2)


@case
def class_weights_and_accumulation(ranks, folder):
    loss = losses.SparseCategoricalCrossentropy(reduction="mean_with_sample_weight")
    optimizer = dnn.optimizers.SGD(0.1, gradient_accumulation_steps=2, use_ema=True)
    model = classifier(loss=loss, optimizer=optimizer)
    return fitted(model, *table(), class_weight={0: 3, 2: 0.5}, steps_per_epoch=3)


@case
def masks(ranks, folder):
    random = np.random.default_rng(2)
    x = random.integers(1, 9, (25, 5)) * (np.arange(5) < random.integers(1, 6, (25, 1)))
    stack = [
        layers.Embedding(9, 4, mask_zero=True),
        layers.BatchNormalization(),
        layers.GRU(4, return_sequences=True, dropout=0.2, recurrent_dropout=0.2),
        layers.TimeDistributed(layers.Dropout(0.3)),
        layers.Dense(3, "softmax"),
    ]
    model = dnn.Sequential([dnn.Input((5,), dtype="int32"), *stack])
    own = metrics.MeanMetricWrapper(lambda y, p: ops.max(p, -1), "confidence")
    model.compile("sgd", SPARSE, metrics=["accuracy", own])
    found = fitted(model, x, x % 3)
    model.compile("sgd", SPARSE, metrics=["accuracy"])
    return found, fitted(model, x, x % 3)


class Worst(metrics.Metric):
    def __init__(self):
        super().__init__(name="worst")
        self.peak = self.add_variable()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.peak.assign(ops.maximum(self.peak, ops.max(ops.abs(y_true - y_pred))))

    def result(self):
        return self.peak


class Summed(layers.Layer):
    def call(self, x):
        self.add_loss(0.01 * dnn.distributed.total(ops.sum(x * x)) + ops.mean(ops.abs(x)))
        return x


@case
def outputs_sums_and_users_metrics(ranks, folder):
    def spread(y_true, y_pred):
        return ops.std(y_pred)

    x, y = table()
    hidden = Summed()(layers.Dense(5)(given := dnn.Input((4,))))
    heads = {"a": layers.Dense(2)(hidden), "b": layers.Dense(3, "sigmoid")(hidden)}
    model, across = dnn.Model(given, heads), metrics.CosineSimilarity(axis=0)
    model.compile(
        "sgd",
        {"a": losses.MeanSquaredError(reduction="sum"), "b": "dice"},
        metrics={
            "a": [Worst(), spread, metrics.R2Score(), across],
            "b": [metrics.AUC(multi_label=True)],
        },
    )
    return fitted(model, x, {"a": x[:, :2], "b": np.eye(3)[y]})


class Autoencoder(dnn.Model):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = layers.Dense(2), layers.Dense(4)
        self.norm = layers.BatchNormalization(synchronized=True)
        self.tracker, self.rows = metrics.Mean("tracked"), metrics.Sum("rows")

    def train_step(self, x):
        code = self.norm(self.encode(x), training=True)
        loss = ops.mean((self.decode(code + dnn.random.normal(code.shape)) - x) ** 2)
        self.optimizer.apply(dnn.grad(loss, self.trainable_weights), self.trainable_weights)
        self.tracker.update_state(loss)
        self.rows.update_state(len(x))
        return {"loss": self.tracker.result(), "last": loss, "rows": self.rows.result()}


@case
def own_step(ranks, folder):
    model = Autoencoder()
    model.compile("sgd")
    return fitted(model, table(26)[0])


class Adversaries(dnn.Model):
    """Two optimizers, a gradient penalty, and a weight that is moved without an optimizer."""

    def __init__(self):
        super().__init__()
        self.forger = dnn.Sequential([dnn.Input((2,)), layers.Dense(4)])
        self.critic = dnn.Sequential([dnn.Input((4,)), layers.Dense(3, "tanh"), layers.Dense(1)])
        self.rules = [dnn.optimizers.SGD(0.1, 0.5), dnn.optimizers.SGD(0.1, clipnorm=0.1)]
        self.centre = self.add_weight((4,), "zeros")

    def train_step(self, x):
        fake = self.forger(dnn.random.normal((len(x), 2)))
        (slope,) = dnn.grad(ops.sum(self.critic(fake)), [fake], create_graph=True)
        gap = ops.mean(self.critic(fake) - self.critic(x)) + ops.mean(slope * slope)
        weights = self.critic.trainable_weights
        self.rules[0].apply(dnn.grad(gap, weights), weights)
        weights = self.forger.trainable_weights
        self.rules[1].apply(dnn.grad(-ops.mean(self.critic(fake)), weights), weights)
        self.centre.assign_add(0.3 * ops.mean(x - self.centre, 0))
        return {"gap": gap}


@case
def two_optimizers_and_an_update_by_hand(ranks, folder):
    model = Adversaries()
    model.compile()
    return fitted(model, table()[0])


class Branching(dnn.Model):
    def __init__(self):
        super().__init__()
        self.common, self.rare = layers.Dense(1), layers.Dense(1)
        self.rare.build((None, 4))

    def call(self, x):
        chosen = x[:, :1] > 1
        return self.common(x) + self.rare(x) * chosen if ops.any(chosen) else self.common(x)


@case
def gradient_on_one_rank(ranks, folder):
    x = table()[0].clip(max=1)
    x[7::8, 0] = x[-1, 0] = 2
    model = Branching()
    model.compile("sgd", "mse")
    return fitted(model, x, x[:, 1], shuffle=False)


@case
def streams(ranks, folder):
    x, y = table()
    dataset = dnn.data.Dataset.from_tensor_slices((x, y)).shuffle(25).batch(8)
    model = classifier(layers.Dropout(0.2))

    def generate():
        return ((x[i : i + 6], y[i : i + 6]) for i in range(0, 25, 6))

    first = fitted(model, dataset, validation_data=generate, batch_size=None)
    return first, fitted(model, generate, batch_size=None), model.predict(generate)


@case
def py_dataset(ranks, folder):
    data = Batches(4)
    model = classifier(layers.BatchNormalization(), layers.Dropout(0.2))
    found = fitted(model, data, shuffle=False, batch_size=None, validation_data=Batches(4))
    return found, model.history.params["steps"], model.predict(Batches(4))


@case
def evaluate_and_predict(ranks, folder):
    x, y = table()
    summed = losses.SparseCategoricalCrossentropy(reduction="sum")
    model, seen = classifier(loss=summed, metrics=["accuracy"]), []
    listener = callbacks.LambdaCallback(on_predict_batch_end=lambda _, logs: seen.append(logs))
    return [
        *(model.train_on_batch(x[:5], y[:5]), model.test_on_batch(x[:1], y[:1])),
        *(model.evaluate(x, y, 8, verbose=0), model.evaluate(Batches(4), verbose=0)),
        *(model.predict(x, 8, callbacks=listener), model.predict(x[:1]), seen),
    ]


@case
def first_rank_leads(ranks, folder):
    model, data = classifier(layers.Dropout(0.3)), table()
    if dnn.distributed.rank():
        dnn.utils.set_random_seed(7)
        model = classifier(layers.Dropout(0.3), optimizer=dnn.optimizers.SGD(5.0, 0.5))
    else:
        with dnn.distributed.alone():
            fitted(model, *data, epochs=1)
    return fitted(model, *data)


@case
def callbacks_decide_alike(ranks, folder):
    plateau = callbacks.ReduceLROnPlateau(patience=1, min_delta=1)
    early = callbacks.EarlyStopping(patience=2, min_delta=1, restore_best_weights=True)
    found = fitted(
        classifier(), *table(), validation_split=0.2, epochs=9, callbacks=[plateau, early]
    )
    assert len(found["history"]["loss"]) == 3
    return found


def on_last_rank(model, event, number, action):
    def hook(count, logs):
        if count == number and dnn.distributed.rank() == dnn.distributed.size() - 1:
            action()

    return callbacks.LambdaCallback(**{event: hook})


@case
def one_rank_stops(ranks, folder):
    found, model = [], classifier()
    for event in ("on_train_batch_end", "on_epoch_end"):
        stop = on_last_rank(model, event, 1, lambda: setattr(model, "stop_training", True))
        found += [
            fitted(model, *table(), epochs=4, callbacks=stop),
            int(model.optimizer.iterations),
        ]
    return found


def failure(model, *data, **options):
    try:
        fitted(model, *data, **options)
    except (Exception, KeyboardInterrupt) as error:
        counts = [variable.numpy() for variable in model.metrics[0].variables]
        state = model.get_weights(), int(model.optimizer.iterations), counts
        return type(error).__name__, str(error), state
    raise AssertionError("fit did not raise")


@case
def one_rank_sees_nan(ranks, folder):
    x, y = table()
    x[15, 2] = np.nan
    models = classifier(), classifier(layers.BatchNormalization(synchronized=True))
    found = [failure(model, x, y, shuffle=False) for model in models]
    return found, fitted(models[0], x, y, shuffle=False, callbacks=callbacks.TerminateOnNaN())


@case
def one_rank_sees_a_bad_label(ranks, folder):
    x, y = table()
    model = classifier(layers.Dropout(0.2))
    found = failure(model, x, np.where(np.arange(25) == 23, 3, y), shuffle=False)
    return found, fitted(model, x, y)


@case
def one_rank_is_interrupted(ranks, folder):
    import signal

    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    found, model = [], classifier()
    for event, action in [
        ("on_train_batch_begin", lambda: signal.raise_signal(signal.SIGINT)),
        ("on_train_batch_begin", lambda: 1 / 0),
        ("on_epoch_end", lambda: 1 / 0),
    ]:
        found.append(failure(model, *table(), callbacks=on_last_rank(model, event, 1, action)))
    return found


@case
def files(ranks, folder):
    model = classifier()
    writers = [
        callbacks.ModelCheckpoint(folder / "{epoch}.h5", keep_last=1),
        best := callbacks.ModelCheckpoint(folder / "best.h5", "loss", save_best_only=True),
        callbacks.CSVLogger(folder / "log.csv"),
        callbacks.BackupAndRestore(folder / "backup", 3, double_checkpoint=True),
    ]
    fitted(model, *table(), callbacks=writers)
    rows = np.genfromtxt(folder / "log.csv", delimiter=",", skip_header=1)[:, :2]
    model.save(folder / "last.h5", overwrite=False)
    loaded = dnn.models.load_model(folder / "last.h5")
    return sorted(path.name for path in folder.iterdir()), rows, best.best, fitted(loaded, *table())
