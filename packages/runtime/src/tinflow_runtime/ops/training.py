"""The fused update ops of TensorFlow's optimizers, which a model saved with its training step contains.

Each rule maps the values of a variable and its slots, then the other inputs, to the new values. The sparse op of
the same name applies the rule to some rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tinflow_runtime.core import Op, Tensor, raw
from tinflow_runtime.core.dtypes import INDICES, INEXACT
from tinflow_runtime.ops.sparse_updates import update_rows
from tinflow_runtime.ops.state import update_variables

Values: TypeAlias = Sequence[Tensor]


def _optimizer(name: str, slots: str, inputs: str, sparse: bool = True) -> Callable[[Callable[..., Values]], None]:
    """Defines the ops of a rule. `slots` and `inputs` list TensorFlow's names; rows are named after the gradient."""
    handles, names = ["var", *slots.split()], inputs.split()
    declared = [f"{slot}: resource" for slot in handles]
    declared += [f"{name}: {'int64' if name == 'global_step' else 'T'}" for name in names]
    sparse_names = inputs.replace("delta", "grad").split()
    count, after_gradient = len(handles), len(handles) + sparse_names.index("grad") + 1

    def define(rule: Callable[..., Values]) -> None:
        def dense(*args: Tensor, **attrs: Any) -> None:
            update_variables(args[:count], args[count].dtype, lambda *values: rule(*values, *args[count:], **attrs))

        def by_rows(*args: Any, **attrs: Any) -> None:
            arrays = args[count:after_gradient] + args[after_gradient + 1 :]
            update_rows(rule, args[:count], args[after_gradient], dict(zip(sparse_names, arrays, strict=True)), attrs)

        Op(f"ResourceApply{name}({', '.join(declared)})", rule, body=dense, stateful=True, T=INEXACT)
        if sparse:
            indexed = ", ".join([*declared[:after_gradient], "indices: Tindices", *declared[after_gradient:]])
            text = f"ResourceSparseApply{name}({indexed.replace('delta', 'grad')})"
            Op(text, rule, kernel=by_rows, stateful=True, T=INEXACT, Tindices=INDICES)

    return define


@_optimizer("GradientDescent", "", "alpha delta", sparse=False)
def _descent(var: Tensor, rate: Tensor, g: Tensor) -> Values:
    return [var - rate * g]


@_optimizer("Momentum", "accum", "lr grad momentum")
def _momentum(
    var: Tensor, total: Tensor, rate: Tensor, g: Tensor, momentum: Tensor, *, use_nesterov: bool = False
) -> Values:
    total = total * momentum + g
    return var - rate * (g + total * momentum if use_nesterov else total), total


@_optimizer("KerasMomentum", "accum", "lr grad momentum")
def _keras_momentum(
    var: Tensor, velocity: Tensor, rate: Tensor, g: Tensor, momentum: Tensor, *, use_nesterov: bool = False
) -> Values:
    velocity = velocity * momentum - rate * g
    return var + (velocity * momentum - rate * g if use_nesterov else velocity), velocity


def _decayed(average: Tensor, value: Tensor, decay: Tensor) -> Tensor:
    return average + (value - average) * (1 - decay)


_ADAM = "beta1_power beta2_power lr beta1 beta2 epsilon grad"


@_optimizer("Adam", "m v", _ADAM, sparse=False)
def _adam(var: Tensor, m: Tensor, v: Tensor, *inputs: Tensor, use_nesterov: bool = False) -> Values:
    power1, power2, rate, beta1, beta2, epsilon, g = inputs
    m, v = _decayed(m, g, beta1), _decayed(v, g * g, beta2)
    step = rate * raw.Sqrt(1 - power2) / (1 - power1)
    return var - (_decayed(m, g, beta1) if use_nesterov else m) * step / (raw.Sqrt(v) + epsilon), m, v


@_optimizer("AdamWithAmsgrad", "m v vhat", _ADAM, sparse=False)
def _amsgrad(var: Tensor, m: Tensor, v: Tensor, peak: Tensor, *inputs: Tensor) -> Values:
    power1, power2, rate, beta1, beta2, epsilon, g = inputs
    m, v = _decayed(m, g, beta1), _decayed(v, g * g, beta2)
    peak = raw.Maximum(peak, v)
    return var - m * (rate * raw.Sqrt(1 - power2) / (1 - power1)) / (raw.Sqrt(peak) + epsilon), m, v, peak


@_optimizer("AdaMax", "m v", "beta1_power lr beta1 beta2 epsilon grad", sparse=False)
def _adamax(var: Tensor, m: Tensor, v: Tensor, *inputs: Tensor) -> Values:
    power1, rate, beta1, beta2, epsilon, g = inputs
    m, v = _decayed(m, g, beta1), raw.Maximum(beta2 * v, raw.Abs(g))
    return var - rate / (1 - power1) * m / (v + epsilon), m, v


@_optimizer("AdagradV2", "accum", "lr epsilon grad")
def _adagrad_v2(
    var: Tensor, total: Tensor, rate: Tensor, epsilon: Tensor, g: Tensor, *, update_slots: bool = True
) -> Values:
    total = total + g * g if update_slots else total
    return var - rate * g / (raw.Sqrt(total) + epsilon), total


