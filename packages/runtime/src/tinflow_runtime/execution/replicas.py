"""Data parallelism: one program on one device, on several threads, or on several processes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinflow_env.errors import InvalidArgumentError
from tinflow_runtime.core import DType, Tensor, Variable, convert, dims, raw
from tinflow_runtime.execution import collectives, mpi
from tinflow_runtime.execution.context import Context, device
from tinflow_runtime.execution.handles import on_host
from tinflow_runtime.execution.parallel import ParallelDevice

#: Tensors are reduced together in buffers of up to this many bytes.
BUFFER_BYTES = 32 << 20

# Negative, to stay clear of the keys that users pick. All processes of an MPI job have the same one.
_MPI_GROUP = -1
_group_keys = itertools.count(-2, -1)


class Replicas:
    """Copies of a computation that each see a part of the batch. This class is the case of one copy.

    Create the variables and run the steps inside `scope()`. There every tensor has a value per replica.
    """

    #: How many replicas there are, and the positions of those in this process.
    count = 1
    local_ids: Sequence[int] = (0,)
    #: The key under which the replicas meet in `tf.raw_ops.CollectiveReduce` and its like.
    group_key = 0

    @property
    def is_chief(self) -> bool:
        """Whether this is the one process that should print and save."""
        return 0 in self.local_ids

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A `with` block whose ops run on each local replica."""
        yield

    def pack(self, values: Sequence[Any]) -> Tensor:
        """Makes a tensor of a value for each local replica."""
        (value,) = values
        return convert(value)

    def unpack(self, tensor: Any) -> list[Tensor]:
        """The value of a tensor or variable on each local replica."""
        return [convert(tensor)]

    def shard(self, batch: Any) -> Tensor:
        """Gives each replica its equal share of the rows of an array, which every process holds whole."""
        with on_host():
            rows = np.asarray(batch if isinstance(batch, np.ndarray) else convert(batch))
        if not rows.ndim or len(rows) % self.count:
            raise InvalidArgumentError(f"A batch of shape {rows.shape} does not split evenly in {self.count}")
        shares = np.split(rows, self.count)
        return self.pack([shares[index] for index in self.local_ids])

    def sum(self, tensors: Iterable[Any], buffer_bytes: int = BUFFER_BYTES) -> list[Any]:
        """Returns each tensor summed over the replicas. None stays None, and indexed slices become dense."""
        return self._reduce(tensors, "Id", buffer_bytes)

    def mean(self, tensors: Iterable[Any], buffer_bytes: int = BUFFER_BYTES) -> list[Any]:
        """Like `sum`, divided by the number of replicas."""
        return self._reduce(tensors, "Div", buffer_bytes)

    def broadcast(self, variables: Sequence[Variable]) -> None:
        """Gives the variables the first replica's values everywhere, as randomly initialised ones need."""
        is_first = self.pack([index == 0 for index in self.local_ids])
        values = self.sum([raw.SelectV2(is_first, variable, raw.ZerosLike(variable)) for variable in variables])
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def _reduce(self, tensors: Iterable[Any], final_op: str, buffer_bytes: int) -> list[Any]:
        if self.count == 1:
            return list(tensors)
        results: list[Any] = [None if tensor is None else convert(tensor) for tensor in tensors]
        for instance, positions in enumerate(_buffers(results, buffer_bytes)):
            members = [results[position] for position in positions]
            merged = raw.CollectiveReduce(
                raw.ConcatV2([raw.Reshape(x, [-1]) for x in members], 0) if len(members) > 1 else members[0],
                group_size=self.count,
                group_key=self.group_key,
                instance_key=instance,
                merge_op="Add",
                final_op=final_op,
                subdiv_offsets=(),
            )
            if len(members) == 1:
                results[positions[0]] = merged
                continue
            pieces = raw.SplitV(merged, [math.prod(x.dims) for x in members], 0, num_split=len(members))
            for position, member, piece in zip(positions, members, pieces, strict=True):
                results[position] = raw.Reshape(piece, member.dims)
        return results


def _buffers(tensors: Sequence[Tensor | None], limit: int) -> list[list[int]]:
    """Groups positions by dtype. A tensor that is over the limit, or of unknown size, travels alone."""
    buffers: list[list[int]] = []
    filling: dict[DType, tuple[list[int], int]] = {}
    for position, tensor in enumerate(tensors):
        if tensor is None:
            continue
        if tensor.known_dims is None or not dims.known(*tensor.dims):
            buffers.append([position])
            continue
        size = math.prod(tensor.dims) * tensor.dtype.size
        members, used = filling.get(tensor.dtype, ([], 0))
        if not members or used + size > limit:
            members, used = [], 0
            buffers.append(members)
        members.append(position)
        filling[tensor.dtype] = members, used + size
    return buffers


class ThreadReplicas(Replicas):
    """Replicas on the components of a parallel device, in a context of their own."""

    def __init__(self, count: int) -> None:
        self.count, self.local_ids, self.group_key = count, range(count), next(_group_keys)
        self.context = Context(count)
        self.device = ParallelDevice(self.context.devices, self.context)

    @contextmanager
    def scope(self) -> Iterator[None]:
        with self.context, device(self.device):
            yield

    def pack(self, values: Sequence[Any]) -> Tensor:
        return self.device.pack(values)

    def unpack(self, tensor: Any) -> list[Tensor]:
        return self.device.unpack(tensor)


class MpiReplicas(Replicas):
    """One replica in each process of an MPI job. An uncaught exception in any of them ends the job."""

    def __init__(self) -> None:
        world = collectives.transports[_MPI_GROUP] = mpi.world()
        self.count, self.local_ids, self.group_key = world.size, (world.rank,), _MPI_GROUP


def replicas(count: int = 1) -> Replicas:
    """The processes of the job under `mpiexec`, and otherwise `count` replicas in this process."""
    if mpi.launched_by_mpi():
        if count != 1:
            raise InvalidArgumentError("Under mpiexec each process is one replica; ask for more with its -n")
        return MpiReplicas()
    return Replicas() if count == 1 else ThreadReplicas(count)
