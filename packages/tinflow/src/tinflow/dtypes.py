"""`tf.dtypes`: the element types."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_runtime.api.conversion import cast as cast
from tinflow_runtime.api.conversion import complex as complex
from tinflow_runtime.api.conversion import saturate_cast as saturate_cast
from tinflow_runtime.core.dtypes import DType as DType
from tinflow_runtime.core.dtypes import as_dtype as as_dtype
from tinflow_runtime.core.dtypes import bfloat16 as bfloat16
from tinflow_runtime.core.dtypes import bool as bool
from tinflow_runtime.core.dtypes import complex64 as complex64
from tinflow_runtime.core.dtypes import complex128 as complex128
from tinflow_runtime.core.dtypes import float16 as float16
from tinflow_runtime.core.dtypes import float32 as float32
from tinflow_runtime.core.dtypes import float64 as float64
from tinflow_runtime.core.dtypes import int8 as int8
from tinflow_runtime.core.dtypes import int16 as int16
from tinflow_runtime.core.dtypes import int32 as int32
from tinflow_runtime.core.dtypes import int64 as int64
from tinflow_runtime.core.dtypes import resource as resource
from tinflow_runtime.core.dtypes import string as string
from tinflow_runtime.core.dtypes import uint8 as uint8
from tinflow_runtime.core.dtypes import uint16 as uint16
from tinflow_runtime.core.dtypes import uint32 as uint32
from tinflow_runtime.core.dtypes import uint64 as uint64
from tinflow_runtime.core.dtypes import variant as variant

half, double = float16, float64

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
