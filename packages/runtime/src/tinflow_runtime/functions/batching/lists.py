"""Batching rules for lists. A batched list is one list of batched elements, so its positions must be shared."""

from __future__ import annotations

from typing import Any

from tinflow_runtime.core import raw
from tinflow_runtime.functions.batching.lanes import Lanes, Site, moved, rule


@rule("TensorListLength")
def _length(site: Site, handle: Lanes) -> Any:
    return Lanes(site(handle.tensor), False)


@rule("TensorListElementShape")
def _element_shape(site: Site, handle: Lanes) -> Any:
    # An unknown rank is never a wrong answer.
    shape = site(handle.tensor)
    return Lanes(shape[1:] if shape.ndim == 1 else raw.Cast(-1, DstT=shape.dtype), False)


@rule("TensorListPushBack TensorListResize TensorListSetItem")
def _write(site: Site, *args: Lanes) -> Any:
    return site(*site.operands([0] if site.op is raw.TensorListResize else [0, len(args) - 1]))


@rule("TensorListGather TensorListGetItem TensorListPopBack TensorListStack")
def _read(site: Site, *_: Any) -> Any:
    *operands, shape = site.operands([0])
    result = site(*operands, site.batch.element_shape(shape))
    return moved(result, 1, 0) if site.op in (raw.TensorListGather, raw.TensorListStack) else result


@rule("TensorListFromTensor")
def _from_tensor(site: Site, x: Lanes, shape: Lanes) -> Any:
    return site(moved(x.tensor, 0, 1), site.batch.element_shape(shape.shared))


@rule("TensorListScatterIntoExistingList")
def _scatter_into(site: Site, *_: Any) -> Any:
    handle, rows, indices = site.operands([0, 1])
    return site(handle, moved(rows, 0, 1), indices)


@rule("TensorListScatter TensorListScatterV2")
def _scatter(site: Site, *_: Any) -> Any:
    rows, indices, shape, *length = site.operands([0])
    return site(moved(rows, 0, 1), indices, site.batch.element_shape(shape), *length)
