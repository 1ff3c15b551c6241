import numpy as np
import pytest

import dnn
from dnn import layers, ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Root(layers.Layer):
    def call(self, x):
        return ops.sqrt(x)


def model_with_a_root(bias):
    dense = layers.Dense(
        1, kernel_initializer="zeros", bias_initializer=dnn.initializers.Constant(bias)
    )
    model = dnn.Sequential([dnn.Input((1,)), dense, Root(name="root"), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def test_the_forward_node_is_named():
    message = r"forward pass of ops\.sqrt in Root 'root' gave NaN"
    with dnn.debug_nans(), pytest.raises(dnn.NonFiniteError, match=message):
        model_with_a_root(-1).fit([[1.0]], [[1.0]], verbose=0)


def test_the_backward_node_is_named():
    message = r"backward pass of ops\.sqrt in Root 'root' gave infinity"
    with dnn.debug_nans(), pytest.raises(dnn.NonFiniteError, match=message):
        model_with_a_root(0).fit([[1.0]], [[1.0]], verbose=0)


@pytest.mark.usefixtures("both_paths")
def test_a_layer_that_a_plan_would_fuse_is_named():
    huge = dnn.initializers.Constant(1e30)
    stack = [layers.Dense(1, kernel_initializer=huge, name=name) for name in "abc"]
    model = dnn.Sequential([dnn.Input((1,)), *stack])
    with dnn.debug_nans(), pytest.raises(dnn.NonFiniteError, match="Dense 'b' gave infinity"):
        model.predict(np.ones((1, 1)))
    assert model.predict1([1.0]) == np.inf


def test_nan_in_the_data_is_told_apart():
    with dnn.debug_nans(), pytest.raises(dnn.NonFiniteError, match="which it was given"):
        ops.exp([np.nan])


@pytest.mark.usefixtures("both_paths")
def test_deliberate_infinities_pass():
    x = dnn.Tensor(np.ones((1, 3, 3, 1), np.float32), requires_grad=True)
    with dnn.debug_nans():
        pooled = ops.reshape(layers.MaxPooling2D(padding="same")(x), -1)
        weights = ops.softmax(ops.where([True, True, False, False], pooled, -np.inf))
        weights[0].backward()
    np.testing.assert_array_equal(weights, [0.5, 0.5, 0, 0])


def test_an_op_without_a_gradient_and_a_sum_of_gradients_are_named():
    h = ops.exp(dnn.Tensor(0.0, requires_grad=True))
    with dnn.debug_nans():
        with pytest.raises(dnn.NonFiniteError, match="floor_divide gave infinity"):
            ops.floor_divide(h, 0.0)
        with pytest.raises(dnn.NonFiniteError, match=r"sum of the gradients for ops\.exp"):
            (h + h).backward(3e38)


@pytest.mark.parametrize("bias", [-1, 0], ids=["forward", "backward"])
def test_the_line_of_the_forward_op_is_named(bias):
    with dnn.debug_nans(), pytest.raises(dnn.NonFiniteError) as caught:
        model_with_a_root(bias).fit([[1.0]], [[1.0]], verbose=0)
    assert f"called from {__file__}:{Root.call.__code__.co_firstlineno + 1}." in str(caught.value)
    made = model_with_a_root.__code__.co_firstlineno + 4
    assert f"layer was made at {__file__}:{made}." in str(caught.value)
