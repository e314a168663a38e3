"""The graph of Python objects that a checkpoint or a SavedModel records: which hold which, under what names."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tinflow_runtime import protos
from tinflow_runtime.core import Array, Variable, convert
from tinflow_runtime.core.tracking import ManagedList, Trackable, TrackableContainer, as_trackable

#: The name of the tensor in which a checkpoint keeps its TrackableObjectGraph.
GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_ATTRIBUTES = "/.ATTRIBUTES/"


def _escape_name(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


def get_tensor_name(checkpoint_key: str) -> str:
    """Returns the name that an object gave to the tensor that is stored under `checkpoint_key`."""
    escaped_name = checkpoint_key.rpartition(_ATTRIBUTES)[2]
    return ".".join(part.replace(".S", "/") for part in escaped_name.split(".."))


def has_tensors(item: Any) -> bool:
    """Returns whether a checkpoint holds tensors for this object itself."""
    return isinstance(item, Trackable) and item._has_tensors()


def get_checkpoint_children(item: Any) -> dict[Any, Any]:
    """Returns the children that a checkpoint records."""
    return item._trackable_children()


class ObjectGraph:
    """The objects under `root` for which `is_saved` holds, and the containers on the way to them, breadth first.

    `get_children` is called for trackables only.
    """

    def __init__(
        self,
        root: Any,
        is_saved: Callable[[Any], bool] = lambda item: isinstance(item, Trackable),
        get_children: Callable[[Any], dict[Any, Any]] = get_checkpoint_children,
    ) -> None:
        self.objects: list[Any] = []
        self.paths: list[str] = []
        self.children: list[dict[str, int]] = []
        #: The indices of the objects that can be reached only through a `ManagedList`.
        self.managed_indices: set[int] = set()
        self._is_saved, self._get_children = is_saved, get_children
        self._aliases = root._list_aliases()
        self._indices = {id(alias): 0 for alias in self._aliases}
        self._unvisited: deque[int] = deque()
        self.add(root, "")

    def adopt(self, item: Any, name: str) -> int:
        """Returns an object's index, after making it a child of the root if nothing holds it."""
        if id(item) not in self._indices:
            while name in self.children[0]:  # A model that was loaded has those that were adopted before.
                name += "_"
            self.children[0][name] = self.add(item, self.path_of(0, name))
        return self._indices[id(item)]

    def add(self, item: Any, path: str) -> int:
        """Adds an object and all under it, and returns its index."""
        index = self._enter(item, path)
        managed_lists: deque[int] = deque()
        while self._unvisited:
            parent = self._unvisited.popleft()
            if isinstance(getattr(self.objects[parent], "_self_container", None), ManagedList):
                managed_lists.append(parent)
            else:
                self._add_children(parent)
        first_managed_index = len(self.objects)
        while queue := managed_lists or self._unvisited:
            self._add_children(queue.popleft())
        self.managed_indices.update(range(first_managed_index, len(self.objects)))
        return index

    def path_of(self, parent: int, name: Any) -> str:
        """The path of an object's child."""
        if not isinstance(name, str):
            raise ValueError(f"The dict at {self.paths[parent]!r} cannot be saved: its key {name!r} is not a string")
        return f"{self.paths[parent]}/{_escape_name(name)}" if parent else _escape_name(name)

    def _add_children(self, parent: int) -> None:
        if isinstance(item := self.objects[parent], Trackable):
            for name, child in self._get_children(item).items():
                if self._leads_to_saved(child := as_trackable(child), {}):
                    self.children[parent][name] = self._enter(child, self.path_of(parent, name))

    def _enter(self, item: Any, path: str) -> int:
        if id(item) not in self._indices:
            self._indices[id(item)] = len(self.objects)
            self._unvisited.append(len(self.objects))
            self.objects.append(item)
            self.paths.append(path)
            self.children.append({})
        return self._indices[id(item)]

    def _leads_to_saved(self, item: Any, visited: dict[int, Any]) -> bool:
        if not isinstance(item, TrackableContainer):
            return self._is_saved(item)
        if id(item) in visited:
            return False
        visited[id(item)] = item
        return any(self._leads_to_saved(as_trackable(child), visited) for child in self._get_children(item).values())

    def get_key(self, index: int, tensor_name: str) -> str:
        """Returns the key under which a tensor of the object at `index` is stored."""
        return f"{self.paths[index]}{_ATTRIBUTES}{_escape_name(tensor_name)}"

    def write_children(self, index: int, message: Any) -> None:
        """Fills the `children` of an object's message."""
        for name, child in self.children[index].items():
            message.children.add(node_id=child, local_name=name)

    def tensors(self) -> dict[str, Array]:
        """What a checkpoint of these objects holds: their tensors, and the record of the graph."""
        serialized = {
            index: item._serialize_to_tensors() for index, item in enumerate(self.objects) if has_tensors(item)
        }
        arrays = {
            self.get_key(index, name): convert(tensor).array
            for index, tensors in serialized.items()
            for name, tensor in tensors.items()
        }
        return {**arrays, GRAPH_KEY: np.array(self.record(serialized), object)}

    def record(self, tensor_names: Mapping[int, Iterable[str]]) -> bytes:
        """The graph as a TrackableObjectGraph. `tensor_names` has the names of each object's tensors, by index."""
        graph = protos.TrackableObjectGraph()
        parents: list[list[int]] = [[] for _ in self.objects]
        for index, children in enumerate(self.children):
            self.write_children(index, graph.nodes.add())
            for child in children.values():
                parents[child].append(index)
        for index, names in tensor_names.items():
            item = self.objects[index]
            full_name = item.name.removesuffix(":0") if isinstance(item, Variable) else ""
            for name in names:
                graph.nodes[index].attributes.add(
                    name=name, full_name=full_name, checkpoint_key=self.get_key(index, name)
                )
        pending = list(tensor_names)
        while pending:
            if not (flag := graph.nodes[index := pending.pop()].has_checkpoint_values).value:
                flag.value = True
                pending += parents[index]
        for node in graph.nodes:
            node.has_checkpoint_values.SetInParent()
        return graph.SerializeToString()
