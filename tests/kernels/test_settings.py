"""The build, the environment variables and the BLAS guard."""

import math
import os
import threading
import tomllib

import numpy as np
import pytest
import threadpoolctl

from dnn.core.errors import DNNValueError
from dnn.runtime import kernels
from dnn.runtime.kernels import blas
from dnn.runtime.kernels.dispatch import _widest_allowed
from dnn.runtime.kernels.threads import choose_thread_count, cpu_quota
from tests.kernels.helpers import ROOT, needs_extension, output_of, run_python


def test_the_extension_was_built():
    """The build is optional, so nothing else would notice a compile error."""
    assert kernels.missing_reason() is None
    assert kernels.instruction_sets()[0] == "baseline"


def test_the_build_lists_every_source_and_header():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (extension,) = project["tool"]["setuptools"]["ext-modules"]
    for key, pattern in (("sources", "*.cpp"), ("depends", "*.h")):
        listed = {ROOT / name for name in extension[key]}
        assert listed == set((ROOT / "dnn/runtime").rglob(pattern))


def test_without_the_extension():
    code = """
        import sys
        sys.modules["dnn.runtime.cpu._cpu"] = None
        import numpy as np
        from dnn.runtime import kernels
        x = np.ones(3, np.float32)
        with kernels.one_blas_thread():
            print(kernels.selected(), kernels.instruction_sets(), kernels.fits(x))
        assert kernels.missing_reason() and "threadpoolctl" not in sys.modules
        kernels.activate(x, "relu")
    """
    result = run_python(code)
    assert result.stdout.strip() == "portable () False"
    assert "activate needs dnn's C++ extension" in result.stderr


@needs_extension
def test_fits_and_use():
    x, before = np.ones(3, np.float32), kernels.selected()
    with kernels.use("baseline"):
        assert kernels.fits(x)
        assert not any(map(kernels.fits, (x.astype(float), x.astype(">f4"), x[0], [1.0], None)))
        with kernels.use("portable"):
            assert not kernels.fits(x)
        assert kernels.selected() == "baseline"
    assert kernels.selected() == before
    with pytest.raises(DNNValueError, match="got 'sse9'"), kernels.use("sse9"):
        pass


@needs_extension
def test_variables_take_effect_on_import():
    code = "from dnn import kernels as k; print(k.selected(), k.missing_reason(), k.num_threads())"
    assert output_of(code, DNN_KERNELS="portable", DNN_NUM_THREADS="5") == "portable None 5"


@needs_extension
def test_dnn_kernels_is_a_cap(monkeypatch):
    available = kernels.instruction_sets()
    caps = {"": available, "avx512": available, "avx2": available[:2], "baseline": available[:1]}
    for value, allowed in caps.items():
        monkeypatch.setenv("DNN_KERNELS", value)
        assert _widest_allowed() == allowed[-1]
    monkeypatch.setenv("DNN_KERNELS", "protable")
    with pytest.raises(DNNValueError, match=r"DNN_KERNELS must be one of .*; got 'protable'"):
        _widest_allowed()


def test_thread_count_precedence(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.setenv("DNN_NUM_THREADS", "9")
    monkeypatch.setenv("OMP_NUM_THREADS", "8,2")
    assert choose_thread_count() == 9
    monkeypatch.delenv("DNN_NUM_THREADS")
    assert choose_thread_count() == 8
    monkeypatch.delenv("OMP_NUM_THREADS")
    for quota, expected in ((math.inf, 6), (2.5, 3)):
        monkeypatch.setattr("dnn.runtime.kernels.threads.cpu_quota", lambda quota=quota: quota)
        assert choose_thread_count() == expected


@pytest.mark.parametrize("value", ["two", "0", "-1", "1.5", "2,2", "99999"])
def test_a_bad_thread_count(monkeypatch, value):
    monkeypatch.setenv("DNN_NUM_THREADS", value)
    with pytest.raises(DNNValueError, match=f"DNN_NUM_THREADS must be .*; got '{value}'"):
        choose_thread_count()


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, math.inf),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
    ],
)
def test_cpu_quota(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path) == expected


@pytest.fixture
def blas_threads():
    """Sets the BLAS to three threads, turns the kernels on, and gives a reader of the count."""
    if not kernels.instruction_sets() or not blas._libraries():
        pytest.skip("no extension, or no BLAS whose threads can be set")
    with threadpoolctl.threadpool_limits(3, "blas"), kernels.use("baseline"):
        yield blas._libraries()[0].get_threads


def test_the_blas_guard_nests_and_survives_errors(blas_threads):
    with kernels.one_blas_thread():
        with pytest.raises(KeyError), kernels.one_blas_thread():
            raise KeyError
        assert blas_threads() == 1
    assert blas_threads() == 3
    with kernels.use("portable"), kernels.one_blas_thread():
        assert blas_threads() == 3


def test_the_last_of_overlapping_holders_restores_the_blas(blas_threads):
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with kernels.one_blas_thread():
            entered.set()
            leave.wait()

    other = threading.Thread(target=hold, daemon=True)
    with kernels.one_blas_thread():
        other.start()
        entered.wait()
    during = blas_threads()
    leave.set()
    other.join()
    assert (during, blas_threads()) == (1, 3)


def test_a_per_thread_count_is_restored_by_its_own_thread(monkeypatch):
    local = threading.local()
    library = blas._Library(lambda: local.count, lambda n: setattr(local, "count", n), True)
    monkeypatch.setattr(blas, "_libraries", lambda: [library])
    guard, seen = blas._Guard(), []

    def hold(count, meanwhile):
        local.count = count
        with guard:
            meanwhile()
            seen.append(local.count)
        seen.append(local.count)

    other = threading.Thread(target=hold, args=(5, lambda: None))
    hold(3, lambda: (other.start(), other.join()))
    assert seen == [1, 5, 1, 3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.usefixtures("blas_threads")
def test_a_forked_child_drops_the_holds_of_other_threads():
    code = """
        import os, threading
        from dnn.runtime.kernels import one_blas_thread
        from dnn.runtime.kernels import blas
        library = blas._libraries()[0]
        library.set_threads(3)
        other = threading.Thread(target=one_blas_thread().__enter__)
        other.start()
        other.join()
        if os.fork():
            os.wait()
        print(library.get_threads())
    """
    assert output_of(code).split() == ["3", "1"]
