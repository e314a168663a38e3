"""Reading a file at any URI without a stream."""

from __future__ import annotations

from tinflow_env import registry
from tinflow_env.handles import MemoryRegion, RandomAccessFile
from tinflow_env.paths import PathLike


def open_memory_region(path: PathLike) -> MemoryRegion:
    """Returns a whole file as read-only memory: mapped if it is local, else read. An empty file is refused."""
    system, name = registry.resolve(path)
    return system.open_memory_region(name)


def open_random_access(path: PathLike) -> RandomAccessFile:
    """Opens a file that any number of threads may `read(offset, n)` from."""
    system, name = registry.resolve(path)
    return system.open_random_access(name)
