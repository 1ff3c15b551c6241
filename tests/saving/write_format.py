"""Write the files that pin a new format version: `python -m tests.saving.write_format`.

They hold every layer, optimizer and internal operation, and in `metadata` what each model did next.
"""

import io
import tarfile
import warnings
from pathlib import Path

import numpy as np

import dnn
from dnn import layers, ops
from dnn.saving.checkpoint import hdf5
from dnn.saving.keras import legacy
from tests.layers.cases import CASES
from tests.saving.helpers import X, Y, compiled
from tests.saving.test_fresh_process import OPTIMIZERS, around, with_optimizer
from tests.saving.test_old_formats import what_follows


def wired():
    """Layers of one class and shape on several branches, and the operations that have no name."""
    x = dnn.Input((4,))
    a, b = layers.Dense(4, "tanh")(x), layers.Dense(4)(layers.Dense(4, "relu")(x))
    h = ops.cond(ops.size(x) > 3, lambda: a - b, lambda: a)
    sparse = ops.CooMatrix(ops.mean(h, 0), [0, 1, 2, 3], [1, 0, 3, 3], (4, 4))
    h = ops.sparse_matmul(h, sparse) + a @ sparse.to_dense()
    options = {"size": (2, 1), "data_format": "channels_last"}
    h = layers.Lambda(legacy.keras2_bilinear, arguments=options)(layers.Reshape((2, 2, 1))(h))
    y = layers.Dense(3, legacy.keras2_hard_sigmoid)(layers.Flatten()(h))
    return compiled(dnn.Model(x, y)), X, Y


def subjects():
    # The row with the most options has the most parts.
    for case in {c.layer: c for c in sorted(CASES, key=lambda c: len(c.options))}.values():
        yield case.layer, around(case)
    for cls in OPTIMIZERS:
        yield cls.__name__, with_optimizer(cls)
    yield "wired", wired()


if __name__ == "__main__":
    dnn.utils.set_random_seed(0)
    warnings.simplefilter("ignore")
    with tarfile.open(Path(__file__).parent / f"formats/{hdf5.VERSION}.tar.xz", "x:xz") as archive:
        for name, (model, x, y) in subjects():
            model.train_on_batch(x, y)
            model.save(before := io.BytesIO())
            needed = dnn.saving.checkpoints.Contents(model, "model").encoder.needed
            twin = dnn.models.load_model(before, needed)
            twin.metadata = {"x": x, "y": np.asarray(y), "then": what_follows(model, x, y)}
            twin.save(file := io.BytesIO())
            member = tarfile.TarInfo(f"{name}.h5")
            member.size = file.tell()
            archive.addfile(member, io.BytesIO(file.getvalue()))
