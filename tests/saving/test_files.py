"""Where checkpoints are written, and what happens when that goes wrong."""

import errno
import gzip
import io
import os
import signal
import subprocess
import sys
import zipfile
import zlib

import h5py
import numpy as np
import pytest

from dnn.core import files
from dnn.models import load_model
from dnn.saving import CheckpointError
from dnn.saving.checkpoint import checksums
from tests.saving.helpers import assert_same, sequential

pytestmark = pytest.mark.cpu_only
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def assert_holds(place, model):
    assert_same(load_model(place).get_weights(), model.get_weights())


class Pipe:
    def __init__(self):
        self._buffer = io.BytesIO()
        self.write = self._buffer.write

    def reader(self):
        self._buffer.seek(0)
        return type("Reader", (), {"read": self._buffer.read})()


def test_paths_and_file_objects_of_every_kind(tmp_path):
    model = sequential()
    for path in (
        tmp_path / "new" / "模型.h5",
        str(tmp_path / "no_suffix"),
        bytes(tmp_path / "b.hdf5"),
    ):
        model.save(path)
        assert_holds(path, model)
    with open(tmp_path / "packed", "wb") as file:
        file.write(b"header")
        model.save(file)
    with open(tmp_path / "packed", "rb") as file:
        file.read(6)
        assert_holds(file, model)
    with gzip.open(tmp_path / "m.gz", "wb") as file:
        model.save(file)
    with gzip.open(tmp_path / "m.gz") as file:
        assert_holds(file, model)
    model.save(pipe := Pipe())
    assert_holds(pipe.reader(), model)
    assert_holds((tmp_path / "no_suffix").rename(tmp_path / "m.keras"), model)


def test_a_buffer_is_read_from_its_start_unless_that_would_give_an_older_model():
    model, buffer = sequential(), io.BytesIO()
    model.save(buffer)
    assert_holds(buffer, model)
    assert_holds(buffer, model)
    sequential().save(buffer)
    with pytest.raises(CheckpointError, match="more was written after it"):
        load_model(buffer)


def test_places_that_cannot_be_used(tmp_path):
    model = sequential()
    model.save(tmp_path / "m.h5")
    with pytest.raises(FileExistsError):
        model.save(tmp_path / "m.h5", overwrite=False)
    with pytest.raises(FileNotFoundError):
        load_model(tmp_path / "absent.h5")
    for action in (model.save, model._check_saving):
        with pytest.raises(IsADirectoryError):
            action(tmp_path)
        with pytest.raises(ValueError, match=r"m\.onnx.*End the name with"):
            action(tmp_path / "m.onnx")
    with pytest.raises(ValueError, match="open for text"):
        model.save(io.StringIO())
    with pytest.raises(ValueError, match="a path or a file object"):
        load_model(None)
    assert os.listdir(tmp_path) == ["m.h5"]


def test_other_formats_are_told_by_their_content(tmp_path):
    path = tmp_path / "m.h5"
    writers = {
        "empty": lambda: path.write_bytes(b""),
        "not an HDF5 file": lambda: path.write_text("version https://git-lfs"),
        "zip archive": lambda: zipfile.ZipFile(path, "w").close(),
        "another program": lambda: h5py.File(path, "w", libver="earliest").close(),
        "dnn did not write it": lambda: h5py.File(path, "w", libver="v110").close(),
    }
    for message, write in writers.items():
        write()
        with pytest.raises(CheckpointError, match=rf"m\.h5.*{message}"):
            load_model(path)


@posix
@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.6, 0.9, 0.999])
def test_a_full_disk_leaves_the_previous_file_and_no_litter(tmp_path, share):
    import resource

    old, path = sequential(300), tmp_path / "m.h5"
    old.save(path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(path.stat().st_size * share), limits[1]))
    try:
        with pytest.raises(OSError, match=r"m\.h5") as caught:
            sequential(300).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG
    assert os.listdir(tmp_path) == ["m.h5"]
    assert_holds(path, old)


@posix
def test_the_file_is_on_disk_before_it_is_renamed_and_the_folder_after(tmp_path, monkeypatch):
    events, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda number: events.append(os.fstat(number).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: events.append(replace(*paths)))
    sequential().save(tmp_path / "m.h5")
    assert events == [(tmp_path / "m.h5").stat().st_ino, None, tmp_path.stat().st_ino]


@posix
def test_a_save_removes_what_killed_processes_left_but_not_a_running_save(tmp_path):
    ended = subprocess.Popen([sys.executable, "-S", "-c", ""])
    ended.wait()
    owners = [(files._host(), ended.pid), (files._host(), os.getpid()), ("0" * 8, ended.pid)]
    left = [tmp_path / f".dnn-{host}-{pid}-01234567.tmp" for host, pid in owners]
    for path in left:
        path.touch()
    sequential().save(tmp_path / "m.h5")
    assert [path.exists() for path in left] == [False, True, True]


@posix
def test_links_and_permissions_stay(tmp_path):
    model, path, link = sequential(), tmp_path / "m.h5", tmp_path / "latest.h5"
    sequential().save(path)
    path.chmod(0o640)
    link.symlink_to(path)
    model.save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    path.chmod(0o440)
    assert_holds(path, model)


@posix
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_another_process_has_the_checkpoint_open_and_locked(tmp_path, mode):
    old, new, path = sequential(), sequential(), tmp_path / "m.h5"
    old.save(path)
    code = f"import h5py; f = h5py.File({str(path)!r}, {mode!r}); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        holder.stdout.readline()
        assert_holds(path, old)
        new.save(path)
        holder.communicate(b"\n")
    assert_holds(path, new)


def test_an_array_read_in_pieces_has_its_checksum(monkeypatch):
    monkeypatch.setattr(checksums, "PIECE", 150)
    content, out = np.random.default_rng(0).bytes(1009), bytearray(1006)
    assert checksums.read_into(io.BytesIO(content), 3, memoryview(out)) == zlib.crc32(content[3:])
    assert out == content[3:]
