"""The `tabular` workload in dnn, and that model with one ordinary thing changed."""

from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.keras_trainer import KerasTrainer, LoopTrainer
from benchmarks.workloads import CLASSES, WORKLOADS

TABULAR = WORKLOADS["tabular"]


def make_data(variant: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = TABULAR.make_data()
    return x, np.eye(CLASSES, dtype=np.float32)[y] if variant == "metrics" else y


def trainer(dnn: ModuleType, variant: str) -> KerasTrainer | LoopTrainer:
    model = VARIANTS[variant](dnn)
    if variant != "own_loop":
        return KerasTrainer(dnn, model, TABULAR.batch_size)
    loss = _cross_entropy(dnn)
    return LoopTrainer(
        dnn, model, TABULAR.batch_size, lambda _, model, x, y: loss(y, model(x, training=True))
    )


def softsign(dnn: ModuleType) -> Any:
    """Return x / (1 + |x|) as a user's `forward_node` and `backward_node` in NumPy."""

    class Softsign(dnn.Layer):
        def forward_node(self, x: Any) -> Any:
            self.scale = 1 / (1 + abs(x))
            return x * self.scale

        def backward_node(self, dy: Any) -> Any:
            return dy * self.scale**2

    return Softsign()


def _layers(dnn: ModuleType, regularizer: Any = None, last: str | None = None) -> list[Any]:
    dense = dnn.layers.Dense
    first = dense(64, activation="relu", kernel_regularizer=regularizer)
    return [first, dense(64, activation="relu"), dense(CLASSES, activation=last)]


def _stack(dnn: ModuleType, layers: list[Any]) -> Any:
    return dnn.Sequential([dnn.Input(TABULAR.input_shape), *layers])


def _cross_entropy(dnn: ModuleType) -> Any:
    return dnn.losses.SparseCategoricalCrossentropy(from_logits=True)


def plain(dnn: ModuleType) -> Any:
    return _stack(dnn, _layers(dnn))


def rmsprop(dnn: ModuleType) -> Any:
    model = plain(dnn)
    model.compile("rmsprop", _cross_entropy(dnn))
    return model


def l2(dnn: ModuleType) -> Any:
    return _stack(dnn, _layers(dnn, dnn.regularizers.L2(1e-4)))


def subclass(dnn: ModuleType) -> Any:
    class Perceptron(dnn.Model):
        def __init__(self) -> None:
            super().__init__()
            self.first, self.second, self.head = _layers(dnn)

        def call(self, x: Any) -> Any:
            return self.head(self.second(self.first(x)))

    return Perceptron()


def train_step(dnn: ModuleType) -> Any:
    class OwnStep(dnn.Sequential):
        def train_step(self, data: Any) -> Any:
            x, y = data
            y_pred = self(x, training=True)
            loss = self.compute_loss(x, y, y_pred)
            weights = self.trainable_weights
            self.optimizer.apply(dnn.grad(loss, weights), weights)
            return self.compute_metrics(x, y, y_pred)

    return OwnStep([dnn.Input(TABULAR.input_shape), *_layers(dnn)])


def metrics(dnn: ModuleType) -> Any:
    """An AUC needs probabilities and one-hot labels, so the loss takes those too."""
    model = _stack(dnn, _layers(dnn, last="softmax"))
    areas = [dnn.metrics.AUC(name="roc"), dnn.metrics.AUC(curve="PR", name="pr")]
    model.compile("adam", "categorical_crossentropy", metrics=[*areas, "accuracy"])
    return model


def preprocessing(dnn: ModuleType) -> Any:
    normalization = dnn.layers.Normalization()
    normalization.adapt(TABULAR.make_data()[0])
    return _stack(dnn, [normalization, dnn.layers.Rescaling(0.5), *_layers(dnn)])


def own_loop(dnn: ModuleType) -> Any:
    return plain(dnn)


def node_pair(dnn: ModuleType) -> Any:
    first, *others = _layers(dnn)
    return _stack(dnn, [first, softsign(dnn), *others])


_ALL = (plain, rmsprop, l2, subclass, train_step, metrics, preprocessing, own_loop, node_pair)
VARIANTS = {variant.__name__: variant for variant in _ALL}
