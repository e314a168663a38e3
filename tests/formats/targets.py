"""What the mutation tests and the fuzzer feed, and how they damage it. Only a clean error may come out."""

import struct
from contextlib import contextmanager, suppress
from functools import cache
from unittest import mock

import cramjam
import numpy as np
from google.protobuf import text_format

import tinflow as tf
from tests.formats import graphs, networks
from tinflow_runtime import protos
from tinflow_runtime.formats.checkpoints import bundle, table
from tinflow_runtime.formats.models import Model
from tinflow_runtime.formats.saved_model.loaded import RestoredFunction
from tinflow_runtime.formats.tensors import varint

ROOT = "ram://targets"
CLEAN = (
    tf.errors.DataLossError,
    tf.errors.FailedPreconditionError,
    tf.errors.InvalidArgumentError,
    tf.errors.NotFoundError,
    tf.errors.PermissionDeniedError,
    tf.errors.ResourceExhaustedError,
    tf.errors.UnimplementedError,
)
_SEPARATOR = b"<next file>"
_NUMBERS = [0, 1, 2, 3, 7, 20, 21, 101, 1000, 2**31 - 1, 2**40, -1, -2, -(2**31)]
_OPS = ["Merge", "Switch", "Enter", "Exit", "While", "If", "Case", "Const", "Unknown", "Assign", "RefSwitch", "Split"]


def read(path):
    with tf.io.gfile.GFile(path, "rb") as file:
        return file.read()


def write(path, data):
    tf.io.gfile.makedirs(path.rpartition("/")[0])
    with tf.io.gfile.GFile(path, "wb") as file:
        file.write(data)


@contextmanager
def _allowing(phrase):
    """Passes over one ValueError that is meant, and no other."""
    try:
        yield
    except ValueError as error:
        if phrase not in str(error):
            raise


@cache
def model_seeds():
    networks.save_network(tf, f"{ROOT}/tf2")
    tf1 = graphs.tf1_saved_model(f"{ROOT}/tf1")
    recurrent, calls = graphs.recurrent_graph().message, graphs.GraphText()
    calls.function("inner", ("Neg", "x"))
    calls.function("outer", ("inner", "x"), ("Abs", "n0:y:0"))
    calls.add("y", "outer", calls.placeholder("x"))
    calls.add("text", "ReadFile", calls.const("path", "nowhere"))
    calls.message.node.add(name="short", op="Const").attr["value"].tensor.CopyFrom(
        protos.TensorProto(dtype=1, tensor_shape={"dim": [{"size": 5}]}, float_val=[1, 2])
    )
    binary = [message.SerializeToString(deterministic=True) for message in (tf1, recurrent, calls.message)]
    return [read(f"{ROOT}/tf2/saved_model.pb"), *binary, text_format.MessageToString(tf1).encode()]


def open_model(data):
    """Does all that is done to a model before it runs."""
    model_seeds()
    folder = f"{ROOT}/tf2" if b"_generic_user_object" in data else f"{ROOT}/tf1"
    write(f"{folder}/saved_model.pb", data)
    with suppress(*CLEAN), _allowing("has several graphs"):
        model = Model(folder)
        for key in model.signatures or [None]:
            with suppress(*CLEAN):
                model.endpoint(key).function.check()
        if model.kind == "TF2 SavedModel":
            for item in vars(tf.saved_model.load(folder, model.tags)).values():
                if isinstance(item, RestoredFunction):
                    _ = item.parameters, item.concrete_functions
    graph_def = protos.GraphDef()
    with suppress(protos.DecodeError):
        graph_def.ParseFromString(data)
        with (
            suppress(ValueError, tf.errors.ResourceExhaustedError, tf.errors.UnimplementedError),
            tf.Graph().as_default(),
        ):
            tf.graph_util.import_graph_def(graph_def)


def sliced_checkpoint(prefix, array, rows):
    """Writes `array` under the name `whole`, in slices of so many rows, with an index that Snappy has compressed."""
    parts = [protos.TensorSliceProto(extent=[{"start": s, "length": rows}, {}]) for s in range(0, len(array), rows)]
    keys = [bundle._slice_key("whole", part).decode(errors="surrogateescape") for part in parts]
    bundle.write_bundle(prefix, dict(zip(keys, np.split(array, len(parts)), strict=True)))
    shape = {"dim": [{"size": size} for size in array.shape]}
    whole = protos.BundleEntryProto(dtype=tf.as_dtype(array.dtype).as_datatype_enum, shape=shape, slices=parts)
    entries = {**table.read_table(read(f"{prefix}.index")), b"whole": whole.SerializeToString()}
    plain = bytearray()
    table._append_block(plain, sorted(entries.items()))
    packed = bytes(cramjam.snappy.compress_raw(bytes(plain[:-5])))
    data = bytearray(packed + b"\1" + struct.pack("<I", table.checksum(packed, b"\1")))
    handles = table._append_block(data, []) + table._append_block(data, [(b"z", varint(0) + varint(len(packed)))])
    write(f"{prefix}.index", bytes(data) + handles.ljust(40, b"\0") + table._MAGIC)


