import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinflow as tf
from tinflow import runtime

from .conftest import PATIENCE, run_script

EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel.py"
# This launcher and these transports open no port.
MPIEXEC = [str(Path(sys.executable).with_name("mpiexec.gforker")), "-n", "2"]
SHARED_MEMORY = {**os.environ, "UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
needs_mpi = pytest.mark.skipif(not os.path.exists(MPIEXEC[0]), reason="the mpich wheel is not installed")


def trained(folder, *options, launcher=()):
    command = [*launcher, sys.executable, EXAMPLE, "--steps=30", f"--save={folder / 'weights.npz'}", *options]
    subprocess.run(command, check=True, timeout=PATIENCE, env=SHARED_MEMORY, capture_output=True)
    return dict(np.load(folder / "weights.npz"))


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("one"))


@pytest.mark.parametrize("way", ["threads", pytest.param("mpi", marks=needs_mpi)])
def test_two_replicas_reach_the_weights_of_one_device(on_one_device, tmp_path, way):
    weights = trained(tmp_path, "--replicas=2") if way == "threads" else trained(tmp_path, launcher=MPIEXEC)
    assert np.abs(on_one_device["arr_1"]).max() > 0.01, "the biases, which start at zero, have been trained"
    for name, expected in on_one_device.items():
        np.testing.assert_allclose(weights[name], expected, atol=1e-5)


class OpNames(list):
    def record(self, op, args, attrs, outputs):
        self.append(op.name)


def test_tensors_are_reduced_in_a_few_buffers():
    from tinflow_gradients.registry import recorded_by

    replicas, ops = runtime.replicas(2), OpNames()
    with replicas.scope():
        scale = replicas.pack([1.0, 3.0])
        tensors = [*(tf.ones([size, 2]) * scale for size in range(10)), None, tf.cast(scale, tf.float64)]
        tensors.append(tf.IndexedSlices(tf.ones([1]) * scale, tf.constant([1]), tf.constant([2])))
        for limit, collectives in ((1 << 20, 2), (200, 3)):
            ops.clear()
            with recorded_by(ops):
                *dense, nothing, double, sparse = replicas.mean(tensors, limit)
            assert ops.count("CollectiveReduce") == collectives
    assert nothing is None
    assert [x.numpy().tolist() for x in (*replicas.unpack(double), *replicas.unpack(sparse))] == [2, 2, [0, 2], [0, 2]]
    for size, tensor in enumerate(dense):
        np.testing.assert_array_equal(replicas.unpack(tensor)[1], np.full((size, 2), 2.0))


def test_broadcast_and_shard():
    replicas = runtime.replicas(3)
    with replicas.scope():
        variable = tf.Variable(replicas.shard(np.array([1.0, np.nan, 3.0])))
        replicas.broadcast([variable])
        with pytest.raises(tf.errors.InvalidArgumentError, match="evenly"):
            replicas.shard(np.ones(4))
    assert [x.numpy().tolist() for x in replicas.unpack(variable)] == [[1]] * 3


def under_mpi(source):
    head = "import os, sys\nreplicas = runtime.replicas()\n(rank,) = replicas.local_ids\n"
    return run_script(head + source, *MPIEXEC, env=SHARED_MEMORY)


@needs_mpi
def test_every_collective_works_over_mpi():
    result = under_mpi("""
raw = tf.raw_ops
keys = dict(group_size=2, group_key=replicas.group_key, instance_key=1)
for dtype in (tf.float16, tf.bfloat16, tf.float64, tf.int32):
    x = tf.cast([rank + 2], dtype)
    results = [
        *(raw.CollectiveReduce(input=x, merge_op=op, final_op="Id", subdiv_offsets=[], **keys)
          for op in ("Add", "Mul", "Min", "Max")),
        raw.CollectiveGatherV2(input=tf.cast(x, tf.float32), ordering_token=[], **keys),
        raw.CollectiveBcastSend(input=x, shape=[1], **keys) if rank
        else raw.CollectiveBcastRecv(T=dtype, shape=[1], **keys),
    ]
    assert [int(item) for y in results for item in y.numpy()] == [5, 6, 2, 3, 2, 3, 3]
try:
    replicas.sum([tf.ones([rank + 1])])
except tf.errors.InvalidArgumentError:
    print("refused", float(replicas.mean([float(rank)])[0]))
""")
    assert (result.returncode, result.stdout.split().count("0.5")) == (0, 2), result.stderr


@needs_mpi
def test_large_collectives_are_sent_in_chunks():
    result = under_mpi("""
import numpy as np
from tinflow_runtime.execution import mpi

class LimitedCommunicator:
    def __init__(self, communicator):
        self.communicator = communicator

    def __getattr__(self, name):
        def call(buffer, *args, **options):
            assert buffer.nbytes <= 24, (name, buffer.nbytes)
            return getattr(self.communicator, name)(buffer, *args, **options)
        return call

mpi._MAX_MESSAGE_BYTES, mpi.world()._world = 24, LimitedCommunicator(mpi.world()._world)
raw, keys = tf.raw_ops, dict(group_size=2, group_key=replicas.group_key, instance_key=1)
for dtype, shape in [("float16", (7, 3)), ("int64", (7, 3)), ("float32", (6,)), ("float32", (0, 2))]:
    values = np.arange(2 * np.prod(shape)).reshape(2, *shape).astype(dtype)
    np.testing.assert_array_equal(replicas.sum([values[rank]])[0], values.sum(0))
    np.testing.assert_array_equal(raw.CollectiveGather(input=values[rank], shape=shape, **keys), np.concatenate(values))
    received = (raw.CollectiveBcastSend(input=values[1], shape=shape, **keys) if rank
                else raw.CollectiveBcastRecv(T=dtype, shape=shape, **keys))
    np.testing.assert_array_equal(received, values[1])
print("finished")
""")
    assert (result.returncode, result.stdout.count("finished")) == (0, 2), result.stderr


@needs_mpi
@pytest.mark.parametrize(
    ("variables", "message"),
    [({"OMPI_COMM_WORLD_SIZE": "2", "PMI_SIZE": "1"}, "OMPI_COMM_WORLD_SIZE=2"), ({"PMI_SIZE": "4"}, "PMI_SIZE=4"),
     ({"PMIX_RANK": "1"}, "PMIX_RANK=1"), ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"}, "SLURM_STEP_NUM_TASKS=2"),
     ({"PMI_ID": "0", "MPI_LOCALNRANKS": "2"}, "MPI_LOCALNRANKS=2")],
)  # fmt: skip
def test_a_launcher_of_another_mpi_implementation_is_refused(variables, message):
    # The library starts as a job of one process, as it does when it cannot read the launcher's variables.
    source = f"import os\nfrom mpi4py import MPI\nos.environ.update({variables})\nruntime.replicas()"
    result = run_script(source, env=SHARED_MEMORY)
    assert result.returncode != 0
    assert f"The launcher set {message}, but MPI_COMM_WORLD has size 1" in result.stderr


@needs_mpi
@pytest.mark.parametrize(
    ("failure", "message"),
    [("raise KeyError('the cause')", "the cause"), ("sys.exit(0)", "replica 1 has exited"),
     ("os.kill(os.getpid(), 9)", "")],
)  # fmt: skip
def test_a_replica_that_fails_or_dies_ends_the_job(failure, message):
    result = under_mpi(f"replicas.sum([1.0])\nif rank: {failure}\nreplicas.sum([1.0])\nprint('finished')")
    assert result.returncode != 0
    assert message in result.stderr
    assert "finished" not in result.stdout
