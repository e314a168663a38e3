"""One run of the pipeline: its settings, and the version and files that follow from them."""

import hashlib
import platform
from datetime import UTC, datetime
from pathlib import Path

from ci import project, versions
from ci.errors import ReleaseError
from ci.settings import Settings

ARCHITECTURES = ("x86_64", "aarch64")


class Job:
    """The release of the source under `root` that `settings` describe."""

    def __init__(self, settings: Settings, root: Path = project.ROOT) -> None:
        self.settings, self.root = settings, root
        self.channel = settings["CHANNEL"]
        if self.channel not in ("", "nightly", "version"):
            raise ReleaseError(f"CHANNEL must be nightly, version or empty, not {self.channel!r}")
        self.architectures = settings.words("ARCHITECTURES") or [platform.machine()]
        if not set(self.architectures) <= set(ARCHITECTURES):
            raise ReleaseError(f"wheels are built for {' and '.join(ARCHITECTURES)}, not {self.architectures}")
        # Read once, so that a run across midnight has one version.
        self.date = versions.parse_date(settings["DATE"]) if settings["DATE"] else datetime.now(UTC).date()
        stated = versions.current(root)
        self.version = str(versions.nightly(stated, self.date) if self.channel == "nightly" else stated)
        self.packages = project.packages(root)
        self.dist = root / settings["DIST_DIR"]
        self.output = root / settings["OUTPUT_DIR"]

    def wheels(self, architecture: str) -> list[Path]:
        """Returns the wheels that a machine of `architecture` installs."""
        return [self.dist / package.wheel(self.version, architecture) for package in self.packages]

    def files(self) -> list[Path]:
        """Returns every file of the release, in an order in which each can be installed as soon as it appears."""
        names = []
        for package in self.packages:
            # Wheels go first, or pip would take an sdist and compile it.
            names += [package.wheel(self.version, architecture) for architecture in self.architectures]
            names += [package.sdist(self.version)]
        return [self.dist / name for name in dict.fromkeys(names)]

    def uri(self, name: str) -> str:
        """Returns the place that a setting names; a relative path starts at the root."""
        value = self.settings[name]
        return value if not value or "://" in value else str(self.root / value)


def sha256(data: bytes) -> str:
    """Returns the hash by which files are compared."""
    return hashlib.sha256(data).hexdigest()
