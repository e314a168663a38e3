"""`ram://`: files that live in this process's memory."""

from __future__ import annotations

import errno
import os
import threading
import time
from typing import cast

from tinflow_env import paths
from tinflow_env.errors import from_errno
from tinflow_env.filesystem import FileStatistics, FileSystem
from tinflow_env.handles import Bytes, RandomAccessFile, WritableFile

# One lock guards every tree and file. A fork waits for it, so that a child never inherits it held.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Node:
    def __init__(self) -> None:
        self.mtime_nsec = time.time_ns()

    def touch(self) -> None:
        self.mtime_nsec = max(time.time_ns(), self.mtime_nsec + 1)


class _File(_Node):
    def __init__(self) -> None:
        super().__init__()
        self.data = bytearray()


class _Directory(_Node):
    def __init__(self, *, is_implicit: bool = False) -> None:
        super().__init__()
        self.children: dict[str, _Node] = {}
        #: Whether it was created only as a parent. Such a directory is removed with its last child.
        self.is_implicit = is_implicit

    def add_child(self, name: str, node: _Node) -> None:
        self.children[name] = node
        self.touch()


class _OpenFile(RandomAccessFile, WritableFile):
    write_through = True

    def __init__(self, file: _File, path: str, *, appending: bool = False) -> None:
        self._node = file
        self._path = path
        self._position = len(file.data) if appending else 0
        self.seekable = not appending

    @property
    def _file(self) -> _File:
        if self.closed:
            raise from_errno(errno.EBADF, self._path)
        return self._node

    def cleanup(self) -> None:
        self._node = _File()

    def pread(self, offset: int, n: int) -> bytes:
        with _lock, memoryview(self._file.data) as view:
            return view[offset : offset + n].tobytes()

    def size(self) -> int:
        return len(self._file.data)

    def revision(self) -> int:
        return self._node.mtime_nsec

    def append(self, data: Bytes) -> None:
        view = memoryview(data).cast("B")
        with _lock:
            content = self._file.data
            start = self._position if self.seekable else len(content)
            if start > len(content):
                self.truncate(start)
            if start == len(content):
                content += view  # Assigning to a slice would copy the data twice.
            else:
                content[start : start + len(view)] = view
            self._position = start + len(view)
            self._file.touch()

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def truncate(self, size: int) -> None:
        with _lock:
            content = self._file.data
            content[size:] = bytes(max(size - len(content), 0))
            self._file.touch()


class _Replacement(_OpenFile):
    all_or_nothing = True
    write_through = False

    def __init__(self, system: RamFileSystem, path: str) -> None:
        super().__init__(_File(), path)
        self._system = system

    def finish(self) -> None:
        self._system._put(self._path, self._file)


