"""The built-in gradients. Importing this fills the default registry."""

from tinflow_gradients import control  # noqa: F401
from tinflow_gradients.rules import (  # noqa: F401
    custom,
    einsum,
    elementwise,
    fourier,
    images,
    indexing,
    layout,
    linalg,
    lists,
    networks,
    normalization,
    products,
    reductions,
    scans,
    scatter,
    sparse,
    special,
    surrogates,
)
