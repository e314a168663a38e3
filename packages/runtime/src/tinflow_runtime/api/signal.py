"""`tf.signal`: Fourier transforms over the last axes, windows and spectrograms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tinflow_runtime.api.conversion import DTypeLike, TensorLike, cast
from tinflow_runtime.api.creation import linspace
from tinflow_runtime.api.sizes import checked_axis, known, larger, rank_of, shape_of, size_of, sizes
from tinflow_runtime.core import Operand, Tensor, convert, dtypes, raw

__all__ = [
    "fft", "fft2d", "fft3d", "fftshift", "frame", "hamming_window", "hann_window", "ifft", "ifft2d", "ifft3d",
    "ifftshift", "inverse_stft", "inverse_stft_window_fn", "irfft", "irfft2d", "irfft3d", "linear_to_mel_weight_matrix",
    "mfccs_from_log_mel_spectrograms", "overlap_and_add", "rfft", "rfft2d", "rfft3d", "stft",
]  # fmt: skip


def _padded(x: Tensor, axis: int, lengths: list[Any], value: TensorLike = 0) -> Tensor:
    """Pads the end of each axis from `axis` on to at least the given length."""
    extra = [larger(length - size_of(x, axis + i), 0) for i, length in enumerate(lengths)]
    if all(type(amount) is int and amount == 0 for amount in extra):
        return x
    rank = rank_of(x)
    first = axis % rank
    return raw.PadV2(x, raw.Pad([[0, amount] for amount in extra], [[first, rank - first - len(extra)], [0, 0]]), value)


def _lengths(fft_length: Any, rank: int) -> list[Any]:
    lengths = known(fft_length)
    return lengths if isinstance(lengths, list) else [known(item) for item in raw.Unpack(lengths, num=rank)]


def _spectrum(value: TensorLike) -> Tensor:
    return convert(value, dtypes.complex64 if isinstance(value, (list, tuple)) else None)


def _real_forward(op: Any, rank: int, signal: TensorLike, fft_length: Any, name: str | None) -> Tensor:
    x = convert(signal, dtypes.float32 if isinstance(signal, (list, tuple)) else None)
    if x.dtype not in (dtypes.float32, dtypes.float64):
        raise ValueError(f"The signal must be float32 or float64, not {x.dtype.name}")
    lengths = [size_of(x, axis) for axis in range(-rank, 0)] if fft_length is None else _lengths(fft_length, rank)
    x = x if fft_length is None else _padded(x, -rank, lengths)
    return op(x, lengths, Tcomplex=x.dtype.complex_dtype, name=name)


def _real_inverse(op: Any, rank: int, spectrum: TensorLike, fft_length: Any, name: str | None) -> Tensor:
    x = _spectrum(spectrum)
    if not x.dtype.is_complex:
        raise ValueError(f"The spectrum must be complex, not {x.dtype.name}")
    if fft_length is None:
        lengths = [*(size_of(x, axis) for axis in range(-rank, -1)), larger(2 * (size_of(x, -1) - 1), 0)]
    else:
        lengths = _lengths(fft_length, rank)
        x = _padded(x, -rank, [*lengths[:-1], lengths[-1] // 2 + 1])
    return op(x, lengths, Treal=x.dtype.real_dtype, name=name)


def fft(input: TensorLike, name: str | None = None) -> Tensor:
    """Returns the discrete Fourier transform of a complex tensor over the last axis."""
    return raw.FFT(_spectrum(input), name=name)


def ifft(input: TensorLike, name: str | None = None) -> Tensor:
    """Undoes `fft`."""
    return raw.IFFT(_spectrum(input), name=name)


def rfft(input_tensor: TensorLike, fft_length: Any = None, name: str | None = None) -> Tensor:
    """`fft` of a real tensor, cut or padded to `fft_length`. Only the non-negative last frequencies are kept."""
    return _real_forward(raw.RFFT, 1, input_tensor, fft_length, name)


def irfft(input_tensor: TensorLike, fft_length: Any = None, name: str | None = None) -> Tensor:
    """Undoes `rfft`. Without `fft_length`, the last length is taken to be even."""
    return _real_inverse(raw.IRFFT, 1, input_tensor, fft_length, name)


def fft2d(input: TensorLike, name: str | None = None) -> Tensor:
    """Returns the discrete Fourier transform of a complex tensor over the last two axes."""
    return raw.FFT2D(_spectrum(input), name=name)


def ifft2d(input: TensorLike, name: str | None = None) -> Tensor:
    """Undoes `fft2d`."""
    return raw.IFFT2D(_spectrum(input), name=name)


def rfft2d(input_tensor: TensorLike, fft_length: Any = None, name: str | None = None) -> Tensor:
    """`fft2d` of a real tensor, cut or padded to `fft_length`. Only the non-negative last frequencies are kept."""
    return _real_forward(raw.RFFT2D, 2, input_tensor, fft_length, name)


def irfft2d(input_tensor: TensorLike, fft_length: Any = None, name: str | None = None) -> Tensor:
    """Undoes `rfft2d`. Without `fft_length`, the last length is taken to be even."""
    return _real_inverse(raw.IRFFT2D, 2, input_tensor, fft_length, name)


def fft3d(input: TensorLike, name: str | None = None) -> Tensor:
    """Returns the discrete Fourier transform of a complex tensor over the last three axes."""
    return raw.FFT3D(_spectrum(input), name=name)


def ifft3d(input: TensorLike, name: str | None = None) -> Tensor:
    """Undoes `fft3d`."""
    return raw.IFFT3D(_spectrum(input), name=name)


def rfft3d(input_tensor: TensorLike, fft_length: Any = None, name: str | None = None) -> Tensor:
    """`fft3d` of a real tensor, cut or padded to `fft_length`. Only the non-negative last frequencies are kept."""
    return _real_forward(raw.RFFT3D, 3, input_tensor, fft_length, name)


def irfft3d(input_tensor: TensorLike, fft_length: Any = None, name: str | None = None) -> Tensor:
    """Undoes `rfft3d`. Without `fft_length`, the last length is taken to be even."""
    return _real_inverse(raw.IRFFT3D, 3, input_tensor, fft_length, name)


def _shifted(tensor: TensorLike, axes: Any, sign: int, name: str | None) -> Tensor:
    x = convert(tensor)
    axes = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return raw.Roll(x, [sign * (size_of(x, axis) // 2) for axis in axes], list(axes), name=name)


def fftshift(x: TensorLike, axes: Any = None, name: str | None = None) -> Tensor:
    """Moves the zero frequency to the middle of `axes`, or of every axis."""
    return _shifted(x, axes, 1, name)


def ifftshift(x: TensorLike, axes: Any = None, name: str | None = None) -> Tensor:
    """Undoes `fftshift`."""
    return _shifted(x, axes, -1, name)


def _raised_cosine(window_length: Any, periodic: bool, dtype: DTypeLike, level: float, name: str | None) -> Tensor:
    dtype, length = dtypes.as_dtype(dtype), known(window_length)
    if not dtype.is_floating:
        raise ValueError(f"A window must have a float dtype, not {dtype.name}")
    # As in TensorFlow, a window of odd length is symmetric even if it is asked to be periodic.
    period = cast(length - 1 + cast(periodic, dtypes.int32) * (1 - length % 2), dtype)
    window = level - (1 - level) * raw.Cos(2 * math.pi * cast(raw.Range(0, length, 1), dtype) / period)
    return raw.SelectV2(raw.Equal(length, 1), 1, window, name=name)


def hann_window(
    window_length: Any, periodic: bool = True, dtype: DTypeLike = dtypes.float32, name: str | None = None
) -> Tensor:
    """Returns a Hann window: periodic for spectra, or symmetric for filters."""
    return _raised_cosine(window_length, periodic, dtype, 0.5, name)


def hamming_window(
    window_length: Any, periodic: bool = True, dtype: DTypeLike = dtypes.float32, name: str | None = None
) -> Tensor:
    """Returns a Hamming window: periodic for spectra, or symmetric for filters."""
    return _raised_cosine(window_length, periodic, dtype, 0.54, name)


def _grid(count: Any, step: Any, length: Any) -> Tensor:
    """The positions in a signal of `count` frames."""
    return raw.Range(0, count, 1)[:, None] * step + raw.Range(0, length, 1)


def frame(
    signal: TensorLike,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: TensorLike = 0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """Replaces an axis by two: windows that start `frame_step` apart, and the `frame_length` samples of each.

    With `pad_end`, the windows that reach past the end are filled up with `pad_value` and kept.
    """
    x, length, step = convert(signal), known(frame_length), known(frame_step)
    axis = axis if x.ndim is None else checked_axis(axis, x.ndim) - x.ndim
    samples = size_of(x, axis)
    count = -(-samples // step) if pad_end else larger((samples - length) // step + 1, 0)
    if pad_end:
        x = _padded(x, axis, [(count - 1) * step + length], pad_value)
    block = 1 if x.ndim is None or isinstance(length, Operand) or isinstance(step, Operand) else math.gcd(length, step)
    if block == 1:
        return raw.GatherV2(x, _grid(count, step, length), axis, name=name)
    # Frames are copied in the longest runs that they all share, not sample by sample.
    shape, axis = sizes(x), axis + x.rank
    before, blocks, after = shape[:axis], shape[axis] // block, shape[axis + 1 :]
    whole = raw.Reshape(x[(slice(None),) * axis + (slice(blocks * block),)], [*before, blocks, block, *after])
    frames = raw.GatherV2(whole, _grid(count, step // block, length // block), axis)
    return raw.Reshape(frames, [*before, count, length, *after], name=name)


def overlap_and_add(signal: TensorLike, frame_step: Any, name: str | None = None) -> Tensor:
    """Adds up the frames along the last two axes, each `frame_step` samples later than the one before."""
    x, step = convert(signal), known(frame_step)
    *batch, count, length = sizes(x)
    samples_first = raw.Transpose(x, [x.rank - 2, x.rank - 1, *range(len(batch))])
    total = raw.UnsortedSegmentSum(samples_first, _grid(count, step, length), (count - 1) * step + length)
    return raw.Transpose(total, [*range(1, x.rank - 1), 0], name=name)


def _fft_length(fft_length: Any, frame_length: Any) -> Any:
    if fft_length is not None:
        return known(fft_length)
    if isinstance(length := known(frame_length), int):
        return 1 << (length - 1).bit_length()
    return raw.LeftShift(1, raw.Sum(cast(raw.LeftShift(1, raw.Range(0, 31, 1)) < length, dtypes.int32), 0))


def stft(
    signals: TensorLike,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Callable[..., Tensor] | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """Returns the `rfft` of each windowed `frame`. `fft_length` is by default the next power of two."""
    frames = frame(signals, frame_length, frame_step, pad_end)
    if window_fn is not None:
        frames *= window_fn(frame_length, dtype=frames.dtype)
    return rfft(frames, [_fft_length(fft_length, frame_length)], name)


def inverse_stft(
    stfts: TensorLike,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Callable[..., Tensor] | None = hann_window,
    name: str | None = None,
) -> Tensor:
    """Undoes `stft`, if `window_fn` comes from `inverse_stft_window_fn`."""
    length = known(frame_length)
    frames = _padded(irfft(stfts, [_fft_length(fft_length, length)]), -1, [length])[..., :length]
    if window_fn is not None:
        frames *= window_fn(length, dtype=frames.dtype)
    return overlap_and_add(frames, frame_step, name)


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Callable[..., Tensor] = hann_window, name: str | None = None
) -> Callable[..., Tensor]:
    """Returns the window function with which `inverse_stft` undoes a `stft` that used `forward_window_fn`."""

    def window_fn(frame_length: Any, dtype: DTypeLike) -> Tensor:
        window = forward_window_fn(frame_length, dtype=dtype)
        phases = raw.Range(0, known(frame_length), 1) % known(frame_step)
        return window / raw.GatherV2(raw.UnsortedSegmentSum(window * window, phases, frame_step), phases, 0)

    return window_fn


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Returns the matrix of triangular filters that takes a spectrogram to the mel scale, as HTK defines that."""
    if (
        not 0
        <= lower_edge_hertz
        < upper_edge_hertz
        <= (math.inf if isinstance(sample_rate, Operand) else sample_rate / 2)
    ):
        raise ValueError("The edges must be in increasing order between 0 and half the sample rate")
    dtype = dtypes.as_dtype(dtype)

    def mel(hertz: Any) -> Tensor:
        return 1127 * raw.Log(1 + convert(hertz, dtype) / 700)

    bins = mel(linspace(convert(0, dtype), cast(sample_rate, dtype) / 2, num_spectrogram_bins)[1:, None])
    edges = linspace(mel(lower_edge_hertz), mel(upper_edge_hertz), num_mel_bins + 2)
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    weights = raw.Maximum(raw.Minimum((bins - low) / (middle - low), (high - bins) / (high - middle)), 0)
    return raw.Pad(weights, [[1, 0], [0, 0]], name=name)


def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: TensorLike, name: str | None = None) -> Tensor:
    """Returns the mel-frequency cepstral coefficients: a cosine transform of the last axis, scaled as in HTK."""
    x = convert(log_mel_spectrograms)
    count = size_of(x, -1)
    steps, size = cast(raw.Range(0, count, 1), dtypes.float64), cast(count, dtypes.float64)
    basis = cast(raw.Cos((steps[:, None] + 0.5) * steps * math.pi / size) * raw.Sqrt(2 / size), x.dtype)
    return raw.Reshape(raw.MatMul(raw.Reshape(x, [-1, count]), basis), shape_of(x), name=name)
