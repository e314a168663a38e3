"""`tf.Module`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from tinflow_runtime.api.scopes import name_scope
from tinflow_runtime.core import Variable
from tinflow_runtime.core.tracking import INTERNAL_ATTRIBUTES, AutoTrackable
from tinflow_runtime.functions import nest
from tinflow_runtime.functions.autograph import converted


class Module(AutoTrackable):
    """A named holder of variables and of other modules, which it finds in its attributes and the nests in them."""

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__).lower()
        elif not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} is not a valid module name: it must be a Python identifier")
        self._name = name
        with name_scope(name) as scope:
            self._scope_name = scope

    @property
    def name(self) -> str:
        """The name that was given, or else that of the class in snake case."""
        return self._name

    @property
    def name_scope(self) -> name_scope:
        """A `with` block that puts this module's name before those of new variables and nodes."""
        return name_scope(self._scope_name)

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates a method so that it runs in its module's `name_scope`."""

        @wraps(method)
        def scoped(self: Module, /, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return converted(method)(self, *args, **kwargs)

        return scoped

    @property
    def variables(self) -> tuple[Variable, ...]:
        """This module's own variables by the names of their attributes, and then those of each submodule."""
        return tuple(self._find(Variable, {id(self)}))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        """The trainable ones among `variables`."""
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        """The other ones among `variables`."""
        return tuple(variable for variable in self.variables if not variable.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        """Every module that can be reached from this one."""
        return tuple(self._find(Module, {id(self)}))

    def _find(self, kind: type, seen: set[int]) -> Iterator[Any]:
        children = []
        for name, value in sorted(vars(self).items()):
            if name in INTERNAL_ATTRIBUTES:
                continue
            try:
                leaves = nest.flatten(value)
            except TypeError as error:
                raise ValueError(f"Cannot search the attribute {name!r} of {type(self).__name__}: {error}") from None
            for leaf in leaves:
                if isinstance(leaf, Module | Variable) and id(leaf) not in seen:
                    seen.add(id(leaf))
                    if isinstance(leaf, kind):
                        yield leaf
                    if isinstance(leaf, Module):
                        children.append(leaf)
        for child in children:
            yield from child._find(kind, seen)
