"""A cache in memory for blocks of remote files."""

from __future__ import annotations

import functools
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from tinflow_env.errors import InternalError, InvalidArgumentError, OutOfRangeError
from tinflow_env.handles import Resource
from tinflow_env.threads import Thread

Name = TypeVar("Name", bound=Hashable)

_PRUNE_INTERVAL = 1.0


class _Block(Generic[Name]):
    def __init__(self, name: Name, offset: int) -> None:
        self.name = name
        self.offset = offset
        self.data: bytes | None = None  # Until a fetch succeeds.
        self.settled = threading.Event()


class BlockCache(Resource, Generic[Name]):
    """Serves reads from aligned blocks, fetching each once however many threads want it.

    Args:
        block_size: The size of a block. 0 turns the cache off.
        max_bytes: The most to hold; the least recently used blocks go first. 0 turns the cache off.
        max_staleness: The seconds after which a block, and with it its whole file, is dropped. 0 means never.
        fetch: Given `(name, offset, n)`, returns those bytes of a file, and fewer only at its end.
        clock: Returns the time in seconds.
    """

    def __init__(
        self,
        block_size: int,
        max_bytes: int,
        max_staleness: float,
        fetch: Callable[[Name, int, int], bytes],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if min(block_size, max_bytes, max_staleness) < 0:
            raise InvalidArgumentError(
                f"{block_size=}, {max_bytes=} and {max_staleness=} of a block cache cannot be negative"
            )
        self.block_size = block_size
        self.max_bytes = max_bytes
        self.max_staleness = max_staleness
        self._fetch = fetch
        self._clock = clock
        self._lock = threading.Lock()  # Never held during a fetch.
        self._files: dict[Name, dict[int, _Block[Name]]] = {}  # Blocks held, and blocks being fetched.
        self._lengths: OrderedDict[_Block[Name], int] = OrderedDict()  # Least recently used first.
        self._fetch_times: OrderedDict[_Block[Name], float] = OrderedDict()  # Oldest first.
        self._signatures: dict[Name, object] = {}
        self._size = 0
        self._stop = threading.Event()
        self._pruner = None
        if max_staleness > 0:
            loop = functools.partial(_prune_until_stopped, weakref.ref(self), self._stop)
            self._pruner = Thread("tinflow-cache-pruner", loop, daemon=True)

    @property
    def size(self) -> int:
        """The number of bytes held."""
        return self._size

    def read(self, name: Name, offset: int, n: int) -> bytes:
        """Returns `n` bytes from `offset`, or as many as exist. Starting at or past the end is OUT_OF_RANGE."""
        if offset < 0 or n < 0:
            raise InvalidArgumentError(f"cannot read {n} bytes at offset {offset} of {name}")
        if n == 0:
            return b""
        if self.block_size == 0 or n > self.max_bytes:
            data = self._fetch(name, offset, n)
        else:
            parts = []
            for start in range(offset - offset % self.block_size, offset + n, self.block_size):
                block = self._get(name, start)
                parts.append(memoryview(block)[max(offset - start, 0) : offset + n - start])
                if len(block) < self.block_size:
                    self._check_is_last(name, start)
                    break
            data = b"".join(parts)
        if not data:
            raise OutOfRangeError(f"offset {offset} is at or past the end of {name}")
        return data

    def check_signature(self, name: Name, signature: object) -> bool:
        """Records a file's signature. If it had another, drops the file's blocks and returns false."""
        with self._lock:
            if self._signatures.setdefault(name, signature) == signature:
                return True
            self._signatures[name] = signature
            self._drop_file(name)
            return False

    def remove_file(self, name: Name) -> None:
        """Drops a file's blocks. One that is being fetched serves those who wait for it, and is not kept."""
        with self._lock:
            self._drop_file(name)

    def flush(self) -> None:
        """Drops every block."""
        with self._lock:
            for name in list(self._files):
                self._drop_file(name)

    def prune(self) -> None:
        """Drops each file that has a stale block. With a staleness limit, a thread does this once a second."""
        with self._lock:
            while self._fetch_times and self._is_stale(oldest := next(iter(self._fetch_times))):
                self._drop_file(oldest.name)

    def cleanup(self) -> None:
        self._stop.set()
        if self._pruner is not None:
            self._pruner.join()
        self.flush()

    def _get(self, name: Name, offset: int) -> bytes:
        while True:
            with self._lock:
                block = self._find(name, offset)
                if block is not None and block.data is not None:
                    if not self._is_stale(block):
                        self._lengths.move_to_end(block)
                        return block.data
                    self._drop_file(name)
                    block = None
                if block is None:
                    block = self._files.setdefault(name, {})[offset] = _Block(name, offset)
                    break
            block.settled.wait()
            if block.data is not None:
                return block.data
            # The fetch failed. Its error was for the thread that made it; this one tries for itself.
        data = None
        try:
            data = self._fetch(name, offset, self.block_size)
            return data
        finally:
            self._settle(block, data)

    def _settle(self, block: _Block[Name], data: bytes | None) -> None:
        """Records the outcome of a fetch and wakes those who wait for it."""
        with self._lock:
            block.data = data
            block.settled.set()
            if self._find(block.name, block.offset) is not block:
                return  # Dropped in the meantime.
            if data is None:
                self._drop(block)
                return
            self._fetch_times[block] = self._clock()
            self._lengths[block] = len(data)
            self._size += len(data)
            while self._size > self.max_bytes:
                self._drop(next(iter(self._lengths)))

    def _check_is_last(self, name: Name, offset: int) -> None:
        with self._lock:
            if any(block.data for start, block in self._files.get(name, {}).items() if start > offset):
                raise InternalError(f"{name} ends in the block at {offset}, yet a later block of it holds data")

    # The rest is called with the lock held.

    def _find(self, name: Name, offset: int) -> _Block[Name] | None:
        return self._files.get(name, {}).get(offset)

    def _is_stale(self, block: _Block[Name]) -> bool:
        return 0 < self.max_staleness < self._clock() - self._fetch_times[block]

    def _drop(self, block: _Block[Name]) -> None:
        blocks = self._files[block.name]
        del blocks[block.offset]
        if not blocks:
            del self._files[block.name]
        self._size -= self._lengths.pop(block, 0)
        self._fetch_times.pop(block, None)

    def _drop_file(self, name: Name) -> None:
        for block in list(self._files.get(name, {}).values()):
            self._drop(block)


def _prune_until_stopped(reference: weakref.ref[BlockCache[Any]], stop: threading.Event) -> None:
    # Holding the cache only while pruning lets one that was never closed be freed, which ends this thread.
    while not stop.wait(_PRUNE_INTERVAL) and (cache := reference()) is not None:
        cache.prune()
        del cache
