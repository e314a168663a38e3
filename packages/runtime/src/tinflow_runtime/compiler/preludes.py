"""Finds what a plan derives from weights alone, and shares that among a function's plans for different shapes."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tinflow_runtime.compiler._plans import Prelude, Runnable
from tinflow_runtime.compiler.ir import FREE, GIVEN, SMALL, Node, Region, reachable


def derived(roots: Sequence[Node], stable: Region) -> list[Node]:
    """The computed nodes of the stable region that other regions use."""

    def is_derived(node: Node) -> bool:
        return node.region is stable and node.kind not in FREE and node.kind not in GIVEN

    return [node for node in reachable(roots, is_derived) if is_derived(node)]


def _digests(nodes: Sequence[Node], position: Callable[[Any], int]) -> dict[Node, bytes]:
    """Equal digests mean equal elements, for as long as a prelude keeps the large constants behind them alive."""
    # A shared prelude also computes results that this plan does not use, so all weights must keep their sizes.
    weights = [(x.kind, x.dtype, x.size, position(x.attr)) for x in nodes[0].region.arguments] if nodes else []
    start = hashlib.sha256(repr(weights).encode()).digest()
    digests: dict[Node, bytes] = {}
    for node in reachable(nodes):
        attr: Any = position(node.attr) if node.kind in ("input", "variable") else node.attr
        parts = [start, *(digests[source] for source in node.inputs)]
        if node.kind == "constant" and node.size <= SMALL:
            attr, parts = None, [start, attr.tobytes()]
        elif node.kind == "constant":
            attr = attr.ctypes.data, attr.shape, attr.strides
        digests[node] = hashlib.sha256(
            b"".join([repr((node.kind, node.dtype, node.size, attr)).encode(), *parts])
        ).digest()
    return digests


class Preludes:
    """The preludes of plans that take the same arguments, each of which lasts as long as some plan uses it."""

    def __init__(self) -> None:
        self._by_digest: weakref.WeakValueDictionary[bytes, Prelude] = weakref.WeakValueDictionary()

    def provide(
        self, nodes: Sequence[Node], position: Callable[[Any], int], plan: Callable[[list[Node]], Runnable]
    ) -> tuple[tuple[Prelude, ...], dict[Node, int]]:
        """Returns preludes that compute the nodes, and where each node is among all their results.

        `plan` is called for the nodes that no prelude has yet.
        """
        digests = _digests(nodes, position)
        owners = {node: self._by_digest.get(digests[node]) for node in nodes}
        used = dict.fromkeys(filter(None, owners.values()))
        if missing := [node for node, owner in owners.items() if owner is None]:
            new = Prelude(plan(missing), tuple(digests[node] for node in missing))
            self._by_digest.update(dict.fromkeys(new.digests, new))
            used[new] = None
        numbers = {digest: number for number, digest in enumerate(x for prelude in used for x in prelude.digests)}
        return tuple(used), {node: numbers[digests[node]] for node in nodes}
