"""Whole models: their inputs and outputs, the operators that they get, and refusals."""

import os
from collections import Counter

import numpy as np
import pytest

import dnn
from benchmarks import keras_models, workloads
from dnn import layers, ops
from tests.export.runtime import Exported, functional, normal, perturbed
from tests.export.test_operations import Leaky

cpu_only = pytest.mark.cpu_only


@cpu_only
@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("tabular", {"MatMul": 3, "Relu": 2, "Reshape": 0}),
        ("cnn", {"Conv": 2, "BatchNormalization": 3, "MaxPool": 1, "Transpose": 2, "Shape": 0}),
        ("lstm", {"LSTM": 2, "Scan": 0}),
        ("resnet", {"Conv": 9, "BatchNormalization": 9, "GlobalAveragePool": 1, "Transpose": 2}),
        ("transformer", {"LayerNormalization": 4, "Gelu": 2, "Softmax": 2}),
    ],
)
def test_the_benchmark_models_get_native_operators(name, operators):
    workload = workloads.WORKLOADS[name]
    exported = Exported(perturbed(keras_models.build(dnn, workload)))
    counts = Counter(exported.operators)
    assert {kind: counts[kind] for kind in operators} == operators
    x = normal(2, *workload.input_shape)
    exported.check((abs(x) * 9).astype("int32") if workload.tokens else x)


@cpu_only
def test_inputs_and_outputs_keep_their_names_and_open_axes():
    text, extra = dnn.Input((None, 3), name="text"), dnn.Input((None, 1), name="extra")
    memory = dnn.Input((None, 4), name="memory")
    read = layers.Attention(name="read")([layers.Concatenate()([text, extra]), memory])
    exported = Exported(dnn.Model([text, extra, memory], [read, memory]))
    assert exported.inputs == {
        "text": ["batch", "text_axis_1", 3],
        "extra": ["batch", "text_axis_1", 1],
        "memory": ["batch", "memory_axis_1", 4],
    }
    assert list(exported.outputs) == ["read", "memory_1"]
    exported.check([normal(2, 3, 3), normal(2, 3, 1), normal(2, 5, 4)])


class Recommender(dnn.Model):
    def __init__(self):
        super().__init__()
        self.users, self.dense = layers.Embedding(5, 2), layers.Dense(2)
        self.log = []

    def call(self, inputs, training=False):
        self.seen = self.users(inputs["user"]) * self.dense(inputs["item"])
        self.log.append(self.seen)
        return {"score": ops.sum(self.seen, -1) + training, "best": ops.argmax(self.seen, -1)}


@cpu_only
def test_a_subclass_takes_its_signature_or_the_shapes_of_its_first_call():
    model, batch = Recommender(), {"user": np.array([4, 0, 1]), "item": normal(3, 6)}
    with pytest.raises(ValueError, match="Call it on a batch"):
        Exported(model)
    model(batch)
    seen = model.seen
    exported = Exported(model, input_signature=[batch | {"item": dnn.InputSpec(shape=(None, 6))}])
    assert model.seen is seen
    assert len(model.log) == 1
    assert exported.inputs == {"item": ["batch", 6], "user": ["batch"]}
    assert list(exported.outputs) == ["best", "score"]
    exported.check(batch)
    Exported(model).check({"user": np.array([3], "float32"), "item": normal(1, 6)})


@cpu_only
def test_a_u_net_takes_any_size_that_halves():
    def u_net(x):
        down = layers.Conv2D(2, 3, padding="same")(layers.MaxPooling2D()(x))
        return layers.Concatenate()([x, layers.Conv2DTranspose(1, 2, 2)(down)])

    Exported(functional(u_net, (None, None, 1))).check(normal(1, 6, 10, 1))


@cpu_only
def test_a_slice_that_caps_an_open_axis_leaves_it_open():
    flatten = layers.Lambda(lambda x: ops.reshape(x[:, :20], (ops.shape(x)[0], -1)))
    exported = Exported(functional(flatten, (None, 3)))
    for length in (10, 40):
        exported.check(normal(2, length, 3))


