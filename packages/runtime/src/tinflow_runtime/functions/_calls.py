"""What a `tf.function` does on every call: bind the arguments, find the trace, run it. Compiled by Cython."""

# Cython needs bare container types, and its decorators are untyped.

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memcpy

from tinflow_runtime import core
from tinflow_runtime.core.tracebacks import trimmed
from tinflow_runtime.core.tracking import DictWrapper, ListWrapper
from tinflow_runtime.functions import keys, nest

_EagerTensor = cython.declare(object, core.EagerTensor)
_ListWrapper = cython.declare(object, ListWrapper)
_DictWrapper = cython.declare(object, DictWrapper)
_RESOURCE = cython.declare(object, core.dtypes.resource)
_VARIANT = cython.declare(object, core.dtypes.variant)
_NUMERIC = cython.declare(dict, {dtype.numpy: dtype for dtype in core.dtypes.NUMBERS - {core.dtypes.bfloat16}})
_ndarray = cython.declare(object, np.ndarray)
_wrap = cython.declare(object, core.wrap)
_current = cython.declare(object, core.current)
_DEEPEST = cython.declare(cython.int, 200)
_run_eagerly = cython.declare(cython.bint, False)

#: Stands for the default of a parameter that has none.
MISSING = object()


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Makes every `tf.function` call its Python function directly, which helps in debugging."""
    global _run_eagerly
    _run_eagerly = run_eagerly


def functions_run_eagerly() -> bool:
    """Whether `run_functions_eagerly` is on."""
    return _run_eagerly


@cython.final
@cython.cclass
class Arguments:
    """The arguments of one call, split into the tensors and a description of all the rest."""

    tensors = cython.declare(list, visibility="readonly")
    #: The nesting, the dtypes and the Python values.
    words = cython.declare(list, visibility="readonly")
    shapes = cython.declare(list, visibility="readonly")
    symbolic = cython.declare(cython.bint, visibility="readonly")
    depth: cython.int

    @cython.cfunc
    def add(self, value: Any) -> cython.int:
        kind = type(value)
        if kind is _EagerTensor:
            dtype = value.dtype
            self.tensors.append(value)
            self.words.append(dtype)
            self.shapes.append(keys.shape_key(value) if dtype is _RESOURCE or dtype is _VARIANT else value.array.shape)
        elif kind is tuple or kind is list:
            self.add_node(kind, None, value)
        elif kind is bool or kind is int or kind is str or value is None:
            self.words.append((kind, value))
        elif kind is float:
            number: cython.double = value
            bits: int64_t = 0
            memcpy(cython.address(bits), cython.address(number), 8)
            self.words.append((kind, bits))
        elif kind is _ndarray and (dtype := _NUMERIC.get(value.dtype)) is not None:
            self.add(_wrap(value.copy(), dtype))
        elif kind is dict:
            names = nest.sorted_keys(value)
            self.add_node(kind, names, [value[name] for name in names])
        elif (kind is _ListWrapper or kind is _DictWrapper) and not value._self_deferred_dependencies:
            self.add(value._self_container)
        elif nest.is_nested(value, True):
            static, children = nest.open_node(value)
            self.add_node(value.__class__, keys.constant_key(static), children)  # A wrapper counts as its container.
        elif (tensor := keys.as_argument(value)) is not None:
            self.tensors.append(tensor)
            self.words.append(tensor.dtype)
            self.shapes.append(keys.shape_key(tensor))
            self.symbolic |= type(tensor) is not _EagerTensor
        else:
            self.words.append((kind, keys.constant_key(value)))
        return 0

    @cython.cfunc
    def add_node(self, kind: Any, static: Any, children: Any) -> cython.int:
        self.words.append((kind, static, len(children)))
        self.depth += 1
        if self.depth > _DEEPEST:
            raise ValueError(f"An argument of a tf.function contains itself, or is nested more than {_DEEPEST} deep")
        for child in children:
            self.add(child)
        self.depth -= 1
        return 0

    @cython.ccall
    def key(self) -> tuple:
        """Equal for the calls that no trace can tell apart."""
        return tuple(self.words + self.shapes)


@cython.ccall
def describe(args: tuple, kwargs: dict) -> Arguments:
    """Takes apart the arguments of a call, in the order of `nest.flatten((args, kwargs))`."""
    arguments: Arguments = Arguments.__new__(Arguments)
    arguments.tensors, arguments.words, arguments.shapes = [], [], []
    for value in args:
        arguments.add(value)
    if kwargs:
        arguments.words.append(None)
        arguments.add(kwargs)
    return arguments


@cython.final
@cython.cclass
class Parameters:
    """A Python function's parameters. Binding makes every argument positional that can be, and fills in defaults."""

    names = cython.declare(tuple, visibility="readonly")
    defaults = cython.declare(tuple, visibility="readonly")
    keyword_defaults = cython.declare(dict, visibility="readonly")

    def __init__(self, names: tuple, defaults: tuple, keyword_defaults: dict) -> None:
        self.names, self.defaults, self.keyword_defaults = names, defaults, keyword_defaults

    @cython.ccall
    def bind(self, args: tuple, kwargs: dict) -> tuple:
        """Returns the new `args` and `kwargs`. What is wrong with them is left for the function itself to report."""
        kwargs = {**self.keyword_defaults, **kwargs}
        filled: list = list(args)
        index: cython.Py_ssize_t
        for index in range(len(args), len(self.names)):
            value = kwargs.pop(self.names[index], self.defaults[index])
            if value is MISSING:
                break
            filled.append(value)
        return tuple(filled), kwargs


