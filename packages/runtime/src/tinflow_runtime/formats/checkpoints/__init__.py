"""Checkpoints: a sorted `table` indexes a `bundle` of tensors, in which `objects` are saved by their paths."""
