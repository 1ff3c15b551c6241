"""Download a file so that it appears whole and verified, or not at all."""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from dnn.core.errors import DNNError, DNNValueError
from dnn.datasets._turns import turn

# Seconds to connect, and seconds of silence while reading. A slow download may take any time.
_TIMEOUT = (10.0, 60.0)
# Seconds before each further attempt. An attempt that gets further than all before it is free.
_WAITS = (0.5, 2.0)
# How often, and for how many seconds in all, a server's Retry-After is waited for.
_MOST_DELAYS, _LONGEST_DELAY = 10, 600
_PASSING_STATUSES = (202, 408, 416, 429, 500, 502, 503, 504)
_CHUNK_BYTES = 1 << 16

Check = Callable[[Path], bool]


def download(
    url: str, path: Path, is_intact: Check | None, *, again: bool = False, archive: bool = False
) -> None:
    """Save `url` as `path`, provided that `is_intact` accepts what arrived.

    Args:
        again: Download even if the file is there, or another process has just brought it.
        archive: The file is an archive, whatever its name.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with turn(path) as alone:
            if not again and path.is_file() and (is_intact is None or is_intact(path)):
                return
            # Only a checksum can vouch for bytes that an earlier call left.
            resumable = alone and is_intact is not None
            partial = path.with_name(f"{path.name}{'' if alone else os.urandom(6).hex()}.part")
            if again or not resumable:
                partial.unlink(missing_ok=True)
            try:
                _Transfer(url, path, partial, is_intact).run(archive)
            finally:
                if not (resumable and partial.exists() and partial.stat().st_size):
                    partial.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> DNNError:
    return DNNError(
        f"Could not write {path}: {error}. Set DNN_DOWNLOADS_PATH, or `cache_dir` in `get_file`, "
        "to a writable folder."
    )


class _Transfer:
    """The attempts to fill `partial`, which then becomes `path`."""

    def __init__(self, url: str, path: Path, partial: Path, is_intact: Check | None) -> None:
        self.url, self.path, self.partial, self.is_intact = url, path, partial, is_intact
        # What the server calls this version of the file, so that two are never spliced.
        self.version: str | None = None
        self.resumed = False
        self.delays: list[float] = []

    def run(self, archive: bool) -> None:
        from dnn.datasets._endings import SUFFIXES, is_cut_short

        names = self.path.name, urlsplit(self.url).path
        archive = archive or any(name.lower().endswith(SUFFIXES) for name in names)
        for _ in range(2):
            self._fill()
            if self.is_intact is None and archive and is_cut_short(self.partial):
                raise DNNValueError(
                    f"The download of {self.url} is cut short: it ended before the file in it "
                    f"did. Try again, or put an intact copy at {self.path}."
                )
            if self.is_intact is None or self.is_intact(self.partial):
                self.partial.replace(self.path)
                return
            self.partial.unlink()
            if not self.resumed:  # Otherwise the earlier bytes may be to blame.
                break
        raise DNNValueError(
            f"The download of {self.url} is damaged: it does not match its checksum. "
            f"Try again, or put an intact copy at {self.path}."
        )

    def _fill(self) -> None:
        import requests
        import urllib3

        with self.partial.open("ab") as file:
            waits, furthest = iter(_WAITS), file.tell()
            while True:
                try:
                    (self._copy if self.url.startswith("file:") else self._request)(file)
                    break
                except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                    if file.tell() > furthest:
                        waits, furthest = iter(_WAITS), file.tell()
                    if not _may_pass(error):
                        raise self._failure(error) from error
                    if (wait := self._delay(error) or next(waits, None)) is None:
                        raise self._failure(error) from error
                    time.sleep(wait)
            file.flush()
            os.fsync(file.fileno())

    def _delay(self, error: Exception) -> float:
        """Return the seconds that the server asks us to wait, or 0."""
        import urllib3

        seconds, response = 0.0, getattr(error, "response", None)
        if response is not None:
            with suppress(urllib3.exceptions.InvalidHeader):
                seconds = urllib3.Retry().get_retry_after(response) or 0
        if seconds:
            self.delays.append(seconds)
            if len(self.delays) > _MOST_DELAYS or sum(self.delays) > _LONGEST_DELAY:
                reason = f"{error}. The server asks to try again in {seconds:.0f} seconds."
                raise self._failure(reason) from error
            print(f"Waiting {seconds:.0f} s for {self.path.name}, as asked", file=sys.stderr)
        return seconds

    def _get(self, start: int) -> Any:
        import requests

        # Without transfer compression, lengths and ranges count the bytes that are saved.
        headers = {"Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
            if self.version:
                headers["If-Range"] = self.version
        return requests.get(self.url, headers=headers, stream=True, timeout=_TIMEOUT)

    def _request(self, file: BinaryIO) -> None:
        import requests

        if not (self.is_intact or self.version):
            _empty(file)
        with self._get(file.tell()) as response:
            total = self._begin(response, file)
            self._receive(response, file, total)
            chunked = response.status_code != 206 and response.raw.chunked
        if total is not None and file.tell() < total:
            raise requests.ConnectionError(f"only {file.tell()} of {total} bytes arrived")
        if total is None and not (chunked or self.is_intact) and self._has_more(file):
            raise requests.ConnectionError(f"the connection ended after {file.tell()} bytes")

    def _begin(self, response: Any, file: BinaryIO) -> int | None:
        """Make `file` end where the response begins, and return the whole length if it is given."""
        import requests

        status, headers = response.status_code, response.headers
        if status == 416:  # What we have is as long as the file, or longer.
            _empty(file)
        response.raise_for_status()
        if status not in (200, 203, 206):
            raise requests.HTTPError(f"status {status}, which brings no file", response=response)
        tag = headers.get("ETag", "W/")  # A weak tag cannot guard a range.
        version = headers.get("Last-Modified") if tag[:2] == "W/" else tag
        if status != 206:
            _empty(file)
            self.version, length = version, headers.get("Content-Length", "")
            return int(length) if length.isdecimal() else None
        span = re.match(rf"bytes {file.tell()}-\d+/?(\d+)?", headers.get("Content-Range", ""))
        if not span or (file.tell() and version and self.version not in (None, version)):
            _empty(file)
            raise requests.ConnectionError("the server sent another part than was asked for")
        self.resumed, self.version = True, version or self.version
        return int(span[1]) if span[1] else None

    def _receive(self, response: Any, file: BinaryIO, total: int | None) -> None:
        from tqdm import tqdm

        with tqdm(
            desc=self.path.name, initial=file.tell(), total=total, unit="B", unit_scale=True
        ) as bar:
            # Some servers label a .gz file as encoded. Decoding it would change its checksum.
            for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                file.write(chunk)
                bar.update(len(chunk))

    def _has_more(self, file: BinaryIO) -> bool:
        """Ask for the rest. Without a length, a broken connection looks like the file's end."""
        file.flush()
        with self._get(file.tell()) as response, self.partial.open("rb") as saved:
            if response.status_code != 200:
                if response.status_code != 416 and response.status_code in _PASSING_STATUSES:
                    response.raise_for_status()
                return response.status_code == 206 and bool(response.raw.read(1))
            for chunk in response.raw.stream(_CHUNK_BYTES, decode_content=False):
                if (known := saved.read(len(chunk))) != chunk:
                    return bool(chunk.startswith(known))  # Otherwise each reply is made anew.
        return False

    def _copy(self, file: BinaryIO) -> None:
        from urllib.request import url2pathname

        source = Path(url2pathname(urlsplit(self.url).path))
        if not source.is_file():
            raise self._failure(FileNotFoundError(f"there is no file {source}"))
        _empty(file)
        with source.open("rb") as content:
            shutil.copyfileobj(content, file)

    def _failure(self, error: Exception | str) -> DNNError:
        return DNNError(
            f"Could not download {self.url}. Fetch that file some other way and put it at "
            f"{self.path}. The request failed with: {error}"
        )


def _empty(file: BinaryIO) -> None:
    file.seek(0)
    file.truncate()


def _may_pass(error: Exception) -> bool:
    """Tell whether the same request could succeed in a moment."""
    response = getattr(error, "response", None)
    if response is not None:
        return response.status_code in _PASSING_STATUSES
    return not isinstance(error, ValueError)  # That is a malformed address.
