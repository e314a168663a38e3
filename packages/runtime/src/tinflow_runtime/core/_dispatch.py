"""`execute`, the one path that every op takes. Compiled by Cython.

Only what an eager op touches on each call lives here. Checking and planning a call is `Op.plan`'s job, done once
per combination of shapes, dtypes and attrs.
"""

from __future__ import annotations

import threading
from typing import Any

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.tinflow_runtime.core._conversion import convert
from cython.cimports.tinflow_runtime.core._kernels import Attempt, Plan
from cython.cimports.tinflow_runtime.core._keys import Key, add_tensors, add_value, finish
from cython.cimports.tinflow_runtime.core._loops import Loops
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, Operand, Tensor
from cython.cimports.tinflow_runtime.core._thread_state import PyThreadState_Get, PyThreadState_GetID

from tinflow_env.errors import NotFoundError
from tinflow_runtime.core.tracebacks import trimmed

_UNNAMED = cython.declare(object, object())
_PLANS_PER_OP = cython.declare(cython.Py_ssize_t, 512)


@cython.final
@cython.cclass
class State:
    """What this thread does with an op.

    A `tracer` (a graph, say) takes the op in place of running it. Otherwise a `dispatcher`, if there is one, runs
    it in place of `run_eagerly`, and places literals and new variables. Afterwards each of the `recorders` is told.
    """

    tracer: Any
    dispatcher: Any
    recorders: tuple

    @cython.cfunc
    @cython.exceptval(check=False)
    def is_plain(self) -> cython.bint:
        """Whether ops simply run."""
        return self.tracer is None and self.dispatcher is None

    @cython.ccall
    def add(self, recorder: Any) -> Any:
        """Has a recorder told of each op, after those that are active already."""
        self.recorders = (*self.recorders, recorder) if self.recorders else (recorder,)

    @cython.ccall
    def remove(self, recorder: Any) -> Any:
        """Undoes `add`."""
        self.recorders = tuple([other for other in self.recorders if other is not recorder])


@cython.cclass
class Recorder:
    """The base of a recorder that `execute` calls without going through Python."""

    def record(self, op: Dispatchable, args: tuple, attrs: dict, outputs: tuple, rule: Any = None) -> None:
        """Takes note of one op. `rule` replaces the op's own way of being differentiated."""
        self.note(op, args, attrs, outputs, rule)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def note(self, op: Dispatchable, args: tuple, attrs: dict, outputs: tuple, rule: Any) -> cython.int:
        return 0


@cython.cclass
class Interceptor:
    """The base of a recorder that, as the first of the recorders, is offered each op before the op is executed."""

    #: Whether the ops belong to a second run of some code, which must not change any state.
    is_replaying = False
    paused = True  # It differentiates nothing.

    def record(self, op: Any, args: Any, attrs: Any, outputs: Any, rule: Any = None) -> None:
        """Is told of each op after its execution."""

    def intercept(self, op: Any, args: tuple, attrs: dict, name: Any) -> Any:
        """Returns the op's outputs after telling the recorders, or None to have the op executed as usual."""


def get_interceptor() -> Any:
    """Returns this thread's active `Interceptor`, or None."""
    recorders = current().recorders
    return recorders[0] if recorders and isinstance(recorders[0], Interceptor) else None


_local = cython.declare(object, threading.local())
# Looking in `_local` costs a quarter of a small op, so the last answer is kept. No two threads ever share a number.
_last_thread = cython.declare(uint64_t, 0)
_last_state = cython.declare(State, None)


@cython.ccall
def current() -> State:
    """This thread's state."""
    global _last_thread, _last_state
    thread: uint64_t = PyThreadState_GetID(PyThreadState_Get())
    if thread == _last_thread:
        return _last_state
    state: State = getattr(_local, "state", None)
    if state is None:
        state = _local.state = State()
        state.recorders = ()
    _last_thread = thread
    _last_state = state
    return state


