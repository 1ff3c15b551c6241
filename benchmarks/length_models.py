"""Two small classifiers of tokens, and batches that have another length at every step."""

import itertools
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.workloads import CLASSES, SEED

MODELS = ("lstm", "transformer")
BATCH_SIZE = 8
STEPS_PER_EPOCH = 16
LENGTHS = range(8, 520)
_VOCABULARY = 1000
_WIDTH = 64


class Batches:
    """Each call of `epoch` gives the next epoch.

    An epoch draws one length from each sixteenth of `LENGTHS`, in a random order, so all epochs
    are about as much work. No length comes again until all have been used.
    """

    def __init__(self) -> None:
        self._rng = np.random.default_rng(SEED)
        parts = np.reshape(LENGTHS, (STEPS_PER_EPOCH, -1))
        self._epochs = itertools.cycle(self._rng.permuted(parts, axis=1).T)

    def epoch(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for length in self._rng.permutation(next(self._epochs)):
            x = self._rng.integers(_VOCABULARY, size=(BATCH_SIZE, length), dtype=np.int32)
            yield x, self._rng.integers(CLASSES, size=BATCH_SIZE, dtype=np.int32)


def in_dnn(dnn: ModuleType, name: str) -> Any:
    layers, tokens = dnn.layers, dnn.Input((None,), dtype="int32")
    x = layers.Embedding(_VOCABULARY, _WIDTH)(tokens)
    if name == "lstm":
        return dnn.Model(tokens, layers.Dense(CLASSES)(layers.LSTM(_WIDTH)(x)))
    for _ in range(2):
        y = layers.MultiHeadAttention(num_heads=2, key_dim=_WIDTH // 2)(x, x)
        x = layers.LayerNormalization()(x + y)
        y = layers.Dense(_WIDTH)(layers.Dense(2 * _WIDTH, activation="gelu")(x))
        x = layers.LayerNormalization()(x + y)
    return dnn.Model(tokens, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x)))


def in_torch(name: str) -> Any:
    from torch import nn

    from benchmarks.torch_models import Apply

    if name == "lstm":
        body = [nn.LSTM(_WIDTH, _WIDTH, batch_first=True), Apply(lambda outputs: outputs[0][:, -1])]
    else:
        settings = {"dropout": 0.0, "activation": "gelu", "batch_first": True}
        body = [nn.TransformerEncoderLayer(_WIDTH, 2, 2 * _WIDTH, **settings) for _ in range(2)]
        body.append(Apply(lambda x: x.mean(dim=1)))
    return nn.Sequential(nn.Embedding(_VOCABULARY, _WIDTH), *body, nn.Linear(_WIDTH, CLASSES))
