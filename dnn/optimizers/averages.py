"""Keeping an optimizer's moving averages true to weights that something else changes."""

from collections.abc import Iterable
from typing import Any

from dnn import xumo
from dnn.core import journal
from dnn.graph import Param
from dnn.graph.context import overriding
from dnn.graph.param import followers
from dnn.xumo import Array


class MovingAverages:
    """The average of each weight. It follows a weight that is loaded or assigned between steps.

    Attributes:
        swapped: The weights that hold their averages just now, whose slots hold the trained values.
        restored: The version of each slot that was restored, perhaps ahead of its weight.
    """

    def __init__(self, iterations: Param) -> None:
        self._iterations = iterations
        self.slots: dict[Param, Param] = {}
        self.swapped: tuple[Param, ...] = ()
        self.restored: dict[Param, int] = {}
        # For an assigned weight: its slot's version then, and both arrays as training left them.
        self._trained: dict[Param, tuple[int, Array, Array]] = {}
        # The step count's version when these weights were last given their averages.
        self._finalized: tuple[int, list[Param]] = 0, []

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        followers.add(self)

    def add(self, weight: Param, slot: Param) -> None:
        self.slots[weight] = slot
        vars(weight)["_is_followed"] = True
        followers.add(self)

    def note_restored(self) -> None:
        self.restored = {weight: slot.version for weight, slot in self.slots.items()}

    def follow(self, weight: Param, old: Array, relative: bool) -> None:
        """Start the average afresh in each element that has changed, or move it by an increment.

        So clipping a weight keeps most of its average, and setting it back keeps all.
        """
        if (slot := self.slots.get(weight)) is None:
            return
        new, average = weight._data, slot._data
        if not relative and self._trained.get(weight, (0,))[0] == slot.version:
            _, old, average = self._trained[weight]
        with xumo.Device.of(new) as device:
            old, average = device.put(old), device.put(average)
            ahead = self.restored.pop(weight, 0) == slot.version
            if ahead and abs(new - average).sum() < abs(old - average).sum():
                return  # This is the weight that the restored average belongs to.
            if relative:
                slot.assign(average + (new - old))
            else:
                slot.assign(device.xm.where(new == old, average, new))
                self._trained[weight] = slot.version, old, average

    def swap(self, weights: Iterable[Param]) -> None:
        chosen = self._catch_up(weights)
        with journal.Transaction(), overriding(updating=True):
            for weight in chosen:
                old = weight._data
                weight.assign(self.slots[weight])
                self.slots[weight].assign(old)
            toggled = set(self.swapped).symmetric_difference(chosen)
            journal.write(self, "swapped", tuple(w for w in self.slots if w in toggled))

    def finalize(self, weights: Iterable[Param]) -> None:
        self.prepare_to_train()
        chosen = self._catch_up(weights)
        with journal.Transaction(), overriding(updating=True):
            for weight in chosen:
                weight.assign(self.slots[weight])
            journal.write(self, "_finalized", (self._iterations.version, chosen))

    def prepare_to_train(self) -> None:
        """Give the weights the values that training goes on from."""
        self._catch_up(())
        if self.swapped:
            self.swap(self.swapped)

    def _catch_up(self, weights: Iterable[Param]) -> list[Param]:
        """Take over what another optimizer has made of final weights. Return those with a slot."""
        self._trained.clear()
        version, finalized = self._finalized
        if finalized:
            for weight in finalized if version == self._iterations.version else ():
                self.slots[weight].assign(weight)
            journal.write(self, "_finalized", (0, []))
        return [weight for weight in dict.fromkeys(weights) if weight in self.slots]
