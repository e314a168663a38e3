"""Matches the objects that a checkpoint records with live ones, now or when those come to exist."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tinflow_env.errors import InvalidArgumentError, NotFoundError
from tinflow_runtime import protos
from tinflow_runtime.core import Tensor, dtypes, wrap
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.core.tracking import Trackable, TrackableContainer, as_trackable
from tinflow_runtime.core.tracking.base import trackables_by_source
from tinflow_runtime.formats.checkpoints.bundle import CheckpointReader
from tinflow_runtime.formats.checkpoints.resource import TABLE_SUFFIXES
from tinflow_runtime.formats.checkpoints.tracking import GRAPH_KEY, get_tensor_name
from tinflow_runtime.formats.files import blaming

_restore_uids = count()
#: A node's index and the id of an object that it was matched with.
_Match = tuple[int, int]


def read_object_graph(reader: CheckpointReader) -> Any:
    """The objects that a checkpoint records."""
    if not reader.has_tensor(GRAPH_KEY):
        raise NotFoundError(
            f"{reader.prefix} is a TF1 checkpoint, which names variables and records no objects. "
            "Read its tensors with tf.train.load_checkpoint."
        )
    data = reader.get_tensor(GRAPH_KEY)
    with blaming(reader.prefix):
        nodes = protos.TrackableObjectGraph.FromString(data).nodes
        node_ids = [child.node_id for node in nodes for child in node.children]
        for slot in (slot for node in nodes for slot in node.slot_variables):
            node_ids += slot.original_variable_node_id, slot.slot_variable_node_id
        if not nodes or not all(0 <= node_id < len(nodes) for node_id in node_ids):
            raise InvalidArgumentError("its graph of objects refers to one that is not there")
    return nodes


class CheckpointPosition:
    """One node of a checkpoint's object graph, in the course of one restore."""

    def __init__(self, restoration: Restoration, node_id: int) -> None:
        self.restoration, self.node_id, self.node = restoration, node_id, restoration.nodes[node_id]
        self.prefix, self.restore_uid = restoration.reader.prefix, restoration.uid

    def __str__(self) -> str:
        return f"{', '.join(map(repr, self.list_keys())) or f'node {self.node_id}'} of {self.prefix}"

    def get_children(self) -> dict[str, CheckpointPosition]:
        """Returns the node's children by name."""
        return {child.local_name: self.restoration.get_position(child.node_id) for child in self.node.children}

    def has_values(self) -> bool:
        """Returns whether the checkpoint may hold tensors for this node or its descendants."""
        return self.node.has_checkpoint_values.value or not self.node.HasField("has_checkpoint_values")

    def list_keys(self) -> list[str]:
        """Returns the keys of the node's own tensors."""
        keys, reader = [], self.restoration.reader
        for attribute in self.node.attributes:
            key = attribute.checkpoint_key
            if attribute.name == "OBJECT_CONFIG_JSON":  # Keras 2 wrote its configuration, which is never read.
                continue
            # TensorFlow records a table's two tensors as one attribute in some cases.
            is_table = not reader.has_tensor(key) and reader.has_tensor(key + TABLE_SUFFIXES[0])
            keys += [key + suffix for suffix in TABLE_SUFFIXES] if is_table else [key]
        return keys

    def get_source(self) -> tuple[str, int] | None:
        """Returns the key and checksum of the node's first tensor, which identify it in any restore of the file."""
        keys = self.list_keys()
        return self.restoration.get_source(keys[0]) if keys else None

    def read_tensors(self) -> dict[str, Tensor]:
        """Returns the node's own tensors by name."""
        arrays = {get_tensor_name(key): self.restoration.reader.read(key) for key in self.list_keys()}
        return {name: wrap(array, dtypes.as_dtype(array.dtype)) for name, array in arrays.items()}

    def restore(self, trackable: Any, parent: Trackable | None = None, name: str = "") -> None:
        """Restores `trackable` and its descendants. Unless all of their values can be read and fit, nothing changes."""
        self.restoration.restore_subgraph(_Edge(parent, None, name, self, trackable))

    def supersedes(self, other: CheckpointPosition) -> bool:
        """Returns whether `other` has nothing left to restore after this position, so that it can be released."""
        return self.restore_uid >= other.restore_uid and self.restoration.has_keys_of(other.restoration)

    def would_overwrite(self, item: Any) -> bool:
        """Returns whether `restore(item)` would replace a value that has changed since its creation."""
        matches = _Traversal(self.restoration, _Edge(None, None, "", self, item)).bindings.values()
        return any(each._is_modified() and each._self_update_uid < self.restore_uid for each in matches)


