"""TensorFlow's functions on tensors. They settle defaults and dtypes, and leave the work to the ops."""
