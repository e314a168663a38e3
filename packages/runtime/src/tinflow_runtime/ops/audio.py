"""The audio front end of speech models: WAV files, spectrograms and mel-frequency cepstral coefficients."""

from __future__ import annotations

import io
import math

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, Tensor, composite, convert, dims, dtypes, host, raw

_FULL_SCALE = 1 << 15
_LOG_FLOOR = 1e-12


def _decoded_shapes(contents: Tensor, *, desired_channels: int, desired_samples: int) -> list[Dims]:
    contents.dims_of_rank(0, "the contents")
    return [dims.from_partial([desired_samples, desired_channels]), ()]


@host("DecodeWav(contents: string) -> audio: float32, sample_rate: int32", rule=_decoded_shapes)
def _decode_wav(contents: Array, *, desired_channels: int = -1, desired_samples: int = -1) -> tuple[Array, int]:
    import wave

    try:
        with wave.open(io.BytesIO(contents.item())) as file:
            channels, width, rate, count = file.getparams()[:4]
            data = file.readframes(count)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise InvalidArgumentError(f"the contents are not a PCM WAV file: {str(error) or 'it ends early'}") from None
    if width != 2:
        raise InvalidArgumentError(f"only 16-bit WAV files can be read, but this one has {8 * width}-bit samples")
    if len(data) != count * channels * width:
        raise InvalidArgumentError(f"the WAV file is cut short: it should have {count} samples")
    levels = np.frombuffer(data, np.int16).reshape(count, channels)[: desired_samples if desired_samples >= 0 else None]
    audio = np.zeros(
        (max(desired_samples, len(levels)), channels if desired_channels < 0 else desired_channels), np.float32
    )
    np.multiply(levels[:, : audio.shape[1]], np.float32(1 / _FULL_SCALE), out=audio[: len(levels), :channels])
    # Missing channels repeat the last.
    audio[:, channels:] = audio[:, channels - 1 : channels] if audio.shape[1] > channels else 0
    return audio, rate


def _encoded_shape(audio: Tensor, rate: Tensor) -> Dims:
    audio.dims_of_rank(2, "the audio")
    return rate.dims_of_rank(0, "the sample rate")


@host("EncodeWav(audio: float32, sample_rate: int32) -> contents: string", rule=_encoded_shape)
def _encode_wav(audio: Array, rate: Array) -> bytes:
    import wave

    if rate < 1 or not audio.shape[1]:
        raise InvalidArgumentError("the sample rate and the number of channels must be positive")
    levels = np.trunc(audio.astype(np.float64) * _FULL_SCALE + np.copysign(0.5, audio))
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((audio.shape[1], 2, int(rate), len(audio), "NONE", ""))
        file.writeframes(levels.clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16).tobytes())
    return buffer.getvalue()


def _spectrogram_shape(audio: Tensor, *, window_size: int, stride: int) -> Dims:
    if window_size < 2 or stride < 1:
        raise InvalidArgumentError(f"window_size must be over 1 and stride over 0, not {window_size} and {stride}")
    samples, channels = audio.dims_of_rank(2, "the input")
    frames = max((samples - window_size) // stride + 1, 0) if dims.known(samples) else UNKNOWN
    return channels, frames, (1 << (window_size - 1).bit_length() - 1) + 1


@composite("AudioSpectrogram(input: float32) -> spectrogram: float32", rule=_spectrogram_shape)
def _spectrogram(audio: Tensor, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Tensor:
    channels, count, bins = _spectrogram_shape(audio, window_size=window_size, stride=stride)
    # In single precision the rounding of loud bins would swamp the quiet ones, which a logarithm then magnifies.
    lines = raw.Cast(raw.Transpose(audio, [1, 0])[..., None], DstT=dtypes.float64)
    frames = raw._Windows(lines, size=(window_size,), strides=(stride,), dilations=(1,))
    tapered = raw.Reshape(frames, [channels, count, window_size]) * np.hanning(window_size + 1)[:-1]
    length = 2 * (bins - 1)
    spectrum = raw.RFFT(
        raw.Pad(tapered, [[0, 0], [0, 0], [0, length - window_size]]), [length], Tcomplex=dtypes.complex128
    )
    magnitude = raw.Cast(raw.ComplexAbs(spectrum, Tout=dtypes.float64), DstT=dtypes.float32)
    return raw.Square(magnitude) if magnitude_squared else magnitude


def _mel(hertz: Array | float) -> Array:
    return 1127 * np.log1p(hertz / 700)


def _mel_filters(bins: int, rate: int, channels: int, lowest: float, highest: float) -> Array:
    """Overlapping triangles, evenly spaced in mels, as `[bins, channels]`."""
    if bins < 2 or rate < 1 or not 0 <= lowest < highest:
        raise InvalidArgumentError(f"{bins} bins at {rate} Hz have no band from {lowest} to {highest} Hz")
    spacing, numbers = 0.5 * rate / (bins - 1), np.arange(bins)[:, None]
    position = (_mel(numbers * spacing) - _mel(lowest)) / (_mel(highest) - _mel(lowest)) * (channels + 1)
    in_band = (numbers >= int(1.5 + lowest / spacing)) & (numbers <= int(highest / spacing))
    return np.maximum(1 - np.abs(position - np.arange(1, channels + 1)), 0) * in_band


@composite(
    "Mfcc(spectrogram: float32, sample_rate: int32) -> output: float32",
    rule=lambda x, _, *, dct_coefficient_count: (*x.dims_of_rank(3, "the spectrogram")[:2], dct_coefficient_count),
    by_value=["sample_rate"],
)
def _mfcc(
    power: Tensor, rate: int, *, upper_frequency_limit: float = 4000.0, lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40, dct_coefficient_count: int = 13,
) -> Tensor:  # fmt: skip
    (*leading, bins), channels = power.dims, filterbank_channel_count
    if not 0 < dct_coefficient_count <= channels:
        raise InvalidArgumentError(f"cannot take {dct_coefficient_count} coefficients of {channels} channels")
    filters = _mel_filters(bins, rate, channels, lower_frequency_limit, upper_frequency_limit)
    bands = raw.MatMul(raw.Sqrt(raw.Reshape(power, [math.prod(leading), bins])), convert(filters, power.dtype))
    cosines = np.cos(np.outer(np.arange(channels) + 0.5, np.arange(dct_coefficient_count)) * math.pi / channels)
    cepstrum = raw.MatMul(raw.Log(raw.Maximum(bands, _LOG_FLOOR)), cosines * math.sqrt(2 / channels))
    return raw.Reshape(cepstrum, [*leading, dct_coefficient_count])
