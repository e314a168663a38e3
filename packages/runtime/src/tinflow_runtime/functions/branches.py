"""`tf.cond`, `tf.switch_case` and `tf.case`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tinflow_runtime.core import Tensor, convert, dtypes, raw
from tinflow_runtime.core.scopes import executing_eagerly
from tinflow_runtime.functions import nest
from tinflow_runtime.functions.subgraphs import Subgraph, all_captures

Branch = Callable[[], Any]


def cond(pred: Any, true_fn: Branch | None = None, false_fn: Branch | None = None, name: str | None = None) -> Any:
    """Returns `true_fn()` if the scalar `pred` is true, else `false_fn()`. Only that branch runs."""
    if not callable(true_fn) or not callable(false_fn):
        raise TypeError(f"true_fn and false_fn must be callable, but are {true_fn!r} and {false_fn!r}")
    if executing_eagerly():
        return true_fn() if pred else false_fn()
    name = name or "cond"
    return Branches({"true_fn": true_fn, "false_fn": false_fn}, "cond").choose(as_condition(pred), name)


def switch_case(
    branch_index: Any, branch_fns: Any, default: Branch | None = None, name: str | None = "switch_case"
) -> Any:
    """Runs the branch of that number. One out of range picks `default`, or the last branch if there is none.

    `branch_fns` is a list of callables, or a dict or a list of pairs that numbers them from 0 without gaps.
    """
    items = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    pairs: list[Any] = list(enumerate(items)) if all(map(callable, items)) else items
    if not pairs or sorted(number for number, _ in pairs) != list(range(len(pairs))):
        raise ValueError(f"The branches must be numbered 0, 1, 2... but are {[number for number, _ in pairs]}")
    branches = {f"branch {number}": branch for number, branch in sorted(pairs, key=lambda pair: pair[0])}
    if default is not None:
        branches["default"] = default
    if not all(map(callable, branches.values())):
        raise TypeError(f"Every branch must be callable, but they are {list(branches.values())}")
    index = convert(branch_index)
    if not index.dtype.is_integer:
        raise TypeError(f"branch_index must be an integer tensor, but is {index.dtype.name}")
    if executing_eagerly():
        number = int(index)
        return list(branches.values())[number if 0 <= number < len(branches) else -1]()
    if index.dtype is not dtypes.int32:
        index = raw.Cast(
            raw.Maximum(raw.Minimum(raw.Cast(index, DstT=dtypes.int64), len(branches)), -1), DstT=dtypes.int32
        )
    return Branches(branches, "case").switch(index, name or "switch_case")


def case(
    pred_fn_pairs: Sequence[tuple[Any, Branch]],
    default: Branch | None = None,
    exclusive: bool = False,
    strict: bool = False,
    name: str = "case",
) -> Any:
    """Runs the branch of the first true predicate, or else `default`. With `exclusive`, two true ones are an error."""
    pairs = list(pred_fn_pairs)
    if exclusive or default is None:
        count = raw.AddN([raw.Cast(as_condition(pred), DstT=dtypes.int32) for pred, _ in pairs])
        allowed = (count >= int(default is None)) & (count <= (1 if exclusive else len(pairs)))
        raw.Assert(allowed, ["tf.case needs one true condition, but the number of true ones is", count])
    otherwise = default or pairs.pop()[1]
    for pred, branch in reversed(pairs):
        otherwise = partial(cond, pred, branch, otherwise, name)
    result = otherwise()
    return result[0] if not strict and isinstance(result, list | tuple) and len(result) == 1 else result


def as_condition(value: Any) -> Tensor:
    """Returns a tensor with one element as a scalar bool, which is true where Python would find the value true."""
    tensor = convert(value)
    if tensor.ndim != 0:
        if any(size not in (None, 1) for size in tensor.shape.dims or ()):
            raise ValueError(
                f"A condition must be a scalar, but has shape {tensor.shape}; use tf.reduce_all or tf.reduce_any"
            )
        tensor = raw.Reshape(tensor, [])
    return tensor if tensor.dtype.is_bool else raw.NotEqual(tensor, b"" if tensor.dtype is dtypes.string else 0)


class Branches:
    """Alternatives that are traced side by side. Each takes all that any of them captured."""

    def __init__(self, branches: Mapping[str, Branch], name: str) -> None:
        self.labels = list(branches)
        self.graphs = [Subgraph(f"{name}_{label.removesuffix('_fn').replace(' ', '')}") for label in branches]
        #: What each branch returned. It may be changed, inside that branch's graph, until the op is made.
        self.returned = []
        for graph, branch in zip(self.graphs, branches.values(), strict=True):
            with graph.as_default():
                self.returned.append(branch())

    def choose(self, condition: Tensor, name: str) -> Any:
        """Adds an If over the two branches, and returns its results."""
        return self._add("If", condition, name, lambda first, second: {"then_branch": first, "else_branch": second})

    def switch(self, index: Tensor, name: str) -> Any:
        """Adds a Case over the branches, and returns its results."""
        return self._add("Case", index, name, lambda *functions: {"branches": functions})

    def _add(self, op: str, selector: Tensor, name: str, attrs: Callable[..., dict[str, Any]]) -> Any:
        columns, layouts = [], []
        for graph, label, returned in zip(self.graphs, self.labels, self.returned, strict=True):
            with graph.as_default():
                results, layout = graph.results(returned, label)
            columns.append(results)
            layouts.append(layout)
        types = [[None if result is None else result.dtype.name for result in results] for results in columns]
        for label, layout, names in zip(self.labels, layouts, types, strict=True):
            layouts[0].require_same(layout, check_types=False)
            if names != types[0]:
                raise TypeError(
                    f"Branches must agree in dtypes, but {self.labels[0]} gives {types[0]} and {label} {names}"
                )
        captures = all_captures(self.graphs)
        functions = [
            graph.finish_sharing([result for result in results if result is not None], captures)
            for graph, results in zip(self.graphs, columns, strict=True)
        ]
        definition = getattr(raw, op if any(function.stateful for function in functions) else f"Stateless{op}")
        outputs = iter(definition(selector, captures, Tout=functions[0].output_dtypes, name=name, **attrs(*functions)))
        return nest.joined(layouts).pack([None if result is None else next(outputs) for result in columns[0]])
