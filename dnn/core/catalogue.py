"""The classes and functions that a config may name: dnn's public ones, and those a user supplies.

Nothing else can be reached from a name, and no name makes anything be imported.
"""

import importlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from dnn.core import arguments
from dnn.core.members import is_dnns

_T = TypeVar("_T")

# Of these modules only the classes count: their functions read files and make tensors.
_CLASSES = ("layers", "models", "optimizers", "optimizers.schedules")
_ALL = ("activations", "initializers", "regularizers", "constraints", "losses", "metrics")
_OPERATIONS = ("ops", "ops.image", "ops.linalg", "random")
MODULES = tuple(f"dnn.{name}" for name in (*_CLASSES, *_ALL, *_OPERATIONS))
# What public operations put into a functional model in place of themselves. Files know each by
# its key, in a module that does not exist, so that it may move. Its arguments may not change.
_INTERNAL = "dnn.internal"
_HELPERS = {
    "causal_conv": ("dnn.ops.nn.convolution", "causal_conv"),
    "choose": ("dnn.ops.control", "choose"),
    "count_elements": ("dnn.ops.conversion", "count_elements"),
    "mask_of": ("dnn.graph.symbolic_masks", "mask_of"),
    "sparse_product": ("dnn.ops.sparse", "_product"),
    "sparse_to_dense": ("dnn.ops.sparse", "_to_dense"),
    "standardize": ("dnn.ops.nn.batch_norm", "standardize"),
    # What older Keras files are converted to.
    "keras2_bilinear": ("dnn.saving.keras.legacy", "keras2_bilinear"),
    "keras2_hard_sigmoid": ("dnn.saving.keras.legacy", "keras2_hard_sigmoid"),
}
_LOOK_UPS = ("get", "serialize", "deserialize")

_registered: dict[str, Any] = {}
_scoped: ContextVar[Mapping[str, Any] | None] = ContextVar("custom_objects", default=None)


def built_in(module: str, name: str) -> Any:
    """Return the public class or function of this name in one of `MODULES`, or None."""
    if module == _INTERNAL and name in _HELPERS:
        module, name = _HELPERS[name]
        return getattr(importlib.import_module(module), name)
    if module not in MODULES or name in _LOOK_UPS:
        return None
    family = importlib.import_module(module)
    member = getattr(family, name) if name in family.__all__ else None
    wanted = (
        isinstance(member, type) if module.removeprefix("dnn.") in _CLASSES else callable(member)
    )
    return member if wanted else None


def look_up(family: str, name: str) -> Any:
    """Call `get` of one of `MODULES`, for a package that lies below it."""
    return importlib.import_module(family).get(name)


def address(member: Any) -> tuple[str, str] | None:
    """Return the module and the name under which `built_in` finds `member`."""
    if not is_dnns(member):
        return None
    name = getattr(member, "__name__", "")
    for key, place in _HELPERS.items():
        if place == (member.__module__, name):
            return _INTERNAL, key
    for module in MODULES:
        if built_in(module, name) is member:
            return module, name
    for module in MODULES:
        for alias in importlib.import_module(module).__all__:
            if built_in(module, alias) is member:
                return module, alias
    return None


def custom(name: str) -> Any:
    """Return what the user has supplied under this name, or None.

    A class may have been registered since it was saved, or the reverse. So failing the very name,
    one that differs only by having or lacking a package will do, if there is no other such.
    """
    known = {**_registered, **(_scoped.get() or {})}
    if name in known:
        return known[name]
    if ">" in name:
        return known.get(name.partition(">")[2])
    found = [member for key, member in known.items() if key.partition(">")[2] == name]
    return found[0] if len(found) == 1 else None


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[_T], _T]:
    """Decorate a class or a function, so that loading finds it as "package>name"."""
    if not isinstance(package, str):
        expected = "a string. Write the decorator with parentheses"
        raise arguments.invalid("register_keras_serializable", "package", expected, package)

    def register(member: Any) -> Any:
        _registered[f"{package}>{name or member.__name__}"] = member
        return member

    return register


def get_custom_objects() -> dict[str, Any]:
    """Return the registered objects by name. Changes to the dict take effect."""
    return _registered


def registered_name(member: Any) -> str | None:
    return next((name for name, known in _registered.items() if known is member), None)


def get_registered_name(obj: Any) -> str:
    """Return the name under which a class or a function is registered, or else its own."""
    return registered_name(obj) or str(obj.__name__)


def get_registered_object(
    name: str,
    custom_objects: Mapping[str, Any] | None = None,
    module_objects: Mapping[str, Any] | None = None,
) -> Any:
    """Return what is registered, in scope or in one of the dicts under this name, or None."""
    found = custom(name)
    return (
        {**(module_objects or {}), **(custom_objects or {})}.get(name) if found is None else found
    )


@contextmanager
def custom_object_scope(custom_objects: Mapping[str, Any] | None) -> Iterator[None]:
    """Make these objects known by name to whatever this thread loads inside the block."""
    if not isinstance(custom_objects, Mapping | None):
        expected = 'a dict by name, such as {"MyLayer": MyLayer}'
        raise arguments.invalid("Loading", "custom_objects", expected, custom_objects)
    token = _scoped.set({**(_scoped.get() or {}), **(custom_objects or {})})
    try:
        yield
    finally:
        _scoped.reset(token)
