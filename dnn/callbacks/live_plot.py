"""`LivePlot`: the curves of a `fit` while it runs."""

import io
import os
import sys
import time
from pathlib import Path
from typing import Any

from dnn.callbacks import plots
from dnn.callbacks.callback import Callback, despite_deletion, local_path
from dnn.callbacks.history import History
from dnn.callbacks.progress import in_notebook
from dnn.core import arguments, files
from dnn.core.errors import DNNValueError
from dnn.core.extras import require

# After each picture, training runs at least so many times as long as drawing it took.
_REST = 10


class LivePlot(Callback):
    """Redraws the picture of `History.plot` as the epochs end: in a notebook, or in a file.

    A `fit` with an `initial_epoch` continues the curves of the one before it.

    Args:
        metrics: The names of those to draw; by default all.
        filepath: A picture to keep up to date, such as "curves.png". Outside a notebook, required.
        interval: The least number of seconds between two pictures; more, if drawing would slow the
            training. 0 draws every epoch. The last one is always drawn.
    """

    _only_reports = True

    def __init__(
        self,
        metrics: plots.Names = None,
        filepath: str | os.PathLike[str] | None = None,
        interval: float = 1.0,
    ) -> None:
        self.metrics = None if metrics is None else plots.listed("LivePlot", metrics)
        self.filepath = None if filepath is None else local_path(self, "filepath", filepath)
        self.interval = arguments.number(self, "interval", interval, 0)
        canvas = require("matplotlib.backend_bases", "plot", "LivePlot").FigureCanvasBase
        formats = canvas.get_supported_filetypes()
        if self.filepath and Path(self.filepath).suffix[1:].lower() not in formats:
            raise arguments.invalid(self, "filepath", "a name such as 'curves.png'", filepath)
        self._history = History()
        self._stale = False
        self._due = 0.0
        self._output: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._due, self._output = 0.0, None
        if self.filepath:
            Path(self.filepath).parent.mkdir(parents=True, exist_ok=True)
        if in_notebook(sys.stdout):
            from IPython.display import display

            # Reserved now, so that the picture stays above the lines of the epochs.
            self._output = display({"text/plain": ""}, raw=True, display_id=True)
        elif not self.filepath:
            raise DNNValueError(
                "LivePlot has nowhere to draw outside a notebook. Give it a `filepath`, such as "
                "'curves.png'."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._history.epoch and epoch <= self._history.epoch[-1]:
            self._history = History()
        self._history.on_epoch_end(epoch, logs)
        self._stale = True
        if time.monotonic() >= self._due:
            self._draw()

    def on_train_end(self, logs: Any = None) -> None:
        self._close()

    def saved_state(self) -> dict[str, Any]:
        return self._history.saved_state()

    def restore_state(self, state: dict[str, Any]) -> None:
        self._history.restore_state(state)

    def _close(self) -> None:
        if self._stale:
            self._draw()

    def _draw(self) -> None:
        from matplotlib.figure import Figure

        self._stale, start = False, time.monotonic()
        figure = Figure(layout=plots.layout())  # Unknown to pyplot, which would keep it.
        plots.draw(figure, plots.curves("LivePlot", self._history, self.metrics))
        if self._output is not None:
            self._output.update(plots.as_image(figure))
        if self.filepath:  # Replaced whole, for a viewer that is watching it.
            picture = io.BytesIO()
            figure.savefig(picture, format=Path(self.filepath).suffix[1:], dpi=150)
            despite_deletion(lambda: files.replace(self.filepath, picture.getvalue()))
        now = time.monotonic()
        self._due = now + max(self.interval, _REST * (now - start)) if self.interval else now