class _Table:
    """Every op by its name: `raw.MatMul(a, b, transpose_b=True)`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise NotFoundError(f"tinflow has no op named {name!r}")


raw = _Table()
ops = vars(raw)


@cython.cclass
class Dispatchable:
    """The part of an `Op` that runs on every call."""

    ready: bool
    single_output: bool
    #: Every attr with its default, or `REQUIRED`.
    defaults: dict
    #: For each input: whether it is needed by value, and the type variable or dtype of a plain input (else None).
    by_value: tuple
    input_types: tuple
    lists_stand_alone: bool
    plans: dict
    #: If set, stands in for `execute` while recorders are active, so that they can have a function keep its residuals.
    when_recorded: Any
    #: If the kernel is a ufunc, its typed loops.
    loops: Loops
    attempt: Attempt

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        """Converts the arguments and executes the op. Returns its one output, or else a tuple of them."""
        name = attrs.get("name", _UNNAMED)  # Quicker than a parameter of its own.
        if name is _UNNAMED:
            name = None
        else:
            del attrs["name"]
        attrs = self._completed(attrs) if attrs else self.default_attrs()
        outputs = execute(self, self._converted(args), attrs, name)
        return outputs[0] if self.single_output else outputs

    @cython.cfunc
    def default_attrs(self) -> dict:
        if not self.ready:
            cython.cast(object, self).prepare()
        return self.defaults

    @cython.cfunc
    def _completed(self, attrs: dict) -> dict:
        complete = self.default_attrs().copy()
        for key, value in attrs.items():
            complete[key] = tuple(value) if isinstance(value, list) else value
        return complete

    @cython.cfunc
    def _converted(self, args: tuple) -> tuple:
        count: cython.Py_ssize_t = len(args)
        types = self.input_types
        if count != len(types):
            return cython.cast(object, self).convert_args(args)
        index: cython.Py_ssize_t
        other: cython.Py_ssize_t
        converted: list = None
        for index in range(count):
            dtype, arg = types[index], args[index]
            if dtype is not None and (type(arg) is EagerTensor or isinstance(arg, Tensor)):
                continue
            if converted is None:
                converted = list(args)
            if dtype is None:
                # A list input is taken as it is only if no other input can get a dtype from it.
                converted[index] = items = tuple(arg)
                if not (self.lists_stand_alone and _are_tensors(items)):
                    return cython.cast(object, self).convert_args(tuple(converted))
                continue
            if type(dtype) is str and not isinstance(arg, Operand):
                dtype = None
                for other in range(count):
                    if other != index and types[other] is types[index] and isinstance(converted[other], Operand):
                        dtype = cython.cast(Operand, converted[other]).dtype
                        break
                else:
                    if type(arg) is not int and not _is_filled_list(arg):
                        return cython.cast(object, self).convert_args(args)
            converted[index] = convert(arg, dtype)
        return args if converted is None else tuple(converted)


@cython.cfunc
def _are_tensors(items: tuple) -> cython.bint:
    for item in items:  # noqa: SIM110
        if not isinstance(item, Tensor):
            return False
    return True


@cython.cfunc
def _is_filled_list(value: Any) -> cython.bint:
    if not (type(value) is list or type(value) is tuple) or not value:
        return False
    first = value[0]
    return type(first[0] if (type(first) is list or type(first) is tuple) and first else first) is int


@cython.ccall
def execute(op: Dispatchable, args: tuple, attrs: dict, name: Any = None) -> tuple:
    """Runs an op, or hands it to the tracer, and then tells the recorders.

    `args` has a tensor for each input, or a tuple of them for a list input. `attrs` has every attr of the op, and
    is never changed afterwards. The result is the flat tuple of output tensors.
    """
    if not op.ready:
        cython.cast(object, op).prepare()
    state = current()
    outputs: tuple
    if state.recorders:
        first = state.recorders[0]
        if isinstance(first, Interceptor) and (outputs := first.intercept(op, args, attrs, name)) is not None:
            return outputs
        if op.when_recorded is not None:
            return op.when_recorded(op, args, attrs, name)
    if state.tracer is not None:
        try:
            outputs = state.tracer.add(op, args, attrs, name)
        except Exception as error:
            raise trimmed(error)  # noqa: B904
    elif state.dispatcher is not None:
        outputs = state.dispatcher(op, args, attrs)
    else:
        outputs = run_eagerly(op, args, attrs)
    for recorder in state.recorders:
        if isinstance(recorder, Recorder):
            cython.cast(Recorder, recorder).note(op, args, attrs, outputs, None)
        else:
            recorder.record(op, args, attrs, outputs)
    return outputs


@cython.ccall
def run_eagerly(op: Dispatchable, args: tuple, attrs: dict) -> tuple:
    """Computes an op's outputs now, on this thread."""
    if op.attempt is not None and (outputs := op.attempt.run(args, attrs)) is not None:
        return outputs
    count: cython.Py_ssize_t = 0 if op.loops is None else len(args)
    if 0 < count <= 2:
        x, y = args[0], args[count - 1]
        if type(x) is EagerTensor and type(y) is EagerTensor:
            result = op.loops.run(cython.cast(EagerTensor, x), cython.cast(EagerTensor, y), count)
            if result is not None:
                return (result,)
    plan = plan_for(op, args, attrs)
    if plan is None:
        return _first_handle(args).dispatch(op, args, attrs)
    try:
        return run_plan(plan, args)
    except Exception as error:
        raise trimmed(error)  # noqa: B904


@cython.cfunc
def plan_for(op: Dispatchable, args: tuple, attrs: dict) -> Any:
    """What runs this call, from the op's cache if it can be. None if an input's value is not at hand."""
    key = _key(op, args, attrs)
    if type(key) is bytes:
        plan = op.plans.get(key)
    else:
        try:
            plan = op.plans.get(key)
        except TypeError:
            plan = key = None
    if plan is not None or (key is None and _first_handle(args) is not None):
        return plan
    try:
        plan, reusable = cython.cast(object, op).plan(args, attrs)
    except Exception as error:
        raise trimmed(error)  # noqa: B904
    if reusable and key is not None:
        if len(op.plans) >= _PLANS_PER_OP:
            op.plans.clear()
        op.plans[key] = plan
    return plan


@cython.cfunc
def run_plan(plan: Any, args: tuple) -> tuple:
    """Calls a plan, natively if it can be."""
    return cython.cast(Plan, plan).run(args) if isinstance(plan, Plan) else plan(args)


@cython.cfunc
def _first_handle(args: tuple) -> Any:
    for arg in args:
        for item in arg if type(arg) is tuple else (arg,):
            if type(item) is not EagerTensor:
                return item
    return None


@cython.cfunc
def _key(op: Dispatchable, args: tuple, attrs: dict) -> Any:
    """The dtypes, shapes, by-value inputs and attrs of a call; None if they are too long or not plain data."""
    key = cython.declare(Key)
    key.used = key.has_gaps = 0
    index: cython.Py_ssize_t
    for index in range(len(args)):
        add_tensors(cython.address(key), args[index], op.by_value[index] is True)
    if attrs:
        for value in attrs.values():
            add_value(cython.address(key), value, False, None)
    words = finish(cython.address(key))
    return (words, *attrs.values()) if key.has_gaps and words is not None else words
