"""The two places where a compiler plugs in. Without one, NumPy kernels run everything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from tinflow_runtime.core._tensors import Tensor
    from tinflow_runtime.core.function import Function
    from tinflow_runtime.core.optable import Op
    from tinflow_runtime.core.spec import Spec

#: Takes a tuple of eager arguments and returns the flat tuple of results.
Runner: TypeAlias = "Callable[[tuple[Any, ...]], tuple[Tensor, ...]]"


class Engine:
    """Decides how functions and eager ops are run."""

    def function_runner(self, function: Function) -> Runner | None:
        """Returns what runs `function` for any inputs, or None to have its nodes executed one by one."""
        return None

    def op_runner(self, op: Op, args: tuple[Any, ...], attrs: dict[str, Any], outputs: Sequence[Spec]) -> Runner | None:
        """Returns what runs `op` for inputs shaped like `args`, or None to leave it to its kernel or body."""
        return None

    def threads(self) -> int:
        """How many threads may share an op's work."""
        return 1


active = Engine()
