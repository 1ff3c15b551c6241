"""The CRC-32 of zlib, from the extension where that is faster."""

import zlib
from typing import Any

from dnn.runtime.kernels.dispatch import cpu, selected

# Small enough to be still in the cache when its checksum is taken.
PIECE = 2**18


def crc32(data: Any, start: int = 0) -> int:
    """Return `zlib.crc32(data, start)`."""
    checksum = None if selected() == "portable" else cpu.crc32(data, start)
    return zlib.crc32(data, start) if checksum is None else checksum


def read_into(file: Any, start: int, content: memoryview) -> int:
    """Fill `content` with the bytes from `start` on, and return their CRC-32."""
    file.seek(start)
    checksum = 0
    while content:
        count = file.readinto(content[:PIECE])
        if not count:
            raise EOFError("The file has been cut short")
        checksum, content = crc32(content[:count], checksum), content[count:]
    return checksum
