"""Public names, members, signatures and defaults are Keras's, or else listed as absent."""

import importlib
import inspect
import re
from operator import attrgetter
from pathlib import Path

import keras
import numpy as np
import pytest

import dnn
from dnn.core import absent_names
from dnn.core.config import argument_names
from tests.layers.cases import CASES

pytestmark = pytest.mark.cpu_only

_NAMES = """
activations backend callbacks config constraints datasets initializers layers losses metrics
mixed_precision models ops.image ops.nn optimizers optimizers.schedules preprocessing
preprocessing.image preprocessing.sequence random regularizers saving tree utils wrappers
"""
MODULES = ["", *_NAMES.split()]
# The arguments of Keras that dnn's signatures lack, by the last part of the callable's name.
ABSENT_ARGUMENTS = {
    "InputSpec": {"allow_last_axis_squeeze", "name", "optional"},
    "Variable": {"aggregation", "autocast", "layout", "synchronization"},
    "add": {"rebuild"},
    "add_variable": {"aggregation", "autocast", "layout"},
    "add_weight": {"aggregation", "autocast", "layout", "overwrite_with_gradient"},
    "from_config": {"custom_objects", "safe_mode"},
    "next": {"ordered"},
    "pop": {"rebuild"},
    "save_model": {"zipped"},
    "save_weights": {"max_shard_size"},
}
# Their signatures vary with the backend or the class, and their arguments go by position.
HOOKS = {"build", "call", "compute_mask", "compute_output_shape", "inner_loop", "update_step"}
HOOKS |= {"predict_step", "test_step", "train_step"}
OTHER_DEFAULTS = {"Model.export.format", "Sequential.export.format"}
OTHER_DEFAULTS |= {f"{kind}_dataset_from_directory.follow_links" for kind in ("image", "text")}
# Keras's classes have these, whereas in dnn an instance or a subclass supplies them.
ASSIGNED = {"AUC": {"thresholds"}, "Layer": {"call"}, "Wrapper": {"call"}, "Variable": {"name"}}
DOCS = Path(__file__).parents[1] / "docs"


def both(module):
    ours = importlib.import_module(f"dnn.{module}".rstrip("."))
    return ours, attrgetter(module)(keras) if module else keras


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def shared(kind):
    found = {}
    for ours, theirs in map(both, MODULES):
        for name in sorted(public(theirs) & set(ours.__all__)):
            if kind(member := getattr(ours, name)) and kind(getattr(theirs, name)):
                found.setdefault(member, (name, member, getattr(theirs, name)))
    return list(found.values())


@pytest.mark.parametrize("module", MODULES)
def test_each_name_exists_or_is_explained(module):
    ours, theirs = both(module)
    for name in ours.__all__:
        getattr(ours, name)
    for name in public(theirs) - set(ours.__all__):
        with pytest.raises(AttributeError, match=rf"Keras has `[\w.]*{name}`, but dnn does not"):
            getattr(ours, name)
    with pytest.raises(AttributeError, match=r"no attribute 'nonsense'$"):
        _ = ours.nonsense


def test_aliases_stand_for_the_same_layers():
    for name in public(keras.layers) & set(dnn.layers.__all__):
        assert getattr(dnn.layers, name).__name__ == getattr(keras.layers, name).__name__


def test_the_explanation_survives_an_import():
    with pytest.raises(ImportError, match=r"Keras has `layers.MixUp`, but dnn does not"):
        from dnn.layers import MixUp  # noqa: F401
    assert not hasattr(dnn.layers, "MixUp")
    with pytest.raises(ImportError, match="cannot import name 'Unheard'"):
        from dnn.layers import Unheard  # noqa: F401


@pytest.mark.parametrize("module", absent_names.NAMES)
def test_every_module_explains_an_import(module):
    name = absent_names.NAMES[module][0][0].split()[0]
    with pytest.raises(ImportError, match=f"Keras has `.*{name}`, but dnn does not"):
        exec(f"from {module} import {name}")


def test_nothing_that_exists_is_listed_as_absent():
    for module, rows in absent_names.NAMES.items():
        listed = {name for names, _ in rows for name in names.split()}
        assert not listed & set(importlib.import_module(module).__all__)


def example(cls):
    if case := next((c for c in CASES if getattr(dnn.layers, c.layer) is cls), None):
        layer = case.make(dnn.layers)
        case.call(layer, case.data())
        return layer
    return cls() if issubclass(cls, dnn.Loss) else cls


def test_each_member_exists_or_is_explained():
    unexplained = {}
    for name, ours, theirs in shared(inspect.isclass):
        missing = {member for member in public(theirs) if not hasattr(ours, member)}
        for member in missing - public(ours) - ASSIGNED.get(name, set()):
            if not hasattr(example(ours), member):
                unexplained.setdefault(member, []).append(name)
    assert unexplained == {}
    with pytest.raises(AttributeError, match=r"Keras has `Dense.quantize`, but dnn does not"):
        dnn.layers.Dense(1).quantize("int8")


