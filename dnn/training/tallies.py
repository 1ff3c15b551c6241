"""Keeping apart what loops count in the same metrics, when they run at the same time."""

import copy
import threading
from collections import deque
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from dnn.core import tree
from dnn.core.members import is_dnns, members
from dnn.metrics import Metric
from dnn.training.compiled import LossTracker

# In the order in which they were opened, which is also the order in which their locks are taken.
_open: list["Tally"] = []


class Tally:
    """The counts of one epoch or one evaluation. It begins by resetting the model's metrics.

    A loop that starts while another uses the metrics, in a callback or in another thread, borrows
    them and puts their state back: at its end, or after each step if the other is running too.

    Attributes:
        turn: A block in which the metrics hold this loop's counts, and no other loop uses them.
    """

    turn: Any

    def __init__(self, model: Any) -> None:
        self.model, self.thread = model, threading.get_ident()
        self.turn = self.lock = threading.RLock()
        self._lenders: list[Tally] = []
        self._loan: _Loan | None = None

    def __enter__(self) -> Self:
        _open.append(self)
        try:
            if _open[0] is not self:
                self._borrow()
            with self.turn:
                self.model.reset_metrics()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _borrow(self) -> None:
        listed, own = _open.copy(), set(map(id, _metrics_of(self.model)))
        for other in listed[: listed.index(self)]:
            if other.model is self.model or not own.isdisjoint(map(id, _metrics_of(other.model))):
                self._lenders.append(other)
        if not self._lenders:
            return
        self._loan = _Loan(self.model, [tally.lock for tally in (*self._lenders, self)])
        if all(other.thread == self.thread and other.turn is other.lock for other in self._lenders):
            with self._loan.locked():
                self._loan.exchange()
        else:
            self.turn = self._loan

    def __exit__(self, *_: object) -> None:
        try:
            if self._loan is not None:
                with self._loan.locked():
                    # With no lender left, the metrics keep this loop's results, as they usually do.
                    lent = any(other in _open for other in self._lenders)
                    if lent == (self.turn is self.lock):
                        self._loan.exchange()
        finally:
            _open.remove(self)


class _Loan:
    """A block in which the metrics hold a borrower's state."""

    def __init__(self, model: Any, locks: list[Any]) -> None:
        self._model, self._locks = model, locks
        self._aside: _State | None = None
        self._blocks: list[ExitStack] = []

    def locked(self) -> ExitStack:
        with ExitStack() as stack:
            for lock in self._locks:
                stack.enter_context(lock)
            return stack.pop_all()

    def exchange(self) -> None:
        aside, self._aside = self._aside, _State(self._model)
        if aside is not None:
            aside.put_back(self._model)

    def __enter__(self) -> None:
        with self.locked() as stack:
            if not self._blocks:
                self.exchange()
                stack.callback(self.exchange)
            self._blocks.append(stack.pop_all())

    def __exit__(self, *_: object) -> None:
        self._blocks.pop().close()


class _State:
    """All that a model's metrics have counted: in variables, or in a user's own attributes."""

    def __init__(self, model: Any) -> None:
        metrics = _metrics_of(model)
        self._arrays = {v: v._data for metric in metrics for v in metric.variables}
        self._attributes = [(m, _copied(vars(m))) for m in metrics if not is_dnns(m)]
        self._heard = [(m._heard, dict(vars(m._heard))) for m in metrics if type(m) is LossTracker]
        self._known = set(map(id, metrics))

    def put_back(self, model: Any) -> None:
        for metric in _metrics_of(model):  # A first batch may have made metrics or variables.
            if id(metric) not in self._known or not self._arrays.keys() >= set(metric.variables):
                metric.reset_state()
        for owner, attributes in (*self._attributes, *self._heard):
            for name in vars(owner).keys() - attributes.keys():
                del vars(owner)[name]
            vars(owner).update(attributes)
        for variable, array in self._arrays.items():
            variable._adopt(array)


def _metrics_of(model: Any) -> list[Any]:
    """Return the model's metrics and those inside them, whatever its `metrics` lists."""
    compiled = []
    if model._compiled:  # Before its first batch, it has its metrics only as arguments.
        given = [model._compiled.arguments[key] for key in ("metrics", "weighted_metrics")]
        compiled = [*model._compiled.all_metrics(), *tree.flatten(given)]
        compiled = [each for each in compiled if isinstance(each, Metric)]
    found = {id(m): m for m in (*compiled, *model._take_census().metrics, *model.metrics)}
    pending = list(found.values())
    for metric in pending:
        inner = {id(m): m for m in members(metric, Metric) if id(m) not in found}
        found |= inner
        pending += inner.values()
    return pending


def _copied(value: Any) -> Any:
    """Copy the containers and the arrays that `update_state` or `reset_state` may edit in place."""
    if type(value) is list:
        return list(map(_copied, value))
    if isinstance(value, dict):
        twin = copy.copy(value)
        for key, item in value.items():
            twin[key] = _copied(item)
        return twin
    return copy.copy(value) if isinstance(value, set | deque | np.ndarray) else value
