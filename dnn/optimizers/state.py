"""`StateOwner`: the half of an optimizer that holds its variables, and saves and restores them."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np

from dnn import initializers, xumo
from dnn.core import arguments, checks, ignored, journal, revision
from dnn.core.config import Configurable
from dnn.core.dtypes import as_dtype
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError
from dnn.core.members import members, overrides
from dnn.core.serialization import Stored
from dnn.graph import Param, TensorLike, no_grad
from dnn.graph.tape import flush
from dnn.graph.tensor import wrap
from dnn.optimizers.averages import MovingAverages
from dnn.optimizers.schedules import LearningRateSchedule
from dnn.xumo import Array

Rate = float | LearningRateSchedule | Callable[[], TensorLike]

AVERAGE, ACCUMULATOR = "average", "gradient_accumulator"
_COMMON_SLOTS = {"use_ema": AVERAGE, "gradient_accumulation_steps": ACCUMULATOR}


class StateOwner(ignored.Checked, Configurable):
    """Makes a weight's state when it is first seen, so layers can be unfrozen at any time."""

    slot_names: Sequence[str] = ()
    built = False
    use_ema: bool
    gradient_accumulation_steps: int | None
    # In `variables`, as in Keras's, these come after the other slots of all the weights.
    _listed_last: Sequence[str] = ()
    # The settings that need a slot when they are on, and its name.
    _optional_slots: ClassVar[Mapping[str, str]] = {}
    # A skipped update still asks the schedule, and itself looks at what its weights hold.
    _unrelated = Configurable._unrelated | {
        *("_rate_schedule", "_built_for", "_kept", "_slots", "_undecayed", "_reported"),
        "_averages",
    }

    def __init__(self, learning_rate: Rate) -> None:
        with xumo.Device("cpu"):  # Every step reads these, and must not wait for a GPU to do so.
            self._iterations = Param(0, dtype="int64", trainable=False, name="iteration")
            self._learning_rate = Param(0.0, trainable=False, name="learning_rate")
        self._rate_schedule: Any = None
        self.learning_rate = learning_rate
        self._built_for: dict[Param, int] = {}
        self._kept: dict[Param, dict[str, Param]] = {}
        self._slots: dict[Param, list[Param]] = {}
        self._averages = MovingAverages(self._iterations)
        self._added: list[Param] = []
        self._undecayed: set[Param] = set()
        self._undecayed_names: list[str] = []

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_averages" not in state:  # A pickle of dnn 0.1.0.
            self._averages = MovingAverages(self._iterations)
            for weight, kept in self._kept.items() if self.use_ema else ():
                self._averages.add(weight, kept[AVERAGE])

    def __setattr__(self, name: str, value: Any) -> None:
        slot = _COMMON_SLOTS.get(name) or self._optional_slots.get(name)
        if slot and value and any(slot not in kept for kept in getattr(self, "_kept", {}).values()):
            raise DNNValueError(
                f"{type(self).__name__} made its state while `{name}` was off, so it cannot be "
                f"set to {value!r}. Give it to the constructor, or set it before the first step."
            )
        super().__setattr__(name, value)

    @property
    def iterations(self) -> Any:
        """The number of updates, which with accumulation is less than the number of steps."""
        steps = self.gradient_accumulation_steps
        return wrap(np.asarray(self._steps_taken() // steps)) if steps else self._iterations

    def _steps_taken(self) -> int:
        return int(host_value(self._iterations))

    @property
    def learning_rate(self) -> Any:
        """The rate of the next step. Assign a number, a schedule or a function of no arguments."""
        schedule = self._rate_schedule
        if schedule is None:
            return self._learning_rate
        with xumo.Device("cpu"), no_grad():
            timed = isinstance(schedule, LearningRateSchedule)
            return schedule(wrap(np.asarray(self._steps_taken()))) if timed else schedule()

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if isinstance(value, type):
            raise arguments.invalid(self, "learning_rate", "an object, not its class", value)
        if callable(value):
            self._rate_schedule = value
        elif self._rate_schedule is not None:
            raise DNNTypeError(
                f"{type(self).__name__} takes its learning rate from a schedule, so it cannot be "
                f"set to {value!r}. Create the optimizer with a number to set its rate later."
            )
        else:
            self._learning_rate.assign(self._as_rate(value))

    def _as_rate(self, value: Any) -> float:
        number = float(value) if getattr(value, "shape", None) == () else value
        return arguments.number(self, "learning_rate", number, 0)

    @property
    def variables(self) -> list[Param]:
        """The step count and a rate that has no schedule, both on the host; then the state."""
        rate = [self._learning_rate] if self._rate_schedule is None else []
        return [self._iterations, *rate, *self._state()]

    def _state(self) -> list[Param]:
        ranks = {AVERAGE: -2, ACCUMULATOR: -1} | {n: i for i, n in enumerate(self._listed_last, 1)}
        named = [item for kept in self._kept.values() for item in kept.items()]
        named.sort(key=lambda item: ranks.get(item[0], 0))
        return [param for _, param in named] + self._others()

    def _others(self) -> list[Param]:
        """Return the variables that a subclass has made for itself."""
        known = {self._iterations, self._learning_rate, *self._kept, *self._undecayed}
        known.update(param for kept in self._kept.values() for param in kept.values())
        return [p for p in dict.fromkeys(self._added + members(self, Param)) if p not in known]

    def build(self, variables: Iterable[Param]) -> None:
        """Create the state for these weights, which `apply` then updates by default."""
        self._built_for = {variable: index for index, variable in enumerate(variables)}
        for variable in self._built_for:
            self.slots(variable)
        self.built = True

    def _build_once(self, variables: Iterable[Param]) -> None:
        # The values that a subclass assigns must outlast a first step that fails.
        with journal.suspended() if overrides(self, StateOwner, "build") else nullcontext():
            self.build(list(dict.fromkeys(variables)))
        self.built = True

    def slots(self, variable: Param) -> list[Param]:
        """Return a weight's state, in the order of `initial_slots`."""
        self._state_of(variable)
        return self._slots[variable]

    def _state_of(self, weight: Param) -> dict[str, Param]:
        if weight not in self._kept:
            kept = self._kept[weight] = self._new_state(weight)
            self._slots[weight] = [kept[n] for n in kept if n not in (AVERAGE, ACCUMULATOR)]
            if AVERAGE in kept:
                self._averages.add(weight, kept[AVERAGE])
            revision.advance()
        return self._kept[weight]

    def _refuse_strangers(self, weights: Iterable[Param]) -> None:
        """Raise if its steps so far were all spent on other weights than these."""
        if self._kept and self._kept.keys().isdisjoint(weights) and self._steps_taken():
            raise DNNValueError(
                f"This {type(self).__name__} has taken {self._steps_taken()} steps on another "
                "model, and would carry its step count and learning rate over. Create a new "
                "optimizer for each model. To train several in turn with one, first call its "
                "`build` with the weights of all."
            )

    def initial_slots(self, variable: Param) -> Mapping[str, TensorLike]:
        """Return the name and first value of each slot. A number fills the weight's shape."""
        optional = [slot for name, slot in self._optional_slots.items() if getattr(self, name)]
        return dict.fromkeys([*self.slot_names, *optional], 0.0)

    def _new_state(self, weight: Param) -> dict[str, Param]:
        with xumo.Device.of(weight):
            values = dict(self.initial_slots(weight))
            if self.use_ema:
                values[AVERAGE] = weight._data
            if self.gradient_accumulation_steps:
                values[ACCUMULATOR] = 0.0
            return {name: _like(weight, name, value) for name, value in values.items()}

    def add_variable(
        self,
        shape: Sequence[int],
        initializer: Any = "zeros",
        dtype: Any = None,
        *,
        name: str | None = None,
    ) -> Param:
        """Create a variable that is saved and moved with the optimizer."""
        variable = Param(
            initializers.get(initializer), tuple(shape), as_dtype(dtype), False, name=name
        )
        self._added.append(variable)
        return variable

    def add_variable_from_reference(
        self, reference_variable: Param, name: str | None = None, initializer: Any = "zeros"
    ) -> Param:
        """Create a variable of a weight's shape and type, on its device."""
        weight, name = reference_variable, _slot_name(reference_variable, name or "var")
        with xumo.Device.of(weight):
            return self.add_variable(weight.shape, initializer, weight.dtype, name=name)

    def add_optimizer_variables(
        self,
        trainable_variables: Iterable[Param],
        name: str | Sequence[str],
        initializer: Any = "zeros",
    ) -> Any:
        """Return a list with a new variable for each weight; for several names, a list for each."""
        names = [name] if isinstance(name, str) else list(name)
        firsts = (
            initializer if isinstance(initializer, list | tuple) else [initializer] * len(names)
        )
        if len(firsts) != len(names):
            raise arguments.invalid(self, "initializer", "one, or one for each name", initializer)
        lists: tuple[list[Param], ...] = tuple([] for _ in names)
        for weight in trainable_variables:
            for made, label, first in zip(lists, names, firsts, strict=True):
                made.append(self.add_variable_from_reference(weight, label, first))
        return lists[0] if isinstance(name, str) else lists

    def _get_variable_index(self, variable: Param) -> int:
        """Return a weight's position in `build`. Subclasses written for Keras rely on this name."""
        if variable not in self._built_for:
            raise DNNValueError(
                f"{type(self).__name__} was built without {variable.path!r}, and has no state for "
                "it. Use a new optimizer, or `build` it with all the weights first."
            )
        return self._built_for[variable]

    def finalize_variable_values(self, var_list: Iterable[Param]) -> None:
        """With `use_ema`, give these weights their moving averages, as `fit` does at its end."""
        if self.use_ema and self._steps_taken():
            self._averages.finalize(var_list)

    def swap_ema(self, weights: Iterable[Param]) -> None:
        """Exchange these weights with their moving averages. A second call undoes the first."""
        if not self.use_ema:
            raise DNNValueError(
                f"{type(self).__name__} keeps no moving averages. Create it with `use_ema=True`."
            )
        if self._steps_taken():
            self._averages.swap(weights)

    def set_weights(self, weights: Iterable[TensorLike]) -> None:
        """Assign all of `variables`, or none if one does not fit."""
        targets, values = self.variables, list(weights)
        hint = "" if self.built else " It is not built yet: `build` it with the weights first."
        _assign_all(self._matched(targets, values, hint))
        self._averages.note_restored()

    def _matched(self, targets: list[Param], values: list[Any], hint: str) -> dict[Param, Array]:
        if len(values) != len(targets):
            raise DNNShapeError(
                f"{type(self).__name__} has {len(targets)} variables to set, but got "
                f"{len(values)} arrays.{hint}"
            )
        return {param: param._checked(value) for param, value in zip(targets, values, strict=True)}

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Put the values of `variables` into `store`, under the keys "0", "1" and so on."""
        for index, variable in enumerate(self.variables):
            store[str(index)] = variable.numpy()

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Take back the values that `save_own_variables` put into `store`."""
        self.set_weights([store[str(index)] for index in range(len(store.keys()))])

    def saved_state(self, weights: Iterable[Param]) -> dict[str, Any]:
        """Return, as JSON values and NumPy arrays, all that a resumed run needs but the config.

        A weight is known by its position in `weights`, and may have no state.
        """
        checks.read()
        where = {weight: index for index, weight in enumerate(weights)}
        return {
            "iterations": self._iterations.item(),
            "learning_rate": self._learning_rate.item() if self._rate_schedule is None else None,
            "built_for": [where[w] for w in self._built_for if w in where] if self.built else None,
            "slots": {
                str(where[weight]): {name: slot.detach().numpy() for name, slot in kept.items()}
                for weight, kept in self._kept.items()
                if weight in where
            },
            "others": {str(index): param.numpy() for index, param in enumerate(self._others())},
            "undecayed": [index for weight, index in where.items() if weight in self._undecayed],
            "undecayed_names": list(self._undecayed_names),
            "swapped": [where[weight] for weight in self._averages.swapped if weight in where],
            "multipliers": {
                str(index): weight.learning_rate_multiplier
                for weight, index in where.items()
                if weight.learning_rate_multiplier != 1
            },
        }

    def restore_state(self, state: Mapping[str, Any], weights: Iterable[Param]) -> None:
        """Take back a `saved_state`, for weights in the same order. A misfit changes nothing."""
        at = _Positions(weights)
        multipliers = {at[index]: float(value) for index, value in state["multipliers"].items()}
        swapped = tuple(at[index] for index in state.get("swapped", ()))
        # Only `build` tells what a subclass keeps, so it must run before the check.
        before = {k: v.copy() if isinstance(v, list | dict) else v for k, v in vars(self).items()}
        try:
            if state["built_for"] is not None and not self.built:
                self._build_once([at[index] for index in state["built_for"]])
            self._undecayed = self._undecayed | {at[index] for index in state["undecayed"]}
            _assign_all(self._restored(state, at), expendable=not before["_kept"])
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise
        finally:
            revision.advance()
        self._averages.swapped = swapped
        self._averages.note_restored()
        names = [*self._undecayed_names, *state["undecayed_names"]]
        self._undecayed_names = list(dict.fromkeys(names))
        for weight, multiplier in multipliers.items():
            weight.learning_rate_multiplier = multiplier

    def _restored(self, state: Mapping[str, Any], at: "_Positions") -> dict[Param, Array]:
        """Return the checked value of each variable."""
        saved = {at[index]: state["slots"][index] for index in sorted(state["slots"], key=int)}
        # A weight that had not been trained when the state was saved starts afresh.
        saved |= {w: self._new_state(w) for w in at.values() if w in self._kept and w not in saved}
        values = {self._iterations: self._iterations._checked(state["iterations"])}
        if self._rate_schedule is None and state["learning_rate"] is not None:
            values[self._learning_rate] = self._as_rate(state["learning_rate"])
        for weight, arrays in saved.items():
            kept = self._state_of(weight)
            if kept.keys() != arrays.keys():
                raise DNNValueError(
                    f"{type(self).__name__} keeps {sorted(kept)} for {weight.path!r}, but the "
                    f"saved state has {sorted(arrays)}. Use the same optimizer and settings."
                )
            values |= {param: _checked(param, arrays[name]) for name, param in kept.items()}
        others = [state["others"][str(index)] for index in range(len(state["others"]))]
        if others or state["built_for"] is not None:
            values |= self._matched(self._others(), others, " Use the optimizer that saved them.")
        return values


def host_value(scalar: Param) -> Any:
    """Return the step count or the rate, without making the next update copy it."""
    if scalar._has_pending_write():
        flush()
    return scalar._array.item()


class _Positions(dict[int | str, Param]):
    """Weights by position, which JSON may have turned into a string."""

    def __init__(self, weights: Iterable[Param]) -> None:
        super().__init__(enumerate(weights))

    def __missing__(self, index: int | str) -> Param:
        if isinstance(index, str):
            return self[int(index)]
        raise DNNShapeError(
            f"The optimizer's saved state is for weight number {index}, but there are only "
            f"{len(self)} weights. Restore it into the model that it was saved with."
        )


def _checked(param: Param, value: Any) -> Any:
    stored = isinstance(value, Stored) and (value.shape, value.dtype) == (param.shape, param.dtype)
    return value if stored else param._checked(value.read() if isinstance(value, Stored) else value)


def _assign_all(values: Mapping[Param, Array], *, expendable: bool = False) -> None:
    """Arrays that are still in a file are read over the old ones, if those are `expendable`."""
    with journal.Transaction():
        for param, value in values.items():
            if isinstance(value, Stored):
                array = value.read(param._data if expendable else None)
                param._adopt(xumo.move_beside(array, param._data))
            else:
                param.assign(value)


def _like(weight: Param, name: str, value: TensorLike) -> Param:
    if isinstance(value, int | float):
        xm = xumo.current_module()
        value = xm.broadcast_to(xm.full((), value, weight.dtype), weight.shape)
    return Param(value, dtype=weight.dtype, trainable=False, name=_slot_name(weight, name))


def _slot_name(weight: Param, name: str) -> str:
    return f"{weight.path.replace('/', '_')}_{name}"
