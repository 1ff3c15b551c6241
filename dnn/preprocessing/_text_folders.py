"""`text_dataset_from_directory`."""

import codecs
import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dnn.core import arguments
from dnn.core.errors import DNNValueError
from dnn.preprocessing._folders import Folder

_OWNER = "text_dataset_from_directory"


def text_dataset_from_directory(
    directory: str | os.PathLike[str],
    labels: Any = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    max_length: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool | None = None,
    format: str = "tf",
    verbose: bool = True,
    *,
    encoding: str | None = None,
) -> Any:
    """Return a `Dataset` of `(texts, labels)` from .txt files, with a subfolder for each class.

    Every line break becomes "\\n". For the other arguments see `image_dataset_from_directory`.

    Args:
        max_length: The most characters to keep of a file.
        encoding: That of the files that are not marked as UTF-8, UTF-16 or UTF-32 by their first
            bytes. By default UTF-8.
    """
    arguments.choice(_OWNER, "format", format, ("tf",))
    if max_length is not None:
        arguments.integer(_OWNER, "max_length", max_length, 1)
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise arguments.invalid(_OWNER, "encoding", "a name such as 'cp1252'", encoding) from None
    return Folder(
        _OWNER,
        directory,
        labels=labels,
        label_mode=label_mode,
        class_names=class_names,
        batch_size=batch_size,
        shuffle=shuffle,
        seed=seed,
        validation_split=validation_split,
        subset=subset,
        follow_links=follow_links,
        verbose=verbose,
        kind=".txt",
        wanted=lambda path: path.lower().endswith(".txt"),
    ).load(lambda path: _read(path, encoding)[:max_length])


def _read(path: str, encoding: str | None) -> str:
    content = Path(path).read_bytes()
    marked = json.detect_encoding(content)
    chosen = (encoding or marked) if marked == "utf-8" else marked
    try:
        return io.TextIOWrapper(io.BytesIO(content), chosen).read()
    except UnicodeError as error:
        raise DNNValueError(
            f"{path} is not {chosen} text: {error}. Save it as UTF-8, or pass its `encoding`, such "
            f"as 'cp1252', to {_OWNER}."
        ) from error
