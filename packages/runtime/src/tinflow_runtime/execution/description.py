"""What all builders collect: an op or a function, its inputs and its attrs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from tinflow_env.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from tinflow_runtime.core import OPS, EagerTensor, Function, Op, Tensor, convert, dims, raw


class Description:
    """An op's call in the making. Each method that adds to it returns it, so calls can be chained."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions
        self._target: Op | Function | None = None
        self.inputs: list[Any] = []
        self.attrs: dict[str, Any] = {}

    def _start(self, name: str) -> None:
        target = OPS.get(name) or self._functions.get(name)
        if target is None:
            raise NotFoundError(f"There is no op or function named {name!r}")
        self._target, self.inputs, self.attrs = target, [], {}

    def _check_open(self) -> None:
        if self._target is None:
            raise FailedPreconditionError("The builder has no op yet; call reset with an op's name first")

    def _tensor(self, value: Any) -> Tensor:
        return convert(value)

    def add_input(self, tensor: Any) -> Self:
        """Adds the next input, in the order of the op's definition."""
        self._check_open()
        self.inputs.append(self._tensor(tensor))
        return self

    def add_input_list(self, tensors: Iterable[Any]) -> Self:
        """Adds the next input where that is a list, even one of a single tensor."""
        self._check_open()
        self.inputs.append(tuple(map(self._tensor, tensors)))
        return self

    def set_attr(self, name: str, value: Any) -> Self:
        """Sets an attr to a string, number, bool, `DType`, `TensorShape`, tensor, `Function`, or a list of those."""
        self._check_open()
        self.attrs[name] = _attr_value(value)
        return self

    def add_attrs(self, other: Description | Mapping[str, Any]) -> Self:
        """Sets those of another op's attrs that are not set yet."""
        for name, value in (other.attrs if isinstance(other, Description) else other).items():
            if name not in self.attrs:
                self.set_attr(name, value)
        return self

    def _call(self) -> tuple[Op, tuple[Any, ...], dict[str, Any]]:
        """The arguments for `execute`. Type and length attrs follow from the inputs, and defaults fill the rest."""
        self._check_open()
        if isinstance(self._target, Function):
            return self._function_call(self._target)
        assert self._target is not None
        op, args = self._target, tuple(self.inputs)
        parameters = op.signature.inputs
        if [type(arg) is tuple for arg in args] != [parameter.is_list for parameter in parameters]:
            wanted = [f"the list {p.name}" if p.is_list else p.name for p in parameters]
            given = ["a list" if type(arg) is tuple else "a tensor" for arg in args]
            raise InvalidArgumentError(f"{op.name} takes {wanted}, but was given {given}")
        attrs = {**op.defaults, **self.attrs}
        for name, inferred in op.signature.bind(args).items():
            if self.attrs.get(name, inferred) != inferred:
                raise InvalidArgumentError(
                    f"{op.name} has {name}={self.attrs[name]!r}, but its inputs say {inferred!r}"
                )
            if name not in op.defaults:
                attrs.pop(name, None)
        return op, args, attrs

    def _function_call(self, function: Function) -> tuple[Op, tuple[Any, ...], dict[str, Any]]:
        given = [getattr(tensor, "dtype", None) for tensor in self.inputs]
        if self.attrs or given != [tensor.dtype for tensor in function.inputs]:
            raise InvalidArgumentError(f"{function!r} was given the dtypes {given} and the attrs {list(self.attrs)}")
        for parameter, tensor in zip(function.inputs, self.inputs, strict=True):
            dims.merge(parameter.known_dims, tensor.known_dims)
        op = (raw.StatefulPartitionedCall if function.stateful else raw.PartitionedCall).prepare()
        return op, (tuple(self.inputs),), {**op.defaults, "f": function, "Tout": function.output_dtypes}


def _attr_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_attr_value, value))
    if isinstance(value, EagerTensor):
        return value.array
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
