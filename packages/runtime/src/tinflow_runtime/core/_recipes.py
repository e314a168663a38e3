"""A composite's body, or another pure function, written down as the ops that it calls. Compiled by Cython.

On small tensors most of such a function's time goes on its Python: looking at shapes and making constants. That is
the same on every call with the same shapes, so it is done once.
"""

from __future__ import annotations

import math
from typing import Any

import cython
from cython.cimports.cpython.list import PyList_GetItem
from cython.cimports.cpython.long import PyLong_AsSsize_t
from cython.cimports.tinflow_runtime.core._dispatch import (
    Dispatchable,
    current,
    execute,
    ops,
    plan_for,
    run_eagerly,
    run_plan,
)
from cython.cimports.tinflow_runtime.core._kernels import Plan
from cython.cimports.tinflow_runtime.core._keys import Key, add_value, finish
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, wrap

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import engine
from tinflow_runtime.core._loops import LARGE
from tinflow_runtime.core.dims import NotKnown
from tinflow_runtime.core.function import trace
from tinflow_runtime.core.inference import Abstract, output_specs, static_value
from tinflow_runtime.core.scopes import tracing
from tinflow_runtime.core.signature import flatten, map_args

# What depends on constants alone is computed once, and kept if it has no more elements than this.
_LARGEST_CONSTANT = 1024
_RECIPES_KEPT = cython.declare(cython.Py_ssize_t, 256)
_UNSEEN = cython.declare(object, object())


@cython.cfunc
def _value(arg: Any, values: list) -> Any:
    """An argument of a step: the number of an earlier value, a constant, or a tuple of those."""
    if type(arg) is int:
        return cython.cast(object, PyList_GetItem(values, PyLong_AsSsize_t(arg)))
    return _values(arg, values) if type(arg) is tuple else arg


@cython.cfunc
def _values(args: tuple, values: list) -> tuple:
    count: cython.Py_ssize_t = len(args)
    if count == 1:
        return (_value(args[0], values),)
    if count == 2:
        return _value(args[0], values), _value(args[1], values)
    if count == 3:
        return _value(args[0], values), _value(args[1], values), _value(args[2], values)
    return tuple([_value(arg, values) for arg in args])


@cython.final
@cython.cclass
class _Step:
    """One op of a recipe. Its inputs always have the same shapes, so it keeps its plan unless their values matter."""

    op: Dispatchable
    operands: tuple
    attrs: dict
    keeps_plan: cython.bint
    plan: Any
    #: For an op that has `loops`: the operands again, and how many there are.
    first: Any
    last: Any
    count: cython.int

    def __init__(self, op: Dispatchable, operands: tuple, attrs: dict) -> None:
        self.op, self.operands, self.attrs = op, operands, attrs
        if op.loops is not None and op.attempt is None:
            self.first, self.last, self.count = operands[0], operands[-1], len(operands)
        by_value = flatten([operand for operand, wanted in zip(operands, op.by_value, strict=True) if wanted])
        self.keeps_plan = int not in map(type, by_value)

    @cython.cfunc
    def run(self, values: list) -> cython.void:
        """Appends the op's outputs to `values`."""
        if self.count:
            x, y = _value(self.first, values), _value(self.last, values)
            result = self.op.loops.run(cython.cast(EagerTensor, x), cython.cast(EagerTensor, y), self.count)
            if result is not None:
                values.append(result)
                return
        args = _values(self.operands, values)
        if self.op.attempt is not None:
            values += run_eagerly(self.op, args, self.attrs)
            return
        plan = self.plan
        if plan is None:
            plan = plan_for(self.op, args, self.attrs)
            self.plan = plan if self.keeps_plan else None
        for output in run_plan(plan, args):
            values.append(output)