@cpu_only
@pytest.mark.parametrize("opset", [18, 22])
def test_other_opsets_and_a_path(opset, tmp_path, capsys):
    model = dnn.Sequential([layers.Dense(3, "gelu"), layers.LayerNormalization()])
    model(normal(2, 4))
    Exported(model, opset_version=opset).check(normal(5, 4))
    model.export(tmp_path / "m.onnx", opset_version=opset)
    assert os.listdir(tmp_path) == ["m.onnx"]
    assert "m.onnx" in capsys.readouterr().out


class Mixed(layers.Layer):
    """Calls built-in layers that compare open sizes in order to check their inputs."""

    def __init__(self):
        super().__init__()
        self.add, self.attend = layers.Add(), layers.MultiHeadAttention(2, 2)

    def call(self, inputs):
        x, memory = inputs
        self.add_loss(dnn.losses.MeanSquaredError()(x, 2 * x))
        return self.add([self.attend(x, memory), x[:, :1]])


class Doubled(layers.LSTM):
    def call(self, sequences, mask=None):
        return 2 * super().call(sequences, mask=mask)


class Gain(layers.Layer):
    supports_masking = True

    def call(self, x):
        return 2 * x


@cpu_only
def test_built_in_layers_may_compare_sizes_inside_and_around_users_layers():
    def mixed(tokens, memory):
        x = Gain()(layers.Embedding(9, 3, mask_zero=True)(tokens))
        x = layers.TimeDistributed(dnn.Sequential([Gain(), layers.Dense(3)]))(x)
        x = layers.Bidirectional(layers.RNN(Leaky(), return_sequences=True))(x)
        return Doubled(2)(x), Mixed()([memory, layers.Identity()(memory)[:, 1:]])

    tokens, memory = dnn.Input((None,), dtype="int32"), dnn.Input((None, 3))
    exported = Exported(perturbed(dnn.Model([tokens, memory], mixed(tokens, memory))))
    exported.check([np.array([[1, 2, 0], [0, 3, 4]], "int32"), normal(2, 4, 3)])


class Saliency(dnn.Model):
    def __init__(self):
        super().__init__()
        stack = [layers.Dense(4, "tanh"), layers.LayerNormalization(), layers.Dense(2, "softmax")]
        self.inner = dnn.Sequential(stack)

    @dnn.enable_grad()
    def call(self, x):
        x = dnn.Tensor(x, requires_grad=True)
        return dnn.grad(ops.sum(self.inner(x)[..., 0]), [x])[0]


@cpu_only
def test_a_gradient_through_layers_is_exported():
    model = Saliency()
    model(normal(2, 4, 3))
    signature = [dnn.InputSpec(shape=(None, None, 3))]
    Exported(perturbed(model), input_signature=signature).check(normal(3, 5, 3))


@cpu_only
def test_an_export_leaves_training_as_it_would_have_been():
    def trained(export):
        dnn.utils.set_random_seed(0)
        stack = [layers.Conv1D(2, 2), layers.BatchNormalization(), layers.Dropout(0.5)]
        model = dnn.Sequential([dnn.Input((None, 3)), *stack, layers.LSTM(2)])
        model.compile("adam", "mse")
        for _ in range(3):
            model.train_on_batch(normal(2, 5, 3), normal(2, 2))
            if export:
                Exported(model)
        return model.get_weights()

    np.testing.assert_equal(trained(True), trained(False))


def signed_by_length(x):
    return -x if x.shape[1] == 77 else x


class OwnDispatch(layers.Layer):
    def __call__(self, x):
        return super().__call__(signed_by_length(x))

    def call(self, x):
        return x


@cpu_only
@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Dense(2, activation=signed_by_length),
        lambda: layers.Lambda(lambda x: ops.fori_loop(0, 1, lambda _, y: signed_by_length(y), x)),
        lambda: layers.Lambda(ops.custom_gradient(lambda x: (signed_by_length(x), abs))),
        OwnDispatch,
    ],
    ids=["activation", "loop body", "custom gradient", "__call__"],
)
def test_a_branch_on_a_size_is_refused_wherever_a_user_has_put_it(make):
    with pytest.raises(ValueError, match="branches on the size"):
        Exported(functional(make(), (None, 3)))