class RamFileSystem(FileSystem):
    """A tree of files in memory. The host is the first directory: `ram://a/b` is the file `b` in `a`.

    As in TensorFlow and on an object store, creating a file or directory creates its missing parents.
    """

    def __init__(self) -> None:
        self._root = _Directory()

    def cleanup(self) -> None:
        self._root = _Directory()

    def translate_name(self, uri: str) -> str:
        _, host, path = paths.parse_uri(uri)
        return paths.clean(f"/{host}{path}")

    def open_random_access(self, path: str) -> _OpenFile:
        return _OpenFile(self._file(path), _uri(path))

    def open_writable(self, path: str) -> _OpenFile:
        return self.open_for_update(path, "w+")

    def open_appendable(self, path: str) -> _OpenFile:
        return self.open_for_update(path, "a+")

    def open_for_update(self, path: str, mode: str) -> _OpenFile:
        with _lock:
            if mode != "r+" and self._lookup(path) is None:
                self._put(path, _File())
            file = _OpenFile(self._file(path), _uri(path), appending=mode == "a+")
            if mode == "w+":
                file.truncate(0)
            return file

    def open_atomic(self, path: str) -> _OpenFile:
        self._check_not_directory(path)
        return _Replacement(self, path)

    def create_dir(self, path: str) -> None:
        with _lock:
            node = self._lookup(path)
            if isinstance(node, _Directory):
                node.is_implicit = False
            if node is not None:
                raise from_errno(errno.EEXIST, _uri(path))
            self._put(path, _Directory())

    def recursively_create_dir(self, path: str) -> None:
        with _lock:
            if self._lookup(path) is None:
                self._put(path, _Directory())
            self._directory(path)  # Raises if it is a file.
            for directory in cast(list[_Directory], self._list_nodes(path)):
                directory.is_implicit = False

    def delete_file(self, path: str) -> None:
        with _lock:
            self._file(path)
            self._unlink(path)

    def delete_dir(self, path: str) -> None:
        with _lock:
            if self.get_children(path):
                raise from_errno(errno.ENOTEMPTY, _uri(path))
            if path != "/":
                self._unlink(path)

    def stat(self, path: str) -> FileStatistics:
        node = self._find(path)
        if isinstance(node, _File):
            return FileStatistics(len(node.data), node.mtime_nsec, False)
        return FileStatistics(0, node.mtime_nsec, True)

    def get_children(self, path: str) -> list[str]:
        with _lock:
            return list(self._directory(path).children)

    def scan_dir(self, path: str) -> tuple[list[str], list[str]]:
        with _lock:
            children = self._directory(path).children.items()
            return (
                [name for name, node in children if isinstance(node, _Directory)],
                [name for name, node in children if isinstance(node, _File)],
            )

    def rename_file(self, source: str, target: str) -> None:
        with _lock:
            self._put(target, self._file(source))
            if source != target:
                self._unlink(source)

    def rename(self, source: str, target: str) -> None:
        with _lock:
            node = self._find(source)
            if isinstance(node, _File):
                self.rename_file(source, target)
            elif source != target:
                if target.startswith(paths.as_prefix(source)):
                    raise from_errno(errno.EINVAL, _uri(target))
                if self._lookup(target) is not None:
                    self.delete_dir(target)
                self._put(target, node)
                self._unlink(source)

    def _list_nodes(self, path: str) -> list[_Node | None]:
        """Returns the root and the node for each component of `path`, or `None` for those that are missing."""
        nodes: list[_Node | None] = [self._root]
        for name in _split_names(path):
            parent = nodes[-1]
            if isinstance(parent, _File):
                raise from_errno(errno.ENOTDIR, _uri(path))
            nodes.append(parent.children.get(name) if isinstance(parent, _Directory) else None)
        return nodes

    def _lookup(self, path: str) -> _Node | None:
        return self._list_nodes(path)[-1]

    def _check_not_directory(self, path: str) -> None:
        if isinstance(self._lookup(path), _Directory):
            raise from_errno(errno.EISDIR, _uri(path))

    def _find(self, path: str) -> _Node:
        node = self._lookup(path)
        if node is None:
            raise from_errno(errno.ENOENT, _uri(path))
        return node

    def _file(self, path: str) -> _File:
        node = self._find(path)
        if not isinstance(node, _File):
            raise from_errno(errno.EISDIR, _uri(path))
        return node

    def _directory(self, path: str) -> _Directory:
        node = self._find(path)
        if not isinstance(node, _Directory):
            raise from_errno(errno.ENOTDIR, _uri(path))
        return node

    def _put(self, path: str, node: _Node) -> None:
        with _lock:
            self._check_not_directory(path)
            *ancestors, name = _split_names(path)
            parent = self._root
            for ancestor in ancestors:
                if ancestor not in parent.children:
                    parent.add_child(ancestor, _Directory(is_implicit=True))
                parent = cast(_Directory, parent.children[ancestor])
            parent.add_child(name, node)

    def _unlink(self, path: str) -> None:
        """Removes `path`, and each implicit ancestor that this leaves empty."""
        parents = cast(list[_Directory], self._list_nodes(path)[:-1])
        for parent, name in zip(reversed(parents), reversed(_split_names(path)), strict=True):
            del parent.children[name]
            parent.touch()
            if parent.children or not parent.is_implicit:
                break


def _split_names(path: str) -> list[str]:
    return path[1:].split("/") if path != "/" else []


def _uri(path: str) -> str:
    return "ram:/" + path