def _objects():
    variables = [tf.Variable([[1.0, 2.0]]), tf.Variable(["a", "bc"]), tf.Variable(True)]
    return tf.train.Checkpoint(listed=variables[:2], named={"flag": variables[2]})


@cache
def checkpoint_seeds():
    prefix = _objects().save(f"{ROOT}/seed/a")
    sliced_checkpoint(f"{ROOT}/seed/b", np.arange(12).reshape(4, 3), 2)
    state = b'model_checkpoint_path: "c"\nall_model_checkpoint_paths: "b"\nall_model_checkpoint_timestamps: 1'
    files = [(read(f"{each}.index"), read(f"{each}.data-00000-of-00001"), state) for each in (prefix, f"{ROOT}/seed/b")]
    return [_SEPARATOR.join(parts) for parts in files]


class _AnyChecksum(int):
    def __ne__(self, other):
        return False


@contextmanager
def without_checksums():
    """Lets damage through to the parsers behind the checksums, as a file that was made to harm would."""
    checkpoint_seeds()
    with mock.patch.object(table, "checksum", _any), mock.patch.object(bundle, "checksum", _any):
        yield
    bundle._parsed_index.cache_clear()


def _any(*_):
    return _AnyChecksum()


def open_checkpoint(data):
    """Reads the index, the data and the `checkpoint` file that are joined in `data`."""
    for name, part in zip(("c.index", "c.data-00000-of-00001", "checkpoint"), data.split(_SEPARATOR), strict=False):
        write(f"{ROOT}/checkpoint/{name}", part)
    with suppress(*CLEAN):
        tf.train.latest_checkpoint(f"{ROOT}/checkpoint")
    with suppress(*CLEAN):
        reader = tf.train.load_checkpoint(f"{ROOT}/checkpoint/c")
        for name in reader.get_variable_to_shape_map():
            with suppress(*CLEAN):
                reader.get_tensor(name)
        with _allowing("incompatible with the variable"):
            _objects().restore(f"{ROOT}/checkpoint/c")


def damage_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        at = random.randrange(len(data) or 1)
        data[at : at + random.choice([0, 1, 1, 1, 1, 8])] = random.choice(
            [b"", b"\xff" * 5, b"\0", random.randbytes(1)]
        )
    return bytes(data)


def damage_fields(data, random):
    """Changes a few fields of a model, leaving a well-formed message that makes no sense."""
    message = (protos.GraphDef if data[:1] == b"\n" else protos.SavedModel)()
    try:
        message.ParseFromString(data)
    except protos.DecodeError:
        return damage_bytes(data, random)
    places, texts, pending = [], list(_OPS), [message]
    while pending:
        for field, value in (owner := pending.pop()).ListFields():
            places.append((owner, field.name))
            is_map = hasattr(value, "keys")
            items = [value[key] for key in sorted(value)] if is_map else value if hasattr(value, "append") else [value]
            pending += [item for item in items if hasattr(item, "ListFields")]
            texts += [item for item in items if isinstance(item, str)]
    for owner, name in random.sample(places, min(len(places), random.choice([1, 1, 2, 4]))):
        value = getattr(owner, name)
        with suppress(TypeError, ValueError):
            if random.random() < 0.15 or hasattr(value, "ListFields"):
                owner.ClearField(name)
            elif hasattr(value, "keys"):
                del value[random.choice(sorted(value))]
            elif not hasattr(value, "append"):
                setattr(owner, name, _other(value, texts, random))
            elif random.random() < 0.4 or hasattr(value[0], "ListFields"):
                del value[random.randrange(len(value))]
            else:
                value[random.randrange(len(value))] = _other(value[0], texts, random)
    return message.SerializeToString(deterministic=True)


def _other(value, texts, random):
    if isinstance(value, bytes):
        return damage_bytes(value, random)
    return random.choice(texts if isinstance(value, str) else _NUMBERS)
