import copy
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinflow as tf
from tests.formats import targets
from tinflow_runtime.formats.checkpoints import table


@given(st.dictionaries(st.binary(max_size=20), st.binary(max_size=200)))
def test_a_table_reads_back(entries):
    assert table.read_table(table.write_table(entries)) == entries


def test_a_table_of_many_blocks_reads_back():
    entries = {b"%d" % number: bytes(100_000) for number in range(10)}
    assert table.read_table(table.write_table(entries)) == entries


@pytest.mark.parametrize("folder", ["{}", "ram://{}"])
def test_every_dtype_reads_back(tmp_path, folder):
    dtypes = ["bool", "int8", "uint64", "float16", "bfloat16", "float64", "complex64"]
    values = {name: tf.cast(tf.constant([[0, 1, 2]]), name) for name in dtypes}
    values |= {
        "text": tf.constant([b"", b"\0\xff" * 99]),
        "empty": tf.zeros([0, 3]),
        "turned": tf.transpose(tf.eye(2, 3)),
    }
    prefix = tf.train.Checkpoint(**{k: tf.Variable(v) for k, v in values.items()}).save(folder.format(tmp_path) + "/c")
    assert tf.train.latest_checkpoint(folder.format(tmp_path)) == prefix
    assert ("empty/.ATTRIBUTES/VARIABLE_VALUE", [0, 3]) in tf.train.list_variables(prefix)
    for name, value in values.items():
        found = tf.train.load_variable(folder.format(tmp_path), f"{name}/.ATTRIBUTES/VARIABLE_VALUE")
        np.testing.assert_array_equal(found, value.numpy(), strict=True)


def test_slices_under_a_compressed_index_are_put_together(tmp_path):
    array = np.arange(600.0).reshape(200, 3)
    targets.sliced_checkpoint(f"{tmp_path}/c", array, 50)
    assert tf.train.list_variables(tmp_path / "c") == [("whole", [200, 3])]
    np.testing.assert_array_equal(tf.train.load_variable(tmp_path / "c", "whole"), array)


class Lazy(tf.Module):
    """Makes its variables at the first call, in each of the ways that a module can hold them."""

    def __init__(self):
        super().__init__()
        self.listed, self.named, self.replaced = [], {}, []

    def __call__(self, value):
        self.inner = tf.Module()
        self.inner.w = tf.Variable(value)
        self.listed.append(tf.Variable(value + 1))
        self.named["k"] = tf.Variable(value + 2)
        self.replaced = [tf.Variable(value + 3)]
        return sorted(float(variable) for variable in self.variables)


@pytest.mark.parametrize("key", ["root", "model"])
def test_variables_made_after_a_restore_get_their_values(tmp_path, key):
    saved, fresh = Lazy(), Lazy()
    saved(10.0)
    status = tf.train.Checkpoint(**{key: fresh}).restore(tf.train.Checkpoint(**{key: saved}).save(tmp_path / "c"))
    with pytest.raises(AssertionError, match="inner/w"):
        status.assert_consumed()
    assert pickle.loads(pickle.dumps(fresh))(0.0) == copy.deepcopy(fresh)(0.0) == [0, 1, 2, 3]
    assert fresh(0.0) == [10, 11, 12, 13]
    status.assert_consumed()


def test_a_variable_that_replaces_a_restored_one_keeps_its_value(tmp_path):
    prefix = tf.train.Checkpoint(head=tf.Variable(1.0), absent=tf.Variable(1.0)).write(tmp_path / "c")
    model = tf.train.Checkpoint(head=tf.Variable(0.0))
    model.read(prefix)
    model.head = tf.Variable(5.0)
    assert float(model.head) == 5


def test_training_resumes_exactly(tmp_path):
    def train(steps, restore=None):
        w, optimizer = tf.Variable([1.0, 2.0]), tf.optimizers.Adam(0.1)
        checkpoint = tf.train.Checkpoint(w=w, optimizer=optimizer)
        checkpoint.restore(restore)
        step = tf.function(lambda: optimizer.apply([w * w], [w]))
        for _ in range(steps):
            step()
        return checkpoint.save(tmp_path / str(steps)), w.numpy()

    np.testing.assert_array_equal(train(3, train(2)[0])[1], train(5)[1])


