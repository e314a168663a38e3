"""Any model file as a set of functions from named inputs to named outputs. The command line is built on this."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tinflow_env import gfile
from tinflow_env.errors import InvalidArgumentError, NotFoundError
from tinflow_runtime.core import OPS, Tensor, dtypes
from tinflow_runtime.core.cell import Cell
from tinflow_runtime.formats.files import blaming, read_model
from tinflow_runtime.formats.importer import check_version
from tinflow_runtime.formats.library import Library
from tinflow_runtime.formats.nodes import parse_ref, upstream
from tinflow_runtime.formats.opaque import unsupported_ops, walk
from tinflow_runtime.formats.resources import Resources
from tinflow_runtime.formats.saved_model import loading
from tinflow_runtime.formats.saved_model.graphs import FlatGraph
from tinflow_runtime.formats.saved_model.loaded import LoadedFunction
from tinflow_runtime.functions import TensorSpec, nest

DEFAULT_SIGNATURE = "serving_default"
# What ends a path through a graph without being a result of the model.
_BOOKKEEPING = (
    "Apply",
    "Assign",
    "Assert",
    "Const",
    "NoOp",
    "Placeholder",
    "Resource",
    "Restore",
    "Save",
    "Switch",
    "Var",
)


class Endpoint(NamedTuple):
    """One way to run a model: a function, with names for its flat inputs and outputs."""

    function: LoadedFunction
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    def __call__(self, feeds: Mapping[str, Tensor]) -> dict[str, Tensor]:
        results = nest.flatten(self.function(*(feeds[name] for name in self.inputs)))
        return dict(zip(self.outputs, results, strict=True))

    def unsupported_ops(self) -> list[str]:
        """The ops that it may need and tinflow lacks."""
        return unsupported_ops(self.function.function, *self.function.prerequisites)

    def weights(self) -> dict[int, int]:
        """The number of elements in each variable, and each floating-point constant that is no scalar, by identity."""
        arrays = [node.attrs["value"] for node in walk(self.function.function) if node.type == "Const" and node.attrs]
        held = [tensor.spec.value for tensor in self.function.captures if tensor.spec.value is not None]
        cells = [array[()] for array in held if not array.ndim and isinstance(array[()], Cell)]
        arrays = [array for array in (*arrays, *held) if array.ndim and dtypes.as_dtype(array.dtype).is_floating]
        return {
            id(array): math.prod(array.shape)
            for array in (*arrays, *(cell.array for cell in cells if cell.array is not None))
        }


class Model:
    """A SavedModel, or a GraphDef in binary or as text. `path` is its folder or its file."""

    def __init__(self, path: str, tags: Iterable[str] | None = None, allow_files: bool = False) -> None:
        self.path = path
        loading.retry_if_replaced(path, lambda: self._load(path, None if tags is None else list(tags), allow_files))

    def _load(self, path: str, tags: list[str] | None, allow_files: bool) -> None:
        message, file = loading.read_saved_model(path) if gfile.isdir(path) else (read_model(path), path)
        self.signatures: Mapping[str, LoadedFunction] = {}
        #: The graph whose tensors can be fed and fetched by name. A TF2 model has none.
        self.graph: FlatGraph | None = None
        self.tags: list[str] = []
        if hasattr(message, "meta_graphs"):
            # One graph is often saved for training and one for serving.
            if tags is None and any(list(graph.meta_info_def.tags) == ["serve"] for graph in message.meta_graphs):
                tags = ["serve"]
            self.tags = sorted(loading.choose_graph(message, file, tags).meta_info_def.tags)
            root = loading.load_message(message, file, tags, allow_files)
            self.signatures, self.graph = root.signatures, vars(root).get("_graph")
            self.kind = "TF2 SavedModel" if self.graph is None else "TF1 SavedModel"
        else:
            check_version(message)
            folder = None if allow_files else ""
            with blaming(file):
                self.graph = FlatGraph(message, Library.of(message, folder, Resources()), file)
            self.kind = "GraphDef"

    def endpoint(
        self, signature: str | None = None, feeds: Sequence[str] = (), fetches: Sequence[str] = ()
    ) -> Endpoint:
        """The named signature, or the obvious one. Where the names are not a signature's, the part of the graph
        between those tensors; the graph's own inputs and outputs stand in for any that are not given.
        """
        if signature is None and self.signatures:
            keys = [DEFAULT_SIGNATURE] if DEFAULT_SIGNATURE in self.signatures else list(self.signatures)
            found = self._signature(keys[0])
            by_tensor = self.graph is not None and fetches and not set(fetches) <= set(found.outputs)
            if not by_tensor or not all(parse_ref(name)[0] in self.graph.nodes for name in fetches):  # type: ignore[union-attr]
                if len(keys) > 1:
                    raise InvalidArgumentError(f"{self.path} has several signatures; choose one of {', '.join(keys)}")
                return found
        elif signature is not None:
            if signature not in self.signatures:
                raise NotFoundError(f"{self.path} has no signature {signature!r}; it has {sorted(self.signatures)}")
            return self._signature(signature)
        if self.graph is None:
            raise NotFoundError(f"{self.path} has no signatures. Export it again with signatures=...")
        return self._between(self.graph, feeds, fetches or _results(self.graph, feeds))

    def _signature(self, key: str) -> Endpoint:
        function = self.signatures[key]
        inputs = {spec.name or f"input_{position}": spec for position, spec in enumerate(function.input_specs)}
        results, layout = nest.split(function.structured_outputs)
        names = ["/".join(map(str, path)) or "output_0" for path in layout.paths()]
        if None in results:
            raise InvalidArgumentError(f"the signature {key!r} of {self.path} returns something that is not a tensor")
        return Endpoint(
            function, inputs, {n: TensorSpec(x.shape, x.dtype) for n, x in zip(names, results, strict=True)}
        )

    def _between(self, graph: FlatGraph, feeds: Sequence[str], fetches: Sequence[str]) -> Endpoint:
        for name in (*feeds, *fetches):
            if parse_ref(name)[0] not in graph.nodes:
                placeholders = [key for key, node in graph.nodes.items() if node.op == "Placeholder"]
                raise NotFoundError(
                    f"{self.path} has no tensor named {name!r}. Its inputs are {placeholders}, "
                    f"and its outputs {_results(graph, ())}"
                )
        fetches = list(dict.fromkeys(fetches))
        fed, wanted = set(map(parse_ref, feeds)), list(map(parse_ref, fetches))
        needed = upstream(graph.nodes, [ref[0] for ref in wanted if ref not in fed], fed)
        names = [
            *feeds,
            *(
                key
                for key, node in graph.nodes.items()
                if key in needed and node.op in ("Placeholder", "PlaceholderV2")
            ),
        ]
        function = graph.prune(names, [f"{name}:{index}" for name, index in wanted])
        outputs = {name: TensorSpec(x.shape, x.dtype) for name, x in zip(fetches, function.outputs, strict=True)}
        return Endpoint(function, dict(zip(names, function.input_specs, strict=True)), outputs)


def _results(graph: FlatGraph, feeds: Sequence[str]) -> list[str]:
    """The nodes that nothing uses, less those that only keep books, preferring those that depend on an input."""
    nodes = graph.nodes
    used = {name for node in nodes.values() for name in node.sources}

    def is_result(node: Any) -> bool:
        source = nodes[node.inputs[0][0]] if node.op == "Identity" and node.inputs else node
        source = node if source.op == "Placeholder" else source
        silent = node.op in OPS and not OPS[node.op].signature.outputs
        return not (silent or source.op.startswith(_BOOKKEEPING) or node.op.endswith("Summary"))

    ends = [name for name, node in nodes.items() if name not in used and is_result(node)]
    ends = [name for name in ends if nodes[name].op != "Exit"] or ends
    sources = [parse_ref(name)[0] for name in feeds] or [key for key, n in nodes.items() if n.op == "Placeholder"]
    users: dict[str, list[str]] = {}
    for node in nodes.values():
        for name in node.sources:
            users.setdefault(name, []).append(node.name)
    reached = set(sources)
    while sources:
        sources += (fresh := set(users.get(sources.pop(), ())) - reached)
        reached |= fresh
    ends = [name for name in ends if name in reached] or ends
    if not ends:
        raise InvalidArgumentError(f"{graph.path} has no obvious outputs; name the tensors to fetch")
    return ends
