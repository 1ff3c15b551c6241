"""The imports under which `keras` means dnn, and `tensorflow` the parts of it that dnn has."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import dnn
from dnn.core import absent

_TABLE = "See the porting table in dnn's docs/keras.md."


class _Excerpt(ModuleType):
    """A module of TensorFlow with only these members. Asking for another says what to do."""

    def __init__(self, name: str, **members: Any) -> None:
        super().__init__(name)
        vars(self).update(members, __path__=[], __all__=list(members))
        # Libraries call `find_spec` to learn what is installed, and it raises without one.
        self.__spec__ = ModuleSpec(name, None, is_package=True)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_beyond_keras(f"{self.__name__}.{name}"))


def _beyond_keras(path: str) -> str:
    return (
        f"`{path}` is TensorFlow's own. Under `python -m dnn run` there are only `tf.keras` and "
        f"`tf.data.Dataset`; operations on tensors are in `keras.ops`. {_TABLE}"
    )


def _tensorflow() -> ModuleType:
    members = {name: getattr(dnn.data, name) for name in dir(dnn.data)}
    constants = {name: value for name, value in members.items() if name.isupper()}
    experimental = _Excerpt("tensorflow.data.experimental", **constants)
    data = _Excerpt("tensorflow.data", experimental=experimental, **members)
    # TensorBoard uses any `tensorflow` that it can import, unless it finds this marker.
    sys.modules.setdefault("tensorboard.compat.notf", ModuleType("notf"))
    return _Excerpt("tensorflow", keras=dnn, data=data, __version__=dnn.__version__)


def _resolve(path: str) -> ModuleType:
    """Return the module that `path` stands for. Its parent has been imported."""
    above, _, name = path.rpartition(".")
    if not above:
        return dnn if path == "keras" else _tensorflow()
    parent = sys.modules[above]
    # Keras 2 had `layers.core` and its like. The folders of those names here are not them.
    internal = parent.__name__ == "dnn.layers"
    if isinstance(found := getattr(parent, name, None), ModuleType) and not internal:
        return found
    if isinstance(parent, _Excerpt):
        # `from … import` would discard an error that has `path` as its name.
        raise ModuleNotFoundError(_beyond_keras(path), name=above)
    explanation = absent.explain(parent.__name__, name)
    if found is None and not internal and not explanation:
        try:
            return importlib.import_module(f"{parent.__name__}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{parent.__name__}.{name}":
                raise
    reason = explanation or (
        f"No module named {path!r}: here `keras` is dnn, which has the public modules of Keras 3. "
        f"Import the name from one of those, such as `{above}`."
    )
    raise ModuleNotFoundError(f"{reason} {_TABLE}", name=path)


class _Finder:
    """Answers with dnn's own module objects, so that no class exists twice."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        ours = name.partition(".")[0] in ("keras", "tensorflow")
        return ModuleSpec(name, self) if ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        replace(module.__name__)


_finder = _Finder()


def install() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def replace(name: str) -> None:
    """Make the import of `name`, which is under way, give the module that it stands for."""
    install()
    sys.modules[name] = _resolve(name)
