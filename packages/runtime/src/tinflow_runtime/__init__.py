"""Tensors, ops, graphs, the compiler and the model formats of tinflow."""

# First, so that a CPU that is too old gets an ImportError before NumPy can crash on it.
from tinflow_runtime import startup as startup

# isort: split
from tinflow_runtime import compiler as compiler
from tinflow_runtime import ops as ops
