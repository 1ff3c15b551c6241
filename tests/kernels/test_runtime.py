"""The thread pool, recycled buffers and the floating-point mode."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dnn.runtime import kernels
from tests.kernels.helpers import (
    assert_close,
    bits_of_every_kernel,
    needs_extension,
    on_every_instruction_set,
    output_of,
    sample_calls,
    values_of_every_kernel,
)
from tests.kernels.programs import multiply

pytestmark = needs_extension

LARGE = {"batch": 24, "side": 16, "channels": 19}


@on_every_instruction_set
def test_results_repeat_exactly_even_from_several_threads():
    calls = sample_calls(**LARGE)
    expected = bits_of_every_kernel(calls)
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda _: bits_of_every_kernel(calls) == expected, range(12)))


@pytest.mark.parametrize("threads", ["1", "7"])
def test_any_number_of_threads_gives_the_same_values(threads, tmp_path):
    code = f"""
        import numpy as np
        from tests.kernels.helpers import sample_calls, values_of_every_kernel
        results = values_of_every_kernel(sample_calls(**{LARGE}))
        np.savez({str(tmp_path / "results.npz")!r}, *results)
    """
    output_of(code, DNN_NUM_THREADS=threads)
    expected = values_of_every_kernel(sample_calls(**LARGE))
    with np.load(tmp_path / "results.npz") as saved:
        for actual, result in zip(saved.values(), expected, strict=True):
            assert_close(np.float32(actual), np.float32(result))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_fork_and_exit_while_another_thread_computes():
    code = f"""
        import os, threading
        from tests.kernels.helpers import bits_of_every_kernel, sample_calls
        calls = sample_calls(**{LARGE})
        expected = bits_of_every_kernel(calls)

        def compute():
            while True:
                bits_of_every_kernel(calls)

        threading.Thread(target=compute, daemon=True).start()
        for _ in range(5):
            if (child := os.fork()) == 0:
                os._exit(bits_of_every_kernel(calls) != expected)
            print(os.waitpid(child, 0)[1], flush=True)
    """
    assert output_of(code, DNN_NUM_THREADS="3").split() == ["0"] * 5


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs /proc")
def test_only_large_work_starts_the_pool():
    code = """
        import os
        import numpy as np
        from tests.kernels.programs import multiply
        before = len(os.listdir("/proc/self/task"))
        for size in (32, 256):
            x = np.ones((size, size), np.float32)
            multiply(x, x)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert output_of(code, DNN_NUM_THREADS="3").split() == ["0", "2"]


@on_every_instruction_set
def test_denormals_are_flushed_only_inside_kernels():
    small = np.full((1, 1), 1e-20, np.float32)
    assert multiply(small, small).item() == 0
    assert (small * small).item() > 0


@pytest.mark.parametrize("view_of", [lambda y: y[5:][::2].T, memoryview, np.frombuffer])
def test_a_buffer_is_reused_only_after_its_last_view(view_of):
    x = np.ones(100_000, np.float32)
    y = kernels.activate(x, "relu")
    address, view = y.ctypes.data, view_of(y)
    del y
    other = kernels.activate(x, "relu")
    assert other.ctypes.data != address
    del view
    assert kernels.activate(x, "relu").ctypes.data == address


def test_the_cache_is_bounded_and_forgets_old_sizes():
    code = """
        import numpy as np
        from dnn.runtime.kernels import activate
        from dnn.runtime.kernels.dispatch import cpu
        x = np.ones(2**22, np.float32)
        for size in np.geomspace(2**14, 2**22, 80).astype(int):
            activate(x[:size], "relu")
            assert cpu.cached_bytes() <= 2 * x.nbytes
        for _ in range(10_000):
            activate(x[:5000], "relu")
        assert cpu.cached_bytes() < 2**16
    """
    output_of(code)
