import gc

import numpy as np
import pytest

import tinflow as tf
from tinflow import runtime
from tinflow_runtime.core import raw
from tinflow_runtime.core.signature import map_args

from .conftest import CPU0, CPU1, PREFIX, failing_op

IA, Unimplemented = tf.errors.InvalidArgumentError, tf.errors.UnimplementedError
FIRST, SECOND = f"{PREFIX}CUSTOM:0", f"{PREFIX}CUSTOM:1"


class Logger(runtime.CustomDevice):
    """Wraps ordinary tensors, and notes what happens to it."""

    pinned = ()

    def __init__(self, log=None):
        self.log = [] if log is None else log

    def copy_to_device(self, tensor):
        return runtime.CustomTensor(self, tensor, tensor.dtype, tensor.shape)

    def copy_from_device(self, tensor):
        self.log.append("copied off")
        return tensor.value

    def execute(self, op, args, attrs):
        self.log.append(op.name)
        plain = map_args(lambda x: x.value if isinstance(x, runtime.CustomTensor) else x, args)
        return [self.copy_to_device(x) for x in self.context.operation().execute_call(op, plain, attrs)]

    def shall_pin(self, op, args):
        return op.name in self.pinned

    def delete(self):
        self.log.append("deleted")


@pytest.fixture
def logger(context):
    context.register_device(FIRST, device := Logger())
    return device


def test_ops_variables_tapes_and_functions_run_on_a_custom_device(logger):
    with tf.device("/device:CUSTOM:0"):
        variable = tf.Variable(3.0)
        with tf.GradientTape() as tape:
            y = tf.function(lambda x: x * x)(variable * 2)
        gradient = tape.gradient(y, variable)
    assert (y.device, gradient.device, y.numpy(), gradient.numpy()) == (FIRST, FIRST, 36, 24)
    assert logger.log[:3] == ["AssignVariableOp", "ReadVariableOp", "Mul"]


def test_a_device_is_deleted_exactly_once_and_after_its_tensors():
    context, log = runtime.Context(), []
    context.register_device(FIRST, device := Logger(log))
    for name, error in [
        ("/device:CUSTOM:1", IA),
        ("?", IA),
        (FIRST, tf.errors.AlreadyExistsError),
        (CPU0, tf.errors.AlreadyExistsError),
    ]:
        with pytest.raises(error):
            context.register_device(name, refused := Logger())
        assert refused.log == ["deleted"]
    tensor = runtime.CustomTensor(device, "freed", tf.float32, [], deallocate=log.append)
    del context, device
    gc.collect()
    assert not log
    del tensor
    gc.collect()
    assert log == ["freed", "deleted"]


def test_a_handle_has_a_lazy_shape_and_a_summary(logger):
    asked = []
    tensor = runtime.CustomTensor(logger, 7, tf.int32, lambda: asked.append(1) or [2, 3], summarize="<{}>".format)
    assert (tensor.dtype, tensor.device, asked) == (tf.int32, FIRST, [])
    assert (tensor.shape, tensor.ndim, asked) == ((2, 3), 2, [1])
    assert "value=<7>" in repr(tensor)
    with pytest.raises(Unimplemented):
        logger.pack([tensor])
    with pytest.raises(IA, match="physical device"):
        runtime.memory_size(tensor)


def test_the_order_of_placement(context, logger):
    context.register_device(SECOND, Logger())
    x, other = runtime.copy_to_device(1.0, FIRST), runtime.copy_to_device(1.0, SECOND)
    on_cpu = tf.Variable(0.0)
    with tf.device(FIRST):
        on_custom = tf.Variable(0.0)
        assert on_cpu.read_value().device == CPU0
    with pytest.raises(IA, match="several custom devices"):
        x + other
    assert (-x).device == runtime.copy_to_device(other, FIRST).device == FIRST
    with tf.device(SECOND):
        assert (-x).device == SECOND
    logger.log.clear()
    with tf.device(CPU1):
        assert ((-x).device, logger.log) == (CPU1, ["copied off"])
        assert on_custom.read_value().device == FIRST
        logger.pinned = ["Neg"]
        assert (-x).device == FIRST
    on_cpu.assign(x)
    assert on_cpu.numpy() == 1
    assert runtime.copy_to_device(x, CPU1).device == CPU1


@pytest.fixture
def parallel(context):
    return runtime.ParallelDevice(["cpu:0", "cpu:1"])


def values(parallel, tensor):
    return [part.numpy().tolist() for part in parallel.unpack(tensor)]


def test_pack_and_unpack(parallel):
    x = parallel.pack([[1.0], [2.0, 3.0]])
    assert [part.device for part in parallel.unpack(x)] == [CPU0, CPU1] == list(parallel.components)
    assert (x.shape.as_list(), values(parallel, x)) == ([None], [[1], [2, 3]])
    assert (parallel.device_ids.dtype, values(parallel, parallel.device_ids)) == (tf.int32, [0, 1])
    for bad in ([1.0], [1.0, 2], [x, x]):
        with pytest.raises(IA):
            parallel.pack(bad)
    with pytest.raises(IA, match="unpacked"):
        parallel.unpack(tf.constant(1.0))
    with pytest.raises(IA, match="set_logical_device_configuration"):
        runtime.ParallelDevice(["cpu:0", "cpu:2"])


