"""What the launch code and the shim refuse."""

import numpy as np
import pytest

from dnn import xumo
from dnn.core import tree
from dnn.core.errors import DNNShapeError, DNNTypeError, DNNValueError
from dnn.runtime import kernels
from dnn.runtime.cuda import launch, program
from tests.gpu import shim, standin
from tests.kernels.helpers import NO_PADS, call, normal, output_of, sample_calls

pytestmark = pytest.mark.gpu_only
on_standin = pytest.mark.skipif(not standin.installed(), reason="needs the stand-in")

APART = ("all_finite", "pack")  # One takes a list, and packing is for the CPU.
CALLS = {name: given for name, given in sample_calls().items() if not name.startswith(APART)}


def ones(*shape, dtype="float32", device="gpu"):
    return xumo.to_gpu(np.ones(shape, dtype), device)


def moved(arguments, move=xumo.to_gpu):
    return [move(value) if isinstance(value, np.ndarray) else value for value in arguments]


def arguments_of(name, move=xumo.to_gpu):
    """What a forward pass keeps for the gradient differs from the CPU's, so it is made anew."""
    arguments = moved(CALLS[name], move)
    if name in ("attention_backward", "recurrent_backward"):
        forward = name.removesuffix("_backward")
        arguments[8 if forward == "attention" else 7] = call(forward, moved(CALLS[forward], move))[
            -1
        ]
    return arguments


def results_of(name, arguments):
    return tree.flatten(call(name, arguments))


def bits(name, arguments):
    return [xumo.to_cpu(result).tobytes() for result in results_of(name, arguments)]


def test_fits():
    assert kernels.fits(ones(3))
    assert not kernels.fits(ones(3, dtype="float64"))
    with kernels.use("portable"):
        assert not kernels.fits(ones(3))
    assert kernels.fits(ones(3))


@on_standin
@pytest.mark.parametrize(("setting", "expected"), [("", "True"), ("portable", "False")])
def test_fits_without_the_extension(setting, expected):
    code = """
        import sys
        sys.modules["dnn.runtime.cpu._cpu"] = None
        from dnn.runtime import kernels
        assert not kernels.fits([1.0])
        assert not {"cupy", "dnn.runtime.cuda"} & set(sys.modules)
        from tests.gpu import standin
        print(kernels.fits(standin.install().ones(3, "float32")))
    """
    assert output_of(code, DNN_KERNELS=setting, DNN_DEVICE="cpu") == expected


@pytest.mark.parametrize("name", CALLS)
def test_strided_inputs_give_the_same_results(name):
    def strided(array):
        return xumo.to_gpu(np.stack([array, array + 1], axis=-1))[..., 0]

    results = results_of(name, arguments_of(name, strided)), results_of(name, arguments_of(name))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(xumo.to_cpu(actual), xumo.to_cpu(expected), atol=1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_each_further_array_is_checked(name):
    good = arguments_of(name)
    for at in [at for at, value in enumerate(good) if xumo.is_array(value)][1:]:
        host = xumo.to_cpu(good[at])
        any_rank = name == "layer_norm" and at == len(good) - 1
        for bad, error in [
            (host, DNNTypeError),
            (xumo.to_gpu(host.astype(float)), DNNTypeError),
            (good[at][..., 1:] if any_rank else good[at][None], DNNShapeError),
        ]:
            with pytest.raises(error, match=name):
                call(name, [*good[:at], bad, *good[at + 1 :]])


@on_standin
@pytest.mark.parametrize("name", CALLS)
def test_a_kernel_follows_its_arrays_to_another_card(name):
    there = arguments_of(name, lambda array: xumo.to_gpu(array, "gpu:1"))
    assert {result.device.id for result in results_of(name, there)} == {1}
    assert bits(name, there) == bits(name, arguments_of(name))


@on_standin
def test_arrays_on_two_cards_are_refused():
    with pytest.raises(DNNValueError, match="dy must be on gpu:0"):
        kernels.activate_backward(ones(3), ones(3, device="gpu:1"), "relu")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("activate", ("mish",)),
        ("dropout", (1.0, 0, 0)),
        ("dropout", (0.5, -1, 0)),
        ("dropout", (0.5, 0, 2**64)),
        ("max_pool2d", ((4, 1), (1, 1), NO_PADS)),
        ("max_pool2d", ((1, 1), (0, 1), NO_PADS)),
        ("average_pool2d", ((1, 1), (1, 1), ((1, 0), (0, 0)))),
    ],
)
def test_bad_settings(name, settings):
    with pytest.raises(DNNValueError, match=name):
        call(name, (ones(1, 3, 3, 2), *settings))


