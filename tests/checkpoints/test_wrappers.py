"""A list or dict in an attribute behaves as the container itself."""

import copy
import dataclasses
import heapq
import json
import marshal
import operator
import pickle
import random
import sys
from collections import OrderedDict, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinflow as tf

Pair = namedtuple("Pair", "first second")
CONTAINERS = [
    [],
    {},
    OrderedDict(),
    [1.0, [2.0, {"a": 3.0}]],
    {"b": [1.0, []], "a": (2.0, [[]])},
    OrderedDict(z=1.0, a={"b": 2.0}),
    defaultdict(list, a=[1.0, {}]),
    Pair([], {"a": 1.0}),
]


def assign_attribute(value):
    module = tf.Module()
    module.value = value
    return module.value


@pytest.mark.parametrize("expected", CONTAINERS, ids=str)
def test_wrapper_equals_its_container(expected):
    wrapper = assign_attribute(copy.deepcopy(expected))
    assert isinstance(wrapper, type(expected))
    assert wrapper == expected and expected == wrapper and not operator.ne(wrapper, expected)
    assert (repr(wrapper), bool(wrapper)) == (repr(expected), bool(expected))
    for options in ({}, {"indent": 1}, {"sort_keys": True}):
        assert json.dumps(wrapper, **options) == json.dumps(expected, **options)
    tf.nest.assert_same_structure(wrapper, expected)
    mapped = tf.nest.map_structure(float, wrapper)
    for result in (copy.copy(wrapper), copy.deepcopy(wrapper), pickle.loads(pickle.dumps(wrapper)), mapped):
        assert type(result) is type(expected) and result == expected
    assert b"tinflow" not in pickle.dumps(wrapper)


@pytest.mark.parametrize("expected", CONTAINERS, ids=str)
def test_function_shares_trace_between_wrapper_and_container(expected):
    wrapper, function = assign_attribute(copy.deepcopy(expected)), tf.function(lambda x: x)
    for argument in (wrapper, expected):
        result = function(argument)
        assert type(result) is type(expected) and tf.nest.map_structure(float, result) == expected
    assert function.experimental_get_tracing_count() == 1


def test_ops_take_wrappers():
    sizes, strides, tensors = assign_attribute([]), assign_attribute([]), assign_attribute([])
    sizes += [1, 2, 2, 1]
    strides += [1, 1, 1, 1]
    tensors += [tf.ones([2]), tf.zeros([2])]

    def compute():
        image = tf.reshape(tf.concat(tensors, 0), sizes)
        return tf.raw_ops.AvgPool(value=image, ksize=sizes, strides=strides, padding="VALID")

    assert compute().numpy().item() == tf.function(compute)().numpy().item() == 0.5
    assert np.array(sizes).tolist() == tf.constant(sizes).numpy().tolist() == [1, 2, 2, 1]


LIST_OPERATIONS = [
    lambda x, n: x.append(n),
    lambda x, n: x.extend(iter([n, [n]])),
    lambda x, n: x.extend(x[:2]),
    lambda x, n: x.insert(n - 3, n),
    lambda x, n: x.pop(n - 3),
    lambda x, n: x.remove(n),
    lambda x, n: x.index(n),
    lambda x, n: x.reverse(),
    lambda x, n: x.sort(key=str, reverse=n > 2),
    lambda x, n: x.clear() if n == 0 else None,
    lambda x, n: operator.setitem(x, n - 3, {"n": n}),
    lambda x, n: operator.setitem(x, slice(n, n + 2), [n]),
    lambda x, n: operator.delitem(x, slice(n, None, 2)),
    lambda x, n: operator.imul(x, n % 3 if len(x) < 9 else 1),
    lambda x, n: ([n] + x, x + [n], x + x, 2 * x, list(reversed(x)), n in x, x.count(n), (*x,)),  # noqa: RUF005
    lambda x, n: operator.iadd(target := [n], x) is target,
]
DICT_OPERATIONS = [
    lambda x, n: operator.setitem(x, str(n), [n]),
    lambda x, n: operator.delitem(x, str(n)),
    lambda x, n: x[str(n)],
    lambda x, n: x.update([(str(n), n)], other=n),
    lambda x, n: x.setdefault(str(n), {}),
    lambda x, n: x.pop(str(n), None),
    lambda x, n: x.popitem(),
    lambda x, n: x.move_to_end(str(n), last=False),
    lambda x, n: x.clear() if n == 0 else None,
    lambda x, n: operator.ior(x, {str(n): n}),
    lambda x, n: (x | {"n": n}, {"n": n} | x, {**x}, dict(x), x.copy(), x.get(str(n)), list(x.items())),
]


