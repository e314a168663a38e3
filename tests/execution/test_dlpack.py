import weakref

import numpy as np
import pytest

import tinflow as tf
from tinflow import runtime
from tinflow.experimental.dlpack import from_dlpack, to_dlpack

IA = tf.errors.InvalidArgumentError


def copy_to_offset(array, offset=0):
    """Returns a copy whose address is `offset` modulo 64."""
    buffer = np.empty(array.nbytes + 128, np.uint8)
    result = np.ndarray(array.shape, array.dtype, buffer, -buffer.ctypes.data % 64 + offset)
    result[...] = array
    return result


@pytest.mark.parametrize("offset", [8, 16, 32, 48])
def test_an_export_is_aligned_unless_copying_is_forbidden(offset):
    source = copy_to_offset(np.arange(5.0), offset)
    x = from_dlpack(source.__dlpack__())
    for exported in (np.from_dlpack(x), from_dlpack(to_dlpack(x)).array, copied := np.from_dlpack(x, copy=True)):
        assert (exported.ctypes.data % 64, exported.tolist()) == (0, [0, 1, 2, 3, 4])
    assert not np.shares_memory(copied, source)
    assert np.from_dlpack(x, copy=False).ctypes.data == source.ctypes.data


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "bfloat16", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_round_trip_shares_memory(dtype, shape):
    x = tf.cast(np.arange(np.prod(shape)).reshape(shape), dtype)
    aligned = from_dlpack(x.__dlpack__(max_version=(1, 0)))
    y = from_dlpack(to_dlpack(from_dlpack(aligned.__dlpack__(max_version=(1, 0)))))
    assert (y.dtype, y.shape, y.numpy().tobytes()) == (x.dtype, shape, x.numpy().tobytes())
    assert 0 in shape or runtime.device_pointer(y) == runtime.device_pointer(aligned)


def test_a_producers_write_shows_and_numpy_cannot_write():
    array = copy_to_offset(np.zeros(3))
    x = from_dlpack(array.__dlpack__())
    exported = np.from_dlpack(x)
    array[0] = 7
    assert (x.numpy()[0], exported[0], exported.flags.writeable, x.__dlpack_device__()) == (7, 7, False, (1, 0))


def test_an_export_outlasts_updates_of_its_variable():
    variable = tf.Variable(np.ones(1 << 16, np.float32))
    step = tf.function(lambda: variable.assign_add(variable * 1))
    step()
    exported = np.from_dlpack(variable.read_value())
    step()
    assert (exported[0], variable.numpy()[0]) == (2, 4)


def test_an_export_is_compact_and_waits_for_the_value(context):
    with runtime.executor_scope(runtime.AsyncExecutor()):
        pending = tf.transpose([[1, 2], [3, 4]])
    assert from_dlpack(to_dlpack(pending)).numpy().tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("consume", [True, False])
def test_the_buffer_lives_until_the_deleter_runs(consume):
    array = copy_to_offset(np.ones(2))
    buffer, holder = weakref.ref(array), to_dlpack(from_dlpack(array.__dlpack__()))
    del array
    if consume:
        holder = from_dlpack(holder)
    assert buffer() is not None
    del holder
    assert buffer() is None


def test_what_cannot_be_exchanged_is_refused():
    capsule = to_dlpack(tf.constant(1))
    assert '"dltensor"' in repr(capsule)
    from_dlpack(capsule)
    with pytest.raises(IA, match="only once"):
        from_dlpack(capsule)
    with pytest.raises(IA, match="row-major"):
        from_dlpack(np.ones((2, 3)).T.__dlpack__())
    for value in (tf.constant("text"), tf.Variable(1).handle, np.ones(1)):
        with pytest.raises(IA):
            to_dlpack(value)
    with pytest.raises(TypeError, match="capsule"):
        from_dlpack(np.ones(1))


def test_a_trace_does_not_treat_imported_integers_as_constants():
    array = np.array([2, 3])
    sizes = from_dlpack(array.__dlpack__())[:1]
    function = tf.function(lambda: tf.zeros(sizes)).get_concrete_function()
    assert function.outputs[0].shape.as_list() == [None]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("size", [1, 4, 100_000])
def test_a_producers_write_shows_in_compiled_functions(dtype, size):
    array = np.ones(size, dtype)
    x, zero = from_dlpack(array.__dlpack__()), tf.zeros([], dtype)
    view, variable = tf.reshape(x, [-1, 1]), tf.Variable(x)

    def add_total(source, y):
        return tf.reduce_sum(source * 2) + y

    bodies = [
        lambda y: add_total(x, y),
        lambda y: add_total(view, y),
        lambda y: add_total(variable, y),
        lambda y: tf.cond(y >= 0, lambda: add_total(x, y), lambda: y),
        lambda y: tf.while_loop(lambda y: y <= 0, lambda y: [add_total(x, y)], [y])[0],
        lambda y: tf.size(tf.range(x[0])),
    ]
    functions = [tf.function(body) for body in bodies]
    for value in (1, 1, 3, 5):
        array[:] = value
        assert [int(function(zero)) for function in functions] == [int(body(zero)) for body in bodies]
