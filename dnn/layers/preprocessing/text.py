"""The layer that turns texts into token indices or counts."""

import itertools
import re
import string
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnn.core import allowance, arguments
from dnn.core.errors import DNNShapeError, DNNTypeError
from dnn.graph import Shape, Tensor
from dnn.graph.strings import as_strings
from dnn.layers.preprocessing.lookup import StringVocabularyLayer
from dnn.layers.preprocessing.values import constant

# As in Keras, these know only ASCII. They work on UTF-8, whose other bytes they leave alone.
_PUNCTUATION = string.punctuation.encode()
_STANDARDIZERS: dict[str, Callable[[bytes], bytes]] = {
    "lower_and_strip_punctuation": lambda text: text.lower().translate(None, _PUNCTUATION),
    "lower": bytes.lower,
    "strip_punctuation": lambda text: text.translate(None, _PUNCTUATION),
}
_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "whitespace": lambda text: re.findall(r"[^ \t-\r]+", text),
    "character": list,
}
# How many texts `adapt` splits at a time.
_BATCH = 256


class TextVectorization(StringVocabularyLayer):
    """Standardise each text, split it into tokens, and look those up.

    The input has one string for each sample, or with `split=None` a row of tokens. In mode "int",
    index 0 is padding and 1 an unknown token. The other arguments are those of `StringLookup`.

    Args:
        standardize: "lower_and_strip_punctuation", "lower", "strip_punctuation", None, or a
            function from a NumPy array of strings to another.
        split: "whitespace", "character", None, or a function from a NumPy array of strings to a
            list of tokens for each.
        ngrams: The widths of the runs of tokens to look up; an integer means all up to it.
        output_sequence_length: In mode "int", cut or pad to this; by default to a batch's longest.
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: Any = "lower_and_strip_punctuation",
        split: Any = "whitespace",
        ngrams: int | Sequence[int] | None = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Any = None,
        idf_weights: Any = None,
        sparse: bool = False,
        ragged: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        options = max_tokens, 1, False, output_mode, pad_to_max_tokens, sparse
        super().__init__(*options, encoding=encoding, name=name, **kwargs)
        arguments.reject_unsupported(self, ragged=ragged)
        self._standardize = self._step("standardize", standardize, _STANDARDIZERS)
        self._split = self._step("split", split, _SPLITTERS)
        self._widths: tuple[int, ...] | None = None
        if isinstance(ngrams, (list, tuple)) and ngrams:
            self._widths = arguments.positive_integers(self, "ngrams", ngrams, len(ngrams))
        elif ngrams is not None:
            widest = arguments.integer(self, "ngrams", ngrams, 1)
            allowance.claim((widest,), "int64")
            self._widths = tuple(range(1, widest + 1))
        self._length = length = output_sequence_length
        if length is not None:
            self._length = arguments.integer(self, "output_sequence_length", length, 1)
            arguments.choice(f"{self.label}, with a length", "output_mode", output_mode, ("int",))
        # Whether the tokens are the elements of the input, and stay where they are.
        self._in_place = split is None and ngrams is None and length is None
        if self.output_mode == "one_hot" and not self._in_place:
            expected = '"int", "multi_hot", "count" or "tf_idf" with `split` or `ngrams`'
            raise arguments.invalid(self, "output_mode", expected, output_mode)
        self._start("", "[UNK]", vocabulary, idf_weights)

    def adapt(  # type: ignore[override]
        self, data: Any, batch_size: int | None = None, steps: int | None = None
    ) -> None:
        """Learn the vocabulary. With `batch_size`, `steps` counts such batches of an array."""
        if batch_size is not None:
            size = arguments.integer(self.label, "batch_size", batch_size, 1)
            if steps is not None and (texts := as_strings(data)) is not None:
                data = (texts[start : start + size] for start in range(0, len(texts), size))
        super().adapt(data, steps)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self._in_place and self.output_mode in ("int", "one_hot"):
            return super().compute_output_shape(input_shape)
        width = self._length if self.output_mode == "int" else self._depth()
        return (*self._sample_shape(input_shape), width)

    def call(self, inputs: Tensor) -> Any:
        shape = self._sample_shape(inputs.shape)
        documents = self._tokenized(self._samples(inputs))
        documents = [tokens[: self._length] for tokens in documents]
        lengths = np.array([len(tokens) for tokens in documents], "int64")
        indices = self._indices(list(itertools.chain.from_iterable(documents)))
        if self._in_place and self.output_mode in ("int", "one_hot"):
            return self._encode(constant(indices.reshape(inputs.shape)))
        if self.output_mode != "int":
            return self._count(
                constant(np.arange(len(lengths)).repeat(lengths)), constant(indices), shape
            )
        width = self._length or lengths.max(initial=0)
        padded = np.zeros((len(lengths), width), "int64")
        padded[np.arange(width) < lengths[:, None]] = indices
        return self._encode(constant(padded.reshape(*shape, width)))

    def _step(self, name: str, value: Any, named: dict[str, Any]) -> Any:
        return value if callable(value) else arguments.choice(self, name, value, (*named, None))

    def _sample_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(shape) > 1 and self._split is not None and shape[-1] not in (1, None):
            raise DNNShapeError(
                f"{self.label} expects one text for each sample, in shape (batch,) or (batch, 1), "
                f"but got {tuple(shape)}. For rows of tokens, pass `split=None`."
            )
        return tuple(shape[:-1] if len(shape) > 1 else shape)

    def _samples(self, data: Any) -> NDArray[Any]:
        """Return a row of strings for each sample."""
        texts = self._strings(data)
        width = texts.shape[-1] if self._sample_shape(texts.shape) != texts.shape else 1
        return texts.reshape(texts.size // max(width, 1), width)

    def _documents_in(self, data: Any) -> Iterator[list[str]]:
        samples = self._samples(data)
        for start in range(0, len(samples), _BATCH):
            yield from self._tokenized(samples[start : start + _BATCH])

    def _tokenized(self, samples: NDArray[Any]) -> list[list[str]]:
        samples = self._standardized(samples)
        if self._split is None:
            documents = samples.tolist()
        elif callable(self._split):
            documents = self._split_by_user(samples[:, 0])
        else:
            documents = list(map(_SPLITTERS[self._split], samples[:, 0]))
        if self._widths is None:
            return list(documents)
        return [_ngrams(tokens, self._widths) for tokens in documents]

    def _standardized(self, samples: NDArray[Any]) -> NDArray[Any]:
        if self._standardize is None or not samples.size:
            return samples
        if callable(self._standardize):
            texts = as_strings(self._standardize(samples.ravel().astype(str)))
            if texts is None or texts.size != samples.size:
                raise DNNTypeError(f"{self.label}: `standardize` must return a string for each.")
        else:
            change, errors = _STANDARDIZERS[self._standardize], "surrogatepass"
            changed = [change(x.encode(errors=errors)).decode(errors=errors) for x in samples.flat]
            texts = np.array(changed, object)
        return texts.reshape(samples.shape)

    def _split_by_user(self, texts: NDArray[Any]) -> list[list[str]]:
        documents = list(self._split(texts.astype(str))) if texts.size else []
        if len(documents) != len(texts) or any(map(np.isscalar, documents)):
            raise DNNTypeError(f"{self.label}: `split` must return a list of tokens for each text.")
        return [[self._token("split", token) for token in tokens] for tokens in documents]


def _ngrams(tokens: list[str], widths: tuple[int, ...]) -> list[str]:
    return [" ".join(tokens[i : i + n]) for n in widths for i in range(len(tokens) - n + 1)]
