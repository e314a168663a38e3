"""Which op has which gradient.

The built-in rules are formulas: functions whose first parameter is the upstream gradient, and whose other parameters
say by their names what they need of the forward op. A tape keeps only that.

| Parameter | Receives |
|---|---|
| an input's name; `x` and `y` also for the first and second | that input |
| the same with `_like`, `_dtype`, `_length` | what `shapes` needs to give its shape; its dtype; a list's length |
| `out`, `out_like` | the output, or a tuple if there can be several (as the gradient then is) |
| an attr's name, `attrs` | that attr, or all of them |
| `op`, `args`, `wanted` | the op, its inputs, and for each input tensor whether its gradient is needed |
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from tinflow_env.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from tinflow_gradients import calculus
from tinflow_gradients.recorders import recorded_by
from tinflow_runtime.core import NotKnown, Op, Tensor, _tape
from tinflow_runtime.core._tape import TRAINABLE, Formula, Recording, Rule
from tinflow_runtime.core.signature import Parameter, flatten

_F = TypeVar("_F", bound=Callable[..., Any])
_WHOLE = {
    "out": _tape.OUT, "out_like": _tape.OUT_LIKE, "attrs": _tape.ATTRS, "args": _tape.ARGS, "op": _tape.OP,
    "wanted": _tape.WANTED,
}  # fmt: skip
_SUFFIXES = {"": _tape.INPUT, "_like": _tape.INPUT_LIKE, "_dtype": _tape.INPUT_DTYPE, "_length": _tape.INPUT_LENGTH}


class NoGradientError(InvalidArgumentError, LookupError):
    """A gradient reached an op that has no rule, or that forbids it."""


def unchanged(g: Any) -> Any:
    """The formula that passes the gradient on."""
    return g


class ForwardOp:
    """What a registered gradient function is told of the op that it differentiates."""

    def __init__(self, definition: Op, args: tuple[Any, ...], attrs: dict[str, Any], outputs: Sequence[Tensor]) -> None:
        self.definition, self.args, self.attrs, self.outputs = definition, args, attrs, tuple(outputs)
        self.type = self.name = definition.name
        self.inputs: list[Tensor] = flatten(args)

    def get_attr(self, name: str) -> Any:
        """The value of an attr, including the type and length attrs that follow from the inputs."""
        attrs = {**self.attrs, **self.definition.signature.bind(self.args)}
        if name not in attrs:
            raise ValueError(f"{self.type} has no attr named {name!r}")
        return attrs[name]


class _Rules(dict[Op, Rule]):
    """The rules as tapes use them, each made when its op is first recorded."""

    def __init__(self, make: Callable[[Op], Rule]) -> None:
        self._make = make

    def __missing__(self, op: Op) -> Rule:
        rule = self[op] = self._make(op)
        return rule


class Registry:
    """Gradients by op type. A new one is empty; `default_registry` has the built-in rules.

    An op that is made of other ops needs no entry: it is differentiated through them.
    """

    def __init__(self, module: str | None = None) -> None:
        self._entries: dict[str, Callable[[Op], Rule]] = {}
        self._module = module
        self.rules = _Rules(self._rule)

    def register(self, op_type: str, function: Callable[..., Any]) -> None:
        """Adds `function(op, *upstream)`, which returns a gradient or None for each of the op's inputs."""
        self.load()
        self.add(op_type, lambda _: joint_rule(partial(_call_registered, function), ("op", "args", "attrs", "out")))

    def register_not_differentiable(self, op_type: str) -> None:
        """Says that the op gives no gradient to any input."""
        self.load()
        self.add(op_type, lambda _: Rule((), None, False))

    def add(self, op_type: str, make: Callable[[Op], Rule]) -> None:
        """Adds an entry, as a function that makes the rule."""
        if op_type in self._entries:
            raise AlreadyExistsError(f"A gradient is already registered for {op_type!r}")
        self._entries[op_type] = make
        self.rules.clear()

    def lookup(self, op_type: str) -> Callable[..., list[Any]]:
        """The op's gradient as a function of a `ForwardOp` or graph node, and one upstream gradient per output."""
        if op_type not in self:
            raise NotFoundError(f"No gradient is registered for {op_type!r}")
        return lambda op, *upstream: self.pull_back(op, upstream, self._entries[op_type](op.definition.prepare()))

    def pull_back(self, op: Any, upstream: Sequence[Any], rule: Rule | None = None, sources: Any = None) -> list[Any]:
        """The gradient for each input of one op that has already run. A repeated input gets it at its first place.

        `sources` is the inputs with None for those that need no gradient.
        """

        def note(recording: Recording) -> Sequence[Tensor]:
            recording.record(op.definition, op.args, op.attrs, op.outputs, rule)
            return op.outputs

        return self.differentiate(sources or op.inputs, upstream, note)

    def differentiate(
        self, sources: Sequence[Tensor | None], upstream: Sequence[Any], run: Callable[[Recording], Sequence[Tensor]]
    ) -> list[Any]:
        """The gradients of `sources`, given those of the outputs that `run` makes and notes on a private tape."""
        recording = Recording(self.rules, calculus, False)
        keys: dict[int, int] = {}
        for position, source in enumerate(sources):
            if source is not None:
                recording.watch(source)
                keys.setdefault(source.uid, position)
        try:
            found = recording.backward(list(run(recording)), list(upstream), list(keys), True)
        finally:
            recording.table.clear()
        gradients = dict(zip(keys.values(), found, strict=True))
        return [gradients.get(position) for position in range(len(sources))]

    def __contains__(self, op_type: str) -> bool:
        self.load()
        return op_type in self._entries

    def load(self) -> None:
        """Imports the built-in rules. They wait until now so that a program that only runs models never reads them."""
        if self._module is not None:
            importlib.import_module(self._module)
            self._module = None

    def _rule(self, op: Op) -> Rule:
        if op.name in self:
            return self._entries[op.name](op)
        if not may_be_differentiable(op):
            return Rule((), None, False)
        # Running a stateful body again would not repeat what it did.
        if op.body is None or op.stateful:
            return joint_rule(_missing, ("op",), zeros=False, insistent=True)
        picks = tuple((_WHOLE[name], None) for name in ("args", "attrs", "wanted"))
        formula = Formula(partial(self._through_body, op), picks, None if any(op.by_value) else op)
        return Rule((), formula, False, zeros=False)

    def _through_body(self, op: Op, g: Any, args: tuple[Any, ...], attrs: dict[str, Any], wanted: list[bool]) -> Any:
        """Differentiates a composite by running its body again, now in sight of a tape."""
        sources = [x if want else None for x, want in zip(flatten(args), wanted, strict=True)]
        try:
            return self._by_running(lambda: op.expand(args, attrs), sources, g)
        except NoGradientError:
            _missing(g, op)
        except (NotKnown, TypeError, ValueError) as error:
            if all(x.spec.is_concrete for x in flatten(args)) and not isinstance(error, NotKnown):
                raise
            shapes = [x.spec for x in flatten(args)]
            raise ValueError(
                f"The gradient of {op.name} needs to know more of the shapes {shapes}; set them with tf.ensure_shape"
            ) from error

    def through(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], g: Tensor) -> list[Any]:
        """The gradient of an op, given another way to compute it."""
        return self._by_running(lambda: [function(*inputs)], inputs, [g])

    def _by_running(self, run: Callable[[], Sequence[Tensor]], sources: Sequence[Any], upstream: Any) -> list[Any]:
        def recorded(recording: Recording) -> Sequence[Tensor]:
            with recorded_by(recording):
                return run()

        return self.differentiate(sources, upstream, recorded)


