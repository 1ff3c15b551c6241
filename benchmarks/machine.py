"""Describe the processor, give every framework the same part of it, and read a run's memory."""

import os
import platform
import sys
from pathlib import Path

# XLA sizes its pool from NPROC or PJRT_NPROC; PyTorch and NumPy read the OpenMP and BLAS ones.
_THREAD_VARIABLES = (
    "DNN_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NPROC",
    "PJRT_NPROC",
)
_AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def cpu_model() -> str:
    """Return the processor's name, or failing that its architecture."""
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def confine(threads: int, device: str, kernels: str | None = None) -> None:
    """Hold the processes started from now on to `device`, `threads` threads and these kernels."""
    if kernels:
        os.environ.update({"DNN_KERNELS": kernels} | (_AVX2_ONLY if kernels == "avx2" else {}))
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    os.environ.update(DNN_DEVICE=device, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    # JAX also works on threads outside its pool, which only affinity holds back.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def peak_bytes() -> int:
    """Return the highest resident size that this process has had."""
    if sys.platform == "linux":
        # ru_maxrss starts from the parent's peak, whereas VmHWM starts afresh at exec.
        return _status_bytes("VmHWM")
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def resident_bytes() -> int:
    """Return the resident size of this process, on Linux."""
    return _status_bytes("VmRSS")


def _status_bytes(field: str) -> int:
    with open("/proc/self/status") as status:
        line = next(line for line in status if line.startswith(f"{field}:"))
    return int(line.split()[1]) * 1024


def on_gpu() -> bool:
    """Tell a run whether it was confined to the GPU."""
    return os.environ.get("DNN_DEVICE") == "gpu"
