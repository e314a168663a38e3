"""Memory, growth with the size of a graph, and saves that are killed."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import tinflow as tf
from tests.formats.graphs import GraphText

GIGABYTE = 1 << 30


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_gigabyte_of_variables_loads_in_less_than_one_and_a_half(tmp_path):
    module = tf.Module()
    module.w = [tf.Variable(tf.zeros([GIGABYTE // 8])) for _ in range(2)]
    tf.saved_model.save(module, tmp_path)
    del module
    code = f"""
import re, tinflow as tf
assert len(tf.saved_model.load({str(tmp_path)!r}).w) == 2
import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    # A child's peak starts at its parent's size, so a small process comes between.
    launch = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {code!r}], check=True)"
    try:
        peak = 1024 * int(subprocess.run([sys.executable, "-c", launch], capture_output=True, check=True).stdout)
    finally:
        tf.io.gfile.rmtree(tmp_path)
    assert GIGABYTE < peak < 1.4e9


def chain(count):
    """Arithmetic, with a conditional and a loop in every hundred nodes, listed backwards."""
    g = GraphText()
    x, p = g.placeholder("x", shape=[100]), g.placeholder("p", tf.bool)
    while (n := len(g.message.node)) < count:
        x = g.cond(f"c{n}", p, x, lambda v, _, n=n: g.add(f"neg{n}", "Neg", v), lambda v, _: v)
        (x,) = g.loop(f"l{n}", [x], [p], lambda _, p: p, lambda v, _: [v])
        for step in range(85):
            x = g.add(f"n{n}_{step}", "Neg", x)
    g.message.node.reverse()
    return g


def test_work_grows_in_step_with_the_graph():
    def calls(g):
        count = 0

        def tally(*_):
            nonlocal count
            count += 1

        sys.setprofile(tally)
        try:
            g.session()
        finally:
            sys.setprofile(None)
        return count / len(g.message.node)

    assert calls(chain(5000)) < 1.05 * calls(chain(500))
    assert "x" in chain(50_000).session().graph.nodes


def killed_at(step, save):
    """Saves in a child that is killed just before its `step`th change to the disk. Tells whether it got that far."""
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL)
        return bool(status)

    def watch(_, event, function):
        nonlocal step
        changes = ("write", "pwrite", "replace", "rename", "link", "unlink", "mkdir", "rmdir", "fsync")
        if (
            event == "c_call"
            and function.__module__ == "posix"
            and function.__name__ in changes
            and (step := step - 1) < 0
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.setprofile(watch)
        save()
        os._exit(0)
    finally:
        os._exit(1)


def with_value(size):
    module = tf.Module()
    module.v = tf.Variable(np.full(size, size))
    return module


def latest(folder):
    return tf.train.load_variable(folder, "v/.ATTRIBUTES/VARIABLE_VALUE")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("save", "read"),
    [
        (lambda m, d: tf.train.Checkpoint(m).write(d / "c"), lambda d: latest(d / "c")),
        (lambda m, d: tf.train.CheckpointManager(tf.train.Checkpoint(m), d, 1).save(len(m.v)), latest),
        (tf.saved_model.save, lambda d: tf.saved_model.load(d).v.numpy()),
    ],
    ids=["same prefix", "manager", "saved model"],
)
def test_a_save_killed_at_any_point_leaves_one_whole_version(tmp_path, save, read):
    old, new, seen = with_value(2), with_value(3), []
    for step in range(200):
        folder = tmp_path / str(step)
        save(old, folder)
        killed = killed_at(step, lambda folder=folder: save(new, folder))
        seen.append(read(folder).tolist())
        save(old, folder)
        assert read(folder).tolist() == [2, 2]
        if not killed:
            break
    switch = seen.index([3, 3, 3])
    assert switch > 3
    assert seen == [[2, 2]] * switch + [[3, 3, 3]] * (len(seen) - switch)
