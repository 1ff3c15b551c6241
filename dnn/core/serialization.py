"""Objects as data: trees of JSON values, in Keras's form `{"class_name": ..., "config": ...}`.

An object that occurs twice is written once, with a "shared_object_id" that the other places name.
No code is written: a class or a function is a name in the catalogue.
"""

import dataclasses
import enum
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from dnn import xumo
from dnn.core import catalogue, names
from dnn.core.codecs import Codec, all_codecs
from dnn.core.config import Configurable, UnnamedArgumentsError
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.core.members import is_dnns

MOST_NESTED = 128
MOST_OBJECTS = 200_000

_SHARED, _SUPPLIED, _FUNCTION = "__shared__", "__supplied__", "function"
_PYTHON_TYPES = {float: "float", int: "int", bool: "bool", str: "string"}
_Node = dict[str, Any]
_encoder: ContextVar["Encoder | None"] = ContextVar("encoder", default=None)


class Stored:
    """An array in a file, which is read only on demand."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, out: Any = None) -> Any:
        """Return the values: in `out`, if that is a contiguous NumPy array that fits them."""
        raise NotImplementedError


class Encoder:
    """Encodes any number of values, which may share objects.

    Args:
        keep_arrays: Leave arrays of numbers in the tree, for a container that stores them apart.

    Attributes:
        needed: The user's objects that the trees name, and which a decoder must be given.
        nameless: The keys of those among them that have no name of their own, such as lambdas.
    """

    def __init__(self, *, keep_arrays: bool = False) -> None:
        self.needed: dict[str, Any] = {}
        self.nameless: list[str] = []
        self._keep_arrays = keep_arrays
        self._nodes: dict[int, tuple[Any, _Node | None]] = {}
        self._shared = 0
        self._owner, self._argument = "", ""

    def encode(self, value: Any, owner: str = "object") -> Any:
        """Return the tree of `value`. Nameless objects in it are called after `owner`."""
        token = _encoder.set(self)
        try:
            with self._inside(owner):
                return self._value(value)
        except RecursionError:
            raise too_deep() from None
        finally:
            _encoder.reset(token)

    def holds(self, value: Any) -> bool:
        """Tell whether an object is in the trees so far."""
        return self._nodes.get(id(value), (None, None))[1] is not None

    def finished(self) -> list[Any]:
        """Return the objects that are in the trees so far."""
        return [value for value, node in self._nodes.values() if node is not None]

    @contextmanager
    def _inside(self, owner: str) -> Iterator[None]:
        outer, self._owner, self._argument = (self._owner, self._argument), owner, ""
        yield
        self._owner, self._argument = outer

    def _value(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if isinstance(value, dict) and all(map(_is_plain_key, value)):
            return {str(key): self._entry(key, item) for key, item in value.items()}
        if xumo.is_array(value):
            if self._keep_arrays and value.dtype.kind in "biuf":
                return value
            value = xumo.to_cpu(value)
        return self._other(value)

    def _entry(self, key: str, value: Any) -> Any:
        outer = self._argument
        self._argument = outer or key
        node = self._value(value)
        self._argument = outer
        return node

    def _other(self, value: Any) -> Any:
        if isinstance(value, np.float64 | np.str_) and not isinstance(value, enum.Enum):
            return self._value(value.item())
        if not _is_record(value):
            for codec in all_codecs():
                if isinstance(value, codec.kind):
                    pack = functools.partial(self._packed, codec)
                    return self._once(value, pack) if codec.shared else pack(value)
            if isinstance(value, type) and (value in _PYTHON_TYPES or np.generic in value.__mro__):
                return _PYTHON_TYPES.get(value) or np.dtype(value).name
            if hasattr(value, "to_numpy") and not isinstance(value, type):
                return self._value(np.asarray(value.to_numpy()))
        return self._object(value)

    def _packed(self, codec: Codec, value: Any) -> _Node:
        return {"class_name": codec.tag, "config": self._value(codec.pack(value))}

    def _object(self, value: Any) -> _Node:
        if inspect.isroutine(value) or isinstance(value, type):
            module, name = self._name_of(value)
            return {"module": module, "class_name": _FUNCTION, "config": name}
        return self._once(value, self._constructed)

    def _once(self, value: Any, describe: Callable[[Any], _Node]) -> _Node:
        if id(value) in self._nodes:
            return self._reference(value)
        self._nodes[id(value)] = value, None
        node = describe(value)
        self._nodes[id(value)] = value, node
        return node

    def _reference(self, value: Any) -> _Node:
        first = self._nodes[id(value)][1]
        if first is None:
            raise DNNValueError(f"The config of {value!r} holds that very object. Leave it out.")
        if "shared_object_id" not in first:
            first["shared_object_id"] = self._shared = self._shared + 1
        return {"class_name": _SHARED, "config": first["shared_object_id"]}

    def _constructed(self, value: Any) -> _Node:
        args: tuple[Any, ...] = ()
        try:
            config = _config_of(value)
        except UnnamedArgumentsError as error:
            if error.owner is not value:
                raise
            args, config = value._recorded.args, value._recorded.kwargs
        if config is None:
            return {"class_name": _SUPPLIED, "config": self._require(value, None)}
        module, name = self._name_of(type(value))
        node: _Node = {"module": module, "class_name": name}
        own = getattr(value, "name", None)
        with self._inside(own if isinstance(own, str) else type(value).__name__):
            node["config"] = self._value(config)
            if args:
                node["args"] = self._value(list(args))
            if self._keep_arrays and (settings := _settings_of(value)):
                node["attributes"] = self._value(settings)
            early = getattr(getattr(value, "_made", None), "early", None)
            if early and not is_dnns(value):
                node["before_build"] = self._value(early)
        given = getattr(value, "_name", None)
        if isinstance(given, names.Name) and given.fixed and not given.explicit:
            node["automatic_name"] = [given.stem, given.text]
        return node

    def _name_of(self, member: Any) -> tuple[str | None, str]:
        own = getattr(member, "__name__", "")
        name = catalogue.registered_name(member) or (own if own.isidentifier() else None)
        return catalogue.address(member) or (None, self._require(member, name))

    def _require(self, member: Any, name: str | None) -> str:
        """Return the key under which `member` is to be supplied."""
        for key, known in self.needed.items():
            if known is member or _redefined(known, member):
                return key
        # As in Keras's own files, the function of a Lambda goes by the name of the layer.
        place = self._owner + f".{self._argument}" * (self._argument not in ("", _FUNCTION))
        key = names.unused(name or place, set(self.needed), {})
        self.needed[key] = member
        if key != name:
            self.nameless.append(key)
        return key


class DataEncoder(Encoder):
    """Encodes only what can be decoded with no class or function at hand."""

    def _object(self, value: Any) -> _Node:
        raise DNNTypeError(
            f"{self._owner} may hold only numbers, strings, None, arrays, and lists, tuples and "
            f"dicts of them, but holds {type(value).__name__}."
        )


def _is_plain_key(key: Any) -> bool:
    return isinstance(key, str) and key not in ("class_name", "__array__")


def _is_record(value: Any) -> bool:
    """Tell whether this is one of Python's own kinds of object that its fields define."""
    named = isinstance(value, tuple) and hasattr(value, "_fields")
    return named or isinstance(value, enum.Enum) or dataclasses.is_dataclass(type(value))


