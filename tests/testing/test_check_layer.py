"""Each check of the harness fails on a layer that is wrong in its way, and passes a right one."""

import threading

import numpy as np
import pytest

import dnn
from dnn import layers, ops, xumo
from dnn.core.seeds import new_seed
from dnn.runtime import kernels
from dnn.runtime.kernels import dispatch
from dnn.testing import CheckError, NondifferentiableError, check_layer, contract


class Scale(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.shared = {}

    def build(self, input_shape):
        self.gain = self.add_weight(input_shape[-1:], "ones", name="gain")

    def forward_node(self, x, gain):
        self.x, self.g = x, gain
        return x * gain

    def backward_node(self, dy):
        return dy * self.g, (dy * self.x).sum(0)


class ForgetsTheGain(Scale):
    """Right as long as the gain has its first value."""

    def backward_node(self, dy):
        return dy, (dy * self.x).sum(0)


class AveragesTheWeightGradient(Scale):
    def backward_node(self, dy):
        return dy * self.g, (dy * self.x).mean(0)


class WrongInTraining(Scale):
    def forward_node(self, x, gain, training=None):
        return super().forward_node(x, gain) * (1.001 if training else 1)


class WrongInFloat32Only(Scale):
    def forward_node(self, x, gain):
        return 1.1 * super().forward_node(x.astype("float32"), gain)


class CutsItsLoss(layers.Layer):
    def call(self, x):
        self.add_loss(ops.sum(x.detach() * x))
        return x


class WrongForItsSecondOutput(layers.Layer):
    def forward_node(self, x):
        return 2 * x, 3 * x

    def backward_node(self, first, second):
        return 2 * first + 2 * second


class WritesItsInput(Scale):
    def forward_node(self, x, gain):
        y = super().forward_node(x.copy(), gain)
        x[0, 1] = 0
        return y


class WritesItsWeight(Scale):
    def forward_node(self, x, gain):
        gain *= 1.5
        return super().forward_node(x, gain)


class WritesTheGradient(Scale):
    def backward_node(self, dy):
        dgain = (dy * self.x).sum(0)
        dy *= self.g
        return dy, dgain


class SavesInAContainer(Scale):
    def forward_node(self, x, gain):
        self.shared["x"] = x
        return super().forward_node(x, gain)

    def backward_node(self, dy):
        return dy * self.g, (dy * self.shared["x"]).sum(0)


class ReusesItsOutput(Scale):
    def forward_node(self, x, gain):
        y = self.shared.setdefault("y", x.copy())
        y[...] = super().forward_node(x, gain)
        return y


class SpendsWhatItSaved(Scale):
    def backward_node(self, dy):
        self.x = self.x * dy
        return dy * self.g, self.x.sum(0)


class MisreadsNeedsGrad(Scale):
    def backward_node(self, dy):
        return super().backward_node(dy) if self.needs_grad[0] else (None, None)


class FormsDisagree(Scale):
    forward_node = Scale.forward_node

    def call(self, x):
        return x * self.gain + 0.01


class OnlyCallAddsALoss(Scale):
    forward_node = Scale.forward_node

    def call(self, x):
        self.add_loss(ops.sum(x))
        return x * self.gain


class HasNoCurvature(layers.Layer):
    def call(self, x):
        return Square()(x)


class Square(dnn.LayerNode):
    def forward_node(self, x):
        self.x = x
        return x * x

    def backward_node(self, dy):
        return 2 * self.x * dy

    def call(self, x):
        return x.detach() * (2 * x - x.detach())


class AssumesItsLayout(Scale):
    def forward_node(self, x, gain):
        return super().forward_node(x.ravel("K").reshape(x.shape), gain)


class AssumesTheGradientsLayout(Scale):
    def backward_node(self, dy):
        return super().backward_node(dy.ravel("K").reshape(dy.shape))


class MisstatesItsShape(Scale):
    def compute_output_shape(self, input_shape):
        return input_shape[0], 1


class FixesTheBatch(Scale):
    def compute_output_shape(self, input_shape):
        return 3, input_shape[1]


class MisstatesItsType(layers.Layer):
    def call(self, x):
        return x > 0

    def compute_output_shape(self, input_shape):
        return input_shape


class SavesTooLittle(dnn.Layer):
    factor = 1 + 2**-20

    def call(self, x):
        return x * self.factor

    def saved_state(self):
        return {"factor": round(self.factor, 3)}

    def restore_state(self, state):
        self.factor = state["factor"]


class ForgetsAnArgument(layers.Layer):
    def __init__(self, factor=1):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return x * self.factor

    def get_config(self):
        return {}


class ScalesOnlyOnAGpu(layers.Layer):
    def call(self, x):
        return x * (1.01 if xumo.on_gpu(x.data) else 1)


class DrawsByDevice(layers.Layer):
    def call(self, x):
        return dnn.random.dropout(x, 0.5, seed=int(xumo.on_gpu(x.data)))


class CountsByDevice(layers.Layer):
    def build(self, input_shape):
        self.count = self.add_weight((), "zeros", trainable=False)

    def call(self, x):
        self.count.assign_add(float(xumo.on_gpu(x.data)))
        return x


WRONG_ON_A_GPU = [
    (ScalesOnlyOnAGpu(), "same_as_cpu", r"output 0.* on gpu:\d, but \S+ on the CPU"),
    (DrawsByDevice(), "same_as_cpu", "output 0"),
    (CountsByDevice(), "same_as_cpu", "weight 0 after the call"),
]
WRONG = [
    (ForgetsTheGain(), "gradients", r"input 0 at \[\d, \d\] is \S+ by backpropagation, but"),
    (AveragesTheWeightGradient(), "gradients", r"weight 0 \(\w+/gain\) at \[\d\]"),
    (WrongInTraining(), "gradients", "training=True"),
    (WrongInFloat32Only(), "gradients", "eps=0.01"),
    (CutsItsLoss(), "gradients", "input 0"),
    (WrongForItsSecondOutput(), "gradients", "input 0"),
    (WritesItsInput(), "arguments_unchanged", r"input 0 at \[0, 1\] is 0 after"),
    (WritesItsWeight(), "arguments_unchanged", "weight 0"),
    (WritesTheGradient(), "arguments_unchanged", "the gradient of output 0"),
    (SavesInAContainer(), "independent_calls", "the gradient for weight 0"),
    (ReusesItsOutput(), "independent_calls", "output 0"),
    (SpendsWhatItSaved(), "independent_calls", "the gradient for weight 0"),
    (MisreadsNeedsGrad(), "partial_gradients", "weight 0.* is 0 when it alone is needed"),
    (FormsDisagree(), "fast_path", "output 0.*on the fast path, but .* through `call`"),
    (OnlyCallAddsALoss(), "fast_path", "loss 0 exists through `call`, but not on the fast path"),
    (HasNoCurvature(), "second_derivatives", "input 0"),
    (AssumesItsLayout(), "memory_layout", "output 0.*transposed"),
    (AssumesTheGradientsLayout(), "memory_layout", "the gradient for input 0"),
    (MisstatesItsShape(), "symbolic_shapes", r"\(3, 4\), but float32 of shape \(None, 1\)"),
    (FixesTheBatch(), "symbolic_shapes", r"\(4, 4\), but float32 of shape \(3, 4\)"),
    (MisstatesItsType(), "symbolic_shapes", "bool.*but float32"),
    (ForgetsAnArgument(2), "config", "rebuilt from `get_config`"),
    (SavesTooLittle(), "round_trip", "after saving and loading"),
]


@pytest.mark.parametrize(
    ("layer", "check", "detail"),
    [pytest.param(*row, id=row[0].name) for row in WRONG]
    + [pytest.param(*row, id=row[0].name, marks=pytest.mark.gpu_only) for row in WRONG_ON_A_GPU],
)
def test_a_wrong_layer_fails_its_check(layer, check, detail):
    with pytest.raises(
        CheckError, match=rf"(?s){layer.label} failed the check '{check}'.*{detail}"
    ):
        check_layer(layer, (None, 4))


def test_every_check_has_a_wrong_layer():
    covered = {row[1] for row in WRONG + WRONG_ON_A_GPU}
    assert covered == {check.__name__ for check in contract._CHECKS}


@pytest.mark.gpu_only
def test_a_model_on_the_cpu_is_checked_on_the_current_device_and_stays():
    model = dnn.Sequential([dnn.Input((4,)), layers.Dense(3), ScalesOnlyOnAGpu()]).to_cpu()
    with pytest.raises(CheckError, match="same_as_cpu"):
        check_layer(model, input_data=np.ones((2, 4)), skip="config")
    assert not any(xumo.on_gpu(weight.data) for weight in model.weights)


OTHER_THAN_FAST_PATH = [c.__name__ for c in contract._CHECKS if c is not contract.fast_path]


@pytest.mark.cpu_only
@pytest.mark.parametrize("path", kernels.instruction_sets())
def test_a_fault_in_one_instruction_set_is_found(path, monkeypatch):
    run = dispatch.cpu.run_program

    def faulty(*arguments):
        return [y + y.dtype.type(kernels.selected() == path) for y in run(*arguments)]

    monkeypatch.setattr(dispatch.cpu, "run_program", faulty)
    with pytest.raises(CheckError, match=f"(?s)'fast_path'.*kernels='{path}'"):
        check_layer(layers.ReLU(), (2, 3), skip=OTHER_THAN_FAST_PATH)


def test_a_fault_that_shows_only_without_gradients_is_found():
    class Thrifty(Scale):
        def call(self, x):
            return x * self.gain

        def forward_node(self, x, gain):
            return super().forward_node(x, gain) + (not any(self.needs_grad))

    with pytest.raises(CheckError, match=r"(?s)'fast_path'.*passes='forward only'"):
        check_layer(Thrifty(), (2, 3), skip=OTHER_THAN_FAST_PATH)


def test_a_failure_gives_the_case_and_repeats_with_its_seed():
    def message(seed):
        with pytest.raises(AssertionError) as caught:
            check_layer(FormsDisagree(name="mine"), (2, 4), seed=seed, atol=1e-3)
        return str(caught.value)

    for part in ("FormsDisagree(name='mine')", "(2, 4)", "atol=0.001, rtol=0.0001", "seed=5"):
        assert part in message(5)
    assert message(5) == message(5)
    assert message(5).splitlines()[0] != message(6).splitlines()[0]


def test_an_error_inside_a_check_keeps_its_cause():
    class Broken(Scale):
        def backward_node(self, dy):
            return 1 / 0

    with pytest.raises(CheckError, match=r"(?s)ZeroDivisionError.*seed=0") as caught:
        check_layer(Broken(), (2, 3))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


class OnlyFloat32(Scale):
    def forward_node(self, x, gain):
        assert x.dtype == "float32"
        return super().forward_node(x, gain)


class RoundsToFloat32(Scale):
    def forward_node(self, x, gain):
        return super().forward_node(x.astype("float32"), gain)


class Noisy(layers.Layer):
    def call(self, x):
        return dnn.random.dropout(ops.tanh(x), 0.5)


class TwoWay(layers.Layer):
    def call(self, inputs, shift=0.0):
        product = inputs["a"] * inputs["b"][:, None] + shift
        return {"product": product, "best": ops.argmax(product, -1), "nothing": None}


class Lookup(layers.Layer):
    def build(self, input_shape):
        self.table = self.add_weight((5, 3))

    def call(self, indices):
        return self.table[indices]


def functional():
    x = dnn.Input((3,))
    return dnn.Model(x, layers.Add()([x, layers.Dense(3, "tanh")(x)]))


def stack():
    return dnn.Sequential([layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.3)])


