"""Saving and loading: contents, container and file put together."""

import functools
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, ParamSpec, TypeVar

from dnn import xumo
from dnn.core import arguments, catalogue, communicator, files
from dnn.core.errors import DNNValueError, warn
from dnn.core.tree import map_structure
from dnn.saving import restoring, unowned
from dnn.saving.checkpoint import structure
from dnn.saving.checkpoint.contents import Contents, Scope
from dnn.saving.checkpoint.matching import listing
from dnn.saving.errors import blaming
from dnn.training.interrupts import HeldInterrupt

_P = ParamSpec("_P")
_T = TypeVar("_T")

_KERAS_HOOKS = ("save_own_variables", "save_assets")
_OTHER_FORMATS = (
    *(".safetensors", ".onnx", ".tflite", ".pb", ".pt", ".pth", ".gguf", ".mlmodel", ".msgpack"),
    *(".npy", ".npz", ".mat", ".pkl", ".pickle", ".joblib", ".json", ".yaml", ".yml", ".csv"),
    *(".txt", ".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz"),
)


def _uninterrupted(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Hold Ctrl-C back until the function has returned, and its objects are gone.

    h5py calls Python from libhdf5 and from finalizers, which drop the interrupt or take it for
    a failure to read.
    """

    @functools.wraps(function)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        with HeldInterrupt():
            return function(*args, **kwargs)

    return run


def save_model(model: Any, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
    """Do `model.save(filepath)`."""
    if not structure.is_model(model):
        raise arguments.invalid("save_model", "model", "a dnn model", model)
    model.save(filepath, overwrite, **kwargs)


@_uninterrupted
def load_model(
    filepath: Any,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Any:
    """Return the model in a checkpoint or in a Keras file, on the current device.

    Args:
        filepath: A path or a binary file object.
        custom_objects: The user's classes and functions that the file names, by those names.
        compile: Whether to restore the compile settings and the optimizers' state too.
        safe_mode: Either way, no code is run from a file.

    Raises:
        CheckpointError: The file is damaged or of another kind, or names what is not at hand.
    """
    compile = arguments.flag("load_model", "compile", compile)
    arguments.flag("load_model", "safe_mode", safe_mode)
    with catalogue.custom_object_scope(custom_objects), _reading(filepath, keras=True) as tree:
        if isinstance(tree, dict):
            return restoring.Rebuilt(tree, compile).fill()
        from dnn.saving.keras import loading

        return loading.load_model(tree, compile)


def is_keras_config(config: Any) -> bool:
    """Tell whether Keras wrote this config of a functional or Sequential model."""
    layers = config.get("layers") if isinstance(config, dict) else config
    if not isinstance(layers, list) or "returns" in config or "calls" in config:
        return False
    modules = [x.get("module", "keras") for x in layers if isinstance(x, dict) and "config" in x]
    return any(str(module).startswith("keras") for module in modules)


def from_keras_config(node: Any, custom_objects: Mapping[str, Any] | None) -> Any:
    from dnn.saving.keras import loading

    with catalogue.custom_object_scope(custom_objects):
        return loading.from_config(node)


@_uninterrupted
def save(
    model: Any,
    place: Any,
    scope: Scope,
    overwrite: bool = True,
    *,
    whole: bool = True,
    **options: Any,
) -> Contents:
    """Write a file. Unless it must be `whole`, one that only `load_weights` can use will do."""
    from dnn.saving.checkpoint import hdf5  # h5py is slow to import.

    zipped = is_archive(place, scope)
    if not overwrite and files.is_path(place) and os.path.lexists(place):
        raise FileExistsError(f"{files.name_of(place)} exists, and `overwrite` is False.")
    if whole:
        unowned.check(model)
    contents = Contents(model, scope, **options)
    if whole:
        require_whole(model, contents, contents.doubtful)
    with files.replacing(place) as file:
        if zipped:
            from dnn.saving.keras import writing

            writing.write(file, model, contents)
        else:
            hdf5.write(file, contents.tree)
    return contents


def save_for_user(model: Any, place: Any, scope: Scope, overwrite: bool, **options: Any) -> None:
    overwrite = arguments.flag("save", "overwrite", overwrite)
    files.once(place, lambda: advise(model, save(model, place, scope, overwrite, **options)))


@_uninterrupted
def load_weights(model: Any, place: Any, skip_mismatch: bool, by_name: bool = False) -> None:
    with _reading(place, keras=True) as tree:
        if not isinstance(tree, dict):
            from dnn.saving.keras.weights import Pairing

            tree = Pairing(tree, model, by_name=by_name).tree()
        elif by_name:
            raise DNNValueError("Only Keras's older `.h5` files can be loaded `by_name`.")
        skipped = restoring.into(model, tree, "weights", skip_mismatch)
    if skipped:
        warn(f"Some weights were not loaded from {files.name_of(place)}.{skipped}")


@_uninterrupted
def restore(model: Any, place: Any) -> Any:
    """Put all that training goes on from into `model`, and return the extra state."""
    if communicator.local.world is not None:
        place = _from_first_rank(place)
    with _reading(place) as tree:
        extra = restoring.plain(tree["extra"])
        restoring.into(model, tree, "training")
    return extra


def _from_first_rank(path: Any) -> IO[bytes]:
    """Return a copy of rank 0's file, which the other hosts may not see."""

    def read() -> bytes:
        with open(path, "rb") as file:
            return file.read()

    copy = io.BytesIO(communicator.on_first("restoring", read, or_here=True) or b"")
    copy.name = path
    return copy


@_uninterrupted
def read_extra(place: Any) -> Any:
    with _reading(place) as tree:
        return restoring.plain(tree["extra"])


def check(model: Any, path: Any, scope: Scope, quiet: bool) -> None:
    """Raise if `save` would. Unless `quiet`, warn of what loading will need or cannot do."""
    zipped = is_archive(path, scope)
    files.check_writable(path)
    unowned.check(model)
    contents = Contents(model, scope)
    if quiet:
        return
    require_whole(model, contents, scope == "model")
    if zipped:
        from dnn.saving.keras import writing

        writing.describe(model, contents)
    advise(model, contents)


def require_whole(model: Any, contents: Contents, rehearse: bool) -> None:
    """Raise unless loading will bring the model back. A rehearsal makes it, with no values."""
    problems = contents.losses
    if rehearse and not problems:
        try:
            with restoring.rehearsing(contents):
                restoring.Rebuilt(contents.tree, compile=True)
        except Exception as error:
            problems = [f"Making it again from its config fails: {error}"]
    if problems:
        raise DNNValueError(
            f"{model.label} was not saved, since it could not be loaded.{listing(problems)}\n"
            "Pass such things to a constructor. Or use `save_weights` (in `ModelCheckpoint`, "
            "`save_weights_only=True`), and later make the model in code and call `load_weights`."
        )


def advise(model: Any, contents: Contents) -> None:
    """Warn of what a checkpoint leaves out, and whose name the user cannot know."""
    if nameless := contents.encoder.nameless:
        entries = ", ".join(f"{name!r}: ..." for name in nameless)
        warn(
            f"A checkpoint holds no code, so loading {model.label} will need "
            f"`custom_objects={{{entries}}}`. To avoid that, use functions and classes with "
            "names, decorated with `@dnn.saving.register_keras_serializable()`."
        )
    for text in contents.advice:
        warn(text)
    for layer in model._family():
        for hook in _KERAS_HOOKS:
            if hasattr(layer, hook):
                warn(
                    f"dnn does not call `{hook}` of {layer.label}. Define `saved_state` and "
                    "`restore_state` for what is not in its weights."
                )


def pickled(model: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return the function that makes `model` again, and its arguments, with no array on a GPU."""
    unowned.check(model)
    contents = Contents(model, "model")
    require_whole(model, contents, contents.doubtful)
    tokens = contents.tokens()
    tree = map_structure(lambda x: xumo.to_cpu(x) if xumo.is_array(x) else x, contents.tree)
    return restoring.from_memory, (tree, contents.encoder.needed, tokens)


def is_archive(place: Any, scope: Scope) -> bool:
    name = os.fsdecode(place).lower() if files.is_path(place) else ""
    if name.endswith(_OTHER_FORMATS) or (name.endswith(".keras") and scope != "model"):
        raise DNNValueError(
            f"The suffix of {files.name_of(place)} stands for another format than that of "
            f'{"a checkpoint" if scope == "model" else "weights alone"}. End the name with ".h5".'
        )
    return name.endswith(".keras")


@contextmanager
def _reading(place: Any, *, keras: bool = False) -> Iterator[Any]:
    """Yield the tree of a checkpoint or, if that will do, a `KerasFile`."""
    from dnn.saving.checkpoint import hdf5

    with files.opened(place) as file, blaming(files.name_of(place)):
        kind = _format(file, hdf5.SIGNATURE)
        if kind == "dnn":
            with hdf5.read(file) as (tree, size), restoring.within_limits(tree, size):
                yield tree
            return
        from dnn.saving.keras import reading

        with reading.opened(file, zipped=kind == "zip") as source:
            if not keras and not isinstance(source, dict):
                raise DNNValueError("Keras wrote it, so training cannot go on exactly from it.")
            yield source


def _format(file: IO[bytes], signature: bytes) -> str:
    """Tell formats apart by their first bytes. Older HDF5 metadata has no checksums."""
    file.seek(0)
    head = file.read(36)
    if head.startswith(signature + b"\x03"):
        end, size = int.from_bytes(head[28:], "little"), file.seek(0, os.SEEK_END)
        if end == size:
            return "dnn"
        cause = "was cut short" if size < end else "is damaged, or more was written after it"
        raise DNNValueError(f"It should have {end:,} bytes, but has {size:,}: it {cause}.")
    if head.startswith((signature, b"PK")):
        return "zip" if head.startswith(b"PK") else "keras"
    kind = "not an HDF5 file or a zip archive" if head else "empty"
    raise DNNValueError(f"It is {kind}. Expected a file that dnn or Keras has written.")
