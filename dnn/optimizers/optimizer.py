"""`Optimizer`: everything about an update except its formula."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, ClassVar, Self

from dnn import xumo
from dnn.core import arguments, communicator, foreign, hooks, journal, revision
from dnn.core.config import argument_names
from dnn.core.errors import DNNTypeError, DNNValueError
from dnn.core.members import is_dnns, overrides
from dnn.core.names import Name
from dnn.core.registry import Registry
from dnn.graph import Param, Tensor, TensorLike
from dnn.graph.context import context, overriding
from dnn.graph.skipping import skip
from dnn.graph.tape import flush, runs_op_by_op
from dnn.graph.tensor import wrap
from dnn.graph.transfer import relocate
from dnn.optimizers import gradients, schedules, update
from dnn.optimizers.fused import FusedUpdate
from dnn.optimizers.state import Rate, StateOwner, host_value

registry = Registry("optimizer", package="dnn.optimizers")
serialize, deserialize = registry.serialize, registry.deserialize
_revocable = ContextVar("revocable", default=False)


@contextmanager
def revocable_updates() -> Iterator[None]:
    """Make optimizers update copies, for a step that may still fail after an update."""
    token = _revocable.set(True)
    try:
        yield
    finally:
        _revocable.reset(token)


@hooks.outdated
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

    _kernel: ClassVar[FusedUpdate | None] = None
    # An overflow in a running sum of squares would stop a weight for good, so it is refused.
    _squares_gradients = False
    # The step count's version and a schedule's answer, from the question until the update.
    _scheduled: tuple[int, float] | None = None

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
        revision.advance()

    def update_step(self, gradient: Tensor, variable: Param, learning_rate: float) -> None:
        """Update one weight and its `slots`, with their `assign` methods."""
        if numbers := self._coefficients(learning_rate, self._update_number):
            self._apply_formula(gradient, variable, *numbers)

    def _coefficients(self, rate: float, step: int) -> tuple[float, ...]:
        """Return the numbers of a built-in formula that change from one update to the next.

        `step` counts from 1. At a rate of 0 there may be none, which leaves the weight alone.
        """
        return (rate,)

    def _apply_formula(self, gradient: Tensor, variable: Param, *numbers: Any) -> None:
        """Update one weight. The `numbers` are its `_coefficients`, as floats or as Tensors."""
        raise NotImplementedError(f"{type(self).__name__} must define `update_step`.")

    def _kernel_settings(self) -> tuple[float, ...]:
        """Return the arguments that `_kernel` takes after the coefficients.

        They may change at every step, so their attributes can be `_unrelated`.
        """
        return ()

    def _decay_of(self, weight: Param) -> float | None:
        return self.weight_decay

    @property
    def _has_own_step(self) -> bool:
        return type(self).update_step is not _UPDATE_STEP or "update_step" in self.__dict__

    @property
    def _has_own_apply(self) -> bool:
        return type(self).apply is not _APPLY or "apply" in self.__dict__

    @property
    def _has_own_apply_gradients(self) -> bool:
        return overrides(self, Optimizer, "apply_gradients")

    @property
    def _update_number(self) -> int:
        """The number of the update that is being made, counted from 1."""
        return self._steps_taken() // (self.gradient_accumulation_steps or 1) + 1

    def _rate_of_step(self) -> float:
        """Return the rate. A schedule is asked once for each update, however often this is."""
        version = self._iterations._version
        if self._scheduled is not None and self._scheduled[0] == version:
            return self._scheduled[1]
        rate = self.learning_rate  # A subclass may compute it.
        if rate is self._learning_rate:
            return float(host_value(rate))
        self._scheduled = version, self._as_rate(rate)
        return self._scheduled[1]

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
        weights, tensors = gradients.pair_up(list(grads), variables, self._reported)
        journal.clock.updates += 1
        if communicator.size > 1 and (world := communicator.local.world) and not journal.is_open():
            tensors = world.in_own_loop(weights, tensors)
        if not self.built:
            self._build_once(variables)
        elif weights[0] not in self._kept and context.stream is None and not self._added:
            # A model checks for itself, and so does a subclass that keeps its state by position.
            self._refuse_strangers(variables)
        if self.use_ema and not update.is_traced():
            self._averages.prepare_to_train()
        if self._iterations._has_pending_write() or self._learning_rate._has_pending_write():
            flush()
        if not xumo.gpu_in_use():
            return self._update_on_cpu(weights, tensors)
        with gradients.common_device(weights) as device:
            # Another model that shares these weights may have moved them.
            relocate([p for w in weights for p in self._state_of(w).values()], device)
            if not device.is_gpu:
                return self._update_on_cpu(weights, tensors)
            with journal.Transaction():
                update.run(self, weights, tensors, not _revocable.get())

    def _update_on_cpu(self, weights: list[Param], grads: list[Tensor]) -> None:
        if update.is_traced():  # It ends a built-in step, whose transaction will run it.
            return update.run(self, weights, grads)
        # A transaction begins with a flush. Within a step, it is for what may raise halfway.
        guarded = (
            not journal.is_open()
            or self._has_own_step
            or runs_op_by_op()
            or any(weight.constraint is not None for weight in weights)
        )
        # The ranks have shared their gradients, so each records the same update.
        alone = nullcontext() if context.shard is None or guarded else overriding(shard=None)
        with journal.Transaction() if guarded else alone:
            skip(self, update.run, weights, grads)
            grads.clear()  # The plan has to return every gradient that is still alive.
            flush(final=not _revocable.get())

    def stateless_apply(
        self,
        optimizer_variables: Iterable[TensorLike],
        grads: Iterable[TensorLike],
        trainable_variables: Iterable[TensorLike],
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the weights and `variables` that a step from these values gives; change none."""
        weights = list(self._built_for)
        with journal.suspended(), journal.Transaction(keep=False), revocable_updates():
            for weight, value in self._matched(weights, list(trainable_variables), "").items():
                weight.assign(value)
            self.set_weights(optimizer_variables)
            self.apply(grads)
            return [wrap(w._data) for w in weights], [wrap(v._data) for v in self.variables]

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


_UPDATE_STEP, _APPLY = Optimizer.update_step, Optimizer.apply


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
