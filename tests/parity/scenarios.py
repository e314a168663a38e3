"""Short programs for the names that are more than a function of tensors. Each runs on both libraries.

A scenario takes the library and an empty folder, and yields what must agree.
"""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np


def outcome(action):
    """The result, or the name of the exception's class."""
    try:
        return action()
    except Exception as error:
        return type(error).__name__


def dtypes(tf, folder):
    numbers = [tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64]
    numbers += [tf.float16, tf.bfloat16, tf.float32, tf.float64]
    for dtype in [*numbers, tf.bool, tf.complex64, tf.complex128, tf.string]:
        yield dtype.name, repr(dtype), str(dtype), dtype.as_datatype_enum, dtype.as_numpy_dtype, dtype.real_dtype.name
        yield dtype.is_floating, dtype.is_integer, dtype.is_unsigned, dtype.is_complex, dtype.is_bool, dtype.is_numeric
        yield isinstance(dtype, tf.DType), dtype == dtype.name, dtype == tf.float32, tf.zeros([1], dtype)
        yield {dtype: 1}.get(pickle.loads(pickle.dumps(dtype))), dtype.is_compatible_with(tf.int32)
    yield [(dtype.size, float(dtype.min), float(dtype.max), np.dtype(dtype.as_numpy_dtype).name) for dtype in numbers]
    yield tf.uint8.limits, tf.float32.limits
    for value in ("float", "half", float, bool, np.float64, np.dtype("int8"), np.str_, 3, "nothing", None):
        yield outcome(lambda value=value: tf.as_dtype(value).name)


def shapes(tf, folder):
    shapes = [tf.TensorShape(dims) for dims in (None, [], [2, 3], [None, 3], [2, None], [4], 5)]
    for a in shapes:
        yield str(a), repr(a), a.rank, a.ndims, a.is_fully_defined(), a.num_elements(), bool(a), outcome(a.as_list)
        yield outcome(lambda a=a: len(a)), outcome(lambda a=a: a[0]), str(a[1:]), outcome(lambda a=a: list(a))
        yield a == [2, 3], a == (None, 3), outcome(a.assert_is_fully_defined), outcome(lambda a=a: str([1] + a))  # noqa: RUF005
        yield outcome(lambda a=a: [dimension.value for dimension in a.dims if a.is_fully_defined()])
        for method in (a.with_rank, a.with_rank_at_least, a.with_rank_at_most, a.assert_has_rank):
            yield outcome(lambda method=method: str(method(2)))
        for b in shapes:
            yield a == b, a.is_compatible_with(b), a.is_subtype_of(b), str(a.most_specific_compatible_shape(b))
            for method in (a.merge_with, a.concatenate, a.assert_same_rank, a.assert_is_compatible_with):
                yield outcome(lambda method=method, b=b: str(method(b)))
    yield outcome(lambda: tf.TensorShape([-1])), outcome(lambda: tf.TensorShape([1.5]))
    yield tf.zeros(shapes[2]), tf.reshape(tf.range(6), shapes[2]), tf.constant(shapes[2]), tf.zeros(shapes[1])
    yield str(tf.broadcast_static_shape(shapes[3], tf.TensorShape([2, 1, 1])))


def tensors(tf, folder):
    x, scalar, text = tf.constant([[1.5, -2], [3, 4]]), tf.constant(3), tf.constant(["a", "é"])
    yield isinstance(x, tf.Tensor), tf.is_tensor(x), tf.is_tensor(x.numpy()), tf.executing_eagerly()
    for value in (x, scalar, text, text[0], x[0], x[0, 0], x > 0, tf.zeros([0, 2])):
        yield repr(value), str(value), f"{value}", type(value.numpy()), value.ndim, value.device, np.asarray(value)
        for conversion in (len, bool, int, float, list, hash):
            yield outcome(lambda conversion=conversion, value=value: conversion(value))
    yield f"{x[0, 0]:.2f}", x[tf.newaxis, ..., 0], x[scalar - 2], [1, 2, 3, 4][scalar], 3.0 in x[1], np.sum(x)
    yield pickle.loads(pickle.dumps(x)), copy.deepcopy(x), {x.ref(): 1}[x.ref()], x.ref().deref() is x
    yield x + 1, 1 - x, x * [1, 2], 2 / x, x // 2, x % 2, x**2, 2**x, -x, abs(x), x @ x, np.ones((2, 2)) * x
    yield np.ones((2, 2), "f") @ x, np.float64(2) * x, x * np.arange(2), scalar / 2, scalar // 2, text + "b"
    yield x == 3, x != 3, x == None, x == [1, 2, 3], x < 3, (x > 0) & (x < 4), ~(x > 0), (x > 0) ^ True  # noqa: E711
    yield scalar & 1, scalar | 4, ~scalar, (x > 0) | False, x[x > 0]
    for action in (lambda: scalar * 0.5, lambda: x + scalar, lambda: x[2], lambda: x[0.5], lambda: x[0, 0, 0]):
        yield outcome(action)
    yield outcome(lambda: x.set_shape([3, None])), outcome(lambda: x.assign(1)), outcome(lambda: x.__setitem__(0, 1))
    yield tf.get_static_value(x), tf.get_static_value([1]), tf.stack([scalar, 1])


