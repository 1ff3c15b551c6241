"""The weights that a `custom_gradient` closes over."""

import numpy as np
import pytest

import dnn
from dnn import layers, ops

pytestmark = pytest.mark.usefixtures("both_paths")

RULES = {
    "op": lambda dy, w: dy * w,
    "numpy": lambda dy, w: dy * w.numpy(),
    "float": lambda dy, w: dy * float(w),
    "detached": lambda dy, w: dy * w.detach(),
    "before a read": lambda dy, w: (dy * w).numpy(),
}


def scaling(weight, rule=RULES["op"]):
    return ops.custom_gradient(lambda x: (x, lambda dy: rule(dy, weight)))


def leaf():
    return dnn.Tensor(1.0, requires_grad=True)


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
@pytest.mark.parametrize("in_a_step", [False, True])
def test_a_weight_that_grad_reads_must_be_as_it_was(rule, in_a_step):
    x, scale = leaf(), dnn.Variable(2.0, trainable=False, name="scale")
    other = dnn.Variable(0.0)

    def run():
        scale.assign(scale + 1)
        y = scaling(scale, rule)(x) * 1
        other.assign_add(y)
        assert dnn.grad(y, x)[0].item() == 3
        scale.assign_add(y)
        with pytest.raises(dnn.GraphError, match="'scale' has changed"):
            dnn.grad(y, x)

    if in_a_step:
        with dnn.core.journal.Transaction():
            run()
    else:
        run()


def test_grad_may_use_a_copy_from_the_forward_pass():
    x, scale = leaf(), dnn.Variable(2.0, trainable=False)

    @ops.custom_gradient
    def function(x):
        then = scale.detach()
        scale.assign_add(1)
        return x, lambda dy: dy * then

    assert dnn.grad(function(function(x)), x)[0].item() == 2 * 3


def test_grad_may_keep_a_statistic():
    x, total = leaf(), dnn.Variable(0.0, trainable=False)

    def rule(dy, weight):
        weight.assign(weight + dy)
        return dy

    counting = scaling(total, rule)
    assert dnn.grad(counting(counting(x)), x)[0].item() == 1
    assert total.item() == 2


USES = {
    "product": lambda x, w: x * w,
    "sign": lambda x, w: x * ops.sign(w),
    "round": lambda x, w: ops.round(x * w),
    "threshold": lambda x, w: ops.where(x > w, x, 0),
    "integers": lambda x, w: ops.cast(ops.cast(x * w, "int32"), "float32"),
    "numpy": lambda x, w: x.numpy() * w.numpy(),
    "data": lambda x, w: x * w.data,
    "before a read": lambda x, w: ops.floor(x * w).numpy(),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_weight_is_not_left_without_its_gradient(use):
    x, w = leaf(), dnn.Variable(2.0)
    y = ops.custom_gradient(lambda x: (use(x, w), lambda dy: dy))(x)
    assert dnn.grad(y, x)[0].item() == 1
    with pytest.raises(dnn.GraphError, match="not one of its positional arguments"):
        dnn.grad(y, [x, w])


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_weight_may_be_an_argument_or_be_stopped(use):
    x, w = leaf(), dnn.Variable(2.0)
    y = ops.custom_gradient(lambda x, w: (use(x, w), lambda dy: (dy, 2 * dy)))(x, w)
    assert dnn.grad(y, w)[0].item() == 2
    stopped = ops.custom_gradient(lambda x: (use(x, ops.stop_gradient(w * 1)), lambda dy: dy))
    assert dnn.grad(stopped(x), [x, w])[1] is None


def test_gradient_reversal_on_a_schedule_trains():
    strength = dnn.Variable(0.0, trainable=False)
    body = [layers.Dense(2), layers.BatchNormalization(), layers.Activation(scaling(strength))]
    model = dnn.Sequential([dnn.Input((2,)), *body, layers.Dense(1)])
    model.compile("sgd", "mse")
    hook = dnn.callbacks.LambdaCallback(on_train_batch_end=lambda *_: strength.assign_sub(0.25))
    model.fit(np.eye(2)[[0, 1] * 4], np.ones(8), batch_size=2, verbose=0, callbacks=[hook])
    assert strength.item() == -1


def test_using_the_gradient_of_a_constant_names_requires_grad():
    x = ops.ones((3, 2))
    (slope,) = dnn.grad(layers.Dense(1)(x), x)
    with pytest.raises(dnn.DNNError, match="requires_grad=True"):
        ops.norm(slope, axis=1)