def test_the_launch_helper_checks_the_signature():
    x = ones(4)
    with launch.Card("owner", x) as card:
        for arguments, error, message in [
            ((x, x, x, 4), DNNTypeError, "takes 6 arguments"),
            ((ones(4, dtype="int32"), x, x, 4, 0), DNNTypeError, "kept must be a CuPy array"),
            ((x, ones(8)[::2], x, 4, 0), DNNValueError, "dy must be C-contiguous"),
            ((x, x, x, 4.0, 0), DNNTypeError, "size must fit"),
            ((x, x, x, 4, 2**31), DNNValueError, "kind must fit"),
        ]:
            with pytest.raises(error, match=message):
                card.launch("activate_backward", 4, *arguments, 0.0)


def test_a_bad_update_changes_nothing():
    weights = [*(ones(2) for _ in range(program.SLOTS)), ones(4)[::2]]
    with pytest.raises(DNNValueError, match="C-contiguous"):
        kernels.sgd_update(weights, [ones(2)] * len(weights), None, 0.1, 0, False)
    assert xumo.to_cpu(weights[0]).tolist() == [1, 1]


@on_standin
@pytest.mark.parametrize(("count", "expected"), [(program.SLOTS, 1), (program.SLOTS + 1, 2)])
def test_an_update_takes_few_launches(count, expected):
    before = shim.launches.total()
    kernels.sgd_update([ones(2) for _ in range(count)], [ones(2)] * count, None, 0.1, 0, False)
    assert shim.launches.total() - before == expected


@on_standin
class TestShim:
    def test_a_launch_is_checked_against_the_compiled_signature(self):
        kernel, x, code = (
            shim.RawKernel(program.source(), "activate_backward"),
            ones(4),
            np.int32(0),
        )
        kernel((1,), (32,), (x, x, x, 4, code, np.float32(0)))
        for grid, block, arguments, message in [
            (1, 32, (x, x, x, 4), "6 arguments"),
            (1, 32, (x, x, x, 4, 0), "argument 4 has the type"),
            (1, 32, (ones(4, dtype="float64"), x, x, 4, code), "argument 0 has the type"),
            (1, 32, (x, ones(8)[::2], x, 4, code), "strided"),
            (1, 32, (x, np.ones(4, "float32"), x, 4, code), "host"),
            (0, 32, (x, x, x, 4, code), "limits"),
            (1, 1025, (x, x, x, 4, code), "limits"),
        ]:
            with pytest.raises(shim.LaunchError, match=message):
                kernel((grid,), (block,), (*arguments, np.float32(0)))

    def test_deadlock_and_too_many_bytes_of_arguments(self):
        code = (
            'extern "C" __global__ void leave() { if (threadIdx.x != 3) __syncthreads(); }\n'
            'extern "C" __global__ void part() {\n'
            "  if (threadIdx.x) __syncthreads(); else __syncthreads(); }\n"
            'extern "C" __global__ void meet() { __syncthreads(); }\n'
            "struct Big { char bytes[4096]; };\n"
            'extern "C" __global__ void big(Big, int) {}\n'
        )
        for name in ("leave", "part"):
            with pytest.raises(shim.LaunchError, match="deadlock"):
                shim.RawKernel(code, name)((2,), (8,), ())
            shim.RawKernel(code, "meet")((2,), (8,), ())
        with pytest.raises(shim.LaunchError, match="over the limit"):
            shim.RawKernel(code, "big")

    @pytest.mark.parametrize("barrier", range(program.source().count("__syncthreads();")))
    def test_every_barrier_is_missed_when_removed(self, barrier, monkeypatch):
        arguments = moved((*normal((9, 50)), np.arange(9)))
        expected = bits("softmax_cross_entropy", arguments)
        pieces = program.source().split("__syncthreads();")
        pieces[barrier : barrier + 2] = [pieces[barrier] + pieces[barrier + 1]]
        code = "__syncthreads();".join(pieces)
        monkeypatch.setattr(launch, "_kernel", lambda cupy, name: shim.RawKernel(code, name))
        results = []
        for order in ("ascending", "descending"):
            with shim.thread_order(order):
                results.append(bits("softmax_cross_entropy", arguments))
        assert results != [expected, expected]
