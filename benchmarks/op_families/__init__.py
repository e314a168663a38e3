"""Times every family of ops against TensorFlow and NumPy. `python -m benchmarks.op_families --help` has the options."""
