"""Memory over many functions, and interrupting a loop."""

import gc
import signal
import subprocess
import sys
import time

import tinflow as tf

ENDLESS = """
import signal
import tinflow as tf

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".

@tf.function
def spin(step):
    x = tf.constant(0.0)
    while x < 1.0:
        x = x * 0.5 + step
    return x

spin(tf.constant(1.0))
try:
    print("started", flush=True)
    spin(tf.constant(0.0))
except KeyboardInterrupt:
    print("stopped", float(spin(tf.constant(2.0))))
"""


def make_and_drop(count):
    for _ in range(count):
        weights = tf.Variable(tf.ones([256]))

        @tf.function
        def f(x, weights=weights):
            if x > 0:
                x *= tf.reduce_sum(weights)
            return x

        assert f(tf.constant(1.0)) == 256
    gc.collect()
    gc.collect()
    return sys.getallocatedblocks()


def test_memory_stays_flat_over_a_thousand_functions():
    blocks = make_and_drop(100)
    # One object left behind by each function would be a thousand.
    assert make_and_drop(1000) - blocks < 500


def test_ctrl_c_stops_a_loop(tmp_path):
    (script := tmp_path / "endless.py").write_text(ENDLESS)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "stopped 2.0\n"
        finally:
            child.kill()
