"""Races tinflow against TensorFlow, PyTorch, JAX and OpenVINO. `python -m benchmarks.race --help` has the options."""
