"""The folder of downloads: `get_file`, and the files of the built-in data sets."""

import hashlib
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import urlsplit

from dnn.core import arguments
from dnn.core.errors import DNNValueError
from dnn.datasets._download import Check, download

KERAS_FILES = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
PathName: TypeAlias = str | os.PathLike[str]

_ARCHIVES = r"(.*\.)?(zip|tgz|tar(\.gz|\.bz2|\.xz)?)"
_DIGITS = {"sha256": 64, "md5": 32}


def cache_folder() -> Path:
    """Return `DNN_DOWNLOADS_PATH`, else dnn's folder in the platform's user cache."""
    if chosen := os.environ.get("DNN_DOWNLOADS_PATH"):
        return Path(chosen).expanduser().absolute()
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local"
    elif sys.platform == "darwin":
        base = Path.home() / "Library" / "Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "dnn"


class Source(NamedTuple):
    """A file of a built-in data set, and the folder of the cache that keeps it."""

    folder: str
    url: str
    checksum: str

    def path(self, name: PathName | None = None) -> Path:
        return cache_folder() / self.folder / Path(name or self.url.split("/")[-1]).expanduser()

    def fetch(self, name: PathName | None = None) -> Path:
        """Return the verified file. `name` may be the user's own, so it is never overwritten."""
        path, is_intact = self.path(name), _matching(self.checksum)
        if not path.is_file():
            download(self.url, path, is_intact)
        elif not is_intact(path):
            raise damaged(path)
        return path


def damaged(path: Path, remedy: str = "Delete it to download it again.") -> DNNValueError:
    return DNNValueError(f"{path} is damaged: it does not match its checksum. {remedy}")


def get_file(
    fname: PathName | None = None,
    origin: str | None = None,
    untar: bool = False,
    md5_hash: str | None = None,
    file_hash: str | None = None,
    cache_subdir: PathName = "datasets",
    hash_algorithm: str = "auto",
    extract: bool = False,
    archive_format: str | Sequence[str] = "auto",
    cache_dir: PathName | None = None,
    force_download: bool = False,
) -> str:
    """Download `origin` unless the cache has it, and return the path of the file.

    Args:
        fname: The name in the cache; by default the last part of `origin`.
        origin: An http, https or file URL.
        untar: `extract`, for a tar file.
        file_hash: SHA-256 or MD5, in hex. A cached file that does not match is downloaded again.
        extract: Unpack the file, and return the folder instead: "a_extracted" for an `fname` such
            as "a.tar.gz", else the file's name.
        archive_format: "auto", "tar" or "zip".
        cache_dir: What holds `cache_subdir`; by default `DNN_DOWNLOADS_PATH` or the user's cache.
    """
    if not isinstance(origin, str) or "://" not in origin:
        raise arguments.invalid("get_file", "origin", "a URL, such as 'https://...'", origin)
    is_intact = _checked_hash(file_hash, md5_hash, hash_algorithm)
    formats = _checked_formats("tar" if untar else archive_format)
    name = os.fspath(fname or urlsplit(origin).path.split("/")[-1])
    if name in ("", "..") or Path(name).name != name:
        expected = "the name of a file, with any folder in `cache_dir`"
        raise arguments.invalid("get_file", "fname", expected, fname)
    base = cache_folder() if cache_dir is None else Path(cache_dir).expanduser()
    path = folder = base / cache_subdir / name
    # Two URLs that end in one name are two files, unless the caller has named or identified it.
    record = base / ".origins" / _digest(os.path.join(cache_subdir, name))
    is_taken = record.is_file() and record.read_text("ascii") != _digest(origin)
    if is_taken and not (fname or is_intact or force_download):
        path = folder = path.parent / _digest(origin) / name
    if extract or untar:
        if fname and "." in name:
            folder = _folder_for(path)
        else:
            path = path.with_name(f"{name}_archive")
    if folder.exists() and folder.is_dir() != bool(extract or untar):
        raise DNNValueError(
            f"{folder} is from a call of get_file with another `extract`. Delete it, or give "
            "another `fname`."
        )
    if force_download or not path.is_file() or (is_intact and not is_intact(path)):
        download(origin, path, is_intact, again=force_download, archive=folder != path)
        if path.parent == base / cache_subdir:
            with suppress(OSError):  # Only `cache_subdir` has to be writable.
                record.parent.mkdir(parents=True, exist_ok=True)
                record.write_text(_digest(origin), "ascii")
    if extract or untar:
        from dnn.datasets._archives import unpack

        unpack(path, folder, formats)
    return str(folder)


def _digest(text: str) -> str:
    """Return a short name for a URL, which gives away none of its credentials."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _folder_for(archive: Path) -> Path:
    """Keras unpacks "a.train.zip" and "a.test.zip" into "a_extracted". Only the first gets that."""

    def own(path: Path) -> Path:
        return path.with_name(f"{path.name}_extracted")

    stem = archive.name.partition(".")[0]
    usual = archive.with_name(f"{stem}_extracted")
    taken = usual.exists() and any(
        re.fullmatch(rf"{re.escape(stem)}\.{_ARCHIVES}", other.name) and not own(other).exists()
        for other in archive.parent.iterdir()
        if other != archive
    )
    return own(archive) if taken or own(archive).exists() else usual


def _checked_hash(file_hash: str | None, md5_hash: str | None, algorithm: str) -> Check | None:
    algorithm = arguments.choice("get_file", "hash_algorithm", algorithm, ("auto", *_DIGITS))
    name, checksum = "file_hash", file_hash
    if md5_hash is not None:
        if file_hash is not None:
            raise arguments.invalid("get_file", "md5_hash", "None beside `file_hash`", md5_hash)
        name, checksum, algorithm = "md5_hash", md5_hash, "md5"
    if checksum is None:
        return None
    allowed = {key: count for key, count in _DIGITS.items() if algorithm in ("auto", key)}
    if not any(re.fullmatch(f"[0-9a-fA-F]{{{n}}}", str(checksum)) for n in allowed.values()):
        expected = " or ".join(f"{count} hex digits ({key})" for key, count in allowed.items())
        raise arguments.invalid("get_file", name, expected, checksum)
    return _matching(checksum.lower())


def _checked_formats(value: str | Sequence[str]) -> list[str]:
    given, known = value if isinstance(value, list | tuple) and value else [value], ("tar", "zip")
    names = [arguments.choice("get_file", "archive_format", x, ("auto", *known)) for x in given]
    return list(known) if "auto" in names else names


def _matching(checksum: str) -> Check:
    algorithm = "md5" if len(checksum) == _DIGITS["md5"] else "sha256"

    def is_intact(path: Path) -> bool:
        with path.open("rb") as file:
            # The flag lets a system in FIPS mode compute MD5.
            start = hashlib.new(algorithm, usedforsecurity=False)
            return hashlib.file_digest(file, lambda: start).hexdigest() == checksum

    return is_intact
