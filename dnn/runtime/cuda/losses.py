"""The cross-entropies."""

import numpy as np

from dnn.runtime.cuda.launch import Card
from dnn.runtime.cuda.operands import expect_rank, expect_shape, read
from dnn.runtime.cuda.program import BLOCK
from dnn.xumo import Array

_CLASSES_PER_THREAD = 4


def softmax_cross_entropy(logits: Array, targets: Array) -> tuple[Array, Array]:
    with Card("softmax_cross_entropy", logits) as card:
        logits = read(card, "logits", logits)
        expect_rank(card, "logits", logits.shape, 2)
        rows, classes = logits.shape
        if isinstance(targets, card.cupy.ndarray) and targets.dtype in (np.int32, np.int64):
            expect_shape(card, "targets", targets, (rows,))
            truth = card.cupy.ascontiguousarray(targets, np.int64), None
        else:
            truth = None, read(card, "targets", targets, logits.shape)
        losses, slopes = card.empty((rows,)), card.empty(logits.shape)
        if not classes:
            losses.fill(0 if truth[0] is None else np.nan)
            return losses, slopes
        width = min(1 << ((classes - 1) // _CLASSES_PER_THREAD).bit_length(), BLOCK)
        arguments = (logits, *truth, losses, slopes, rows, classes, width)
        card.launch("softmax_cross_entropy", rows * width, *arguments)
        return losses, slopes


def sigmoid_cross_entropy(logits: Array, targets: Array) -> tuple[Array, Array]:
    with Card("sigmoid_cross_entropy", logits) as card:
        inputs = read(card, "logits", logits), read(card, "targets", targets, logits.shape)
        losses, slopes = card.empty(logits.shape), card.empty(logits.shape)
        card.launch("sigmoid_cross_entropy", losses.size, *inputs, losses, slopes, losses.size)
        return losses, slopes
