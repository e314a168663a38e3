"""`tf.raw_ops`: every op under TensorFlow's name for it, with inputs and attrs by keyword."""

from collections.abc import Callable
from importlib import import_module as _import_module
from typing import Any

from tinflow_runtime.api.raw_ops import function_for as _function_for
from tinflow_runtime.core import OPS as _OPS


def _all_names() -> list[str]:
    """Also defines the ops that come with the file formats and the devices, which few programs import."""
    for module in ("execution", "formats.library"):
        _import_module(f"tinflow_runtime.{module}")
    return sorted(name for name in _OPS if not name.startswith("_"))


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_") or not (name in _OPS or name in _all_names()):
        raise AttributeError(f"tinflow has no op named {name!r}; dir(tf.raw_ops) lists those that it has")
    function = globals()[name] = _function_for(_OPS[name])
    return function


def __dir__() -> list[str]:
    return _all_names()
