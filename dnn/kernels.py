"""Which kernels compute on the CPU, and on how many threads. See docs/kernels.md."""

from dnn.runtime.kernels.dispatch import (
    instruction_sets,
    missing_reason,
    num_threads,
    selected,
    use,
)

__all__ = ["instruction_sets", "missing_reason", "num_threads", "selected", "use"]
