"""Running one call on both libraries, eagerly and compiled, and comparing all that a user can see."""

import functools
import math
import warnings
from dataclasses import dataclass

import numpy as np
import tensorflow
from hypothesis import reject

import tinflow

from .drawing import Call, DTypeName

_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float32": 1e-4, "complex64": 1e-4}

CASES = {}


@dataclass(frozen=True)
class Case:
    """How to draw calls of one function.

    `view(tf, result)` reduces a result to what must agree, where that is less than all of it. `needs_rank`
    excuses a function from being traced on an input of unknown rank. `slack` multiplies the tolerance.
    """

    name: str
    draw: object
    view: object = None
    needs_rank: bool = False
    slack: float = 1

    def run(self, tf, call, tensors):
        feed = iter(tensors)
        args, kwargs = _map_arrays(lambda _: next(feed), (call.args, call.kwargs))
        args = [tf.as_dtype(str(arg)) if isinstance(arg, DTypeName) else arg for arg in args]
        kwargs = {key: tf.as_dtype(str(arg)) if isinstance(arg, DTypeName) else arg for key, arg in kwargs.items()}
        result = resolve(tf, self.name.partition(":")[0])(*args, **kwargs)
        return self.view(tf, result) if self.view else result


def case(names, prefix="", **options):
    """Registers a function from a `Draw` to a `Call`. A name may end in `:label`, to have several cases."""

    def register(draw):
        for name in names.split():
            assert prefix + name not in CASES, name
            CASES[prefix + name] = Case(prefix + name, draw, **options)
        return draw

    return register


def resolve(tf, name):
    """The object with this dotted name."""
    return functools.reduce(getattr, name.split("."), tf)


def _map_arrays(function, value):
    if isinstance(value, np.ndarray):
        return function(value)
    if isinstance(value, dict):
        return {key: _map_arrays(function, item) for key, item in value.items()}
    return type(value)(_map_arrays(function, item) for item in value) if isinstance(value, list | tuple) else value


def _leaves(value):
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, list | tuple) else [value]


def _attempt(function, *args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args)
    except Exception as error:
        return error


def assert_same(ours, theirs, scale=1):
    """Compares two results: their structure, and the dtype, shape and value of each tensor."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        return assert_same([ours[key] for key in theirs], list(theirs.values()), scale)
    if isinstance(theirs, list | tuple):
        assert isinstance(ours, list if isinstance(theirs, list) else tuple), f"{type(ours)} is not {type(theirs)}"
        assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, scale)
        return None
    if not tensorflow.is_tensor(theirs):
        assert not tinflow.is_tensor(ours), f"{ours!r} is not {theirs!r}"
        return np.testing.assert_equal(ours, theirs)
    assert (ours.dtype.name, ours.shape.as_list()) == (theirs.dtype.name, theirs.shape.as_list())
    if not (theirs.dtype.is_floating or theirs.dtype.is_complex):
        return np.testing.assert_array_equal(ours.numpy(), theirs.numpy())
    tolerance = _TOLERANCES.get(theirs.dtype.name, 1e-9) * scale
    wide = [np.asarray(x.numpy(), complex if theirs.dtype.is_complex else float) for x in (ours, theirs)]
    return np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance / 4)


def _static_shapes(tf, case, call, specs):
    """Traces the call. Returns the concrete function and the static shape of each result."""
    shapes = []

    def body(*tensors):
        result = case.run(tf, call, tensors)
        if isinstance(result, tf.Operation):
            return None
        shapes[:] = [leaf.shape for leaf in _leaves(result) if tf.is_tensor(leaf)]
        return result

    signature = [tf.TensorSpec(shape, dtype) for shape, dtype in specs]
    return tf.function(body, autograph=False).get_concrete_function(*signature), shapes


def _hides_rank(spec, tensor):
    """Whether a spec leaves open a rank: its own, or that of the shape or axes that the tensor may hold."""
    return spec[0] is None or (None in spec[0] and tensor.dtype.name == "int32" and tensor.ndim in (1, 2))


def check(case, draw):
    """Draws a call, and compares the libraries on it."""
    call = case.draw(draw)
    assert isinstance(call, Call)
    try:
        _compare(case, call, draw)
    except AssertionError as error:
        error.add_note(f"{case.name}: {call}")
        raise


def _compare(case, call, draw):
    arrays = []
    _map_arrays(arrays.append, (call.args, call.kwargs))
    tensors = [tinflow.constant(array) for array in arrays]
    theirs = _attempt(case.run, tensorflow, call, [tensorflow.constant(array) for array in arrays])
    if isinstance(theirs, tensorflow.errors.NotFoundError | tensorflow.errors.UnimplementedError):
        reject()  # TensorFlow has no kernel for this dtype or rank, so there is nothing to compare with.
    ours = _attempt(case.run, tinflow, call, tensors)
    if isinstance(theirs, Exception) or isinstance(ours, Exception):
        assert isinstance(ours, getattr(tinflow.errors, type(theirs).__name__, type(theirs))), (
            f"got {ours!r}, expected {theirs!r}"
        )
    else:
        assert_same(ours, theirs, case.slack)

    hidden = draw.pick(1, 0.5, 0)
    specs = [([None if draw.rng.random() < hidden else n for n in x.shape], x.dtype.name) for x in tensors]
    if specs and not case.needs_rank and draw.rarely():
        specs[0] = None, specs[0][1]
    their_trace = _attempt(_static_shapes, tensorflow, case, call, specs)
    our_trace = _attempt(_static_shapes, tinflow, case, call, specs)
    if isinstance(theirs, Exception):
        failure = our_trace if isinstance(our_trace, Exception) else _attempt(our_trace[0], *tensors)
        if not isinstance(failure, ValueError | TypeError | tinflow.errors.OpError):
            # Some checks read only static shapes, so TensorFlow may let the call pass too.
            assert not isinstance(their_trace, Exception), f"compiled for {specs}: {failure!r}"
            assert_same(failure, their_trace[0](*map(tensorflow.constant, arrays)), case.slack)
    elif isinstance(our_trace, Exception):
        assert isinstance(their_trace, Exception), f"cannot trace for {specs}: {our_trace!r}"
    else:
        compiled = _attempt(our_trace[0], *tensors)
        assert not isinstance(compiled, Exception), f"compiled for {specs}: {compiled!r}"
        assert_same(compiled, theirs, case.slack)
        actual = [leaf.shape.as_list() for leaf in _leaves(theirs) if tensorflow.is_tensor(leaf)]
        for shape, real in zip(our_trace[1], actual, strict=True):
            assert shape.is_compatible_with(real), f"for {specs} the static shape {shape} is not {real}"
        if not isinstance(their_trace, Exception) and not any(map(_hides_rank, specs, tensors)):
            for shape, other, real in zip(our_trace[1], their_trace[1], actual, strict=True):
                if other.rank is not None and other.is_compatible_with(real) and math.prod(real) > 1:
                    assert shape.is_subtype_of(other.as_list()), f"for {specs} the static shape {shape} is not {other}"