def differences(name, ours, theirs):
    own, other = (inspect.signature(function).parameters for function in (ours, theirs))
    if any(p.kind is p.POSITIONAL_ONLY for p in own.values()):
        other = dict(list(other.items())[1:])
    named = {k: p for k, p in other.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    orders = [[k for k, p in x.items() if p.kind is p.POSITIONAL_OR_KEYWORD] for x in (own, other)]
    if any(a != b for a, b in zip(*orders, strict=False)):
        yield f"{name}: the order {orders}"
    inherited = argument_names(ours) if inspect.isclass(ours) else []
    allowed = ABSENT_ARGUMENTS.get(name.rpartition(".")[2], set())
    if missing := named.keys() - {*own, *inherited, *allowed}:
        yield f"{name}: no {missing}"
    for key in named.keys() & own.keys():
        ours, theirs = own[key].default, named[key].default
        # One number stands for the same on every axis.
        alike = type(ours) is int and type(theirs) is tuple and (np.array(theirs) == ours).all()
        free = theirs is inspect.Parameter.empty or f"{name}.{key}" in OTHER_DEFAULTS
        if not (free or alike) and repr(ours) != repr(theirs):
            yield f"{name}: {key}={ours!r}, not {theirs!r}"


def test_signatures_and_defaults():
    callables = [row for row in shared(callable) if not inspect.ismodule(row[1])]
    for name, ours, theirs in shared(inspect.isclass):
        for member in public(ours) & public(theirs) - HOOKS:
            pair = getattr(ours, member, None), getattr(theirs, member)
            if all(map(inspect.isroutine, pair)):
                callables.append((f"{name}.{member}", *pair))
    assert len(callables) > 1000
    assert [found for row in callables for found in differences(*row)] == []


def test_the_manual_lists_what_is_absent():
    rows = [*absent_names.NAMES.values(), *absent_names.MEMBERS.values()]
    names = {name for table in rows for names, _ in table for name in names.split()}
    names |= {name for arguments in ABSENT_ARGUMENTS.values() for name in arguments}
    manual = "".join((DOCS / page).read_text("utf-8") for page in ("keras.md", "ops.md"))
    assert names - set(re.findall(r"`(\w+)`", manual)) == set()


def test_the_small_names():
    assert (dnn.config.floatx(), dnn.backend.epsilon()) == ("float32", keras.backend.epsilon())
    assert dnn.backend.image_data_format() == keras.backend.image_data_format()
    assert dnn.mixed_precision.global_policy().name == keras.mixed_precision.global_policy().name
    assert dnn.layers.Dense(1, dtype=dnn.Layer(dtype="float64").dtype_policy).dtype == "float64"
    assert dnn.backend.is_keras_tensor(dnn.Input((1,)))
    dnn.backend.clear_session()
    dnn.mixed_precision.set_global_policy("float32")
    with pytest.raises(ValueError, match="does not support mixed precision"):
        dnn.mixed_precision.set_global_policy("mixed_float16")
    with pytest.raises(ValueError, match="Pass dtype='float64'"):
        dnn.config.set_floatx("float64")


def test_trees():
    a, b = {"y": [1, (2, 3)], "x": 4}, {"x": 10, "y": [20, (30, 40)]}
    for function, arguments in [
        ("flatten", [a]),
        ("map_structure", [lambda p, q: p + q, a, b]),
        ("pack_sequence_as", [a, "pqrs"]),
    ]:
        assert getattr(dnn.tree, function)(*arguments) == getattr(keras.tree, function)(*arguments)
    with pytest.raises(ValueError, match="structures that are alike"):
        dnn.tree.map_structure(max, [1, 2], [1, [2]])


@pytest.mark.parametrize(
    ("module", "name"),
    [("losses", "ctc"), ("initializers", "stft"), ("optimizers", "MultiOptimizer")],
)
def test_a_string_that_only_keras_knows_is_explained(module, name):
    with pytest.raises(ValueError, match=f"Keras has `{module}.{name}`, but dnn does not"):
        getattr(dnn, module).get(name)


@pytest.mark.parametrize(
    ("path", "hook"),
    [
        ("layers.Add", "_merge_function"),
        ("layers.Attention", "_apply_scores"),
        ("layers.GroupQueryAttention", "_compute_attention"),
        ("layers.GroupNormalization", "_apply_normalization"),
        ("layers.LSTMCell", "_compute_carry_and_output"),
        ("callbacks.ModelCheckpoint", "_save_model"),
        ("callbacks.TensorBoard", "_log_epoch_metrics"),
    ],
)
def test_overriding_a_private_method_of_keras_raises(path, hook):
    assert hasattr(attrgetter(path)(keras), hook)
    with pytest.raises(TypeError, match=f"Own defines `{hook}`, a private method"):
        type("Own", (attrgetter(path)(dnn),), {hook: lambda self: None})


def test_a_subclass_that_calls_such_a_method_itself_is_told_to_rename_it():
    with pytest.raises(TypeError, match="If your own code calls it, give it another name"):
        type("Own", (dnn.layers.Add,), {"call": lambda self, x: x, "_merge_function": None})

    class Difference(dnn.layers.Add):
        def call(self, inputs):
            return self._difference(inputs)

        def _difference(self, inputs):
            return inputs[0] - inputs[1]

    assert Difference()([np.full((1, 1), 3.0), np.ones((1, 1))]).item() == 2