@cython.cclass
class Recipe(Plan):
    """Values are numbered from the inputs on, in the order in which the steps make them."""

    def __init__(self, op: Any, steps: list, results: tuple, takes_lists: bool) -> None:
        self._op, self._steps, self._results, self._takes_lists = op, steps, results, takes_lists

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        values: list = flatten(args) if self._takes_lists else list(args)
        try:
            self._follow(values)
        except InvalidArgumentError as error:
            raise self._op.failure(error, args) from None
        return _values(self._results, values)

    @cython.cfunc
    def _follow(self, values: list) -> cython.void:
        step: _Step
        # Under a tracer or a dispatcher, a step can give a tensor that has no array, which a plan must not get.
        is_plain: cython.bint = current().is_plain()
        for step in self._steps:
            if is_plain:
                step.run(values)
            else:
                values += run_eagerly(step.op, _values(step.operands, values), step.attrs)


@cython.final
@cython.cclass
class Replayed:
    """A function without effects, which on eager tensors is replaced by its recipe for their shapes.

    Its arguments are tensors and plain data, or sequences of those, and it returns a tensor or a list of tensors and
    Nones. It may look at the values of the tensors at the positions `by_value`. In any other case, and whenever a
    tracer or a recorder has to see its ops, it is simply called.
    """

    def __init__(self, function: Any, by_value: Any = ()) -> None:
        self.function, self._recipes = function, {}
        self._by_value = sum({1 << position for position in by_value})

    def __call__(self, first: Any, *others: Any) -> Any:
        return self.call(first, list(others))

    @cython.cfunc
    def call(self, first: Any, others: list) -> Any:
        result = self.replay(first, others)
        return self.function(first, *others) if result is None else result

    @cython.cfunc
    def replay(self, first: Any, others: list) -> Any:
        """The function's result, or None if it has to be called."""
        state = current()
        if not state.is_plain() or state.recorders:
            return None
        key = cython.declare(Key)
        key.used = key.has_gaps = 0
        values: list = []
        by_value: cython.ulonglong = self._by_value
        add_value(cython.address(key), first, by_value & 1, values)
        for argument in others:
            by_value >>= 1
            add_value(cython.address(key), argument, by_value & 1, values)
        words = finish(cython.address(key))
        if key.has_gaps or words is None:
            return None
        found = self._recipes.get(words, _UNSEEN)
        if found is _UNSEEN:
            if len(self._recipes) >= _RECIPES_KEPT:
                self._recipes.clear()
            found = self._recipes[words] = self._write([first, *others])
        if found is None:
            return None
        recipe = cython.cast(Recipe, found)
        recipe._follow(values)
        results = recipe._results[0]
        return list(_values(results, values)) if type(results) is tuple else _value(results, values)

    def _write(self, arguments: list) -> Recipe | None:
        writer = _Writer()
        inputs = [x if self._by_value >> index & 1 else writer.stand_in(x) for index, x in enumerate(arguments)]
        if any([tensor.dtype.kind == "O" for tensor in writer.inputs]):  # noqa: C419
            return None  # What a handle refers to is not part of the key.
        try:
            with tracing(writer):
                result = self.function(*inputs)
            return writer.finish(None, (tuple(result) if type(result) is list else result,), False)
        except Exception:
            return None  # If the function is at fault, calling it will say so.


def is_writing() -> bool:
    """Whether a recipe is being written, so that a tensor's value is unknown only for the moment."""
    return type(current().tracer) is _Writer


