"""Decides which nodes get a buffer, and gathers the work into as few passes over memory as it can.

A node that is used in one place is computed there, in registers. Nearly any other is stored, by an expression of
its own. That store then joins the last step that it depends on if both walk their elements alike, which is how
several results share one loop and how a matrix product gets its epilogue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tinflow_runtime.compiler.ir import FREE, GIVEN, NATIVE, Block, Node, Region, reachable
from tinflow_runtime.compiler.layout import Layout, contiguous, nest, strided
from tinflow_runtime.compiler.passes import MOST_OPS, Expression, Host, Move, Nested, Pass, Read, Step, Store

_READ_BUFFERS = frozenset({"matmul", "host", "loop", "branch", "result", "state"})
_ALWAYS_STORED = GIVEN | _READ_BUFFERS | {"copy", "assemble", "weave", "update", "parameter"}
_NOT_COMPUTED = GIVEN | {"parameter", "state"}
# What packing is made of, with Winograd's transform of a filter and its test of the filter's weights.
_PACKING = FREE | {"copy", "weave", "reduce", "Abs", "AddV2", "GreaterEqual", "LogicalAnd", "Mul", "SelectV2", "Sub"}
_SIBLING_WINDOW = 4


class _Misfit(Exception):
    """A view cannot be expressed in the loops of the pass that reads it."""


class Fusion:
    """Schedules one block, and those nested in it. Nodes for which `given` holds are computed elsewhere."""

    def __init__(self, block: Block, given: Callable[[Node], bool], updates: Iterable[Node] = ()) -> None:
        roots = [*block.results, *block.region.effects]
        nodes = reachable(roots, given)
        self._updates = set(updates)
        self._stored = _choose_stored(nodes, roots, given)
        self._results: dict[Node, dict[int, Node]] = defaultdict(dict)
        self._members: dict[Region, list[Node]] = defaultdict(list)
        early = _early_packing(nodes)
        for node in sorted(nodes, key=lambda node: node not in early):
            if node.kind == "result" and not given(node):
                self._results[node.inputs[0]][node.attr] = node
            elif node in self._stored and not given(node) and node.kind not in _NOT_COMPUTED:
                self._members[node.region].append(node)
        self.steps = self._schedule(block.region)

    def _schedule(self, region: Region) -> list[Step]:
        schedule = _Schedule(self._stored)
        for node in self._members[region]:
            results = self._results[node]
            if node.kind == "host":
                schedule.append(Host(node, results), results.values())
            elif node.kind == "loop":
                self._loop(schedule, node, results)
            elif node.kind == "branch":
                arms = [
                    self._schedule(arm.region) + [Move(arm.results[index], result) for index, result in results.items()]
                    for arm in node.blocks
                ]
                schedule.append(Nested(node, arms), results.values())
            else:
                schedule.compute(node, is_update=node in self._updates)
        return schedule.steps

    def _loop(self, schedule: _Schedule, node: Node, results: dict[int, Node]) -> None:
        parameters, body = node.attr
        schedule.steps += map(Move, node.inputs, parameters)
        steps = self._schedule(body.region) + [Move(*pair) for pair in zip(body.results, parameters, strict=True)]
        schedule.append(Nested(node, [steps]), ())
        for index, result in results.items():
            schedule.append(Move(parameters[index], result), [result])


def _early_packing(nodes: Sequence[Node]) -> set[Node]:
    """The packing of small weights. That is done first, so as not to come between passes that could be chained."""
    weights: set[Node] = set()
    panels: list[Node] = []
    for node in nodes:
        if node.kind in GIVEN or (node.kind in _PACKING and weights.issuperset(node.inputs)):
            weights.add(node)
        elif node.kind == "matmul" and weights.issuperset(right := node.inputs[1:]):
            panels += right if 4 * sum(buffer.size for buffer in right) <= node.inputs[0].size else ()
    return set(reachable(panels))


def _choose_stored(nodes: Sequence[Node], roots: Iterable[Node], given: Callable[[Node], bool]) -> set[Node]:
    """Walks from the results back, noting for each node the distinct places in which it would be computed."""
    stored = set(roots)
    # A place is the nearest stored node, view or reduction above, with the region and whether a reduction is open.
    places: dict[Node, set[tuple[Any, Region, bool]]] = defaultdict(set)
    depth: dict[Node, int] = defaultdict(int)
    # A buffer can be updated in place only if what is picked from it has been picked by then.
    updated = {node.inputs[0] for node in nodes if node.kind == "update"}
    stored.update(node for node in nodes if node.kind == "gather" and node.inputs[0] in updated)
    for node in reversed(nodes):
        uses = places.pop(node, set())
        if given(node):
            stored.add(node)
            continue
        if node.kind not in FREE and (
            node.kind in _ALWAYS_STORED
            or (len(uses) != 1 and not (len(uses) == 2 and _centres(node)))
            or depth[node] > MOST_OPS // 4
            or any(region is not node.region or (reducing and node.kind == "reduce") for _, region, reducing in uses)
        ):
            stored.add(node)
        if node in stored:
            # Two weaves had better each compute all of their pieces than store what they share.
            uses, depth[node] = {("weave" if node.kind == "weave" else node, node.region, False)}, 0
        for block in node.blocks:
            stored.update(block.results, block.region.effects)
        if node.kind in ("view", "reduce"):
            uses = {((node, place), region, reducing or node.kind == "reduce") for place, region, reducing in uses}
        for position, source in enumerate(node.inputs):
            if node.kind in _READ_BUFFERS or (position == 0 and node.kind == "gather") or _repeats(node):
                if source.kind not in FREE:
                    stored.add(source)
                places[source].add((None, node.region, False))
            # Each piece of an assembly or update is stored by a loop of its own.
            apart = position if node.kind in ("assemble", "update") else None
            places[source] |= {
                ((place, apart) if apart else place, region, reducing) for place, region, reducing in uses
            }
            depth[source] = max(depth[source], depth[node] + 1)
    return stored


def _centres(node: Node) -> bool:
    """Whether a node subtracts a mean or the like, which costs less to do twice than to store.

    What it is subtracted from is then used in two places, and so is stored.
    """
    return node.kind == "Sub" and _repeats(node.inputs[1])


def _repeats(node: Node) -> bool:
    """Whether a view reads some elements more than once."""
    return node.kind == "view" and (node.size > node.inputs[0].size or any(not stride for _, stride in node.attr.modes))


class _Schedule:
    """The steps of one region, as they are being chosen."""

    def __init__(self, stored: set[Node]) -> None:
        self.steps: list[Step] = []
        self._stored = stored
        self._spilled: set[Node] = set()
        self._ready: dict[Node, int] = {}
        self._last_read: dict[Node, int] = {}
        #: The position of the last step that can stop the plan.
        self._last_safepoint = -1

    def append(self, step: Step, written: Iterable[Node]) -> None:
        if isinstance(step, Host | Nested) or (isinstance(step, Pass) and step.checks):
            self._last_safepoint = len(self.steps)
        self._ready.update(dict.fromkeys(written, len(self.steps)))
        self._note_reads(step, len(self.steps))
        self.steps.append(step)

    def _note_reads(self, step: Step, position: int) -> None:
        """Only for a guess at whether an update can be in place: the memory plan has the last word."""
        if isinstance(step, Pass):
            # A product reads its operands until its last tile is done, which is after its epilogue has begun.
            reads = [(read.buffer, position) for read in step.reads]
            for buffer, until in reads + [(x, position + 1) for x in (step.product.inputs if step.product else ())]:
                self._last_read[buffer] = max(until, self._last_read.get(buffer, -1))

    def compute(self, node: Node, is_update: bool = False) -> None:
        """Schedules the stores that fill a node's buffer."""
        whole = contiguous(node.size)
        if not node.size:
            return
        if node.kind == "matmul":
            step = Pass(node.size, node, product=node)
            step.add(Store(node, whole, Expression("product", node.dtype)))
            self.append(step, [node])
        elif node.dtype not in NATIVE:
            self.append(Move(node.inputs[0], node), [node])  # A copy is all that such a node can be.
        elif node.kind == "assemble":
            for piece, layout in zip(node.inputs, node.attr, strict=True):
                self._place(self._pass(node, [(piece, layout)]))
        elif node.kind == "weave":
            self.append(self._pass(node, list(zip(node.inputs, node.attr, strict=True))), [node])
        elif node.kind == "update":
            base, values, shifts = node.inputs
            if base in self._stored:
                self.append(Move(base, node), [node])
            else:
                self.append(self._pass(node, [(base, whole)]), [node])
            if values.size:
                step = self._pass(node, [(values, node.attr[0])], shifts, adds=node.attr[1])
                self.append(step, [node])
        else:
            self._place(self._pass(node, [(node, whole)]), is_update)

    def _pass(
        self, buffer: Node, pieces: Sequence[tuple[Node, Layout]], shifts: Node | None = None, adds: bool = False
    ) -> Pass:
        while True:
            step = Pass(pieces[0][0].size, buffer)
            step.cuts.update(pieces[0][1].cuts)
            inliner = _Inliner(
                step, lambda node: node is not buffer and (node in self._stored or node in self._spilled)
            )
            try:
                values = [inliner.visit(source, contiguous(step.size)) for source, _ in pieces]
                shift = inliner.visit(shifts, contiguous(step.size)) if shifts else None
            except _Misfit as misfit:
                self.compute(misfit.args[0])
                self._spilled.add(misfit.args[0])
            else:
                for value, (_, layout) in zip(values, pieces, strict=True):
                    step.add(Store(buffer, layout, value, shift, adds))
                return step

    def _place(self, step: Pass, is_update: bool = False) -> None:
        buffer = step.stores[0].buffer
        producer = max([self._ready.get(read.buffer, -1) for read in step.reads], default=-1)
        recent = range(max(producer, len(self.steps) - _SIBLING_WINDOW, 0), len(self.steps))
        # A variable's new value comes late, after every read of the old one, so that it can be written in place.
        old = {read.buffer for read in step.reads if read.buffer.kind == "variable"} if is_update else set()
        is_spent = all(self._last_read.get(variable, -1) <= producer for variable in old)
        candidates = [producer, *reversed(recent)] if is_spent else [*reversed(recent)]
        first_position = self._find_first_position(step.checks[0]) if step.checks else 0
        for position in candidates:
            host = self.steps[position] if position >= first_position else None
            if not isinstance(host, Pass) or (host.product and (position != producer or not is_spent)):
                continue
            related = (
                position == producer
                or any(read.plain and read.layout.size == read.buffer.size > 1 for read in host.reads & step.reads)
                or any(store.buffer is buffer for store in host.stores)
            )
            if related and host.absorb(step):
                self._ready[buffer] = max(position, self._ready.get(buffer, -1))
                self._note_reads(step, position)
                if step.checks:
                    self._last_safepoint = position
                return
        self.append(step, [buffer])

    def _find_first_position(self, check: Node) -> int:
        """Returns the first position for a check: its state is complete there, and earlier safepoints have passed."""
        previous = self.steps[self._last_safepoint] if self._last_safepoint >= 0 else None
        if isinstance(previous, Pass) and previous.checks[0].state is check.state:
            return self._last_safepoint
        return 1 + max([self._last_safepoint, *(self._ready.get(value, -1) for value in check.assignments.values())])


