"""Convolution through cuDNN: a fake of its frontend on the stand-in, and the real one on a GPU."""

import sys

import pytest

from dnn import xumo
from dnn.core.errors import DNNWarning
from dnn.runtime import kernels
from dnn.runtime.cuda import cudnn
from tests.gpu import fake_cudnn, standin
from tests.kernels import reference
from tests.kernels.helpers import assert_close, normal

pytestmark = pytest.mark.gpu_only
with_fake = pytest.mark.skipif(not standin.installed(), reason="needs the stand-in")

SLIDING = ((2, 1), ((0, 1), (2, 1)), (1, 2))


@pytest.fixture(autouse=True)
def _frontend(monkeypatch):
    monkeypatch.setenv("DNN_USE_CUDNN", "1")
    monkeypatch.setattr(cudnn, "_cache", cudnn._PerThread())
    monkeypatch.setattr(cudnn, "_failed", False)
    monkeypatch.setattr(fake_cudnn, "graphs", [])
    if standin.installed():
        monkeypatch.setitem(sys.modules, "cudnn", fake_cudnn)
    else:
        pytest.importorskip("cudnn")


def check_convolutions(batch=2):
    """Compare all three with their formulas, and return the count of waits for the card."""
    x, kernel = normal((batch + 1, 7, 9, 3), (2, 3, 3, 5))
    y = reference.conv2d(x[1:], kernel, *SLIDING)
    (dy,) = normal(y.shape)
    # The slice starts at an address that cuDNN would not accept.
    images, weights, slopes = xumo.to_gpu(x)[1:], xumo.to_gpu(kernel), xumo.to_gpu(dy)
    with standin.counting() as counts:
        result = kernels.conv2d(images, weights, None, *SLIDING, "linear")
        needs = ("linear", True, True, True)
        gradients = kernels.conv2d_backward(images, weights, None, slopes, *SLIDING, *needs)
    expected = (y, *reference.conv2d_backward(x[1:], kernel, dy, *SLIDING))
    for actual, wanted in zip((result, *gradients), expected, strict=True):
        assert_close(xumo.to_cpu(actual), wanted)
    return counts.syncs


def test_plans_are_built_and_compared_once_for_each_shape():
    check_convolutions()
    assert check_convolutions() == 0
    assert len(cudnn._cache.plans) == 3
    check_convolutions(batch=3)
    assert len(cudnn._cache.plans) == 6


@with_fake
def test_it_runs_on_the_current_stream():
    check_convolutions()
    with xumo.cuda.Stream() as stream:
        check_convolutions()
    assert [graph.streams for graph in fake_cudnn.graphs] == [[0, 0, stream.ptr]] * 3


@with_fake
def test_it_is_off_unless_asked_for(monkeypatch):
    monkeypatch.delenv("DNN_USE_CUDNN")
    check_convolutions()
    assert not fake_cudnn.graphs


def refuse(graph):
    raise RuntimeError("no engine")


@with_fake
@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        (None, None, "ModuleNotFoundError"),
        ("check_support", refuse, "no engine"),
        ("deselect_numeric_notes", lambda graph, notes: None, "disagrees"),
        ("execute", lambda graph, *arguments, handle: None, "disagrees"),
    ],
    ids=["missing", "unsupported", "tf32", "wrong"],
)
def test_it_falls_back_with_one_warning(method, fault, message, monkeypatch):
    if method:
        monkeypatch.setattr(fake_cudnn.pygraph, method, fault)
    else:
        monkeypatch.setitem(sys.modules, "cudnn", None)
    with pytest.warns(DNNWarning, match=message) as caught:
        check_convolutions()
    assert sum(warning.category is DNNWarning for warning in caught) == 1
    assert check_convolutions(batch=3) == 0
