import subprocess
import sys
import threading

import pytest

import tinflow as tf
from tinflow import runtime
from tinflow_runtime.core import current

PREFIX = "/job:localhost/replica:0/task:0/device:"
CPU0, CPU1 = f"{PREFIX}CPU:0", f"{PREFIX}CPU:1"
#: Far above what any test needs: reaching it means a hang.
PATIENCE = 120


@pytest.fixture(autouse=True)
def _back_on_the_default_path():
    yield
    dispatcher, current().dispatcher = current().dispatcher, None
    assert dispatcher is None


@pytest.fixture
def context():
    with runtime.Context(2) as entered:
        yield entered


class Gate:
    """An op that blocks its executor until the test opens it."""

    def __init__(self):
        self.entered, self._open = threading.Event(), threading.Event()
        self.open = self._open.set

    def __call__(self, value=1.0, error=None):
        def block(x):
            self.entered.set()
            assert self._open.wait(PATIENCE)
            if error is not None:
                raise error
            return x

        return tf.py_function(block, [value], tf.float32)


@pytest.fixture
def gate():
    made = Gate()
    yield made
    made.open()


def failing_op():
    """Passes every check at dispatch, and fails in its kernel."""
    return tf.gather([1.0], [7])


def run_script(source, *launcher, env=None):
    command = [*launcher, sys.executable, "-c", f"import tinflow as tf\nfrom tinflow import runtime\n{source}"]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=env)
