# cython: cdivision=True, infer_types=True, boundscheck=False, wraparound=False
"""libjpeg's fancy upsampling and color conversion, for windows of a decoded image. Compiled by Cython."""

from __future__ import annotations

import cython

Size = cython.typedef(cython.Py_ssize_t)
Samples = cython.typedef(cython.p_uchar)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _find_neighbor(index: Size, start: Size, stop: Size) -> Size:
    """Returns an index in `[start, stop)` that holds the second nearest sample of a plane that was doubled."""
    return min(index + 1, stop - 1) if index & 1 else max(index - 1, start)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _clamp(value: cython.int) -> cython.int:
    return min(max(value, 0), 255)


def interpolate_component(
    source: cython.const[cython.uchar][:, :, ::1],
    window: cython.uchar[:, :, ::1],
    component: Size,
    top: Size,
    left: Size,
    first_column: Size,
    is_vertical: cython.bint,
    is_horizontal: cython.bint,
) -> None:
    """Writes to `window` the interpolation of a component whose samples are replicated in `source`.

    The window's corner is at `top` and `left`. Only the columns from `first_column` to its right edge are read.
    """
    bottom, right, step = top + window.shape[0], left + window.shape[1], source.shape[2]
    if min(top, first_column, left - first_column, component) < 0 or bottom > source.shape[0]:
        raise ValueError("the window is not inside the source")
    if right > source.shape[1] or not component < step == window.shape[2]:
        raise ValueError("the window does not have the width or components of the source")
    row: Size
    column: Size
    with cython.nogil:
        for row in range(top, bottom):
            neighbor_row = _find_neighbor(row, 0, source.shape[0]) if is_vertical else row
            near = cython.cast(Samples, cython.address(source[row, 0, component]))
            far = cython.cast(Samples, cython.address(source[neighbor_row, 0, component]))
            output: Samples = cython.address(window[row - top, 0, component])
            # The rounding alternates between neighbors. These are libjpeg's biases, in sixteenths.
            even_bias: cython.int = (8 if is_vertical else 4) if is_horizontal else 4 + 4 * (row & 1)
            odd_bias: cython.int = (7 if is_vertical else 8) if is_horizontal else even_bias
            for column in range(left, right):
                nearest = column * step
                second = _find_neighbor(column, first_column, right) * step if is_horizontal else nearest
                total: cython.int = 9 * near[nearest] + 3 * (far[nearest] + near[second]) + far[second]
                output[(column - left) * step] = (total + (odd_bias if column & 1 else even_bias)) >> 4


def convert_ycc(pixels: cython.uchar[:, ::1]) -> None:
    """Converts rows of YCbCr to RGB, or of YCCK to CMYK, in place."""
    if pixels.shape[1] < 3:
        raise ValueError("pixels must have 3 or 4 components")
    inversion: cython.int = 255 if pixels.shape[1] == 4 else 0
    index: Size
    with cython.nogil:
        for index in range(pixels.shape[0]):
            pixel: Samples = cython.address(pixels[index, 0])
            luma: cython.int = (pixel[0] << 16) + 32768
            blue: cython.int = pixel[1] - 128
            red: cython.int = pixel[2] - 128
            pixel[0] = _clamp((luma + 91881 * red) >> 16) ^ inversion
            pixel[1] = _clamp((luma - 22554 * blue - 46802 * red) >> 16) ^ inversion
            pixel[2] = _clamp((luma + 116130 * blue) >> 16) ^ inversion
