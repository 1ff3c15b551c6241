"""A table of the epochs, in a file."""

import csv
import io
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from dnn.callbacks.callback import Callback, despite_deletion, local_path
from dnn.core import arguments, files, ignored, names
from dnn.core.errors import DNNValueError

_MISSING = "NA"
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class CSVLogger(ignored.Checked, Callback):
    """Writes a row for each epoch, in UTF-8. A key that appears late gets a new column.

    Args:
        append: Continues the table in an existing file, under its header.
    """

    _only_reports = True

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        self.filename = local_path(self, "filename", filename)
        if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
            raise arguments.invalid(self, "separator", "one character, such as ','", separator)
        self.sep = separator
        self.append = arguments.flag(self, "append", append)
        self._table: list[list[str]] = []

    def on_train_begin(self, logs: Any = None) -> None:
        path = Path(self.filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        # An old table is replaced only by the first row, since `fit` may fail before that.
        with path.open("a"):
            old = path.read_bytes() if self.append and path.is_file() else b""
        try:
            text = io.StringIO(old.decode("utf-8-sig"), newline="")
            rows = csv.reader(text, delimiter=self.sep, skipinitialspace=self.sep != " ")
            self._table = [row for row in rows if any(map(str.strip, row))]
        except (UnicodeDecodeError, csv.Error) as error:
            raise DNNValueError(
                f"CSVLogger cannot append to {self.filename!r}: {error}. Save it as CSV in UTF-8, "
                "or pass another file."
            ) from None
        if self._table and "epoch" not in self._columns(["epoch"]):
            raise DNNValueError(
                f"CSVLogger cannot append to {self.filename!r}: its header {self._table[0]!a} has "
                "no column 'epoch'. Pass the `separator` that wrote it, or another file."
            )
        if old and not old.endswith(b"\n"):
            self._rewrite()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = logs or {}
        row = {"epoch": str(epoch)}
        for key in sorted(logs):
            name = _cell(key).strip()
            row[names.unused(name, set(row), {}) if name in row else name] = _cell(logs[key])
        written = len(self._table)
        if not self._table:
            # As in Keras, there are columns for a validation that may come later.
            later = not any(key.startswith("val_") for key in logs)
            self._table.append([*row, *(f"val_{key}" for key in sorted(logs) if later)])
        elif added := [key for key in row if key not in self._columns(row)]:
            width = max(map(len, self._table))
            header, *rows = (old + [""] * (width - len(old)) for old in self._table)
            self._table = [header + added, *(old + [_MISSING] * len(added) for old in rows)]
            self._rewrite()
        self._table.append([row.get(key, _MISSING) for key in self._columns(row)])
        if not written and os.path.isfile(self.filename) and os.path.getsize(self.filename):
            self._rewrite()
            return
        try:
            with open(os.open(self.filename, _APPEND), "ab") as file:
                file.write(self._encoded(self._table[written:]))
        except FileNotFoundError:  # Somebody has deleted it, and gets the whole table again.
            self._rewrite()

    def saved_state(self) -> dict[str, Any]:
        return {"filename": self.filename, "table": list(self._table)}

    def restore_state(self, state: dict[str, Any]) -> None:
        if state["filename"] == self.filename:
            self._table = list(state["table"])
            self._rewrite()

    def _rewrite(self) -> None:
        # A pipe or a terminal cannot take back what it was sent.
        if os.path.isfile(self.filename) or not os.path.exists(self.filename):
            despite_deletion(lambda: files.replace(self.filename, self._encoded(self._table)))

    def _columns(self, keys: Collection[str]) -> list[str]:
        """Return the header, with the names that are among `keys` spelt as they are there."""
        header, spelt = [name.strip() for name in self._table[0]], {k.lower(): k for k in keys}
        return [name if name in keys else spelt.get(name.lower(), name) for name in header]

    def _encoded(self, rows: list[list[str]]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self.sep).writerows(rows)
        return text.getvalue().encode()


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    if isinstance(value, (list, tuple)) or np.ndim(value):
        return f'"[{", ".join(map(str, value))}]"'
    return "" if value is None else str(value)
