"""Keeps released files in folders or object stores: a staging area, a folder for each version, and `latest/`."""

from collections.abc import Iterable
from datetime import date, timedelta

from packaging.version import Version

from ci import versions
from ci.errors import Conflict, ReleaseError
from tinflow_env import gfile


def names(folder: str) -> list[str]:
    """Returns what a folder holds, which is nothing if it does not exist."""
    return [name.rstrip("/") for name in gfile.listdir(folder)] if gfile.exists(folder) else []


def missing(files: Iterable[str], folder: str) -> list[str]:
    """Returns those of `files` that `folder` lacks, and refuses any that it has with other contents."""
    present, absent = set(names(folder)), []
    for file in files:
        if _name(file) not in present:
            absent.append(file)
        elif _read(file) != _read(f"{folder}/{_name(file)}"):
            raise Conflict(_name(file), folder)
    return absent


def add(files: Iterable[str], folder: str) -> None:
    """Copies what is missing into `folder`. Each file appears whole or not at all, and none is ever replaced."""
    for file in missing(files, folder):
        gfile.makedirs(folder)
        gfile.copy(file, f"{folder}/{_name(file)}")


def promote(staged: str, store: str, version: str) -> None:
    """Adds all that was staged to the version's folder and, unless the store has a later one, mirrors it to latest/."""
    # A copy that was killed can leave a temporary file behind.
    files = [f"{staged}/{name}" for name in names(staged) if name.endswith((".whl", ".tar.gz"))]
    if not files:
        raise ReleaseError(f"nothing is staged in {staged}, and publishing that would empty latest/")
    folder, latest = f"{store}/{version}", f"{store}/latest"
    add(files, folder)
    if Version(version) == max(_versions(store)):
        published = names(folder)
        # Adding comes before removing, so that a reader always finds a whole release.
        add([f"{folder}/{name}" for name in published], latest)
        for name in set(names(latest)) - set(published):
            gfile.rmtree(f"{latest}/{name}")


def prune(store: str, today: date, keep_days: int) -> None:
    """Deletes nightlies more than `keep_days` old, but never the newest one or a release."""
    oldest = today - timedelta(days=keep_days)
    for version in sorted(_versions(store))[:-1]:
        if version.dev is not None and versions.parse_date(str(version.dev)) < oldest:
            gfile.rmtree(f"{store}/{version}")
            print(f"  pruned {store}/{version}")


def _versions(store: str) -> list[Version]:
    return [Version(name) for name in names(store) if versions.FORM.fullmatch(name)]


def _name(file: str) -> str:
    return file.rpartition("/")[2]


def _read(file: str) -> bytes:
    with gfile.GFile(file, "rb") as stream:
        return stream.read()