class _Writer:
    """The tracer that writes a recipe."""

    def __init__(self) -> None:
        self.steps: list[Any] = []
        #: The number of the value that each tensor stands for, by its `uid`.
        self.numbers: dict[int, int] = {}
        self.count = 0
        self.inputs: list[Abstract] = []
        #: How many elements each step makes, but for those that take sizes or axes, which are mostly views.
        self.passes: list[int] = []

    def new(self, spec: Any) -> Abstract:
        tensor = Abstract(spec)
        self.numbers[tensor.uid] = self.count
        self.count += 1
        return tensor

    def stand_in(self, value: Any) -> Any:
        """An argument, with the next inputs in place of its tensors."""
        if type(value) is tuple or type(value) is list:
            return type(value)([self.stand_in(item) for item in value])
        if not isinstance(value, EagerTensor):
            return value
        self.inputs.append(self.new(value.spec.without_value()))
        return self.inputs[-1]

    def reference(self, tensor: Any) -> Any:
        return tensor if isinstance(tensor, EagerTensor) else self.numbers[tensor.uid]

    def constant(self, tensor: EagerTensor) -> EagerTensor:
        return tensor

    def add(self, op: Any, args: tuple, attrs: dict, name: Any) -> tuple:
        specs = output_specs(op, args, attrs)
        if op.stateful or not all([spec.is_concrete for spec in specs]):  # noqa: C419
            raise NotKnown
        if op.name in ("Identity", "StopGradient") and isinstance(args[0], Abstract):
            same = Abstract(specs[0])  # It needs no step, but a tape must be able to tell the two apart.
            self.numbers[same.uid] = self.reference(args[0])
            return (same,)
        values = [static_value(Abstract(spec)) for spec in specs]
        if specs and all([value is not None for value in values]):  # noqa: C419
            return tuple([wrap(value, spec.dtype) for value, spec in zip(values, specs, strict=True)])
        size = sum([math.prod(spec.dims or ()) for spec in specs])
        if size <= _LARGEST_CONSTANT and all([isinstance(arg, EagerTensor) for arg in flatten(args)]):  # noqa: C419
            with tracing(None):
                constants = run_eagerly(op, args, attrs)
            if all([type(constant) is EagerTensor for constant in constants]):  # noqa: C419
                return constants
        if not any(op.by_value):
            self.passes.append(size)
        return self.step(op, args, attrs, specs)

    def step(self, op: Any, args: tuple, attrs: dict, specs: list) -> tuple:
        self.steps.append(_Step(op, map_args(self.reference, args), attrs))
        return tuple([self.new(spec) for spec in specs])

    def fuse(self, results: tuple) -> tuple:
        """Replaces the steps by one call of a compiled function, and returns what then stands for `results`."""
        made = [x for x in flatten(results) if isinstance(x, Abstract)]

        def body(*inputs: Any) -> list:
            step: _Step
            values = list(inputs)
            for step in self.steps:
                values += execute(step.op, _values(step.operands, values), step.attrs)
            return [values[self.reference(x)] for x in made]

        function, constants = trace(body, [x.spec for x in self.inputs], "fused")
        if (runner := engine.active.function_runner(function)) is None:
            return results
        for node in function.nodes:
            node.origin = None  # It will serve other lines than the one that is running.
        self.steps, self.count = [], len(self.inputs)
        specs = [x.spec for x in made]
        attrs = {"Tout": function.output_dtypes, "f": function}
        outputs = iter(self.step(ops["PartitionedCall"].prepare(), ((*self.inputs, *constants),), attrs, specs))
        cython.cast(_Step, self.steps[0]).plan = lambda args: runner(args[0])
        return map_args(lambda x: next(outputs) if isinstance(x, Abstract) else x, results)

    def finish(self, op: Any, results: tuple, takes_lists: bool) -> Recipe:
        """The recipe. Where its steps add up to the work of a large op, it has them fused."""
        if len(self.passes) > 1 and sum(self.passes) >= LARGE:
            results = self.fuse(results)
        taken = set(range(len(self.inputs)))

        def own(x: Any) -> Any:
            """Each call's results must be tensors of their own, which an input or a constant is not."""
            if x is None:
                return None
            if isinstance(x, EagerTensor) or self.reference(x) in taken:
                (x,) = self.step(ops["Identity"].prepare(), (x,), {}, [x.spec.without_value()])
            taken.add(self.reference(x))
            return self.reference(x)

        return Recipe(op, self.steps, map_args(own, results), takes_lists)


def write(op: Any, args: tuple, attrs: dict) -> Recipe | None:
    """Returns the recipe of a composite for inputs like `args`, or None if its body depends on their values."""
    writer = _Writer()
    stand_ins = writer.stand_in(args)
    inputs = tuple([arg if wanted else other for arg, other, wanted in zip(args, stand_ins, op.by_value, strict=True)])
    try:
        with tracing(writer):
            results = op.expand(inputs, attrs)
    except NotKnown:
        return None
    return writer.finish(op, results, tuple in map(type, args))
