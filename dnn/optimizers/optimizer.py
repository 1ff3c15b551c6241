"""`Optimizer`: everything about an update except its formula."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, Self

import numpy as np

from dnn import xumo
from dnn.core import arguments, checks, foreign, hooks, journal
from dnn.core.config import argument_names
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.core.members import is_dnns
from dnn.core.names import Name
from dnn.core.registry import Registry
from dnn.graph import Param, Tensor, TensorLike, no_grad
from dnn.graph.context import context
from dnn.graph.tensor import wrap
from dnn.graph.transfer import relocate
from dnn.optimizers import gradients, schedules
from dnn.optimizers.state import ACCUMULATOR, AVERAGE, Rate, StateOwner
from dnn.runtime import kernels
from dnn.xumo import Array

registry = Registry("optimizer")
serialize, deserialize = registry.serialize, registry.deserialize
_revocable = ContextVar("revocable", default=False)
# What an update may involve beside its formula, and the values that involve nothing.
_options_of = attrgetter("clipnorm", "clipvalue", "global_clipnorm", "weight_decay", "use_ema")
_rules_of = attrgetter("constraint", "learning_rate_multiplier")
_NO_OPTIONS, _NO_RULES = (None, None, None, None, False), (None, 1)


@contextmanager
def revocable_updates() -> Iterator[None]:
    """Make kernels update copies, for a step that may still fail after an update."""
    token = _revocable.set(True)
    try:
        yield
    finally:
        _revocable.reset(token)


@hooks.refused(
    "_apply_weight_decay _backend_apply_gradients _backend_update_step _clip_gradients "
    "_use_weight_decay",
    "Move its work into `update_step`, or override `apply`.",
)
class Optimizer(StateOwner):
    """Updates weights from their gradients, all of them or none.

    A subclass lists its state per weight in `slot_names` and defines `update_step`. One that makes
    its state in `build`, as in Keras, works too.

    Args:
        learning_rate: A number, a schedule, or a function of no arguments.
        weight_decay: Shrinks each weight by this share of the learning rate before its update.
        clipnorm: The largest norm of each gradient.
        clipvalue: The largest magnitude of each element.
        global_clipnorm: The largest norm of all gradients together.
        use_ema: Keeps a moving average of each weight, which replaces it at the end of `fit`.
        ema_momentum: The share of the average that each step keeps.
        ema_overwrite_frequency: Also replaces the weights after every so many updates.
        gradient_accumulation_steps: Updates once in so many steps, from their mean gradient.
    """

    _has_kernel = False
    # An overflow in a running sum of squares would stop a weight for good, so it is refused.
    _squares_gradients = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Only the class that defines the formula can know that its kernel computes it.
        formula = next(base for base in cls.__mro__ if "update_step" in vars(base))
        cls._has_kernel = formula is not Optimizer and "_fused_update" in vars(formula)

    def __init__(
        self,
        learning_rate: Rate,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
        **unknown: Any,
    ) -> None:
        self._reject(unknown)
        arguments.reject_unsupported(self, loss_scale_factor=loss_scale_factor)
        super().__init__(learning_rate)
        self.name = Name(self, name).text
        self.loss_scale_factor = None
        self.weight_decay = self._optional("weight_decay", weight_decay)
        self.clipnorm = self._optional("clipnorm", clipnorm)
        self.clipvalue = self._optional("clipvalue", clipvalue)
        self.global_clipnorm = self._optional("global_clipnorm", global_clipnorm)
        if [clipnorm, clipvalue, global_clipnorm].count(None) < 2:
            raise DNNValueError(
                f"{type(self).__name__} takes only one of `clipnorm`, `clipvalue` and "
                f"`global_clipnorm`, but got {clipnorm}, {clipvalue} and {global_clipnorm}."
            )
        self.use_ema = arguments.flag(self, "use_ema", use_ema)
        self.ema_momentum = arguments.number(self, "ema_momentum", ema_momentum, 0, 1)
        self.ema_overwrite_frequency = self._optional_count(
            "ema_overwrite_frequency", ema_overwrite_frequency
        )
        steps = self._optional_count("gradient_accumulation_steps", gradient_accumulation_steps)
        self.gradient_accumulation_steps = None if steps == 1 else steps
        self._reported: set[Param] = set()

    def _reject(self, unknown: dict[str, Any]) -> None:
        for old, new in (("lr", "`learning_rate`"), ("decay", "a schedule or `weight_decay`")):
            if old in unknown:
                raise DNNValueError(f"{type(self).__name__} has no `{old}`; write {new}.")
        arguments.reject_unknown(self, unknown, argument_names(type(self)) if unknown else ())

    def _optional(self, name: str, value: float | None) -> float | None:
        return None if value is None else arguments.number(self, name, value, 0)

    def _optional_count(self, name: str, value: int | None) -> int | None:
        return None if value is None else arguments.integer(self, name, value, 1)

    def _patterns(self, name: str, value: Iterable[str] | None) -> list[str]:
        try:
            patterns = [value] if isinstance(value, str) else list(value or ())
            re.compile("|".join(patterns))
        except (re.error, TypeError):
            raise arguments.invalid(self, name, "a list of regular expressions", value) from None
        return patterns

    def exclude_from_weight_decay(
        self, var_list: Iterable[Param] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these weights, and those in whose `name` one of these patterns is found."""
        weights = list(() if var_list is None else var_list)
        if not all(isinstance(weight, Param) for weight in weights):
            raise arguments.invalid(self, "var_list", "weights (names go in `var_names`)", var_list)
        self._undecayed_names = self._patterns("var_names", var_names)
        self._undecayed = set(weights)

    def update_step(self, gradient: Tensor, variable: Param, learning_rate: float) -> None:
        """Update one weight and its `slots`, with their `assign` methods."""
        raise NotImplementedError(f"{type(self).__name__} must define `update_step`.")

    def assign(self, variable: Param, value: TensorLike) -> None:
        """Set `variable` to `value`, in an `update_step` of your own."""
        variable.assign(value)

    def assign_add(self, variable: Param, value: TensorLike) -> None:
        """Add `value` to `variable`, in an `update_step` of your own."""
        variable.assign_add(value)

    def assign_sub(self, variable: Param, value: TensorLike) -> None:
        """Subtract `value` from `variable`, in an `update_step` of your own."""
        variable.assign_sub(value)

    def scale_loss(self, loss: TensorLike) -> TensorLike:
        """Return the loss as it is: dnn has no mixed precision, and so no loss scaling."""
        return loss

    def apply_gradients(self, grads_and_vars: Iterable[tuple[TensorLike, Param]]) -> Param:
        """Take one step, like `apply`, from (gradient, variable) pairs. Return the step count."""
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
        return self._iterations

    def apply(
        self, grads: Iterable[TensorLike], trainable_variables: Iterable[Param] | None = None
    ) -> None:
        """Take one step. None is skipped; NaN or infinity raises and changes nothing."""
        if trainable_variables is None and not self.built:
            raise DNNTypeError(
                f"{type(self).__name__}.apply needs the weights, or an earlier `build(weights)`."
            )
        variables = list(self._built_for if trainable_variables is None else trainable_variables)
        weights, arrays = gradients.pair_up(list(grads), variables, self._reported)
        if context.shard is not None:
            weights, arrays = context.shard.gradients(variables, weights, arrays)
        if not self.built:
            self._build_once(variables)
        with gradients.common_device(weights) as device:
            # Another model that shares these weights may have moved them.
            if xumo.gpu_in_use():
                relocate([p for w in weights for p in self._state_of(w).values()], device)
            self._apply_arrays(weights, arrays, fused=all(map(kernels.fits, arrays)))

    def stateless_apply(
        self,
        optimizer_variables: Iterable[TensorLike],
        grads: Iterable[TensorLike],
        trainable_variables: Iterable[TensorLike],
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the weights and `variables` that a step from these values gives; change none."""
        weights = list(self._built_for)
        with journal.suspended(), journal.Transaction(keep=False), revocable_updates():
            self.set_weights(optimizer_variables)
            for weight, value in self._matched(weights, list(trainable_variables), "").items():
                weight.assign(value)
            self.apply(grads)
            return [w.detach() for w in weights], [v.detach() for v in self.variables]

    def _apply_arrays(self, weights: list[Param], arrays: list[Array], *, fused: bool) -> None:
        """Take a step from gradients that are known to have their weights' shapes and types."""
        steps, count = self.gradient_accumulation_steps, self._iterations.data.item() + 1
        limits = self.clipnorm, self.clipvalue, self.global_clipnorm
        if steps:
            sums = [self._state_of(weight)[ACCUMULATOR] for weight in weights]
            arrays = [_fresh(total.data + g, g) for total, g in zip(sums, arrays, strict=True)]
        gradients.check_finite(weights, arrays, fused, self._squares_gradients and not any(limits))
        due, in_place = not steps or count % steps == 0, False
        constrained = [(w, w.constraint) for w in weights if w.constraint is not None]
        with journal.Transaction():
            if steps:
                for total, array in zip(sums, arrays, strict=True):
                    total._adopt(_fresh(array * 0, array) if due else array)
            if due:
                means = [_fresh(array / steps, array) for array in arrays] if steps else arrays
                rate = self.learning_rate  # A subclass may compute it.
                rate = rate.data.item() if rate is self._learning_rate else self._as_rate(rate)
                # Above 1, a finite gradient can give an infinite step, which must be undone.
                final = not (constrained or _revocable.get() or rate > 1)
                clipped = gradients.clip(means, *limits)
                in_place = self._update_weights(weights, clipped, rate, fused, final)
                if rate > 1:
                    gradients.check_updated(weights, rate)
            self._iterations._adopt(np.array(count, np.int64))
            if in_place:
                checks.commit()  # The old values are gone, so the step stands from here on.
            for weight, constraint in constrained:
                weight.assign(constraint(weight.detach()))
            if self.use_ema:
                self._update_averages(weights, (count - 1) // (steps or 1))

    def _update_weights(
        self, weights: list[Param], arrays: list[Array], rate: float, fused: bool, final: bool
    ) -> bool:
        """Apply the decay and the formula. Only if `final` may that be in place: tell if it was."""
        self._decay_weights(weights, rate)
        with no_grad():
            for weight, array in zip(weights, arrays, strict=True):
                self.update_step(wrap(array), weight, rate * weight.learning_rate_multiplier)
        return False

    @property
    def _update_number(self) -> int:
        """The number of the update that is being made, counted from 1."""
        count: int = self._iterations.data.item()
        return count // (self.gradient_accumulation_steps or 1) + 1

    def _decay_weights(self, weights: list[Param], rate: float) -> None:
        if self.weight_decay:
            self._shrink_weights(weights, self.weight_decay * rate)

    def _shrink_weights(self, weights: list[Param], share: float) -> None:
        names = "|".join(self._undecayed_names)
        for weight in weights:
            if weight not in self._undecayed and not (names and re.search(names, weight.name)):
                # Not a product with 1 - share, which rounds away most of a small share.
                shrunk = weight.data * (-share * weight.learning_rate_multiplier)
                shrunk += weight.data
                weight._adopt(_fresh(shrunk, weight.data))

    def _update_averages(self, weights: list[Param], earlier_updates: int) -> None:
        momentum = self.ema_momentum if earlier_updates else 0.0
        for weight in weights:
            average = self._state_of(weight)[AVERAGE]
            mixed = average.data * momentum
            mixed += weight.data * (1 - momentum)
            average._adopt(_fresh(mixed, weight.data))
        period = self.ema_overwrite_frequency
        if period and (earlier_updates + 1) % period == 0:
            self.finalize_variable_values(weights)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "learning_rate" in config:
            scheduled = self._rate_schedule is not None
            config["learning_rate"] = (
                self._rate_schedule if scheduled else self._learning_rate.item()
            )
        if is_dnns(self):  # These may have been set, or unset, since.
            for name in ("weight_decay", "clipnorm", "clipvalue", "global_clipnorm"):
                if getattr(self, name) is not None or name in config:
                    config[name] = getattr(self, name)
        return config

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: Mapping[str, Any] | None = None
    ) -> Self:
        """Return a new optimizer, without state, from what `get_config` returned."""
        if isinstance(rate := config.get("learning_rate"), dict):
            config = {**config, "learning_rate": schedules.deserialize(rate, custom_objects)}
        return cls(**config)


def _fresh(result: Array, beside: Array) -> Array:
    """Arithmetic on an array without axes gives a scalar, which no kernel takes."""
    return xumo.get_array_module(beside).asarray(result)


def get(identifier: Any) -> Optimizer | None:
    """Return the optimizer that a config stands for, or a name, with its default settings."""
    named = isinstance(identifier, str | type | dict)
    optimizer = registry.get(identifier) if named else identifier
    if not isinstance(optimizer, Optimizer | None):
        foreign.refuse(optimizer)
        raise DNNTypeError(
            f"Expected a dnn optimizer, or a name such as 'adam', but got {identifier!r}."
        )
    return optimizer
