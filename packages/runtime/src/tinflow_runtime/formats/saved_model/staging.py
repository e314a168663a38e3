"""Replaces the files of a SavedModel as one transaction, and touches nothing else in its directory.

A save writes the whole model to `STAGE/new`, where STAGE is a hidden subdirectory of the export directory. It then
commits with one atomic operation, and afterwards moves the files to their usual paths. Directories are never
replaced, because other processes may have them open.

With links: `STAGE/old` gets hard links to the files that will change, and each of those becomes a symbolic link
through `STAGE/current`. The commit points `current` from `old` to `new`, so any reader sees one whole model.

Without links, as on an object store: the commit replaces `saved_model.pb` with a redirect that names STAGE. Our loader
follows it. Other loaders reject it, and so never combine a graph with the variables of another.

A directory that has no model yet needs neither: its graph is written last.
"""

from __future__ import annotations

import errno
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from tinflow_env import gfile, paths, temp
from tinflow_env.errors import NotFoundError, OpError, from_errno, os_errors
from tinflow_runtime.formats.checkpoints.bundle import list_shards
from tinflow_runtime.formats.locks import LockStatus, lock_file
from tinflow_runtime.formats.saved_model.layout import (
    GRAPH_FILE,
    GRAPH_FILES,
    STAGE_NAME,
    STAGE_PREFIX,
    find_graph_file,
    format_redirect,
)

# These describe the previous model, and would be wrong for the new one.
_OBSOLETE_FILES = (*GRAPH_FILES[1:], "fingerprint.pb", "keras_metadata.pb")
_SUBDIRECTORIES = ("assets", "variables")
# A save whose lock cannot be tested, as when it runs on another machine, counts as killed after this long idle.
_MAX_IDLE_SECONDS = 24 * 3600


@contextmanager
def stage_model(export_directory: str) -> Iterator[str]:
    """Yields the directory to write a SavedModel to. At the end of the block it is the model in `export_directory`."""
    scheme, host, path = paths.parse_uri(export_directory)
    stage_name, path = f"{STAGE_PREFIX}-{os.urandom(12).hex()}", paths.clean(path)
    # Every spelling of a directory must give the same lock. As in gfile, `..` is resolved before symbolic links.
    if scheme in ("", "file"):
        stage: _Stage = _LocalStage(os.path.realpath(path), stage_name)
    else:
        stage = _Stage(f"{scheme}://{host}{path}", stage_name)
    gfile.makedirs(stage.export_directory)
    with stage.lock_export_directory():
        stage.recover_killed_saves()
        if not isinstance(stage, _LocalStage) and find_graph_file(stage.export_directory) is None:
            # There is no model to protect, and an object store can move a file only by copying it.
            yield stage.export_directory
            return
    with stage.lock():
        try:
            yield stage.new_directory
        except BaseException:
            stage.delete()
            raise
        with stage.lock_export_directory():
            try:
                stage.recover_killed_saves()
                stage.commit()
            finally:
                stage.finish()


