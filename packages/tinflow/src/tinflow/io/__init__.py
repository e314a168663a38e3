"""`tf.io`: files."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow.io import gfile as gfile
from tinflow_runtime.api.streams import matching_files as matching_files
from tinflow_runtime.api.streams import read_file as read_file
from tinflow_runtime.api.streams import write_file as write_file

if TYPE_CHECKING:
    from tinflow_runtime.formats.exporter import write_graph as write_graph
else:
    __getattr__ = _namespace.fallback(globals(), write_graph="tinflow_runtime.formats.exporter:write_graph")