class _Inliner:
    """Turns a node, and all behind it that has no buffer, into an expression over the positions of a pass."""

    def __init__(self, step: Pass, has_buffer: Callable[[Node], bool]) -> None:
        self._step, self._has_buffer = step, has_buffer
        self._seen: dict[tuple[Node, Layout], Expression] = {}
        self._run, self._run_cuts = 1, set[int]()

    def visit(self, node: Node, layout: Layout) -> Expression:
        if (node, layout) not in self._seen:
            self._seen[node, layout] = self._expression(node, layout)
        return self._seen[node, layout]

    def _expression(self, node: Node, layout: Layout) -> Expression:
        if self._has_buffer(node):
            self._step.reads.add(Read(node, layout, plain=self._run == 1))
            return Expression("load", node.dtype, (), (node, layout))
        if node.kind == "literal":
            return Expression("literal", node.dtype, (), node.attr)
        if node.kind == "iota":
            return Expression("iota", node.dtype, (), (None, layout))
        if node.kind == "copy":
            return self.visit(node.inputs[0], layout)
        if node.kind == "view":
            return self.visit(node.inputs[0], self._through(node, layout))
        self._step.ops += 1
        if node.kind == "gather":
            source, place = node.inputs[0], self._through(node, layout)
            self._step.reads.add(Read(source, place, plain=False, gathers=True))
            return Expression("load", node.dtype, (self.visit(node.inputs[1], layout),), (source, place))
        if node.kind == "reduce":
            return self._reduction(node, layout)
        if node.kind == "Check":
            self._step.checks.append(node)
        args = tuple([self.visit(source, layout) for source in node.inputs])
        return Expression(node.kind, node.dtype, args, node if node.kind == "Check" else None)

    def _reduction(self, node: Node, layout: Layout) -> Expression:
        self._step.reduces = True
        outside = self._seen
        run = self._run = node.inputs[0].size // node.size
        self._seen, self._run_cuts = {}, set()
        runs = strided([*((extent, stride * run) for extent, stride in layout.modes), (run, 1)], layout.offset * run)
        term = self.visit(node.inputs[0], runs)
        self._seen, self._run = outside, 1
        return Expression("reduce", node.dtype, (term,), (node.attr, run, self._run_cuts))

    def _through(self, node: Node, layout: Layout) -> Layout:
        composed = layout.compose(node.attr)
        if composed is None:
            raise _Misfit(node)
        for cut in composed.cuts:
            if not (
                nest(self._step.cuts, [cut // self._run])
                if cut % self._run == 0
                else self._run % cut == 0 and nest(self._run_cuts, [cut])
            ):
                raise _Misfit(node)
        return composed
