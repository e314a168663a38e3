"""`tf.nest`: nested lists, tuples, mappings and records, taken apart and put together again.

A mapping is visited in the order of its sorted keys, and None is a leaf. A class joins in by defining
`__tf_flatten__` and `__tf_unflatten__`. A composite tensor, which is a leaf unless `expand_composites` is set, defines
`_decompose() -> (static, components)` and the class method `_compose(static, components)`.
"""

from __future__ import annotations

import copy
import reprlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence
from functools import lru_cache
from typing import Any

_TEXT = (str, bytes, bytearray, memoryview)


@lru_cache(256)
def _family(kind: Any) -> str | None:
    if hasattr(kind, "_decompose"):
        return "composite"
    if hasattr(kind, "__tf_flatten__"):
        return "custom"
    if issubclass(kind, Mapping):
        return "mapping"
    if hasattr(kind, "__attrs_attrs__"):
        return "attrs"
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return "namedtuple"
    return "sequence" if issubclass(kind, Sequence | MappingView) and not issubclass(kind, _TEXT) else None


def is_nested(seq: Any, expand_composites: bool = False) -> bool:
    """Whether `seq` is a structure rather than a leaf."""
    family = _family(seq.__class__)
    return family is not None and (expand_composites or family != "composite")


def sorted_keys(mapping: Any) -> tuple[Any, ...]:
    """The keys in the order in which their values are visited."""
    try:
        return tuple(sorted(mapping))
    except TypeError:
        raise TypeError(f"A nest's dicts must have sortable keys, but one has {reprlib.repr(list(mapping))}") from None


def open_node(node: Any) -> tuple[Any, Sequence[Any]]:
    """Returns what besides its type it takes to rebuild one level of a structure, and the children."""
    match _family(node.__class__):
        case "composite":
            return node._decompose()
        case "custom":
            return node.__tf_flatten__()
        case "mapping":
            keys = sorted_keys(node)
            return keys, [node[key] for key in keys]
        case "attrs":
            return None, [getattr(node, field.name) for field in node.__attrs_attrs__]
    return None, tuple(node)


class Layout:
    """A structure without its leaves. `kind` is None for a leaf."""

    __slots__ = ("_factory", "_order", "children", "family", "kind", "size", "static")

    def __init__(self, node: Any, static: Any = None, children: Sequence[Layout] | None = None) -> None:
        self.kind: Any = None if children is None else node.__class__
        self.family = None if children is None else _family(node.__class__)
        self.static, self.children = static, tuple(children or ())
        self.size: int = 1 if children is None else sum([child.size for child in children])
        self._order = tuple(node) if self.family == "mapping" else ()
        self._factory = node.default_factory if isinstance(node, defaultdict) else None

    def pack(self, leaves: Iterable[Any]) -> Any:
        """Builds the structure around `leaves`."""
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        return self.close([child._build(leaves) for child in self.children])

    def close(self, items: list[Any]) -> Any:
        """Builds the outermost level alone, around `items`."""
        kind = self.kind
        match self.family:
            case "mapping":
                values = dict(zip(self.static, items, strict=True))
                ordered = {key: values[key] for key in self._order}
                return kind(self._factory, ordered) if issubclass(kind, defaultdict) else kind(ordered)
            case "namedtuple" | "attrs":
                return kind(*items)
            case "composite":
                return kind._compose(self.static, items)
            case "custom":
                return kind.__tf_unflatten__(self.static, tuple(items))
        return items if issubclass(kind, range | MappingView) else kind(items)

    def paths(self) -> list[tuple[Any, ...]]:
        """For each leaf, the keys, field names and positions that lead to it."""
        if self.kind is None:
            return [()]
        steps = self.static if self.family == "mapping" else getattr(self.kind, "_fields", range(len(self.children)))
        return [(step, *path) for step, child in zip(steps, self.children, strict=True) for path in child.paths()]

    def require_same(self, other: Layout, check_types: bool = True) -> None:
        """Raises ValueError if `other` is nested differently, or TypeError if it differs only in its containers."""
        if problem := self._difference(other, check_types):
            kind, reason = problem
            raise kind(f"The two structures don't have the same nested structure: {self} and {other} {reason}")

    def _difference(self, other: Layout, check_types: bool) -> tuple[type[Exception], str] | None:
        if (self.kind is None) != (other.kind is None):
            return ValueError, f"differ in that {self if other.kind is None else other} stands against a leaf"
        if check_types and not self._has_type_of(other):
            return TypeError, f"differ in type: {self.kind.__name__} against {other.kind.__name__}"
        if self.family == other.family == "mapping" and self.static != other.static:
            return ValueError, f"differ in their keys: {list(self.static)} against {list(other.static)}"
        if len(self.children) != len(other.children):
            return ValueError, f"differ in length: {len(self.children)} against {len(other.children)}"
        pairs = zip(self.children, other.children, strict=True)
        return next(filter(None, (a._difference(b, check_types) for a, b in pairs)), None)

    def _has_type_of(self, other: Layout) -> bool:
        if self.kind is other.kind or self.family == other.family == "mapping":
            return True
        if self.family == other.family == "namedtuple":
            return (self.kind.__name__, self.kind._fields) == (other.kind.__name__, other.kind._fields)
        return issubclass(self.kind, list) and issubclass(other.kind, list)

    def __repr__(self) -> str:
        if self.kind is None:
            return "."
        labels = [f"{key!r}: " for key in self.static] if self.family == "mapping" else [""] * len(self.children)
        inner = ", ".join(f"{label}{child}" for label, child in zip(labels, self.children, strict=True))
        return {list: "[{}]", tuple: "({})", dict: "{{{}}}"}.get(self.kind, self.kind.__name__ + "({})").format(inner)


