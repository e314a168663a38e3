"""A third-party file system that implements the basic operations and nothing else."""

import errno
import posixpath

from tinflow_env.errors import from_errno
from tinflow_env.filesystem import FileStatistics, FileSystem
from tinflow_env.handles import RandomAccessFile, WritableFile


class Reader(RandomAccessFile):
    def __init__(self, chunks):
        self.data = b"".join(chunks)

    def pread(self, offset, n):
        return self.data[offset : offset + n]

    def cleanup(self):
        pass


class Writer(WritableFile):
    def __init__(self, chunks):
        self.chunks = chunks

    def append(self, data):
        self.chunks.append(data)

    def cleanup(self):
        pass


class DictFileSystem(FileSystem):
    """Maps each path to a list of chunks, or to None for a directory."""

    def __init__(self):
        self.nodes = {"/": None}

    def cleanup(self):
        pass

    def open_random_access(self, path):
        return Reader(self._get(path, directory=False))

    def open_writable(self, path):
        writer = self.open_appendable(path)
        writer.chunks.clear()
        return writer

    def open_appendable(self, path):
        self._get(posixpath.dirname(path), directory=True)
        self.nodes.setdefault(path, [])
        return Writer(self._get(path, directory=False))

    def create_dir(self, path):
        self._get(posixpath.dirname(path), directory=True)
        if path in self.nodes:
            raise from_errno(errno.EEXIST, path)
        self.nodes[path] = None

    def delete_file(self, path):
        self._get(path, directory=False)
        del self.nodes[path]

    def delete_dir(self, path):
        if self.get_children(path):
            raise from_errno(errno.ENOTEMPTY, path)
        del self.nodes[path]

    def stat(self, path):
        chunks = self._get(path)
        return FileStatistics(sum(map(len, chunks or [])), 1, chunks is None)

    def get_children(self, path):
        self._get(path, directory=True)
        return [posixpath.basename(name) for name in self.nodes if name != "/" and posixpath.dirname(name) == path]

    def _get(self, path, directory=None):
        if path not in self.nodes:
            self._get(posixpath.dirname(path), directory=True)
            raise from_errno(errno.ENOENT, path)
        if directory is not None and directory != (self.nodes[path] is None):
            raise from_errno(errno.ENOTDIR if directory else errno.EISDIR, path)
        return self.nodes[path]
