"""Objects that are created after a restore, and the `Trackable` protocol."""

import copy
import gc
import pickle
import sys
import weakref
from collections import OrderedDict, UserDict, defaultdict, namedtuple

import pytest

import tinflow as tf
from tinflow_runtime.core import tracking

Pair = namedtuple("Pair", "first second")


class AttributeDict(dict):
    __setattr__ = dict.__setitem__


class Registry(UserDict):
    def register(self, name, value):
        self[name] = value


class Stack(list):
    def push(self, value):
        self.append(value)


def append_item(module, value):
    module.items.append(value)


def set_item(module, value):
    module.items["w"] = value


CASES = {
    "append": (list, append_item),
    "iadd": (list, lambda m, v: setattr(m, "items", m.items.__iadd__([v]))),
    "concatenate": (list, lambda m, v: setattr(m, "items", [*m.items, v])),
    "insert": (list, lambda m, v: m.items.insert(0, v)),
    "slice": (list, lambda m, v: m.items.__setitem__(slice(0, 0), [v])),
    "placeholder": (lambda: [None, None], lambda m, v: m.items.__setitem__(-1, v)),
    "numbers": (lambda: [1, 2], append_item),
    "none": (lambda: None, lambda m, v: setattr(m, "items", {"a": [v]})),
    "tuple": (tuple, lambda m, v: setattr(m, "items", (*m.items, v))),
    "named_tuple": (lambda: Pair([], {"a": []}), lambda m, v: m.items.second["a"].append(v)),
    "nested": (lambda: [{"a": [[]]}], lambda m, v: m.items[0]["a"][0].append(v)),
    "nested_scalars": (lambda: {"a": {"b": ["c"]}}, lambda m, v: m.items["a"]["b"].append(v)),
    "nested_late": (dict, lambda m, v: m.items.setdefault("a", []).append(v)),
    "nested_replaced": (lambda: {"a": []}, lambda m, v: m.items.update(a=[v])),
    "ordered_dict": (OrderedDict, set_item),
    "defaultdict": (lambda: defaultdict(list), lambda m, v: m.items["a"].append(v)),
    "user_dict": (Registry, lambda m, v: m.items.register("w", v)),
    "dict_subclass": (AttributeDict, lambda m, v: setattr(m.items, "w", v)),
    "subclass_update": (AttributeDict, lambda m, v: m.items.update([("w", v)])),
    "subclass_nested": (lambda: AttributeDict(a=[]), lambda m, v: m.items["a"].append(v)),
    "subclass_nested_late": (AttributeDict, lambda m, v: m.items.setdefault("a", []).append(v)),
    "list_subclass": (Stack, lambda m, v: m.items.push(v)),
}


def create_module(items):
    module = tf.Module()
    module.items = items
    return module


def write_module(module, prefix):
    return tf.train.Checkpoint(model=module).write(prefix)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("key", ["model", "root"])
def test_late_variable_gets_value_of_newest_restore(tmp_path, case, key):
    create_items, add_item = CASES[case]
    model = create_module(create_items())
    for value in (3.0, 7.0):
        add_item(source := create_module(create_items()), tf.Variable(value))
        status = tf.train.Checkpoint(**{key: model}).read(
            tf.train.Checkpoint(**{key: source}).write(tmp_path / str(value))
        )
    gc.collect()
    assert pickle.loads(pickle.dumps(model)).items == copy.deepcopy(model).items == create_items()
    add_item(model, variable := tf.Variable(0.0))
    assert float(variable) == 7
    status.assert_consumed()


def test_older_restore_supplies_what_newer_one_lacks(tmp_path):
    model = create_module({})
    for name, values in (("old", {"a": 1.0, "b": 2.0}), ("new", {"a": 3.0})):
        source = create_module(tf.nest.map_structure(tf.Variable, values))
        tf.train.Checkpoint(model=model).read(write_module(source, tmp_path / name))
    model.items.update(a=tf.Variable(0.0), b=tf.Variable(0.0))
    assert tf.nest.map_structure(float, model.items) == {"a": 3, "b": 2}


def test_repeated_partial_restores_do_not_accumulate(tmp_path):
    model = tf.Module()
    for index in range(5):
        tf.train.Checkpoint(model=model).read(write_module(create_module(tf.Variable(index)), tmp_path / str(index)))
    assert [position.prefix for position in model._deferred_dependencies["items"]] == [str(tmp_path / "4")]


def test_pending_restore_keeps_no_variable_alive(tmp_path):
    model = create_module([tf.Variable(0.0)])
    tf.train.Checkpoint(model=model).read(write_module(create_module([tf.Variable(1.0) for _ in "ab"]), tmp_path / "c"))
    reference = weakref.ref(model.items.pop())
    assert reference() is None


