from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler.graphs import Graph
from tests.compiler.support import check, each_target


@each_target
@settings(max_examples=100)
@given(seed=st.integers(0, 2**32), length=st.integers(1, 12))
def test_compiled_graphs_equal_the_numpy_kernels(target, seed, length):
    graph = Graph(seed, length)
    assert check(graph, *graph.inputs, target=target).is_native
