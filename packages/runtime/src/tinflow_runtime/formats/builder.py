"""Builds graphs and functions from converted nodes. Shapes are inferred anew, since recorded ones can be wrong."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from tinflow_env.errors import InvalidArgumentError, OpError, ResourceExhaustedError, UnimplementedError
from tinflow_runtime.core import OPS, DType, Function, FunctionGraph, Graph, Op, Operation, Spec, Tensor, dims, dtypes
from tinflow_runtime.core.function import CustomGradient, has_effect
from tinflow_runtime.core.graph import SymbolicTensor
from tinflow_runtime.core.signature import DTypeError, flatten
from tinflow_runtime.formats import limits
from tinflow_runtime.formats.files import InvalidInputError
from tinflow_runtime.formats.library import CALLS, Library, scope_of
from tinflow_runtime.formats.nodes import Body, Node, Ref, derive_name, get_graph_name
from tinflow_runtime.formats.opaque import OpaqueOp, check_runnable

#: A loop is built again until its variables' shapes hold from one iteration to the next. That multiplies with
#: each level, so a loop with more levels than this inside it does without static shapes.
_SETTLED_DEPTH = 6


class ImportedFunction(Function):
    """A function from a file. `definition` is its FunctionDef, if it had one."""

    definition: Any = None


class SavedGradient(NamedTuple):
    """The `gradient` attr of an IdentityN, before it is built.

    The function takes an upstream gradient for each of the node's first `arity` inputs, and then the inputs at the
    indices in `captures`.
    """

    function: str
    arity: int
    targets: list[int]
    captures: list[int]


class _LoadedGradient(CustomGradient):
    """A custom gradient from a file. Most models are only run, so its function is built when it is first asked for."""

    def __init__(self, library: Library, node: Node, specs: list[Spec]) -> None:
        self._library, self._name, self._specs = library, node.name, specs
        self._saved, self._is_nested = node.attrs.get("gradient"), library.building_gradient
        saved = self._saved if isinstance(self._saved, SavedGradient) else SavedGradient("", 0, [], [])
        self.upstream, self.targets = tuple(range(saved.arity)), tuple(saved.targets)

    @cached_property
    def _outcome(self) -> tuple[Function | None, Exception | None]:
        try:
            return self._build(), None
        except (OpError, ValueError) as error:
            return None, LookupError(f"{self._name!r} has a custom gradient, but {error}")

    function = property(lambda self: self._outcome[0])
    error = property(lambda self: self._outcome[1])

    def _build(self) -> Function:
        library, saved = self._library, self._saved
        if not isinstance(saved, SavedGradient):
            raise UnimplementedError("the file does not hold it")
        # The saved nodes are used directly. A call of them would add a level of nesting each time the model is saved.
        stored = library.body(saved.function)
        if (len(stored.parameters), len(stored.outputs)) != (saved.arity + len(saved.captures), len(saved.targets)):
            raise InvalidArgumentError(f"{saved.function} does not have the arguments and results that are recorded")
        captured = dict(zip(saved.captures, stored.parameters[saved.arity :], strict=True))
        forward = [captured.get(index, (derive_name("forward", "unused"), index)) for index in range(len(self._specs))]
        seeds = [x.contents if x.dtype is dtypes.resource and x.contents else x for x in self._specs[: saved.arity]]
        body = Body(
            saved.function, [*stored.parameters[: saved.arity], *forward], stored.nodes, stored.outputs, stored.effects
        )
        if library.extent(body).handles or self._is_nested:
            raise UnimplementedError("it has variables or custom gradients of its own")
        library.building_gradient = True
        try:
            function = build_function(library, body, [*seeds, *self._specs], [])
        finally:
            library.building_gradient = False
        check_runnable("it", function)
        return function


def build_function(
    library: Library, body: Body, specs: Sequence[Spec], handles: Sequence[Tensor], stable: int = 0, loops: bool = False
) -> Function:
    """The function for arguments like `specs`, the last `stable` of them stable, followed by the resource `handles`.

    The body of a loop (`loops`) returns the handles too.
    """
    key = body, tuple(map(_key, specs)), tuple(handle.uid for handle in handles), stable, loops
    if key in library.built:
        return library.built[key]
    if len(specs) != len(body.parameters):
        raise InvalidArgumentError(f"{body.name} takes {len(body.parameters)} arguments, not {len(specs)}")
    graph = FunctionGraph(_identifier(body.name))
    graph.outer = None
    builder = Builder(library, graph, scope_of(body))
    for ref, spec in zip(body.parameters, specs, strict=True):
        builder.values[ref] = graph.parameter(spec, _identifier(ref[0]).lstrip("_") or "input")
    builder.handles = {handle.uid: graph.parameter(handle.spec, "resource") for handle in handles}
    builder.build(body.nodes, body.outputs)
    outputs = [*map(builder.tensor, body.outputs), *(builder.handles.values() if loops else ())]
    effects = [builder.operations[name] for name in body.effects if name in builder.operations]
    if body.definition is not None:
        effects += filter(has_effect, graph.nodes.values())
    function = ImportedFunction(graph.name, graph.parameters, outputs, dict.fromkeys(effects), stable + len(handles))
    function.definition = body.definition
    return library.built.setdefault(key, function)


def _identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


def _key(spec: Spec) -> tuple[Any, ...]:
    sizes = None if spec.dims is None else dims.to_partial(spec.dims)
    return spec.dtype.name, sizes, spec.contents and _key(spec.contents)


class Builder:
    """Adds nodes to a graph. One that cannot run, for whatever reason, becomes opaque and fails only when needed."""

    def __init__(self, library: Library, graph: Graph, scope: str = "") -> None:
        self.library, self.graph, self.scope = library, graph, scope
        self.values: dict[Ref, SymbolicTensor] = {}
        self.operations: dict[str, Operation] = {}
        self.handles: dict[int, SymbolicTensor] = {}
        #: Whether a node that contradicts its inputs is an error at once.
        self.strict = False
        self._nodes: Sequence[Node] = ()
        self._wanted: Sequence[Ref] = ()
        self._uses: dict[str, dict[int, list[tuple[Node, int]]]] | None = None

    def name_for(self, node: Node) -> str:
        """What to call a node, in the form that `Graph.create_node` takes."""
        return get_graph_name(node.name)

    def build(self, nodes: Sequence[Node], wanted: Sequence[Ref] = ()) -> None:
        """Adds the nodes. `wanted` lists tensors that will be asked for afterwards."""
        self._nodes, self._wanted = nodes, wanted
        for node in nodes:
            if self.handles and (handle := self.library.handle(node, self.scope)) is not None:
                self.values.setdefault(node.output, self.handles[handle.uid])
                continue
            operation = self.operations[node.name] = self._create(node, [self.tensor(ref) for ref in node.inputs])
            if node.controls:
                waits = [self.operations[name] for name in node.controls if name in self.operations]
                operation.control_inputs = tuple(dict.fromkeys([*waits, *operation.control_inputs]))
            for output in operation.outputs:
                self.values.setdefault((node.name, output.value_index), output)

    def tensor(self, ref: Ref) -> SymbolicTensor:
        """The tensor that was built for `ref`."""
        if ref not in self.values:
            # The outputs of a part of a graph are the caller's choice, so a wrong one is no sign of a damaged file.
            error_type = InvalidArgumentError if self.scope or ref not in self._wanted else InvalidInputError
            raise error_type(f"there is no tensor named '{ref[0]}:{ref[1]}'")
        return self.values[ref]

    def _create(self, node: Node, inputs: list[SymbolicTensor]) -> Operation:
        op, name = OPS.get(node.op), self.name_for(node)
        reason = node.attrs.get("problem")
        if op is not None and reason is None:
            try:
                return self._create_known(node, op, name, inputs)
            except (UnimplementedError, DTypeError) as error:
                reason = error
            except InvalidArgumentError as error:
                if self.strict:
                    raise
                reason = error
        # From here on some dtypes are guesses, which must not get the import refused.
        self.strict = False
        types = self._guess_dtypes(node)
        opaque = OpaqueOp(node.op, types, node.stored, reason)
        return self.graph.create_node(opaque, (tuple(inputs),), {}, name, [Spec(dtype, None) for dtype in types])

    def _create_known(self, node: Node, op: Op, name: str, inputs: list[SymbolicTensor]) -> Operation:
        attrs = self.library.attrs(node, op)
        if node.op in CALLS:
            inputs = self._link(node, inputs, attrs)
        elif "gradient" in attrs:
            is_custom = "_gradient_op_type" in node.stored
            attrs["gradient"] = _LoadedGradient(self.library, node, [x.spec for x in inputs]) if is_custom else None
        try:
            args = _group(node, op, inputs)
            for output in op.signature.outputs:
                if isinstance(count := attrs.get(output.length), int):
                    limits.check(count, "OUTPUTS", f"node {node.name!r} has {{}} outputs")
            try:
                return self.graph.create_node(op, args, attrs, name)
            except (ValueError, TypeError):
                types = op.output_dtypes(args, attrs)
                if self.strict:
                    raise
            # The shapes conflict. The op says so itself if it ever runs.
            return self.graph.create_node(op, args, attrs, name, [Spec(dtype, None) for dtype in types])
        except (ResourceExhaustedError, UnimplementedError):
            raise
        except Exception as error:  # The attrs come from a file, so a shape rule may trip over anything.
            kind = DTypeError if isinstance(error, DTypeError) else InvalidArgumentError
            raise kind(f"node {node.name!r} ({node.op}): {error}") from None

    def _link(self, node: Node, inputs: list[SymbolicTensor], attrs: dict[str, Any]) -> list[SymbolicTensor]:
        """Puts functions in a call's attrs. Returns its inputs, with the resources that those name."""
        library, bodies = self.library, self.library.callees(node)
        extents = [library.extent(body) for body in bodies]
        handles = list({uid: handle for extent in extents for uid, handle in extent.handles.items()}.values())
        specs = [tensor.spec.without_value() for tensor in inputs[int(node.op.endswith(("If", "Case"))) :]]
        if not bodies or (len(bodies) != len(CALLS[node.op]) and "branches" not in attrs):
            raise InvalidArgumentError(f"node {node.name!r} ({node.op}) does not name the functions that it runs")
        if "body" in attrs:
            if extents[1].depth > _SETTLED_DEPTH:
                specs = [spec if spec.dtype is dtypes.resource else Spec(spec.dtype, None) for spec in specs]
            specs, attrs["body"] = self._settle(bodies[1], specs, handles)
            attrs["cond"] = build_function(library, bodies[0], specs, handles)
            if len(attrs["cond"].outputs) != 1:
                raise InvalidArgumentError(f"the condition of the loop {node.name!r} must have one result")
        else:
            functions = tuple(build_function(library, body, specs, handles) for body in bodies)
            if any(function.output_dtypes != functions[0].output_dtypes for function in functions):
                raise DTypeError(f"the branches of {node.name!r} differ in their results")
            attrs |= {"branches": functions} if "branches" in attrs else zip(CALLS[node.op], functions, strict=True)
            attrs["Tout"] = functions[0].output_dtypes
        return [*inputs, *(self.handles[handle.uid] for handle in handles)]

    def _settle(self, body: Body, specs: list[Spec], handles: list[Tensor]) -> tuple[list[Spec], Function]:
        """Finds shapes that hold in every iteration, and builds the loop's body for them."""
        for attempt in range(4):
            function = build_function(self.library, body, specs, handles, loops=True)
            if [spec.dtype for spec in specs] != list(function.output_dtypes[: len(body.outputs)]):
                raise DTypeError(f"{body.name} does not return the dtypes that it takes")
            wider = [spec.generalize(output.spec) for spec, output in zip(specs, function.outputs, strict=False)]
            if list(map(_key, wider)) == list(map(_key, specs)):
                break
            specs = wider if attempt < 2 else [Spec(spec.dtype, None) for spec in specs]
        return specs, function

    def _guess_dtypes(self, node: Node) -> tuple[DType, ...]:
        """The dtypes of an opaque node's outputs: those that its users declare, or else that its attrs suggest."""
        if self._uses is None:
            self._uses = {}
            for name, index in self._wanted:
                self._uses.setdefault(name, {}).setdefault(index, [])
            for user in self._nodes:
                for position, (name, index) in enumerate(user.inputs):
                    self._uses.setdefault(name, {}).setdefault(index, []).append((user, position))
        uses = self._uses.get(node.name, {})
        listed = _first_dtypes(node, "output_types", "component_types", "Tout", "dtypes", "dtype", "out_type", "T")
        count = max(len(listed) if node.op not in CALLS or listed else 1, max(uses, default=0) + 1)
        limits.check(count, "OUTPUTS", f"node {node.name!r} has {{}} outputs")
        suggested = [*listed, *[listed[-1] if listed else dtypes.float32] * count][:count]
        return tuple(
            next(filter(None, (_declared_dtype(*use) for use in uses.get(index, ()))), dtype)
            for index, dtype in enumerate(suggested)
        )


