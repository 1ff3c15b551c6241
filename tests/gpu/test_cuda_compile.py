"""The real NVRTC, which needs no driver, compiles exactly what the product gives to CuPy."""

import re

import pytest

from dnn.runtime.cuda import program

pytestmark = pytest.mark.cpu_only

ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")


@pytest.mark.parametrize("architecture", [75, 80, 86, 89, 90, 100])
def test_every_kernel_compiles(architecture):
    pytest.importorskip("cupy")
    from cupy_backends.cuda.libs import nvrtc

    handle = nvrtc.createProgram(program.source(), "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(handle, (*program.OPTIONS, *ADDED_BY_CUPY, f"-arch=sm_{architecture}"))
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(handle))
    else:
        assert not nvrtc.getProgramLog(handle).strip("\0 \n")
        assert nvrtc.getCUBIN(handle).startswith(b"\x7fELF")
        assembly = nvrtc.getPTX(handle).decode()
    finally:
        nvrtc.destroyProgram(handle)
    assert set(re.findall(r"\.entry (\w+)", assembly)) == set(program.signatures())
    assert ".local" not in assembly, "a table or a struct was copied to each thread's memory"
    assert not re.search(r"\b(atom|red)\.", assembly), "atomics make results vary"
