"""Real jobs under `mpiexec`. Starting one is slow, so each runs many cases."""

import os
import subprocess
import sys

import numpy as np
import pytest

import dnn
from dnn.core import tree
from dnn.runtime.kernels import threads
from tests.distributed import jobs, mishap, on_cards, own_code, parity

pytestmark = pytest.mark.cpu_only
CASES = parity.CASES | own_code.LAYER_CASES


@pytest.fixture(scope="module", params=[2, 3], ids="{}_ranks".format)
def job(request, tmp_path_factory):
    return jobs.Job(request.param, "conduct", tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="module")
def gpu_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return jobs.Job(2, "on_cards", folder, DNN_DEVICE="gpu", DNN_KERNELS="portable")


def assert_alike(results, expected):
    """The ranks agree to the last bit, and with one process within rounding."""
    for result in results[1:]:
        np.testing.assert_equal(result, results[0])
    for found, wanted in zip(tree.flatten(results[0]), tree.flatten(expected), strict=True):
        if isinstance(wanted, str):
            assert found == wanted
        else:
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=5e-6)


@pytest.mark.parametrize("name", CASES)
def test_ranks_give_what_one_process_gives(job, name, tmp_path):
    assert_alike(job[name], CASES[name](job.ranks, tmp_path))


def test_init_divides_the_host_and_shares_the_random_state(job):
    found = job["setup"]
    assert [own["ranks"] for own in found] == [(n, n) for n in range(job.ranks)]
    cores = np.ceil(min(len(threads.allowed_cores()), threads.cpu_quota()))
    assert {own["threads"] for own in found} == {max(cores // job.ranks, 1)}
    assert len({own["draws"] for own in found}) == 1
    assert {own["forked"] for own in found} == {40}


def test_each_rank_runs_only_its_part(job):
    for rank, (sizes, scored) in enumerate(job["rows_and_batches_are_divided"]):
        own = len(np.array_split(range(8), job.ranks)[rank])
        assert (sizes, scored) == ([own, own, own, 1] * 3, [8, 8, 8, 1])


def test_ranks_skip_the_python_of_built_in_layers(job):
    assert max(job["python_of_a_step"]) < 16  # 16 steps would make 32 calls.


def test_normalization_uses_the_statistics_of_the_global_batch(job):
    x = parity.table(7)[0]
    assert_alike([weights[2:] for weights in job["normalization"]], [x.mean(0), x.var(0)])


def test_a_rank_may_predict_and_save_on_its_own(job):
    for (predicted, called), files in job["work_of_one_rank"]:
        np.testing.assert_allclose(predicted, called, atol=1e-6)
        assert files == ["first.h5", "only.h5", *(f"own{n}.h5" for n in range(job.ranks))]


def test_evaluating_leaves_each_rank_its_own_weights(job):
    for predicted, called in job["models_of_their_own"]:
        np.testing.assert_allclose(predicted, called, atol=1e-6)


def test_an_own_loop_cannot_part_the_ranks(job):
    messages, weights = zip(*job["own_loops"], strict=True)
    assert all("on different batches" in message for message in tree.flatten(messages))
    assert_alike(weights, np.full(3, 0.5))


def test_what_ranks_cannot_share_raises_on_all(job):
    causes = "different data", "different validation data", "is at a model of", "out of step"
    for messages in job["refusals"]:
        for cause, message in zip((*causes, "stateful", "directory"), messages, strict=True):
            assert cause in message


def test_a_py_dataset_that_the_user_has_divided_is_refused(job):
    assert all("different data" in message for message in job["data_that_the_user_has_divided"])


def test_only_the_first_rank_reports(job):
    assert job["reports"] == [1] * job.ranks
    for text in ("Total params", "Epoch 2/2", "Terminating training"):
        assert job.output.count(text) == 1


def test_each_rank_takes_its_own_card(gpu_job):
    assert gpu_job["cards"] == [("gpu:0", "gpu:0"), ("gpu:1", "gpu:1")]


@pytest.mark.parametrize(
    ("way", "name"),
    [("nccl", name) for name in on_cards.NAMES]
    + [(way, on_cards.NAMES[0]) for way in ("host", "one_card")],
)
def test_cards_give_what_one_process_gives(gpu_job, way, name, tmp_path):
    results, reductions = zip(*gpu_job[f"{way}-{name}"], strict=True)
    assert_alike(results, parity.CASES[name](2, tmp_path))
    assert [count > 0 for count in reductions] == [way == "nccl"] * 2


def test_a_killed_job_resumes_on_another_number_of_ranks(tmp_path):
    killed = jobs.launch(2, "mishap", tmp_path, "kill")
    assert killed.returncode != 0
    assert "signal 9" in killed.stdout + killed.stderr
    assert "timed out" not in (killed.stdout + killed.stderr).lower()
    rerun = jobs.Job(3, "mishap", tmp_path, "none")
    results, steps = zip(*rerun["arrays"], strict=True)
    assert steps == (6, 6, 6)
    assert_alike(results, mishap.train(tmp_path / "whole")[0])
    # Of three epochs of 13 batches, three ranks had backed up six steps.
    assert rerun["py_dataset"][0] == 39 - 6


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("raise", "The disk is on fire."), ("exit", ""), ("leave", "rank 1 at the end of its script")],
)
def test_a_failure_on_one_rank_ends_the_job(kind, cause, tmp_path):
    done = jobs.launch(2, "mishap", tmp_path, kind)
    assert done.returncode == (3 if kind == "exit" else 1)
    assert cause in done.stderr


def test_without_a_launcher_there_is_a_world_of_one():
    code = (
        "import sys, dnn; dnn.Sequential([dnn.layers.Dense(1)]); "
        "assert 'dnn.distributed' not in sys.modules; dnn.distributed.init(); "
        "assert 'mpi4py' not in sys.modules; print(dnn.distributed.rank(), dnn.distributed.size())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=jobs.ROOT) == b"0 1\n"


def test_a_launcher_that_mpi_does_not_know_is_refused():
    command = [sys.executable, "-c", "import dnn; dnn.distributed.init()"]
    environment = os.environ | {"OMPI_COMM_WORLD_SIZE": "2"}
    done = subprocess.run(command, cwd=jobs.ROOT, env=environment, capture_output=True, timeout=60)
    assert done.returncode != 0
    assert b"MPI sees each alone" in done.stderr


def test_a_missing_mpi4py_gives_its_install_line(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(ImportError, match=r"\[mpi\]"):
        dnn.distributed.init()


@pytest.mark.parametrize(
    ("ranks", "count"),
    [([range(8)] * 3, 2), ([range(8), range(8, 16)], 8), ([range(8)] * 9, 1), ([], 8)],
)
def test_threads_are_divided_among_the_ranks_that_share_cores(ranks, count, monkeypatch):
    monkeypatch.delenv("DNN_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "allowed_cores", lambda: set(range(8)))
    monkeypatch.setattr(threads, "cpu_quota", lambda: np.inf)
    assert threads.choose_thread_count([set(cores) for cores in ranks]) == count
