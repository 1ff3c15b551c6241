"""`python -m dnn run`, and the real Keras's objects in dnn."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import dnn
from dnn import layers
from dnn.__main__ import main

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.cpu_only


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments, status=0):
        (tmp_path / "project").mkdir(exist_ok=True)
        (tmp_path / "project" / "beside.py").write_text("from keras.layers import Dense")
        (tmp_path / "project" / "script.py").write_text(source)
        result = subprocess.run(
            [sys.executable, "-m", "dnn", "run", "project/script.py", *arguments],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        return result

    return run


# Each script tries one statement a line, with none of the modules of the one before.
EACH = """
import sys
for line in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith(("keras", "tensorflow"))]:
        del sys.modules[name]
    try:
        exec(line, {"dnn": sys.modules["dnn"]})
        print("ok")
    except Exception as error:
        print(type(error).__name__, error)
"""
SPELLINGS = [
    "import keras; assert keras is dnn",
    "import keras.layers; assert keras.layers.Dense is dnn.layers.Dense",
    "import keras.backend as K; assert K.floatx() == 'float32'",
    "from keras.layers import *; assert Dense is dnn.layers.Dense",
    "from keras.optimizers.schedules import CosineDecay as C; assert C.__module__[:4] == 'dnn.'",
    "from keras.datasets import mnist; assert mnist is dnn.datasets.mnist",
    "from keras.preprocessing.sequence import *; assert pad_sequences is dnn.utils.pad_sequences",
    "from keras.applications.vgg16 import VGG16; assert VGG16 is dnn.applications.VGG16",
    "import tensorflow as tf; assert tf.keras is dnn; tf.__version__",
    "import tensorflow.keras; assert tensorflow.keras is dnn",
    "import tensorflow.keras.layers as L; assert L.__spec__.name == 'dnn.layers'",
    "from tensorflow import keras; assert keras is dnn",
    "from tensorflow.keras import layers, Model; assert Model is dnn.Model",
    "from tensorflow.keras.datasets.imdb import load_data",
    "import importlib; assert importlib.import_module('keras.losses') is dnn.losses",
    "import tensorflow as tf; assert tf.data.Dataset is dnn.data.Dataset",
    "import tensorflow as tf; assert tf.data.experimental.AUTOTUNE is dnn.data.AUTOTUNE",
    "from tensorflow.data import AUTOTUNE",
    "import tensorflow as tf; assert not hasattr(tf, 'Tensor')",
    "import beside; assert beside.Dense is dnn.layers.Dense",
]
REFUSED = {
    "import tensorflow as tf; tf.GradientTape()": "AttributeError `tensorflow.GradientTape` is",
    "import tensorflow as tf; tf.data.Options": "AttributeError `tensorflow.data.Options` is",
    "from tensorflow import nn": "ModuleNotFoundError `tensorflow.nn` is",
    "import tensorflow.compat.v1 as tf": "ModuleNotFoundError `tensorflow.compat` is",
    "from keras.layers.core import Dense": "such as `keras.layers`",
    "from keras.applications.vgg19 import VGG19": "Keras has `applications.vgg19`, but",
}


def test_every_spelling_of_an_import_means_dnn(run):
    results = run(EACH, *SPELLINGS).stdout.splitlines()
    assert dict(zip(SPELLINGS, results, strict=True)) == dict.fromkeys(SPELLINGS, "ok")


def test_the_rest_points_to_the_porting_table(run):
    results = run(EACH, *REFUSED).stdout.splitlines()
    for result, expected in zip(results, REFUSED.values(), strict=True):
        assert expected in result
        assert "porting table in dnn's docs/keras.md" in result


def test_a_script_runs_as_under_python(run):
    source = "import sys; print(__name__, sys.argv); sys.exit(3)"
    output = run(source, "--", "--help", "run", status=3).stdout
    assert output == "__main__ ['project/script.py', '--', '--help', 'run']\n"


@pytest.mark.parametrize(("source", "error"), [("1 / 0", "ZeroDivision"), ("1 /", "Syntax")])
def test_a_traceback_starts_in_the_script(run, source, error):
    report = run(source, status=1).stderr
    assert report.count("File ") == 1
    assert 'script.py", line 1' in report
    assert f"{error}Error" in report


def test_a_missing_script_is_named(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "absent.py"])
    assert "there is no file 'absent.py'" in capsys.readouterr().err


WORKFLOW = """
import glob, multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
from tensorflow.keras import layers
import keras, tensorflow as tf

