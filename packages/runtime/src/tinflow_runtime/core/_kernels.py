"""Calls of NumPy kernels: arrays in, tensors out, and no warnings. Compiled by Cython."""

from __future__ import annotations

import contextvars
from typing import Any

import cython
import numpy as np
from cython.cimports import numpy as cnp
from cython.cimports.tinflow_runtime.core._tensors import EagerTensor, adopt, wrap

cnp.import_array()

# NumPy keeps its error state in a context variable. Kernels run in a copy of this context, so that they never warn
# and the user's own settings stay as they are.
_quiet = cython.declare(object, contextvars.Context())
_quiet.run(np.seterr, all="ignore")
_run_quietly = cython.declare(object, _quiet.copy().run)
_quiet_in_use = cython.declare(cython.bint, False)


def quietly(function: Any, *args: Any) -> Any:
    """Calls `function` with NumPy's floating-point warnings off."""
    return _quiet.copy().run(function, *args)


@cython.cclass
class Plan:
    """Runs an op on inputs like those that it was made for, and is called without going through Python."""

    #: Takes the calls that a subclass leaves alone, such as those that must fail.
    otherwise: Any

    def __call__(self, args: tuple) -> tuple:
        return self.run(args)

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        return self.otherwise(args)


@cython.cclass
class Attempt:
    """Is given an op's eager calls before they are checked or planned. It returns None for all but the plain ones."""

    @cython.cfunc
    def run(self, args: tuple, attrs: dict) -> tuple:
        return None


@cython.cclass
class KernelCall(Plan):
    """A checked call of a NumPy kernel. `operands` holds the by-value inputs, and None where an array goes."""

    def __init__(self, op: Any, kernel: Any, operands: tuple, dtypes: tuple) -> None:
        self.op, self.kernel, self.operands, self.dtypes = op, kernel, operands, dtypes
        self._type, self._stateful = -1, op.stateful and not op.name.endswith("VariableOp")
        if op.single_output and dtypes[0].kind not in "SO":
            self._dtype, self._code, self._type = dtypes[0], dtypes[0].as_datatype_enum, dtypes[0].numpy.num

    @cython.cfunc
    def _operand(self, args: tuple, index: cython.Py_ssize_t) -> Any:
        operand, arg = self.operands[index], args[index]
        if operand is not None:
            return operand
        return [_payload(item) for item in arg] if type(arg) is tuple else _payload(arg)

    @cython.cfunc
    def run(self, args: tuple) -> tuple:
        global _quiet_in_use
        count: cython.Py_ssize_t = len(args)
        # The shared context serves one kernel at a time, and none that runs users' code, which could change it.
        shared: cython.bint = not (_quiet_in_use or self._stateful)
        run = _run_quietly if shared else _quiet.copy().run
        try:
            _quiet_in_use |= shared
            try:
                if count == 1:
                    result = run(self.kernel, self._operand(args, 0))
                elif count == 2:
                    result = run(self.kernel, self._operand(args, 0), self._operand(args, 1))
                else:
                    result = run(self.kernel, *[self._operand(args, index) for index in range(count)])
                if (
                    cnp.PyArray_CheckExact(result)
                    and cnp.PyArray_TYPE(result) == self._type
                    and cnp.PyArray_ISNOTSWAPPED(result)
                ):
                    return (adopt(result, self._dtype, self._code),)
                # Wrapping converts a result to its output dtype, which can overflow.
                if self.op.single_output:
                    return (run(_wrap_result, result, self.dtypes[0]),)
                return tuple([run(_wrap_result, *pair) for pair in zip(result, self.dtypes)]) if self.dtypes else ()  # noqa: B905
            finally:
                _quiet_in_use &= not shared
        except Exception as error:
            raise self.op.failure(error, args) from None


def _wrap_result(value: Any, dtype: Any) -> EagerTensor:
    return wrap(value, dtype)


@cython.cfunc
@cython.inline
def _payload(tensor: EagerTensor) -> Any:
    """What a kernel receives: the array, or the object behind a scalar handle."""
    if (tensor._code == 20 or tensor._code == 21) and not cnp.PyArray_NDIM(tensor.array):
        return tensor.array[()]
    return tensor.array
