"""Describes a product and its epilogue as a kernel: how it is blocked for the caches, and shared among threads."""

from __future__ import annotations

from tinflow_runtime.compiler.contraction import Condition, Contraction, Panels
from tinflow_runtime.compiler.ir import Node
from tinflow_runtime.compiler.kernels import (
    COLUMN,
    ROW,
    Access,
    Arguments,
    Launch,
    PanelSet,
    Parameter,
    ProductKernel,
)
from tinflow_runtime.compiler.layout import ceil_div, strided
from tinflow_runtime.compiler.numbering import Place, Values
from tinflow_runtime.compiler.passes import Pass
from tinflow_runtime.compiler.target import Target

# The right operand's block stays in the second-level cache, and a block of rows shares each panel.
_BLOCK_BYTES, _BLOCK_TILES = 256 << 10, 16
# The same for a kernel that packs its blocks, which it does on the stack.
_PACKED_BYTES, _PACKED_TILES = 64 << 10, 32
# The same where the left operand is a deep image's transposed windows, as in a filter's gradient. Each step then reads
# another cache line, and those share few cache sets, so a block must be shallow for the next tile to find them.
_SHALLOW_BYTES, _SHALLOW_TILES = 16 << 10, 48
_MIN_CONFLICTING_STRIDE_BYTES, _MIN_DEPTH_FOR_SHALLOW_BLOCKS = 256, 1024
# A right operand of this size stays in the first-level cache, so each tile can do all panels and write whole rows.
_NEAR_BYTES = 28 << 10
# From here on, the rows that a last tile wastes cost more than the code for a shorter one.
_DEPTH_FOR_SHORT_TILES = 128
_MANY_MATRICES = 16


