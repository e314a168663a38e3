"""`tf.raw_ops`: every op of the table as a function of keyword arguments."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from functools import cache
from typing import Any

from tinflow_runtime.api.scopes import last_node
from tinflow_runtime.core import DType, Op, TensorShape, dtypes
from tinflow_runtime.core.optable import REQUIRED
from tinflow_runtime.core.tracebacks import user_facing

#: Attrs that are hints, or that have no bearing on a result here. An op that does not declare one accepts it anyway.
HINTS = frozenset({
    "allowed_devices", "config", "config_proto", "debug_name", "executor_type", "grad_a", "grad_b", "grad_x", "grad_y",
    "message", "output_shapes", "parallel_iterations", "use_cudnn_on_gpu", "use_locking", "validate_indices",
    "validate_shape",
})  # fmt: skip

# TensorFlow's Python functions give some inputs and attrs other names than its files do.
_KEYWORDS = {
    "reduction_indices": "axis", "split_dim": "axis", "squeeze_dims": "axis",
    "ExpandDims.dim": "axis", "Select.t": "x", "Select.e": "y", "Where.input": "condition",
    "ReduceJoin.reduction_indices": "reduction_indices", "SparseSplit.split_dim": "split_dim",
}  # fmt: skip


def keyword(op: Op, name: str) -> str:
    """The keyword under which `tf.raw_ops` takes one of an op's inputs or attrs."""
    return _KEYWORDS.get(f"{op.name}.{name}") or _KEYWORDS.get(name, name)


@cache
def _result_type(op: Op) -> Any:
    return namedtuple(op.name, [output.name for output in op.signature.outputs], rename=True)


def named_outputs(op: Op, *inputs: Any, **attrs: Any) -> Any:
    """Executes an op with several outputs, and returns them as a named tuple."""
    return _result_type(op)(*op(*inputs, **attrs))


def _as_dtypes(value: Any) -> Any:
    return tuple(map(dtypes.as_dtype, value)) if isinstance(value, (list, tuple)) else dtypes.as_dtype(value)


def _attr_reader(op: Op, name: str) -> Callable[[Any], Any]:
    """What turns what a user may write for an attr into the form that ops take."""
    default, outputs = op.defaults[name], op.signature.outputs
    if isinstance(default, DType) or name.endswith("dtype") or any(output.variable == name for output in outputs):
        return _as_dtypes
    if isinstance(default, TensorShape) or name in ("shape", "element_shape"):
        return TensorShape
    if name.endswith("dense_shapes"):
        return lambda shapes: tuple(map(TensorShape, shapes))
    return lambda value: value.decode() if isinstance(value, bytes) else value


def function_for(op: Op) -> Callable[..., Any]:
    """Returns the function of `tf.raw_ops` for an op."""
    signature = op.signature
    inputs = [keyword(op, parameter.name) for parameter in signature.inputs]
    attrs = {keyword(op, name): name for name in op.defaults}
    required = {*inputs, *(key for key, name in attrs.items() if op.defaults[name] is REQUIRED)}
    accepted = {*inputs, *attrs, *HINTS}
    readers = [(key, name, _attr_reader(op, name)) for key, name in attrs.items()]
    gives_lists = any(output.is_list for output in signature.outputs)

    def function(*, name: str | None = None, **given: Any) -> Any:
        if not required <= given.keys() <= accepted:
            raise TypeError(f"{op.name} takes {[*inputs, *attrs]} and needs {sorted(required)}, not {list(given)}")
        values = {
            attr: read(given[key]) for key, attr, read in readers if key in required or given.get(key) is not None
        }
        if not gives_lists:
            result = op(*map(given.get, inputs), name=name, **values)
            return result if op.single_output else _result_type(op)(*result) if result else last_node()
        args = op.convert_args([given[key] for key in inputs])
        result = op(*args, name=name, **values)
        groups = signature.group(result, {**op.defaults, **values, **signature.bind(args)}, outputs=True)
        listed = [list(group) if type(group) is tuple else group for group in groups]
        return listed[0] if len(listed) == 1 else _result_type(op)(*listed)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = f"Executes the op {op.name}, given the inputs {inputs} and the attrs {list(attrs)} by keyword."
    return user_facing(function)