class Twice(layers.Layer):
    def call(self, x):
        return 2 * x

def whose():
    return keras.__name__, layers.__name__

if __name__ == "__main__":
    data = tf.data.Dataset.from_tensor_slices(([[1.0], [2.0]], [1.0, 2.0])).batch(2)
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1), Twice()])
    model.compile("sgd", "mse")
    board = keras.callbacks.TensorBoard("logs", histogram_freq=1)
    model.fit(data.prefetch(tf.data.AUTOTUNE), callbacks=[board], verbose=0)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(*pool.submit(whose).result(), len(glob.glob("logs/train/*")), "jax" in sys.modules)
"""


def test_tensorboard_and_spawned_workers_work_too(run):
    assert run(WORKFLOW).stdout == "dnn dnn.layers 1 False\n"


class Theirs(keras.layers.Layer):
    pass


class Holder(dnn.Model):
    def __init__(self):
        super().__init__()
        self.blocks = []
        self.blocks.append({"last": keras.layers.Dense(1)})


def fit(x=None, optimizer="sgd", loss="mse", metrics=None, **options):
    model = dnn.Sequential([dnn.Input((1,)), layers.Dense(1)])
    model.compile(optimizer, loss, metrics=metrics)
    model.fit(*([np.ones((2, 1))] * 2 if x is None else [x]), verbose=0, **options)


MIXED = [
    ("Dense", lambda: dnn.Sequential([keras.layers.Dense(1)])),
    ("Dense", lambda: dnn.Sequential().add(keras.layers.Dense(1))),
    ("Dense", lambda: layers.TimeDistributed(keras.layers.Dense(1))),
    ("Dense", Holder),
    ("Theirs`, a subclass of `Layer", lambda: dnn.Sequential([Theirs()])),
    ("Sequential", lambda: dnn.Sequential([keras.Sequential()])),
    ("Sequential", lambda: dnn.models.clone_model(keras.Sequential())),
    ("Sequential", lambda: dnn.saving.save_model(keras.Sequential(), "never.h5")),
    ("Sequential", lambda: dnn.utils.model_to_dot(keras.Sequential())),
    ("KerasTensor", lambda: layers.Dense(1)(keras.Input((1,)))),
    ("KerasTensor", lambda: dnn.ops.exp(keras.Input((1,)))),
    ("KerasTensor", lambda: dnn.Model(*[keras.Input((1,))] * 2)),
    ("KerasTensor", lambda: dnn.applications.VGG16(input_tensor=keras.Input((32, 32, 3)))),
    ("SGD", lambda: fit(optimizer=keras.optimizers.SGD())),
    ("CosineDecay", lambda: dnn.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 9))),
    ("Huber", lambda: fit(loss=keras.losses.Huber())),
    ("huber", lambda: fit(loss=[keras.losses.huber])),
    ("Mean", lambda: fit(metrics=[keras.metrics.Mean()])),
    ("History", lambda: fit(callbacks=[keras.callbacks.History()])),
    ("relu", lambda: layers.Dense(1, keras.activations.relu)),
    ("Ones", lambda: layers.Layer().add_weight((), keras.initializers.Ones)),
]


@pytest.mark.parametrize(("name", "mix"), MIXED)
def test_an_object_of_keras_is_refused_by_name(name, mix):
    with pytest.raises(dnn.DNNError, match=f"`{name}`,? comes from Keras"):
        mix()


def test_the_weights_of_keras_are_only_numbers():
    ones = keras.Variable(np.ones((1, 1), "float32"))
    layer = layers.Dense(1, use_bias=False)
    layer.build((None, 1))
    layer.set_weights([ones])
    assert layer.get_weights() == [[[1]]]
