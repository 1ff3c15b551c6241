"""Layers that replace integers and strings with their indices in a vocabulary."""

import codecs
import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn import ops, xumo
from dnn.core import arguments
from dnn.core.dtypes import STRING
from dnn.core.errors import DNNTypeError, DNNValueError, warn
from dnn.graph import SymbolicTensor, Tensor, checks
from dnn.graph.context import context
from dnn.graph.tensor import as_array, as_data, wrap
from dnn.ir.types import same_as_first
from dnn.layers.preprocessing.encoding import whole_numbers
from dnn.layers.preprocessing.fingerprint import fingerprint
from dnn.layers.preprocessing.values import constant
from dnn.layers.preprocessing.vocabulary import VocabularyLayer, read_lines, unknown_token
from dnn.ops.numpy.indexing import read_at
from dnn.ops.primitive import Primitive
from dnn.xumo import Array


def _hashed(xp: Any, x: Array, buckets: int) -> Array:
    found = [fingerprint(b"%d" % number) % buckets for number in xumo.to_cpu(x).flat]
    return xp.asarray(np.array(found, "int64").reshape(x.shape))


_HASH = Primitive("farmhash", _hashed, infer=same_as_first)


class IntegerLookup(VocabularyLayer):
    """Replace each integer with its index. The arguments are those of `StringLookup`.

    Args:
        oov_method: How unknown numbers share several indices: by their remainder ("floormod"),
            or by a hash ("farmhash"), which is computed on the host.
    """

    _table: Tensor

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int | None = -1,
        vocabulary: Any = None,
        vocabulary_dtype: str = "int64",
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        oov_method: str = "floormod",
        salt: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        options = max_tokens, num_oov_indices, invert, output_mode, pad_to_max_tokens, sparse
        super().__init__(*options, name=name, **kwargs)
        arguments.reject_unsupported(self, salt=salt)
        arguments.choice(self, "vocabulary_dtype", vocabulary_dtype, ("int64",))
        self.oov_method = arguments.choice(self, "oov_method", oov_method, ("floormod", "farmhash"))
        self._start(mask_token, oov_token, vocabulary, idf_weights)

    def call(self, inputs: Tensor) -> Any:
        x = whole_numbers(self.label, inputs)
        if context.dry_run and self._vocabulary is None:
            return self._encode(ops.zeros_like(x))
        self._known()
        keys, values = self._table[0], self._table[1]
        places = ops.minimum(ops.searchsorted(keys, x), len(keys) - 1)
        found = read_at(keys, (places,)) == x
        if not (self.num_oov_indices or self.invert or context.dry_run):
            checks.reject(~found, x, partial(unknown_token, self.label))
        return self._encode(ops.where(found, read_at(values, (places,)), self._unknown(x)))

    def _unknown(self, x: Tensor) -> Any:
        """Return the result for each number, should it be missing from the table."""
        if self.invert or self.num_oov_indices < 2:
            return self.oov_token if self.invert else self._first_oov * self.num_oov_indices
        if self.oov_method == "floormod":
            return self._first_oov + x % self.num_oov_indices
        return self._first_oov + _HASH(x, buckets=self.num_oov_indices)

    def _adopt(self, tokens: list[Any], weights: Any) -> None:
        super()._adopt(tokens, weights)
        pairs = list(self._known().indices.items())
        if self.mask_token is not None:
            pairs.append((self.mask_token, self._mask_index()))
        table = np.array(pairs, "int64").reshape(-1, 2).T[:: -1 if self.invert else 1]
        # The keys in rising order, above their values.
        self._table = constant(table.take(table[0].argsort(), axis=1))

    def _token(self, argument: str, value: Any) -> int:
        whole = isinstance(value, (float, np.floating)) and float(value).is_integer()
        if not (whole or arguments.is_integer(value)) or not -(2**63) <= value < 2**63:
            raise arguments.invalid(self.label, argument, "of 64-bit integers", value)
        return int(value)

    def _read(self, path: Any) -> list[int]:
        tokens = []
        for number, line in enumerate(read_lines(self.label, path, "utf-8"), 1):
            try:
                tokens.append(int(line))
            except ValueError:
                raise DNNValueError(
                    f"{self.label} expects one integer on each line of {os.fsdecode(path)!r}, but "
                    f"line {number} is {line!r}."
                ) from None
        return tokens

    def _documents_in(self, data: Any) -> Iterable[Sequence[Any]]:
        return _rows(_whole_on_host(self.label, as_array(data)))


