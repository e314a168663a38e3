"""`tf.autodiff`, and the gradient registry and low-level checker, for which TensorFlow has no Python names."""

from tinflow_gradients import ForwardAccumulator as ForwardAccumulator
from tinflow_gradients import ForwardOp as ForwardOp
from tinflow_gradients import GradientTape as GradientTape
from tinflow_gradients import NoGradientError as NoGradientError
from tinflow_gradients import Registry as Registry
from tinflow_gradients import default_registry as default_registry
from tinflow_gradients import numerical_gradient as numerical_gradient
