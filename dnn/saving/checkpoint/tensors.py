"""How tensors, weights and shapes are written in a config. Importing this adds their codecs."""

from typing import Any

from dnn.core import serialization
from dnn.core.codecs import CODECS, Codec, plain_dtype
from dnn.graph import Param, Tensor
from dnn.graph.symbolic import Spec


def build_call(layer: Any) -> Any:
    """Return the arguments with which a layer was built; None if its `build` has not run."""
    if not layer.built or not layer._forms.has_build:
        return None
    if layer._built_with is None:  # Its constructor built it.
        return None if hasattr(layer, "_wires") else [[layer._first_shapes], {}]
    args, kwargs = layer._built_with
    return [list(args), kwargs]


def build_again(layer: Any, call: Any) -> None:
    if call is not None and not layer.built:
        args, kwargs = call
        layer.build(*args, **kwargs)


def _pack_weight(weight: Param) -> dict[str, Any]:
    """A weight of a layer that is in the config stays that layer's, as in a tied projection."""
    for layer in serialization.encoded_so_far() if weight._owner else ():
        if getattr(layer, "_name", None) is weight._owner:
            index = next(i for i, own in enumerate(layer._own_weights()) if own is weight)
            return {"layer": layer, "build": build_call(layer), "index": index}
    return {"value": weight._data, "trainable": weight._created_trainable, "name": weight.name}


def _unpack_weight(packed: dict[str, Any]) -> Any:
    if "layer" not in packed:
        value = packed["value"]
        return Param(value, dtype=value.dtype, trainable=packed["trainable"], name=packed["name"])
    build_again(packed["layer"], packed["build"])
    return packed["layer"]._own_weights()[packed["index"]]


def _pack_spec(spec: Spec) -> dict[str, Any]:
    return {"shape": list(spec.shape), "dtype": spec.dtype.name}


CODECS += [
    Codec("__variable__", Param, _pack_weight, _unpack_weight, shared=True),
    Codec("__tensor__", Tensor, lambda tensor: tensor._data, Tensor),
    Codec(
        "__spec__", Spec, _pack_spec, lambda spec: Spec(spec["shape"], plain_dtype(spec["dtype"]))
    ),
]
