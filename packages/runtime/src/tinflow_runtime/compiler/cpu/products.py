"""Emits a `ProductKernel`: the register-blocked micro-kernel behind every matrix product and convolution."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from tinflow_runtime.compiler.cpu.bodies import Emitter, Index, Lanes, transpose
from tinflow_runtime.compiler.cpu.code import Code
from tinflow_runtime.compiler.cpu.operands import Pointer, Value
from tinflow_runtime.compiler.kernels import COLUMN, ROW, PanelSet, ProductKernel
from tinflow_runtime.compiler.layout import ceil_div
from tinflow_runtime.core import dtypes


def emit(code: Code, kernel: ProductKernel) -> None:
    """Writes the kernel's loops into `code`."""
    product = _Product(code, kernel)
    if kernel.condition is None:
        product.emit()
        return
    access, expected = kernel.condition
    actual = product.emitter.address(access, dtypes.uint8, {}).load().convert("zext", dtypes.int64)
    code.when(actual.compare("eq", product.emitter.size(expected)), product.emit)


class _Block(NamedTuple):
    """What a run of tiles shares: one strip of the right operand, a range of steps and a range of rows."""

    panels: PanelSet
    right: Pointer
    column: Value
    first: Value
    last: Value
    start: Value
    stop: Value


class _Product:
    """From the outside in: blocks of rows, panels, blocks of the depth (which it may pack), tiles, steps."""

    def __init__(self, code: Code, kernel: ProductKernel) -> None:
        self.code, self.kernel = code, kernel
        self.lanes = code.target.lanes(kernel.dtype)
        self.pitch = ceil_div(kernel.panels[0].width, self.lanes) * self.lanes
        # Tiles that pass through here need only a short loop over their rows for an epilogue.
        self.sums = code.stack(
            kernel.dtype, (kernel.block_rows if kernel.block_steps else kernel.tile_rows) * self.pitch
        )
        if kernel.packed_depth:
            # A last transposed square may begin before its block.
            self.packed = (
                code.stack(kernel.dtype, (self.lanes + kernel.packed_depth) * self.pitch) + self.lanes * self.pitch
            )
        self.emitter = Emitter(code, kernel)

    def emit(self) -> None:
        code, kernel, size = self.code, self.kernel, self.emitter.size
        by_panels = size(kernel.by_panels).compare("ne", 0)
        last_row = by_panels.select(size(kernel.all_rows), code.end)
        first_panel, last_panel = by_panels.select(code.begin, 0), by_panels.select(code.end, 1 << 40)

        def block(start: Value) -> tuple[Value, list[Value]]:
            batch = start / size(kernel.rows)
            stop = (start + kernel.block_rows).at_most((batch + 1) * size(kernel.rows)).at_most(last_row)
            passed = code.constant(0)
            for panels in kernel.panels:

                def panel(index: Value, panels: PanelSet = panels, passed: Value = passed) -> None:
                    right = self.emitter.address(panels.access, kernel.dtype, {0: Index(batch), 1: Index(index)})
                    column = (passed + index) * (kernel.panels[0].width // kernel.group)
                    self._panel(_Block(panels, right, column, code.constant(0), size(kernel.steps), start, stop))

                code.loop(
                    (first_panel - passed).at_least(0), (last_panel - passed).at_most(size(panels.strips)), 1, panel
                )
                passed += size(panels.strips)
            return stop < last_row, [stop]

        code.repeat(block, [by_panels.select(0, code.begin)])

    def _panel(self, whole: _Block) -> None:
        if self.kernel.block_steps is None:
            self._tiles(whole)
            return
        steps = self.emitter.size(self.kernel.block_steps)

        def part(first: Value) -> None:
            self._tiles(whole._replace(first=first, last=(first + steps).at_most(whole.last)))

        self.code.loop(0, whole.last, steps, part, nonempty=True)

    def _pack(self, block: _Block) -> None:
        """Copies a block of the right operand to `packed`, in whole vectors."""
        code, kernel, lanes, panels = self.code, self.kernel, self.lanes, block.panels
        strides: dict[int, Any] = dict(panels.access.strides)
        first, last, vectors = block.first * kernel.unroll, block.last * kernel.unroll, self._vectors(panels, 1)

        def row(k: Value) -> None:
            source, target = block.right + k * self.emitter.size(strides[2]), self.packed + (k - first) * self.pitch
            for start, x in vectors:
                (target + start).store((source + start).load(x.width, mask=x.mask).resized(lanes, 0))

        def squares(start: Value) -> None:
            end, last_lanes = vectors[-1]
            final = (last_lanes.active or code.constant(last_lanes.width)) + (end - 1)
            columns = [block.right + (start + i).at_most(final) * self.emitter.size(strides[3]) for i in range(lanes)]

            def square(k: Value) -> None:
                k = k.at_most(last - lanes)
                target = self.packed + start + (k - first) * self.pitch
                for i, vector in enumerate(transpose([(column + k).load(lanes) for column in columns])):
                    (target + i * self.pitch).store(vector)

            code.loop(first, last, lanes, square, nonempty=True)

        if strides[3] == 1:
            code.loop(first, last, 1, row, nonempty=True)
        else:
            code.loop(0, panels.width, lanes, squares, nonempty=True)

    def _tiles(self, block: _Block) -> None:
        code, kernel, height = self.code, self.kernel, self.kernel.tile_rows
        if kernel.packed_depth:
            self._pack(block)

        def tile(row: Value, ahead: Value) -> list[Value]:
            sums = self.sums + (row - block.start) * self.pitch if kernel.block_steps else self.sums
            count = (block.stop - row).at_most(height)
            multiply = partial(self._multiply, block, row, sums)
            if kernel.short_rows:
                code.choose(
                    count > kernel.short_rows, partial(multiply, height, ahead), partial(multiply, kernel.short_rows)
                )
            else:
                multiply(height, ahead)
            if kernel.block_steps:
                count = block.last.compare("eq", self.emitter.size(kernel.steps)).select(count, 0)
            code.loop(0, count, 1, lambda i: self._finish(block, row + i, sums + i * self.pitch))
            return [ahead + self.emitter.size(kernel.prefetch or 0) * (block.last - block.first)]

        # Packed blocks follow one another, so the next one starts where this one ends.
        next_block = block.last * (kernel.unroll * block.panels.width)
        code.loop(block.start, block.stop, height, tile, [next_block], nonempty=True)

    def _multiply(self, block: _Block, row: Value, sums: Pointer, height: int, ahead: Value | None = None) -> None:
        """Leaves the products of `height` rows in `sums`. Meanwhile it prefetches the panel from `ahead` on."""
        code, kernel, emitter, lanes = self.code, self.kernel, self.emitter, self.lanes
        # Past the end a tile repeats the last row, and the epilogue ignores it.
        rows = [
            emitter.address(kernel.left, kernel.dtype, {0: Index((row + i).at_most(block.stop - 1))})
            for i in range(height)
        ]
        vectors, right = self._vectors(block.panels, 1), block.right
        left_strides: dict[int, Any] = dict(kernel.left.strides)
        right_stride: Any = dict(block.panels.access.strides)[2]
        if kernel.packed_depth:
            vectors = [(start, Lanes(COLUMN, lanes)) for start, _ in vectors]
            right, right_stride = self.packed + block.first * (-kernel.unroll * self.pitch), self.pitch
        offsets = code.pointer(emitter.size(left_strides[1].address), dtypes.int64)

        def moved(pointer: Pointer, stride: Any, times: int) -> Pointer:
            return pointer + (stride * times if isinstance(stride, int) else emitter.size(stride) * times)

        def step(index: Value, *totals: Value) -> list[Value]:
            if kernel.prefetch and ahead:
                line = (right + (ahead + (index - block.first) * emitter.size(kernel.prefetch))).to(dtypes.uint8)
                line.prefetch()
                (line + 64).prefetch()
            offset, results = (offsets + index).load(fixed=True), list(totals)
            base = right + index * (emitter.size(right_stride) * kernel.unroll)
            for k in range(kernel.unroll):
                source = moved(base, right_stride, k)
                columns = [
                    (source + start).load(x.width, fixed=not kernel.packed_depth, mask=x.mask).resized(lanes, 0)
                    for start, x in vectors
                ]
                for i, pointer in enumerate(rows):
                    group = moved(pointer + offset, left_strides[2], k * kernel.group).load(kernel.group, fixed=True)
                    factor = group.shuffle(lane % kernel.group for lane in range(lanes))
                    for j, column in enumerate(columns, i * len(columns)):
                        results[j] = factor.times_plus(column, results[j])
            return results

        places = [sums + (i * self.pitch + start) for i in range(height) for start, _ in vectors]
        totals = code.loop(
            block.first, block.last, 1, step, [code.constant(0, kernel.dtype, lanes)] * len(places), nonempty=True
        )
        if kernel.block_steps:
            own = list(zip(totals, places, strict=True))
            totals = code.when(block.first > 0, lambda: [x + at.load(lanes, fresh=True) for x, at in own], totals)
        for total, place in zip(totals, places, strict=True):
            place.store(total)

    def _vectors(self, panels: PanelSet, group: int) -> list[tuple[int, Lanes]]:
        """The start and the lanes of each vector across a panel, once every `group` lanes have become one."""
        *whole, last = range(0, panels.width // group, self.lanes)
        active = self.emitter.size(panels.active) if panels.active else None
        return [
            *((start, Lanes(COLUMN, self.lanes)) for start in whole),
            (last, Lanes(COLUMN, panels.width // group - last, active)),
        ]

    def _finish(self, block: _Block, row: Value, sums: Pointer) -> None:
        """Runs the epilogue on one row of a tile."""
        group, whole = self.kernel.group, self.lanes
        evens, odds = range(0, 2 * whole, 2), range(1, 2 * whole, 2)
        for start, lanes in self._vectors(block.panels, group):
            starts = range(start * group, (start + lanes.width) * group, whole)
            parts = [(sums + at).load(whole, fresh=True) for at in starts]
            for _ in range(group.bit_length() - 1):
                pairs = zip(parts[::2], [*parts[1::2], None], strict=False)
                parts = [a.shuffle(evens, b) + a.shuffle(odds, b) for a, b in pairs]
            point = {ROW: Index(row), COLUMN: Index(block.column, start)}
            self.emitter.run([point], lanes, parts[0].resized(lanes.width))
