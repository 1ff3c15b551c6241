"""The extension's CRC-32."""

import zlib

import numpy as np
import pytest

from dnn.runtime import kernels
from dnn.saving.checkpoint import checksums


@pytest.mark.parametrize("level", ["portable", *kernels.instruction_sets()[-1:]])
def test_crc32_is_that_of_zlib(level):
    content = memoryview(np.random.default_rng(0).bytes(100_003))
    with kernels.use(level):
        for size in (*range(260), 100_000):
            data, start = content[size % 4 :][:size], size * 0x9E3779B9 % 2**32
            assert checksums.crc32(data, start) == zlib.crc32(data, start)
        with pytest.raises(TypeError):
            checksums.crc32("text")
