"""What `fit` does with the first batches, before its first step."""

from typing import Any

from dnn.core.errors import DNNValueError
from dnn.core.members import members
from dnn.data.arrays import unpack_x_y_sample_weight
from dnn.data.batches import ArrayBatches, Batches
from dnn.data.class_weights import ClassWeights
from dnn.graph import Tensor
from dnn.graph.context import dry_run
from dnn.optimizers import Optimizer
from dnn.training import options, scoring


def ready_to_train(model: Any, batches: Batches, class_weight: Any) -> None:
    """Build the model, so that callbacks find its weights, and apply the class weights."""
    shape, custom = None, model._overrides("train_step")
    if model.optimizer is None and not custom:
        raise DNNValueError(f"{model.label} was compiled without an optimizer to train it.")
    if not custom and (class_weight is not None or not model.built):
        x = unpack_x_y_sample_weight(batches.first())[0]
        with dry_run(recording=False):
            outputs = model(x, training=False)
        if isinstance(outputs, Tensor):
            shape = outputs.shape
    batches.alignment.begin_training()
    if batches.shuffler and batches.can_shuffle and options.is_stateful(model):
        batches.shuffler = None  # Each batch has to continue the one before it.
    if class_weight is not None:
        batches.weigh(ClassWeights(class_weight, shape))
    if model._compiled.checked_optimizer != id(model.optimizer):
        for optimizer in members(model, Optimizer):
            optimizer._refuse_strangers(model.weights)
        model._compiled.checked_optimizer = id(model.optimizer)


def rehearse_validation(model: Any, batches: Batches, passes: int) -> None:
    """Raise now, rather than after an epoch, if the validation data does not suit the model."""
    with options.about_validation():
        batches.expect_passes(passes)
        data = batches.first()
        if not model._overrides("test_step"):
            x, y, sample_weight = unpack_x_y_sample_weight(data)
            with dry_run(recording=False):
                y_pred = model(x, training=False)
                if not model._overrides("compute_loss"):
                    model._require_compiled("fit").loss(y, y_pred, sample_weight)
        if passes:
            scoring.try_first_gap(model, batches)


def continue_pass(model: Any, batches: Batches, initial_epoch: int) -> None:
    """Go on within the pass in which `steps_per_epoch` has ended the last `fit`."""
    if not batches._cycles or not (steps := model.optimizer and model.optimizer._steps_taken()):
        return
    if initial_epoch:
        batches.follow(initial_epoch * batches._limit)
    elif batches.shuffler and isinstance(batches, ArrayBatches):
        batches.follow(steps)
