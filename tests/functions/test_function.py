"""`tf.function`: when it traces, what it accepts, and what it keeps alive."""

import collections
import copy
import dataclasses
import gc
import threading
import warnings
import weakref

import numpy as np
import pytest

import tinflow as tf
from tinflow_runtime.functions import RetracingWarning

Pair = collections.namedtuple("Pair", "a b")
pytestmark = pytest.mark.filterwarnings("ignore::tinflow_runtime.functions.RetracingWarning")


@dataclasses.dataclass(frozen=True)
class Options:
    scale: int


def traces_for(*arguments, **options):
    function = tf.function(lambda x: 0, **options)
    for argument in arguments:
        function(argument)
    return function.experimental_get_tracing_count()


def test_what_shares_a_trace():
    assert traces_for(tf.zeros([2]), tf.ones([2]), np.ones(2, np.float32)) == 1
    assert traces_for({"a": 1, "b": tf.zeros([])}, {"b": tf.ones([]), "a": 1}) == 1
    assert traces_for(float("nan"), float("nan")) == 1
    assert traces_for(Options(1), Options(1)) == 1


def test_what_gets_its_own_trace():
    x = tf.zeros([2])
    different = [
        *(1, True, 1.0, 0.0, -0.0, 0, 1j, "1", b"1", None, Options(1), Options(2), tf.float32, tf.int32),
        *(x, tf.zeros([3]), tf.zeros([2], tf.int32), tf.Variable(x), tf.Variable(x), object()),
        *([x], (x,), [[x]], [x, x], [[x], x], [[x, x]], Pair(x, x), {"a": x}, {"b": x}, [], ()),
    ]
    assert traces_for(*different, *different) == len(different)


def test_arguments_bind_as_in_python():
    @tf.function
    def f(x, y=2.0, *rest, scale=1.0, **extra):
        return (x - y + sum(rest) + sum(extra.values())) * scale

    x, y = tf.constant(5.0), tf.constant(1.0)
    assert [f(x, y), f(y=y, x=x), f(x, y=y, scale=1.0)] == [4, 4, 4]
    assert f.experimental_get_tracing_count() == 1
    assert [f(x), f(x, y, x, scale=2.0, z=y)] == [3, 20]
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'x'"):
        f(y=y)
    with pytest.raises(TypeError, match="multiple values for argument 'x'"):
        f(x, x=x)


def test_results_keep_their_nest():
    v = tf.Variable(3)
    result = tf.function(lambda x: {"z": Pair(x, None), "a": [1, "s", v, np.float64(2)], "e": ()})(tf.constant(1.0))
    assert list(result) == ["z", "a", "e"]
    assert result == {"z": Pair(1.0, None), "a": [1, "s", 3, 2.0], "e": ()}
    assert all(isinstance(leaf, tf.Tensor) for leaf in result["a"])
    with pytest.raises(TypeError, match="must return tensors"):
        tf.function(lambda: object())()


def test_composite_tensors_pass_in_and_out():
    @tf.function
    def f(slices, array):
        return tf.IndexedSlices(slices.values * 2, slices.indices), array.write(1, 5.0)

    slices, array = f(tf.IndexedSlices(tf.ones([1]), tf.constant([3])), tf.TensorArray(tf.float32, 2).write(0, 4.0))
    assert (slices.values, slices.indices, slices.dense_shape) == (2, 3, None)
    assert array.stack().numpy().tolist() == [4, 5]


def test_an_argument_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        tf.function(lambda x: 0)(loop)


def test_input_signature():
    @tf.function(input_signature=[tf.TensorSpec([None]), {"k": tf.TensorSpec([], tf.int32)}])
    def f(x, options, scale=2):
        return x[: options["k"]] * scale

    assert f([1, 2, 3], {"k": 2}).numpy().tolist() == [2, 4]
    assert f(np.ones(1), options={"k": tf.Variable(1)}).numpy().tolist() == [2]
    assert f.get_concrete_function().output_shapes == [None]
    assert f.experimental_get_tracing_count() == 1
    for bad in [([[1.0]], {"k": 1}), (tf.constant([1]), {"k": 1}), ([1.0], {"j": 1}), ([1.0],), ("a", {"k": 1})]:
        with pytest.raises(TypeError, match=r"takes TensorSpec|do not fit"):
            f(*bad)


def test_the_most_specific_trace_serves_a_call():
    f = tf.function(lambda x: str(x.shape))
    f.get_concrete_function(tf.TensorSpec(None))
    assert f(tf.zeros([1, 2])) == "<unknown>"
    f.get_concrete_function(tf.TensorSpec([None, 2]))
    assert [f(tf.zeros([1, 2])), f(tf.zeros([1, 3]))] == ["(None, 2)", "<unknown>"]


def test_reduce_retracing():
    assert traces_for(*[tf.zeros([n, 2]) for n in range(6)], reduce_retracing=True) == 2


def test_concrete_function():
    weight = tf.Variable(2.0)

    @tf.function
    def f(x, power, extras):
        return {"y": x**power * weight + extras["b"]}

    concrete = f.get_concrete_function(tf.TensorSpec([None]), 2, {"b": tf.TensorSpec([], name="bias")})
    x, b = tf.constant([3.0]), tf.constant(1.0)
    for _ in range(2):
        calls = [concrete(x, 2, {"b": b}), concrete(extras={"b": b}, x=x), concrete(x, b), concrete(bias=b, x=[3])]
        assert calls == [{"y": 19}] * 4
    specs = (tf.TensorSpec([None], name="x"), 2, {"b": tf.TensorSpec([], name="bias")})
    assert concrete.structured_input_signature == (specs, {})
    assert concrete.variables[0] is weight
    assert "Pow" in [node.type for node in concrete.graph.get_operations()]
    with pytest.raises(TypeError, match="traced for the value 2, but was given 3"):
        concrete(x, 3, {"b": b})
    with pytest.raises(TypeError, match="takes TensorSpec"):
        concrete(b, b)


