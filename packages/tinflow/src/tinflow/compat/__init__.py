"""`tf.compat`: the names of TensorFlow 1."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow.compat import v1 as v1


def as_bytes(bytes_or_text: bytes | str, encoding: str = "utf-8") -> bytes:
    """Encodes text, and leaves bytes as they are."""
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes_or_text


def as_str(bytes_or_text: bytes | str, encoding: str = "utf-8") -> str:
    """Decodes bytes, such as the value of a string tensor, and leaves text as it is."""
    return bytes_or_text if isinstance(bytes_or_text, str) else bytes_or_text.decode(encoding)


as_text = as_str

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
