"""Where the time of a training step goes."""

import bisect
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from dnn import ops, xumo
from dnn.core import tree
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.data.staging import moved
from dnn.graph import Link, Tensor
from dnn.graph.backward import _reachable, backpropagate
from dnn.graph.context import overriding
from dnn.graph.link import next_serial
from dnn.inspection.observing import Observer, Route, has_own_pair, labels, paths
from dnn.inspection.tables import Table
from dnn.runtime import kernels


class Timing(NamedTuple):
    """One layer's seconds, with those of its sublayers and of all its calls.

    Attributes:
        name: The layer's path, as `activations` takes it.
        depth: How many layers lie between it and the model.
        fused: Whether its arithmetic ran on dnn's kernels: "yes", "partly" or "no"; "-" if it has
            none.
    """

    name: str
    type: str
    depth: int
    forward: float
    backward: float
    fused: str


class Profile:
    """What `Model.profile` returns. It prints as a table.

    Attributes:
        rows: A `Timing` for each layer in the order of the calls, and one for the loss.
        forward, backward: The seconds of the whole passes.
    """

    def __init__(self, title: str, rows: list[Timing], forward: float, backward: float) -> None:
        self._title, self.rows, self.forward, self.backward = title, rows, forward, backward

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        total = self.forward + self.backward
        rows = [
            {
                "Layer (type)": f"{'| ' * row.depth}{row.name} ({row.type})",
                "Forward ms": f"{row.forward * 1e3:.3f}",
                "Backward ms": f"{row.backward * 1e3:.3f}",
                "Share": f"{(row.forward + row.backward) / (total or 1):.0%}",
                "Fused": row.fused,
            }
            for row in self.rows
        ]
        footer = f"Forward {self.forward * 1e3:.3f} ms, backward {self.backward * 1e3:.3f} ms"
        return Table(self._title, rows, ("Forward ms", "Backward ms", "Share"), [footer])


class _Stopwatch(Observer):
    """Charges each stretch of time, and each Link, to the route on which it came about."""

    def __init__(self, device: xumo.Device) -> None:
        self._device = device
        self.forward: dict[Route, float] = defaultdict(float)
        self.backward: dict[Route, float] = defaultdict(float)
        self.fused: dict[Route, set[bool]] = defaultdict(set)
        self._serials: list[int] = [-1]
        self._routes: list[Route] = [()]
        self._since = self.now()

    def now(self) -> float:
        if self._device.is_gpu:
            self._device.xm.cuda.get_current_stream().synchronize()
        return time.perf_counter()

    def moved(self) -> None:
        self.forward[self._routes[-1]] += self.now() - self._since
        self._serials.append(next_serial())
        self._routes.append(self.route)
        self._since = time.perf_counter()

    def ran(self, node: Any, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> None:
        y = outputs[0]
        roots = [id(x.data if x.data.base is None else x.data.base) for x in inputs]
        if id(y if y.base is None else y.base) not in roots:  # A view is no arithmetic.
            built_in = hasattr(node, "forward_node") and not has_own_pair(node)
            self.fused[self.route].add(built_in and kernels.fits(y))

    def route_of(self, link: Link) -> Route:
        return self._routes[bisect.bisect(self._serials, link._serial) - 1]


class _Timed:
    """Stands in for the node of a Link."""

    def __init__(self, link: Link, watch: _Stopwatch) -> None:
        self._node: Any = link.layer_node
        self._watch, self._route = watch, watch.route_of(link)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)

    def _pull_back(self, *args: Any) -> Any:
        start = self._watch.now()
        gradients = self._node._pull_back(*args)
        self._watch.backward[self._route] += self._watch.now() - start
        return gradients


def profile(model: Any, batch: Any, repeats: int) -> Profile:
    """Do `model.profile`."""
    with model.device as device:
        batch = moved(batch, device)
    # The first run builds what is lazy, and fills the caches.
    runs = [_step(model, batch) for _ in range(repeats + 1)][1:]
    forward = _inclusive([run.forward for run in runs], model)
    backward = _inclusive([run.backward for run in runs], model)

    def seconds(key: Any) -> tuple[float, float]:
        return forward[key], backward[key]

    fused: dict[Any, set[bool]] = defaultdict(set)
    for route, kinds in runs[0].fused.items():
        for key in _keys(route, model):
            fused[key] |= kinds
    known = paths(model)
    called = {route[-1]: None for route in runs[0].forward if route and route[-1] in known}
    rows = [
        Timing(known[layer], type(layer).__name__, depth, *seconds(layer), _verdict(fused[layer]))
        for layer, depth in _outline(model, list(called))
    ]
    rows.append(Timing("loss", "all terms", 0, *seconds("loss"), _verdict(fused["loss"])))
    count = len(tree.flatten(unpack_x_y_sample_weight(batch)[0])[0])
    return Profile(f'Model: "{model.name}" on {device}, batch of {count}', rows, *seconds("all"))


def _step(model: Any, batch: Any) -> _Stopwatch:
    x, y, sample_weight = unpack_x_y_sample_weight(batch)
    with model.device as device:
        watch = _Stopwatch(device)
    with watch.watching(model, recording=True):
        watch.moved()
        watch.forward.clear()
        outputs = model(x, training=True)
        if y is None:
            floats = [z for z in tree.flatten(outputs) if z is not None and z.dtype.kind == "f"]
            loss = sum([*map(ops.mean, floats), *map(ops.sum, model.losses)], ops.zeros(()))
        else:
            loss = ops.mean(
                model.compute_loss(x=x, y=y, y_pred=outputs, sample_weight=sample_weight)
            )
        watch.moved()
        for link in _reachable([loss], -1):
            link.layer_node = _Timed(link, watch)  # type: ignore[assignment]
        if weights := model.trainable_weights:
            with overriding(observer=None):
                backpropagate([(loss, ops.ones_like(loss))], weights, free=True)
    return watch


def _keys(route: Route, model: Any) -> set[Any]:
    """Return the rows that a route counts towards."""
    return {"all", *route} if route[:1] == (model,) else {"all", "loss"}


def _inclusive(runs: list[dict[Route, float]], model: Any) -> dict[Any, float]:
    """Add up the routes' medians, so that the parts never exceed the whole."""
    totals: dict[Any, float] = defaultdict(float)
    for route in {route for run in runs for route in run}:
        spent = statistics.median(run.get(route, 0.0) for run in runs)
        for key in _keys(route, model):
            totals[key] += spent
    return totals


def _outline(model: Any, called: list[Any]) -> list[tuple[Any, int]]:
    """Return the layers with their depths, each after its parent, and siblings as they ran."""
    order = {layer: position for position, layer in enumerate(called)}
    outline: dict[Any, int] = {}
    pending, seen = [(model, -1)], {model}
    while pending:
        layer, depth = pending.pop()
        if layer in order:
            outline[layer] = depth
        inner = [part for part in labels(layer) if part not in seen]
        seen.update(inner)
        inner.sort(key=lambda part: -order.get(part, -1))
        pending += [(part, depth + (layer is model or layer in order)) for part in inner]
    return list(outline.items())


def _verdict(kinds: set[bool]) -> str:
    return "-" if not kinds else "partly" if len(kinds) > 1 else "yes" if True in kinds else "no"
