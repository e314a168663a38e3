"""Each op has the inputs, outputs, attrs and defaults of TensorFlow's op of that name."""

import inspect

import numpy as np
import pytest
import tensorflow
from tensorflow.python.framework import op_def_registry

import tinflow
from tinflow_runtime.api.raw_ops import HINTS, keyword
from tinflow_runtime.core import OPS
from tinflow_runtime.core.optable import REQUIRED
from tinflow_runtime.ops.random import STREAM_OPS

NAMES = sorted(name for name in OPS if not name.startswith("_"))

#: The attrs that are ignored on purpose, and why that is safe.
IGNORED = {
    "there is one kind of device and executor": "allowed_devices config config_proto executor_type use_cudnn_on_gpu",
    "they only tune how TensorFlow runs the op": "grad_a grad_b grad_x grad_y parallel_iterations use_locking",
    "they only label errors": "debug_name message",
    "shapes and indices are always inferred and checked": "output_shapes validate_indices validate_shape",
}
#: Attrs of our own, which never reach a file.
PRIVATE = {"IdentityN": {"gradient"}} | {op.name: {"stream"} for op in STREAM_OPS}


def test_ignored_attrs_are_those_listed():
    assert {attr for attrs in IGNORED.values() for attr in attrs.split()} == HINTS


def _annotation(argument):
    if argument.type_list_attr:
        return f"*{argument.type_list_attr}"
    element = argument.type_attr or tensorflow.as_dtype(argument.type).name
    return f"{argument.number_attr}*{element}" if argument.number_attr else element


def _our_annotation(parameter):
    return f"{parameter.length}*" * parameter.is_list + (parameter.variable or parameter.dtype.name)


def _default(attr):
    if not attr.HasField("default_value"):
        return REQUIRED
    value, kind = attr.default_value, attr.type.removeprefix("list(").removesuffix(")")
    field = {"string": "s", "int": "i", "float": "f", "bool": "b"}.get(kind, kind)
    read = {
        "string": bytes.decode,
        "type": tinflow.as_dtype,
        "shape": lambda shape: tinflow.TensorShape(tensorflow.TensorShape(shape)._dims),
    }.get(kind, lambda item: item)
    return read(getattr(value, field)) if kind == attr.type else tuple(map(read, getattr(value.list, field)))


@pytest.mark.parametrize("name", NAMES)
def test_definition(name):
    op, definition = OPS[name], op_def_registry.get(name)
    for ours, theirs in ((op.signature.inputs, definition.input_arg), (op.signature.outputs, definition.output_arg)):
        assert [(p.name, _our_annotation(p)) for p in ours] == [(arg.name, _annotation(arg)) for arg in theirs]
    implied = {attr for arg in definition.input_arg for attr in (arg.type_attr, arg.type_list_attr, arg.number_attr)}
    attrs = {attr.name: attr for attr in definition.attr if attr.name not in implied}
    assert set(op.defaults) - {attr.name for attr in definition.attr} == PRIVATE.get(name, set())
    assert attrs.keys() - op.defaults.keys() <= HINTS
    for attr in attrs.keys() & op.defaults.keys():
        ours, theirs = op.defaults[attr], _default(attrs[attr])
        # A default where TensorFlow has none is harmless, since files then hold the attr.
        if theirs is not REQUIRED:
            assert (np.float32(ours) if isinstance(theirs, float) else ours) == theirs, attr


@pytest.mark.parametrize("name", [name for name in NAMES if hasattr(tensorflow.raw_ops, name)])
def test_raw_op_keywords(name):
    op = OPS[name]
    ours = [keyword(op, parameter.name) for parameter in op.signature.inputs]
    assert ours == list(inspect.signature(getattr(tensorflow.raw_ops, name)).parameters)[: len(ours)]
