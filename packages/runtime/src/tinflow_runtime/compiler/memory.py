"""Lays the steps out in a line, merges buffers wherever that saves a copy, and packs the rest into one arena."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tinflow_runtime.compiler.ir import Node
from tinflow_runtime.compiler.layout import contiguous
from tinflow_runtime.compiler.passes import Host, Move, Nested, Pass, Step

ALIGNMENT = 64


class Jump:
    """Goes to the step at `target`, unless there is a `condition` and it is true. `loop` is what it tests."""

    def __init__(self, condition: Node | None = None, target: int = 0, loop: Node | None = None) -> None:
        self.condition, self.target, self.loop = condition, target, loop


Instruction: TypeAlias = Pass | Move | Host | Jump


class Use(NamedTuple):
    """An access to a buffer. It is `in_step` if the instruction takes each element once, in the order of its loop."""

    position: int
    writes: bool
    in_step: bool


class Storage:
    """The memory that some nodes share. It has an `owner` if the caller provides it, and else an arena `offset`."""

    def __init__(self, node: Node, owner: Node | None) -> None:
        self.nodes, self.owner, self.nbytes = [node], owner, node.nbytes
        self.uses: list[Use] = []
        self.offset = -1

    def between(self, first: int, last: int) -> Iterator[Use]:
        """Its uses from one position to another, both included."""
        start, stop = (bisect.bisect_left(self.uses, (position,)) for position in (first, last + 1))
        return (self.uses[index] for index in range(start, stop))


class _Scope:
    """A run of instructions that is entered at its start: the whole plan, a loop's body or a branch's arm."""

    def __init__(self, start: int, loop: _Scope | None, depth: int) -> None:
        self.start, self.end, self.depth = start, start, depth
        #: The innermost loop around it, and the same counting itself.
        self.outer_loop = self.loop = loop


def accesses(instruction: Instruction) -> Iterator[tuple[Node, bool, bool]]:
    """Each buffer that an instruction touches, whether it writes it, and whether it does so in step."""
    if isinstance(instruction, Pass):
        whole = contiguous(instruction.size)
        yield from ((node, False, False) for node in (instruction.product.inputs if instruction.product else ()))
        yield from ((read.buffer, False, read.plain and read.layout == whole) for read in instruction.reads)
        yield from ((store.buffer, True, store.layout == whole and not store.shift) for store in instruction.stores)
    elif isinstance(instruction, Move):
        yield from ((instruction.source, False, True), (instruction.destination, True, True))
    elif isinstance(instruction, Host):
        yield from ((node, False, False) for node in instruction.node.inputs)
        yield from ((node, True, False) for node in instruction.results.values())
    elif instruction.condition:
        yield instruction.condition, False, False


def get_safepoint(instruction: Instruction) -> Node | None:
    """Returns the node at which an instruction may stop the plan. The checks of one pass all have the same state."""
    if isinstance(instruction, Pass):
        return instruction.checks[0] if instruction.checks else None
    if isinstance(instruction, Host):
        return instruction.node
    return instruction.loop if isinstance(instruction, Jump) else None


class Memory:
    """The instructions of a plan, and the storage of each buffer. The caller provides that of the `external` ones.

    A safepoint counts as reading the value that each of the `variables` has there, so none is overwritten early.
    """

    def __init__(self, steps: Sequence[Step], external: Iterable[Node], variables: Collection[Node]) -> None:
        self.instructions: list[Instruction] = []
        self._scopes: list[_Scope] = []
        self._lay_out(steps, _Scope(0, None, 0))
        state_reads = self._find_state_reads(variables)
        self._drop_unread_stores({node for nodes in state_reads.values() for node in nodes})
        self.storage = {node: Storage(node, node) for node in external}
        for position, instruction in enumerate(self.instructions):
            reads = ((node, False, False) for node in state_reads.get(position, ()))
            for node, writes, in_step in (*reads, *accesses(instruction)):
                if node not in self.storage:
                    self.storage[node] = Storage(node, None)
                self.storage[node].uses.append(Use(position, writes, in_step))
        for position, instruction in enumerate(self.instructions):
            if isinstance(instruction, Move):
                self._coalesce(instruction, position)

    def _emit(self, instruction: Instruction, scope: _Scope) -> None:
        self.instructions.append(instruction)
        self._scopes.append(scope)

    def _lay_out(self, steps: Sequence[Step], scope: _Scope) -> None:
        for step in steps:
            if not isinstance(step, Nested):
                self._emit(step, scope)
                continue
            top, depth = len(self.instructions), step.node.blocks[0].region.depth
            inner = _Scope(top, scope.loop, depth)
            test = Jump(step.node.inputs[0])
            if step.node.kind == "loop":
                inner.loop, test = inner, Jump(step.node.attr.parameters[0], loop=step.node)
            self._emit(test, inner)
            self._lay_out(step.blocks[0], inner)
            leave = Jump(target=top)
            self._emit(leave, inner)
            test.target = len(self.instructions)
            if step.node.kind == "branch":
                self._lay_out(step.blocks[1], _Scope(test.target, scope.loop, depth))
                leave.target = len(self.instructions)
        scope.end = len(self.instructions)

    def _find_state_reads(self, variables: Collection[Node]) -> dict[int, list[Node]]:
        """Returns the values of `variables` by the position of each safepoint.

        Of consecutive safepoints with one state and scope, the last keeps the values live for all.
        """
        reads, later_key = {}, None
        for position, instruction in reversed(list(enumerate(self.instructions))):
            safepoint = get_safepoint(instruction)
            if safepoint and (key := (safepoint.state, self._scopes[position])) != later_key:
                assignments, later_key = safepoint.assignments, key
                reads[position] = [assignments.get(variable, variable) for variable in variables]
        return reads

    def _drop_unread_stores(self, state_values: set[Node]) -> None:
        """A value that only its own pass uses stays in registers."""
        read = {node for instruction in self.instructions for node, writes, _ in accesses(instruction) if not writes}
        read |= state_values
        for instruction in self.instructions:
            if isinstance(instruction, Pass):
                instruction.drop_stores(read)

    def _lifetime(self, storage: Storage) -> tuple[int, int]:
        """From its first use to its last, or to the end of a loop that it enters, since that comes round again."""
        first, last = storage.uses[0].position, storage.uses[-1].position
        loop = self._scopes[last].loop
        while loop and loop.start > first:
            last, loop = loop.end - 1, loop.outer_loop
        return first, last

    def _coalesce(self, move: Move, position: int) -> None:
        source, destination = self.storage[move.source], self.storage[move.destination]
        if source is destination or source.owner:
            return
        if self._hands_over(move, source, destination, position) or self._writes_ahead(source, destination, position):
            self._merge(source, destination)

    def _merge(self, source: Storage, destination: Storage) -> None:
        """The smaller joins the larger, so that a buffer that is handed on many times is not copied as often."""
        small, large = sorted((source, destination), key=lambda storage: len(storage.uses))
        large.owner = destination.owner
        large.nodes += small.nodes
        for use in small.uses:
            bisect.insort(large.uses, use)
        self.storage.update(dict.fromkeys(small.nodes, large))

    def _hands_over(self, move: Move, source: Storage, destination: Storage, position: int) -> bool:
        """Whether the destination starts here, and the source is not needed again until it is over."""
        loop = self._scopes[position].loop
        if (
            destination.owner
            or destination.uses[0].position != position
            or (loop and move.source.region.depth < loop.depth)
        ):
            return False
        last, end = self._lifetime(destination)[1], loop.end if loop else len(self.instructions)
        return all(use.writes and use.position >= last for use in source.between(position + 1, end - 1))

    def _writes_ahead(self, source: Storage, destination: Storage, position: int) -> bool:
        """Whether the source can be computed straight into the destination, whose old value is by then spent."""
        if any(use.writes for use in source.between(position + 1, len(self.instructions))):
            return False  # It goes on to hold other values, as a loop's variable does.
        first, last = self._lifetime(source)
        overlaps = all(use.in_step for use in source.between(first, first))
        return first >= self._scopes[position].start and all(
            use.position == position or (use.position == first and overlaps and use.in_step and not use.writes)
            for use in destination.between(first, last)
        )

    def allocate(self, together: Iterable[range], start: int) -> int:
        """Packs each storage that has no place yet from `start` on, and returns the arena's size."""
        storages = dict.fromkeys(self.storage.values())
        return self.pack({x: x.nbytes for x in storages if not x.owner and x.offset < 0}, together, start)

    def pack(self, sizes: Mapping[Storage, int], together: Iterable[range], start: int) -> int:
        """Gives storages offsets from `start` on, and returns where they end. Each of `together` runs interleaved."""
        spans = {position: span for span in together for position in span} if sizes else {}
        starting, ending = defaultdict(list), defaultdict(list)
        for storage, nbytes in sizes.items():
            first, last = self._lifetime(storage)
            starting[spans[first][0] if first in spans else first].append((storage, _padded(nbytes)))
            ending[spans[last][-1] if last in spans else last].append((storage, _padded(nbytes)))
        live, size = [(0, start)], start
        vacated: dict[int, list[int]] = defaultdict(list)
        for position in sorted({*starting, *ending}):
            for storage, room in starting[position]:
                storage.offset = _free_offset(live, room, vacated[room])
                bisect.insort(live, (storage.offset, storage.offset + room))
                size = max(size, storage.offset + room)
            for storage, room in ending[position]:
                vacated[room].append(storage.offset)
                live.remove((storage.offset, storage.offset + room))
        return size


def _free_offset(live: list[tuple[int, int]], room: int, vacated: list[int]) -> int:
    """Best where a buffer of the same size was, since each thread then finds its part in its own cache."""
    while vacated:
        offset = vacated.pop()
        after = bisect.bisect_left(live, (offset + room, 0))
        if live[after - 1][1] <= offset:
            return offset
    offset = 0
    for begin, end in live:
        if begin - offset >= room:
            break
        offset = end
    return offset


def _padded(nbytes: int) -> int:
    """Whole cache lines, and for large buffers a few more, so that equal sizes do not share cache sets."""
    return (nbytes // ALIGNMENT + (5 if nbytes >= 4096 else 1)) * ALIGNMENT
