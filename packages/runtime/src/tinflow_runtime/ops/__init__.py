"""The definitions of the ops. Importing this fills the op table."""

from tinflow_runtime.ops import (  # noqa: F401
    activations,
    control,
    convolution,
    elementwise,
    indexing,
    layout,
    matmul,
    pooling,
    reductions,
    sources,
    state,
    windows,
)
