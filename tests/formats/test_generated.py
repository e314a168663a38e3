"""If one of these fails, run `nox -s generate`."""

import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2

from ci import generate
from tinflow_runtime import protos


def test_the_list_of_ops_is_current():
    # In a process of its own, since other tests define ops.
    command = [sys.executable, "-c", "from ci import generate; print(generate.ops_page(), end='')"]
    page = subprocess.run(command, cwd=generate.ROOT, capture_output=True, text=True, check=True).stdout
    assert (generate.ROOT / "docs/ops.md").read_text() == page


def test_the_compiled_messages_are_current():
    pytest.importorskip("grpc_tools")
    compiled = descriptor_pb2.FileDescriptorSet.FromString(generate.descriptors()).file[-1]
    assert descriptor_pb2.FileDescriptorProto.FromString(protos.GraphDef.DESCRIPTOR.file.serialized_pb) == compiled