def test_a_restore_that_does_not_fit_changes_nothing(tmp_path):
    prefix = tf.train.Checkpoint(a=tf.Variable(1.0), b=tf.Variable([1.0])).write(tmp_path / "c")
    a = tf.Variable(0.0)
    with pytest.raises(ValueError, match=r"b/.*\(1,\).*\(2,\)"):
        tf.train.Checkpoint(a=a, b=tf.Variable([0.0, 0.0])).read(prefix)
    assert float(a) == 0
    status = tf.train.Checkpoint(a=a, c=tf.Variable(0.0)).read(prefix).assert_nontrivial_match()
    with pytest.raises(AssertionError, match="'c'"):
        status.assert_existing_objects_matched()
    with pytest.raises(AssertionError, match="root"):
        tf.train.Checkpoint(c=a).restore(prefix).assert_nontrivial_match()
    with pytest.raises(tf.errors.NotFoundError, match="no checkpoint"):
        tf.train.Checkpoint(a=a).restore(tmp_path / "absent")


def test_what_cannot_be_saved_is_refused(tmp_path):
    with pytest.raises(ValueError, match="step is 3"):
        tf.train.Checkpoint(step=3)
    with pytest.raises(ValueError, match="key 1 is not a string"):
        tf.train.Checkpoint(layers={1: tf.Variable(1.0)}).write(tmp_path / "c")


def manager(folder, **options):
    return tf.train.CheckpointManager(tf.train.Checkpoint(v=tf.Variable(0)), folder, max_to_keep=2, **options)


def test_a_new_manager_carries_on_in_a_copied_folder(tmp_path):
    first = manager(tmp_path / "a")
    assert first.restore_or_initialize() is None
    for _ in range(3):
        first.checkpoint.v.assign_add(1)
        first.save()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    second = manager(tmp_path / "b")
    assert (second.restore_or_initialize(), int(second.checkpoint.v)) == (f"{tmp_path}/b/ckpt-3", 3)
    second.save()
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*.index")) == [
        f"{name}.index" for name in ("a/ckpt-2", "a/ckpt-3", "b/ckpt-3", "b/ckpt-4")
    ]
    assert len(list(tmp_path.glob("b/*"))) == 5


def test_a_manager_deletes_nothing_outside_its_folder(tmp_path):
    other = manager(tmp_path / "a").save()
    (tmp_path / "checkpoint").write_text(
        f'model_checkpoint_path: "{other}" all_model_checkpoint_paths: "{other}" '
        "all_model_checkpoint_timestamps: 2 last_preserved_timestamp: 1"
    )
    ours = manager(tmp_path)
    assert ours.checkpoints == [other]
    ours.save(), ours.save()
    assert tf.train.latest_checkpoint(tmp_path / "a") == other


def test_intervals_and_checkpoints_kept_for_good(tmp_path):
    step = tf.Variable(0)
    timed = manager(tmp_path, step_counter=step, checkpoint_interval=3, keep_checkpoint_every_n_hours=1e-12)
    saved = [step.assign(number) is step and timed.save(step) for number in range(10)]
    assert [prefix[-1] for prefix in saved if prefix] == ["0", "3", "6", "9"]
    assert (len(timed.checkpoints), len(list(tmp_path.glob("*.index")))) == (2, 4)


def test_variables_in_slots_are_saved(tmp_path):
    class Layer(tf.Module):
        __slots__ = ("unset", "weight")

        def __init__(self, value):
            self.weight = tf.Variable(value)

    fresh = Layer(0.0)
    tf.train.Checkpoint(layer=fresh).restore(tf.train.Checkpoint(layer=Layer(3.0)).save(tmp_path / "c"))
    assert float(fresh.weight) == 3


def test_a_manager_keeps_a_checkpoint_that_the_list_spells_differently(tmp_path):
    checkpoint = tf.train.Checkpoint(v=tf.Variable(1.0))
    tf.train.CheckpointManager(checkpoint, tmp_path, 1).save(1)
    listing = tmp_path / "checkpoint"
    listing.write_text(listing.read_text().replace("ckpt-1", f"{tmp_path}/ckpt-1"))  # As TensorFlow writes it.
    prefix = tf.train.CheckpointManager(checkpoint, f"{tmp_path}/.", 1).save(1)
    checkpoint.restore(prefix).assert_consumed()