def _group(node: Node, op: Op, inputs: Sequence[Any]) -> tuple[Any, ...]:
    lists = [parameter for parameter in op.signature.inputs if parameter.is_list]
    if not lists and len(inputs) == len(op.signature.inputs):
        return tuple(inputs)
    names = [parameter.variable if parameter.is_mixed else parameter.length for parameter in lists]
    return op.signature.group(inputs, {name: node.get(name, ()) for name in names} if len(names) > 1 else {})


def _first_dtypes(node: Node, *attrs: str) -> list[DType]:
    for name in attrs:
        with suppress(OpError):
            if found := [item for item in flatten([node.get(name)]) if isinstance(item, DType)]:
                return found
    return []


def _declared_dtype(user: Node, position: int) -> DType | None:
    """The dtype that a node says one of its inputs has."""
    if user.op not in OPS or user.op in CALLS:
        return None
    with suppress(OpError, TypeError):
        groups = _group(user, OPS[user.op], range(len(user.inputs)))
        for parameter, group in zip(OPS[user.op].signature.inputs, groups, strict=True):
            if position in (members := flatten([group])):
                declared = [parameter.dtype] if parameter.dtype else _first_dtypes(user, parameter.variable)
                return declared[members.index(position) % len(declared)] if declared else None
    return None
