"""One side of `benchmarks.duels` or `variants`. A line of input names a case and some seconds."""

import functools
import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from statistics import median
from typing import Any

from benchmarks import (
    frameworks,
    keras_models,
    length_models,
    machine,
    random_models,
    variant_models,
)
from benchmarks.child import Trainer, lengths_trainer, make_trainer, take_turn
from benchmarks.workloads import WORKLOADS

LARGE_BATCH = 256

_Turn = Callable[[float], dict[str, Any]]


@functools.lru_cache(maxsize=1)
def prepare(framework: str, duel: str, case: str) -> _Turn:
    if duel in ("latency", "throughput"):
        x = WORKLOADS[case].make_data()[0][: 1 if duel == "latency" else LARGE_BATCH]
        return functools.partial(_time_calls, _predictor(framework, case), x)
    if duel == "lengths":
        trainer, batches = lengths_trainer(framework, case)
        return functools.partial(_time_steps, trainer, batches, None, length_models.STEPS_PER_EPOCH)
    if duel == "variants":
        trainer = variant_models.trainer(frameworks.load(framework), case)
        steps = variant_models.TABULAR.steps_per_epoch
        return functools.partial(_time_steps, trainer, *variant_models.make_data(case), steps)
    if duel == "sweep":
        task: Any = random_models.plan(int(case))
        model = _random_model(framework, task)
    else:
        task = WORKLOADS[case]
        model = _with_numpy_layer(framework, task)
    trainer, (x, y) = make_trainer(framework, model, task.batch_size), task.make_data()
    return functools.partial(_time_steps, trainer, x, y, len(x) // task.batch_size)


def _time_steps(trainer: Trainer, x: Any, y: Any, steps: int, seconds: float) -> dict[str, Any]:
    epoch = median(take_turn(trainer, x, y, seconds)["epoch_seconds"])
    return {"seconds": epoch / steps, "size": trainer.count_parameters()}


def _random_model(framework: str, plan: random_models.Plan) -> Any:
    if framework == "torch":
        return random_models.in_torch(plan)
    return random_models.in_dnn(frameworks.load(framework), plan)


def _predictor(framework: str, case: str) -> Callable[[Any], Any]:
    """Return a function from a NumPy batch to a NumPy result."""
    if framework == "torch":
        torch = import_module("torch")
        module = import_module("benchmarks.torch_models").build(WORKLOADS[case]).eval()
        return lambda x: module(torch.from_numpy(x)).numpy()
    dnn = frameworks.load("dnn" if framework == "onnx" else framework)
    model = keras_models.build(dnn, WORKLOADS[case])
    if framework != "onnx":
        return lambda x: model.predict(x, batch_size=LARGE_BATCH, verbose=0)
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = machine.usable_cores()
    with tempfile.TemporaryDirectory() as folder:
        model.export(f"{folder}/model.onnx", verbose=False)
        session = runtime.InferenceSession(f"{folder}/model.onnx", options)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def _time_calls(predict: Callable[[Any], Any], x: Any, seconds: float) -> dict[str, Any]:
    size, times = predict(x).size, []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or not times:
        predict(x)
        times.append(time.perf_counter() - start)
    return {"seconds": median(times), "size": size}


def _with_numpy_layer(framework: str, workload: Any) -> Any:
    """Return the workload's model, with x / (1 + |x|) after the layer in its middle.

    In dnn that is a user's `forward_node` and `backward_node` in NumPy; PyTorch has it built in.
    """
    if framework == "torch":
        model = import_module("benchmarks.torch_models").build(workload)
        nn = import_module("torch.nn")
        last = [place for place, part in enumerate(model) if isinstance(part, nn.ReLU)][-2]
        return model.insert(last + 1, nn.Softsign())
    dnn = frameworks.load(framework)
    stack = list(keras_models.build(dnn, workload).layers)
    relus = [place for place, layer in enumerate(stack) if _ends_in_relu(dnn, layer)]
    stack.insert(relus[-2] + 1, variant_models.softsign(dnn))
    return dnn.Sequential(stack)


def _ends_in_relu(dnn: Any, layer: Any) -> bool:
    activation = getattr(layer, "activation", None)
    return isinstance(layer, dnn.layers.ReLU) or activation is dnn.activations.relu


if __name__ == "__main__":
    framework, duel = sys.argv[1:]
    mode: Any = nullcontext()
    if framework == "torch":
        torch = import_module("torch")
        torch.set_flush_denormal(True)  # Before any worker thread starts, so that they inherit it.
        mode = torch.inference_mode(duel in ("latency", "throughput"))
    with mode:
        for line in sys.stdin:
            case, seconds = line.split()
            print(json.dumps(prepare(framework, duel, case)(float(seconds))), flush=True)
