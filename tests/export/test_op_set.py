"""Every op is translated, expanded into its definition, or known to be refused."""

import importlib
import pkgutil

import pytest

import dnn
from dnn.exporting.onnx.rules import BY_FORMULA, RULES
from dnn.ir.op import OPS
from dnn.ops.primitive import Fused
from tests.export.runtime import Exported
from tests.ops.test_table import draw, each_case

pytestmark = pytest.mark.cpu_only

# The public function has a rule, since only it can pad an axis that is open.
AS_FUNCTIONS = "conv conv_transpose depthwise_conv"
# These belong to the tape, to passes, to training, or to the kernels' side of a heavy op.
NEVER_RECORDED = """
    input write reject advise atomic free pooled_batch_norm packed_recurrent scatter_rows
    adam_update sgd_update not_finite running_counts column_totals mean_over_ranks
    merge_rows squared_norm add_pieces pack
"""
REFUSED = """
    signbit left_shift right_shift cumprod last_mentions farmhash warp
    erfinv erfcinv lgamma digamma polygamma inv solve det cholesky eigh norm svd
    scatter_windows conv_kernel_gradient depthwise_conv_transpose depthwise_conv_kernel_gradient
"""


def test_each_op_is_accounted_for():
    for module in pkgutil.walk_packages(dnn.__path__, "dnn."):
        if module.name.split(".")[1] in ("ops", "layers", "metrics", "optimizers"):
            importlib.import_module(module.name)
    importlib.import_module("dnn.runtime.cpu.program")
    listed = [*RULES, *BY_FORMULA, *f"{AS_FUNCTIONS} {NEVER_RECORDED} {REFUSED}".split()]
    simple = [
        name
        for name, op in OPS.items()
        if not (isinstance(op, Fused) or name.endswith("_backward") or name.startswith("random."))
    ]
    assert set(listed) <= set(OPS)
    assert sorted(listed) == sorted(simple)


class Applying(dnn.Model):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, inputs):
        return self.function(inputs)


# Functions of which some row of the table is refused: for its ops, or since values decide a shape.
REFUSABLE = """
    bincount cholesky cumprod det digamma eigh erfcinv erfinv fold gaussian get_item inv left_shift
    lgamma nonzero norm polygamma right_shift scatter_update signbit solve where
""".split()  # noqa: SIM905


@each_case(lambda case: any(arg.batch for arg in case.args))
def test_the_table_of_operations(case):
    pairs = list(zip(case.args, draw(case.args, "float32"), strict=True))
    batch = [x for arg, x in pairs if arg.batch]

    def run(inputs):
        given = iter(inputs)
        return list(case.run(*[next(given) if arg.batch else x for arg, x in pairs]))

    model, specs = Applying(run), [dnn.InputSpec(shape=x.shape, dtype=x.dtype.name) for x in batch]
    model(batch)
    try:
        exported = Exported(model, input_signature=[specs])
    except ValueError as error:
        if case.name not in REFUSABLE or "cannot be exported" not in str(error):
            raise
    else:
        exported.check(batch)