class _Stage:
    """The hidden directory of one save, on any file system. File names are relative to the root of a model."""

    def __init__(self, export_directory: str, name: str) -> None:
        self.export_directory, self.name = export_directory, name
        self.directory: str = gfile.join(export_directory, name)
        self.new_directory: str = gfile.join(self.directory, "new")
        self._is_deleted = False

    def lock(self, *, blocking: bool = True) -> AbstractContextManager[LockStatus]:
        """Takes the lock that the save holds while it runs."""
        # The lock file shows that the save ran on this machine, and so must last as long as the stage does.
        return lock_file(self._get_lock_path(self.name), blocking=blocking, should_delete=lambda: self._is_deleted)

    def lock_export_directory(self) -> AbstractContextManager[LockStatus]:
        """Waits for the lock that a save holds while it changes the model's files."""
        import hashlib

        digest = hashlib.sha256(os.fsencode(paths.as_prefix(self.export_directory))).hexdigest()
        return lock_file(self._get_lock_path(f"{STAGE_PREFIX}-{digest}"))

    def recover_killed_saves(self) -> None:
        """Completes the killed saves that had committed, rolls back the others, and deletes what they left."""
        names = {name.rstrip("/").removesuffix(".lock") for name in gfile.listdir(self.export_directory)}
        for name in filter(STAGE_NAME.fullmatch, names):
            type(self)(self.export_directory, name)._finish_if_killed()

    def commit(self) -> None:
        """Makes the staged model the one that loaders see."""
        for name in _SUBDIRECTORIES:
            gfile.makedirs(self._get_target(name))
        self._switch_models()

    def finish(self) -> None:
        """Leaves regular files in the export directory and deletes the stage. Safe to repeat, and at any point."""
        if self._is_redirect_target():
            self._apply_changes()
        self.delete()

    def delete(self) -> None:
        """Deletes the stage. After a failure the next save tries again."""
        with suppress(OpError):
            with suppress(NotFoundError):
                gfile.rmtree(self.directory)
            self._is_deleted = True

    def _get_lock_path(self, name: str) -> str:
        return os.path.join(temp.directories()[0], f"{name}.lock")

    def _is_lock_visible(self) -> bool:
        return os.path.exists(self._get_lock_path(self.name))

    def _finish_if_killed(self) -> None:
        with self.lock(blocking=False) if self._is_lock_visible() else nullcontext(LockStatus.UNAVAILABLE) as status:
            if status is LockStatus.ACQUIRED or (status is LockStatus.UNAVAILABLE and self._is_idle()):
                self.finish()

    def _is_idle(self) -> bool:
        """Whether the stage has files, none of which is recent."""
        files = [gfile.join(directory, name) for directory, _, names in gfile.walk(self.directory) for name in names]
        with suppress(NotFoundError):
            newest_nsec = max((gfile.stat(path).mtime_nsec for path in files), default=time.time_ns())
            return time.time() - newest_nsec / 1e9 > _MAX_IDLE_SECONDS
        return False

    def _switch_models(self) -> None:
        with gfile.GFile(redirect_path := gfile.join(self.directory, "redirect"), "wb") as file:
            file.write(format_redirect(self.name))
        self._install_file(redirect_path, GRAPH_FILE)

    def _is_redirect_target(self) -> bool:
        redirect = format_redirect(self.name)
        with suppress(NotFoundError), gfile.GFile(self._get_target(GRAPH_FILE), "rb") as file:
            return file.read(len(redirect)) == redirect
        return False

    def _apply_changes(self) -> None:
        for name in self._list_changes():
            if gfile.exists(source := gfile.join(self.new_directory, name)):
                self._install_file(source, name)
            else:
                gfile.remove(self._get_target(name))

    def _install_file(self, source: str, name: str) -> None:
        """Atomically replaces a file of the model with the content of `source`, which stays readable."""
        gfile.copy(source, self._get_target(name), overwrite=True)

    def _get_target(self, name: str) -> str:
        return gfile.join(self.export_directory, name)

    def _list_files(self, version: str) -> list[str]:
        root = paths.as_prefix(gfile.join(self.directory, version))
        return [gfile.join(parent, name)[len(root) :] for parent, _, names in gfile.walk(root) for name in names]

    def _list_changes(self) -> list[str]:
        """Returns the files to write or delete, with the assets first and the graph last."""
        shards = [f"variables/{paths.basename(path)}" for path in list_shards(self._get_target("variables/variables"))]
        obsolete = [
            name
            for name in (*shards, *_OBSOLETE_FILES)
            if gfile.exists(target := self._get_target(name)) and not gfile.isdir(target)
        ]
        return sorted({*self._list_files("new"), *obsolete}, key=lambda name: (name == GRAPH_FILE, name))


