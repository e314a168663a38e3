"""RGB to grayscale with the integer arithmetic of libpng 1.6.43, which mixes in linear light if a file has a gamma.

Gammas are fixed-point numbers in units of 1/100,000, as in the gAMA chunk.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from tinflow_runtime.core import Array

_UNIT_GAMMA, _SRGB_GAMMA = 100_000, 45_455
#: The weights 0.299, 0.587 and 0.114, in units of 2**-15.
_WEIGHTS = (9797, 19234, 3737)
#: The Adler-32 checksums of the ICC profiles that libpng recognizes as sRGB. A zlib stream ends with its checksum.
_SRGB_PROFILE_CHECKSUMS = (0x0A3FD9F6, 0x4909E5E1, 0xFD2144A1, 0x209C35D2, 0xA054D762, 0xF784F3FB, 0x0398F3FC)


def _is_significant(gamma: int) -> bool:
    return abs(gamma - _UNIT_GAMMA) > 5_000


def _invert_gamma(gamma: int) -> int:
    return int(_UNIT_GAMMA**2 / gamma + 0.5)


def _read_metadata(chunks: Iterable[tuple[bytes, bytes]], bit_depth: int) -> tuple[int, int]:
    """Returns the file's gamma and the number of significant bits in its samples."""
    gamma, significant_bits, is_srgb = _UNIT_GAMMA, bit_depth, False
    for name, data in chunks:
        if name == b"sRGB" or (name == b"iCCP" and int.from_bytes(data[-4:]) in _SRGB_PROFILE_CHECKSUMS):
            gamma, is_srgb = _SRGB_GAMMA, True
        elif name == b"gAMA" and len(data) == 4 and 16 <= (value := int.from_bytes(data)) <= 625_000_000:
            if not is_srgb or not _is_significant(round(_SRGB_GAMMA * _UNIT_GAMMA / value)):
                gamma = value
        elif name == b"sBIT" and len(data) >= 3 and all(0 < bits <= bit_depth for bits in data):
            significant_bits = max(data[:3])
    return gamma, significant_bits


@lru_cache(maxsize=16)
def _build_gamma_table(gamma: int, index_bits: int, bit_depth: int) -> Array:
    indices, max_index, max_value = np.arange(1 << index_bits), (1 << index_bits) - 1, (1 << bit_depth) - 1
    if _is_significant(gamma):
        table = np.floor(max_value * (indices / max_index) ** (gamma * 1e-5) + 0.5)
    else:
        table = (indices * max_value + len(indices) // 2) // max_index
    return table.astype(f"u{bit_depth // 8}")


def _build_rounding_table(gamma: int, index_bits: int) -> Array:
    """Maps 16-bit samples, reduced to `index_bits` bits, to the nearest multiple of 257."""
    midpoints = np.floor(65535 * ((np.arange(255) * 257 + 128) / 65535) ** (gamma * 1e-5) + 0.5).astype(np.int64)
    bounds = (midpoints * ((1 << index_bits) - 1) + 32768) // 65535
    return (np.searchsorted(bounds, np.arange(1 << index_bits)) * 257).astype(np.uint16)


def _mix_channels(planes: Iterable[Array], rounding: int) -> Array:
    red, green, blue = (plane * np.uint32(weight) for plane, weight in zip(planes, _WEIGHTS, strict=True))
    return (red + green + blue + rounding) >> 15


def convert_to_gray(color: Array, chunks: Iterable[tuple[bytes, bytes]], keeps_16_bits: bool) -> Array:
    """Returns one channel from three. `chunks` has the name and data of the chunks that describe the colors."""
    bit_depth, (red, green, blue) = 8 * color.itemsize, np.moveaxis(color, 2, 0)
    gamma, significant_bits = _read_metadata(chunks, bit_depth)
    inverse = _invert_gamma(gamma)
    if not _is_significant(gamma) and not _is_significant(inverse):
        return _mix_channels((red, green, blue), 1 << 14 if bit_depth == 16 else 0).astype(color.dtype)[..., None]

    index_bits = max(8, significant_bits if keeps_16_bits else min(significant_bits, 11))
    shift = bit_depth - index_bits
    to_linear = _build_gamma_table(inverse, index_bits, bit_depth)
    from_linear = _build_gamma_table(_invert_gamma(inverse), index_bits, bit_depth)
    linear = _mix_channels((to_linear.take(plane >> shift) for plane in (red, green, blue)), 1 << 14)
    # A pixel that is already gray is not mixed, but still loses the bits that the tables do not index.
    if bit_depth == 16 and not keeps_16_bits:
        identity = _build_rounding_table(int(gamma * 1e-5 * inverse + 0.5), index_bits)
    else:
        identity = _build_gamma_table(_UNIT_GAMMA, index_bits, bit_depth)
    is_gray = (red == green) & (red == blue)
    return np.where(is_gray, identity.take(red >> shift), from_linear.take(linear >> shift))[..., None]
