"""Unpack tar and zip files. Nothing is written outside the target, and no link leads out of it.

`tarfile.data_filter` does not cover zip files, and came only in Python 3.11.4.
"""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, TypeAlias

from dnn.core.errors import DNNValueError
from dnn.datasets._download import unwritable
from dnn.datasets._endings import StrictHeader, has_own_directory, read_to_end
from dnn.datasets._turns import turn

# A name, the content (None for a folder, and the target for a link), and the permissions.
_Member: TypeAlias = tuple[str, IO[bytes] | str | None, int]
# zipfile raises RuntimeError for a password or an unknown compression.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


def unpack(archive: Path, folder: Path, formats: Collection[str] = ("tar", "zip")) -> None:
    """Put the archive's files in `folder`, once all of them have been read.

    A new folder appears whole. In an old one each file is replaced whole, and other files stay.
    """
    try:
        with turn(folder) as alone:
            staged = folder.with_name(f".{folder.name}{'' if alone else os.urandom(6).hex()}.new")
            shutil.rmtree(staged, ignore_errors=True)  # A killed process may have left it.
            try:
                staged.mkdir()
                _write(_members(archive, formats), staged)
                _merge(staged, folder)
            finally:
                shutil.rmtree(staged, ignore_errors=True)
    except (*_DAMAGE, OSError) as error:
        # gzip and bz2 report bad data as an OSError without a number.
        if isinstance(error, OSError) and error.errno is not None:
            raise unwritable(folder, error) from error
        raise DNNValueError(
            f"Could not unpack {archive}: {error}. Delete it to download it again."
        ) from error


def _members(archive: Path, formats: Collection[str]) -> Iterator[_Member]:
    if "tar" in formats and tarfile.is_tarfile(archive):
        with tarfile.open(archive, tarinfo=StrictHeader) as tar:
            for entry in tar:
                content = None if entry.isdir() else _content(tar, entry)
                yield entry.name, content, entry.mode
            read_to_end(tar.fileobj)
    elif "zip" in formats and zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            if not has_own_directory(zipped):
                raise zipfile.BadZipFile("it is cut short")
            for info in zipped.infolist():
                if stat.S_ISLNK(mode := info.external_attr >> 16):
                    yield info.filename, os.fsdecode(zipped.read(info)), mode
                else:
                    yield info.filename, None if info.is_dir() else zipped.open(info), mode
    else:
        raise tarfile.ReadError(f"it is not a {' or '.join(formats)} file")


def _content(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes] | str:
    """A link to a file gives that file's content, so it needs no links in the file system."""
    try:
        content = tar.extractfile(entry)
    except KeyError:
        content = None
    except RecursionError:
        raise _neither(entry.name) from None
    if content is None and not entry.issym():
        raise _neither(entry.name)
    return content or entry.linkname


def _neither(name: str) -> tarfile.ReadError:
    return tarfile.ReadError(f"{name!r} is neither a file nor a link that stays in the archive")


def _write(members: Iterator[_Member], folder: Path) -> None:
    links: dict[Path, str] = {}
    for name, content, mode in members:
        if Path(name).anchor or ".." in Path(name).parts:
            raise tarfile.ReadError(f"{name!r} would land outside the folder")
        path = folder / name
        (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            links[Path(name)] = content
        elif content is not None:
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
            if mode & 0o100:
                path.chmod(path.stat().st_mode | 0o100)
    # Links come last, so that nothing is written through one.
    for link, target in links.items():
        if os.path.lexists(folder / link) or not _stays_inside(link, Path(target), links):
            raise _neither(str(link))
        (folder / link).symlink_to(os.path.normpath(target))


def _stays_inside(link: Path, target: Path, links: Collection[Path]) -> bool:
    """Follow the target by its names. They tell where it leads unless it climbs out of a link."""
    place, linked = link.parent, False
    for part in target.parts:
        if part == ".." and (linked or not place.parts):
            return False
        place = place.parent if part == ".." else place / part
        linked = linked or place in links
    return not target.anchor


def _merge(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except OSError:
        if source.is_symlink() or not (source.is_dir() and target.is_dir()):
            raise
        for child in list(source.iterdir()):
            if child.is_dir() and (target / child.name).is_symlink():
                (target / child.name).unlink()  # As tar does, so as not to write through it.
            _merge(child, target / child.name)
