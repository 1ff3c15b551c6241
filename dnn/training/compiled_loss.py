"""The losses given to `compile`, each matched to an output."""

from collections.abc import Sequence
from typing import Any

from dnn import losses, metrics, ops
from dnn.core import arguments, tree
from dnn.core.errors import DNNValueError
from dnn.core.revision import Tracked
from dnn.graph import Tensor
from dnn.losses.loss import LossFunctionWrapper
from dnn.losses.skipping import skip_on_data
from dnn.training.outputs import output_names, per_output

Triple = tuple[Any, Any, Any]


class CompiledLoss(Tracked):
    """The weighted sum of each output's loss."""

    def __init__(self, loss: Any, loss_weights: Any, declared: Sequence[str] | None) -> None:
        self._losses = tree.map_structure(_as_loss, loss)
        self._weights = tree.map_structure(_as_weight, loss_weights)
        self._declared = declared
        self.names: list[str] = []
        self.losses: list[losses.Loss | None] = []
        self.trackers: dict[str, metrics.Mean] = {}

    def match(self, y_pred: Any) -> None:
        names = output_names(y_pred, self._declared)
        self.losses = per_output("loss", self._losses, names)
        self._factors = per_output("loss_weights", self._weights, names, optional=names)
        scored = [name for name, loss in zip(names, self.losses, strict=True) if loss]
        self._unscored = [name for name in names if name not in scored]
        if isinstance(y_pred, dict) and isinstance(self._losses, dict):
            # Keras reports these in the order in which the losses were written.
            scored = list(dict.fromkeys([key for key in self._losses if key in scored] + scored))
        if len(scored) > 1:
            self.trackers = {name: metrics.Mean(f"{name}_loss") for name in scored}
        self.names = names

    def resume(self, matched: list[str]) -> None:
        """Take the names of the outputs that a saved model had `matched` its losses to."""
        if matched and not self.names:
            self._declared = matched

    def triples(self, y: Any, y_pred: Any, sample_weight: Any) -> Sequence[Triple]:
        """Return the targets, the predictions and the sample weights of each output."""
        if not self.names:
            self.match(y_pred)
        if type(y) is type(y_pred) is Tensor and not isinstance(sample_weight, tree.CONTAINERS):
            return [(y, y_pred, sample_weight)]
        names, scored = self.names, len(self.names) - len(self._unscored)
        if y is not None and not isinstance(y, dict) and len(tree.flatten(y)) != len(names):
            if len(tree.flatten(y)) != scored:
                raise DNNValueError(
                    f"`y` must hold an array for each of the model's {len(names)} outputs {names}, "
                    f"but holds {len(tree.flatten(y))}."
                )
            y = dict(
                zip((n for n in names if n not in self._unscored), tree.flatten(y), strict=True)
            )
        targets = per_output("y", y, names, optional=self._unscored)
        weights = per_output("sample_weight", sample_weight, names, optional=names)
        return list(zip(targets, tree.flatten(y_pred), weights, strict=True))

    def __call__(self, y: Any, y_pred: Any, sample_weight: Any) -> list[Tensor]:
        """Return each output's term of the total loss."""
        if self._losses is None:
            return []
        return skip_on_data(self, CompiledLoss._terms, y, y_pred, sample_weight)

    def _terms(self, y: Any, y_pred: Any, sample_weight: Any) -> list[Tensor]:
        terms: list[Tensor] = []
        triples = self.triples(y, y_pred, sample_weight)
        for name, loss, factor, (target, output, weights) in zip(
            self.names, self.losses, self._factors, triples, strict=True
        ):
            if loss is None:
                continue
            if target is None:
                raise DNNValueError(f"{loss.label} needs targets for {name!r}, but `y` has none.")
            value = loss(target, output, weights)
            if self.trackers:
                self.trackers[name].update_state(ops.mean(value.detach()), len(output))
            terms.append(value if factor is None else value * factor)
        return terms


def _as_loss(identifier: Any) -> losses.Loss | None:
    loss = losses.get(identifier)
    return loss if loss is None or isinstance(loss, losses.Loss) else LossFunctionWrapper(loss)


def _as_weight(weight: Any) -> Any:
    if weight is None or isinstance(weight, Tensor):
        return weight
    return arguments.number("compile", "loss_weights", weight)
