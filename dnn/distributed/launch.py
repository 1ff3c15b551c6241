"""Joining a job: finding the launcher, and dividing a host's cores and cards."""

import atexit
import os
import random
import sys
import time
from contextlib import suppress
from typing import Any

import numpy as np

from dnn.core import communicator, extras, revision, seeds
from dnn.core.errors import DNNError
from dnn.runtime.kernels import blas, dispatch, threads
from dnn.xumo.device import prefer_card

# MPICH and its like, Open MPI, Slurm's `srun` and Cray's PALS.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID")
# A rank's child processes inherit the launcher's variables, but are no ranks.
_JOINED = "DNN_JOINED_JOB"


def init() -> None:
    """Join the processes that `mpiexec` or `srun` has started; without a launcher, do nothing.

    Call it first in the script. From then on `fit`, `evaluate` and `predict` divide their batches
    among the ranks, and an uncaught error on any rank ends the job.
    """
    sizes = [int(size) for name in _SIZES if (size := os.environ.get(name, "")).isdecimal()]
    launched = sizes[0] > 1 if sizes else any(name in os.environ for name in _RANKS)
    if not launched or _JOINED in os.environ:
        return
    mpi = extras.require("mpi4py.MPI", "mpi", "A job of several processes")
    if mpi.COMM_WORLD.size > 1:
        os.environ[_JOINED] = "1"
        _join(mpi)
    elif sizes:
        library = mpi.Get_library_version().splitlines()[0].rstrip("\0")
        raise DNNError(
            f"The launcher has started {sizes[0]} processes, but MPI sees each alone, so all would "
            f"do the same work. Use the `mpiexec` of the library that mpi4py loads ({library}), "
            "or give `srun` its `--mpi` option."
        )


def _join(mpi: Any) -> None:
    from dnn.distributed.world import World

    world = World(mpi)
    _end_together(world)
    host = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED, key=world.rank)
    communicator.rank, communicator.size = world.rank, world.size
    communicator.local_rank, communicator.local.world = host.rank, world
    os.register_at_fork(after_in_child=_leave_in_child)
    count = threads.choose_thread_count(host.allgather(threads.allowed_cores()))
    dispatch.set_num_threads(count)
    blas.cap_threads(count)
    prefer_card(host.rank)
    # So that a script with no seed still makes the same data and the same model everywhere.
    own, plain, numpy = world.broadcast(
        "`init`", (seeds._seed_source.getstate(), random.getstate(), np.random.get_state())
    )
    seeds._seed_source.setstate(own)
    random.setstate(plain)
    np.random.set_state(numpy)
    revision.advance()  # A plan made before now may have fused a synchronised layer.


def _leave_in_child() -> None:
    """A forked process is no rank. Its copy of the launcher's socket would hide a rank's death."""
    communicator.local.world = None
    if (line := os.environ.pop("PMI_FD", "")).isdecimal():
        with open(os.devnull, "r+b") as nowhere:
            os.dup2(nowhere.fileno(), int(line))


def _end_together(world: Any) -> None:
    """Left alone, a rank that fails would wait in MPI's `Finalize` for those that wait for it."""
    report, process = sys.excepthook, os.getpid()

    def abort(kind: Any, error: BaseException, traceback: Any) -> None:
        if os.getpid() != process:
            report(kind, error, traceback)
            return
        try:
            if vars(error).get("_failed_rank", world.rank) != world.rank:
                time.sleep(2)  # One report is enough: that of the rank where it happened.
            print(f"Rank {world.rank} of {world.size} ends the job:", file=sys.stderr)
            report(kind, error, traceback)
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
            time.sleep(0.2)  # The launcher drops the output that it has not yet passed on.
        finally:
            world.abort(130 if isinstance(error, KeyboardInterrupt) else 1)

    sys.excepthook = abort
    atexit.register(lambda: os.getpid() == process and world.leave())
