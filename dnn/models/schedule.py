"""The calls of a functional model, with numbered places for the values between them."""

from collections.abc import Sequence
from typing import Any

from dnn.core import tree


class Slot(int):
    """Stands, among a call's arguments, for the value with this number."""


class Call:
    """`node(*args, **kwargs)`, whose result goes to one Slot, or leaf by leaf to a list of them.

    Attributes:
        sources: The Slots among the arguments.
        spent: The values that no later call needs.
    """

    def __init__(
        self, node: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Slot | list[Slot]
    ) -> None:
        self.node, self._arguments, self.result = node, (args, kwargs), result
        self.sources = [x for x in tree.flatten(self._arguments) if type(x) is Slot]
        self._simple = not kwargs and len(args) == 1 and type(args[0]) is Slot
        self.spent: list[Slot] = []

    def run(self, values: dict[int, Any]) -> None:
        """Make the call, and store what it returns."""
        if self._simple:
            outputs = self.node(values[self.sources[0]])
        else:
            args, kwargs = tree.map_structure(
                lambda x: values[x] if type(x) is Slot else x, self._arguments
            )
            outputs = self.node(*args, **kwargs)
        if isinstance(self.result, Slot):
            values[self.result] = outputs
        else:
            values.update(zip(self.result, tree.flatten(outputs), strict=True))


class Schedule:
    """Runs calls in order. The inputs are the first Slots, and `outputs` those to return."""

    def __init__(self, calls: Sequence[Call], outputs: Sequence[Slot]) -> None:
        self.calls, self.outputs = calls, outputs
        needed = set(outputs)
        for call in reversed(calls):
            call.spent = list({*call.sources, *tree.flatten(call.result)} - needed)
            needed.update(call.sources)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        values: dict[int, Any] = dict(enumerate(inputs))
        for call in self.calls:
            call.run(values)
            for slot in call.spent:  # A tensor that is alive when a plan runs has to be stored.
                values.pop(slot, None)
        return [values[slot] for slot in self.outputs]
