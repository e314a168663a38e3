"""`tf.version`: tinflow's own version, not that of the TensorFlow that it follows."""

from tinflow_runtime.version import __version__

VERSION = __version__