class OnlyPair(layers.Layer):
    def forward_node(self, x):
        return x * 2

    def backward_node(self, dy):
        return dy * 2


class Counting(layers.Layer):
    def build(self, input_shape):
        self.calls = self.add_weight((), "zeros", trainable=False)

    def call(self, x):
        return x * self.calls.assign_add(1)


FAULTS = {
    "branch": (lambda x: x if ops.sum(x) > 0 else -x, "branches on its value"),
    "cond": (lambda x: ops.cond(ops.sum(x) > 0, lambda: x, lambda: -x), "branches on its value"),
    "numpy": (lambda x: np.sin(x.detach().numpy()), "converts a tensor to NumPy"),
    "long": (lambda x: x if x.shape[1] < 5000 else -x, "branches on the size"),
    "single": (lambda x: -x if x.shape[0] == 1 else x, "branches on the size"),
    "loop": (lambda x: ops.stack([row for row in x]), "loops over"),  # noqa: C416
    "table": (lambda x: x * {9: 2}.get(x.shape[1], 1), "looks something up"),
    "count": (lambda x: x / float(x.shape[1]), "needs a Python number"),
    "select": (lambda x: x + ops.sum(x[x > 0]), "selects with a mask"),
    "noise": (lambda x: x + dnn.random.normal((3,)), "draws random numbers"),
    "dropout": (lambda x: layers.Dropout(0.5)(x, training=True), "draws random numbers"),
    "lacking": (lambda x: ops.cumprod(x, 1), "uses `ops.cumprod`"),
}


@cpu_only
def test_one_error_names_every_fault_and_the_old_file_stays(tmp_path):
    stack = [layers.Lambda(function, name=name) for name, (function, _) in FAULTS.items()]
    inner = dnn.Sequential([OnlyPair(name="pair"), layers.Dense(2), Counting(name="counting")])
    model = dnn.Sequential([dnn.Input((None, 3)), *stack, inner])
    (tmp_path / "m.onnx").write_bytes(b"old")
    with pytest.raises(ValueError, match="cannot be exported") as caught:
        model.export(tmp_path / "m.onnx")
    expected = {name: reason for name, (_, reason) in FAULTS.items()}
    expected |= {"pair": "no `call`", "counting": "changes a weight"}
    lines = str(caught.value).splitlines()[1:]
    for line, (name, reason) in zip(lines, expected.items(), strict=True):
        assert f"'{name}'" in line
        assert reason in line
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("m.onnx", b"old")]
    assert float(inner.layers[-1].calls) == 0


@cpu_only
def test_a_size_that_cannot_stay_open_can_be_fixed():
    model = functional(layers.CenterCrop(3, 3), (None, None, 1))
    with pytest.raises(ValueError, match="CenterCrop .* `input_signature`"):  # noqa: RUF043
        Exported(model)
    exported = Exported(model, input_signature=[dnn.InputSpec(shape=(None, 5, 6, 1))])
    exported.check(normal(2, 5, 6, 1))


@cpu_only
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "tf_saved_model"}, "`format` must be one of 'onnx'"),
        ({"opset_version": 11}, "`opset_version`"),
        ({"is_static": True}, "is_static"),
        ({"input_signature": [(None, 2)]}, "`input_signature`"),
        ({"input_signature": [dnn.InputSpec(shape=(None, 3))]}, r"expects shape \(None, 2\)"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(dnn.DNNError, match=message):
        Exported(functional(layers.Dense(1), (2,)), **options)


@pytest.mark.gpu_only
def test_a_model_on_a_gpu_is_exported_and_stays_there():
    stack = [layers.Conv1D(2, 2), layers.BatchNormalization(), layers.LSTM(2), layers.Dense(2)]
    model = perturbed(dnn.Sequential([dnn.Input((None, 3)), *stack]))
    Exported(model).check(normal(2, 5, 3))
    assert all(dnn.xumo.on_gpu(weight.data) for weight in model.weights)
