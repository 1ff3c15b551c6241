"""The everyday workloads in the API that dnn and Keras share. `api` is either package.

A user's layers derive from `api.Layer`, so each is defined in the function that uses it.
"""

import math
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks import everyday_sizes as sizes
from benchmarks.keras_trainer import KerasTrainer, LoopTrainer
from benchmarks.workloads import CLASSES, Workload


def trainer(api: ModuleType, workload: Workload) -> KerasTrainer | LoopTrainer:
    """Return the workload's model, ready to train."""
    inputs = api.Input(workload.input_shape, dtype="int32" if workload.tokens else "float32")
    model = _MODELS[workload.name](api, inputs)
    if workload.name == "pinn":
        return LoopTrainer(api, model, workload.batch_size, burgers_loss)
    return KerasTrainer(api, model, workload.batch_size)


def gpt(api: ModuleType, tokens: Any) -> Any:
    layers, ops = api.layers, api.ops

    class TokensAndPositions(api.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = layers.Embedding(sizes.GPT_VOCABULARY, sizes.WIDTH)
            self.positions = layers.Embedding(sizes.CONTEXT, sizes.WIDTH)

        def call(self, tokens: Any) -> Any:
            return self.tokens(tokens) + self.positions(ops.arange(tokens.shape[1]))

    class Block(api.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.attention_norm = layers.LayerNormalization(epsilon=sizes.NORM_EPSILON)
            self.attention = layers.MultiHeadAttention(sizes.HEADS, sizes.HEAD_WIDTH)
            self.mlp_norm = layers.LayerNormalization(epsilon=sizes.NORM_EPSILON)
            self.up = layers.Dense(sizes.GELU_UNITS, activation="gelu")
            self.down = layers.Dense(sizes.WIDTH)
            self.dropout = layers.Dropout(0.1)

        def call(self, x: Any, training: bool = False) -> Any:
            y = self.attention_norm(x)
            x = x + self.dropout(self.attention(y, y, use_causal_mask=True), training=training)
            return x + self.dropout(self.down(self.up(self.mlp_norm(x))), training=training)

    x = TokensAndPositions()(tokens)
    for _ in range(sizes.BLOCKS):
        x = Block()(x)
    x = layers.LayerNormalization(epsilon=sizes.NORM_EPSILON)(x)
    return _language_model(api, tokens, layers.Dense(sizes.GPT_VOCABULARY)(x))


def llama(api: ModuleType, tokens: Any) -> Any:
    layers, ops = api.layers, api.ops

    class RMSNorm(api.Layer):
        def build(self, input_shape: Any) -> None:
            self.scale = self.add_weight(shape=(input_shape[-1],), initializer="ones")

        def call(self, x: Any) -> Any:
            mean_square = ops.mean(ops.square(x), axis=-1, keepdims=True)
            return x * ops.rsqrt(mean_square + sizes.NORM_EPSILON) * self.scale

    class Block(api.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.attention_norm = RMSNorm()
            self.attention = _rotary_attention(api)
            self.mlp_norm = RMSNorm()
            self.gate = layers.Dense(sizes.SWIGLU_UNITS, use_bias=False)
            self.up = layers.Dense(sizes.SWIGLU_UNITS, use_bias=False)
            self.down = layers.Dense(sizes.WIDTH, use_bias=False)

        def call(self, x: Any) -> Any:
            x = x + self.attention(self.attention_norm(x))
            y = self.mlp_norm(x)
            return x + self.down(ops.silu(self.gate(y)) * self.up(y))

    x = layers.Embedding(sizes.LLAMA_VOCABULARY, sizes.WIDTH)(tokens)
    for _ in range(sizes.BLOCKS):
        x = Block()(x)
    logits = layers.Dense(sizes.LLAMA_VOCABULARY, use_bias=False)(RMSNorm()(x))
    return _language_model(api, tokens, logits)


def _rotary_attention(api: ModuleType) -> Any:
    ops = api.ops
    cos, sin = map(ops.convert_to_tensor, sizes.rotary_tables())
    causal = ops.convert_to_tensor(np.tri(sizes.CONTEXT, dtype=bool))

    def heads(x: Any) -> Any:
        x = ops.reshape(x, (-1, sizes.CONTEXT, sizes.HEADS, sizes.HEAD_WIDTH))
        return ops.transpose(x, (0, 2, 1, 3))

    def rotate(x: Any) -> Any:
        first, second = ops.split(x, 2, axis=-1)
        return ops.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    class Attention(api.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.query, self.key, self.value, self.mix = (
                api.layers.Dense(sizes.WIDTH, use_bias=False) for _ in range(4)
            )

        def call(self, x: Any) -> Any:
            query, key = rotate(heads(self.query(x))), rotate(heads(self.key(x)))
            scores = ops.matmul(query, ops.swapaxes(key, -1, -2)) / math.sqrt(sizes.HEAD_WIDTH)
            weights = ops.softmax(ops.where(causal, scores, -1e9), axis=-1)
            y = ops.transpose(ops.matmul(weights, heads(self.value(x))), (0, 2, 1, 3))
            return self.mix(ops.reshape(y, (-1, sizes.CONTEXT, sizes.WIDTH)))

    return Attention()


def _language_model(api: ModuleType, tokens: Any, logits: Any) -> Any:
    model = api.Model(tokens, logits)
    optimizer = api.optimizers.AdamW(3e-4, weight_decay=0.01, global_clipnorm=1.0)
    model.compile(optimizer, api.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def vae(api: ModuleType, images: Any) -> Any:
    layers, ops = api.layers, api.ops

    class Sampling(api.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.seeds = api.random.SeedGenerator(1)

        def call(self, mean: Any, log_variance: Any) -> Any:
            divergence = 0.5 * (ops.square(mean) + ops.exp(log_variance) - log_variance - 1)
            # For each pixel, as the cross-entropy is.
            self.add_loss(ops.mean(ops.sum(divergence, axis=1)) / 784)
            noise = api.random.normal(ops.shape(mean), seed=self.seeds)
            return mean + ops.exp(0.5 * log_variance) * noise

    x = images
    for filters in (32, 64):
        x = layers.Conv2D(filters, 3, strides=2, padding="same", activation="relu")(x)
    x = layers.Flatten()(x)
    x = Sampling()(layers.Dense(sizes.LATENTS)(x), layers.Dense(sizes.LATENTS)(x))
    x = layers.Reshape((7, 7, 64))(layers.Dense(7 * 7 * 64, activation="relu")(x))
    for filters in (64, 32):
        x = layers.Conv2DTranspose(filters, 3, strides=2, padding="same", activation="relu")(x)
    model = api.Model(images, layers.Conv2DTranspose(1, 3, padding="same", activation="sigmoid")(x))
    model.compile("adam", "binary_crossentropy")
    return model


def unet(api: ModuleType, images: Any) -> Any:
    layers = api.layers

    def level(x: Any, filters: int) -> Any:
        x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        return layers.Conv2D(filters, 3, padding="same", activation="relu")(x)

    top = level(images, 16)
    middle = level(layers.MaxPooling2D()(top), 32)
    x = level(layers.MaxPooling2D()(middle), 64)
    for skip, filters in ((middle, 32), (top, 16)):
        x = level(layers.Concatenate()([layers.UpSampling2D()(x), skip]), filters)
    return api.Model(images, layers.Conv2D(sizes.PIXEL_CLASSES, 1)(x))


def mobilenet(api: ModuleType, images: Any) -> Any:
    layers = api.layers

    def conv_norm(x: Any, filters: int, kernel: int = 1, strides: int = 1) -> Any:
        x = layers.Conv2D(filters, kernel, strides=strides, padding="same", use_bias=False)(x)
        return layers.BatchNormalization()(x)

    def squeeze_and_excite(x: Any) -> Any:
        channels = x.shape[-1]
        gate = layers.GlobalAveragePooling2D(keepdims=True)(x)
        gate = layers.Conv2D(channels // sizes.EXPANSION, 1, activation="relu")(gate)
        return layers.Multiply()([x, layers.Conv2D(channels, 1, activation="sigmoid")(gate)])

    x = layers.ReLU(6.0)(conv_norm(images, 16, kernel=3, strides=2))
    for filters, strides in sizes.INVERTED_RESIDUALS:
        y = layers.ReLU(6.0)(conv_norm(x, sizes.EXPANSION * x.shape[-1]))
        y = layers.DepthwiseConv2D(3, strides=strides, padding="same", use_bias=False)(y)
        y = layers.ReLU(6.0)(layers.BatchNormalization()(y))
        y = conv_norm(squeeze_and_excite(y), filters)
        x = layers.Add()([x, y]) if strides == 1 and x.shape[-1] == filters else y
    return api.Model(images, layers.Dense(CLASSES)(layers.GlobalAveragePooling2D()(x)))


def recommender(api: ModuleType, pairs: Any) -> Any:
    class Affinity(api.Layer):
        def __init__(self) -> None:
            super().__init__()
            self.users = api.layers.Embedding(sizes.CATALOGUE, 32)
            self.items = api.layers.Embedding(sizes.CATALOGUE, 32)

        def call(self, pairs: Any) -> Any:
            products = self.users(pairs[:, 0]) * self.items(pairs[:, 1])
            return api.ops.sum(products, axis=1, keepdims=True)

    model = api.Model(pairs, Affinity()(pairs))
    model.compile("adam", "mse")
    return model


def textbook(api: ModuleType, inputs: Any) -> Any:
    layers, penalty = api.layers, api.regularizers.L2(sizes.L2)
    hidden = layers.Dense(512, activation="relu", kernel_regularizer=penalty)
    head = layers.Dense(CLASSES, activation="softmax")
    model = api.Sequential([inputs, hidden, layers.Dropout(0.5), head])
    model.compile("rmsprop", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def own_cell(api: ModuleType, sequences: Any) -> Any:
    layers = api.layers

    class GatedCell(api.Layer):
        def __init__(self, units: int) -> None:
            super().__init__()
            self.state_size = units
            self.gate = layers.Dense(units, activation="sigmoid")
            self.candidate = layers.Dense(units, activation="tanh")

        def build(self, input_shape: Any) -> None:
            for layer in (self.gate, self.candidate):
                layer.build((None, input_shape[-1] + self.state_size))

        def call(self, inputs: Any, states: Any) -> Any:
            both = api.ops.concatenate([inputs, states[0]], axis=-1)
            gate = self.gate(both)
            state = gate * states[0] + (1 - gate) * self.candidate(both)
            return state, [state]

    return api.Sequential([sequences, layers.RNN(GatedCell(64)), layers.Dense(CLASSES)])


def pinn(api: ModuleType, points: Any) -> Any:
    hidden = [api.layers.Dense(40, activation="tanh") for _ in range(4)]
    return api.Sequential([points, *hidden, api.layers.Dense(1)])


def burgers_loss(dnn: ModuleType, model: Any, inside: np.ndarray, edge: np.ndarray) -> Any:
    """The residual of u_t + u u_x = viscosity u_xx inside, plus the error on the edge."""
    points = dnn.Tensor(inside, requires_grad=True)
    u = model(points)
    (slopes,) = dnn.grad(u, points, create_graph=True)
    u_x, u_t = slopes[:, :1], slopes[:, 1:]
    (curvatures,) = dnn.grad(u_x, points, create_graph=True)
    residual = u_t + u * u_x - sizes.VISCOSITY * curvatures[:, :1]
    return dnn.ops.mean(residual**2) + dnn.ops.mean((model(edge[:, :2]) - edge[:, 2:]) ** 2)


def augmented(api: ModuleType, images: Any) -> Any:
    layers = api.layers
    return api.Sequential(
        [
            images,
            layers.RandomFlip("horizontal"),
            layers.RandomRotation(sizes.ROTATION),
            layers.RandomZoom(sizes.ZOOM),
            layers.Conv2D(32, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(CLASSES),
        ]
    )


_ALL = (gpt, llama, vae, unet, mobilenet, recommender, textbook, own_cell, pinn, augmented)
_MODELS = {model.__name__: model for model in _ALL}
