"""Keeps built files under a key that covers their sources and toolchain."""

import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from ci.job import Job
from tinflow_env import gfile
from tinflow_env.errors import NotFoundError, OpError


@dataclass
class Caches:
    """Folders or URIs of zip files. A cache that fails only costs time, so it warns and never stops a build."""

    readable: list[str]
    writable: list[str]
    _held: set[tuple[str, str]] = field(default_factory=set)

    @classmethod
    def of(cls, job: Job) -> "Caches":
        """Returns the caches that `job` may use; a versioned release trusts none."""
        if job.channel == "version":
            return cls([], [])
        local, shared = ([uri] if (uri := job.uri(name)) else [] for name in ("LOCAL_CACHE", "SHARED_CACHE"))
        return cls(local + shared, local + (shared if job.settings.on("SHARED_CACHE_PUSH") else []))

    def fetch(self, key: str, folder: Path) -> bool:
        """Fills `folder` from the first cache that has `key`, and tells whether one did."""
        for cache in self.readable:
            try:
                with gfile.GFile(f"{cache}/{key}.zip", "rb") as file, zipfile.ZipFile(io.BytesIO(file.read())) as entry:
                    files = {Path(name).name: entry.read(name) for name in entry.namelist()}
            except NotFoundError:
                continue
            except (OpError, zipfile.BadZipFile) as error:
                print(f"warning: cannot read the cache {cache}: {error}")
                continue
            folder.mkdir(parents=True)
            for name, data in files.items():
                (folder / name).write_bytes(data)
            self._held.add((cache, key))
            return True
        return False

    def store(self, key: str, folder: Path) -> None:
        """Saves the files in `folder` to each writable cache but the one that they came from."""
        for cache in self.writable:
            if (cache, key) in self._held:
                continue
            entry = folder.with_name(f"{key}.zip")
            with zipfile.ZipFile(entry, "w") as archive:
                for file in sorted(folder.iterdir()):
                    archive.write(file, file.name)
            try:
                gfile.makedirs(cache)
                gfile.copy(entry, f"{cache}/{entry.name}", overwrite=True)
            except OpError as error:
                print(f"warning: cannot write to the cache {cache}: {error}")
