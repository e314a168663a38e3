"""Sliding windows, in any number of dimensions: what convolution and pooling have in common.

One primitive, `_Windows`, views an image as its patches without copying. Each op of those families is a product or
a reduction over that view, so none needs a kernel or a lowering of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError, UnimplementedError
from tinflow_runtime.core import Array, Dims, Tensor, dims, primitive, raw
from tinflow_runtime.ops.indexing import dilate, pad_or_crop


def _windows_shape(shape: Dims, size: Dims, strides: Dims, dilations: Dims) -> Dims:
    axes = zip(shape[1:-1], size, strides, dilations, strict=True)
    return (shape[0], *[max(0, (n - (k - 1) * d - 1) // s + 1) for n, k, s, d in axes], *size, shape[-1])


def _windows_kernel(x: Array, *, size: Dims, strides: Dims, dilations: Dims) -> Array:
    x = np.ascontiguousarray(x)
    steps = [step * times for step, times in zip(x.strides[1:-1] * 2, strides + dilations, strict=True)]
    shape = _windows_shape(x.shape, size, strides, dilations)
    return np.ndarray(shape, x.dtype, x if x.size else None, 0, (x.strides[0], *steps, x.itemsize) if x.size else None)


@primitive("_Windows(x: T) -> windows: T", kernel=_windows_kernel)
def _windows(x: Tensor, *, size: Dims, strides: Dims, dilations: Dims) -> Dims:
    """`[batch, *image, channels]` as `[batch, *positions, *window, channels]`."""
    return _windows_shape(x.dims, size, strides, dilations)


class Geometry:
    """Where the windows of one op lie. It reads the op's attrs, and works on channels-last tensors."""

    def __init__(
        self,
        shape: Dims,
        size: Dims,
        strides: Dims,
        padding: str,
        data_format: str,
        dilations: Dims = (),
        explicit_paddings: Dims = (),
    ) -> None:
        self.rank = len(shape) - 2
        self.channels_first = data_format.startswith("NC")
        self.batch, *image, self.channels = self.channels_last(shape)
        self.image = tuple(image)
        self.size = size if len(size) == self.rank else self._spatial(size, "window sizes")
        self.strides = self._spatial(strides, "strides")
        self.dilations = self._spatial(dilations or (1,) * len(shape), "dilations")
        self.spans = tuple((k - 1) * d + 1 for k, d in zip(self.size, self.dilations, strict=True))
        self._explicit = [(0, 0)] * self.rank
        self._same = padding == "SAME"
        if padding == "EXPLICIT":
            pairs = list(zip(dims.sizes(explicit_paddings)[::2], explicit_paddings[1::2], strict=True))
            dims.same_size(len(pairs), len(shape), "the number of padding pairs and the rank")
            self._explicit = list(self.channels_last(pairs)[1:-1])
        elif padding not in ("SAME", "VALID"):
            raise InvalidArgumentError(f"padding must be 'SAME', 'VALID' or 'EXPLICIT', but is {padding!r}")
        self.positions = tuple(map(self._count_positions, range(self.rank)))

    def _spatial(self, values: Dims, what: str) -> Dims:
        if len(values) != self.rank + 2 or min(values) < 1:
            raise InvalidArgumentError(f"the {what} must be {self.rank + 2} positive numbers, but are {list(values)}")
        batch, *spatial, channels = self.channels_last(values)
        if batch != 1 or channels != 1:
            raise UnimplementedError(f"the {what} must be 1 for batch and channels, but are {list(values)}")
        return tuple(spatial)

    def _count_positions(self, axis: int) -> int:
        room = self.image[axis] + sum(self._explicit[axis]) - (1 if self._same else self.spans[axis])
        count = room // self.strides[axis] + 1
        if dims.known(count) and count < 0:
            raise InvalidArgumentError(f"a window of {list(self.spans)} does not fit an image of {list(self.image)}")
        return count

    @property
    def paddings(self) -> list[tuple[int, int]]:
        """How much is added before and after each spatial axis."""
        if not self._same:
            return self._explicit
        axes = zip(self.positions, self.strides, self.spans, self.image, strict=True)
        totals = [max(0, (count - 1) * stride + span - size) for count, stride, span, size in axes]
        return [(total // 2, total - total // 2) for total in totals]

    @property
    def window_axes(self) -> list[int]:
        """The axes of `windows(x)` that run within a window."""
        return list(range(1 + self.rank, 1 + 2 * self.rank))

    def channels_last(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """Reorders a value per axis from the op's data format."""
        return (values[0], *values[2:], values[1]) if self.channels_first else tuple(values)

    def output_shape(self, channels: int) -> Dims:
        """The shape of a value per window and channel, in the op's data format."""
        return (
            (self.batch, channels, *self.positions) if self.channels_first else (self.batch, *self.positions, channels)
        )

    def enter(self, x: Tensor) -> Tensor:
        """Transposes from the op's data format."""
        return raw.Transpose(x, self.channels_last(range(x.rank))) if self.channels_first else x

    def enter_gradient(self, g: Tensor, channels: int) -> Tensor:
        """`enter` for a tensor that must be shaped like the op's output."""
        dims.merge(g.dims, self.output_shape(channels))
        return self.enter(g)

    def leave(self, x: Tensor) -> Tensor:
        """Transposes to the op's data format."""
        return raw.Transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)]) if self.channels_first else x

    def windows(self, x: Tensor, fill: Any = 0) -> Tensor:
        """The padded image as `[batch, *positions, *window, channels]`."""
        padded = pad_or_crop(x, [(0, 0), *self.paddings, (0, 0)], fill)
        return raw._Windows(padded, size=self.size, strides=self.strides, dilations=self.dilations)

    def spread(self, combine: Callable[..., Tensor], taps: Tensor, *sources: Tensor, fill: Any = 0) -> Tensor:
        """The reverse of `windows`: gives each pixel what it receives from the windows that cover it.

        `taps` is `[*window, ...]` and each source is `[batch, *positions, channels]`. A pixel's coordinate is taken
        as `stride * block + phase`. All pixels of a block are covered by the same few windows, and the phase says
        which tap of each they meet. So this is a gather, with no conflicting writes: `combine` receives the taps
        as `[*covering, *phases, ...]` and each source as `[batch, *blocks, *covering, channels]`, and returns
        `[batch, *blocks, *phases, channels]`. Taps that do not exist hold `fill`.
        """
        rank, rest = self.rank, taps.dims[self.rank :]
        gaps = tuple(d if s == 1 else 1 for s, d in zip(self.strides, self.dilations, strict=True))
        taps = dilate(taps, [d // gap for d, gap in zip(self.dilations, gaps, strict=True)] + [1] * len(rest), fill)
        covering = tuple(-(-k // s) for k, s in zip(taps.dims, self.strides, strict=False))
        pairs = list(zip(covering, self.strides, strict=True))
        whole = [(0, n * s - k) for (n, s), k in zip(pairs, taps.dims, strict=False)]
        taps = pad_or_crop(taps, whole + [(0, 0)] * len(rest), fill)
        taps = raw.Reshape(taps, [n for pair in pairs for n in pair] + list(rest))
        taps = raw.Transpose(taps, [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2), *range(2 * rank, taps.rank)])

        margins, crops, extents = [], [], []
        for axis, (before, _) in enumerate(self.paddings):
            stride, size = self.strides[axis], self.image[axis]
            first, end = before // stride, -(-(before + size) // stride)
            margins.append(((covering[axis] - 1) * gaps[axis] - first, end - self.positions[axis]))
            crops.append((first * stride - before, before + size - end * stride))
            extents.append((end - first) * stride)
        padded = [pad_or_crop(source, [(0, 0), *margins, (0, 0)]) for source in sources]
        views = [raw._Windows(source, size=covering, strides=(1,) * rank, dilations=gaps) for source in padded]
        blocks = combine(raw.ReverseV2(taps, list(range(rank))), *views)

        interleaved = [0, *(axis for block in range(1, rank + 1) for axis in (block, block + rank)), 2 * rank + 1]
        image = raw.Reshape(raw.Transpose(blocks, interleaved), [self.batch, *extents, self.channels])
        return pad_or_crop(image, [(0, 0), *crops, (0, 0)])

    def per_phase(self, view: Tensor) -> Tensor:
        """Gives a source of `spread` the phase axes, so that it broadcasts against the taps."""
        return raw.Reshape(view, [*view.dims[:-1], *[1] * self.rank, view.dims[-1]])