class _LocalStage(_Stage):
    """A stage on a mounted file system, which has locks beside the model and usually links."""

    def lock(self, *, blocking: bool = True) -> AbstractContextManager[LockStatus]:
        return lock_file(self._get_lock_path(self.name), blocking=blocking)

    def lock_export_directory(self) -> AbstractContextManager[LockStatus]:
        return lock_file(self._get_lock_path(STAGE_PREFIX))

    def finish(self) -> None:
        with os_errors(self.export_directory):
            self._resolve_links()
        super().finish()

    def delete(self) -> None:
        for subdirectory in ("", *_SUBDIRECTORIES):
            with suppress(OSError):
                os.unlink(self._get_temporary_path(subdirectory))
        super().delete()

    def _get_lock_path(self, name: str) -> str:
        return os.path.join(self.export_directory, f"{name}.lock")

    def _is_lock_visible(self) -> bool:
        return True

    def _switch_models(self) -> None:
        with os_errors(self.export_directory):
            self._inherit_permissions()
            if find_graph_file(self.export_directory) is None:
                self._apply_changes()
                return
            try:
                self._link_targets()
            except OSError:  # The file system has no links, or a subdirectory is on another one.
                self._resolve_links()
                self._sync_directories()
                super()._switch_models()
            else:
                self._create_symlink("new", os.path.join(self.directory, "current"))
                _sync_directory(self.directory)

    def _install_file(self, source: str, name: str) -> None:
        target, temporary_path = self._get_target(name), self._get_temporary_path(os.path.dirname(name))
        with os_errors(target):
            with suppress(FileNotFoundError):  # A killed save can leave it, as a hard link to a staged file.
                os.unlink(temporary_path)
            try:
                os.link(source, temporary_path)
            except OSError:
                shutil.copyfile(source, temporary_path)
                with suppress(OSError):
                    shutil.copymode(source, temporary_path)
            _sync(temporary_path)
            os.replace(temporary_path, target)
        _sync_directory(os.path.dirname(target))

    def _get_temporary_path(self, subdirectory: str) -> str:
        # Named after the stage, so that `delete` can tell it from the files of other writers.
        return os.path.join(self.export_directory, subdirectory, f"{self.name}.tmp")

    def _inherit_permissions(self) -> None:
        """Gives each new file the mode of the one that it replaces, and refuses a target that is not writable."""
        for name in self._list_files("new"):
            target = self._get_target(name)
            if os.path.isdir(target):
                raise from_errno(errno.EISDIR, target)
            for path in filter(os.path.exists, (target, os.path.dirname(target))):
                if not os.access(path, os.W_OK):
                    raise from_errno(errno.EACCES, path)
            with suppress(OSError):
                status, source = os.stat(target), os.path.join(self.new_directory, name)
                shutil.copymode(target, source)
                os.chown(source, -1, status.st_gid)
                os.chown(source, status.st_uid, -1)

    def _link_targets(self) -> None:
        """Replaces each file that will change with a symbolic link to the same content."""
        names = self._list_changes()
        for name in _SUBDIRECTORIES:
            os.makedirs(os.path.join(self.directory, "old", name))
        for name in names:
            if os.path.exists(target := self._get_target(name)):
                os.link(os.path.realpath(target), os.path.join(self.directory, "old", name))
        self._create_symlink("old", os.path.join(self.directory, "current"))
        self._sync_directories()
        for name in names:
            self._create_symlink(self._get_link_text(name), self._get_target(name))
        self._sync_directories()

    def _resolve_links(self) -> None:
        """Replaces each link through `current` with its file, or deletes it if that version has no such file."""
        names = {*self._list_files("old"), *self._list_files("new")}
        for name in sorted(names, key=lambda name: name == GRAPH_FILE):
            target = self._get_target(name)
            if os.path.islink(target) and os.readlink(target) == self._get_link_text(name):
                if os.path.exists(source := os.path.join(self.directory, "current", name)):
                    os.replace(source, target)
                else:
                    os.unlink(target)
        for name in (*_SUBDIRECTORIES, ""):
            _sync_directory(self._get_target(name))

    def _get_link_text(self, name: str) -> str:
        # Relative, so that the export directory can be moved or mounted elsewhere.
        parent = os.path.realpath(os.path.dirname(self._get_target(name)))
        return os.path.relpath(os.path.join(self.directory, "current", name), parent)

    def _create_symlink(self, text: str, path: str) -> None:
        temporary_path = os.path.join(self.directory, "link")
        os.symlink(text, temporary_path)
        os.replace(temporary_path, path)

    def _sync_directories(self) -> None:
        """Makes the steps so far durable, so that a power failure cannot reorder them with the next."""
        roots = self.new_directory, os.path.join(self.directory, "old"), self.export_directory
        for path in (self.directory, *(os.path.join(root, name) for root in roots for name in (*_SUBDIRECTORIES, ""))):
            _sync_directory(path)


def _sync_directory(path: str) -> None:
    with suppress(OSError):  # It may not exist, and some file systems cannot sync a directory.
        _sync(path)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
