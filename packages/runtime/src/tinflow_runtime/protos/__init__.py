"""The message classes of tensorflow.proto, by name: `protos.GraphDef`, `protos.Example`.

They live in a descriptor pool of their own, so TensorFlow can share the process. protobuf is imported on first use.
"""

from __future__ import annotations

import os
from functools import cache
from typing import Any


@cache
def pool() -> Any:
    """The descriptor pool."""
    from google.protobuf import descriptor_pb2, descriptor_pool

    with open(os.path.join(os.path.dirname(__file__), "tensorflow.binpb"), "rb") as file:
        files = descriptor_pb2.FileDescriptorSet.FromString(file.read()).file
    private = descriptor_pool.DescriptorPool()
    for each in files:
        private.AddSerializedFile(each.SerializeToString())
    return private


def __getattr__(name: str) -> Any:
    if name[:1].isupper():
        from google.protobuf import message, message_factory

        try:
            found = (
                message.DecodeError
                if name == "DecodeError"
                else message_factory.GetMessageClass(pool().FindMessageTypeByName(f"tensorflow.{name}"))
            )
        except KeyError:
            pass
        else:
            return globals().setdefault(name, found)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
