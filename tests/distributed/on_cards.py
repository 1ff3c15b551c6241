"""A program that runs cases of `parity` on the stand-in for CuPy, with and without NCCL."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np

import dnn
from dnn.core import communicator
from tests.distributed import conduct, jobs, parity
from tests.gpu import standin
from tests.gpu.standin import machine

NAMES = ["weights_and_synchronized_normalization", "own_step", "py_dataset"]
NAMES += ["outputs_sums_and_users_metrics", "one_rank_sees_a_bad_label", "evaluate_and_predict"]
NAMES += ["two_optimizers_and_an_update_by_hand", "losses_over_the_batch", "masks"]
TYPES = {7: ctypes.c_float, 8: ctypes.c_double}
reductions = []


class NcclCommunicator:
    """CuPy's class, as far as dnn uses it. The stand-in's pointers are addresses on the host."""

    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self._mpi, self._comm, self._card = MPI, MPI.COMM_WORLD.Dup(), machine.get_device()
        assert (ndev, commId, rank) == (self._comm.size, b"of rank 0", self._comm.rank)
        assert len(set(self._comm.allgather(self._card))) == ndev, "Duplicate GPU detected"

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert (op, stream) == (0, machine.get_current_stream().ptr)
        assert (sendbuf, machine.get_device()) == (recvbuf, self._card)
        values = np.ctypeslib.as_array((TYPES[datatype] * count).from_address(recvbuf))
        self._comm.Allreduce(self._mpi.IN_PLACE, values)
        reductions.append(count)


def through(way, name):
    def run(ranks, folder):
        nccl.available = way != "host" or dnn.distributed.rank() == 0
        communicator.local.world._cards._rings.clear()
        reductions.clear()
        with dnn.Device("gpu:0" if way == "one_card" else "gpu"):
            return parity.CASES[name](ranks, folder), len(reductions)

    return run


if __name__ == "__main__":
    standin.install()
    nccl = sys.modules["cupy.cuda.nccl"] = SimpleNamespace(
        NCCL_SUM=0,
        NCCL_FLOAT32=7,
        NCCL_FLOAT64=8,
        NcclCommunicator=NcclCommunicator,
        get_unique_id=lambda: f"of rank {dnn.distributed.rank()}".encode(),
    )
    dnn.Device.default()
    conduct.start()
    with dnn.Device("cpu"):
        moved = parity.classifier().to_gpu()
    cases = {"cards": lambda *_: (str(parity.classifier().device), str(moved.device))}
    cases |= {f"nccl-{name}": through("nccl", name) for name in NAMES}
    cases |= {f"{way}-{NAMES[0]}": through(way, NAMES[0]) for way in ("host", "one_card")}
    jobs.run_all(cases, sys.argv[1])
