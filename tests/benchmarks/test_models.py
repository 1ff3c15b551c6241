import math

import keras
import numpy as np
import pytest

import dnn
from benchmarks import everyday_keras, graphs, length_models, variant_models
from benchmarks.keras_trainer import KerasTrainer
from benchmarks.workloads import GROUPS, WORKLOADS

pytestmark = pytest.mark.cpu_only

# The trainable parameters of the models in `everyday_torch`.
COUNTED_BY_PYTORCH = {
    "gpt": 4_439_552,
    "llama": 2_096_448,
    "vae": 152_913,
    "unet": 118_307,
    "mobilenet": 316_666,
    "recommender": 6_400_000,
    "textbook": 407_050,
    "own_cell": 11_018,
    "pinn": 5_081,
    "augmented": 42_442,
}


def two_small_steps(trainer, x, y):
    trainer.batch_size = 2
    return trainer.train(x[:4], y[:4], is_done=lambda: True)


@pytest.mark.parametrize("name", GROUPS["everyday"])
def test_an_everyday_model_trains_and_has_pytorchs_size(name):
    trainer = everyday_keras.trainer(dnn, WORKLOADS[name])
    assert math.isfinite(two_small_steps(trainer, *WORKLOADS[name].make_data()))
    assert trainer.count_parameters() == COUNTED_BY_PYTORCH[name]


@pytest.mark.parametrize("name", [x for x in GROUPS["everyday"] if WORKLOADS[x].runs_on_keras])
def test_an_everyday_model_has_the_same_size_in_keras(name):
    trainer = everyday_keras.trainer(keras, WORKLOADS[name])
    assert trainer.count_parameters() == COUNTED_BY_PYTORCH[name]


@pytest.mark.parametrize(("name", "optimizer"), [("gpt", "AdamW"), ("textbook", "RMSprop")])
def test_a_compiled_model_keeps_its_optimizer(name, optimizer):
    model = everyday_keras.trainer(dnn, WORKLOADS[name]).model
    assert type(model.optimizer).__name__ == optimizer


@pytest.mark.parametrize("name", variant_models.VARIANTS)
def test_a_variant_trains_the_same_small_model(name):
    trainer = variant_models.trainer(dnn, name)
    assert math.isfinite(two_small_steps(trainer, *variant_models.make_data(name)))
    assert trainer.count_parameters() == 33 * 64 + 65 * 64 + 65 * 10


def test_no_length_comes_again_until_all_have_been_used():
    batches, count = length_models.Batches(), len(length_models.LENGTHS)
    epochs = [
        [x.shape[1] for x, _ in batches.epoch()]
        for _ in range(count // length_models.STEPS_PER_EPOCH)
    ]
    assert sorted(np.ravel(epochs)) == list(length_models.LENGTHS)
    work = np.sum(epochs, axis=1)
    assert work.max() < 1.06 * work.min()


@pytest.mark.parametrize("name", length_models.MODELS)
def test_a_model_trains_on_changing_lengths(name):
    def epoch():
        for length in (3, 7):
            yield np.ones((2, length), "int32"), np.array([0, 1], "int32")

    trainer = KerasTrainer(dnn, length_models.in_dnn(dnn, name), length_models.BATCH_SIZE)
    assert math.isfinite(trainer.train(epoch, None, is_done=lambda: True))


@pytest.mark.parametrize("name", graphs.GRAPHS)
def test_a_graph_has_a_finite_gradient(name):
    assert graphs.first_step_seconds(dnn, name, 40) > 0
