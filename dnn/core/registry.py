"""One lookup per family, from the strings that users write to classes and functions."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from dnn.core import absent, arguments, catalogue, foreign, serialization
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.core.names import snake_case

_Entry = TypeVar("_Entry", bound=Callable[..., Any])


class Registry:
    """The members of one family, such as the initializers, by name.

    Args:
        package: If the members are in several modules, the package that exports them all.
    """

    def __init__(
        self, family: str, fallback: "Registry | None" = None, *, package: str | None = None
    ) -> None:
        self.family, self._package = family, package
        self._fallback = fallback
        self._entries: dict[str, Callable[..., Any]] = {}

    def register(self, *aliases: str) -> Callable[[_Entry], _Entry]:
        """Decorate a member. A class has its snake-case name too, unless a function has that."""

        def add(entry: _Entry) -> _Entry:
            self._entries.setdefault(snake_case(entry.__name__), entry)
            self._entries.update(dict.fromkeys((entry.__name__, *aliases), entry))
            return entry

        return add

    def get(self, identifier: Any) -> Any:
        """Return the function, or an instance of the class, that `identifier` stands for."""
        foreign.refuse(identifier)
        if isinstance(identifier, str):
            identifier = self._look_up(identifier)
        elif isinstance(identifier, dict) and "class_name" in identifier:
            return serialization.Decoder(identifier, family=self._find).decode(identifier)
        if isinstance(identifier, type):
            return identifier()
        if not callable(identifier):
            raise DNNTypeError(
                f"Expected the {self.family} as a name, an object or a function, "
                f"but got {identifier!r}."
            )
        return identifier

    def serialize(self, obj: Any, /) -> Any:
        """Return a built-in function as its name, and anything else as a dict of JSON values."""
        name = getattr(obj, "__name__", "")
        built_in = self._find(name) is obj and obj is not None
        return name if built_in else serialization.serialize(obj)

    def deserialize(self, config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
        """Return the function or the object that `serialize` described."""
        with catalogue.custom_object_scope(custom_objects):
            return self.get(config) if isinstance(config, str | dict) else config

    def _all(self) -> dict[str, Callable[..., Any]]:
        if self._package:
            self._import(lambda exported: True)
            self._package = None
        return {**self._fallback._all(), **self._entries} if self._fallback else self._entries

    def _import(self, wanted: Callable[[str], bool]) -> None:
        """Import the modules behind some of the exported names, and so register their members."""
        if name := self._package:
            package = importlib.import_module(name)
            for exported in filter(wanted, package.__all__):
                getattr(package, exported)

    def _find(self, name: str) -> Callable[..., Any] | None:
        entries = self._all()
        return entries.get(name) or entries.get(name.lower())

    def _look_up(self, name: str) -> Any:
        # A user's object never changes what a built-in name means in another part of the model.
        if name not in self._entries:
            self._import(lambda exported: exported.lower() == name.lower())
        entry = self._entries.get(name) or self._all().get(name)
        entry = entry or catalogue.custom(name) or self._find(name)
        if entry is None:
            plural = self.family + ("es" if self.family.endswith("s") else "s")
            if explanation := absent.explain(f"dnn.{plural}", name):
                raise DNNValueError(explanation)
            lowered = {key for key in self._all() if key.islower()}
            known = sorted(k for k in lowered if "_" not in k or k.replace("_", "") not in lowered)
            raise DNNValueError(
                f"dnn has no {self.family} {name!r}.{arguments.suggest(name, known)} "
                f"The names are: {', '.join(known)}."
            )
        return entry
