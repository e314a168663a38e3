"""Object code on disk, by the hash of what it was made from. Any failure here costs a recompilation and no more."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from functools import cache
from pathlib import Path

#: When the cache grows past this, the entries that were used longest ago go.
MOST_BYTES = 256 << 20
_DIGEST_BYTES = 32


def location() -> Path:
    """The cache's folder: the environment variable TINFLOW_CACHE, or `tinflow` in the user's cache folder."""
    if chosen := os.environ.get("TINFLOW_CACHE"):
        return Path(chosen, "kernels")
    import platformdirs

    return platformdirs.user_cache_path("tinflow") / "kernels"


@cache
def _folder() -> Path | None:
    """The folder, unless it cannot be made or someone else could put code in it."""
    folder = location()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    return folder if status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else None


def _digest(key: str, image: bytes) -> bytes:
    return hashlib.sha256(key.encode() + image).digest()


def get(key: str) -> bytes | None:
    """An entry's content, if it is there and intact."""
    if (folder := _folder()) is None:
        return None
    try:
        data = (folder / key).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(folder / key)
    image = data[_DIGEST_BYTES:]
    return image if data[:_DIGEST_BYTES] == _digest(key, image) else None


def put(key: str, image: bytes) -> None:
    """Stores an entry. Other processes see all of it or none."""
    if (folder := _folder()) is None:
        return
    with contextlib.suppress(OSError):
        unfinished = folder / f"{key}.{os.getpid()}"
        unfinished.write_bytes(_digest(key, image) + image)
        unfinished.replace(folder / key)
        # Keys are hashes, so this picks one write in 256 without any process having to keep count.
        if key.startswith("00"):
            trim(folder)


def trim(folder: Path) -> None:
    """Deletes the entries that were used longest ago, until the rest fit."""
    room = MOST_BYTES
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        room -= entry.stat().st_blocks * 512
        if room < 0:
            Path(entry.path).unlink(missing_ok=True)
