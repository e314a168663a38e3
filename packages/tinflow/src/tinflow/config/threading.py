"""`tf.config.threading`: how many threads work on an op."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.execution.config import get_inter_op_parallelism_threads as get_inter_op_parallelism_threads
from tinflow_runtime.execution.config import get_intra_op_parallelism_threads as get_intra_op_parallelism_threads
from tinflow_runtime.execution.config import set_inter_op_parallelism_threads as set_inter_op_parallelism_threads
from tinflow_runtime.execution.config import set_intra_op_parallelism_threads as set_intra_op_parallelism_threads

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
