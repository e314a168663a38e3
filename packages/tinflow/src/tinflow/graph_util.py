"""`tf.graph_util`: importing GraphDefs."""

from typing import TYPE_CHECKING

from tinflow import _namespace

if TYPE_CHECKING:
    from tinflow_runtime.formats.importer import import_graph_def as import_graph_def
else:
    __getattr__ = _namespace.fallback(globals(), import_graph_def="tinflow_runtime.formats.importer:import_graph_def")
