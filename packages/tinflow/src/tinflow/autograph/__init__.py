"""`tf.autograph`: the conversion of Python control flow inside `tf.function`."""

from tinflow.autograph import experimental

__all__ = ["experimental"]