LEAF = Layout(None)


def split(structure: Any, expand_composites: bool = False) -> tuple[list[Any], Layout]:
    """Returns the leaves of a structure, and its layout."""
    leaves: list[Any] = []
    return leaves, _split(structure, expand_composites, leaves)


def _split(node: Any, expand_composites: bool, leaves: list[Any]) -> Layout:
    if not is_nested(node, expand_composites):
        leaves.append(node)
        return LEAF
    static, children = open_node(node)
    return Layout(node, static, [_split(child, expand_composites, leaves) for child in children])


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """Returns the leaves of a structure, in order. A leaf gives a list of itself."""
    leaves: list[Any] = []
    _collect_leaves((structure,), expand_composites, leaves)
    return leaves


def _collect_leaves(nodes: Iterable[Any], expand_composites: bool, leaves: list[Any]) -> None:
    for node in nodes:
        if is_nested(node, expand_composites):
            _collect_leaves(open_node(node)[1], expand_composites, leaves)
        else:
            leaves.append(node)


def flatten_up_to(layout: Layout, structure: Any) -> list[Any]:
    """Returns the parts of `structure` that stand where `layout` has its leaves; they may be nested themselves."""
    if layout.kind is None:
        return [structure]
    static, children = open_node(structure) if is_nested(structure, True) else (None, None)
    if (
        children is None
        or len(children) != len(layout.children)
        or (layout.family == "mapping" and static != layout.static)
    ):
        raise ValueError(f"Expected a structure like {layout}, but found {reprlib.repr(structure)}")
    return [
        part for inner, child in zip(layout.children, children, strict=True) for part in flatten_up_to(inner, child)
    ]


def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    """Returns a structure like `structure` whose leaves are `flat_sequence`."""
    if not is_nested(flat_sequence):
        raise TypeError(f"flat_sequence must be a sequence, but is {reprlib.repr(flat_sequence)}")
    layout = split(structure, expand_composites)[1]
    if layout.size != len(flat_sequence):
        raise ValueError(f"Could not pack sequence: {layout} has {layout.size} leaves, not {len(flat_sequence)}")
    return layout.pack(flat_sequence)


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False) -> None:
    """Raises ValueError unless the two are nested alike, and TypeError if `check_types` finds other containers."""
    split(nest1, expand_composites)[1].require_same(split(nest2, expand_composites)[1], check_types)


def map_structure(
    func: Callable[..., Any], *structure: Any, check_types: bool = True, expand_composites: bool = False
) -> Any:
    """Applies `func` to the corresponding leaves of each structure, and returns the results nested like the first."""
    if not callable(func):
        raise TypeError(f"func must be callable, but is {func!r}")
    if not structure:
        raise ValueError("map_structure needs at least one structure")
    columns, layouts = zip(*[split(item, expand_composites) for item in structure], strict=True)
    for other in layouts[1:]:
        layouts[0].require_same(other, check_types)
    return layouts[0].pack([func(*row) for row in zip(*columns, strict=True)])


def joined(layouts: Sequence[Layout]) -> Layout:
    """The first of several matching layouts, with each composite tensor describing its counterparts in all of them.

    A composite whose static part can differ between the ways through a branch or a loop defines `_join(statics)`.
    """
    first = layouts[0]
    if first.kind is None:
        return first
    result = copy.copy(first)
    result.children = tuple(joined(column) for column in zip(*[layout.children for layout in layouts], strict=True))
    if hasattr(first.kind, "_join"):
        result.static = first.kind._join([layout.static for layout in layouts])
    return result
