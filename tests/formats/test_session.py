from collections import namedtuple

import numpy as np
import pytest

import tinflow as tf
from tests.formats.graphs import GraphText, recurrent_graph

Session, placeholder = tf.compat.v1.Session, tf.compat.v1.placeholder


@pytest.fixture
def session():
    with Session(graph=tf.Graph()) as session:
        x = placeholder(tf.float32, [1, 2], "x")
        hidden = tf.multiply(x, 2.0, name="hidden")
        tf.reshape(hidden, [tf.shape(hidden)[0], 2, 1], name="y")
        yield session


def test_results_mirror_the_fetches(session):
    pair = namedtuple("pair", "a b")
    x = session.graph.get_tensor_by_name("x:0")
    result = session.run({"k": pair(["hidden:0"], "y"), "sum": tf.reduce_sum(x)}, {x: [[1, 2]]})
    assert (result["k"].a[0].tolist(), result["k"].b, type(result["sum"])) == ([[2, 4]], None, np.float32)


def test_any_tensor_can_be_fed_with_any_batch_size(session):
    assert session.run("y:0", {"hidden:0": np.ones((3, 2))}).shape == (3, 2, 1)


def test_results_share_memory_with_nothing(session):
    fed, constant = np.ones((1, 2), np.float32), tf.constant([1, 2])
    first, second, held = session.run(["x:0", "x:0", constant], {"x:0": fed})
    first += 1
    held += 1
    assert (fed.tolist(), second.tolist(), session.run(constant).tolist()) == ([[1, 1]], [[1, 1]], [1, 2])


@pytest.mark.parametrize(
    ("fetch", "feeds", "error", "cause"),
    [
        ("y:0", {}, tf.errors.InvalidArgumentError, "must feed"),
        ("y:0", {"x:0": [1.0]}, ValueError, r"shape \(1,\) for Tensor x:0"),
        ("y:0", {"absent:0": 1}, ValueError, "absent"),
        ("y:3", {}, ValueError, "y:3"),
        ("y:0", {"x": 1}, TypeError, "x:0"),
        ([None], {}, TypeError, "None"),
    ],
)
def test_mistakes(session, fetch, feeds, error, cause):
    with pytest.raises(error, match=cause):
        session.run(fetch, feeds)


def test_a_closed_session_refuses_to_run(session):
    session.run("y:0", {"x:0": [[1, 2]]})
    session.close()
    with pytest.raises(RuntimeError, match="closed"):
        session.run("y:0", {"x:0": [[1, 2]]})


def counter():
    g = GraphText()
    g.add("v", "VariableV2", dtype=tf.float32, shape=tf.TensorShape([2]))
    g.add("set", "Assign", "v", g.placeholder("x"))
    g.add("step", "AssignAdd", "v", g.const("one", [1.0, 1.0]))
    g.add("after", "Neg", "v", "^step")
    g.add("ready", "IsVariableInitialized", "v")
    g.add("descend", "ApplyGradientDescent", "v", g.const("rate", 0.5), "one")
    return g


def test_each_session_has_its_own_variables():
    first = counter().session()
    second, fed = Session(graph=first.graph), np.zeros(2, np.float32)
    first.run("set", {"x:0": fed})
    fed += 100
    assert [first.run(name)[0] for name in ("step:0", "after:0", "descend:0", "v:0")] == [1, -2, 1.5, 1.5]
    assert (first.run("ready:0"), second.run("ready:0")) == (True, False)
    with pytest.raises(tf.errors.FailedPreconditionError, match="'v"):
        second.run("v:0")


def test_only_the_live_branch_writes_to_a_variable():
    g = counter()
    g.add("ref", "RefSwitch", "v", g.placeholder("p", tf.bool))

    def then(_, on):
        return g.add("bump", "AssignAdd", "ref:1", g.const("ten", [10.0, 10.0], on))

    g.cond("c", "p", "one", then, lambda value, _: value)
    session = g.session()
    session.run("set", {"x:0": [0, 0]})
    assert [session.run("c:0", {"p:0": p})[0] for p in (False, True, False, True)] == [1, 10, 1, 20]