@_optimizer("Adagrad", "accum", "lr grad")
def _adagrad(var: Tensor, total: Tensor, rate: Tensor, g: Tensor, *, update_slots: bool = True) -> Values:
    total = total + g * g if update_slots else total
    return var - rate * g * raw.Rsqrt(total), total


@_optimizer("AdagradDA", "gradient_accumulator gradient_squared_accumulator", "grad lr l1 l2 global_step")
def _adagrad_dual_averaging(var: Tensor, total: Tensor, squares: Tensor, *inputs: Tensor) -> Values:
    g, rate, l1, l2, step = inputs
    total, squares, step = total + g, squares + g * g, raw.Cast(step, DstT=var.dtype)
    shrunk = raw.Sign(total) * raw.Maximum(raw.Abs(total) - raw.Maximum(l1, 0) * step, 0)
    return -rate * shrunk / (l2 * step * rate + raw.Sqrt(squares)), total, squares


@_optimizer("Adadelta", "accum accum_update", "lr rho epsilon grad")
def _adadelta(var: Tensor, squares: Tensor, steps: Tensor, *inputs: Tensor) -> Values:
    rate, decay, epsilon, g = inputs
    squares = _decayed(squares, g * g, decay)
    step = raw.Sqrt(steps + epsilon) * raw.Rsqrt(squares + epsilon) * g
    return var - rate * step, squares, _decayed(steps, step * step, decay)


@_optimizer("RMSProp", "ms mom", "lr rho momentum epsilon grad")
def _rmsprop(var: Tensor, squares: Tensor, velocity: Tensor, *inputs: Tensor) -> Values:
    rate, decay, momentum, epsilon, g = inputs
    squares = _decayed(squares, g * g, decay)
    velocity = velocity * momentum + rate * g * raw.Rsqrt(squares + epsilon)
    return var - velocity, squares, velocity


@_optimizer("CenteredRMSProp", "mg ms mom", "lr rho momentum epsilon grad")
def _centered_rmsprop(var: Tensor, mean: Tensor, squares: Tensor, velocity: Tensor, *inputs: Tensor) -> Values:
    rate, decay, momentum, epsilon, g = inputs
    mean, squares = _decayed(mean, g, decay), _decayed(squares, g * g, decay)
    velocity = velocity * momentum + rate * g * raw.Rsqrt(squares - mean * mean + epsilon)
    return var - velocity, mean, squares, velocity


def _follow_the_leader(var: Tensor, total: Tensor, linear: Tensor, *inputs: Any, by_rate: bool) -> Values:
    g, rate, l1, l2, shrinkage, power = inputs
    new_total, unit = total + g * g, rate if by_rate else 1
    stiffness, previous = (squares**-power / rate * unit for squares in (new_total, total))
    linear = linear + (g + 2 * shrinkage * var) * unit - (stiffness - previous) * var
    pull = raw.Sign(linear) * l1 * unit - linear
    return raw.SelectV2(raw.Abs(linear) > l1 * unit, pull / (stiffness + 2 * l2 * unit), 0), new_total, linear


@_optimizer("Ftrl", "accum linear", "grad lr l1 l2 lr_power")
def _ftrl(*inputs: Any, multiply_linear_by_lr: bool = False) -> Values:
    unshrunk: list[Any] = [*inputs[:-1], 0, inputs[-1]]
    return _follow_the_leader(*unshrunk, by_rate=multiply_linear_by_lr)


@_optimizer("FtrlV2", "accum linear", "grad lr l1 l2 l2_shrinkage lr_power")
def _ftrl_v2(*inputs: Tensor, multiply_linear_by_lr: bool = False) -> Values:
    return _follow_the_leader(*inputs, by_rate=multiply_linear_by_lr)


def _proximal_step(var: Tensor, rate: Tensor, l1: Tensor, l2: Tensor, g: Tensor) -> Tensor:
    moved = var - rate * g
    return raw.Sign(moved) * raw.Maximum(raw.Abs(moved) - rate * l1, 0) / (1 + rate * l2)


@_optimizer("ProximalGradientDescent", "", "alpha l1 l2 delta")
def _proximal_descent(*inputs: Tensor) -> Values:
    return [_proximal_step(*inputs)]


@_optimizer("ProximalAdagrad", "accum", "lr l1 l2 grad")
def _proximal_adagrad(var: Tensor, total: Tensor, rate: Tensor, l1: Tensor, l2: Tensor, g: Tensor) -> Values:
    total = total + g * g
    return _proximal_step(var, rate * raw.Rsqrt(total), l1, l2, g), total


@_optimizer("AddSign", "m", "lr alpha sign_decay beta grad", sparse=False)
def _add_sign(var: Tensor, m: Tensor, rate: Tensor, alpha: Tensor, decay: Tensor, beta: Tensor, g: Tensor) -> Values:
    m = _decayed(m, g, beta)
    return var - rate * (alpha + decay * raw.Sign(g) * raw.Sign(m)) * g, m


@_optimizer("PowerSign", "m", "lr logbase sign_decay beta grad", sparse=False)
def _power_sign(var: Tensor, m: Tensor, rate: Tensor, base: Tensor, decay: Tensor, beta: Tensor, g: Tensor) -> Values:
    m = _decayed(m, g, beta)
    return var - rate * raw.Exp(base * decay * raw.Sign(g) * raw.Sign(m)) * g, m
