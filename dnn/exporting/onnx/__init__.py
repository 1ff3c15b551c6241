"""Export to ONNX. A model's inference is recorded as for a plan, and each step is translated."""

import copy
import os
from typing import Any

from dnn import xumo
from dnn.core import arguments, extras, files, tree
from dnn.core.errors import DNNValueError
from dnn.exporting.onnx import signature
from dnn.exporting.onnx.exporter import Exporter, UnfitSizesError
from dnn.exporting.onnx.values import Refusal
from dnn.exporting.onnx.writing import Writer
from dnn.graph import Tensor
from dnn.layers.base.placement import device_of

_OPSETS = (18, 19, 20, 21, 22)


def export(
    model: Any,
    filepath: Any,
    verbose: Any,
    input_signature: Any,
    opset_version: int | None = None,
    **unknown: Any,
) -> None:
    arguments.reject_unknown("export", unknown, ("opset_version",))
    opset = 20 if opset_version is None else opset_version
    opset = arguments.choice("export", "opset_version", opset, _OPSETS)
    if files.is_path(filepath) and os.fsdecode(filepath).endswith((".h5", ".keras")):
        raise arguments.invalid("export", "filepath", "that of an ONNX file. Use `save`", filepath)
    onnx = extras.require("onnx", "onnx", "Model.export")
    if not model.built:
        raise DNNValueError(f"{model.label} has no weights to export yet. Call it on a batch.")
    if device_of(model).is_gpu:
        model = copy.deepcopy(model).to_cpu()
    with xumo.Device("cpu"):
        contents = _recorded(onnx, model, signature.input_specs(model, input_signature), opset)
    data = contents.SerializeToString()
    onnx.checker.check_model(data, full_check=True)
    files.replace(filepath, data)
    if verbose is None or verbose:
        print(f"Exported {model.label} to {files.name_of(filepath)}.")


def _recorded(onnx: Any, model: Any, specs: Any, opset: int) -> Any:
    graph = model._find_graph()
    known = [x.name for x in graph.inputs] if graph else None
    names = signature.names_of(specs, model._inputs.names if model._inputs else known, "input")
    inputs, outputs, axis_names = _traced(model, specs, names, opset)
    labels = signature.names_of(outputs, model.output_names if graph else None, "output")
    ends = _named(names, inputs), _named(labels, outputs)
    try:
        return Writer(onnx, axis_names).model(model.name, *ends, opset)
    except Refusal as refusal:
        raise _cannot_export(model, {model: str(refusal)}) from None


def _named(names: list[str], tensors: Any) -> list[tuple[str, Any]]:
    pairs = zip(names, tree.flatten(tensors), strict=True)
    return [(name, x._data) for name, x in pairs if x is not None]


def _traced(model: Any, specs: Any, names: list[str], opset: int) -> Any:
    """Return the inputs, the outputs and the names of the open axes of the first good trial."""
    errors = []
    for inputs, axis_names in signature.trials(specs, names):
        exporter = Exporter(opset)
        try:
            outputs = exporter.run(model, inputs)
        except (UnfitSizesError, ValueError) as error:
            errors.append(
                (exporter.faults, error.__cause__ if isinstance(error, UnfitSizesError) else error)
            )
            continue
        except Refusal as refusal:
            raise _cannot_export(model, exporter.faults | {model: str(refusal)}) from None
        faults = exporter.faults or _faults_at_the_ends(model, inputs, outputs)
        if faults:
            raise _cannot_export(model, faults)
        return inputs, outputs, axis_names
    faults, cause = errors[0]
    reason = (
        "does not run on zeros at the sizes that were tried for the axes that are None. If it "
        f"needs certain sizes or types, give them in `input_signature`. The error: {cause}"
    )
    raise _cannot_export(model, faults | {model: reason.rstrip(".")}) from cause


def _faults_at_the_ends(model: Any, inputs: Any, outputs: Any) -> dict[Any, str]:
    ends = [x for x in tree.flatten((inputs, outputs)) if x is not None]
    if not all(isinstance(x, Tensor) and not x.dtype.hasobject for x in ends):
        return {model: "takes or returns something other than tensors of numbers"}
    return {}


def _cannot_export(model: Any, faults: dict[Any, str]) -> DNNValueError:
    lines = "".join(f"\n- {layer.label} {reason}." for layer, reason in faults.items())
    return DNNValueError(f"{model.label} cannot be exported to ONNX:{lines}")