def _config_of(value: Any) -> Any:
    """Return the keywords that make `value` again, or None if they are not known."""
    if hasattr(value, "get_config"):
        return _completed_config(value)
    if isinstance(value, enum.Enum):
        return {"value": value.value}
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    if _is_record(value):
        return value._asdict()
    constructors = [{"__init__", "__new__"} & vars(cls).keys() for cls in type(value).__mro__[:-1]]
    return {} if getattr(value, "__dict__", None) == {} and not any(constructors) else None


def _settings_of(value: Any) -> dict[str, Any]:
    """Return the public data of a user's loss, regularizer or the like. A layer has a record."""
    if not isinstance(value, Configurable) or is_dnns(value) or hasattr(value, "_made"):
        return {}
    from dnn.core.holders import is_plain

    base = next(filter(is_dnns, type(value).__mro__))
    public = {k: x for k, x in vars(value).items() if k[0] != "_" and not hasattr(base, k)}
    return {name: x for name, x in public.items() if is_plain(x)}


def _completed_config(value: Any) -> Any:
    """Add the plain arguments that a `get_config` which starts from nothing has forgotten."""
    if not isinstance(value, Configurable) or is_dnns(value.get_config):
        return value.get_config()
    value._recorded.was_read = False
    config = value.get_config()
    if value._recorded.was_read or not is_dnns(value.from_config):
        return config
    named = inspect.signature(value.__init__)  # type: ignore[misc]
    given = named.bind_partial(*value._recorded.args, **value._recorded.kwargs).arguments
    plain = {k: x for k, x in given.items() if isinstance(x, str | int | float)}
    return config | {name: x for name, x in plain.items() if name not in config}


def _redefined(a: Any, b: Any) -> bool:
    """Tell whether two classes come from one definition, as when a notebook's cell runs twice."""
    if not (isinstance(a, type) and isinstance(b, type)) or "<locals>" in a.__qualname__:
        return False
    return (a.__module__, a.__qualname__) == (b.__module__, b.__qualname__)


