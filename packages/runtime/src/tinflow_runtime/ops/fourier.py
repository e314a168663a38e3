"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, dims, dtypes, host
from tinflow_runtime.core.dtypes import COMPLEX
from tinflow_runtime.ops.threads import in_parts

_REALS = frozenset({dtypes.float32, dtypes.float64})


def _batch(x: Tensor, rank: int) -> Dims:
    if x.rank < rank:
        raise InvalidArgumentError(f"the input must have rank {rank} or more")
    return x.dims[:-rank]


def _halved(lengths: list[int]) -> Dims:
    """The shape of the spectrum of a real signal, of which the other half follows by symmetry."""
    last = lengths[-1]
    return (*lengths[:-1], UNKNOWN if last is UNKNOWN else last and last // 2 + 1)


def _checked(x: Tensor, lengths: list[int], rank: int, needed: Dims) -> Dims:
    dims.same_size(len(dims.sizes(lengths)), rank, "the length of fft_length and the rank of the transform")
    batch = _batch(x, rank)
    if any(dims.known(size, least) and 0 < size < least for size, least in zip(x.dims[-rank:], needed, strict=True)):
        raise InvalidArgumentError(f"the last sizes of the input must be at least {list(needed)}")
    return batch


def _along(transform: Callable[..., Array], x: Array, length: int, axis: int, out: Array) -> Array:
    """One of NumPy's transforms along one axis. `out` is contiguous, and may be `x`."""
    blocks, across = math.prod(x.shape[:axis]), math.prod(x.shape[axis:][1:])
    source, target = x.reshape(blocks, -1, across), out.reshape(blocks, -1, across)
    # Given no scale factor, NumPy computes single precision in double, four times as slowly.
    rescaled = transform in (np.fft.fft, np.fft.rfft) and out.dtype == np.complex64

    def work(part: slice) -> None:
        lines = part if blocks >= across else (..., part)
        result = transform(source[lines], length, 1, "forward" if rescaled else None, target[lines])
        if rescaled:
            result *= length

    in_parts(work, max(blocks, across), out.nbytes * math.log2(length + 1) / 40)
    return out


def _complex(transform: Callable[..., Array], x: Array, axes: Dims, out: Array) -> Array:
    for axis in reversed(axes) if x.size else ():
        x = _along(transform, x, x.shape[axis], axis, out)
    return x


def _fitted(x: Array, lengths: list[int]) -> Array:
    """Cuts the axes before the last to their lengths."""
    index: Any = (..., *map(slice, lengths[:-1]), slice(None))
    return x[index]


def _transforms(suffix: str, rank: int) -> None:
    axes = tuple(range(-rank, 0))

    def same_shape(x: Tensor) -> Dims:
        return (*_batch(x, rank), *x.dims[-rank:])

    def spectrum_shape(x: Tensor, lengths: list[int]) -> Dims:
        return (*_checked(x, lengths, rank, tuple(lengths)), *_halved(lengths))

    def signal_shape(x: Tensor, lengths: list[int]) -> Dims:
        return (*_checked(x, lengths, rank, _halved(lengths)), *lengths)

    @host(f"FFT{suffix}(input: Tcomplex) -> output: Tcomplex", rule=same_shape, Tcomplex=COMPLEX)
    def _forward(x: Array) -> Array:
        return _complex(np.fft.fft, x, axes, np.empty(x.shape, x.dtype))

    @host(f"IFFT{suffix}(input: Tcomplex) -> output: Tcomplex", rule=same_shape, Tcomplex=COMPLEX)
    def _inverse(x: Array) -> Array:
        return _complex(np.fft.ifft, x, axes, np.empty(x.shape, x.dtype))

    options = {"by_value": ["fft_length"], "Treal": _REALS, "Tcomplex": COMPLEX}

    @host(f"RFFT{suffix}(input: Treal, fft_length: int32) -> output: Tcomplex", rule=spectrum_shape, **options)
    def _of_reals(x: Array, lengths: list[int], *, Tcomplex: DType = dtypes.complex64) -> Array:
        shape, dtype = x.shape[:-rank] + _halved(lengths), np.promote_types(x.dtype, np.complex64)
        if not (x.size and all(lengths)):
            return np.zeros(shape)
        spectrum = _along(np.fft.rfft, _fitted(x, lengths), lengths[-1], -1, np.empty(shape, dtype))
        return _complex(np.fft.fft, spectrum, axes[:-1], spectrum)

    @host(f"IRFFT{suffix}(input: Tcomplex, fft_length: int32) -> output: Treal", rule=signal_shape, **options)
    def _to_reals(x: Array, lengths: list[int], *, Treal: DType = dtypes.float32) -> Array:
        shape, spectrum = (*x.shape[:-rank], *lengths), _fitted(x, lengths)
        if not (x.size and all(lengths)):
            return np.zeros(shape)
        spectrum = _complex(np.fft.ifft, spectrum, axes[:-1], np.empty(spectrum.shape, x.dtype))
        return _along(np.fft.irfft, spectrum, lengths[-1], -1, np.empty(shape, x.real.dtype))


_transforms("", 1)
_transforms("2D", 2)
_transforms("3D", 3)
