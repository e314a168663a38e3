"""What the modules of the `tinflow` namespace share: their errors, and their answer for a name that they lack."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from tinflow_runtime.core.tracebacks import user_facing

if TYPE_CHECKING:
    from logging import Logger

_INSTEAD = {
    "keras": "Write layers as tf.Module and train them with tf.GradientTape; tf.saved_model.load reads Keras exports.",
    "data": "Feed NumPy arrays from a Python loop or generator.",
    "distribute": "It runs on the CPUs of one machine; tinflow.runtime has parallel devices and collectives.",
    "estimator": "Write the training loop with tf.GradientTape; tf.saved_model.load reads exported estimators.",
    "lite": "Load the SavedModel or GraphDef that the model was converted from.",
    "summary": "Write TensorBoard logs with the tensorboardX package.",
    "ragged": "Use padded tensors with tf.sequence_mask, or flat values with the segment functions of tf.math.",
    "sparse": "Use dense tensors with tf.scatter_nd and tf.gather_nd, or tf.IndexedSlices.",
    "strings": "Use Python's strings, or the string ops in tf.raw_ops.",
    "losses": "Write the loss with tf.math, or use the cross-entropies of tf.nn.",
    "metrics": "Write the metric with tf.math.",
    "initializers": "Draw initial values with tf.random.",
    "Session": "Use tf.compat.v1.Session.",
    "placeholder": "Use tf.compat.v1.placeholder, or the arguments of a tf.function.",
}
_INSTEAD |= {"RaggedTensor": _INSTEAD["ragged"], "SparseTensor": _INSTEAD["sparse"]}


_published: dict[Any, Any] = {}


def _publish(value: Any, module: str) -> Any:
    """Returns a function of the runtime as users get it. The runtime's own calls of it stay direct."""
    if type(value) is not FunctionType or not value.__module__.startswith(("tinflow_runtime.", "tinflow_gradients.")):
        return value
    if value not in _published:
        _published[value] = user_facing(value)
        _published[value].__module__ = module  # Where pickle finds it.
    return _published[value]


def get_logger() -> Logger:
    """The logger to which tinflow writes."""
    import logging

    return logging.getLogger("tinflow")


def fallback(namespace: dict[str, Any], **lazy: str) -> Callable[[str], Any]:
    """Returns a module's `__getattr__`, which explains that a name is missing, and makes its functions user-facing.

    A name in `lazy` is imported on first use instead, from `"package.module"` or `"package.module:attribute"`.
    """
    module = namespace["__name__"]
    namespace.update({name: _publish(value, module) for name, value in namespace.items() if name[0] != "_"})
    namespace["__dir__"] = lambda: sorted({*namespace, *lazy})

    def __getattr__(name: str) -> Any:
        if name in lazy:
            source, _, attribute = lazy[name].partition(":")
            found = importlib.import_module(source)
            namespace[name] = _publish(getattr(found, attribute), module) if attribute else found
            return namespace[name]
        if name.startswith("_"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        advice = _INSTEAD.get(name, f"dir({module}) lists what there is, and tf.raw_ops has every op.")
        if name in vars(sys.modules["tinflow"]) and name not in _INSTEAD:
            advice = f"There is tf.{name}."
        raise AttributeError(f"{module}.{name} does not exist: tinflow has only a part of TensorFlow's API. {advice}")

    return __getattr__
