"""`tf.train`: checkpoints."""

from typing import TYPE_CHECKING

from tinflow import _namespace

if TYPE_CHECKING:
    from tinflow_runtime.formats.checkpoints.manager import CheckpointManager as CheckpointManager
    from tinflow_runtime.formats.checkpoints.objects import Checkpoint as Checkpoint
    from tinflow_runtime.formats.checkpoints.objects import list_variables as list_variables
    from tinflow_runtime.formats.checkpoints.objects import load_checkpoint as load_checkpoint
    from tinflow_runtime.formats.checkpoints.objects import load_variable as load_variable
    from tinflow_runtime.formats.checkpoints.state import latest_checkpoint as latest_checkpoint
    from tinflow_runtime.protos import BytesList as BytesList
    from tinflow_runtime.protos import Example as Example
    from tinflow_runtime.protos import Feature as Feature
    from tinflow_runtime.protos import Features as Features
    from tinflow_runtime.protos import FloatList as FloatList
    from tinflow_runtime.protos import Int64List as Int64List
else:
    __getattr__ = _namespace.fallback(
        globals(),
        CheckpointManager="tinflow_runtime.formats.checkpoints.manager:CheckpointManager",
        latest_checkpoint="tinflow_runtime.formats.checkpoints.state:latest_checkpoint",
        **{
            name: f"tinflow_runtime.formats.checkpoints.objects:{name}"
            for name in ("Checkpoint", "list_variables", "load_checkpoint", "load_variable")
        },
        **{
            name: f"tinflow_runtime.protos:{name}"
            for name in ("BytesList", "Example", "Feature", "Features", "FloatList", "Int64List")
        },
    )
