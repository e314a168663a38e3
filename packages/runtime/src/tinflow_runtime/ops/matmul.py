"""Matrix products."""

from __future__ import annotations

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import Array, Dims, DType, Tensor, composite, dims, primitive, raw
from tinflow_runtime.core.dtypes import NUMBERS
from tinflow_runtime.ops.precision import upcast_array


def _product_shape(a: Dims, b: Dims, transpose_a: bool, transpose_b: bool) -> Dims:
    if min(len(a), len(b)) < 2:
        raise InvalidArgumentError("both inputs must have rank 2 or more")
    rows, depth = a[-2:][:: -1 if transpose_a else 1]
    other_depth, columns = b[-2:][:: -1 if transpose_b else 1]
    dims.same_size(depth, other_depth, "Matrix size-incompatible: the inner sizes")
    return (*dims.broadcast(a[:-2], b[:-2]), rows, columns)


def _product(a: Array, b: Array) -> Array:
    if a.itemsize == 2:
        a, b = upcast_array(a), upcast_array(b)
    # On matrices `dot` starts sooner, but it multiplies by a single element without minding NaN.
    return a.dot(b) if a.ndim == b.ndim == 2 and a.shape[1] > 1 else a @ b


def _matmul_kernel(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    return _product(a.T if transpose_a else a, b.T if transpose_b else b)


@primitive("MatMul(a: T, b: T) -> product: T", kernel=_matmul_kernel, T=NUMBERS)
def _matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Dims:
    return _product_shape(a.dims_of_rank(2, "a"), b.dims_of_rank(2, "b"), transpose_a, transpose_b)


def _batch_kernel(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    return _product(x.conj().mT if adj_x else x, y.conj().mT if adj_y else y)


@primitive("BatchMatMulV2(x: T, y: T) -> output: T", kernel=_batch_kernel, T=NUMBERS)
def _batch_matmul(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Dims:
    return _product_shape(x.dims, y.dims, adj_x, adj_y)


@composite("BatchMatMul(x: T, y: T) -> output: T", T=NUMBERS)
def _batch_matmul_v1(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return raw.BatchMatMulV2(x, y, adj_x=adj_x, adj_y=adj_y)


@composite("BatchMatMulV3(x: Ta, y: Tb) -> output: Tout", Ta=NUMBERS, Tb=NUMBERS)
def _batch_matmul_v3(x: Tensor, y: Tensor, *, Tout: DType, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return raw.BatchMatMulV2(raw.Cast(x, DstT=Tout), raw.Cast(y, DstT=Tout), adj_x=adj_x, adj_y=adj_y)
