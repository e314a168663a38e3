import pytest

from .conftest import run_script

SOURCE = """
import atexit, threading
exiting = threading.Event()
tf.config.experimental.set_synchronous_execution(False)
atexit.register(exiting.set)

def write_file():
    tf.raw_ops.WriteFile(filename={path!r}, contents="saved")

tf.py_function(lambda: exiting.wait() and {outcome}, [], [])
for _ in range(200):
    tf.add(1, 2)
{wrapper}(write_file)()
"""


@pytest.mark.parametrize("wrapper", ["", "tf.function"])
def test_exit_waits_for_a_queued_file_write(tmp_path, wrapper):
    path = tmp_path / "result"
    result = run_script(SOURCE.format(path=str(path), outcome="None", wrapper=wrapper))
    assert (result.returncode, path.read_text()) == (0, "saved"), result.stderr


def test_exit_reports_a_queued_file_write_that_fails(tmp_path):
    outcome = "(threading.Event().wait(1), 1 / 0)"
    result = run_script(SOURCE.format(path=str(tmp_path / "result"), outcome=outcome, wrapper=""))
    assert "could not write its file at exit" in result.stderr


def test_exit_waits_for_a_queued_print_to_a_file(tmp_path):
    path = tmp_path / "log"
    result = run_script(f"""
import atexit, threading
exiting = threading.Event()
tf.config.experimental.set_synchronous_execution(False)
atexit.register(exiting.set)
tf.py_function(lambda: (exiting.wait(), threading.Event().wait(0.2)) and None, [], [])
tf.raw_ops.PrintV2(input="last line", output_stream={f"file://{path}"!r})
""")
    assert (result.returncode, path.read_text()) == (0, "last line\n"), result.stderr


@pytest.mark.parametrize("is_received", [False, True])
def test_exit_reports_an_earlier_failed_write_unless_a_caller_received_the_error(tmp_path, is_received):
    result = run_script(f"""
import contextlib, time
with runtime.executor_scope(runtime.AsyncExecutor()) as executor:
    tf.raw_ops.WriteFile(filename={str(tmp_path)!r}, contents="a directory cannot be written")
while executor.in_flight:
    time.sleep(0.01)
if {is_received}:
    with contextlib.suppress(tf.errors.OpError):
        executor.wait()
""")
    assert (result.returncode, "could not write its file" in result.stderr) == (0, not is_received), result.stderr
