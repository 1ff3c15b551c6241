"""The names of a public module: imported on first use, or explained if only Keras has them."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from dnn.core import absent
from dnn.core.garbage import uncollected

# For each name: a module, and its attribute or submodule.
_Homes = Mapping[str, tuple[str, str]]
# A stub has one name to a line. Parsing it with `ast` would take a tenth of the whole import.
_IMPORT = re.compile(r"^from (\S+) import[\s(]+(?:(\w+) as (\w+)|\*)", re.MULTILINE)
_ALIAS = re.compile(r"^(\w+) = (\w+)$", re.MULTILINE)


def from_stub(
    package: str, *, like: str | None = None
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """Return `__getattr__`, `__dir__` and `__all__` for the names in a package's `__init__.pyi`.

    Type checkers and editors read the same stub, so each name is listed once.
    """
    # Without pathlib, which is slow to import.
    path = os.path.join(sys.modules[package].__path__[0], "__init__.pyi")
    with open(path, encoding="utf-8") as stub:
        text = stub.read()
    homes: dict[str, tuple[str, str]] = {}
    for module, member, name in _IMPORT.findall(text):
        if name:
            homes[name] = module, member
        else:
            homes |= {each: (module, each) for each in importlib.import_module(module).__all__}
    homes |= {alias: homes[original] for alias, original in _ALIAS.findall(text)}
    exported = sorted(homes)
    return module_getattr(package, like=like, homes=homes), exported.copy, exported


def module_getattr(
    module: str, *, like: str | None = None, homes: _Homes | None = None
) -> Callable[[str], Any]:
    """Return the `__getattr__` of a public module. It lacks the same Keras names as `like`."""
    _explainer.modules[module] = like or module
    # Only for a package does `from module import name` go on to ask the finders.
    vars(sys.modules[module]).setdefault("__path__", [])

    def look_up(name: str) -> Any:
        if homes and name in homes:
            home, member = homes[name]
            with uncollected(lasting=home == module or home not in sys.modules):
                if home == module:
                    value = importlib.import_module(f"{home}.{member}")
                else:
                    value = getattr(importlib.import_module(home), member)
            setattr(sys.modules[module], name, value)
            return value
        explanation = absent.explain(like or module, name)
        raise AttributeError(explanation or f"module {module!r} has no attribute {name!r}")

    return look_up


class _Explainer:
    """The last import finder. It explains `from … import`, which discards an AttributeError.

    Attributes:
        modules: For each public module, the one whose absent names it shares.
    """

    def __init__(self) -> None:
        self.modules: dict[str, str] = {}

    def find_spec(self, path: str, *_: Any) -> None:
        module, _dot, name = path.rpartition(".")
        if module in self.modules and (explanation := absent.explain(self.modules[module], name)):
            # `from … import` would also discard an error that has `path` as its name.
            raise ModuleNotFoundError(explanation, name=module)


_explainer = _Explainer()
sys.meta_path.append(_explainer)
