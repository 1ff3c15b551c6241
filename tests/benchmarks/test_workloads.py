import numpy as np
import pytest

from benchmarks.workloads import GROUPS, WORKLOADS

# From torch.utils.flop_counter, over a forward and a backward pass of the PyTorch models.
COUNTED_BY_PYTORCH = {
    "tabular": 1_171_456,
    "mlp": 155_058_176,
    "cnn": 1_241_284_608,
    "lstm": 10_562_662_400,
    "resnet": 4_744_003_584,
    "transformer": 5_234_737_152,
}


@pytest.mark.parametrize("name", GROUPS["stacks"])
def test_flops_agree_with_pytorchs_counter(name):
    # The formula treats all time steps alike; PyTorch skips the gradient of the two initial states.
    skipped = 2 * (2 * 128 * 200 * 800) if name == "lstm" else 0
    assert WORKLOADS[name].flops == COUNTED_BY_PYTORCH[name] + skipped


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_process_gets_the_same_whole_batches(name):
    workload = WORKLOADS[name]
    dtype = np.int32 if workload.tokens else np.float32
    x, y = workload.make_data()
    assert (x.dtype, x.shape[1:]) == (dtype, workload.input_shape)
    assert len(x) == len(y) == workload.batch_size * workload.steps_per_epoch
    for first, second in zip((x, y), workload.make_data(), strict=True):
        np.testing.assert_array_equal(first, second)
