"""Export a model, and hold what ONNX Runtime makes of the file against the model."""

import io

import numpy as np
import onnx
import onnxruntime

import dnn
from dnn.core import tree


class Exported:
    def __init__(self, model, **options):
        file = io.BytesIO()
        model.export(file, verbose=False, **options)
        onnx.checker.check_model(file.getvalue(), full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self.model, self.graph = model, onnx.load_from_string(file.getvalue()).graph
        self.session = onnxruntime.InferenceSession(
            file.getvalue(), settings, providers=["CPUExecutionProvider"]
        )
        self.operators = [node.op_type for node in self.graph.node]
        self.inputs = {x.name: x.shape for x in self.session.get_inputs()}
        self.outputs = {y.name: y.shape for y in self.session.get_outputs()}

    def run(self, inputs):
        return self.session.run(None, dict(zip(self.inputs, tree.flatten(inputs), strict=True)))

    def check(self, inputs):
        expected = tree.flatten(self.model(inputs, training=False))
        for got, wanted in zip(self.run(inputs), map(dnn.Tensor.numpy, expected), strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            scale = max(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 0.1)
            np.testing.assert_allclose(
                got, wanted, rtol=0, atol=2e-5 * scale * (got.dtype.kind == "f")
            )


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def perturbed(model):
    """Move the weights off their first values, of which zeros and ones would hide mistakes."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if weight.dtype.kind == "f":
            weight.assign(
                weight.numpy() + rng.uniform(0.02, 0.2, weight.shape) / max(weight.size**0.5 / 8, 1)
            )
    return model


def functional(function, *shapes, dtype="float32"):
    inputs = [dnn.Input(shape, dtype=dtype) for shape in shapes]
    return perturbed(dnn.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs)))
