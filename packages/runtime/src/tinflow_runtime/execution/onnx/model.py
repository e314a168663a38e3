"""From a function to an ONNX model."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from tinflow_env.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from tinflow_runtime.core import UNKNOWN, DType, EagerTensor, Function, Spec, Tensor, TensorShape, dims
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.execution.engines import TracingContext
from tinflow_runtime.execution.onnx.tracer import NOT_KNOWN, Node, OnnxTracer, Value, needed
from tinflow_runtime.functions import nest
from tinflow_runtime.version import __version__

#: The operator set that models use, and the version of the file format that came with it.
OPSET, IR_VERSION = 20, 9
_MAX_BYTES = (1 << 31) - (1 << 24)
_HIGHEST_RANK = 6


def to_onnx(
    function: Any,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    shapes: Mapping[str, Any] | None = None,
    only: Collection[str] | None = None,
) -> Any:
    """Converts a concrete function, a loaded signature or a `Function` to an `onnx.ModelProto`.

    Variables are stored with the values that they have now. Unknown sizes stay dynamic, unless `shapes` gives an
    input's shape. `only` names the outputs to keep. `UnimplementedError` lists all that cannot be converted.
    """
    if not isinstance(getattr(function, "function", function), Function):
        raise TypeError(f"to_onnx takes a traced function, such as get_concrete_function returns, not {function!r}")
    flat: Function = getattr(function, "function", function)
    captures = list(getattr(function, "captures", ()))
    parameters = flat.inputs[: len(flat.inputs) - len(captures)]
    if not all(isinstance(tensor, EagerTensor) for tensor in captures):
        raise InvalidArgumentError(f"{flat.name} captures tensors of an enclosing trace, which have no values to store")
    inputs = _checked(input_names, [tensor.op.name for tensor in parameters], "input")
    outputs = _checked(output_names, _output_names(function, len(flat.outputs)), "output")
    if unknown := set(only or ()) - set(outputs):
        raise InvalidArgumentError(f"There is no output {sorted(unknown)}; the outputs are {outputs}")
    kept = [position for position, name in enumerate(outputs) if only is None or name in only]
    outputs = [outputs[position] for position in kept]
    # ONNX has one namespace, and a model's output is often named like its input.
    for position, name in enumerate(outputs):
        while name in inputs or (name != outputs[position] and name in outputs):
            name += "_output"
        outputs[position] = name
    if unknown := set(shapes or ()) - set(inputs):
        raise InvalidArgumentError(f"A shape is given for {sorted(unknown)}, but the inputs are {inputs}")

    specs = {name: _narrowed(x, name, (shapes or {}).get(name)) for name, x in zip(inputs, parameters, strict=True)}
    lower = partial(_Lowered, flat, captures, dict(zip(outputs, kept, strict=True)))
    lowered = lower(specs)
    if lowered.lacks_shapes and any(spec.dims is None for spec in specs.values()):
        lowered = _with_the_only_rank(lower, specs) or lowered
    if lowered.problems:
        advice = " Giving the inputs' shapes may help." if lowered.lacks_shapes else ""
        raise UnimplementedError(f"These cannot be exported to ONNX: {', '.join(sorted(lowered.problems))}.{advice}")
    if lowered.omitted_checks:
        warnings.warn(
            f"The ONNX model omits the checks that need {', '.join(sorted(lowered.omitted_checks))}, so it does not "
            "reject the inputs that they reject.",
            stacklevel=2,
        )
    return _assembled(flat.name, lowered)


class _Lowered:
    """One replay of a function: the nodes that the named `outputs` need, and the `problems` among them."""

    def __init__(
        self, function: Function, captures: list[Tensor], outputs: dict[str, int], inputs: dict[str, Spec]
    ) -> None:
        prefix = "t"
        while any(name.startswith(prefix) and name[len(prefix) :].isdigit() for name in (*inputs, *outputs)):
            prefix += "_"
        self.inputs = {name: Value(name, spec) for name, spec in inputs.items()}
        with tracing(tracer := OnnxTracer(prefix)):
            results = function.replay([*self.inputs.values(), *captures])
        self.outputs = {name: results[position] for name, position in outputs.items()}
        zero, self.omitted_checks = _partition_checks(tracer)
        ends = [Node("Identity", [_depend_on(tracer, y, zero)], [name], {}) for name, y in self.outputs.items()]
        self.nodes, self.constants = needed([*tracer.nodes, *ends], outputs), tracer.constants
        self.problems = {node.problem for node in self.nodes if node.problem} | set(tracer.effects)
        for name, tensor in {**self.inputs, **self.outputs}.items():
            if tensor.dtype.kind == "O":
                self.problems.add(f"{name!r} ({tensor.dtype.name})")
        self.lacks_shapes = any(problem.endswith(NOT_KNOWN) for problem in self.problems)


def _partition_checks(tracer: OnnxTracer) -> tuple[str | None, set[str]]:
    """Returns the name of a zero that depends on all checks that convert, and the problems of the others."""
    problems: dict[str, str] = {}
    for node in tracer.nodes:
        if problem := next((problems[name] for name in node.inputs if name in problems), node.problem):
            problems.update(dict.fromkeys(node.outputs, problem))
    zeros, omitted = [], set()
    for check in tracer.checks:
        if problem := check.problem or problems.get(check.outputs[0]):
            omitted.add(problem)
        else:
            zeros.append(check.outputs[0])
    return reduce(partial(tracer.node, "Add"), zeros) if zeros else None, omitted


def _depend_on(tracer: OnnxTracer, x: Tensor, zero: str | None) -> str:
    """Returns the name of a tensor that equals `x`, and that no runtime can compute without `zero`."""
    if zero is None:
        return tracer.name_of(x)
    return tracer.node("Reshape", x, tracer.node("Add", tracer.node("Shape", x), zero), allowzero=1)


def _with_the_only_rank(lower: Callable[[dict[str, Spec]], _Lowered], specs: dict[str, Spec]) -> _Lowered | None:
    """Old graphs leave even the rank of an image open, though their ops accept just one."""
    accepted = []
    for rank in range(_HIGHEST_RANK + 1):
        ranked = {name: Spec(s.dtype, (UNKNOWN,) * rank) if s.dims is None else s for name, s in specs.items()}
        with suppress(InvalidArgumentError):
            accepted.append(lower(ranked))
    return accepted[0] if len(accepted) == 1 else None


def _checked(names: Sequence[str] | None, defaults: list[str], role: str) -> list[str]:
    listed = defaults if names is None else list(names)
    if len(set(listed)) != len(defaults) or len(listed) != len(defaults) or not all(listed):
        raise InvalidArgumentError(f"The function needs {len(defaults)} different {role} names, but has {listed}")
    return listed


def _output_names(function: Any, count: int) -> list[str]:
    results = getattr(function, "structured_outputs", None)
    if isinstance(results, Mapping) and len(results) == count and all(isinstance(y, Tensor) for y in results.values()):
        return nest.flatten({key: str(key) for key in results})
    return [f"output_{position}" for position in range(count)]


def _narrowed(parameter: Tensor, name: str, shape: Any) -> Spec:
    try:
        return Spec(parameter.dtype, dims.merge(parameter.known_dims, TensorShape(shape).as_dims()))
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"The shape given for {name!r} does not fit it: {error}") from None


def _assembled(name: str, lowered: _Lowered) -> Any:
    try:
        import onnx
    except ImportError:
        raise FailedPreconditionError("Exporting needs the onnx package: pip install 'tinflow[onnx]'") from None
    helper = onnx.helper

    def attribute(value: Any) -> Any:
        return helper.np_dtype_to_tensor_dtype(value.numpy) if isinstance(value, DType) else value

    def described(key: str, x: Tensor) -> Any:
        sizes = [f"{key}_dim{axis}" if n is None else n for axis, n in enumerate(x.shape.dims or ())]
        return helper.make_tensor_value_info(key, attribute(x.dtype), None if x.ndim is None else sizes)

    used = {key for node in lowered.nodes for key in node.inputs}
    stored = {key: np.asarray(array, order="C") for key, array in lowered.constants.items() if key in used}
    if (size := sum(array.nbytes for array in stored.values())) > _MAX_BYTES:
        raise UnimplementedError(f"The weights take {size:,} bytes, and one ONNX file holds under 2 GiB")
    graph = helper.make_graph(
        [
            helper.make_node(
                node.op_type,
                node.inputs,
                node.outputs,
                node.name,
                **{key: attribute(v) for key, v in node.attrs.items()},
            )
            for node in lowered.nodes
        ],
        name,
        [described(*item) for item in lowered.inputs.items()],
        [described(*item) for item in lowered.outputs.items()],
        [onnx.numpy_helper.from_array(array, key) for key, array in stored.items()],
    )
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="tinflow",
        producer_version=__version__,
    )
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise UnimplementedError(f"These cannot be exported to ONNX, which refuses them: {error}") from None
    return model


class OnnxFunction(Function):
    """A function that runs like any other, and has its ONNX form as `model`."""

    def __init__(self, function: Function) -> None:
        super().__init__(function.name, function.inputs, function.outputs, function.effects)
        self.model = to_onnx(function)


class OnnxContext(TracingContext):
    """The `onnx` engine."""

    def build(self, function: Function) -> OnnxFunction:
        return OnnxFunction(function)