@pytest.mark.parametrize("x", [[1, -2, 3], [5], [-1] * 7])
def test_a_conditional_in_a_loop_over_tensor_arrays(x):
    expected = np.cumsum([2 * item if item < 0 else item for item in x])
    np.testing.assert_array_equal(recurrent_graph().session().run("sums:0", {"x:0": x}), expected)


def test_a_loop_runs_without_the_variables_that_training_added():
    g = GraphText()

    def body(i, _, __):
        return g.add("more", "Add", i, g.const("one", 1, f"^{i}")), g.add("push", "StackPushV2", i, T=tf.int32)

    g.loop("l", [g.const("zero", 0), "zero"], [g.const("n", 3)], lambda i, _, n: g.add("less", "Less", i, n), body)
    assert g.session().run("l/exit0:0") == 3
    with pytest.raises(tf.errors.NotFoundError, match="StackPushV2"):
        g.session().run("l/exit1:0")


def test_conditionals_on_one_predicate_chain_and_nest():
    g = GraphText()
    p, q = g.placeholder("p", tf.bool), g.placeholder("q", tf.bool)
    first = g.cond("first", p, g.placeholder("x"), lambda v, _: g.add("neg", "Neg", v), lambda v, _: v)

    def inner(value, _):
        inner_q = g.add("q_in", "Switch", q, p) + ":1"
        return g.cond(
            "inner", inner_q, value, lambda v, _: g.add("square", "Square", v), lambda _, on: g.const("c", 7.0, on)
        )

    g.cond("second", p, first, inner, lambda v, _: g.add("odd", "Unheard", v))
    session = g.session()
    assert [session.run(["second:0", "second:1"], {"x:0": 3, "p:0": True, "q:0": q}) for q in (True, False)] == [
        [9, 1],
        [7, 1],
    ]
    with pytest.raises(tf.errors.NotFoundError, match="Unheard"):
        session.run("second:0", {"x:0": 3, "p:0": False, "q:0": True})


def test_merges_share_one_run_of_their_branch():
    g = GraphText()

    def then(_, on):
        return g.add("noise", "RandomUniform", g.const("shape", [4], on), dtype=tf.float32)

    g.cond("a", g.placeholder("p", tf.bool), g.const("x", [0.0] * 4), then, lambda v, _: v)
    g.add("b", "Merge", g.add("negated", "Neg", "noise"), "a/switch:0")
    a, b, index = g.session().run(["a:0", "b:0", "b:1"], {"p:0": True})
    assert (a.any(), (a == -b).all(), index) == (True, True, 0)


def test_a_merge_waits_only_for_the_effects_of_the_live_side():
    g = GraphText()
    p = g.placeholder("p", tf.bool)
    no, yes = (g.add(f"side{side}", "Identity", f"s:{side}") for side in (0, 1))
    g.add("s", "Switch", p, p)
    g.add("fails", "Assert", no, no)
    g.add("passes", "NoOp", f"^{yes}")
    g.add("y", "Identity", g.const("x", 2.0), "^" + g.add("done", "Merge", yes, no, "^fails", "^passes"))
    session = g.session()
    assert session.run("y:0", {"p:0": True}) == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        session.run("y:0", {"p:0": False})


def test_the_dead_side_of_a_switch_has_no_value():
    g = GraphText()
    g.add("y", "Neg", g.add("s", "Switch", g.const("x", 2.0), g.placeholder("p", tf.bool)) + ":1")
    session = g.session()
    assert session.run(["y:0", "s:1"], {"p:0": True}) == [-2, 2]
    for dead in ("y:0", "s:1"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="dead side"):
            session.run(dead, {"p:0": False})
