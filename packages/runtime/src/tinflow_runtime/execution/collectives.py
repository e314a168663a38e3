"""The collective ops, through which the members of a group combine their tensors."""

from __future__ import annotations

import os
import threading
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tinflow_env.errors import DeadlineExceededError, InvalidArgumentError
from tinflow_runtime.core import UNKNOWN, Array, Dims, DType, Tensor, TensorShape, dtypes, host
from tinflow_runtime.execution.cancellation import wait_until
from tinflow_runtime.execution.dispatcher import running
from tinflow_runtime.ops.elementwise import first_shape

MERGES = {"Add": np.add, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum}


class Call(NamedTuple):
    """What all members must agree on. `kind` is a key of `MERGES`, "Gather" or "Broadcast"."""

    kind: str
    group_size: int
    group_key: int
    instance_key: int
    dtype: DType
    shape: tuple[int, ...]


class Transport:
    """Carries the collectives of a group."""

    def exchange(self, call: Call, value: Array | None, timeout: float | None) -> Array:
        """Returns the combined value, in an array that is no member's input. A broadcast's receivers give None."""
        raise NotImplementedError


class _Meeting:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.members: list[tuple[Any, Array | None]] = []
        self.outcome: Array | Exception | None = None


class Threads(Transport):
    """The members are threads of this process. They are combined in the order of their devices, so sums repeat."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._open: dict[tuple[int, int], _Meeting] = {}

    def exchange(self, call: Call, value: Array | None, timeout: float | None) -> Array:
        key = call.group_key, call.instance_key
        member = getattr(getattr(running.device, "spec", None), "device_index", 0), value
        with self._changed:
            meeting = self._open.setdefault(key, _Meeting(call))
            meeting.members.append(member)
            if call != meeting.call or len(meeting.members) == call.group_size:
                del self._open[key]
                try:
                    meeting.outcome = _combine(call, meeting)
                except Exception as error:
                    meeting.outcome = error
                self._changed.notify_all()
            try:
                wait_until(self._changed, lambda: meeting.outcome is not None, running.cancellation, timeout)
            finally:
                if meeting.outcome is None:
                    meeting.members = [other for other in meeting.members if other is not member]
                    if not meeting.members:
                        del self._open[key]
        if meeting.outcome is None:
            raise DeadlineExceededError(f"the group's other members did not arrive within {timeout} s")
        if isinstance(meeting.outcome, Exception):
            raise meeting.outcome
        return meeting.outcome


def _combine(call: Call, meeting: _Meeting) -> Array:
    if call != meeting.call:
        raise InvalidArgumentError(f"the members of a group disagree: {meeting.call} meets {call}")
    values = [value for _, value in sorted(meeting.members, key=lambda member: member[0]) if value is not None]
    if call.kind == "Broadcast":
        check_one_sender(len(values))
    if call.kind == "Gather":
        return np.concatenate(values)
    return np.asarray(reduce(MERGES[call.kind], values)) if len(values) > 1 else values[0].copy()


def check_one_sender(count: int) -> None:
    """Raises unless a broadcast has exactly one sender."""
    if count != 1:
        raise InvalidArgumentError(f"a broadcast needs one sender, but has {count}")


#: The transport of each group key whose members are not all threads of this process.
transports: dict[int, Transport] = {}
_threads = Threads()
# The members that were waiting at a fork are not in the child.
os.register_at_fork(after_in_child=partial(Threads.__init__, _threads))


def _exchange(kind: str, value: Array | None, keys: tuple[Any, ...], timeout: float, like: Any = None) -> Array:
    size, group, instance = map(int, keys)
    if size < 1:
        raise InvalidArgumentError(f"group_size must be positive, but is {size}")
    dtype, shape = like if value is None else (dtypes.as_dtype(value.dtype), value.shape)
    call = Call(kind, size, group, instance, dtype, shape)
    return transports.get(group, _threads).exchange(call, value, timeout or None)


def _reduce(x: Array, keys: tuple[Any, ...], merge_op: str, final_op: str, timeout: float) -> Array:
    if merge_op not in MERGES or final_op not in ("Id", "Div"):
        raise InvalidArgumentError(f"merge_op must be one of {list(MERGES)} and final_op 'Id' or 'Div'")
    merged, size = _exchange(merge_op, x, keys, timeout), int(keys[0])
    if final_op == "Id":
        return merged
    return np.sign(merged) * (np.abs(merged) // size) if x.dtype.kind == "i" else merged / size


def _gathered_shape(x: Tensor, *, group_size: int) -> Dims:
    if not x.rank:
        raise InvalidArgumentError("the input must have rank 1 or more")
    return (x.dims[0] * group_size, *x.dims[1:])


_TYPES = dtypes.FLOATS | dtypes.INDICES
_KEYS = "group_size: int32, group_key: int32, instance_key: int32, ordering_token: Nordering_token*resource"


@host("CollectiveReduce(input: T) -> data: T", rule=first_shape, stateful=True, T=_TYPES)
def _collective_reduce(
    x: Array, *, group_size: int, group_key: int, instance_key: int, merge_op: str, final_op: str,
    subdiv_offsets: Dims, wait_for: Dims = (), communication_hint: str = "auto", timeout_seconds: float = 0.0,
) -> Array:  # fmt: skip
    return _reduce(x, (group_size, group_key, instance_key), merge_op, final_op, timeout_seconds)


@host(f"CollectiveReduceV2(input: T, {_KEYS}) -> data: T", rule=first_shape, stateful=True, T=_TYPES)
def _collective_reduce_v2(
    x: Array, *keys: Any, merge_op: str, final_op: str, communication_hint: str = "auto",
    timeout_seconds: float = 0.0, is_stateless: bool = False, max_subdivs_per_device: int = -1,
) -> Array:  # fmt: skip
    return _reduce(x, keys[:3], merge_op, final_op, timeout_seconds)


@host("CollectiveGather(input: T) -> data: T", rule=_gathered_shape, stateful=True, T=_TYPES)
def _collective_gather(
    x: Array, *, group_size: int, group_key: int, instance_key: int, shape: TensorShape,
    communication_hint: str = "auto", timeout_seconds: float = 0.0,
) -> Array:  # fmt: skip
    return _exchange("Gather", x, (group_size, group_key, instance_key), timeout_seconds)


@host(
    f"CollectiveGatherV2(input: T, {_KEYS}) -> data: T",
    rule=lambda x, *_: _gathered_shape(x, group_size=UNKNOWN),
    stateful=True,
    T=_TYPES,
)
def _collective_gather_v2(
    x: Array, *keys: Any, communication_hint: str = "auto", timeout_seconds: float = 0.0, is_stateless: bool = False
) -> Array:
    return _exchange("Gather", x, keys[:3], timeout_seconds)


@host("CollectiveBcastSend(input: T) -> data: T", rule=first_shape, stateful=True, T=_TYPES | dtypes.BOOL)
def _collective_send(
    x: Array, *, group_size: int, group_key: int, instance_key: int, shape: TensorShape,
    communication_hint: str = "auto", timeout_seconds: float = 0.0,
) -> Array:  # fmt: skip
    return _exchange("Broadcast", x, (group_size, group_key, instance_key), timeout_seconds)


@host("CollectiveBcastRecv() -> data: T", rule=lambda *, shape: shape.as_dims(), stateful=True, T=_TYPES | dtypes.BOOL)
def _collective_receive(
    *, T: DType, group_size: int, group_key: int, instance_key: int, shape: TensorShape,
    communication_hint: str = "auto", timeout_seconds: float = 0.0,
) -> Array:  # fmt: skip
    return _exchange("Broadcast", None, (group_size, group_key, instance_key), timeout_seconds, (T, tuple(shape)))
