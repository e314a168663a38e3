"""Emits a `LoopKernel`."""

from __future__ import annotations

from collections.abc import Sequence

from tinflow_runtime.compiler.cpu.bodies import Emitter, Index, Lanes, Point
from tinflow_runtime.compiler.cpu.code import Code
from tinflow_runtime.compiler.cpu.operands import Value
from tinflow_runtime.compiler.kernels import BETWEEN, MIDDLE, OUTERMOST, LoopKernel


def emit(code: Code, kernel: LoopKernel) -> None:
    """Writes the kernel's loops into `code`."""
    emitter = Emitter(code, kernel, kernel.extents, kernel.lanes, kernel.vectors)
    widths = [kernel.lanes * kernel.vectors, kernel.lanes]

    def inner(axes: Sequence[int], points: list[Point]) -> None:
        def at(index: Index, lanes: Lanes) -> None:
            moved = [point | {axes[0]: index} for point in points]
            emitter.run(moved, lanes) if axes[0] == kernel.vector else inner(axes[1:], moved)

        if not axes:
            emitter.run(points, Lanes(None, 1))
        elif axes[0] == kernel.vector:
            emitter.sweep(kernel.vector, 0, kernel.extents[axes[0]], widths, at)
        else:
            emitter.sweep(None, 0, kernel.extents[axes[0]], [1], at)

    def middle(point: Point, start: Value, stop: Value) -> None:
        def vector(index: Index, lanes: Lanes) -> None:
            emitter.run([point | {MIDDLE: index}], lanes)

        def neighbours(index: Index, lanes: Lanes) -> None:
            inner(kernel.inner, [point | {MIDDLE: Index(index.counter, i)} for i in range(lanes.width)])

        if kernel.vector == MIDDLE:
            emitter.sweep(kernel.vector, start, stop, widths, vector)
        else:
            emitter.sweep(None, start, stop, [kernel.jam], neighbours)

    def row(position: Value) -> tuple[Value, list[Value]]:
        """Runs from `position` to the end of the middle axis or of the call."""
        length, between = (emitter.size(kernel.extents[axis]) for axis in (MIDDLE, BETWEEN))

        def digits() -> list[Value]:
            rest = position / length
            return [rest / between, rest % between, position % length]

        *outer, start = code.when(
            position.compare("ge", length), digits, [code.constant(0), code.constant(0), position]
        )
        count = (length - start).at_most(code.end - position)
        middle(dict(zip((OUTERMOST, BETWEEN), map(Index, outer), strict=True)), start, start + count)
        return position + count < code.end, [position + count]

    if kernel.extents[BETWEEN] == 1:
        middle({}, code.begin, code.end)
    else:
        code.repeat(row, [code.begin])