class StringVocabularyLayer(VocabularyLayer):
    """A vocabulary of strings. They are looked up on the host."""

    _takes_strings = True

    def __init__(self, *args: Any, encoding: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        try:
            self.encoding = codecs.lookup(encoding).name
        except (LookupError, TypeError):
            raise arguments.invalid(self, "encoding", "such as 'utf-8'", encoding) from None

    def _indices(self, tokens: list[str]) -> NDArray[Any]:
        if context.dry_run and self._vocabulary is None:
            return np.zeros(len(tokens), "int64")
        find = self._known().indices.get
        indices = np.array([find(token, -1) for token in tokens], "int64")
        missing = np.flatnonzero(indices < 0).tolist()
        indices[missing] = [self._special_index(tokens[place]) for place in missing]
        return indices

    def _special_index(self, token: str) -> int:
        if token == self.mask_token:
            return self._mask_index()
        if self.num_oov_indices > 1:
            return self._first_oov + fingerprint(token.encode()) % self.num_oov_indices
        if not self.num_oov_indices and not context.dry_run:
            raise unknown_token(self.label, token)
        return self._first_oov * self.num_oov_indices

    def _strings(self, data: Any) -> NDArray[Any]:
        """Return an array of `str`, from any form of strings or bytes."""
        array = as_data(data)
        self._check_kind(array.dtype, strings=True)
        texts = [x if type(x) is str else self._token("inputs", x) for x in array.flat]
        return np.array(texts, STRING).reshape(array.shape)

    def _check_kind(self, dtype: np.dtype[Any], *, strings: bool) -> None:
        if dtype.hasobject and not strings:
            raise DNNTypeError(f"{self.label} is inverted and expects indices, but got strings.")
        if strings and not dtype.hasobject:
            raise DNNTypeError(
                f"{self.label} expects strings, but got {dtype} numbers. In a model, declare "
                '`Input(..., dtype="string")`.'
            )

    def _output_specs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(args[0], SymbolicTensor):
            self._check_kind(args[0].dtype, strings=not self.invert)
        return super()._output_specs(args, kwargs)

    def _token(self, argument: str, value: Any) -> str:
        try:
            text = value.decode(self.encoding) if isinstance(value, bytes) else value
        except UnicodeError:
            expected = f"text in the layer's `encoding`, {self.encoding}"
            raise arguments.invalid(self.label, argument, expected, value[:80]) from None
        if not isinstance(text, str):
            raise arguments.invalid(self.label, argument, "of strings", value)
        return str(text)

    def _read(self, path: Any) -> list[str]:
        lines = read_lines(self.label, path, self.encoding)
        for number, line in enumerate(lines, 1):
            if len(line) > 1 and (line != line.strip() or "\t" in line or "\0" in line):
                warn(
                    f"{self.label} takes all of line {number} of {os.fsdecode(path)!r} as a token: "
                    f"{line!r}. If that is not meant, remove its padding and further columns."
                )
                break
        return lines


class StringLookup(StringVocabularyLayer):
    """Replace each string with its index in a vocabulary, which is given or comes from `adapt`.

    Args:
        max_tokens: The most indices, the special ones included. `adapt` keeps the commonest tokens.
        num_oov_indices: How many indices unknown tokens share. With 0, such a token raises.
        mask_token: Padding. It has index 0 in mode "int", and is left out in the other modes.
        oov_token: Stands for unknown tokens in the vocabulary, and when inverting.
        invert: Whether to map indices to tokens instead.
        output_mode: "int", "one_hot", "multi_hot", "count" or "tf_idf".
        pad_to_max_tokens: Whether encoded vectors have `max_tokens` numbers for any vocabulary.
        encoding: That of `bytes`, and of a vocabulary file.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | None = None,
        oov_token: str | None = "[UNK]",
        vocabulary: Any = None,
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        salt: Any = None,
        **kwargs: Any,
    ) -> None:
        options = max_tokens, num_oov_indices, invert, output_mode, pad_to_max_tokens, sparse
        super().__init__(*options, encoding=encoding, name=name, **kwargs)
        arguments.reject_unsupported(self, salt=salt)
        if self.invert:
            self._index_dtype = STRING
        self._start(mask_token, oov_token, vocabulary, idf_weights)

    def call(self, inputs: Tensor) -> Any:
        if self.invert:
            return self._tokens_at(inputs)
        indices = self._indices(self._strings(inputs).ravel().tolist()).reshape(inputs.shape)
        return self._encode(constant(indices))

    def _tokens_at(self, inputs: Tensor) -> Tensor:
        self._check_kind(inputs.dtype, strings=False)
        tokens = self._specials if context.dry_run else self._known().tokens
        indices = _whole_on_host(self.label, inputs._data)
        found = [tokens[i] if 0 <= i < len(tokens) else self.oov_token for i in indices.flat]
        return wrap(np.array(found, STRING).reshape(inputs.shape))

    def _documents_in(self, data: Any) -> Iterable[Sequence[Any]]:
        return _rows(self._strings(data))


def _whole_on_host(label: str, values: Array) -> Any:
    with xumo.Device("cpu"):
        return whole_numbers(label, wrap(xumo.to_cpu(values)))._data


def _rows(tokens: NDArray[Any]) -> Iterable[list[Any]]:
    """In an array of one axis, each token is a sample."""
    width = tokens.shape[-1] if tokens.ndim > 1 else 1
    return map(np.ndarray.tolist, tokens.reshape(-1, width) if tokens.size else ())
