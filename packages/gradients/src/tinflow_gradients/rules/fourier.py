"""Gradients of the Fourier transforms. The adjoint of each is the opposite one, but for a factor."""

from __future__ import annotations

from typing import Any

from tinflow_gradients.registry import derivative
from tinflow_gradients.shapes import Like, as_number, cast, count, joined, reshape, shape_of, size_of, sizes_of
from tinflow_runtime.core import DType, Tensor, convert, dtypes, raw


def _resized(x: Tensor, shape: Any) -> Tensor:
    """Cuts each axis short, or fills it up with zeros, as the real transforms do with their input."""
    old, new = (convert(each, dtypes.int32) for each in (shape_of(x), shape))
    start = new * 0
    return raw.Slice(raw.Pad(x, raw.Pack([start, raw.Maximum(new - old, 0)], axis=1)), start, new)


def _transforms(rank: int, suffix: str) -> None:
    fft, ifft, rfft = (getattr(raw, name + suffix) for name in ("FFT", "IFFT", "RFFT"))

    def points(x: Tensor) -> Any:
        return as_number(count(x, -rank), x.dtype)

    def of_real(g: Tensor, x_like: Like, fft_length: Tensor) -> Tensor:
        spectrum = _resized(g, joined(sizes_of(g, 0, -rank), fft_length))
        signal = raw.Real(ifft(spectrum) * points(spectrum), Tout=g.dtype.real_dtype)
        return reshape(_resized(signal, shape_of(x_like)), x_like)

    def to_real(g: Tensor, x_like: Like, x_dtype: DType, fft_length: Tensor) -> Tensor:
        spectrum = rfft(g / points(g), fft_length, Tcomplex=x_dtype)
        # Each frequency but the lowest and the Nyquist one also stands for its mirror image.
        bins = raw.Range(0, size_of(spectrum, -1), 1)
        copies = raw.SelectV2(raw.Equal(2 * bins % size_of(g, -1), 0), 1, 2)
        return reshape(_resized(spectrum * cast(copies, x_dtype), shape_of(x_like)), x_like)

    derivative(f"FFT{suffix}", lambda g: ifft(g) * points(g))
    derivative(f"IFFT{suffix}", lambda g: fft(g) / points(g))
    derivative(f"RFFT{suffix}", of_real)
    derivative(f"IRFFT{suffix}", to_real)


for _rank, _suffix in enumerate(("", "2D", "3D"), 1):
    _transforms(_rank, _suffix)
