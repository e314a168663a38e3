"""`tinflow.runtime`: the parts of the runtime for which TensorFlow has no Python name."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.core import Function as Function
from tinflow_runtime.core.signature import map_args as map_args
from tinflow_runtime.execution.callbacks import Callback as Callback
from tinflow_runtime.execution.callbacks import CallbackHolder as CallbackHolder
from tinflow_runtime.execution.cancellation import CancellationManager as CancellationManager
from tinflow_runtime.execution.context import Context as Context
from tinflow_runtime.execution.context import cancellation_scope as cancellation_scope
from tinflow_runtime.execution.context import copy_to_device as copy_to_device
from tinflow_runtime.execution.context import default_context as default_context
from tinflow_runtime.execution.context import executor_scope as executor_scope
from tinflow_runtime.execution.context import policy_scope as policy_scope
from tinflow_runtime.execution.custom import CustomDevice as CustomDevice
from tinflow_runtime.execution.custom import CustomTensor as CustomTensor
from tinflow_runtime.execution.devices import Device as Device
from tinflow_runtime.execution.devices import check_can_run as check_can_run
from tinflow_runtime.execution.devices import register_kernel as register_kernel
from tinflow_runtime.execution.engines import EngineRegistry as EngineRegistry
from tinflow_runtime.execution.engines import TracingContext as TracingContext
from tinflow_runtime.execution.engines import TracingOp as TracingOp
from tinflow_runtime.execution.engines import engines as engines
from tinflow_runtime.execution.executors import AsyncExecutor as AsyncExecutor
from tinflow_runtime.execution.executors import Executor as Executor
from tinflow_runtime.execution.handles import debug_info as debug_info
from tinflow_runtime.execution.handles import device_pointer as device_pointer
from tinflow_runtime.execution.handles import memory_size as memory_size
from tinflow_runtime.execution.library import FunctionLibrary as FunctionLibrary
from tinflow_runtime.execution.node_builder import NodeBuilder as NodeBuilder
from tinflow_runtime.execution.node_builder import functions_of as functions_of
from tinflow_runtime.execution.onnx import to_onnx as to_onnx
from tinflow_runtime.execution.op_builder import OpBuilder as OpBuilder
from tinflow_runtime.execution.parallel import ParallelDevice as ParallelDevice
from tinflow_runtime.execution.replicas import MpiReplicas as MpiReplicas
from tinflow_runtime.execution.replicas import Replicas as Replicas
from tinflow_runtime.execution.replicas import ThreadReplicas as ThreadReplicas
from tinflow_runtime.execution.replicas import replicas as replicas

if TYPE_CHECKING:
    from tinflow_runtime.formats.exporter import graph_to_function as graph_to_function
    from tinflow_runtime.formats.function_defs import function_from_def as function_from_def
    from tinflow_runtime.formats.importer import ImportOptions as ImportOptions
    from tinflow_runtime.formats.importer import ImportResults as ImportResults
    from tinflow_runtime.formats.importer import add_function as add_function
    from tinflow_runtime.formats.importer import import_graph as import_graph
else:
    __getattr__ = _namespace.fallback(
        globals(),
        ImportOptions="tinflow_runtime.formats.importer:ImportOptions",
        ImportResults="tinflow_runtime.formats.importer:ImportResults",
        add_function="tinflow_runtime.formats.importer:add_function",
        import_graph="tinflow_runtime.formats.importer:import_graph",
        graph_to_function="tinflow_runtime.formats.exporter:graph_to_function",
        function_from_def="tinflow_runtime.formats.function_defs:function_from_def",
    )
