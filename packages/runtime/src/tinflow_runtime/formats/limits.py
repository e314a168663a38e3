"""What a model may ask for. Each limit is far above what real models need, and can be raised by assigning to it."""

from __future__ import annotations

from tinflow_env.errors import ResourceExhaustedError

#: Bytes in one tensor whose shape is written in the file.
TENSOR_BYTES = 16 << 30
#: Bytes in one constant. A file could not hold a larger one in full.
CONSTANT_BYTES = 2 << 30
#: Bytes by which a constant, a compressed block or an index may outgrow its encoding.
EXPANSION_BYTES = 256 << 20
#: Levels of calls, branches and loops inside one another.
NESTING = 40
#: Nodes in a function once all that it calls is written out in it.
INLINED_NODES = 1_000_000
#: Outputs of one node.
OUTPUTS = 100_000


def check(amount: int, limit: str, what: str) -> None:
    """Refuses an `amount` above the limit of that name. `what` says who asks, with `{}` for the amount."""
    allowed = globals()[limit]
    if amount > allowed:
        raise ResourceExhaustedError(
            f"{what.replace('{}', f'{amount:,}')}, above the limit of {allowed:,}. "
            f"If you trust the model, raise {__name__}.{limit}."
        )
