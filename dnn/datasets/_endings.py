"""Tell from a file's own format whether it is cut short."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import Any, Self

SUFFIXES = (".bz2", ".gz", ".h5", ".hdf5", ".keras", ".npz", ".tar", ".tgz", ".xz", ".zip")
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_ZIP, _HDF5 = b"PK\x03\x04", b"\x89HDF"


class StrictHeader(tarfile.TarInfo):
    """Makes a missing or damaged header an error. `tarfile` takes it for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"it is cut short or damaged ({error})") from None


def read_to_end(stream: Any) -> None:
    """A compressed stream checks its length and its checksum only at its end."""
    while stream.read(1 << 20):
        pass


def has_own_directory(archive: zipfile.ZipFile) -> bool:
    """In a zip file that has lost its end, `zipfile` may find that of a zip file inside it."""
    with open(archive.filename or "", "rb") as file:
        return file.read(4) != _ZIP or any(not x.header_offset for x in archive.infolist())


def is_cut_short(path: Path) -> bool:
    """Tell whether the file begins as an archive or as HDF5, and does not end as one."""
    with path.open("rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    codec = next((x for magic, x in _COMPRESSIONS.items() if start.startswith(magic)), None)
    try:
        if start.startswith(_HDF5):
            import h5py

            h5py.File(path, "r", locking=False).close()
        elif start.startswith(_ZIP):
            with zipfile.ZipFile(path) as zipped:
                return not has_own_directory(zipped)
        elif start[257:262] == b"ustar":
            with tarfile.open(path, "r:", tarinfo=StrictHeader) as tar:
                tar.getmembers()
        elif codec:
            with codec.open(path) as stream:
                read_to_end(stream)
    except (EOFError, tarfile.ReadError, zipfile.BadZipFile):
        return True
    except (OSError, lzma.LZMAError, zlib.error) as error:  # Other damage is for its reader.
        return "truncated" in str(error)
    return not start
