import email.utils
import errno
import fcntl
import gzip
import hashlib
import io
import lzma
import os
import subprocess
import sys
import tarfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from dnn.core.errors import DNNError, DNNValueError
from dnn.datasets import _download
from dnn.utils import get_file

pytestmark = pytest.mark.cpu_only

BODY = np.random.default_rng(0).bytes(300_000)
SHA256, MD5 = hashlib.sha256(BODY).hexdigest(), hashlib.md5(BODY).hexdigest()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache" / "datasets"


@pytest.fixture
def get(server):
    server.files["a.bin"], server.cut = BODY, 1 << 16
    return lambda **options: Path(get_file(origin=server.url + "a.bin", **options))


def tree(folder):
    """The files in a folder, apart from the cache's notes of where each came from."""
    paths = (path for path in Path(folder).rglob("*") if path.parent.name != ".origins")
    files = (path for path in paths if not path.is_dir())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def tar(members):
    """Bytes are a file; a pair is a type and the target of the link."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size, info.mode = len(content), 0o4755 if name.endswith(".sh") else 0o444
                archive.addfile(info, io.BytesIO(content))
            else:
                info.type, info.linkname = content
                archive.addfile(info)
    return packed.getvalue()


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    "options", [{}, {"file_hash": SHA256.upper()}, {"file_hash": MD5}, {"md5_hash": MD5}]
)
def test_a_file_is_downloaded_once_unless_forced(server, get, cache, options):
    assert get(**options) == get(**options) == cache / "a.bin"
    assert len(server.requested) == 1
    get(force_download=True, **options)
    assert (len(server.requested), tree(cache)) == (2, {"a.bin": BODY})


def test_an_outdated_file_is_replaced_only_by_a_good_one(server, get, cache):
    get().write_bytes(b"old")
    with pytest.raises(DNNValueError, match="does not match its checksum"):
        get(file_hash="0" * 64)
    assert tree(cache) == {"a.bin": b"old"}
    assert get(file_hash=SHA256).read_bytes() == BODY


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        ([503, 429], [0, 0, 0]),
        (["hang up"] * 4, [0, 1, 2, 3, 4]),
        (["hang up", "no ranges"], [0, 1]),
        (["hang up"] + ["in parts"] * 4, [0, 1, 2, 3, 4]),
        (["bare and short"], [0, 1, 1]),
        (["bare and short", "no ranges"], [0, 1, 1]),
        ([(202, "")], [0, 0]),
        (["hang up", "wrong range"], [0, 1, 0]),
    ],
)
def test_a_transfer_goes_on_from_where_it_broke(server, get, cache, faults, starts):
    server.faults = faults.copy()
    get()
    assert tree(cache) == {"a.bin": BODY}
    assert server.ranges == [f"bytes={n << 16}-" if n else None for n in starts]


@pytest.mark.parametrize("tags", [True, False])
def test_two_versions_of_a_file_are_never_spliced(server, get, tags):
    server.faults, server.tags, server.next_files = ["hang up"], tags, {"a.bin": BODY[::-1]}
    assert get().read_bytes() == BODY[::-1]


@pytest.mark.parametrize(("fault", "attempts"), [(404, 1), (403, 1), (503, 3), ("hang up", 3)])
def test_giving_up_says_which_file_to_put_where(server, get, cache, fault, attempts):
    server.fault, server.tags = fault, False
    with pytest.raises(DNNError, match=f"{server.url}a.bin.*put it at {cache / 'a.bin'}"):
        get()
    assert (len(server.requested), tree(cache)) == (attempts, {})


@pytest.mark.parametrize("left", [b"x" * 99, BODY, BODY + b"x"], ids=["wrong", "whole", "longer"])
def test_useless_leftovers_are_dropped(get, cache, left):
    cache.mkdir(parents=True)
    (cache / "a.bin.part").write_bytes(left)
    get(file_hash=SHA256)
    assert tree(cache) == {"a.bin": BODY}


def test_a_waiting_process_resumes_the_download_of_a_killed_one(server, get, cache, capsys):
    server.faults = ["stall"]
    script = f"import dnn; dnn.utils.get_file(None, '{server.url}a.bin', file_hash='{SHA256}')"
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as first,
    ):
        try:
            assert server.stalled.wait(60)
            while not (cache / "a.bin.part").stat().st_size and first.poll() is None:
                time.sleep(0.01)
            second = pool.submit(get, file_hash=SHA256)
            while "Waiting" not in capsys.readouterr().err and not second.done():
                time.sleep(0.01)
            assert not (cache / "a.bin").exists()
        finally:
            first.kill()
        second.result()
    assert (server.ranges, tree(cache)) == ([None, "bytes=65536-"], {"a.bin": BODY})


@pytest.mark.parametrize("locks", [True, False])
def test_simultaneous_calls_share_a_cache(server, cache, monkeypatch, locks):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if not locks:
        monkeypatch.setattr(fcntl, "flock", refuse)
    files = {f"d/{n}": BODY[: 1000 * n] for n in range(20)}
    server.files["a.tgz"] = tar(files)
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda _: tree(get_file("a", server.url + "a.tgz", True)), range(4))
        assert list(seen) == [files] * 4
    assert sorted(os.listdir(cache)) == ["a", "a_archive"]
    assert len(server.requested) == 1 or not locks


def test_a_file_labelled_as_encoded_is_saved_as_it_is(server, get):
    server.fault, server.files["a.bin"] = "encoded", gzip.compress(b"text")
    assert get().read_bytes() == server.files["a.bin"]


def test_a_file_url(server, tmp_path):
    source = tmp_path / "my données.csv"
    with pytest.raises(DNNError, match="there is no file"):
        get_file("a.csv", source.as_uri())
    source.write_bytes(BODY)
    assert Path(get_file("a.csv", source.as_uri(), file_hash=SHA256)).read_bytes() == BODY


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fname": "b.zip", "cache_subdir": "x/y"},
        {"extract": True},
        {"fname": "b", "extract": True, "archive_format": "zip"},
        {"fname": "b.c.zip", "extract": True},
    ],
)
def test_the_cache_is_laid_out_as_keras_does(server, tmp_path, options):
    import keras

    server.files["a.zip"] = zipped({"d/": b"", "d/é.txt": b"1", "e": b"2"})
    results = []
    for library, folder in [(get_file, tmp_path / "ours"), (keras.utils.get_file, tmp_path / "k")]:
        folder.mkdir()
        path = library(origin=server.url + "a.zip?raw=1", cache_dir=str(folder), **options)
        results.append((type(path), os.path.relpath(path, folder), tree(folder)))
    assert results[0] == results[1]


def test_unpacking_again_restores_files_and_keeps_the_users(server):
    links = {"d/soft": (tarfile.SYMTYPE, "../run.sh"), "hard": (tarfile.LNKTYPE, "d/a")}
    server.files["a.tgz"] = tar({"./run.sh": b"1", "d/a": b"2"} | links)
    folder = Path(get_file(origin=server.url + "a.tgz", untar=True))
    (folder / "d/a").rename(folder / "d/mine")
    get_file(origin=server.url + "a.tgz", untar=True)
    assert tree(folder) == {
        "run.sh": b"1",
        "d/soft": b"1",
        "d/a": b"2",
        "hard": b"2",
        "d/mine": b"2",
    }
    assert not (folder / "d/soft").is_symlink()
    assert (folder / "run.sh").stat().st_mode & 0o4100 == 0o100


BAD_ARCHIVES = {
    "up": (lambda _: tar({"ok": b"", "../out": b"x"}), "outside"),
    "zip up": (lambda _: zipped({"d/../../out": b"x"}), "outside"),
    "absolute": (lambda home: tar({f"{home}/out": b"x"}), "outside"),
    "link out": (lambda home: tar({"d": (tarfile.SYMTYPE, home), "d/out": b"x"}), "neither"),
    "hard link out": (lambda _: tar({"d": (tarfile.LNKTYPE, "../a_archive")}), "neither"),
    "loop": (lambda _: tar({"d": (tarfile.SYMTYPE, "d")}), "neither"),
    "pipe": (lambda _: tar({"d": (tarfile.FIFOTYPE, "")}), "neither"),
    "link up": (lambda _: tar({"d/e": (tarfile.SYMTYPE, "../..")}), "neither"),
    "up from a link": (
        lambda _: tar({"d/e": (tarfile.SYMTYPE, ".."), "f": (tarfile.SYMTYPE, "d/e/..")}),
        "neither",
    ),
    "changed": (lambda _: zipped({"a": b"content"}).replace(b"content", b"CONTENT"), "CRC"),
    "a web page": (lambda _: b"<html>", "not a tar or zip"),
}


@pytest.mark.parametrize(("make", "reason"), BAD_ARCHIVES.values(), ids=BAD_ARCHIVES)
def test_a_bad_archive_leaves_nothing(server, tmp_path, make, reason):
    server.files["a"] = make(str(tmp_path))
    with pytest.raises(DNNValueError, match=f"Could not unpack .*a_archive: .*{reason}"):
        get_file(origin=server.url + "a", extract=True)
    assert list(tree(tmp_path)) == ["cache/datasets/a_archive"]


@pytest.mark.parametrize(
    "options",
    [
        {"origin": None},
        {"origin": "data/a.bin"},
        {"fname": "../a"},
        {"fname": ".."},
        {"file_hash": "abc"},
        {"file_hash": MD5, "hash_algorithm": "sha256"},
        {"md5_hash": MD5, "file_hash": SHA256},
        {"hash_algorithm": "sha1"},
        {"archive_format": "rar"},
    ],
)
def test_a_bad_argument_is_named_before_any_request(server, options):
    with pytest.raises(DNNValueError, match=f"`{next(iter(options))}`"):
        get_file(**{"origin": server.url + "a.bin"} | options)
    assert not server.requested


def test_names_that_collide_in_the_cache_are_kept_apart(server):
    server.files["a.tgz"], url = tar({"a": b"1"}), server.url + "a.tgz"
    server.files["b.tgz"] = tar({"a": b"2", "b": b"3"})
    for _ in range(2):
        train = get_file("data.train.tgz", url, extract=True)
        test = get_file("data.test.tgz", server.url + "b.tgz", extract=True)
        assert (tree(train), tree(test)) == ({"a": b"1"}, {"a": b"2", "b": b"3"})
        assert Path(train).name == "data_extracted"
    for name, extract in (("b", True), ("c", False)):
        get_file(name, url, extract=extract)
        with pytest.raises(DNNValueError, match="another `extract`"):
            get_file(name, url, extract=not extract)


def test_a_server_that_ignores_if_range_splices_nothing(server, get):
    server.faults, server.next_files = ["hang up", "no guard"], {"a.bin": BODY[::-1]}
    assert get().read_bytes() == BODY[::-1]


@pytest.mark.parametrize("fault", ["no length", "bare"])
def test_a_whole_reply_without_a_length_is_kept(server, get, fault):
    server.fault = fault
    assert get().read_bytes() == BODY


def test_retry_after_is_waited_for(server, get, cache, monkeypatch):
    monkeypatch.setattr(_download.time, "sleep", (waits := []).append)
    date = email.utils.formatdate(time.time() + 300, usegmt=True)
    server.faults = [(429, "7"), (503, date), (429, "1"), (429, "2"), (503, "soon")]
    assert get().read_bytes() == BODY
    assert waits == [7, pytest.approx(300, abs=60), 1, 2, 0]
    for seconds, attempts in (("3600", 1), ("1", 11)):
        server.fault, server.requested = (429, seconds), []
        with pytest.raises(DNNError, match=f"try again in {seconds} seconds"):
            get(force_download=True)
        assert len(server.requested) == attempts


def test_a_reply_without_content_is_no_file(server, get, cache):
    server.fault = (204, "")
    with pytest.raises(DNNError, match="status 204"):
        get()
    assert tree(cache) == {}


def hdf5():
    with h5py.File(packed := io.BytesIO(), "w") as file:
        file["a"] = np.arange(2000)
    return packed.getvalue()


PIECES = dict.fromkeys("abc", BODY[:1024])
# Each with the places to cut it: in a header, between members, in the data, and in the trailer.
WHOLE = {
    "a.tar": (gzip.decompress(tar(PIECES)), [0, 300, 1536, 1600, 2500, 4608]),
    "a.tar.gz": (tar(PIECES), [5, 600, -1, -8]),
    "a.csv.GZ": (gzip.compress(BODY[:999]), [500, -4]),
    "a.xz": (lzma.compress(BODY[:999]), [500, -4]),
    "a.zip": (zipped({"inner.zip": zipped(PIECES), "b": BODY[:999]}), [50, -500, -4]),
    "a.h5": (hdf5(), [200, -1]),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_its_format_shows_to_be_cut_short_is_not_kept(server, cache, name):
    content, ends = WHOLE[name]
    for end in ends:
        server.files[name] = content[:end]
        with pytest.raises(DNNValueError, match="cut short"):
            get_file(origin=server.url + name)
        assert tree(cache) == {}
    server.files = {name: content, f"{name}.001": content[:300]}
    for each, expected in server.files.items():
        assert Path(get_file(origin=server.url + each)).read_bytes() == expected


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_an_archive_that_was_copied_in_part_is_not_unpacked(server, cache, name):
    content, ends = WHOLE[name]
    cache.mkdir(parents=True)
    for end in ends:
        (cache / name).write_bytes(content[:end])
        with pytest.raises(DNNValueError, match="Could not unpack"):
            get_file(name, server.url + name, extract=True)
        assert list(tree(cache)) == [name]


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_links_that_stay_inside_are_unpacked(server, kind):
    links = {"d/last": "v1", "e/all": "../d/", "top": "./d/last/a", "d/gone": "v0", "d/here": "."}
    members = {name: (tarfile.SYMTYPE, target) for name, target in links.items()}
    infos = {zipfile.ZipInfo(name): target for name, target in links.items()}
    for info in infos:
        info.external_attr = 0o120777 << 16
    file = {"d/v1/a": b"1"}
    server.files["a"] = tar(members | file) if kind == "tar" else zipped(infos | file)
    for _ in range(2):
        folder = Path(get_file(origin=server.url + "a", extract=True))
        for name in ("d/last/a", "e/all/last/a", "top", "d/here/v1/a"):
            assert (folder / name).read_bytes() == b"1"
        assert os.readlink(folder / "d/gone") == "v0"


def test_two_urls_that_end_in_one_name_give_two_files(tmp_path):
    urls = []
    for part in ("train", "test"):
        (tmp_path / part).mkdir()
        (tmp_path / part / "rows.csv").write_text(part)
        urls.append((tmp_path / part / "rows.csv").as_uri())
    paths = [Path(get_file(origin=url, cache_dir=tmp_path / "cache")) for url in urls * 2]
    assert [path.read_text() for path in paths] == ["train", "test"] * 2
    assert paths[0] == tmp_path / "cache" / "datasets" / "rows.csv"
