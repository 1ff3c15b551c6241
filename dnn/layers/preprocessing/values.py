"""Arguments that hold data, and are kept as plain lists so that a config is JSON."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import xumo
from dnn.core import arguments
from dnn.core.errors import DNNError
from dnn.graph.tensor import Tensor, as_array, wrap


def finite_array(owner: Any, name: str, value: Any) -> NDArray[Any]:
    """Accept a finite number, or an array or nested list of them."""
    try:
        array = xumo.to_cpu(as_array(value, "float64"))
        if np.isfinite(array).all():
            return array
    except DNNError:
        pass
    raise arguments.invalid(owner, name, "finite numbers", value)


def constant(array: NDArray[Any]) -> Tensor:
    """Return a Tensor on the current device. Nobody else has `array`, so no step need copy it."""
    return wrap(xumo.Device.current().put(array))


def with_current(config: dict[str, Any], **values: Any) -> dict[str, Any]:
    """Replace recorded arguments, where the class's constructor takes them."""
    return config | {name: value for name, value in values.items() if name in config}
