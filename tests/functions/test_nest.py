"""`tf.nest`."""

import collections

import pytest

import tinflow as tf

Pair = collections.namedtuple("Pair", "b a")


class Masked:
    def __init__(self, value, label):
        self.value, self.label = value, label

    def __tf_flatten__(self):
        return self.label, (self.value,)

    @classmethod
    def __tf_unflatten__(cls, label, components):
        return cls(*components, label)


def test_order_and_leaves():
    structure = [collections.OrderedDict(z=1, a=None), Pair("ab", {2}), (), range(3, 5)]
    assert tf.nest.flatten(structure) == [None, 1, "ab", {2}, 3, 4]


def test_packing_keeps_types_and_key_order():
    structure = collections.defaultdict(list, z=Pair(0, 0), a=Masked(0, "m"))
    packed = tf.nest.pack_sequence_as(structure, [1, 2, 3])
    assert (list(packed), packed["z"].a, vars(packed["a"]), packed["new"]) == (
        ["z", "a"],
        3,
        {"value": 1, "label": "m"},
        [],
    )


def test_composites_open_only_on_request():
    slices = tf.IndexedSlices(1, 2, 3)
    assert (tf.nest.flatten(slices), tf.nest.flatten(slices, expand_composites=True)) == ([slices], [1, 2, 3])


@pytest.mark.parametrize(
    ("first", "second", "error"),
    [([1], (1,), TypeError), ([1], [1, 2], ValueError), ([[1]], [1], ValueError), ({"a": 1}, {"b": 1}, ValueError)],
)
def test_mismatches(first, second, error):
    with pytest.raises(error, match="same nested structure"):
        tf.nest.map_structure(max, first, second)


def test_types_need_not_be_checked():
    assert tf.nest.map_structure(max, [1, (5,)], (2, [3]), check_types=False) == [2, (5,)]