class _Edge(NamedTuple):
    """A live child, with the node that has the same name in the checkpoint."""

    parent: Trackable | None
    parent_match: _Match | None
    name: str
    position: CheckpointPosition
    child: Any


class _Traversal:
    """Pairs nodes with live objects by following the same names in both graphs, breadth first. It restores nothing."""

    def __init__(self, restoration: Restoration, start: _Edge) -> None:
        self.matches: dict[_Match, Trackable] = {}
        #: The object that gets each node's tensors.
        self.bindings: dict[int, Trackable] = {}
        #: The children that only the checkpoint has.
        self.missing_edges: list[_Edge] = []
        self.container_edges: dict[_Match, list[_Edge]] = defaultdict(list)
        queue, found_names = deque([start]), set()
        while queue:
            edge = queue.popleft()
            position, item = edge.position, as_trackable(edge.child)
            match = position.node_id, id(item)
            if isinstance(item, TrackableContainer):
                self.container_edges[match].append(edge._replace(child=item))
            # A value is restored once, so a variable that later replaces a restored one keeps its own.
            is_restored = position.node_id in self.bindings or position.node_id in restoration.consumed_ids
            if is_restored or match in self.matches or match in restoration.matches or not isinstance(item, Trackable):
                continue
            self.matches[match] = item
            if position.node.attributes and item._has_tensors():
                self.bindings[position.node_id] = item
            children = item._trackable_children() if position.node.children else {}
            for name, child_position in position.get_children().items():
                child = item._lookup_dependency(name, children)
                (self.missing_edges if child is None else queue).append(_Edge(item, match, name, child_position, child))
                if child is not None:
                    found_names.add((position.node_id, name))
            queue.extend(edge._replace(child=alias) for alias in item._list_aliases())
        # A child that an alias has is not missing.
        self.missing_edges = [
            edge
            for edge in self.missing_edges
            if edge.parent_match and (edge.parent_match[0], edge.name) not in found_names
        ]


