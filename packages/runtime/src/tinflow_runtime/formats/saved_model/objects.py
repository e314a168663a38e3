"""Loads a TF2 SavedModel: a graph of Python objects, whose functions are bound to its variables and tables."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from tinflow_env.errors import InvalidArgumentError, UnimplementedError
from tinflow_runtime.core import Function, Spec, Tensor, Variable, dtypes, wrap
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.core.collector import uncollected
from tinflow_runtime.formats import limits, tensors
from tinflow_runtime.formats.builder import SavedGradient
from tinflow_runtime.formats.checkpoints.bundle import CheckpointReader
from tinflow_runtime.formats.checkpoints.restoring import Restoration
from tinflow_runtime.formats.checkpoints.tracking import has_tensors
from tinflow_runtime.formats.files import blaming
from tinflow_runtime.formats.nodes import Node, parse_ref
from tinflow_runtime.formats.saved_model.loaded import (
    Asset,
    CallableObject,
    LazyFunction,
    LoadedFunction,
    LoadedObject,
    LoadedResource,
    LoadedTuple,
    RestoredFunction,
    Signature,
    Signatures,
    UnsupportedObject,
    read_parameters,
)
from tinflow_runtime.formats.saved_model.source import Source
from tinflow_runtime.formats.saved_model.structures import read_structure
from tinflow_runtime.functions import TensorSpec, nest

_LIFE_CYCLE = ("_create_resource", "_initialize", "_destroy_resource")
_CONTAINERS = {
    "trackable_list_wrapper": list,
    "trackable_tuple_wrapper": LoadedTuple,
    "trackable_dict_wrapper": dict,
    "signature_map": Signatures,
}


class ObjectLoader:
    """Makes an object for each saved one."""

    def __init__(self, source: Source) -> None:
        self.source, self.library = source, source.library
        self.saved = source.graph.object_graph_def.nodes
        self.traces = source.graph.object_graph_def.concrete_functions
        self._constants = {node.name: node for node in source.graph.graph_def.node if node.op == "Const"}
        registered = source.graph.graph_def.library.registered_gradients
        self._gradients = {entry.registered_op_type: entry.gradient_func for entry in registered}
        #: What a function receives for each object that it is bound to.
        self.tensors: dict[int, Tensor] = {}
        #: For a resource, the function that should have made or filled it, and has ops that we lack.
        self.blocked: dict[int, Function] = {}
        #: The objects that could not be made or restored. Only the functions that use them fail.
        self.unsupported: dict[int, UnsupportedObject] = {}
        self._padding = 0

    def load(self) -> Any:
        """Makes the objects, restores their values, fills the tables, and returns the root."""
        if self._gradients:
            self.library.annotate = self._with_gradients
        objects: list[Any] = [None] * len(self.saved)
        for number, saved in enumerate(self.saved):
            with self._defer_unsupported(number):
                objects[number] = self._make(number, saved)
        self.library.variables += [item for item in objects if isinstance(item, Variable)]
        resources = [number for number, saved in enumerate(self.saved) if saved.HasField("resource")]
        # A resource that no function uses can be a mere peg for an initializer, and impossible to make.
        bound = {number for trace in self.traces.values() for number in trace.bound_inputs}
        for number in bound.intersection(resources):
            with self._defer_unsupported(number):
                (self.tensors[number],) = self._run(number, "_create_resource") or [wrap(None, dtypes.resource)]
                objects[number].resource_handle = self.tensors[number]
        if any(saved.HasField("variable") or saved.saveable_objects for saved in self.saved):
            self._restore(objects)
        for number in resources:
            with self._defer_unsupported(number):
                self._run(number, "_initialize")
        objects = [self.unsupported.get(number, item) for number, item in enumerate(objects)]
        for item, saved in zip(objects, self.saved, strict=True):
            for child in saved.children:
                if not (saved.HasField("resource") and child.local_name in _LIFE_CYCLE):
                    self._attach(item, child.local_name, objects[child.node_id])
        root = objects[0] if isinstance(objects[0], LoadedObject) else LoadedObject()
        if not isinstance(vars(root).get("signatures"), Signatures):
            root.signatures = Signatures()
        return root

    @contextmanager
    def _defer_unsupported(self, number: int) -> Iterator[None]:
        """Postpones an UnimplementedError in the block until the object at index `number` is used."""
        try:
            yield
        except UnimplementedError as error:
            saved = self.saved[number]
            description = f"{saved.WhichOneof('kind')} {saved.variable.name or number!r}"
            reason = f"the {description} of {self.source.path} cannot be loaded: {error.message}"
            self.unsupported.setdefault(number, UnsupportedObject(reason))

    def _get_captures(self, trace: Any) -> list[Tensor]:
        for number in self.unsupported.keys() & trace.bound_inputs:
            self.unsupported[number].raise_error()
        return [self.tensors[number] for number in trace.bound_inputs]

    def _make(self, number: int, saved: Any) -> Any:
        match saved.WhichOneof("kind"):
            case "variable":
                variable = saved.variable
                spec = Spec(tensors.read_dtype(variable.dtype), tensors.read_shape(variable.shape).as_dims())
                self.tensors[number] = wrap(Cell(spec, variable.name), dtypes.resource)
                return Variable.from_handle(self.tensors[number], variable.name or "Variable", variable.trainable)
            case "constant":
                value = self.library.reader.read(self._constants[saved.constant.operation].attr["value"].tensor)
                self.tensors[number] = wrap(value, dtypes.as_dtype(value.dtype))
                return self.tensors[number]
            case "asset":
                filename = self.source.graph.asset_file_def[saved.asset.asset_file_def_index].filename
                self.tensors[number] = self.source.asset(filename)
                return Asset(self.tensors[number])
            case "resource":
                return LoadedResource()
            case "function":
                names, spec = saved.function.concrete_functions, saved.function.function_spec
                traces = [
                    (cache(partial(self._signature, name)), LazyFunction(partial(self._function, name, spec)))
                    for name in names
                ]
                return RestoredFunction(names[0] if names else "a function", self.source.path, spec, traces)
            case "bare_concrete_function":
                bare = saved.bare_concrete_function
                return LazyFunction(
                    partial(self._function, bare.concrete_function_name, bare.function_spec, bare.argument_keywords)
                )
        if saved.user_object.identifier in _CONTAINERS:
            return _CONTAINERS[saved.user_object.identifier]()
        return CallableObject() if any(child.local_name == "__call__" for child in saved.children) else LoadedObject()

    def _attach(self, parent: Any, name: str, child: Any) -> None:
        if isinstance(parent, list):
            # What was not saved of a list, such as its numbers, leaves gaps.
            gap = max(0, int(name) + 1 - len(parent)) if name.isdecimal() else 0
            self._padding += 8 * gap
            limits.check(self._padding, "EXPANSION_BYTES", "the model's lists take {} bytes")
            parent += [None] * gap
            if name.isdecimal():
                parent[int(name)] = child
            elif isinstance(parent, LoadedTuple):
                vars(parent)[name] = child
        elif isinstance(parent, Signatures):
            if isinstance(child, LazyFunction):
                parent.lazy[name] = child
        elif isinstance(parent, dict | LoadedObject):
            (parent if isinstance(parent, dict) else vars(parent))[name] = child

    def _trace(self, name: str) -> Any:
        if name not in self.traces:
            raise InvalidArgumentError(f"the function {name!r} is not described")
        return self.traces[name]

    def _signature(self, name: str, keywords: Any = ()) -> Signature:
        with blaming(self.source.path):
            trace, arguments = self._trace(name), self.library.definition(name).signature.input_arg
            # A function that was cut out of a TF1 graph has no signature but its flat arguments.
            flat = [TensorSpec(None)] * (len(arguments) - len(trace.bound_inputs))
            args, kwargs = read_structure(trace.canonicalized_input_signature, len(flat)) or (flat, {})
            leaves, layout = nest.split((tuple(args), dict(kwargs)))
            positions = [position for position, leaf in enumerate(leaves) if isinstance(leaf, TensorSpec)]
            for index, position in enumerate(positions):
                label = keywords[index] if index < len(keywords) else leaves[position].name
                leaves[position] = TensorSpec(leaves[position].shape, tensors.read_dtype(arguments[index].type), label)
            return layout.pack(leaves)

    @uncollected()
    def _function(self, name: str, function_spec: Any, keywords: Any = ()) -> LoadedFunction:
        with blaming(self.source.path):
            trace, body = self._trace(name), self.library.body(name)
            captures = self._get_captures(trace)
            blocked = [self.blocked[number] for number in trace.bound_inputs if number in self.blocked]
            signature = self._signature(name, keywords)
            outputs = read_structure(trace.output_signature, len(body.outputs))
            names = read_parameters(function_spec).names
        function = LoadedFunction(self.library, self.source.path, body, captures, signature, outputs, names, blocked)
        if trace.canonicalized_input_signature.HasField("tuple_value"):
            function.saved_trace = trace
        return function

    def _run(self, resource: int, method: str) -> tuple[Tensor, ...]:
        """Calls one of a resource's functions, if it has it."""
        for child in self.saved[resource].children:
            if child.local_name == method and resource not in self.blocked:
                saved = self.saved[child.node_id]
                name = saved.bare_concrete_function.concrete_function_name or saved.function.concrete_functions[0]
                captures = self._get_captures(self._trace(name))
                outcome = self.source.run_once(self.library.body(name), captures)
                if not isinstance(outcome, Function):
                    return outcome
                self.blocked[resource] = outcome
        return ()

    def _restore(self, objects: list[Any]) -> None:
        restoration = Restoration(CheckpointReader(self.source.checkpoint))
        for number, node_id in self._pairs(restoration.nodes).items():
            with self._defer_unsupported(number):
                item = objects[number]
                if has_tensors(item) and (apply_change := item._prepare_restore(restoration.get_position(node_id))):
                    apply_change()

    def _pairs(self, recorded: Any) -> dict[int, int]:
        """The checkpoint's node for each saved object, which is found by the same names from the root."""
        matches: dict[int, int] = {}
        pending = deque([(0, 0)])
        while pending:
            number, other = pending.popleft()
            if number not in matches:
                matches[number] = other
                names = {child.local_name: child.node_id for child in recorded[other].children}
                children = self.saved[number].children
                pending += [(child.node_id, names[child.local_name]) for child in children if child.local_name in names]
        # An older optimizer's slots hang from no object, and are found by the variable that each belongs to.
        for number, other in list(matches.items()):
            slots = {(s.original_variable_node_id, s.slot_name): s for s in recorded[other].slot_variables}
            for slot in self.saved[number].slot_variables:
                if found := slots.get((matches.get(slot.original_variable_node_id), slot.slot_name)):
                    matches.setdefault(slot.slot_variable_node_id, found.slot_variable_node_id)
        return matches

    def _with_gradients(self, function: str, nodes: dict[str, Node], arguments: list[str]) -> Iterator[Node]:
        """Yields a function's nodes, with each custom gradient tied to its IdentityN."""
        for node in nodes.values():
            name = self._gradients.get(node.get("_gradient_op_type"), "") if node.op == "IdentityN" else ""
            if name not in self.traces:
                yield node
                continue
            # What the gradient needs from the forward pass becomes an input of the node, unless it is one already.
            inputs, captures = list(node.inputs), []
            unused_indices = {ref: index for index, ref in enumerate(inputs)}
            for number in self.traces[name].bound_inputs:
                captured = self.saved[number].captured_tensor
                ref = parse_ref(captured.name)
                if number in self.tensors:
                    yield (bound := node.helper(f"bound{len(inputs)}", "Const", handle=self.tensors[number]))
                    ref = bound.output
                elif captured.concrete_function != function or (ref[0] not in nodes and ref[0] not in arguments):
                    continue
                elif (source := nodes.get(ref[0])) and source.op == "Identity":
                    ref = next((each for each in source.inputs if each in unused_indices), ref)
                captures.append(unused_indices.pop(ref, len(inputs)))
                if captures[-1] == len(inputs):
                    inputs.append(ref)
            results = nest.flatten(read_structure(self.traces[name].output_signature))
            targets = [index for index, leaf in enumerate(results) if leaf is not None]
            yield node.but(inputs=inputs, gradient=SavedGradient(name, len(node.inputs), targets, captures))
