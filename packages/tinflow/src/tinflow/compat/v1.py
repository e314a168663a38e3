"""`tf.compat.v1`: graphs and sessions."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_gradients import gradients as gradients
from tinflow_runtime.core import Graph as Graph

if TYPE_CHECKING:
    from tinflow_runtime.formats.importer import import_graph_def as import_graph_def
    from tinflow_runtime.formats.session import Session as Session
    from tinflow_runtime.formats.session import get_default_graph as get_default_graph
    from tinflow_runtime.formats.session import placeholder as placeholder
    from tinflow_runtime.protos import GraphDef as GraphDef
    from tinflow_runtime.protos import NodeDef as NodeDef
else:
    __getattr__ = _namespace.fallback(
        globals(),
        GraphDef="tinflow_runtime.protos:GraphDef",
        NodeDef="tinflow_runtime.protos:NodeDef",
        Session="tinflow_runtime.formats.session:Session",
        get_default_graph="tinflow_runtime.formats.session:get_default_graph",
        import_graph_def="tinflow_runtime.formats.importer:import_graph_def",
        placeholder="tinflow_runtime.formats.session:placeholder",
    )
