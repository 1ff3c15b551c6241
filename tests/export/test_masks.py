"""An exported model follows masks through ops and windows as dnn does."""

import pytest

import dnn
from dnn import layers
from tests.export.runtime import Exported
from tests.layers.test_padding import BODIES, DEPTH, HEADS, WINDOWS, model_of, padded

pytestmark = pytest.mark.cpu_only


def check(model):
    exported = Exported(model)
    for tokens in (padded(9), padded(10, front=True)):
        exported.check(tokens.astype("int32"))


@pytest.mark.parametrize("name", BODIES)
def test_ops(name):
    body, *makers = BODIES[name]
    check(model_of(body, [make() for make in makers], style="functional"))


@pytest.mark.parametrize("name", HEADS)
def test_sums(name):
    check(model_of(lambda x: x, head=layers.Lambda(HEADS[name]), style="functional"))


@pytest.mark.parametrize("name", WINDOWS)
def test_windows(name):
    stack = [layers.Embedding(9, DEPTH, mask_zero=True), *WINDOWS[name]()]
    check(dnn.Sequential([dnn.Input((None,), dtype="int32"), *stack, layers.GlobalMaxPooling1D()]))
