"""Wall time since the Unix epoch, as integers. It can step backwards; time intervals with `time.monotonic`."""

import time


def now_nanos() -> int:
    """Returns the nanoseconds since the epoch."""
    return time.time_ns()


def now_micros() -> int:
    """Returns the whole microseconds since the epoch."""
    return now_nanos() // 1_000


def now_seconds() -> int:
    """Returns the whole seconds since the epoch."""
    return now_nanos() // 1_000_000_000