def variables(tf, folder):
    v = tf.Variable([[1.0, 2], [3, 4], [5, 6]], name="weights")
    yield repr(v), str(v), f"{v}", v.name, v.trainable, v.device, v.constraint, v.synchronization.name, str(v.shape)
    before = v.read_value()
    rows = tf.IndexedSlices(tf.constant([[1.0, 2], [4, 8], [2, 1]]), tf.constant([0, 2, 0]))
    for name in ("add", "sub", "mul", "div", "max", "min", "update"):
        yield getattr(v, f"scatter_{name}")(rows).numpy()
    for name in ("add", "sub", "max", "min", "update"):
        yield getattr(v, f"scatter_nd_{name}")([[0, 1], [2, 0]], [3.0, -1.0]).numpy()
    yield before, v.sparse_read([2, 0]), v.gather_nd([[1, 1]]), v[1:, 0], v * 2, v @ tf.ones([2, 1]), np.array(v)
    yield (
        v[0].assign([7, 8]).numpy(),
        v[::2, 1].assign(0.0).numpy(),
        v.assign_add(v).numpy(),
        v.assign_sub(before).numpy(),
    )
    twin, clone = pickle.loads(pickle.dumps(v)), copy.deepcopy(v)
    v.assign(tf.zeros_like(v))
    yield twin.numpy(), clone.numpy(), twin.name, v.numpy(), [row.numpy() for row in v]
    for action in (
        lambda: v.assign([1.0]), lambda: v.assign(tf.zeros([3, 2], tf.int32)), lambda: v.assign_add([1.0]),
        lambda: v.__iadd__(1), lambda: hash(v), lambda: v.scatter_add(v), lambda: v.scatter_nd_add([[9]], [[1.0, 1]]),
        lambda: tf.Variable(), lambda: tf.Variable(1.0, shape=[2]), lambda: tf.Variable(1.5, dtype=tf.int32),
    ):  # fmt: skip
        yield outcome(action)
    count = tf.Variable(lambda: 3, trainable=False)
    yield int(count), float(count), bool(count), count.trainable, count == 3, tf.range(count), repr(count)
    yield tf.Variable([7, -7]).scatter_div(tf.IndexedSlices([2, 2], [0, 1])).numpy()
    growing = tf.Variable([1], shape=[None])
    yield growing.assign([1, 2]).numpy(), str(growing.shape), tf.Variable("a").assign("b").numpy()
    with tf.name_scope("outer"), tf.name_scope("inner") as scope:
        yield scope, tf.Variable(1, name="v").name


def indexed_slices(tf, folder):
    rows = tf.IndexedSlices(tf.constant([[1.0], [2], [4]]), tf.constant([0, 2, 0]), tf.constant([4, 1]))
    yield (
        tf.convert_to_tensor(rows),
        tf.convert_to_tensor(-rows),
        tf.ones([4, 1]) + rows,
        str(rows.shape),
        rows.dtype.name,
    )
    yield tf.clip_by_norm(rows, 1.0).values, tf.clip_by_global_norm([rows], 1.0)[0][0].values, tf.add_n([rows, rows])
    yield tf.cast(rows, tf.int32).values, outcome(lambda: tf.convert_to_tensor(tf.IndexedSlices(rows.values, [0])))


def shape_assertions(tf, folder):
    def check(x, y, pattern):
        tf.debugging.assert_shapes([(x, ("batch", 3)), (y, pattern)])

    x, y = tf.zeros([2, 3]), tf.zeros([4, 2])
    for pattern in [(4, "batch"), ("batch", None), (..., "batch"), ("batch",), ("n", "n")]:
        traced = tf.function(lambda x, y: check(x, y, pattern), [tf.TensorSpec([None, None])] * 2)  # noqa: B023
        yield outcome(lambda: check(x, y, pattern)), outcome(lambda: traced(x, y))  # noqa: B023
    yield outcome(lambda: tf.debugging.assert_scalar(x)), tf.compat.as_str(tf.compat.as_bytes("é"))


