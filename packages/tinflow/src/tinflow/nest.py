"""`tf.nest`: nested lists, tuples, dicts and records."""

from tinflow_runtime.functions.nest import assert_same_structure, flatten, is_nested, map_structure, pack_sequence_as

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]