def may_be_differentiable(op: Op) -> bool:
    """Whether the signature allows a trainable dtype both among the inputs and among the outputs."""
    signature = op.signature

    def trainable(parameters: Sequence[Parameter]) -> bool:
        choices = [
            {each.dtype} if each.dtype else signature.allowed.get(each.variable, TRAINABLE) for each in parameters
        ]
        return any(not TRAINABLE.isdisjoint(allowed) for allowed in choices)

    return trainable(signature.inputs) and trainable(signature.outputs)


def _missing(_: Any, op: Op) -> NoReturn:
    raise NoGradientError(
        f"No gradient is defined for the op {op.name}. Wrap its result in tf.stop_gradient, or give it one with "
        "tf.RegisterGradient or tf.custom_gradient."
    )


def _call_registered(function: Any, g: list[Any], op: Op, args: Any, attrs: Any, out: Any) -> list[Any]:
    forward = ForwardOp(op, args, attrs, out)
    result = function(forward, *g)
    gradients = list(result) if isinstance(result, list | tuple) else [result]
    if len(gradients) != len(forward.inputs):
        raise ValueError(f"The gradient of {op.name} returned {len(gradients)} values for {len(forward.inputs)} inputs")
    return gradients


def joint_rule(function: Callable[..., Any], picks: Sequence[str] = (), **options: bool) -> Rule:
    """A rule whose one function takes a list of upstream gradients, and returns one for each input tensor."""
    return Rule((), Formula(function, tuple((_WHOLE[name], None) for name in picks)), False, **options)


def _formula(function: Any, op: Op) -> Formula | None:
    if function is None or function is unchanged:
        return function and Formula(None, ())
    inputs = {"x": 0, "y": 1} | {parameter.name: index for index, parameter in enumerate(op.signature.inputs)}
    picks: dict[str, Any] = {name: (_tape.ATTR, name) for name in op.defaults}
    picks |= {name + suffix: (kind, index) for name, index in inputs.items() for suffix, kind in _SUFFIXES.items()}
    picks |= {name: (kind, None) for name, kind in _WHOLE.items()}
    code = function.__code__
    chosen = tuple(picks[name] for name in code.co_varnames[1 : code.co_argcount])
    return Formula(function, chosen, None if op.stateful else op)


default_registry = Registry("tinflow_gradients.rules")


def derivative(op_types: str, *partials: Callable[..., Any] | None, **options: bool) -> None:
    """Defines the built-in gradient of some ops by a formula, or None, for each input. See `Rule` for the options."""
    for op_type in op_types.split():
        default_registry.add(
            op_type, lambda op: Rule(tuple(_formula(each, op) for each in partials), None, op.single_output, **options)
        )


def gradient(op_types: str, **options: bool) -> Callable[[_F], _F]:
    """Defines the built-in gradient of some ops by one formula that returns a gradient for each input tensor."""

    def decorate(function: _F) -> _F:
        for op_type in op_types.split():
            default_registry.add(op_type, lambda op: Rule((), _formula(function, op), op.single_output, **options))
        return function

    return decorate


def _publicly(register: Callable[..., None], op_type: str, *args: Any) -> None:
    if not isinstance(op_type, str):
        raise TypeError(f"op_type must be a string, but is {op_type!r}")
    try:
        register(op_type, *args)
    except AlreadyExistsError as error:
        raise KeyError(error.message) from None


class RegisterGradient:
    """A decorator that makes `function(op, *upstream)` the gradient of an op type that has none yet."""

    def __init__(self, op_type: str) -> None:
        self._op_type = op_type

    def __call__(self, f: _F) -> _F:
        _publicly(default_registry.register, self._op_type, f)
        return f


def no_gradient(op_type: str) -> None:
    """Declares an op type not differentiable, so that gradients stop there without an error."""
    _publicly(default_registry.register_not_differentiable, op_type)
