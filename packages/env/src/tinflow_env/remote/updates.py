"""Appending to an object, or modifying it in place, without losing the data of a concurrent writer."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from tinflow_env.descriptors import DescriptorFile, StagedFile, open_nameless
from tinflow_env.errors import AbortedError
from tinflow_env.remote.bridge import Entry

if TYPE_CHECKING:
    from tinflow_env.remote.store import ObjectStore

_MAX_ATTEMPTS = 64


class ObjectUpdate:
    """Downloads an object, and uploads the modified copy on the condition that the object has not changed.

    If it has, an append is applied again to the new version, and any other update raises `AbortedError`.
    """

    def __init__(self, store: ObjectStore, path: str, *, is_append: bool) -> None:
        self._store = store
        self._path = path
        self._uri = store._uri(path)
        self._is_append = is_append
        # The version that the staged file was downloaded from; `None` if there was no object.
        self._base: Entry | None = None
        # How many leading bytes of the staged file the object already has.
        self._stored_size = 0

    def open_file(self) -> StagedFile:
        """Returns a staged copy of the object, whose `finish` uploads it."""
        with contextlib.ExitStack() as undo:
            file = undo.enter_context(StagedFile(self._uri, self._append if self._is_append else self._replace))
            self._base = self._download(file)
            self._stored_size = file.size()
            file.seekable = not self._is_append
            if file.seekable:
                file.seek(0)
            undo.pop_all()
        return file

    def _download(self, file: DescriptorFile) -> Entry | None:
        """Overwrites `file` with the current version of the object, and returns the entry of that version."""
        for _ in range(_MAX_ATTEMPTS):
            file.seek(0)
            file.truncate(0)
            if self._is_append and not self._store.exists(self._path):
                return None
            with contextlib.suppress(AbortedError), self._store._open(self._path) as reader:
                entry = reader.entry()
                file.append_file(reader)
                if reader.entry() == entry:
                    return entry
        raise self._make_conflict_error()

    def _replace(self, staged: StagedFile) -> None:
        store, path = self._store, self._path
        if store._find(path) != self._base or not store._publish_if_unchanged(path, staged, self._base):
            raise AbortedError(f"{self._uri} was changed or deleted while it was open in mode r+; open it again")
        self._base = store._find(path)

    def _append(self, staged: StagedFile) -> None:
        if self._base is not None and staged.size() == self._stored_size:
            return
        is_base_current = self._store._find(self._path) == self._base
        if not (is_base_current and self._try_upload(staged, self._base)):
            self._append_to_current_version(staged)
        self._stored_size = staged.size()

    def _append_to_current_version(self, staged: StagedFile) -> None:
        with DescriptorFile(*open_nameless(self._uri)) as merged:
            for _ in range(_MAX_ATTEMPTS):
                base = self._download(merged)
                merged.append_file(staged, self._stored_size)
                if self._try_upload(merged, base):
                    return
        raise self._make_conflict_error()

    def _try_upload(self, file: DescriptorFile, base: Entry | None) -> bool:
        """Uploads `file` in place of `base`. Returns false if it is certain that another writer was first."""
        if self._store._publish_if_unchanged(self._path, file, base):
            return True
        with DescriptorFile(*open_nameless(self._uri)) as current:
            self._download(current)
            # If the client lost a response and repeated the request, the upload conflicted with itself.
            if file.size() and current.starts_with(file):
                raise AbortedError(
                    f"{self._uri} already has the appended bytes, from this upload or from another writer; "
                    "they were not appended again"
                )
        return False

    def _make_conflict_error(self) -> AbortedError:
        return AbortedError(f"{self._uri} was changed by other writers during each of {_MAX_ATTEMPTS} attempts")
