"""`SKLearnClassifier` and `SKLearnRegressor`."""

from typing import Any, Self

import numpy as np

from dnn import ops
from dnn.core import arguments, extras
from dnn.core.errors import DNNShapeError, DNNValueError
from dnn.graph import no_grad
from dnn.layers.base.forms import Signature
from dnn.models import Model
from dnn.wrappers import _outputs
from dnn.wrappers._cloning import untrained

base, metaestimators, multiclass, validation = (
    extras.require(f"sklearn.{name}", "sklearn", "dnn.wrappers")
    for name in ("base", "utils.metaestimators", "utils.multiclass", "utils.validation")
)


class _Estimator(base.BaseEstimator):  # type: ignore[misc, name-defined]
    """A model as an estimator.

    Args:
        model: A compiled model, of which each `fit` trains a clone; or a function of the
            keywords `X` and `y` that returns one. The clone has new trainable weights, and keeps
            what is frozen or adapted.
        warm_start: Whether `fit` goes on from the last one. A given model is then trained itself.
        model_kwargs: More keywords for the function.
        fit_kwargs: Keywords for the model's `fit`. Those given to `fit` here take precedence.

    Attributes:
        model_: The trained model.
        history_: What its `fit` returned.
    """

    model_: Model
    # What `set_fit_request` may ask for.
    __metadata_request__fit = dict.fromkeys(
        Signature(Model.fit).names.keys() - {"x", "y", "sample_weight"}
    )

    def __init__(
        self,
        model: Any,
        warm_start: bool = False,
        model_kwargs: dict[str, Any] | None = None,
        fit_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.warm_start = warm_start
        self.model_kwargs = model_kwargs
        self.fit_kwargs = fit_kwargs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def epoch_(self) -> int:
        """How many epochs the last `fit` ran."""
        return len(self.history_.epoch) if hasattr(self, "history_") else 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> Self:
        """Train the model. The keywords go to its `fit`."""
        anew = not (self.warm_start and hasattr(self, "model_"))
        if anew and hasattr(self, "model_"):
            del self.model_  # Should this fit fail, it would not match the new classes.
        X, y = self._checked(X, y, anew)
        model = self._new_model(X, self._encoded(y)) if anew else self.model_
        options = {**(self.fit_kwargs or {}), **kwargs}
        if sample_weight is not None:
            options["sample_weight"] = validation._check_sample_weight(sample_weight, X)
        targets = self._targets(model, X, y)
        if isinstance(given := options.get("validation_data"), tuple | list):
            held_x, held_y = self._checked(given[0], given[1], False)
            options["validation_data"] = held_x, self._targets(model, held_x, held_y), *given[2:]
        self.history_ = model.fit(X, targets, **self._translated(options))
        self._trained(model, X)
        self.model_ = model
        return self

    def _trained(self, model: Model, X: Any) -> None:
        """Take note of the model that `fit` has trained."""

    def _checked(self, X: Any, y: Any, anew: bool) -> tuple[Any, Any]:
        raise NotImplementedError

    def _encoded(self, y: Any) -> Any:
        """Return the `y` that the function is given."""
        raise NotImplementedError

    def _targets(self, model: Model, X: Any, y: Any) -> Any:
        return self._encoded(y)

    def _translated(self, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def _new_model(self, X: Any, y: Any) -> Model:
        model = self.model
        if isinstance(model, Model) and self.model_kwargs:
            raise DNNValueError(f"{type(self).__name__} takes `model_kwargs` only with a function.")
        if callable(model) and not isinstance(model, Model):
            model = model(X=X, y=y, **(self.model_kwargs or {}))
        if not isinstance(model, Model) or model._compile_call() is None:
            expected = "a compiled dnn model, or a function that returns one"
            raise arguments.invalid(self, "model", expected, model)
        if model is not self.model or self.warm_start:
            return model
        return untrained(model, X[:1])

    def _outputs(self, X: Any) -> Any:
        validation.check_is_fitted(self)
        X = validation.validate_data(self, X, reset=False, allow_nd=True)
        return self.model_.predict(X, verbose=0)


def _sample_output(estimator: _Estimator, model: Model, X: Any) -> Any:
    with no_grad():
        output = model(X[:1], training=False)
    if not ops.is_tensor(output):
        raise DNNShapeError(f"{type(estimator).__name__} expects a model with one output.")
    return output


class SKLearnClassifier(base.ClassifierMixin, _Estimator):  # type: ignore[misc, name-defined]
    """A classifier of any labels. A function that makes the model is given them one-hot.

    The model has an output for each class or, for two classes, may have one for the second.

    Attributes:
        classes_: The labels, in the order of the model's outputs.
    """

    def decision_function(self, X: Any) -> Any:
        """Return the model's outputs; for two classes, how far the second is ahead."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Any:
        """Return for each sample the label in `classes_` that scores highest."""
        best = self._scores(X).argmax(1)
        return self.classes_[best]

    def _has_probabilities(self) -> bool:
        kind: _outputs.Kind | None
        if hasattr(self, "model_"):
            kind = self._output_kind
        elif isinstance(self.model, Model) and self.model.compiled:
            kind = _outputs.kind_before_fit(self.model)
        else:
            return True  # Only `fit` calls the function that makes the model.
        if kind in ("margins", "scores"):
            raise AttributeError(
                "SKLearnClassifier has probabilities only if the model gives them, as softmax and "
                "sigmoid do, or its loss has `from_logits=True`. Use `decision_function`."
            )
        return True

    @metaestimators.available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class. A model that gives none lacks this method."""
        return _outputs.probabilities(self._scores(X), self._output_kind)

    def _scores(self, X: Any) -> Any:
        y = self._outputs(X).astype("float64")
        if y.ndim == 2 and y.shape[1] > 1:
            return y
        other = {"logits": 0 * y, "margins": -y}.get(self._output_kind, 1 - y)
        return np.column_stack([other, y])

    def _trained(self, model: Model, X: Any) -> None:
        self._output_kind = _outputs.kind_of(model, X[:: max(len(X) // 256, 1)])

    def _checked(self, X: Any, y: Any, anew: bool) -> tuple[Any, Any]:
        X, y = validation.validate_data(self, X, y, reset=anew, allow_nd=True)
        multiclass.check_classification_targets(y)
        if anew:
            self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise DNNValueError("SKLearnClassifier needs two classes or more, but got one class.")
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise DNNValueError(
                f"SKLearnClassifier has the classes {self.classes_.tolist()}, but got "
                f"{unknown.tolist()} too."
            )
        return X, y

    def _encoded(self, y: Any) -> Any:
        return (y[:, None] == self.classes_).astype("float32")

    def _targets(self, model: Model, X: Any, y: Any) -> Any:
        """Return the labels in the form that the loss takes."""
        output, count = _sample_output(self, model, X), len(self.classes_)
        single = count == 2 and output.shape[1:] in ((), (1,))
        if not single and output.shape[1:] != (count,):
            raise DNNShapeError(
                f"SKLearnClassifier expects a model with an output for each of the {count} "
                f"classes, but its output has shape {(None, *output.shape[1:])}."
            )
        if "sparse" in _outputs.loss_name(model):
            return np.searchsorted(self.classes_, y)
        return self._encoded(y)[:, 1].reshape(-1, *output.shape[1:]) if single else self._encoded(y)

    def _translated(self, options: dict[str, Any]) -> dict[str, Any]:
        """Let `class_weight` be by label, as everywhere in scikit-learn."""
        weights, labels = options.get("class_weight"), self.classes_.tolist()
        if not isinstance(weights, dict):
            return options
        if not weights.keys() <= set(labels):
            raise arguments.invalid(self, "class_weight", f"a dict with keys in {labels}", weights)
        by_position = {i: weights.get(label, 1.0) for i, label in enumerate(labels)}
        return options | {"class_weight": by_position}


class SKLearnRegressor(base.RegressorMixin, _Estimator):  # type: ignore[misc, name-defined]
    """A regressor of one target or several. A function that makes the model is given columns."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any) -> Any:
        """Return the model's outputs, in the shape of the `y` that `fit` was given."""
        y = self._outputs(X)
        return y.astype("float64").reshape(len(y), *self._target_shape)

    def _checked(self, X: Any, y: Any, anew: bool) -> tuple[Any, Any]:
        options = {"allow_nd": True, "multi_output": True, "y_numeric": True}
        X, y = validation.validate_data(self, X, y, reset=anew, **options)
        if anew:
            self._target_shape = y.shape[1:]
        return X, y

    def _encoded(self, y: Any) -> Any:
        return y.reshape(len(y), -1)

    def _targets(self, model: Model, X: Any, y: Any) -> Any:
        output, columns = _sample_output(self, model, X), self._encoded(y)
        if output.size != columns.shape[1]:
            raise DNNShapeError(
                f"SKLearnRegressor expects a model with an output for each of the "
                f"{columns.shape[1]} targets, but its output has shape {(None, *output.shape[1:])}."
            )
        return columns.reshape(-1, *output.shape[1:])
