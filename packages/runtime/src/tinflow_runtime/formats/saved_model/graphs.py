"""Loads a TF1 SavedModel: one graph, in which signatures name tensors and collections name the ops that set it up."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tinflow_env import gfile
from tinflow_env.errors import NotFoundError
from tinflow_runtime import protos
from tinflow_runtime.core import OPS, Function, Tensor, TensorShape, Variable
from tinflow_runtime.formats import tensors
from tinflow_runtime.formats.checkpoints.bundle import share_readers
from tinflow_runtime.formats.files import blaming
from tinflow_runtime.formats.library import Library
from tinflow_runtime.formats.nodes import Node, Ref, by_name, parse_ref, read_node
from tinflow_runtime.formats.saved_model.loaded import Asset, LazyFunction, LoadedFunction, LoadedObject, Signatures
from tinflow_runtime.formats.saved_model.source import Source, text_tensor
from tinflow_runtime.formats.saved_model.structures import SparseComponents, pack_components
from tinflow_runtime.formats.v1 import modernize
from tinflow_runtime.formats.v1.saver import build_default_saver
from tinflow_runtime.functions import TensorSpec, nest

_INIT_SIGNATURE = "__saved_model_init_op"
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_RESULT = TensorSpec(None)


class FlatGraph:
    """The nodes of a GraphDef, read from the file at `path`, out of which functions are cut."""

    def __init__(self, graph_def: Any, library: Library, path: str) -> None:
        self.library, self.path = library, path
        self.nodes = by_name(map(read_node, graph_def.node))
        #: The functions that should have set the graph up, and have ops that we lack.
        self.blocked: list[Function] = []

    def input_spec(self, ref: Ref, name: str | None, recorded: Any = None) -> TensorSpec:
        """What a fed tensor takes. A placeholder knows its own shape, which a signature can have wrong."""
        node = self.nodes[ref[0]]
        if node.op.startswith("Placeholder"):
            node = modernize([node.but(inputs=(), controls=())], self.library.producer)[0]
            shape = node.get("shape")
            return TensorSpec(shape if isinstance(shape, TensorShape) else None, node.get("dtype"), name)
        if recorded is not None and recorded.dtype:
            shape = tensors.read_shape(recorded.tensor_shape)
            return TensorSpec(shape if shape.rank else None, tensors.read_dtype(recorded.dtype), name)
        probe = self.function("probe", [], [], {}, [ref], _RESULT)
        return TensorSpec(None, probe.function.output_dtypes[0], name)

    def prune(self, feeds: Any, fetches: Any) -> LoadedFunction:
        """Returns the function from some tensors of the graph to others. Both are names, or nests of names."""
        for name in nest.flatten((feeds, fetches)):
            if parse_ref(name)[0] not in self.nodes:
                raise ValueError(f"{self.path} has no tensor named {name!r}")
        refs = [parse_ref(name) for name in nest.flatten(feeds)]
        with blaming(self.path):
            specs = [self.input_spec(ref, ref[0]) for ref in refs]
        outputs = nest.map_structure(lambda name: _RESULT if ":" in name else None, fetches)
        names = nest.flatten(fetches)
        effects = [name for name in names if ":" not in name]
        return self.function("pruned", refs, specs, {}, [parse_ref(n) for n in names if ":" in n], outputs, effects)

    def function(
        self,
        name: str,
        feeds: Sequence[Ref],
        positional: Sequence[TensorSpec],
        keywords: dict[str, TensorSpec],
        fetches: Sequence[Ref],
        outputs: Any,
        effects: Sequence[str] = (),
    ) -> LoadedFunction:
        """The function that takes the `feeds` as the given arguments, and nests the `fetches` like `outputs`."""
        with blaming(self.path):
            body = self.library.cut(name, self.nodes, feeds, fetches, effects)
        signature = tuple(positional), keywords
        return LoadedFunction(self.library, self.path, body, [], signature, outputs, (), self.blocked)


class GraphLoader:
    """Makes the root object, with `signatures`, `variables` and `prune`."""

    def __init__(self, source: Source) -> None:
        self.source, self.library, self.graph = source, source.library, source.graph
        self.flat = FlatGraph(self.graph.graph_def, self.library, source.path)
        self.nodes = self.flat.nodes
        self.assets: list[Asset] = []

    def load(self) -> LoadedObject:
        """Restores the variables and runs the init op."""
        self._place_assets()
        self._restore()
        for name in [init] if (init := self._init_op()) else self._list_default_initializers():
            self._run("init", {}, parse_ref(name)[0])
        root, signatures = LoadedObject(), Signatures()
        for key in sorted(self.graph.signature_def):
            if not key.startswith("__saved_model_"):
                signatures.lazy[key] = LazyFunction(partial(self._signature, key))
        variables = self._variables()
        self.library.variables += variables
        trainable = [variable for variable in variables if variable.trainable]
        vars(root).update(signatures=signatures, variables=variables, trainable_variables=trainable)
        vars(root).update(prune=self.flat.prune, _graph=self.flat, _assets=self.assets)
        return root

    def _collection(self, name: str) -> Any:
        return self.graph.collection_def.get(name) or protos.CollectionDef()

    def _place_assets(self) -> None:
        packed = self._collection("saved_model_assets").any_list.value
        for asset in self.graph.asset_file_def or [protos.AssetFileDef.FromString(item.value) for item in packed]:
            name = parse_ref(asset.tensor_info.name)[0]
            self.assets.append(Asset(self.source.asset(asset.filename)))
            self.nodes[name] = Node(name, "Const", handle=self.assets[-1].asset_path)

    def _restore(self) -> None:
        saver, default_saver = self.graph.saver_def, []
        if saver.restore_op_name:
            prefix_ref, restore_name = parse_ref(saver.filename_tensor_name), parse_ref(saver.restore_op_name)[0]
        elif definitions := self._read_variable_definitions("variables"):  # A TensorFlow Hub module has no saver.
            default_saver = build_default_saver(definitions, self.nodes)
            prefix_ref, restore_name = default_saver[0].output, default_saver[-1].name
        else:
            return
        if gfile.exists(index_path := f"{self.source.checkpoint}.index"):
            self.nodes |= {node.name: node for node in default_saver}
            with share_readers():
                self._run("restore", {prefix_ref: text_tensor(self.source.checkpoint)}, restore_name)
            for node in default_saver:
                del self.nodes[node.name]
        elif any(node.op in _VARIABLES for node in self.nodes.values()):
            raise NotFoundError(f"the model has variables, but {index_path} does not exist")

    def _list_default_initializers(self) -> list[str]:
        """What TensorFlow runs for a model that names no init op."""
        names = [definition.initializer_name for definition in self._read_variable_definitions("local_variables")]
        return [*filter(None, names), *self._collection("table_initializer").node_list.value]

    def _read_variable_definitions(self, collection: str) -> list[Any]:
        return list(map(protos.VariableDef.FromString, self._collection(collection).bytes_list.value))

    def _init_op(self) -> str | None:
        if _INIT_SIGNATURE in self.graph.signature_def:
            return self.graph.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name
        listed = (self._collection(key).node_list.value for key in ("saved_model_main_op", "legacy_init_op"))
        return next((names[0] for names in listed if names), None)

    def _run(self, name: str, feeds: dict[Ref, Tensor], effect: str) -> None:
        outcome = self.source.run_once(self.library.cut(name, self.nodes, [*feeds], [], [effect]), [*feeds.values()])
        if isinstance(outcome, Function):
            self.flat.blocked.append(outcome)

    def _variables(self) -> list[Variable]:
        def listed(key: str) -> list[str]:
            return [parse_ref(definition.variable_name)[0] for definition in self._read_variable_definitions(key)]

        trainable = set(listed("trainable_variables"))
        variables = []
        for name in dict.fromkeys([*listed("variables"), *self.nodes]):
            node = self.nodes.get(name)
            if node is not None and node.op in _VARIABLES:
                handle = self.library.handle(modernize([node.but(controls=())], self.library.producer)[0], "")
                if handle is not None and (cell := handle.array[()]).array is not None and cell.owner is None:  # type: ignore[attr-defined]
                    variables.append(Variable.from_handle(handle, name, name in trainable))
        return variables

    def _signature(self, key: str) -> LoadedFunction:
        signature = self.graph.signature_def[key]
        with blaming(self.source.path):
            inputs = {
                keyword: (ref, info if info.name else None)
                for name, info in signature.inputs.items()
                for keyword, ref in _name_components(name, info).items()
            }
            feeds = [inputs[keyword][0] for keyword in sorted(inputs)]
            keywords = {name: self.flat.input_spec(ref, name, info) for name, (ref, info) in sorted(inputs.items())}
            fetches, effects, outputs = [], [], dict.fromkeys(sorted(signature.outputs))
            for name in outputs:
                info = signature.outputs[name]
                if self._is_effect(info.name):
                    effects.append(info.name)
                else:
                    fetches += (refs := _components(info))
                    outputs[name] = pack_components([_RESULT] * len(refs), is_sparse=_is_sparse(info))
            return self.flat.function(key, feeds, [], keywords, fetches, outputs, effects)

    def _is_effect(self, name: str) -> bool:
        """Whether an output of a signature names an op that has no tensor, such as a training step."""
        node = self.nodes.get(name)
        return node is not None and node.op in OPS and not OPS[node.op].signature.outputs


def _is_sparse(info: Any) -> bool:
    spec = info.composite_tensor.type_spec
    return info.HasField("coo_sparse") or spec.type_spec_class == spec.SPARSE_TENSOR_SPEC


def _name_components(name: str, info: Any) -> dict[str, Ref]:
    """Returns the tensors of the input `name` by their keywords. Each component is an argument of its own."""
    refs = _components(info)
    if _is_sparse(info):
        return {f"{name}_{field}": ref for field, ref in zip(SparseComponents._fields, refs, strict=True)}
    if info.HasField("composite_tensor"):
        return {f"{name}_component_{index}": ref for index, ref in enumerate(refs)}
    return {name: refs[0]}


def _components(info: Any) -> list[Ref]:
    """The tensors that a TensorInfo names."""
    match info.WhichOneof("encoding"):
        case "coo_sparse":
            sparse = info.coo_sparse
            names = sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name
            return [parse_ref(name) for name in names]
        case "composite_tensor":
            return [ref for part in info.composite_tensor.components for ref in _components(part)]
    return [parse_ref(info.name)]