def test_components_of_different_ranks_have_no_shape(parallel):
    x = parallel.pack([1.0, [2.0]])
    with tf.device(parallel.name):
        assert values(parallel, x * 2) == [2, [4]]
    with pytest.raises(Unimplemented, match="ranks"):
        _ = x.shape
    assert "{'CPU:0': 1.0, 'CPU:1': [2.]}" in str(x)


def test_tensors_do_not_enter_or_leave_implicitly(parallel):
    x, ordinary = parallel.pack([1.0, 2.0]), tf.constant(1.0)
    with tf.device(parallel.name):
        assert values(parallel, x + tf.constant(1.0)) == [2, 3]
        with pytest.raises(IA, match="pack it first"):
            x + ordinary
    with pytest.raises(Unimplemented, match="unpack it first"):
        x.numpy()
    with pytest.raises(Unimplemented, match="unpack it first"), tf.device("cpu:0"):
        _ = -x
    with pytest.raises(tf.errors.InternalError, match="explicitly"):
        _ = -x


@pytest.mark.parametrize("compiled", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize("tape_inside", [True, False])
def test_variables_and_gradients_are_per_component(parallel, compiled, tape_inside):
    def gradient(x, forward):
        with tf.GradientTape() as tape:
            y = forward(x)
        return tape.gradient(y, variable)

    def model(x):
        return tf.reduce_mean(tf.square(variable) * x)

    with tf.device(parallel.name):
        variable = tf.Variable(1.0)
        variable.assign_add(tf.cast(parallel.device_ids, tf.float32))
        x = parallel.pack([[1.0, 3.0], [2.0, 4.0, 9.0]])
        result = compiled(lambda x: gradient(x, model))(x) if tape_inside else gradient(x, compiled(model))
    assert values(parallel, variable) == [1, 2]
    with pytest.raises(Unimplemented, match="unpack it first"):
        variable.numpy()
    np.testing.assert_allclose(values(parallel, result), [4, 20], rtol=1e-6)


def reduce(x, merge_op="Add", final_op="Id", **options):
    keys = {"group_size": 2, "group_key": 1, "instance_key": 1, "subdiv_offsets": ()}
    return raw.CollectiveReduce(x, merge_op=merge_op, final_op=final_op, **{**keys, **options})


@pytest.mark.parametrize(
    ("merge_op", "final_op", "expected"),
    [
        ("Add", "Id", [4, -7]),
        ("Add", "Div", [2, -3]),
        ("Mul", "Id", [3, 10]),
        ("Min", "Id", [1, -5]),
        ("Max", "Id", [3, -2]),
    ],
)
def test_collective_reduce(parallel, merge_op, final_op, expected):
    x = parallel.pack([[1, -2], [3, -5]])
    with tf.device(parallel.name):
        assert values(parallel, reduce(x, merge_op, final_op)) == [expected] * 2
        second = raw.CollectiveReduceV2(x, 2, 1, 1, [], merge_op=merge_op, final_op=final_op)
        assert values(parallel, second) == [expected] * 2


def test_gather_and_broadcast(parallel):
    keys = {"group_size": 2, "group_key": 1, "instance_key": 2, "shape": tf.TensorShape([1])}

    @tf.function
    def share(x, position):
        return tf.cond(
            position == 1,
            lambda: raw.CollectiveBcastSend(x, **keys),
            lambda: raw.CollectiveBcastRecv(T=x.dtype, **keys),
        )

    x = parallel.pack([[1.0], [2.0]])
    with tf.device(parallel.name):
        assert values(parallel, raw.CollectiveGather(x, **keys)) == [[1, 2]] * 2
        assert values(parallel, raw.CollectiveGatherV2(x, 2, 1, 3, [])) == [[1, 2]] * 2
        assert values(parallel, share(x, parallel.device_ids)) == [[2]] * 2


def test_a_collective_that_cannot_finish_raises(parallel):
    with pytest.raises(tf.errors.DeadlineExceededError):
        reduce(1.0, timeout_seconds=0.01)
    with tf.device(parallel.name):
        with pytest.raises(IA, match="disagree"):
            reduce(parallel.pack([[1.0], [1.0, 2.0]]))
        assert values(parallel, reduce(1.0)) == [2, 2]


@pytest.mark.parametrize("indices", [[0, 5], [5, 0]])
def test_one_failing_component_cancels_the_others(parallel, indices):
    step = tf.function(lambda index: reduce(tf.gather([1.0, 2.0], index)))
    with tf.device(parallel.name):
        with pytest.raises(IA, match="5"):
            step(parallel.pack(indices))
        with pytest.raises(IA):
            failing_op()
        assert values(parallel, step(parallel.device_ids)) == [3, 3]
