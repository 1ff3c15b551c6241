"""Writing a file whole or not at all, and opening one to read. Any format may use these."""

import errno
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from dnn.core import arguments
from dnn.core.communicator import on_first
from dnn.core.errors import DNNError, DNNValueError

_SIBLING = re.compile(r"\.dnn-([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]{8}\.tmp")


class ProtectedFileError(DNNError, PermissionError):
    """A file that this user may not write to was to be replaced."""


def is_path(place: Any) -> bool:
    return isinstance(place, str | bytes | os.PathLike)


def name_of(place: Any) -> str:
    """Return how messages refer to a path or a file object."""
    name: Any = place if is_path(place) else getattr(place, "name", 0)
    return repr(os.fsdecode(name)) if is_path(name) else f"the {type(place).__name__}"


@contextmanager
def replacing(place: Any, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """Yield an empty file, whose contents go to `place` once the block has ended well.

    Args:
        sync: Wait for the disk, and clear the folder of what killed saves have left. That is too
            slow for files that are written by the thousand.
    """
    if not is_path(place):
        _require_binary(place, "write")
        with _spooled_into(place) as file:
            yield file
    elif os.path.exists(place) and not os.path.isfile(place):  # A pipe or a device must stay one.
        with open(place, "wb") as stream, _spooled_into(stream) as file:
            yield file
    else:
        folder = os.path.dirname(path := os.path.realpath(os.fsdecode(place)))
        if sync:
            _remove_orphans(folder)
        with _sibling(path) as file:
            yield file
            with suppress(OSError):
                os.chmod(file.name, stat.S_IMODE(os.stat(path).st_mode))
            if sync:
                os.fsync(file.fileno())
            file.close()
            os.replace(file.name, path)
        if sync:
            _sync_folder(folder)


def replace(place: Any, contents: bytes, *, sync: bool = True) -> None:
    """Write `contents` to `place`, whole or not at all."""
    with replacing(place, sync=sync) as file:
        rest = memoryview(contents)
        while rest:  # The file has no buffer, so it may take only a part.
            rest = rest[file.write(rest) :]


def once(place: Any, write: Callable[[], None]) -> None:
    """Call `write`. Ranks that write to the same path as rank 0 wait for it to do so instead."""
    if is_path(place):
        on_first(f"writing {os.path.abspath(os.fsdecode(place))!r}", write, or_here=True)
    else:
        write()


def check_writable(path: Any) -> None:
    """Raise now what `replacing` would raise later."""
    if os.path.isdir(path):
        raise IsADirectoryError(f"Expected the path of a file, but {name_of(path)} is a folder.")
    with _sibling(os.path.realpath(os.fsdecode(path))):
        pass


@contextmanager
def _sibling(path: str) -> Iterator[IO[bytes]]:
    """Yield a new file beside `path`, which is removed unless the block renames it."""
    if os.path.exists(path) and not os.access(path, os.W_OK):  # A rename would not ask.
        raise ProtectedFileError(
            errno.EACCES, "The file is write-protected. Choose another name, or allow writing", path
        )
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    name = os.path.join(folder, f".dnn-{_host()}-{os.getpid()}-{os.urandom(4).hex()}.tmp")
    try:
        with open(name, "x+b", buffering=0) as file:
            yield file
    except OSError as error:
        if error.errno is not None:
            error.filename = path
        raise
    finally:
        with suppress(OSError):
            os.unlink(name)


def _host() -> str:
    return f"{zlib.crc32(os.uname().nodename.encode()) if hasattr(os, 'uname') else 0:08x}"


def _remove_orphans(folder: str) -> None:
    """Remove the files of saves on this machine whose processes were killed."""
    if os.name != "posix":  # Elsewhere, asking after a process would end it.
        return
    with suppress(OSError):
        for match in filter(None, map(_SIBLING.fullmatch, os.listdir(folder))):
            if match[1] == _host() and not _is_running(int(match[2])):
                os.unlink(os.path.join(folder, match[0]))


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _sync_folder(folder: str) -> None:
    """Make the rename last through a power cut, where the file system allows."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _spooled_into(stream: Any) -> Iterator[IO[bytes]]:
    with _temporary() as file:
        yield file
        file.seek(0)
        _copy(file, stream)


@contextmanager
def opened(place: Any) -> Iterator[IO[bytes]]:
    """Yield a file that can seek, with the contents from its first byte on.

    A file object is read from where it stands, or from its start if it stands at its end.
    """
    if is_path(place):
        with open(place, "rb") as file, opened(file) as usable:
            yield usable
        return
    _require_binary(place, "read")
    if hasattr(place, "readinto") and hasattr(place, "seekable") and place.seekable():
        start = place.tell()
        if start in (0, place.seek(0, os.SEEK_END)):
            try:
                yield place
            finally:
                place.seek(start)
            return
        place.seek(start)
    with _temporary() as copy:
        _copy(place, copy)
        yield copy


def _temporary() -> IO[bytes]:
    import tempfile  # It is slow to import.

    return tempfile.TemporaryFile()


def _copy(source: Any, target: Any) -> None:
    while piece := source.read(2**20):
        target.write(piece)


def _require_binary(place: Any, method: str) -> None:
    if not hasattr(place, method):
        raise arguments.invalid("Saving and loading", "filepath", "a path or a file object", place)
    if hasattr(place, "encoding"):
        raise DNNValueError(f"Expected a binary file, but {name_of(place)} is open for text.")
