"""A random training program gives the same bits however often its state is saved, restored, pickled or copied."""

import copy
import pickle
import random
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinflow as tf

pytestmark = pytest.mark.filterwarnings("ignore:There are no gradients")

Pair = namedtuple("Pair", "first second")


class CustomDict(dict):
    pass


class CustomList(list):
    pass


class SlottedModule(tf.Module):
    __slots__ = ("item0", "item1")


def compute_learning_rate(step):
    return 0.1 / tf.cast(step + 1, tf.float32)


NODE_FACTORIES = [
    *(tf.Module, SlottedModule, list, CustomList, dict, CustomDict, OrderedDict, UserDict),
    lambda: defaultdict(list),
    lambda: Pair([], {}),
]
OPTIMIZER_FACTORIES = [
    lambda: tf.optimizers.SGD(0.1),
    lambda: tf.optimizers.SGD(0.1, momentum=0.9, nesterov=True),
    lambda: tf.optimizers.Adam(compute_learning_rate, clipnorm=1.0),
    lambda: tf.optimizers.AdamW(0.1, amsgrad=True),
]


def get_child(node, key):
    return getattr(node, key) if isinstance(node, tf.Module) else node[key]


def add_child(node, key, child):
    if isinstance(node, tf.Module):
        setattr(node, key, child)
    elif isinstance(node, list):
        node.append(child)
    else:
        node[key] = child


def generate_program(generator):
    """Returns a list of steps: ("add", parent's path, key, factory) and ("train", variables' paths, gradients)."""
    steps, variable_paths, nodes = [], [], {(): [tf.Module(), 0]}
    for _ in range(24):
        if variable_paths and generator.random() < 0.4:
            paths = generator.sample(variable_paths, generator.randint(1, len(variable_paths)))
            scales = [
                generator.uniform(-2, 2) if i == 0 or generator.random() < 0.7 else None for i in range(len(paths))
            ]
            steps.append(("train", paths[::-1], scales[::-1]))
            continue
        parent_path = generator.choice(list(nodes))
        parent, child_count = nodes[parent_path]
        nodes[parent_path][1] += 1
        key = child_count if isinstance(parent, list) else f"item{child_count}"
        path = (*parent_path, key)
        if generator.random() < 0.6:
            value = np.full(generator.choice([(), (2,)]), generator.choice([0, 1, generator.random()]), np.float32)
            steps.append(("add", parent_path, key, lambda value=value: tf.Variable(value)))
            variable_paths.append(path)
        else:
            steps.append(("add", parent_path, key, factory := generator.choice(NODE_FACTORIES)))
            node = factory()
            nodes |= (
                {(*path, i): [item, 0] for i, item in enumerate(node)} if isinstance(node, Pair) else {path: [node, 0]}
            )
    return steps


def run_steps(model, optimizer, steps):
    for kind, *arguments in steps:
        if kind == "add":
            parent_path, key, factory = arguments
            add_child(reduce(get_child, parent_path, model), key, factory())
        else:
            variables = [reduce(get_child, path, model) for path in arguments[0]]
            gradients = [scale and tf.cos(v) * scale for v, scale in zip(variables, arguments[1], strict=True)]
            optimizer.apply(gradients, variables)


def list_variables(model, steps):
    nodes = [reduce(get_child, (*step[1], step[2]), model) for step in steps if step[0] == "add"]
    return [node for node in nodes if isinstance(node, tf.Variable)]


def resume_from_checkpoint(generator, state, create_optimizer, completed_steps, prefixes):
    """Returns a new model and optimizer, of which a random part exists before each of up to three restores."""
    key = generator.choice(["model", "root"])
    prefix = tf.train.Checkpoint(**{key: state[0]}, optimizer=state[1]).write(next(prefixes))
    additions = [step for step in completed_steps if step[0] == "add"]
    model, optimizer, count = tf.Module(), create_optimizer(), 0
    checkpoint = tf.train.Checkpoint(**{key: model}, optimizer=optimizer)
    for next_count in sorted(generator.choices(range(len(additions) + 1), k=generator.randint(1, 3))):
        run_steps(model, optimizer, additions[count:next_count])
        count = next_count
        variables = list_variables(model, additions[:count])
        variables = generator.sample(variables, generator.randint(0, len(variables)))
        if variables:  # State that the restore must replace.
            optimizer.apply([tf.ones_like(variable) for variable in variables], variables)
        status = checkpoint.read(prefix)
    run_steps(model, optimizer, additions[count:])
    status.assert_consumed()
    return model, optimizer


@pytest.mark.parametrize("seed", range(60))
def test_interrupted_run_equals_uninterrupted_run(tmp_path, seed):
    generator = random.Random(seed)
    steps, create_optimizer = generate_program(generator), generator.choice(OPTIMIZER_FACTORIES)
    expected, state = (tf.Module(), create_optimizer()), (tf.Module(), create_optimizer())
    run_steps(*expected, steps)
    prefixes = (tmp_path / str(index) for index in range(1000))
    for index, step in enumerate(steps):
        while generator.random() < 0.3:
            match generator.choice(["checkpoint", "checkpoint", "pickle", "deepcopy", "copy"]):
                case "checkpoint":
                    state = resume_from_checkpoint(generator, state, create_optimizer, steps[:index], prefixes)
                case "pickle":
                    state = pickle.loads(pickle.dumps(state[::-1]))[::-1]
                case "deepcopy":
                    state = copy.deepcopy(state)
                case "copy":
                    state = tuple(map(copy.copy, state))
        run_steps(*state, [step])
    assert int(state[1].iterations) == int(expected[1].iterations)
    for variable, expected_variable in zip(
        *(list_variables(each[0], steps) for each in (state, expected)), strict=True
    ):
        assert_array_equal(variable, expected_variable)
