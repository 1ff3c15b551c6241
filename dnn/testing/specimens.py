"""One of each built-in layer, with inputs for it, for `doctor --check`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dnn import layers, ops

Specimen = tuple[layers.Layer, dict[str, Any]]
"""A layer, and the keywords that tell `check_layer` its inputs."""

# Large enough that a GPU kernel needs several blocks, and odd enough to leave a tail.
_ROWS, _STEPS, _IMAGES, _VOLUMES = (67, 45), (5, 7, 17), (5, 13, 11, 17), (2, 5, 4, 6, 3)
_PICTURES = 3, 9, 8, 3
_INDICES = np.arange(35, dtype="int32").reshape(5, 7) % 11
_WORDS = np.array([["a b"], ["c"], ["a"]], object)

_PLAIN = """
ActivityRegularization BatchNormalization DropMask ELU Flatten Identity Lasso LayerNormalization
LeakyReLU Masking Mish PReLU RMSNormalization ReLU Ridge Sigmoid Softmax Softplus Softsign Swish
Tanh UnitNormalization
"""
# Beside the input's shape, the arguments that each takes by position.
_CONFIGURED: dict[str, tuple[Any, ...]] = {
    "Activation": (_ROWS, "softmax"),
    "AlphaDropout": (_ROWS, 0.3),
    "CenterCrop": (_PICTURES, 4, 5),
    "Dense": (_ROWS, 35, "tanh"),
    "Discretization": (_ROWS, [-0.5, 1.0]),
    "Dropout": (_IMAGES, 0.3),
    "EinsumDense": (_STEPS, "abc,cde->abde", (None, 3, 5), "gelu", "de"),
    "GRU": (_STEPS, 19),
    "GaussianDropout": (_ROWS, 0.3),
    "GaussianNoise": (_ROWS, 0.3),
    "GroupNormalization": (_ROWS, 5),
    "LSTM": (_STEPS, 19),
    "Lambda": (_ROWS, ops.sin),
    "Normalization": (_ROWS, None, 1.0, 4.0),
    "Permute": (_STEPS, (2, 1)),
    "RandomBrightness": (_PICTURES, 0.2, (-1, 1)),
    "RandomContrast": (_PICTURES, 0.2, (-1, 1)),
    "RandomCrop": (_PICTURES, 4, 5),
    "RandomFlip": (_PICTURES,),
    "RandomRotation": (_PICTURES, 0.2),
    "RandomTranslation": (_PICTURES, 0.2, 0.2),
    "RandomZoom": (_PICTURES, 0.2),
    "RepeatVector": (_ROWS, 2),
    "Rescaling": (_ROWS, 0.5),
    "Reshape": (_ROWS, (9, 5)),
    "Resizing": (_PICTURES, 4, 11),
    "SimpleRNN": (_STEPS, 19),
    "Split": (_ROWS, 7),
    "Dot": ([_ROWS, _ROWS], 1),
    **dict.fromkeys(["Attention", "AdditiveAttention"], ([_STEPS, _STEPS],)),
    **dict.fromkeys(["Add", "Average", "Concatenate", "Maximum"], ([_ROWS, _ROWS],)),
    **dict.fromkeys(["Minimum", "Multiply", "Subtract"], ([_ROWS, _ROWS],)),
}
# Those that come in one to three dimensions, as far as they do.
_SPATIAL: dict[str, tuple[Any, ...]] = {
    "Conv#": (19, 3, 1, "same"),
    "Conv#Transpose": (3, 3, 2, "same"),
    "DepthwiseConv#": (3, 2, "same", 2),
    "SeparableConv#": (19, 3, 2),
    "SpatialDropout#": (0.3,),
    **dict.fromkeys(["MaxPooling#", "AveragePooling#"], (3, 2, "same")),
    **dict.fromkeys(["AdaptiveMaxPooling#", "AdaptiveAveragePooling#"], (3,)),
    **dict.fromkeys(["GlobalMaxPooling#", "GlobalAveragePooling#"], ()),
    **dict.fromkeys(["Cropping#", "ZeroPadding#"], (1,)),
    "UpSampling#": (2,),
}


def specimens() -> Iterator[Specimen]:
    plain: dict[str, tuple[Any, ...]] = dict.fromkeys(_PLAIN.split(), (_STEPS,))
    for name, (shape, *arguments) in (plain | _CONFIGURED).items():
        yield getattr(layers, name)(*arguments), {"input_shape": shape}
    for rank, shape in enumerate([_STEPS, _IMAGES, _VOLUMES], 1):
        for pattern, sizes in _SPATIAL.items():
            if make := getattr(layers, pattern.replace("#", f"{rank}D"), None):
                yield make(*sizes), {"input_shape": shape}
        yield getattr(layers, f"ConvLSTM{rank}D")(2, 2), {"input_shape": (2, 2, *[3] * rank, 2)}
    yield from _composite()
    yield layers.Embedding(11, 19), {"input_data": _INDICES}
    yield layers.CategoryEncoding(11), {"input_data": _INDICES}
    yield layers.IntegerLookup(vocabulary=[3, 1]), {"input_data": _INDICES}
    yield layers.StringLookup(vocabulary=["c", "a"]), {"input_data": _WORDS}
    yield layers.TextVectorization(vocabulary=["c", "a"]), {"input_data": _WORDS}


def _composite() -> Iterator[Specimen]:
    for layer in (
        layers.Bidirectional(layers.GRU(5, return_sequences=True)),
        layers.RNN([layers.LSTMCell(3), layers.GRUCell(3), layers.SimpleRNNCell(3)]),
        layers.SpectralNormalization(layers.Dense(3)),
        layers.TimeDistributed(layers.Dense(3)),
    ):
        yield layer, {"input_shape": _STEPS}
    for attention in (layers.MultiHeadAttention(3, 5), layers.GroupQueryAttention(5, 4, 2)):
        yield attention, {"input_shape": [_STEPS, _STEPS], "spread": True}