class Decoder:
    """Decodes parts of `trees`, after checking that all that they name is at hand.

    Args:
        family: Finds the built-in member for a name that comes with no module of dnn's.
    """

    def __init__(self, *trees: Any, family: Callable[[str], Any] | None = None) -> None:
        self._family = family
        self._codecs = {codec.tag: codec for codec in all_codecs()}
        self._definitions: dict[int, _Node] = {}
        self._objects: dict[int, Any] = {}
        missing: dict[str, None] = {}
        for node in objects_in(trees):
            if "shared_object_id" in node:
                self._definitions[node["shared_object_id"]] = node
            if (name := self._name_in(node)) is not None and self._member(node, name) is None:
                missing[name] = None
        if missing:
            raise MissingObjectsError(list(missing))

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if isinstance(node, Stored):  # Read once, however often a file refers to it.
            if id(node) not in self._objects:
                self._objects[id(node)] = node.read()
            return self._objects[id(node)]
        if not isinstance(node, dict):
            return node
        if "class_name" not in node:
            return {key: self.decode(item) for key, item in node.items()}
        if node["class_name"] == _SHARED:
            node = self._definitions[node["config"]]
        if "shared_object_id" not in node:
            return self._object(node)
        if id(node) not in self._objects:
            self._objects[id(node)] = self._object(node)
        return self._objects[id(node)]

    def preset(self, reference: _Node, value: Any) -> None:
        """Take an object that exists for the shared one that `reference` names."""
        if (node := self._definitions.get(reference["config"])) is not None:
            self._objects[id(node)] = value

    def made(self, reference: _Node) -> Any:
        """Return the shared object that `reference` names, or None if nothing has needed it."""
        return self._objects.get(id(self._definitions.get(reference["config"])))

    def _object(self, node: _Node) -> Any:
        if codec := self._codecs.get(node["class_name"]):
            return codec.unpack(self.decode(node["config"]))
        member = self._member(node, str(self._name_in(node)))
        if node["class_name"] in (_FUNCTION, _SUPPLIED):
            return member
        if not isinstance(member, type):
            raise DNNTypeError(f"Expected {node['class_name']!r} to be a class, not {member!r}.")
        config = self.decode(node.get("config", {}))
        if "args" in node and catalogue.address(member):  # They would bypass its `from_config`.
            raise DNNValueError(f"The arguments of {member.__name__} must have names.")
        if "args" in node or not hasattr(member, "from_config"):
            value = member(*self.decode(node.get("args", [])), **config)
        else:
            value = member.from_config(config)
        if "attributes" in node:
            settings, known = self.decode(node["attributes"]), _settings_of(value)
            vars(value).update({name: x for name, x in settings.items() if name in known})
        if "before_build" in node:
            value._assign_before_build(self.decode(node["before_build"]))
        if "automatic_name" in node:
            name = value._name
            name.stem, name.text = map(str, node["automatic_name"])
            name.explicit, name.fixed = False, True
        return value

    def _name_in(self, node: _Node) -> str | None:
        tag = node["class_name"]
        if tag in self._codecs or tag == _SHARED:
            return None
        return str(node["config"] if tag in (_FUNCTION, _SUPPLIED) else tag)

    def _member(self, node: _Node, name: str) -> Any:
        module = node.get("module", "keras")
        if str(module).startswith("dnn."):
            return catalogue.built_in(module, name)
        found = catalogue.custom(node.get("registered_name") or name)
        if found is not None or not str(module).startswith("keras"):
            return found
        if self._family and (found := self._family(name)):
            return found
        modules = (f"dnn{str(module).removeprefix('keras')}", *catalogue.MODULES)
        return next(filter(None, (catalogue.built_in(each, name) for each in modules)), None)


class MissingObjectsError(DNNValueError):
    def __init__(self, missing: list[str]) -> None:
        entries = ", ".join(f"{name!r}: ..." for name in missing)
        super().__init__(
            f"The config names {', '.join(map(repr, missing))}, which dnn does not know, and it "
            f"holds no code. Pass `custom_objects={{{entries}}}`, or import the module in which "
            "`@dnn.saving.register_keras_serializable()` decorates each."
        )


def objects_in(trees: Any) -> Iterator[_Node]:
    """Yield the nodes that have a class name, in order, and raise at the limits."""
    pending, count = [(tree, 0) for tree in reversed(trees)], 0
    while pending:
        node, depth = pending.pop()
        if depth > MOST_NESTED:
            raise too_deep()
        if isinstance(node, dict):
            if "class_name" in node:
                count += not str(node["class_name"]).startswith("__")
                if count > MOST_OBJECTS:
                    raise DNNValueError(f"The config has more than {MOST_OBJECTS:,} objects.")
                yield node
            node = list(node.values())
        if isinstance(node, list):
            pending += [(x, depth + 1) for x in reversed(node) if isinstance(x, dict | list)]


def too_deep() -> DNNValueError:
    return DNNValueError(f"The config is nested more than {MOST_NESTED} levels deep.")


def check_limits(*trees: Any) -> None:
    """Raise if a `Decoder` would refuse these trees for their size."""
    for _ in objects_in(trees):
        pass


def encoded_so_far() -> list[Any]:
    """For a codec: return the objects that the running encoder has written."""
    encoder = _encoder.get()
    return encoder.finished() if encoder else []


def serialize(obj: Any, /) -> Any:
    """Return a layer, a loss or any other object with a config as JSON values.

    Inside a `get_config` that is being serialized itself, the object is left to that outer call,
    so that what is shared stays so.
    """
    return obj if _encoder.get() else Encoder().encode(obj)


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make the object that `serialize` described. Objects in `config` pass as they are."""
    with catalogue.custom_object_scope(custom_objects):
        return Decoder(config).decode(config)
