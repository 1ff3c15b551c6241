"""Products of a sparse matrix, in coordinate form, with a dense one."""

from typing import Any

from dnn import xumo
from dnn.core import arguments, checks
from dnn.core.errors import DNNIndexError, DNNShapeError, DNNTypeError
from dnn.graph.operand import Operand
from dnn.graph.tensor import Tensor, TensorLike, as_array, owned
from dnn.ops.conversion import promote, to_float, to_tensor
from dnn.ops.numpy.indexing import add_at, read_at
from dnn.ops.numpy.logic import nonzero
from dnn.ops.numpy.shapes import moveaxis, reshape, swapaxes
from dnn.ops.primitive import operation
from dnn.xumo import Array

__all__ = ["CooMatrix", "sparse_matmul"]


class CooMatrix:
    """A matrix that is `data[i]` at `(row[i], col[i])` and 0 elsewhere. Repeated places add up.

    `data` may be a Tensor or a weight, which then takes gradients; the places are constant.
    """

    def __init__(self, data: TensorLike, row: Any, col: Any, shape: tuple[int, int]) -> None:
        if not isinstance(shape, (tuple, list)) or len(shape) != 2:
            raise arguments.invalid(self, "shape", "a pair (rows, columns)", shape)
        rows, columns = (arguments.integer(self, "shape", size, 0) for size in shape)
        self.shape = rows, columns
        self.data: TensorLike = data if isinstance(data, Operand) else owned(to_float(data))
        self.row, self.col = _places("row", row, rows), _places("col", col, columns)
        if self.data.ndim != 1 or not self.data.shape == self.row.shape == self.col.shape:
            raise DNNShapeError(
                "CooMatrix expects `data`, `row` and `col` as vectors of one length, but got "
                f"shapes {self.data.shape}, {self.row.shape} and {self.col.shape}."
            )

    @classmethod
    def from_dense(cls, matrix: TensorLike) -> "CooMatrix":
        """Store the entries that are not 0. Their gradients reach `matrix`, if it takes any."""
        dense = to_float(matrix)
        if dense.ndim != 2:
            raise DNNShapeError(f"CooMatrix expects a matrix, but got shape {dense.shape}.")
        row, col = (part._data for part in nonzero(dense))
        return cls(dense[row, col], row, col, (dense.shape[0], dense.shape[1]))

    @classmethod
    def from_scipy(cls, matrix: Any) -> "CooMatrix":
        """Copy a SciPy sparse matrix or array of any format."""
        if not hasattr(matrix, "tocoo"):
            raise DNNTypeError(
                f"CooMatrix.from_scipy expects a SciPy sparse matrix, but got "
                f"{type(matrix).__name__}. For an array, use `from_dense`."
            )
        coo = matrix.tocoo(copy=True)
        return cls(coo.data, coo.row, coo.col, coo.shape)

    def to_dense(self) -> TensorLike:
        """Return the matrix as an ordinary tensor, with zeros where it has no entry."""
        return _to_dense(self.data, self.row, self.col, self.shape)

    def __repr__(self) -> str:
        return f"<CooMatrix shape={self.shape} dtype={self.data.dtype} entries={len(self.row)}>"


def _places(name: str, value: Any, size: int) -> Array:
    places = as_array(value)
    if not places.size:
        return places.astype("int32")
    if places.dtype.kind not in "iu":
        raise DNNTypeError(f"CooMatrix expects integers as `{name}`, but got {places.dtype}.")
    expected = f"CooMatrix expects `{name}` from 0 to {size - 1}"
    with xumo.Device.of(places):
        wide = places.astype("int64", copy=False)
        bad = (wide < 0) | (wide >= size)
        checks.reject(bad, wide, lambda place: DNNIndexError(f"{expected}, but got {place}."))
        return places.copy()  # A record reads them later, and trusts that they are in range.


@operation
def _to_dense(data: TensorLike, row: Array, col: Array, shape: tuple[int, int]) -> TensorLike:
    return add_at(to_tensor(data), key=(row, col), shape=shape)


def sparse_matmul(a: Any, b: Any, transa: bool = False, transb: bool = False) -> TensorLike:
    """Return the dense product `a @ b`, where one of the two is a `CooMatrix`.

    The other may be a stack of matrices. Time and memory grow with the number of stored entries
    times the dense operand's width, in the gradients too.

    Args:
        transa: Transpose `a` first.
        transb: Transpose `b` first.
    """
    on_left = isinstance(a, CooMatrix)
    if on_left == isinstance(b, CooMatrix):
        raise DNNTypeError(
            f"ops.sparse_matmul expects one CooMatrix and one dense operand, but got "
            f"{type(a).__name__} and {type(b).__name__}. `CooMatrix.from_scipy`, `from_dense` "
            "and `to_dense` convert between them."
        )
    # On the right, a @ b is the transpose of b.T @ a.T.
    matrix, dense, flip, flip_dense = (
        (a, b, transa, transb) if on_left else (b, a, not transb, not transa)
    )
    places, shape = (matrix.row, matrix.col), matrix.shape
    if flip:
        places, shape = places[::-1], shape[::-1]
    y = _product(matrix.data, places, shape, dense, -1 if flip_dense else -2)
    return y if on_left else swapaxes(y, -1, -2)


@operation
def _product(
    data: TensorLike, places: tuple[Array, ...], shape: Any, dense: TensorLike, axis: int
) -> TensorLike:
    """Contract the sparse matrix's columns with `axis` of `dense`."""
    data = to_tensor(data)
    if not data.requires_grad and isinstance(dense, Tensor) and dense.dtype.kind == "f":
        data = to_tensor(data, dense.dtype)  # A constant adopts the type of a dense Tensor.
    data, dense = promote(data, dense, floating=True)
    if dense.ndim < 2 or dense.shape[axis] != shape[1]:
        raise DNNShapeError(
            f"ops.sparse_matmul expects a dense matrix, or a stack of them, with {shape[1]} on "
            f"axis {axis} to match the sparse one, but got shape {dense.shape}."
        )
    row, col = (xumo.Device.of(dense).put(part) for part in places)
    dense = moveaxis(dense, axis, 0)
    terms = read_at(dense, (col,)) * reshape(data, (len(row),) + (1,) * (dense.ndim - 1))
    return moveaxis(add_at(terms, key=(row,), shape=(shape[0], *dense.shape[1:])), 0, -2)