def printing(tf, folder):
    path = folder / "log"
    x = tf.reshape(tf.range(42.0) / 7, [2, 3, 7])

    def show(*inputs, **options):
        tf.print(*inputs, output_stream=f"file://{path}", **options)

    show(x)
    show("x is", x[0], "and", 3, None, 2.5, summarize=-1, sep=", ", end="!\n")
    show({"b": [x[0, 0, 1], 2], "a": (tf.constant(True), "c")}, tf.Variable([1, 2]), "{} %s <|>")
    show(tf.constant("alone"))
    show("with", tf.constant("others"), tf.constant(["a", "b"]), tf.zeros([0, 2]), np.arange(3))
    tf.function(lambda x: show("traced", x))(x[0, 0])
    yield path.read_text()


def functions(tf, folder):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def run(x):
        steps = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
        for i in tf.range(tf.size(x)):
            steps = steps.write(i, tf.cond(x[i] > 1, lambda: x[i], lambda: -x[i]))  # noqa: B023
        total = tf.while_loop(lambda i, t: i < 3, lambda i, t: (i + 1, t * 2), (0, x))[1]
        with tf.control_dependencies([tf.debugging.assert_equal(total, 8 * x)]):
            chosen = tf.switch_case(tf.size(x) % 2, [lambda: x, lambda: x + 1])
        return steps.stack(), chosen, tf.map_fn(tf.square, x), tf.scan(tf.add, x), tf.foldl(tf.multiply, x)

    x = tf.constant([1.0, 2, 3])
    yield run(x), run(x[:2]), tf.vectorized_map(lambda item: item * x, x)
    yield tf.numpy_function(np.cumsum, [x], tf.float32), tf.py_function(lambda x: x * 2, [x], tf.float32)
    tf.config.run_functions_eagerly(True)
    try:
        yield tf.function(tf.executing_eagerly)()
    finally:
        tf.config.run_functions_eagerly(False)
    nested = {"b": [1, (2, 3)], "a": 4}
    yield tf.nest.flatten(nested), tf.nest.map_structure(str, nested), tf.nest.pack_sequence_as(nested, [5, 6, 7, 8])


def gradients(tf, folder):
    @tf.custom_gradient
    def clipped(x):
        return tf.identity(x), lambda g: tf.clip_by_value(g, -1, 1)

    x, unused = tf.constant([1.0, 2]), tf.Variable(1.0)
    with tf.GradientTape() as outer, tf.autodiff.GradientTape() as inner:
        outer.watch(x)
        inner.watch(x)
        y = clipped(x) ** 3 + tf.recompute_grad(tf.sin)(x) * tf.stop_gradient(x)
    yield inner.gradient(y, x), outer.gradient(y, unused, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
        y = tf.exp(x * x)
    yield forward.jvp(y), tf.function(lambda x: tf.gradients(x**3, [x]))(x)
    yield [np.round(side[0], 2) for side in tf.test.compute_gradient(tf.square, [x])]
    yield outcome(lambda: tf.RegisterGradient("Square")(lambda op, g: g)), outcome(lambda: tf.no_gradient("Square"))


def randomness(tf, folder):
    tf.random.set_seed(7)
    yield tf.random.uniform([3]), tf.random.normal([3]), tf.random.truncated_normal([3], seed=2)
    yield tf.random.shuffle(tf.range(6)), tf.random.categorical([[0.0, 1, 2]], 5)
    for seed in (None, 3):
        yield tf.random_normal_initializer(seed=seed)([2]), tf.random_uniform_initializer(0, 2, seed)([2], tf.float64)
    yield tf.zeros_initializer()([2]), tf.ones_initializer()([1], tf.int32), tf.constant_initializer([1, 2])([2, 1])
    tf.random.set_seed(None)


def graphs(tf, folder):
    graph = tf.Graph()
    with graph.as_default():
        x = tf.compat.v1.placeholder(tf.float32, [None], "x")
        with tf.name_scope("layer"):
            y = tf.add(x, tf.constant(1.0, name="one"), name="y")
        yield tf.compat.v1.get_default_graph() is graph, isinstance(y.op, tf.Operation), y.name, y.op.type, repr(y)
        yield [tensor.name for tensor in y.op.inputs], [op.name for op in x.consumers()], tf.get_static_value(y)
    path = tf.io.write_graph(graph, str(folder), "graph.pb", as_text=False)
    definition = tf.compat.v1.GraphDef.FromString(Path(path).read_bytes())
    for importer in (tf.graph_util.import_graph_def, tf.compat.v1.import_graph_def):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            (result,) = importer(definition, return_elements=["layer/y:0"])
            yield result.name, session.run(result, {"import/x:0": [1, 2]})


def saving(tf, folder):
    model = tf.Module()
    model.weight = tf.Variable([1.0, 2])
    model.scale = tf.function(lambda x: x * model.weight, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(model, str(folder / "model"))
    yield tf.saved_model.contains_saved_model(str(folder / "model")), len(model.trainable_variables)
    loaded = tf.saved_model.load(str(folder / "model"))
    yield loaded.scale(tf.constant([3.0, 4]))
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), str(folder), max_to_keep=1)
    manager.save()
    path, key = tf.train.latest_checkpoint(str(folder)), "model/weight/.ATTRIBUTES/VARIABLE_VALUE"
    yield Path(path).name, tf.train.list_variables(path), tf.train.load_variable(path, key)
    yield tf.train.load_checkpoint(path).get_tensor(key)