def call_operation(operation, container, number):
    try:
        return operation(container, number)
    except (LookupError, ValueError, AttributeError) as error:
        return type(error)


@pytest.mark.parametrize("create", [list, dict, OrderedDict, lambda: defaultdict(list)])
def test_operations_through_wrapper_or_original_match_plain_container(create):
    generator, expected, original = random.Random(0), create(), create()
    wrapper = assign_attribute(original)
    for _ in range(2000):
        operation = generator.choice(LIST_OPERATIONS if create is list else DICT_OPERATIONS)
        target, number = generator.choice([wrapper, wrapper, original]), generator.randrange(6)
        assert call_operation(operation, target, number) == call_operation(operation, expected, number)
        assert json.dumps(wrapper) == json.dumps(original) == json.dumps(expected)


HEAP_OPERATIONS = [
    lambda x, n: heapq.heappush(x, n),
    lambda x, n: heapq.heappop(x),
    lambda x, n: heapq.heapreplace(x, n),
    lambda x, n: heapq.heapify(x),
    lambda x, n: (len(x), x[:2], x[n - 3]),
    lambda x, n: x.append(n),
    lambda x, n: x.insert(n, n),
    lambda x, n: x.pop(n),
    lambda x, n: operator.setitem(x, n, n),
    lambda x, n: x.reverse(),
    lambda x, n: (list(x), repr(x), n in x, copy.deepcopy(x), [] + x),  # noqa: RUF005
]


def test_heap_operations_match_plain_list():
    generator, expected, wrapper = random.Random(0), [], assign_attribute(original := [])
    for _ in range(5000):
        operation, number = generator.choice(HEAP_OPERATIONS), generator.randrange(6)
        assert call_operation(operation, wrapper, number) == call_operation(operation, expected, number)
    assert wrapper == expected and original == expected


def test_variable_pushed_on_heap_is_saved(tmp_path):
    heapq.heappush(heap := assign_attribute([]), (1, tf.Variable(7.0)))
    prefix = tf.train.Checkpoint(heap=heap).write(tmp_path / "c")
    assert tf.train.load_variable(prefix, "heap/0/1/.ATTRIBUTES/VARIABLE_VALUE") == 7


def test_conflicting_changes_raise():
    wrapper = assign_attribute(original := [])
    original.append(1)
    heapq.heappush(wrapper, 2)
    with pytest.raises(RuntimeError, match="modified both"):
        list(wrapper)


def test_assignment_does_not_modify_nested_configuration():
    configuration = {"optimizer": {"name": "adam", "decay": None}, "layers": [{"sizes": (1, ["same"])}]}
    expected = copy.deepcopy(configuration)
    assert assign_attribute(configuration) == expected
    assert marshal.loads(marshal.dumps(configuration)) == expected  # `marshal` rejects subclasses.


def test_module_can_replace_its_dict():
    module, attributes = tf.Module(), {}
    module.__dict__ = attributes
    module.size = 1
    assert attributes == {"size": 1}


def test_copies_keep_aliases_and_cycles():
    module, shared = tf.Module(), [tf.Variable(1.0)]
    module.first, module.second = shared, {"shared": shared, "owner": [module]}
    assert module.first is module.second["shared"]
    for duplicate in (copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
        second, other, other_shared = duplicate((module.second, module, shared))
        other_shared.append(tf.Variable(2.0))
        assert len(other.first) == len(other.second["shared"]) == 2 and second["owner"][0] is other
        assert (len(other.variables), len(module.variables)) == (2, 1)


def test_threads_share_a_wrapper():
    items, interval = assign_attribute([]), sys.getswitchinterval()

    def push_and_pop(number):
        for _ in range(1000):
            items.extend([number, number])
            items.pop()

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(push_and_pop, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert len(items) == 4000 and list.copy(items) == list(items)


def test_dataclass_module_converts_to_dict():
    @dataclasses.dataclass
    class Options(tf.Module):
        names: list
        sizes: dict

    assert dataclasses.asdict(Options(["a"], {"b": [1]})) == {"names": ["a"], "sizes": {"b": [1]}}
