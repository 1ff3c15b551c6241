"""`Persistent`: the part of a model that is saved, loaded and copied."""

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dnn.core import arguments, files, seeds, serialization, tree
from dnn.core.communicator import on_first
from dnn.core.errors import warn
from dnn.graph.context import overriding
from dnn.layers.base import assignments
from dnn.models import wiring
from dnn.models.trainer import Trainer

if TYPE_CHECKING:
    from dnn.saving.checkpoint.contents import Scope

_PLAIN = (str, bytes, int, float, type(None), np.ndarray, np.generic)


class _Call:
    """Arguments, kept where the search for sublayers does not look."""

    def __init__(self, args: Any, kwargs: dict[str, Any]) -> None:
        self.arguments = tree.map_structure(lambda x: x, {"args": list(args), "kwargs": kwargs})


class Persistent(Trainer):
    """The methods that write and read a model; `Model` is the class to use.

    Attributes:
        metadata: The user's own JSON values, such as class names, which checkpoints keep.
    """

    # How a subclass's own `compile` was last called.
    _own_compile: _Call | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.compile is not Trainer.compile and not hasattr(cls.compile, "_records"):
            cls.compile = _recording(cls.compile)  # type: ignore[method-assign]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.metadata: Any = {}

    def save(
        self,
        filepath: Any,
        overwrite: bool = True,
        zipped: bool | None = None,
        *,
        include_optimizer: bool = True,
    ) -> None:
        """Write all that `load_model` needs to go on exactly from here, as one HDF5 file.

        `filepath` is a path or a binary file object. The file that a path names is replaced whole
        or not at all. One that ends in `.keras` gets an archive that Keras opens too. Without
        `include_optimizer`, the model loads uncompiled.
        """
        from dnn.saving import checkpoints

        if zipped is not None and not (zipped and checkpoints.is_archive(filepath, "model")):
            expected = 'left out: a name that ends in ".keras" gets an archive, and never a folder'
            raise arguments.invalid("save", "zipped", expected, zipped)
        compiled = arguments.flag("save", "include_optimizer", include_optimizer)
        checkpoints.save_for_user(self, filepath, "model", overwrite, compiled=compiled)

    def save_weights(
        self, filepath: Any, overwrite: bool = True, max_shard_size: Any = None
    ) -> None:
        """Write the weights, and the layers' own state such as vocabularies."""
        from dnn.saving import checkpoints

        arguments.reject_unsupported("save_weights", max_shard_size=max_shard_size)
        if not self.built and not self.weights:
            self.count_params()  # Raises, with the way out.
        checkpoints.save_for_user(self, filepath, "weights", overwrite)

    def load_weights(
        self, filepath: Any, skip_mismatch: bool = False, by_name: bool = False
    ) -> None:
        """Read the weights and the layers' own state from any checkpoint: all, or none.

        They are matched by structure. With `skip_mismatch`, a warning lists those that do not fit.
        Keras's files are read too, and the layers of its older `.h5` can be matched `by_name`.
        """
        from dnn.saving import checkpoints

        skip = arguments.flag("load_weights", "skip_mismatch", skip_mismatch)
        named = arguments.flag("load_weights", "by_name", by_name)
        checkpoints.load_weights(self, filepath, skip, named)

    def export(
        self,
        filepath: Any,
        format: str = "onnx",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Write the model's inference as an ONNX file, or name all that stands in the way.

        Args:
            input_signature: A list that holds the model's inputs, as `InputSpec`s, symbolic tensors
                or sample batches. By default they are those that it declares or was first given.
            kwargs: `opset_version`, which is 20 by default.
        """
        from dnn.exporting.onnx import export

        arguments.choice("export", "format", format, ("onnx",))
        files.once(filepath, lambda: export(self, filepath, verbose, input_signature, **kwargs))

    def to_json(self, **kwargs: Any) -> str:
        """Return the architecture, for `model_from_json`. The keywords go to `json.dumps`."""
        import json

        return json.dumps(serialization.Encoder().encode(self), **kwargs)

    # Callbacks cannot import `saving`, and reach it through these four. In a job of several
    # processes, rank 0 does the writing and tells the others how it went.

    def _save(
        self, path: Any, weights_only: bool = False, extra: Any = None, quiet: bool = True
    ) -> None:
        from dnn.saving import checkpoints

        def write() -> None:  # An error for a change in the middle of a run would cost that run.
            saved = checkpoints.save(self, path, _scope(weights_only), whole=False, extra=extra)
            if saved.losses and not quiet:
                warn(f"Only `load_weights` can open {files.name_of(path)}. {saved.losses[0]}")

        on_first("a checkpoint", write)

    def _read_extra(self, path: Any) -> Any:
        from dnn.saving import checkpoints

        return on_first("reading a checkpoint", lambda: checkpoints.read_extra(path))

    def _restore(self, path: Any) -> Any:
        """Go back to a checkpoint in all but `history`, or change nothing. Return its `extra`."""
        from dnn.saving import checkpoints

        return checkpoints.restore(self, path)

    def _check_saving(self, path: Any, weights_only: bool = False, quiet: bool = False) -> None:
        from dnn.saving import checkpoints

        on_first("a trial save", lambda: checkpoints.check(self, path, _scope(weights_only), quiet))

    def _compile_call(self) -> dict[str, Any] | None:
        """Return the "args" and "kwargs" that compile a model like this one, if it is compiled."""
        if self._own_compile is not None:
            return dict(self._own_compile.arguments)
        if self._compiled is None:
            return None
        return {"args": [], "kwargs": {"optimizer": self.optimizer, **self._compiled.arguments}}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is a checkpoint in memory, with the public attributes that are plain data."""
        from dnn.saving import checkpoints

        function, given = checkpoints.pickled(self)
        saved = given[0]["layers"][0].get("origins", ())
        public = {k: x for k, x in vars(self).items() if k[0] != "_" and k not in saved}
        plain = {name: value for name, value in public.items() if _is_plain(value)}
        return function, given, plain | seeds.sender()

    def __setstate__(self, state: dict[str, Any]) -> None:
        from dnn.saving.checkpoint import structure

        held = (structure.generators(layer).values() for layer in self._family())
        seeds.receive(self, state, lambda: (each for some in held for each in some))

    def __copy__(self) -> Self:
        return self._copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        from dnn.models import closures

        twin = memo[id(self)] = object.__new__(type(self))
        functions = closures.prepare(self._family(), memo)
        # From the inputs on, so that no copy has to recurse through a deep graph.
        layers = [
            layer for layer in self._family() if memo.get(id(layer._first_call), 0) is not None
        ]
        copy.deepcopy(wiring.links_in_order(layers), memo)
        vars(twin).update(copy.deepcopy(vars(self) | {"_census": None}, memo))
        closures.rebind(functions, memo)
        return twin


def _scope(weights_only: bool) -> "Scope":
    return "weights" if weights_only else "model"


def _is_plain(value: Any) -> bool:
    if type(value) in tree.CONTAINERS:
        return all(map(_is_plain, value.values() if type(value) is dict else value))
    return isinstance(value, _PLAIN)


def _recording(compile: Callable[..., Any]) -> Any:
    """Wrap a user's `compile`, so that loading can call it as the user did."""

    @functools.wraps(compile)
    def record(self: Persistent, *args: Any, **kwargs: Any) -> Any:
        call = _Call(args, kwargs)
        with overriding(constructing=True), assignments.making(self, "compile"):
            result = compile(self, *args, **kwargs)
        self._own_compile = call  # The outermost call ends last.
        return result

    record._records = True  # type: ignore[attr-defined]
    return record