def files(tf, folder):
    root = str(folder)
    path, other = tf.io.gfile.join(root, "a", "b.txt"), tf.io.gfile.join(root, "c.txt")
    tf.io.write_file(path, "é\n")
    tf.io.gfile.mkdir(f"{root}/d")
    tf.io.gfile.makedirs(f"{root}/d/e/f")
    tf.io.gfile.copy(path, other)
    tf.io.gfile.rename(other, f"{root}/d/g")
    with tf.io.gfile.GFile(path) as file:
        yield file.read(), tf.io.read_file(path), tf.function(tf.io.read_file)(tf.constant(path))
    yield tf.io.gfile.exists(other), tf.io.gfile.isdir(root), tf.io.gfile.stat(path).length
    yield sorted(tf.io.gfile.listdir(root)), len(tf.io.gfile.glob(f"{root}/*/*")), len(list(tf.io.gfile.walk(root)))
    tf.io.gfile.remove(path)
    tf.io.gfile.rmtree(f"{root}/d")
    yield (
        tf.io.gfile.listdir(root),
        outcome(lambda: tf.io.read_file(path)),
        "ram" in tf.io.gfile.get_registered_schemes(),
    )


def errors(tf, folder):
    for kind in (
        tf.errors.CancelledError, tf.errors.UnknownError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError,
        tf.errors.DeadlineExceededError, tf.errors.AlreadyExistsError, tf.errors.PermissionDeniedError,
        tf.errors.UnauthenticatedError, tf.errors.ResourceExhaustedError, tf.errors.FailedPreconditionError,
        tf.errors.AbortedError, tf.errors.OutOfRangeError, tf.errors.UnimplementedError, tf.errors.InternalError,
        tf.errors.UnavailableError, tf.errors.DataLossError,
    ):  # fmt: skip
        error = kind(None, None, "why")
        yield kind.__name__, isinstance(error, tf.errors.OpError), error.error_code, error.message, str(error), error.op


def devices(tf, folder):
    """Changes what can be set only before the first op, and so needs a process of its own."""
    tf.config.threading.set_intra_op_parallelism_threads(1)
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    tf.config.set_soft_device_placement(False)
    yield tf.config.threading.get_intra_op_parallelism_threads(), [d.name for d in tf.config.list_logical_devices()]
    with tf.device(tf.DeviceSpec(device_type="CPU", device_index=1).to_string()):
        x = tf.ones([2]) * 2
    yield x.device, tf.experimental.dlpack.from_dlpack(tf.experimental.dlpack.to_dlpack(x + 1)).numpy().tolist()
    tf.config.experimental.set_device_policy("explicit")
    yield outcome(lambda: (x + x).device)
    tf.config.experimental.set_device_policy("silent")
    tf.config.experimental.set_synchronous_execution(False)
    with tf.experimental.async_scope():
        y = x * x
    tf.experimental.async_clear_error()
    yield y.numpy().tolist()


SCENARIOS = [
    dtypes, shapes, tensors, variables, indexed_slices, shape_assertions, printing, functions, gradients, randomness,
    graphs, saving, files, errors,
]  # fmt: skip

if __name__ == "__main__":
    print(list(devices(__import__(sys.argv[1]), None)))
