"""`tf.errors`: the exceptions that ops and files raise."""

from typing import TYPE_CHECKING

from tinflow import _namespace
from tinflow_env.errors import ABORTED as ABORTED
from tinflow_env.errors import ALREADY_EXISTS as ALREADY_EXISTS
from tinflow_env.errors import CANCELLED as CANCELLED
from tinflow_env.errors import DATA_LOSS as DATA_LOSS
from tinflow_env.errors import DEADLINE_EXCEEDED as DEADLINE_EXCEEDED
from tinflow_env.errors import FAILED_PRECONDITION as FAILED_PRECONDITION
from tinflow_env.errors import INTERNAL as INTERNAL
from tinflow_env.errors import INVALID_ARGUMENT as INVALID_ARGUMENT
from tinflow_env.errors import NOT_FOUND as NOT_FOUND
from tinflow_env.errors import OK as OK
from tinflow_env.errors import OUT_OF_RANGE as OUT_OF_RANGE
from tinflow_env.errors import PERMISSION_DENIED as PERMISSION_DENIED
from tinflow_env.errors import RESOURCE_EXHAUSTED as RESOURCE_EXHAUSTED
from tinflow_env.errors import UNAUTHENTICATED as UNAUTHENTICATED
from tinflow_env.errors import UNAVAILABLE as UNAVAILABLE
from tinflow_env.errors import UNIMPLEMENTED as UNIMPLEMENTED
from tinflow_env.errors import UNKNOWN as UNKNOWN
from tinflow_env.errors import AbortedError as AbortedError
from tinflow_env.errors import AlreadyExistsError as AlreadyExistsError
from tinflow_env.errors import CancelledError as CancelledError
from tinflow_env.errors import DataLossError as DataLossError
from tinflow_env.errors import DeadlineExceededError as DeadlineExceededError
from tinflow_env.errors import FailedPreconditionError as FailedPreconditionError
from tinflow_env.errors import InternalError as InternalError
from tinflow_env.errors import InvalidArgumentError as InvalidArgumentError
from tinflow_env.errors import NotFoundError as NotFoundError
from tinflow_env.errors import OpError as OpError
from tinflow_env.errors import OutOfRangeError as OutOfRangeError
from tinflow_env.errors import PermissionDeniedError as PermissionDeniedError
from tinflow_env.errors import ResourceExhaustedError as ResourceExhaustedError
from tinflow_env.errors import UnauthenticatedError as UnauthenticatedError
from tinflow_env.errors import UnavailableError as UnavailableError
from tinflow_env.errors import UnimplementedError as UnimplementedError
from tinflow_env.errors import UnknownError as UnknownError
from tinflow_runtime.core.graph import OperatorNotAllowedInGraphError as OperatorNotAllowedInGraphError

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:
    __getattr__ = _namespace.fallback(globals())
