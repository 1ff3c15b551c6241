"""Logging for TensorBoard."""

import os
import time
from typing import Any

import numpy as np

from dnn.callbacks import events
from dnn.callbacks.callback import Callback, Logs, local_path, plain_logs, step_period
from dnn.core import absent, arguments, hooks, ignored, names


@absent.members
@hooks.refused(
    "_collect_learning_rate _log_batch_metrics _log_epoch_metrics",
    "Override `on_epoch_end`, and add to its `logs`.",
)
class TensorBoard(ignored.Checked, Callback):
    """Writes events into `log_dir/train` and `log_dir/validation`, with Keras's tags.

    Args:
        histogram_freq: Logs a histogram of each weight every so many epochs; 0 for never.
        write_graph: Logs the layers and their connections.
        write_images: Logs the weights as images too, along with the histograms.
        update_freq: "epoch"; or "batch" or a number of steps, to log the running metrics as well.
    """

    _accepts_tensors = _only_reports = True

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: str | int = "epoch",
        profile_batch: Any = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: Any = None,
    ) -> None:
        arguments.reject_unsupported(
            self,
            profile_batch=profile_batch or None,
            embeddings_freq=embeddings_freq or None,
            embeddings_metadata=embeddings_metadata,
        )
        self.log_dir = local_path(self, "log_dir", log_dir)
        self.histogram_freq = arguments.integer(self, "histogram_freq", histogram_freq, 0)
        self.write_graph = arguments.flag(self, "write_graph", write_graph)
        self.write_images = arguments.flag(self, "write_images", write_images)
        self.write_steps_per_second = arguments.flag(
            self, "write_steps_per_second", write_steps_per_second
        )
        self.update_freq = 1 if update_freq == "batch" else update_freq
        self._period = step_period(self, "update_freq", self.update_freq)
        self._hears_batches = bool(self._period or write_steps_per_second)
        events.require_tensorboard()
        self._files: dict[str, events.EventFile] = {}
        self._steps = 0
        self._speeds: dict[str, float] = {}
        self._start_clocks()

    def on_train_begin(self, logs: Any = None) -> None:
        # Going on from the optimizer's count keeps a second `fit` from overwriting the first.
        self._steps = int(self.model.optimizer.iterations) if self.model.optimizer else 0
        train = self._file("train")
        if self.write_graph:
            train.graph(_nodes(self.model))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._start_clocks()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps += 1
        if self._period and self._steps % self._period == 0:
            scalars = plain_logs(logs or {}) | self._speed("batch")
            self._file("train").scalars("batch_{}", scalars, self._steps)

    def on_test_begin(self, logs: Any = None) -> None:
        self._speeds = self._speed("epoch")  # Before validation, which takes time but no steps.

    def on_test_end(self, logs: Any = None) -> None:
        step = int(self.model.optimizer.iterations) if self.model.optimizer else self._steps
        self._file("validation").scalars("evaluation_{}_vs_iterations", logs or {}, step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = logs or {}
        trained = {key: value for key, value in logs.items() if not key.startswith("val_")}
        if self.model.optimizer:
            trained.setdefault("learning_rate", float(self.model.optimizer.learning_rate))
        trained |= self._speeds or self._speed("epoch")
        self._file("train").scalars("epoch_{}", trained, epoch)
        if validated := {key[4:]: value for key, value in logs.items() if key.startswith("val_")}:
            self._file("validation").scalars("epoch_{}", validated, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            self._log_weights(epoch)

    def saved_state(self) -> dict[str, Any]:
        return {"steps": self._steps}

    def restore_state(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        self._start_clocks()

    def _log_weights(self, epoch: int) -> None:
        file, taken, counts = self._file("train"), set[str](), dict[str, int]()
        for weight in self.model.weights:
            tag, values = names.unused(weight.path, taken, counts), weight.numpy()
            file.histogram(f"{tag}/histogram", values, epoch)
            if self.write_images and values.size:
                file.image(f"{tag}/image", _as_picture(values), epoch)

    def _start_clocks(self) -> None:
        self._clocks = dict.fromkeys(("epoch", "batch"), (time.perf_counter(), self._steps))
        self._speeds = {}

    def _speed(self, clock: str) -> Logs:
        if not self.write_steps_per_second:
            return {}
        (then, steps), now = self._clocks[clock], time.perf_counter()
        self._clocks[clock] = now, self._steps
        return {"steps_per_second": (self._steps - steps) / max(now - then, 1e-9)}

    def _file(self, run: str) -> events.EventFile:
        if run not in self._files:
            self._files[run] = events.EventFile(os.path.join(self.log_dir, run))
        return self._files[run]

    def _close(self) -> None:
        self._files = {}


def _nodes(model: Any) -> list[tuple[str, str, list[str]]]:
    """Return the name, the kind and the sources of each call in the model, or of each layer."""
    labels, graph = model._labels(), model._find_graph()
    if graph is None:
        return [(label, type(layer).__name__, []) for layer, label in labels.items()]
    taken, counts, called = set[str](), dict[str, int](), dict[Any, str]()
    nodes = []
    for link in dict.fromkeys([*(x.link for x in graph.inputs), *graph.links]):
        kind = type(link.layer_node).__name__
        name = labels.get(link.layer_node) or getattr(link.layer_node, "name", kind)
        sources = [called[x.link] for x in link.inputs if x.link in called]
        called[link] = names.unused(name, taken, counts)
        nodes.append((called[link], kind, sources))
    return nodes


def _as_picture(values: Any) -> Any:
    """Return a weight as grey levels, with a row for each output unit; a vector is one row."""
    table = values.reshape(-1, values.shape[-1]).T if values.ndim > 1 else values.reshape(1, -1)
    table = np.nan_to_num(table.astype("float64"), posinf=0, neginf=0)
    return ((table - table.min()) * (255 / (np.ptp(table) or 1))).round().astype("uint8")
