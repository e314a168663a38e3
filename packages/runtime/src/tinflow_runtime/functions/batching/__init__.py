"""`tf.vectorized_map`: runs a function on all rows at once, by replacing each op with one that has a leading axis.

A row is called a lane here. `lanes` has the vocabulary, `interpreter` walks a function, and the other modules hold the
rules. All of them are imported on first use.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tinflow_runtime.core import IndexedSlices, Spec, Tensor, convert
from tinflow_runtime.functions import nest
from tinflow_runtime.functions.autograph import converted
from tinflow_runtime.functions.rows import common_length
from tinflow_runtime.functions.subgraphs import Subgraph


def vectorized_map(fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True) -> Any:
    """Like `tf.map_fn`, but traces `fn` once and runs each of its ops on all rows together.

    The rows must not depend on each other. A tensor of `elems` with a single row gives it to every call. What cannot
    be vectorised runs in a loop, or is a ValueError if `fallback_to_while_loop` is off.
    """
    from tinflow_runtime.functions.batching import control, indexing, layout, lists, numeric  # noqa: F401
    from tinflow_runtime.functions.batching.interpreter import call_on_lanes
    from tinflow_runtime.functions.batching.lanes import Batch, Lanes

    leaves, structure = nest.split(elems)
    tensors = [convert(leaf) for leaf in leaves]
    is_shared = [tensor.ndim != 0 and tensor.shape[0] == 1 for tensor in tensors]
    count = common_length([x for x, shared in zip(tensors, is_shared, strict=True) if not shared] or tensors)
    args = [Lanes(x[0], False) if shared else Lanes(x, True) for x, shared in zip(tensors, is_shared, strict=True)]

    graph = Subgraph("row")
    # As in TensorFlow, the random ops of `fn` are numbered together with those of the enclosing graph.
    graph.next_op_seed = graph.outer.next_op_seed if graph.outer else 0
    with graph.as_default():
        rows = [graph.parameter(Spec(x.dtype, x.known_dims and x.dims[1:])) for x in tensors]
        returned = nest.map_structure(_dense, converted(fn)(structure.pack(rows)))
        results, result_structure = graph.results(returned, "fn")
    if graph.outer:
        graph.outer.next_op_seed = graph.next_op_seed
    function = graph.finish([result for result in results if result is not None])
    args += [Lanes(tensor, False) for tensor in graph.captures]
    outputs = iter(call_on_lanes(function, args, Batch(count, fallback_to_while_loop)))
    return result_structure.pack([None if result is None else next(outputs) for result in results])


def _dense(value: Any) -> Tensor | Any:
    return convert(value) if isinstance(value, IndexedSlices) else value
