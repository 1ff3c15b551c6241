"""The fully connected layer for any arrangement of axes."""

import copy
import re
from collections.abc import Sequence
from typing import Any

from dnn import initializers, ops
from dnn.core import arguments
from dnn.graph import Shape, Tensor
from dnn.layers.base.affine import AffineLayer, activated_shape
from dnn.layers.base.input_spec import InputSpec, known_size

_TERM = r"\.\.\.[a-zA-Z]+|[a-zA-Z]+(?:\.\.\.)?"


class EinsumDense(AffineLayer):
    """activation(einsum(equation, x, kernel) + bias).

    Args:
        equation: Such as "abc,cd->abd", for the input, the kernel and the output. The input and
            the output may both begin, or both end, with "...".
        output_shape: The sizes of the output's letters, without the batch axis. One that the
            input gives may be None.
        bias_axes: The letters of the output along which the bias varies; None for no bias.
    """

    def __init__(
        self,
        equation: str,
        output_shape: int | Sequence[int | None],
        activation: Any = None,
        bias_axes: str | None = None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: Any = None,
        **kwargs: Any,
    ) -> None:
        arguments.reject_unsupported(
            self,
            lora_rank=lora_rank,
            lora_alpha=lora_alpha,
            quantization_config=quantization_config,
        )
        super().__init__(
            activation,
            bias_axes is not None,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            kwargs.pop("activity_regularizer", None),
            kernel_constraint,
            bias_constraint,
            **kwargs,
        )
        self.equation, self.bias_axes = equation, bias_axes
        self._terms = source, _, target = self._parse(equation)
        shape = [output_shape] if arguments.is_integer(output_shape) else output_shape
        self.partial_output_shape = arguments.sizes(self, "output_shape", shape)
        letters = target[1:].strip(".")
        self._declared = dict(zip(letters, self.partial_output_shape, strict=False))
        new = set(target).difference(source)
        if len(letters) != len(self.partial_output_shape) or not all(map(self._declared.get, new)):
            expected = f"the sizes of {letters!r}, with None only for one that the input gives"
            raise arguments.invalid(self, "output_shape", expected, output_shape)
        spelt = isinstance(bias_axes, (str, list, tuple)) and bias_axes
        if bias_axes is not None and not (spelt and set(letters).issuperset(bias_axes)):
            raise arguments.invalid(self, "bias_axes", f"letters among {letters!r}", bias_axes)
        self.kernel_initializer = self._with_fans(self.kernel_initializer)
        self.input_spec = self._spec(self._declared)

    def _parse(self, equation: Any) -> tuple[str, str, str]:
        """Return the three terms, in which "." stands for "..."."""
        pattern = rf"({_TERM}),([a-zA-Z]+)->({_TERM})"
        if match := re.fullmatch(pattern, str(equation).replace(" ", "")):
            source, kernel, target = terms = [term.replace("...", ".") for term in match.groups()]
            if (
                all(len(set(term)) == len(term) for term in terms)
                and (source[0], source[-1] == ".") == (target[0], target[-1] == ".")
                and set(kernel) <= set(source[1:] + target[1:])
                and set(target) <= set(source + kernel)
            ):
                return source, kernel, target
        expected = (
            'like "abc,cd->abd", "...x,xy->...y" or "ab...,bc->ac...", with the batch axis first '
            "and each letter of the kernel or the output in another term too"
        )
        raise arguments.invalid(self, "equation", expected, equation)

    def _axis(self, letter: str) -> int:
        """Return where a letter is in the input."""
        source = self._terms[0]
        return source.index(letter) - (len(source) if source[0] == "." else 0)

    def _spec(self, sizes: dict[str, Any]) -> InputSpec:
        source = self._terms[0]
        axes = {self._axis(letter): size for letter, size in sizes.items() if letter in source}
        least = len(source.rstrip("."))
        return InputSpec(ndim=None if "." in source else least, min_ndim=least, axes=axes)

    def build(self, input_shape: Shape) -> None:
        source, kernel, target = self._terms
        biased = self.bias_axes or ""
        sizes = {
            letter: self._declared.get(letter) or known_size(self, input_shape, self._axis(letter))
            for letter in (*kernel, *biased)
        }
        self.kernel = self._add_configured("kernel", tuple(sizes[k] for k in kernel), "kernel")
        tail = target[min(map(target.index, biased)) :] if biased else ""
        self.input_spec = self._spec(self._declared | sizes)
        if biased:
            shape = [sizes[letter] if letter in biased else 1 for letter in tail.rstrip(".")]
            if tail.endswith("."):  # The bias has an axis for each of those, which fixes the rank.
                shape += [1] * (len(input_shape) - len(source) + 1)
                self.input_spec.ndim = len(input_shape)
            self.bias = self._add_configured("bias", tuple(shape), "bias")

    def _with_fans(self, initializer: Any) -> Any:
        """Tell an initializer which axes of the kernel face the input, and which the output."""
        if isinstance(initializer, initializers.VarianceScaling) and initializer.input_axes is None:
            _, kernel, target = self._terms
            initializer = copy.copy(initializer)
            initializer.input_axes = [i for i, letter in enumerate(kernel) if letter not in target]
            initializer.output_axes = [i for i, letter in enumerate(kernel) if letter in target]
        return initializer

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        source, _, target = self._terms
        start, count = source.find("."), len(input_shape) - len(source) + 1
        shape: list[int | None] = []
        for letter in target:
            if letter == ".":
                shape += input_shape[start : start + count]
            else:
                shape.append(self._declared.get(letter) or input_shape[self._axis(letter)])
        return activated_shape(self, tuple(shape))

    def call(self, inputs: Tensor, training: bool | None = None) -> Any:
        y = ops.einsum(self.equation, inputs, self.kernel)
        return self._finish(y)