def test_effects_run_in_order_on_every_call_and_python_only_once():
    v, seen = tf.Variable(1.0), []

    @tf.function
    def f():
        seen.append(None)
        before = v.read_value()
        v.assign(v * 2)
        tf.function(lambda: v.assign_add(1.0))()
        return before, v

    assert [f(), f(), len(seen)] == [(1, 3), (3, 7), 1]


class Lazy(tf.Module):
    def __init__(self):
        super().__init__()
        self.total = None

    @tf.function
    def __call__(self, x):
        if self.total is None:
            self.total = tf.Variable(x * 10)
        self.total.assign_add(x)
        return self.total


def test_variables_are_created_on_the_first_call_of_each_instance():
    first, second = Lazy(), Lazy()
    assert [first(tf.constant(1.0)), first(tf.constant(2.0)), second(tf.constant(5.0))] == [11, 13, 55]
    assert tf.function(Lazy())(tf.constant(1.0)) == 11
    assert copy.deepcopy(first)(tf.constant(1.0)) == 14
    assert first.total.numpy() == 13


def test_variables_cannot_be_created_later():
    with pytest.raises(ValueError, match="created on the first call"):
        tf.function(lambda: tf.Variable(1.0))()
    made = {}
    f = tf.function(lambda key: made[key] if key in made else made.setdefault(key, tf.Variable(1.0)))
    f("a")
    with pytest.raises(ValueError, match="created on the first call"):
        f("b")


def test_the_retracing_warning_names_the_argument():
    f = tf.function(lambda x, steps: x * steps)
    with pytest.warns(RetracingWarning, match=r"'steps' changed from int 3 to int 4") as caught:
        for steps in range(7):
            f(tf.constant(1), steps)
    assert [warning.filename for warning in caught] == [__file__]


def test_occasional_retracing_draws_no_warning():
    f = tf.function(lambda x: x)
    with warnings.catch_warnings(action="error"):
        assert [f(step // 5) for step in range(50)][-1] == 9


def test_run_functions_eagerly():
    f = tf.function(tf.executing_eagerly)
    tf.config.run_functions_eagerly(True)
    try:
        assert f() is True
    finally:
        tf.config.run_functions_eagerly(False)
    assert not f()


def test_a_leaked_tensor_is_explained():
    leaked = []
    tf.function(lambda x: leaked.append(x + 1))(tf.constant(1))
    for use in (lambda: leaked[0] + 1, tf.function(lambda: leaked[0] + 1), lambda: tf.function(lambda x: x)(leaked[0])):
        with pytest.raises(TypeError, match="out of scope"):
            use()


def test_threads_share_one_trace():
    barrier, results = threading.Barrier(4), {}
    f = tf.function(lambda x: tf.reduce_sum(x * x))

    def work(n):
        barrier.wait()
        results[n] = {float(f(tf.fill([100], float(n)))) for _ in range(200)}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: {100.0 * n * n} for n in range(4)}
    assert f.experimental_get_tracing_count() == 1


def test_a_trace_goes_with_its_function_its_instance_or_its_argument():
    x = tf.constant(1.0)
    kept = tf.function(lambda model: model.total + 1)
    dropped, model = tf.function(lambda x: x + 1), Lazy()
    model(x)
    traces = [
        dropped.get_concrete_function(x),
        model.__call__.get_concrete_function(x),
        kept.get_concrete_function(model),
    ]
    references = [weakref.ref(item) for item in (*[trace.graph for trace in traces], model, model.total.cell)]
    del dropped, model, traces
    gc.collect()
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


def test_module_finds_variables_in_tensorflows_order():
    class DenseMLP2Block(tf.Module):
        @tf.Module.with_name_scope
        def build(self):
            self.z = tf.Variable(1, name="z")

    outer, inner = DenseMLP2Block(), tf.Module("inner")
    outer.build()
    outer.children, outer.b = {"k": [inner]}, (tf.Variable(0, trainable=False), outer.z)
    inner.w, inner.parent = tf.Variable(2), outer
    assert [int(v.numpy()) for v in outer.variables] == [0, 1, 2]
    assert [int(v.numpy()) for v in outer.trainable_variables] == [1, 2]
    assert (outer.submodules, outer.z.name) == ((inner,), "dense_mlp2_block/z:0")


def test_a_decorated_method_keeps_its_parameter_names():
    class Scaled(tf.Module):
        @tf.function(input_signature=[tf.TensorSpec([])])
        @tf.Module.with_name_scope
        def __call__(self, x, scale=2):
            return x * scale if x > 0 else x

    model = Scaled()
    assert [model(x=3), model(-3), model.__call__.get_concrete_function().graph.inputs[0].name] == [6, -3, "x:0"]


def test_an_array_argument_is_not_shared_with_the_result():
    array = np.ones(2)
    result = tf.function(lambda x: x)(array)
    array[0] = 5
    assert (result.numpy().tolist(), result.dtype) == ([1, 1], tf.float64)
