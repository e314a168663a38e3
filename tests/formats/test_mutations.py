"""Damaged files give clean errors: no other exception, no hang and no runaway memory."""

import tracemalloc
from random import Random

import pytest

import tinflow as tf
from tests.formats import targets


@pytest.fixture
def bounded_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 << 20


@pytest.mark.parametrize("damage", [targets.damage_bytes, targets.damage_fields])
@pytest.mark.parametrize("seed", range(5))
def test_models(seed, damage, bounded_memory):
    for number in range(15 if seed == 0 else 50):
        targets.open_model(damage(targets.model_seeds()[seed], Random(number)))


@pytest.mark.parametrize("seed", range(2))
def test_checkpoints_whose_checksums_were_made_to_match(seed, bounded_memory):
    with targets.without_checksums():
        for number in range(200):
            targets.open_checkpoint(targets.damage_bytes(targets.checkpoint_seeds()[seed], Random(number)))


def test_no_flipped_bit_of_a_checkpoint_changes_a_value(tmp_path):
    prefix = tf.train.Checkpoint(v=tf.Variable([1.5, 2.5])).write(tmp_path / "c")
    key = "v/.ATTRIBUTES/VARIABLE_VALUE"
    for path in tmp_path.iterdir():
        data, refusals = path.read_bytes(), []
        for at in range(len(data)):
            path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
            try:
                assert tf.train.load_variable(prefix, key).tolist() == [1.5, 2.5]
            except tf.errors.DataLossError as error:
                refusals.append(str(error))
        assert refusals
        assert all(str(path) in message for message in refusals)
        path.write_bytes(data)


def test_a_saved_model_cut_anywhere_is_data_loss(tmp_path):
    data = targets.model_seeds()[0]
    for length in range(0, len(data), 97):
        (tmp_path / "saved_model.pb").write_bytes(data[:length])
        with pytest.raises(tf.errors.DataLossError, match=r"saved_model\.pb"):
            tf.saved_model.load(tmp_path)