@pytest.mark.parametrize("make", [Scale, OnlyFloat32, RoundsToFloat32, Noisy])
@pytest.mark.parametrize("seed", range(3))
def test_a_right_layer_passes(make, seed):
    check_layer(make(), (None, 3), seed=seed)


@pytest.mark.parametrize("make", [functional, stack])
def test_a_model_is_a_layer(make):
    check_layer(make(), (None, 3), skip="config")


def test_structures_keywords_and_integers():
    check_layer(TwoWay(), {"b": (None, 3), "a": (None, 2, 3)}, call_kwargs={"shift": 1.0})
    check_layer(Lookup(), (None, None), input_data=[[0, 4, 4], [1, 2, 3]])


def test_a_point_on_a_kink_is_replaced_or_reported():
    check_layer(layers.ReLU(threshold=1.0, negative_slope=0.0), input_data=[[1.0, 2.0]])
    with pytest.raises(NondifferentiableError, match="input_data"):
        check_layer(layers.ReLU(), input_data=np.zeros((2, 2)))


def test_checks_and_modes_can_be_left_out():
    check_layer(WrongInTraining(), (2, 3), training=False)
    check_layer(ForgetsAnArgument(2), (2, 3), skip=["config", "round_trip"])


def test_the_layer_and_the_process_are_left_as_they_were():
    unbuilt, model = Scale(), stack()
    model(np.ones((2, 3)))
    norm = model.layers[1]
    weights, versions, attributes = (
        model.get_weights(),
        [w.version for w in model.weights],
        {**vars(norm)},
    )
    dnn.utils.set_random_seed(1)
    expected, path = new_seed(), kernels.selected()
    dnn.utils.set_random_seed(1)
    check_layer(unbuilt, (2, 3))
    check_layer(norm, (4, 3))
    check_layer(model.layers[2], (4, 3))
    assert (new_seed(), kernels.selected()) == (expected, path)
    assert (unbuilt.built, model.layers[2].seed_generator.counter) == (False, 0)
    assert [w.version for w in model.weights] == versions
    assert vars(norm).keys() == attributes.keys()
    assert all(value is attributes[name] for name, value in vars(norm).items())
    np.testing.assert_equal(model.get_weights(), weights)


def test_it_works_under_no_grad():
    with dnn.no_grad():
        check_layer(Scale(), (2, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": Scale, "input_shape": (2, 3)}, "an instance of Layer"),
        ({}, "`input_shape` or `input_data`"),
        ({"input_shape": 3}, "a shape such as"),
        ({"input_shape": (2, 3), "skip": ["gradient"]}, "`skip` must be one of.*'gradient'"),
        ({"input_shape": (2, 3), "input_data": np.ones((2, 4))}, r"\(2, 3\).*\(2, 4\)"),
        ({"input_shape": (2, 3), "call_kwargs": {"training": True}}, "`training` itself"),
    ],
)
def test_misuse_raises(arguments, message):
    with pytest.raises(dnn.DNNError, match=message):
        check_layer(**{"layer": Scale(), **arguments})


def test_a_layer_that_cannot_be_copied_says_so():
    layer = Scale()
    layer.lock = threading.Lock()
    with pytest.raises(TypeError, match="Scale 'scale' cannot be copied"):
        check_layer(layer, (2, 3))
