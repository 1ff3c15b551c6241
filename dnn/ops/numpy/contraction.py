"""Products that sum over axes, each brought to the form of a matrix product."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from dnn.core import allowance, arguments
from dnn.core.errors import DNNShapeError
from dnn.core.sizes import tried
from dnn.graph.tensor import Tensor, TensorLike
from dnn.ops.axes import many_axes
from dnn.ops.conversion import promote
from dnn.ops.numpy.linear import matmul
from dnn.ops.numpy.matrices import diagonal
from dnn.ops.numpy.reductions import sum
from dnn.ops.numpy.shapes import reshape, squeeze, transpose
from dnn.ops.primitive import operation

# A letter, or for an axis under "..." its negative position there.
_Label = str | int


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[_Label]


def _grouped(term: _Term, *groups: Sequence[_Label]) -> Any:
    """Return the tensor with one axis for each group of labels."""
    x = term.tensor
    axes = [[term.labels.index(label) for label in group] for group in groups]
    order = [axis for group in axes for axis in group]
    shape = tuple(math.prod(x.shape[axis] for axis in group) for group in axes)
    if order != sorted(order):
        x = transpose(x, order)
    return x if x.shape == shape else reshape(x, shape)


def _contract(a: _Term, b: _Term, kept: Collection[_Label]) -> _Term:
    """Multiply two terms, and sum over the labels that they share and that are not `kept`."""
    batch = [label for label in a.labels if label in b.labels and label in kept]
    summed = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    # Merging the axes of the batch would copy an operand in which they are apart.
    stack = [[label] for label in batch]
    left, right = _grouped(a, *stack, rows, summed), _grouped(b, *stack, summed, columns)
    sizes = dict(zip(a.labels + b.labels, a.tensor.shape + b.tensor.shape, strict=True))
    labels = batch + rows + columns
    shape = [sizes[label] for label in labels]
    allowance.claim(shape, left.dtype, keep=False)
    return _Term(reshape(matmul(left, right) if summed else left * right, shape), labels)


@operation
def tensordot(x1: TensorLike, x2: TensorLike, axes: Any = 2) -> Any:
    """Sum over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    a, b = promote(x1, x2)
    if arguments.is_integer(axes) and axes >= 0:
        axes = range(-axes, 0), range(axes)
    if not isinstance(axes, Sequence) or len(axes) != 2:
        raise arguments.invalid("ops.tensordot", "axes", "a count, or a pair of lists", axes)
    left, right = (
        many_axes("ops.tensordot", axes[0], a.ndim),
        many_axes("ops.tensordot", axes[1], b.ndim),
    )
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise DNNShapeError(
            f"ops.tensordot needs equal sizes on axes {left} of shape {a.shape} and axes {right} "
            f"of shape {b.shape}."
        )
    partners = dict(zip(right, left, strict=True))
    labels: list[_Label] = [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return _contract(_Term(a, list(range(a.ndim))), _Term(b, labels), ()).tensor.astype(a.dtype)


@operation
def dot(x1: TensorLike, x2: TensorLike) -> Any:
    """Sum over the last axis of `x1` and the last but one, or only, axis of `x2`."""
    a, b = promote(x1, x2)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


@operation
def inner(x1: TensorLike, x2: TensorLike) -> Any:
    """Sum products over the last axis of both: (..., k) and (n, k) give (..., n)."""
    a, b = promote(x1, x2)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@operation
def outer(x1: TensorLike, x2: TensorLike) -> Any:
    """Return the matrix of all products x1[i] * x2[j], with both flattened."""
    a, b = promote(x1, x2)
    return reshape(a, (a.size, 1)) * reshape(b, (1, b.size))


@operation
def vdot(x1: TensorLike, x2: TensorLike) -> Any:
    """Return the sum of x1 * x2, with both flattened."""
    a, b = promote(x1, x2)
    return tensordot(reshape(a, -1), reshape(b, -1), 1)


_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_SUBSCRIPTS = rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?"


def _labels(text: str, hidden: int) -> list[_Label]:
    before, dots, after = text.partition("...")
    return [*before, *range(-hidden if dots else 0, 0), *after]


def _parse(subscripts: str, tensors: list[Tensor]) -> tuple[list[_Term], list[_Label]]:
    match = isinstance(subscripts, str) and re.fullmatch(_SUBSCRIPTS, subscripts.replace(" ", ""))
    if not match or match[1].count(",") + 1 != len(tensors):
        expected = f"like 'ij,jk->ik', with a term for each of the {len(tensors)} operands"
        raise arguments.invalid("ops.einsum", "subscripts", expected, subscripts)
    terms = []
    for text, x in zip(match[1].split(","), tensors, strict=True):
        terms.append(_Term(x, _labels(text, x.ndim - len(text.replace(".", "")))))
        if len(terms[-1].labels) != x.ndim:
            raise DNNShapeError(f"ops.einsum: {text!r} does not describe shape {x.shape}.")
    given = [label for term in terms for label in term.labels]
    once = sorted(label for label in given if isinstance(label, str) and given.count(label) == 1)
    hidden = len({label for label in given if isinstance(label, int)})
    output = _labels("..." + "".join(once) if match[2] is None else match[2], hidden)
    if len(set(output).intersection(given)) < len(output):
        expected = "one whose output has only letters of the inputs, each once"
        raise arguments.invalid("ops.einsum", "subscripts", expected, subscripts)
    return terms, output


def _sizes(subscripts: str, terms: list[_Term]) -> dict[_Label, int]:
    sizes: dict[_Label, int] = {}
    for term in terms:
        own: dict[_Label, int] = {}
        for label, size in zip(term.labels, term.tensor.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            if size not in (1, sizes[label]) or own.setdefault(label, size) != size:
                shapes = " and ".join(str(term.tensor.shape) for term in terms)
                name = label if isinstance(label, str) else "..."
                raise DNNShapeError(
                    f"ops.einsum: {subscripts!r} gives {name!r} two sizes in shapes {shapes}."
                )
    return sizes


def _distinct(term: _Term, sizes: dict[_Label, int]) -> _Term:
    """Take the diagonal of each repeated label, and drop the axes that are only broadcast."""
    x, labels = term
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = [i for i, label in enumerate(labels) if label == repeated[0]][:2]
        x = diagonal(x, 0, first, second)
        labels = [label for i, label in enumerate(labels) if i not in (first, second)]
        labels.append(repeated[0])
    axes = [i for i, label in enumerate(labels) if x.shape[i] != sizes[label]]
    remaining = [label for i, label in enumerate(labels) if i not in axes]
    return _Term(squeeze(x, axes) if axes else x, remaining)


def _summed(term: _Term, kept: Collection[_Label]) -> _Term:
    axes = [i for i, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    total = sum(term.tensor, axes).astype(term.tensor.dtype)
    return _Term(total, [label for label in term.labels if label in kept])


def _contract_one_pair(
    terms: list[_Term], output: list[_Label], sizes: dict[_Label, int]
) -> list[_Term]:
    """Replace the two terms whose product is the smallest with that product."""
    options = []
    for i, j in itertools.combinations(range(len(terms)), 2):
        rest = [term for k, term in enumerate(terms) if k not in (i, j)]
        kept = set(output).union(*[term.labels for term in rest])
        left = kept.intersection(terms[i].labels + terms[j].labels)
        options.append((math.prod(sizes[label] for label in left), terms[i], terms[j], kept, rest))
    _, a, b, kept, rest = min(options, key=lambda option: tried(option[0]))
    if _place(b, a, output) < _place(a, b, output):  # Then the result needs no transposition.
        a, b = b, a
    return [
        _contract(_summed(a, kept.union(b.labels)), _summed(b, kept.union(a.labels)), kept),
        *rest,
    ]


def _place(term: _Term, other: _Term, output: list[_Label]) -> int:
    """Return where the output has the first label that is in `term` and not in `other`."""
    own = [
        i for i, label in enumerate(output) if label in term.labels and label not in other.labels
    ]
    return own[0] if own else len(output)


@operation
def einsum(subscripts: str, *operands: TensorLike, **kwargs: Any) -> Any:
    """Evaluate NumPy's Einstein notation, two operands at a time, smallest product first."""
    arguments.reject_unknown("ops.einsum", kwargs, ())
    terms, output = _parse(subscripts, promote(*operands) if operands else [])
    sizes = _sizes(subscripts, terms)
    terms = [_distinct(term, sizes) for term in terms]
    while len(terms) > 1:
        terms = _contract_one_pair(terms, output, sizes)
    return _grouped(_summed(terms[0], output), *[[label] for label in output])