@cython.cclass
class Trace:
    """A traced function, ready to be called on flat tensors."""

    function = cython.declare(object, visibility="readonly")
    captures = cython.declare(tuple, visibility="readonly")
    _pack: Any
    _run: Any
    _closed: cython.bint

    def __init__(self, function: Any, captures: Any, pack: Any) -> None:
        """`pack` nests the flat tuple of results; None picks the only one."""
        self.function, self.captures, self._pack = function, tuple(captures), pack
        self._closed = all([type(tensor) is _EagerTensor for tensor in self.captures])  # noqa: C419

    @cython.ccall
    def call_flat(self, tensors: list, symbolic: cython.bint = True) -> Any:
        """Returns the structured results. Unless `symbolic`, the caller vouches that all `tensors` are eager."""
        state = _current()
        inputs = tuple(tensors) + self.captures
        if symbolic or not self._closed or state.tracer is not None or state.dispatcher is not None or state.recorders:
            outputs = self.function(*inputs)
        else:
            if self._run is None:
                self._run = self.function.run
            try:
                outputs = self._run(inputs)
            except Exception as error:
                raise trimmed(error)  # noqa: B904
        return outputs[0] if self._pack is None else self._pack(outputs)


@cython.cclass
class TraceTable:
    """Which trace served each kind of call so far."""

    __weakref__ = cython.declare(object)
    parameters = cython.declare(Parameters, visibility="public")
    recent = cython.declare(dict, visibility="public")
    calls = cython.declare(int64_t, visibility="readonly")


@cython.cclass
class Caller:
    """The calling half of a `tf.function`. A subclass provides `python_function`, `_miss` and `_table_for`."""

    _table = cython.declare(TraceTable, visibility="public")
    #: The object of which this is a bound method, if any.
    _instance = cython.declare(object, visibility="public")
    _method_tables = cython.declare(dict, visibility="public")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _run_eagerly:
            return cython.cast(object, self).python_function(*args, **kwargs)
        table = self._table
        table.calls += 1
        parameters = table.parameters
        if kwargs or len(args) < len(parameters.names) or parameters.keyword_defaults:
            args, kwargs = parameters.bind(args, kwargs)
        arguments = describe(args, kwargs)
        trace: Trace = table.recent.get(arguments.key())
        if trace is None:
            return cython.cast(object, self)._miss(args, kwargs, arguments)
        return trace.call_flat(arguments.tensors, arguments.symbolic)

    def __get__(self, instance: Any, owner: Any) -> Any:
        if instance is None or self._instance is not None:
            return self
        bound: Caller = Caller.__new__(type(self))
        bound._table = self._method_tables.get(id(instance)) or cython.cast(object, self)._table_for(instance)
        bound._instance = instance
        cython.cast(object, bound).__dict__ = cython.cast(object, self).__dict__
        return bound
