"""The numbers that the everyday workloads' data and their two definitions share."""

import math

import numpy as np

# gpt and llama
CONTEXT = 128
BLOCKS = 3
WIDTH = 192
HEADS = 6
HEAD_WIDTH = WIDTH // HEADS
NORM_EPSILON = 1e-5
GPT_VOCABULARY = 8000
GELU_UNITS = 768
LLAMA_VOCABULARY = 2000
SWIGLU_UNITS = 512

# vae
LATENTS = 8
# unet
PIXEL_CLASSES = 3
# mobilenet: the filters and the stride of each block
INVERTED_RESIDUALS = ((16, 1), (24, 2), (24, 1), (40, 2), (40, 1), (80, 2), (80, 1), (96, 1))
EXPANSION = 4
# recommender: the number of users, and of items
CATALOGUE = 100_000
# textbook
L2 = 1e-4
# pinn
VISCOSITY = 0.01 / math.pi
# augmented: the largest share of a full turn, and of the image's size
ROTATION = 0.1
ZOOM = 0.2


def rotary_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return the cosine and the sine of llama's angle, for each position and pair of features."""
    frequencies = 10_000.0 ** (-np.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
    angles = np.outer(np.arange(CONTEXT), frequencies).astype(np.float32)
    return np.cos(angles), np.sin(angles)
