import numpy as np

from tests.layers.case import FIRST, PENALTIES, case, inner


def indices(rng, shapes):
    return [rng.integers(0, 5, shape).astype("int32") for shape in shapes]


def multiple(x, times):
    return x * times


OURS = {"like_keras": False}
# A training call rewrites the kernel, whatever the batch.
REWRITES = {"takes_empty_batches": False}

# fmt: off
CASES = [
    case("Dense", (1, 1), "dense", units=1),
    case("Dense", (None, 3), "dense", units=17, activation="relu", **PENALTIES),
    case("Dense", (2, None, 17), "dense", units=3, activation="tanh", use_bias=False),
    case("Dense", (3, 17), "dense", units=3, activation="softmax", kernel_constraint="non_neg"),
    case("Dense", (2, 3), "dense", units=3, activation="sigmoid", trainable=False),
    case("Dropout", (1, 17), "dropout", rate=0.5),
    case("Dropout", (None, 5, 3), "dropout", rate=0.2, seed=3),
    case("Dropout", (2, 5, 3), None, rate=0.5, noise_shape=(None, 1, 3)),
    case("Dropout", (2, 1), None, rate=0.0),
    case("Dropout", (2, 3), None, rate=1.0),
    case("ReLU", (1, 17), "activate"),
    case("ReLU", (None, 17), None, max_value=0.7),
    case("ReLU", (3, 17), "activate", negative_slope=0.2),
    case("ReLU", (3, 5, 3), None, max_value=1.0, negative_slope=0.2, threshold=0.3),
    case("Activation", (1, 3, 17), "activate", activation="tanh"),
    case("Activation", (None, 3), None, activation="softmax"),
    case("Activation", (2, 1), None, activation="linear"),
    case("Add", [(None, 17), (None, 17), (None, 17)], None),
    case("Add", [(2, 1, 3), (2, 5, 1), (2, 3)], None),
    case("Add", [(1, 1)], None),
    case("Concatenate", [(1, 1), (1, 3), (1, 17)], None),
    case("Concatenate", [(2, None, 3), (2, 1, 3)], None, axis=1),
    case("Split", (1, 17), None, dim=1).given(**OURS),
    case("Split", (None, 2, None), None, dim=3, axis=-1).given(**OURS),
    case("Embedding", (None,), "gather_rows", input_dim=5, output_dim=1).given(draw=indices),
    case("Embedding", (None, None), "gather_rows", input_dim=6, output_dim=3, mask_zero=True,
         embeddings_initializer="ones", embeddings_regularizer="l2",
         embeddings_constraint="non_neg").given(draw=indices),
    case("Embedding", (2, None), "gather_rows", input_dim=5, output_dim=9).given(draw=indices),
    case("Masking", (2, None, 3), None, mask_value=-1.0),
    case("DropMask", (None, 3), None).given(**OURS),
    case("Identity", [(None, 3), (2, 1)], None),
    case("ActivityRegularization", (None, 3), None, l1=0.1, l2=0.2),
    case("Lasso", (None, 3), None, l1_lambda=0.3).given(**OURS, takes_empty_batches=False),
    case("Ridge", (2, 3), None, l2_lambda=0.3).given(**OURS, takes_empty_batches=False),
    case("Dense", (2, 1, None, 3, 2), "dense", units=3),
    case("EinsumDense", (None, 2, 3, 2), "dense", equation="abcd,cdef->abef",
         output_shape=(2, 3, 2), bias_axes="fe", activation="tanh", **PENALTIES),
    case("EinsumDense", (2, 3, 4), None, equation="ab...,bc->ac...", output_shape=2, bias_axes="c"),
    case("EinsumDense", (2, 3, 4), None, equation="abc,dbc->adb", output_shape=(2, 3),
         bias_axes="d", kernel_constraint="non_neg"),
    case("EinsumDense", (2, None, 3), "dense", equation="...x,xy->...y", output_shape=2,
         activation="sigmoid"),
    case("Lambda", (None, 3), None, function=multiple, arguments={"times": 2}),
    case("SpectralNormalization", (None, 3), "dense", layer=inner("Dense", units=2),
         power_iterations=2).given(**REWRITES),
    case("LeakyReLU", (None, 3), "activate", negative_slope=0.1),
    case("PReLU", (2, None, 3), None, shared_axes=1, alpha_regularizer="l2"),
    case("PReLU", (None, 2, 3), None),
    case("ELU", (None, 3), None, alpha=0.5),
    case("Softmax", (2, None, 3), None, axis=(1, 2)),
    case("Softmax", (2, 3), None).given(keywords={"mask": np.array([[1, 0, 1]], bool)},
                                        **OURS),
    case("Tanh", (2, 3), "activate").given(**OURS),
    *[case(name, (2, 3), "activate" if name == "Swish" else None).given(**OURS)
      for name in ("Sigmoid", "Softsign", "Softplus", "Swish", "Mish")],
    case("SpatialDropout1D", (2, None, 3), None, rate=0.5, seed=1),
    case("SpatialDropout2D", (2, 3, 2, 2), None, rate=0.5, **FIRST),
    case("SpatialDropout3D", (None, 2, 1, 2, 3), None, rate=0.3),
    case("GaussianNoise", (None, 3), None, stddev=0.5, seed=1),
    case("GaussianDropout", (None, 3), None, rate=0.3),
    case("AlphaDropout", (2, None, 3), None, rate=0.3, noise_shape=(None, 1, 3)),
    case("Subtract", [(None, 2, 3), (None, 3)], None),
    *[case(name, [(2, 1, 3), (2, 2, 3), (2, 3)], None)
      for name in ("Average", "Multiply", "Maximum", "Minimum")],
    case("Dot", [(None, 3), (None, 3)], None, axes=-1, normalize=True),
    case("Dot", [(2, 3, 2, 1), (2, 4, 3)], None, axes=(1, 2)),
    case("InputLayer", (2, 3), None, shape=(3,)).given(**OURS),
]
# fmt: on
