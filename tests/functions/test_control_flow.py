"""The graphs that control flow builds, and what it says when it cannot build one."""

import runpy
import subprocess
import sys
import traceback

import pytest

import tinflow as tf

ONE = tf.constant(1)


def node_types(function, *args):
    return [node.type for node in tf.function(function).get_concrete_function(*args).function.nodes]


def test_a_loop_over_a_tensor_is_one_node_and_a_python_loop_is_unrolled():
    def repeat(x, steps):
        for _ in range(steps):
            x = tf.square(x)
        return x

    assert node_types(repeat, ONE, 3).count("Square") == 3
    staged = node_types(repeat, ONE, tf.constant(3))
    assert "StatelessWhile" in staged
    assert not {"Square", "Range"} & set(staged)


def test_a_simple_and_needs_no_branch():
    assert "StatelessIf" not in node_types(lambda x: x > 0 and not x > 5, ONE)


def test_only_the_chosen_branch_has_effects():
    taken = tf.Variable([0, 0])

    @tf.function
    def f(x):
        if x > 0:
            taken.assign_add([1, 0])
        else:
            taken.assign_add([0, 1])

    for x in (1, 1, 0):
        f(tf.constant(x))
    assert taken.numpy().tolist() == [2, 1]


def test_the_test_of_a_while_runs_as_often_as_in_python():
    tests = tf.Variable(0)

    @tf.function
    def f():
        while tests.assign_add(1) < 4:
            pass

    f()
    assert tests.numpy() == 4


def test_assert_on_a_tensor_is_checked_when_the_graph_runs():
    @tf.function
    def f(x):
        assert x > 0, "x must be positive"
        return x

    assert f(ONE) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="x must be positive"):
        f(-ONE)


def changes_dtype(n):
    total = n
    for _ in tf.range(n):
        total = tf.cast(total, tf.float32)
    return total


def changes_shape(n):
    row = tf.zeros([1])
    for _ in tf.range(n):
        row = tf.concat([row, row], 0)
    return row


def one_sided(n):
    if n > 0:
        y = n
    return y


def returns_on_one_side(n):  # noqa: RET503
    if n > 0:
        return n


def mixed_dtypes(n):
    y = n
    if n > 0:
        y = tf.ones([])
    return y


def never_iterates(n):
    for i in tf.range(n - 1):
        last = i
    return last


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (changes_dtype, TypeError, "'total' has dtype int32 before the loop, but dtype float32"),
        (changes_shape, ValueError, r"'row' has shape \(1,\) before the loop, but shape \(2,\).*shape_invariants"),
        (one_sided, ValueError, "'y' is assigned in only one branch"),
        (returns_on_one_side, ValueError, "The result is None in one branch"),
        (mixed_dtypes, TypeError, "'y' must have one dtype"),
        (never_iterates, tf.errors.InvalidArgumentError, "at least once to initialize last"),
        (lambda n: 1 if tf.stack([n, n]) > 0 else 0, ValueError, "must be a scalar"),
        (lambda n: tf.cond(n > 0, lambda: (n, n), lambda: n), ValueError, "same nested structure"),
        (lambda n: tf.cond(n > 0, lambda: n, lambda: 1.0), TypeError, "agree in dtypes"),
        (lambda n: tf.switch_case(n, {0: int, 2: int}), ValueError, "numbered 0, 1, 2"),
        (lambda n: tf.case([(n > 0, int), (n > 0, int)], exclusive=True), tf.errors.InvalidArgumentError, "one true"),
        (lambda n: tf.map_fn(lambda x: (x, x), n[None]), ValueError, "fn_output_signature"),
        (lambda n: tf.map_fn(tf.add_n, [tf.ones([2]), tf.ones([3])]), ValueError, "first size"),
    ],
)
def test_errors_name_the_cause(function, error, message):
    with pytest.raises(error, match=message):
        tf.function(function)(ONE)


def test_tracebacks_point_at_the_users_line():
    @tf.function
    def f(n):
        while n > 0:
            if n > 1:
                n = n + tf.ones([])
        return n

    with pytest.raises(TypeError) as caught:
        f(ONE)
    own = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert own[-3:] == ["while n > 0:", "if n > 1:", "n = n + tf.ones([])"]


def test_lambdas_on_one_line_are_told_apart():
    first, second, third = (lambda x: x if x > 0 else -x), (lambda x: 2 if x > 0 else 3), lambda x: lambda y: x + y
    assert [tf.function(f)(-ONE) for f in (first, second, lambda x: third(x)(x))] == [1, 3, -2]


def test_a_function_without_source_runs_and_explains_its_limit():
    assert tf.function(eval("lambda x: x + 1"))(ONE) == 2
    with pytest.raises(TypeError, match="source is not available"):
        tf.function(eval("lambda x: 1 if x > 0 else 0"))(ONE)


def test_conversion_can_be_turned_off():
    for function in (
        tf.function(one_sided, autograph=False),
        tf.function(tf.autograph.experimental.do_not_convert(one_sided)),
    ):
        with pytest.raises(TypeError, match="is symbolic"):
            function(ONE)


def test_malt_is_imported_only_for_statements(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, tinflow as tf\n"
        "def f(x, y=None):\n"
        "    if y is None:\n"
        "        y = x if x > 0 else -x\n"
        "    return y\n"
        "print(int(tf.function(f)(tf.constant(-2))), 'malt' in sys.modules)\n"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True).stdout == "2 False\n"


def test_the_source_of_a_command_line_is_found():
    command = "import tinflow as tf; print(int(tf.function(lambda x: x if x > 0 else -x)(tf.constant(-2))))"
    assert subprocess.run([sys.executable, "-c", command, "extra"], capture_output=True, text=True).stdout == "2\n"


def test_a_file_edited_since_its_import_is_not_taken_for_the_source(tmp_path):
    text = "def edited(x):\n    return x + 1\ndef kept(x):\n    return x if x > 0 else -x\n"
    (path := tmp_path / "module.py").write_text(text)
    module = runpy.run_path(str(path))
    path.write_text(text.replace("+ 1", "+ 5"))
    assert [tf.function(module[name])(-ONE) for name in ("edited", "kept")] == [0, 1]


def test_a_variable_may_be_created_on_first_use_inside_a_loop():
    holder = tf.Module()
    holder.total = None

    @tf.function
    def f(n):
        for i in tf.range(n):
            if holder.total is None:
                holder.total = tf.Variable(10)
            holder.total.assign_add(i)

    f(tf.constant(4))
    assert holder.total.numpy() == 16
