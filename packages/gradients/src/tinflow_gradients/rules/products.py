"""Gradients of matrix products and convolutions. Transposes are attrs of the products, never ops."""

from __future__ import annotations

from tinflow_gradients.calculus import conj
from tinflow_gradients.registry import derivative
from tinflow_gradients.shapes import Like, cast, count, dims_of, shape_of, size_of
from tinflow_runtime.core import DType, Tensor, raw


def _matmul(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    return raw.MatMul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def _matmul_by_a(g: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    return _matmul(conj(b), g, transpose_b, True) if transpose_a else _matmul(g, conj(b), False, not transpose_b)


def _matmul_by_b(g: Tensor, a: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
    return _matmul(g, conj(a), True, transpose_a) if transpose_b else _matmul(conj(a), g, not transpose_a, False)


derivative("MatMul", _matmul_by_a, _matmul_by_b)


def _batch_by_x(g: Tensor, y: Tensor, x_dtype: DType, adj_x: bool, adj_y: bool) -> Tensor:
    y = cast(y, g.dtype)
    product = raw.BatchMatMulV2(y, g, adj_x=adj_y, adj_y=True) if adj_x else raw.BatchMatMulV2(g, y, adj_y=not adj_y)
    return cast(product, x_dtype)


def _batch_by_y(g: Tensor, x: Tensor, y_like: Like, y_dtype: DType, adj_x: bool, adj_y: bool) -> Tensor:
    x = cast(x, g.dtype)
    if not adj_x and len(dims_of(y_like) or ()) == 2:
        # One matrix served the whole batch, so one long product replaces a product each and their sum.
        x, g = (raw.Reshape(each, [count(each, 0, -1), size_of(each, -1)]) for each in (x, g))
    product = raw.BatchMatMulV2(g, x, adj_x=True, adj_y=adj_x) if adj_y else raw.BatchMatMulV2(x, g, adj_x=not adj_x)
    return cast(product, y_dtype)


derivative("BatchMatMul BatchMatMulV2 BatchMatMulV3", _batch_by_x, _batch_by_y, broadcasts=True)


def _convolution(forward: str, by_input: str, by_filter: str) -> None:
    """A convolution and its two derivatives are the three faces of one trilinear form."""
    convolve, to_input, to_filter = (getattr(raw, name) for name in (forward, by_input, by_filter))
    derivative(
        forward,
        lambda g, x_like, filter, attrs: to_input(shape_of(x_like), filter, g, **attrs),
        lambda g, x, filter_like, attrs: to_filter(x, shape_of(filter_like), g, **attrs),
    )
    derivative(
        by_input,
        None,
        lambda g, filter_like, out_backprop, attrs: to_filter(g, shape_of(filter_like), out_backprop, **attrs),
        lambda g, filter, attrs: convolve(g, filter, **attrs),
    )
    derivative(
        by_filter,
        lambda g, x_like, out_backprop, attrs: to_input(shape_of(x_like), g, out_backprop, **attrs),
        None,
        lambda g, x, attrs: convolve(x, g, **attrs),
    )


_convolution("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter")
_convolution("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")
_convolution("DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNativeBackpropFilter")