class _Nest:
    """Chooses the blocks of a pass that has a product."""

    def __init__(self, step: Pass, product: Node, target: Target, arguments: Arguments) -> None:
        self.step, self.product, self.target, self.arguments = step, product, target, arguments
        self.plan: Contraction = product.attr
        self.lanes = target.lanes(product.dtype)
        # The sizes of weights and windows recur. Others may change with every call, and should not each cost a kernel.
        self.recurs = len(self.plan.left.columns) > 1 or not product.inputs[1].region.depth
        run = self.plan.left.columns[-1][0] // self.plan.group
        self.unroll = next(n for n in ((4, 3, 5, 2, 1) if self.recurs else (4, 1)) if run % n == 0)

    def _left(self) -> Access:
        arguments, left, step = self.arguments, self.plan.left, self.unroll * self.plan.group
        *outer, (run, stride) = left.columns
        strides = (
            (0, arguments.stride(strided(left.batch + left.rows).modes)),
            (1, arguments.table(strided([*outer, (run // step, stride * step)]).modes)),
            (2, stride if stride in (1, self.lanes) else arguments.add(stride)),
        )
        return Access(arguments.address(self.product.inputs[0], left.offset), strides)

    def _right(self, buffer: Node, panels: Panels) -> PanelSet:
        arguments, width = self.arguments, panels.width
        spare = -width % self.lanes if self.target.has_masks and not self.recurs and self.plan.group == 1 else 0
        strides = (
            (0, arguments.stride(panels.batch)),
            (1, arguments.add(panels.stride)),
            (2, width if panels.depth_stride == width and not spare else arguments.add(panels.depth_stride)),
            (3, 1 if panels.lane_stride == 1 else arguments.add(panels.lane_stride)),
        )
        access = Access(arguments.address(buffer, panels.offset), strides)
        active = arguments.add(self.lanes - spare) if spare else None
        return PanelSet(access, arguments.add(panels.strips), width + spare, active)

    def _access(self, place: Place) -> Access:
        batch, rows, columns, _ = self.plan.sizes
        groups = place.layout.split((batch * rows, columns))
        assert groups is not None
        along_rows = [(ROW, self.arguments.stride(groups[0]))] if any(stride for _, stride in groups[0]) else []
        return Access(
            self.arguments.address(place.buffer, place.layout.offset),
            (*along_rows, *((COLUMN, stride) for _, stride in groups[1] if stride)),
        )

    def _describe_condition(self, condition: Condition) -> tuple[Access, Parameter]:
        return Access(self.arguments.address(self.product.inputs[-1], 0), ()), self.arguments.add(int(condition))

    def _choose_block(self) -> tuple[int, int]:
        """Returns the bytes of a block of the right operand, and the number of tiles that share it."""
        if self.plan.packs:
            return _PACKED_BYTES, _PACKED_TILES
        *outer_modes, (_, stride) = self.plan.left.columns
        conflicts = bool(outer_modes) and stride * self.product.dtype.size >= _MIN_CONFLICTING_STRIDE_BYTES
        if conflicts and self.plan.sizes.depth >= _MIN_DEPTH_FOR_SHALLOW_BLOCKS:
            return _SHALLOW_BYTES, _SHALLOW_TILES
        return _BLOCK_BYTES, _BLOCK_TILES

    def launch(self) -> Launch:
        (batch, rows, columns, depth), tile_rows, group, _, panels, packs, condition = self.plan
        arguments, lanes, unroll, itemsize = self.arguments, self.lanes, self.unroll, self.product.dtype.size
        width, count = panels[0].width, sum(some.strips for some in panels)
        steps, right_bytes = depth // (group * unroll), depth * columns * itemsize

        block_bytes, block_tiles = self._choose_block()
        most_steps = block_bytes // (unroll * ceil_div(width, lanes) * lanes * itemsize)
        blocks, tiles = ceil_div(steps, most_steps), min(ceil_div(rows, tile_rows), block_tiles)
        is_near = right_bytes <= _NEAR_BYTES and not packs
        streams = right_bytes > 2 * _BLOCK_BYTES and tiles > 1 and panels[0].depth_stride == width and not packs
        # Threads keep to their own rows, as in the passes before and after, unless the right operand is much larger.
        by_panels = batch == 1 and count > 1 and (depth * columns > 1.5 * rows * (depth + columns) or tiles < 4)
        kernel = ProductKernel(
            dtype=self.product.dtype,
            tile_rows=tile_rows,
            short_rows=tile_rows // 2 if tiles > 2 and steps * unroll >= _DEPTH_FOR_SHORT_TILES else 0,
            unroll=unroll,
            group=group,
            left=self._left(),
            panels=tuple(map(self._right, self.product.inputs[1:], panels)),
            rows=arguments.add(rows),
            all_rows=arguments.add(batch * rows),
            block_rows=(1 if is_near and count > 1 else block_tiles) * tile_rows,
            steps=arguments.add(steps),
            block_steps=arguments.add(ceil_div(steps, blocks)) if blocks > 1 else None,
            by_panels=arguments.add(by_panels),
            prefetch=arguments.add(min(ceil_div(unroll * width, tiles), 128 // itemsize)) if streams else None,
            packed_depth=most_steps * unroll if packs else 0,
            condition=None if condition is None else self._describe_condition(condition),
            body=Values(self.step, []).body(arguments, self._access, lambda reduction: reduction),
        )

        vectors = ceil_div(columns * group, lanes)
        cycles = batch * vectors * (max(rows, 4) * steps * unroll / 2 + rows * (2 + self.step.ops))
        if by_panels:
            return Launch(kernel, count, 1, cycles, in_order=False)
        # The further from the core the right operand lies, the more tiles must share each load of it.
        shared_by = 1 if is_near else 4 if right_bytes <= 2 * _BLOCK_BYTES and not packs else block_tiles
        shortest, setup = min(shared_by * tile_rows, rows), 2 * vectors * depth if packs else 0
        # Many small matrices are best taken whole.
        grain = rows if batch >= _MANY_MATRICES and rows <= block_tiles * tile_rows else tile_rows
        return Launch(kernel, batch * rows, grain, cycles, in_order=True, shortest_call=shortest, setup=setup)


def describe(step: Pass, target: Target, arguments: Arguments) -> Launch:
    """Returns the kernel of a pass that has a product, and adds the values of its parameters to `arguments`."""
    assert step.product is not None
    return _Nest(step, step.product, target, arguments).launch()