@pytest.mark.parametrize("container_type", [list, Stack])
@pytest.mark.parametrize("reference", ["attribute", "original"])
def test_container_stays_attached(tmp_path, container_type, reference):
    model = create_module(original := container_type())
    items = model.items if reference == "attribute" else original
    tf.train.Checkpoint(model=model).read(write_module(create_module([tf.Variable(7.0)]), tmp_path / "first"))
    items.append(tf.Variable(0.0))
    assert [float(variable) for variable in (*model.trainable_variables, *original)] == [7, 7]
    assert type(original) is container_type
    assert tf.train.load_variable(write_module(model, tmp_path / "c"), "model/items/0/.ATTRIBUTES/VARIABLE_VALUE") == 7


def test_variable_trained_through_original_container_is_not_overwritten(tmp_path):
    model = create_module(original := [])
    status = tf.train.Checkpoint(model=model).read(write_module(create_module([tf.Variable(7.0)]), tmp_path / "c"))
    original.append(tf.Variable(0.0))
    original[0].assign_add(1.0)
    with pytest.warns(UserWarning, match="'0' is not restored"):
        assert float(model.items[0]) == 1
    with pytest.raises(AssertionError, match="model/items/0"):
        status.assert_consumed()


def test_list_built_backwards_is_restored_by_final_index(tmp_path):
    model = create_module([])
    tf.train.Checkpoint(model=model).read(
        write_module(create_module(list(map(tf.Variable, [1, 2, 3]))), tmp_path / "c")
    )
    for _ in range(3):
        model.items.insert(0, tf.Variable(0))
    assert list(map(int, model.items)) == [1, 2, 3]


def count_calls(function):
    events, previous = [], sys.getprofile()
    sys.setprofile(lambda *_: events.append(None))
    try:
        function()
    finally:
        sys.setprofile(previous)
    return len(events)


@pytest.mark.parametrize(
    ("container_type", "add_item"),
    [
        (list, lambda m, name, v: m.items.append(v)),
        (list, lambda m, name, v: setattr(m, "items", m.items.__iadd__([[v]]))),
        (dict, lambda m, name, v: m.items.update({name: v})),
        (AttributeDict, lambda m, name, v: m.items.update({name: v})),
        (dict, setattr),
    ],
)
def test_deferred_restore_does_linear_work(tmp_path, container_type, add_item):
    def fill_module(module, count):
        for index in range(count):
            add_item(module, f"v{index}", variable := tf.Variable(1.0))
            module.optimizer.build([variable])

    def measure_restore(count):
        source, model = (create_module(container_type()) for _ in range(2))
        source.optimizer, model.optimizer = tf.optimizers.Adam(), tf.optimizers.Adam()
        fill_module(source, count)
        prefix = write_module(source, tmp_path / str(count))
        return count_calls(lambda: (tf.train.Checkpoint(model=model).read(prefix), fill_module(model, count)))

    assert measure_restore(120) < 4.2 * measure_restore(30)


class Counter(tracking.Trackable):
    def __init__(self, count):
        self.count = count

    def _serialize_to_tensors(self):
        return {"a.b/count": tf.constant(self.count)}

    def _restore_from_tensors(self, restored_tensors):
        self.count = int(restored_tensors["a.b/count"])


def test_custom_trackable_with_explicit_dependency(tmp_path):
    source, target = Counter(1), Counter(0)
    tracking.sticky_attribute_assignment(source, "children", [Counter(2)])
    status = tf.train.Checkpoint(model=target).read(write_module(source, tmp_path / "c"))
    children = tracking.sticky_attribute_assignment(target, "children", [])
    children.append(Counter(0))
    assert (target.count, children[0].count) == (1, 2)
    status.assert_consumed()
    with pytest.raises(ValueError, match="overwrite=True"):
        target._track_trackable(Counter(0), "children")
    with pytest.raises(TypeError, match="type int"):
        target._track_trackable(3, "number")


def test_untracked_values_are_not_saved(tmp_path):
    class Layer(tf.Module):
        @tracking.no_automatic_dependency_tracking
        def create_cache(self):
            self.cache = {1: tf.Variable(1.0)}

    layer = Layer()
    layer.create_cache()
    layer.skipped, layer.removed = layer._no_dependency([tf.Variable(1.0)]), tf.Variable(1.0)
    layer.skipped += [tf.Variable(1.0)]
    layer.items = [tracking.NoDependency(tf.Variable(1.0)), tf.Variable(1.0)]
    del layer.removed
    assert type(layer.cache) is dict and len(layer.variables) == 5
    keys = [key for key, _ in tf.train.list_variables(write_module(layer, tmp_path / "c"))]
    assert keys == ["_CHECKPOINTABLE_OBJECT_GRAPH", "model/items/1/.ATTRIBUTES/VARIABLE_VALUE"]


def test_module_that_is_also_a_list_saves_its_items(tmp_path):
    class Sequential(tf.Module, list):
        pass

    source, target = Sequential(), Sequential()
    source.append(tf.Variable(7.0))
    target.append(tf.Variable(0.0))
    tf.train.Checkpoint(model=target).read(write_module(source, tmp_path / "c")).assert_consumed()
    assert float(target[0]) == 7