class Restoration:
    """The state of one `Checkpoint.read`, which lasts as long as any object waits for a child. It keeps none alive."""

    def __init__(self, reader: CheckpointReader) -> None:
        self.reader, self.nodes, self.uid = reader, read_object_graph(reader), next(_restore_uids)
        self.matches: WeakValueDictionary[_Match, Trackable] = WeakValueDictionary()
        self.matched_ids: set[int] = set()
        #: The nodes whose values have been used.
        self.consumed_ids: set[int] = set()
        self._bindings: WeakValueDictionary[int, Trackable] = WeakValueDictionary()
        self._bound_objects: WeakValueDictionary[int, Trackable] = WeakValueDictionary()
        self._incomplete_matches: set[_Match] = set()
        self._key_comparisons = {self.uid: True}
        self._listeners: dict[int, list[Callable[[Any], None]]] = defaultdict(list)

    def get_position(self, node_id: int) -> CheckpointPosition:
        """Returns the position of a node."""
        return CheckpointPosition(self, node_id)

    def get_bound_object(self, node_id: int) -> Trackable | None:
        """Returns the object that gets a node's tensors, if there is one yet."""
        return self._bindings.get(node_id)

    def is_bound(self, item: Any) -> bool:
        """Returns whether `item` gets the tensors of some node."""
        return id(item) in self._bound_objects

    def get_source(self, key: str) -> tuple[str, int] | None:
        """Returns `key` with the checksum of its tensor, or None if the checkpoint has no such tensor."""
        return (key, self.reader.get_checksum(key)) if self.reader.has_tensor(key) else None

    def has_path_to(self, item: Trackable) -> bool:
        """Returns whether `item` gets a node's tensors, or got them in another restore of the same checkpoint."""
        source = item._self_restore_source
        return self.is_bound(item) or (source is not None and source == self.get_source(source[0]))

    def mark_bound(self, *items: Any) -> None:
        """Records that the trackables among `items` count as restored."""
        self._bound_objects.update({id(item): item for item in items if isinstance(item, Trackable)})

    def add_listener(self, node_id: int, listener: Callable[[Any], None]) -> None:
        """Has `listener` called with the object that a node's tensors are later restored into."""
        self._listeners[node_id].append(listener)

    def has_keys_of(self, other: Restoration) -> bool:
        """Returns whether this checkpoint has every key that `other` has."""
        if other.uid not in self._key_comparisons:
            self._key_comparisons[other.uid] = all(map(self.reader.has_tensor, other.reader.names()))
        return self._key_comparisons[other.uid]

    def find_descendants(self, node_ids: Iterable[int], excluded_name: str) -> set[int]:
        """Returns the nodes that can be reached from `node_ids` without a child named `excluded_name`."""
        descendants, pending = set(), list(node_ids)
        while pending:
            if (node_id := pending.pop()) not in descendants:
                descendants.add(node_id)
                pending += [
                    child.node_id for child in self.nodes[node_id].children if child.local_name != excluded_name
                ]
        return descendants

    def restore_subgraph(self, start: _Edge) -> None:
        """Restores the objects from `start` on, and defers the children that they do not have yet."""
        traversal = _Traversal(self, start)
        self.matched_ids.update(node_id for node_id, _ in traversal.matches)
        self._bindings.update(traversal.bindings)
        self.mark_bound(*traversal.bindings.values())
        with tracing(None):
            try:
                changes = self._prepare_changes(traversal.matches)
            except BaseException:
                for node_id in traversal.bindings:
                    self._bound_objects.pop(id(self._bindings.pop(node_id)), None)
                raise
            for item, apply_change in changes:
                apply_change()
                item._self_update_uid = self.uid
            self.matches.update(traversal.matches)
            self.consumed_ids.update(traversal.bindings)
            for node_id, item in traversal.bindings.items():
                if item._self_update_uid == self.uid:
                    item._self_restore_source = self.get_position(node_id).get_source()
                    trackables_by_source[item._self_restore_source] = item
                for listener in self._listeners.pop(node_id, ()):
                    listener(item)
        self._defer_children(traversal)

    def _prepare_changes(self, matches: dict[_Match, Trackable]) -> Iterable[tuple[Trackable, Callable[[], Any]]]:
        changes = {}
        for (node_id, object_id), item in matches.items():
            is_outdated = item._self_update_uid < self.uid and object_id not in changes
            if is_outdated and (change := item._prepare_restore(self.get_position(node_id))):
                changes[object_id] = item, change
        return changes.values()

    def _defer_children(self, traversal: _Traversal) -> None:
        edges = [
            edge
            for edge in traversal.missing_edges
            if edge.position.has_values() and edge.position.node_id not in self.consumed_ids
        ]
        # An incomplete container may be replaced by a fuller one, so its parent also waits for that child.
        for match in self._incomplete_matches.intersection(traversal.container_edges):
            edges += traversal.container_edges.pop(match)
        while edges:
            edge = edges.pop()
            if edge.parent is not None:
                edge.parent._defer_dependency(edge.name, edge.position)
            if edge.parent_match is not None:
                self._incomplete_matches.add(edge.parent_match)
                edges += traversal.container_edges.pop(edge.parent_match, ())
