"""The failures that stop a job."""


class ReleaseError(Exception):
    """A step refused to go on. The message is written for whoever started the job."""

    exit_code = 1


class OverBudget(ReleaseError):
    """A built file is larger than its limit."""

    exit_code = 2


class Conflict(ReleaseError):
    """A name is already published with other contents."""

    exit_code = 3

    def __init__(self, name: str, place: str) -> None:
        super().__init__(f"{place} already has {name} with different bytes. A published file is never replaced.")
