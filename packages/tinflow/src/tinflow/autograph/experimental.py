"""`tf.autograph.experimental`."""

from tinflow_runtime.functions.autograph import do_not_convert, set_loop_options

__all__ = ["do_not_convert", "set_loop_options"]
