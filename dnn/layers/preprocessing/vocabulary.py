"""`VocabularyLayer`: numbering tokens, for the lookups and `TextVectorization`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from dnn import xumo
from dnn.core import absent, allowance, arguments, revision
from dnn.core.dtypes import means_string
from dnn.core.errors import DNNValueError
from dnn.graph import Tensor
from dnn.layers.preprocessing.adapting import AdaptedLayer, nothing_seen
from dnn.layers.preprocessing.encoding import Encoder
from dnn.layers.preprocessing.values import constant, finite_array, with_current

_MODES = ("int", "one_hot", "multi_hot", "count", "tf_idf")
_PATHS = (str, bytes, os.PathLike)


class Vocabulary:
    """The tokens in the order of their indices, and the index of each that is not special.

    As an object of its own, it is not searched for weights as a layer's lists are.
    """

    _unrelated = frozenset({"tokens", "indices"})  # Nor for users' code.

    def __init__(self, specials: list[Any], tokens: list[Any]) -> None:
        self.tokens = specials + tokens
        self.indices = {token: index for index, token in enumerate(tokens, len(specials))}


@absent.members
class VocabularyLayer(Encoder, AdaptedLayer):
    """The mask token comes first in mode "int", then the indices for unknown tokens, then the rest.

    A subclass calls `_start` at the end of its constructor.
    """

    _unrelated = Encoder._unrelated | {"_counts", "_documents_with"}
    _vocabulary: Vocabulary | None = None
    idf_weights: Tensor | None = None

    _in_saved_state = ("idf_weights",)

    def __init__(
        self,
        max_tokens: int | None,
        num_oov_indices: int,
        invert: bool,
        output_mode: str,
        pad_to_max_tokens: bool,
        sparse: bool,
        **kwargs: Any,
    ) -> None:
        if means_string(kwargs.get("dtype")):  # It describes the inputs, as in Keras 2.
            del kwargs["dtype"]
        super().__init__(output_mode, _MODES, sparse, **kwargs)
        self.num_oov_indices = arguments.integer(self, "num_oov_indices", num_oov_indices, 0)
        self.invert = arguments.flag(self, "invert", invert)
        self.pad_to_max_tokens = arguments.flag(self, "pad_to_max_tokens", pad_to_max_tokens)
        self.max_tokens = max_tokens
        if max_tokens is not None or pad_to_max_tokens:
            self.max_tokens = arguments.integer(self, "max_tokens", max_tokens, 2)
        if invert and self.output_mode != "int":
            raise arguments.invalid(self, "output_mode", '"int" when inverting', output_mode)
        if self.output_mode == "tf_idf" and self._dtype.kind != "f":
            raise arguments.invalid(self, "dtype", 'a float type in mode "tf_idf"', self.dtype)
        self.reset_state()

    def _start(self, mask_token: Any, oov_token: Any, vocabulary: Any, idf_weights: Any) -> None:
        self.mask_token = None if mask_token is None else self._token("mask_token", mask_token)
        if oov_token is not None or self.invert:
            oov_token = self._token("oov_token", oov_token)
        self.oov_token = oov_token
        self._first_oov = int(mask_token is not None and self.output_mode == "int")
        allowance.claim((self.num_oov_indices,), object)
        self._specials = [self.mask_token] * self._first_oov + [oov_token] * self.num_oov_indices
        if self.max_tokens is not None:
            arguments.integer(self, "max_tokens", self.max_tokens, len(self._specials))
        if vocabulary is not None:
            self.set_vocabulary(vocabulary, idf_weights)
        elif idf_weights is not None:
            raise arguments.invalid(self, "vocabulary", "given with `idf_weights`", None)

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        """Return the tokens in the order of their indices."""
        tokens = self._vocabulary.tokens if self._vocabulary else self._specials
        return tokens[0 if include_special_tokens else len(self._specials) :]

    def vocabulary_size(self) -> int:
        """Return the number of indices, the special ones included."""
        return len(self._vocabulary.tokens if self._vocabulary else self._specials)

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Replace the vocabulary.

        Args:
            vocabulary: The tokens, with or without the special ones in front; or the path of a
                file with one on each line.
            idf_weights: In mode "tf_idf", a weight for each of those tokens.
        """
        given = self._listed(vocabulary)
        count = len(self._specials)
        tokens = given[count:] if given[:count] == self._specials else given
        tokens = [self._token("vocabulary", token) for token in tokens]
        self._check(tokens)
        if (idf_weights is None) == (self.output_mode == "tf_idf"):
            raise DNNValueError(
                f'{self.label} needs `idf_weights` with a vocabulary in mode "tf_idf", and takes '
                f"them in no other. Its mode is {self.output_mode!r}."
            )
        if idf_weights is not None:
            idf_weights = finite_array(self.label, "idf_weights", idf_weights)
            if idf_weights.shape != (len(given),):
                expected = f"of shape {(len(given),)}, like the vocabulary"
                raise arguments.invalid(self.label, "idf_weights", expected, idf_weights.shape)
        self._adopt(tokens, idf_weights)

    def get_config(self) -> dict[str, Any]:
        return with_current(super().get_config(), **self.saved_state())

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        _refuse_path(cls.__name__, config.get("vocabulary"))
        return super().from_config({k: v for k, v in config.items() if k != "vocabulary_size"})

    def saved_state(self) -> dict[str, Any]:
        weights = self.idf_weights
        size = self.vocabulary_size()
        return {
            "vocabulary": self.get_vocabulary() if self._vocabulary else None,
            "idf_weights": None if weights is None else weights.numpy()[:size].tolist(),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        _refuse_path(self.label, state["vocabulary"])
        if state["vocabulary"] is not None:
            self.set_vocabulary(state["vocabulary"], state["idf_weights"])

    def reset_state(self) -> None:
        self._documents = 0
        self._counts: Counter[Any] = Counter()
        self._documents_with: Counter[Any] = Counter()

    def update_state(self, data: Any) -> None:
        for tokens in self._documents_in(data):
            self._documents += 1
            self._counts.update(tokens)
            if self.output_mode == "tf_idf":
                self._documents_with.update(set(tokens))

    def finalize_state(self) -> None:
        counts = self._counts
        tokens = sorted(counts.keys() - {self.mask_token, self.oov_token}, reverse=True)
        if not tokens:
            raise nothing_seen(self)
        tokens.sort(key=counts.__getitem__, reverse=True)
        tokens = tokens[: self.max_tokens and self.max_tokens - len(self._specials)]
        holders = np.array([self._documents_with[token] for token in tokens])
        weighted = self.output_mode == "tf_idf"
        self._adopt(tokens, np.log1p(self._documents / (1 + holders)) if weighted else None)

    def _token(self, argument: str, value: Any) -> Any:
        """Return `value` as a plain `str` or `int`, or raise."""
        raise NotImplementedError

    def _read(self, path: Any) -> list[Any]:
        """Return the tokens in a file."""
        raise NotImplementedError

    def _documents_in(self, data: Any) -> Iterable[Sequence[Any]]:
        """Return the tokens of each sample of a batch."""
        raise NotImplementedError

    def _listed(self, vocabulary: Any) -> list[Any]:
        if isinstance(vocabulary, _PATHS):
            return self._read(vocabulary)
        if isinstance(vocabulary, Tensor) or xumo.is_array(vocabulary):
            vocabulary = xumo.to_cpu(Tensor(vocabulary)._data).tolist()
        if isinstance(vocabulary, (set, frozenset, Mapping)) or not isinstance(
            vocabulary, Iterable
        ):
            expected = "a path, or tokens in a definite order such as `sorted` gives"
            raise arguments.invalid(self.label, "vocabulary", expected, type(vocabulary))
        return list(vocabulary)

    def _check(self, tokens: list[Any]) -> None:
        counts, size = Counter(tokens), len(self._specials) + len(tokens)
        reserved = [self.mask_token, *[self.oov_token] * self.invert]
        if not tokens:
            problem = "is empty"
        elif len(counts) < len(tokens):
            problem = f"repeats {counts.most_common(1)[0][0]!r}. List each token once"
        elif misplaced := [token for token in reserved if token in counts]:
            problem = (
                f"holds the special token {misplaced[0]!r}. Leave the special tokens out, or "
                f"begin with exactly {self._specials}"
            )
        elif self.max_tokens and size > self.max_tokens:
            problem = f"has {size} tokens with the special ones, but max_tokens={self.max_tokens}"
        else:
            return
        raise DNNValueError(f"{self.label}: the vocabulary {problem}.")

    def _adopt(self, tokens: list[Any], weights: Any) -> None:
        vocabulary = Vocabulary(self._specials, tokens)
        size = len(vocabulary.tokens)
        fixed = self.built and self.output_mode != "int" and not self.pad_to_max_tokens
        if fixed and self._vocabulary and size != self._depth():
            raise DNNValueError(
                f"{self.label} has been used with vectors of {self._depth()} numbers, but the new "
                f"vocabulary has {size} tokens. Pass `max_tokens` and `pad_to_max_tokens=True`."
            )
        self._vocabulary = vocabulary
        revision.advance()
        if weights is not None:  # Unknown tokens get the mean weight, unless they were given one.
            allowance.claim((self._depth(),), "float64", keep=False)
            margins = size - len(weights), self._depth() - size
            padded = np.pad(weights, margins, constant_values=(weights.mean(), 0))
            self.idf_weights = constant(padded.astype(self._dtype))

    def _known(self) -> Vocabulary:
        if self._vocabulary is None:
            raise DNNValueError(
                f"{self.label} has no vocabulary yet. Call its `adapt` or `set_vocabulary` first."
            )
        return self._vocabulary

    def _depth(self) -> int:
        return (self.pad_to_max_tokens and self.max_tokens) or len(self._known().tokens)

    def _count(self, *args: Any, **kwargs: Any) -> Any:
        counts = super()._count(*args, **kwargs)
        return counts if self.idf_weights is None else counts * self.idf_weights

    def _mask_index(self) -> int:
        return 0 if self.output_mode == "int" else -1


def unknown_token(label: str, token: Any) -> DNNValueError:
    return DNNValueError(
        f"{label} got {token!r}, which is not in its vocabulary, and has num_oov_indices=0. "
        "Add the token, or allow an index for unknown ones."
    )


def read_lines(label: str, path: Any, encoding: str) -> list[str]:
    """Return the lines of a vocabulary file, without the empty ones at its end."""
    marked = "utf-8-sig" if encoding == "utf-8" else encoding
    try:
        with open(path, encoding=marked) as file:
            lines = file.read().rstrip("\n").split("\n")
    except (OSError, UnicodeError) as error:
        hint = f" It must be saved as {encoding}." * isinstance(error, UnicodeError)
        raise DNNValueError(
            f"{label} cannot read the vocabulary file {os.fsdecode(path)!r}: {error}.{hint}"
        ) from None
    if "" in lines[1:]:  # The first line may be the mask token.
        raise DNNValueError(
            f"{label}: line {lines.index('', 1) + 1} of {os.fsdecode(path)!r} is empty, which "
            "leaves the indices after it in doubt. Remove it."
        )
    return [] if lines == [""] else lines


def _refuse_path(owner: str, vocabulary: Any) -> None:
    """A saved model must not make its reader open other files."""
    if isinstance(vocabulary, _PATHS):
        raise arguments.invalid(owner, "vocabulary", "the tokens themselves when saved", vocabulary)
