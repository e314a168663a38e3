"""The work that is timed. Every engine gets the same seeded arrays, and has a method named after each workload."""

import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import keras_models

LEARNING_RATE = 0.01
#: The published models that are timed, and whether they take a batch of any size.
PUBLISHED = {
    "openpose_mobilenet_v2": True,
    "basic_pitch": True,
    "unisim_retsim": True,
    "mtcnn": False,
    "fsrcnn_x3": True,
    "kws_ds_cnn_l": False,
    "kws_cnn_s": False,
    "kws_dnn_s": False,
    "kws_basic_lstm_s": False,
    "kws_gru_s": False,
    "kws_lstm_m": False,
}


class Case(NamedTuple):
    """One row of the table. `flops` or `bytes` is the least that the work needs, where that is the limit."""

    workload: str
    sizes: tuple
    eager: bool = False
    flops: float = 0
    bytes: float = 0

    @property
    def name(self):
        return f"{self.workload} {'x'.join(map(str, self.sizes))}"

    def data(self):
        return DATA[self.workload.removeprefix("eager_")](_Source(), *self.sizes)


class Model(NamedTuple):
    """A model file, with its inputs and the names of its outputs."""

    title: str
    path: Path
    batch: int
    feeds: dict
    outputs: list

    workload = "model"
    eager, flops, bytes = False, 0, 0

    @property
    def name(self):
        return f"{self.title}, batch {self.batch}"

    def data(self):
        return (self,)


class _Source:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def normal(self, *shape):
        return self.generator.standard_normal(shape, np.float32)

    def weights(self, *shape):
        return self.normal(*shape) / np.float32(math.sqrt(math.prod(shape[:-1])))

    def layers(self, *shapes):
        return [array for shape in shapes for array in (self.weights(*shape), self.normal(shape[-1]) / 10)]

    def labels(self, count, classes):
        return self.generator.integers(classes, size=count)


def _mlp(source, batch, *widths):
    return source.normal(batch, widths[0]), source.labels(batch, widths[-1]), source.layers(*zip(widths, widths[1:]))  # noqa: B905, RUF007


def _cnn(source, batch, side, channels, width):
    shapes = (3, 3, channels, width), (3, 3, width, 2 * width), ((side // 4) ** 2 * 2 * width, 10)
    return source.normal(batch, side, side, channels), source.labels(batch, 10), source.layers(*shapes)


def _transformer(source, batch, length, width, heads):
    norms = [array for _ in range(2) for array in (1 + source.normal(width) / 10, source.normal(width) / 10)]
    layers = source.layers((width, 3 * width), (width, width), (width, 4 * width), (4 * width, width))
    return source.normal(batch, length, width), source.normal(batch, length, width), norms + layers, heads


def _recurrent(source, steps, batch, width):
    return source.normal(steps, batch, width), source.weights(width, width)


DATA = {
    "add": lambda source, *shape: (source.normal(*shape), source.normal(*shape)),
    "chain": lambda source, *shape: (source.normal(*shape), source.normal(*shape)),
    "mlp_step": _mlp,
    "loop": _recurrent,
    "loop_gradient": _recurrent,
    "layer_norm": lambda source, rows, width: (source.normal(rows, width), source.normal(width), source.normal(width)),
    "gelu": lambda source, *shape: (source.normal(*shape),),
    "softmax": lambda source, *shape: (source.normal(*shape),),
    "hessian_vector": lambda source, *sizes: (*_mlp(source, *sizes), _mlp(source, *sizes)[2]),
    "cnn_step": _cnn,
    "transformer_step": _transformer,
    "matmul": lambda source, m, k, n: (source.normal(m, k), source.weights(k, n)),
}


def _mlp_flops(batch, *widths):
    products = [a * b for a, b in zip(widths, widths[1:])]  # noqa: B905, RUF007
    return 2 * batch * (3 * sum(products) - products[0])


def _cnn_flops(batch, side, channels, width):
    return 2 * batch * 9 * width * (2 * side**2 * channels + 3 * (side // 2) ** 2 * 2 * width)


def _transformer_flops(batch, length, width, _):
    return 6 * batch * length * width * (12 * width + 2 * length)


def kernels():
    """Everything but the models."""
    rows = [(256, 768), (2051, 1000)]
    return [
        Case("eager_add", (8, 8), eager=True),
        *(Case("eager_chain", s, eager=True) for s in [(8, 8), (33, 17)]),
        *(Case("eager_mlp_step", s, eager=True) for s in [(16, 20, 32, 10), (67, 200, 129, 10)]),
        *(Case("eager_chain", s, eager=True, bytes=4 * 21 * math.prod(s)) for s in [(1024, 1024), (999, 1001)]),
        *(Case("mlp_step", s) for s in [(16, 20, 32, 10), (7, 13, 29, 5)]),
        *(Case(name, s) for name in ("loop", "loop_gradient") for s in [(200, 4, 32), (501, 3, 19)]),
        *(Case(name, s, bytes=8 * math.prod(s)) for name in ("layer_norm", "gelu", "softmax") for s in rows),
        *(Case("hessian_vector", s) for s in [(32, 64, 64, 10), (101, 300, 257, 10)]),
        *(Case("mlp_step", s, flops=_mlp_flops(*s)) for s in [(256, 784, 512, 256, 10), (199, 601, 1000, 333, 17)]),
        *(Case("cnn_step", s, flops=_cnn_flops(*s)) for s in [(64, 28, 1, 32), (37, 36, 3, 24)]),
        *(Case("transformer_step", s, flops=_transformer_flops(*s)) for s in [(8, 128, 256, 4), (5, 77, 192, 3)]),
        *(Case("matmul", s, flops=2 * math.prod(s)) for s in [(2048, 2048, 2048), (900, 1100, 1000)]),
    ]


def models(published, exports):
    """The models that are at hand in the two folders, at batch 1 and, where they batch, 32."""
    found = []
    for name, batches in PUBLISHED.items() if published else ():
        case = json.loads((published / name / "case.json").read_text())
        stored = np.load(published / name / "io.npz")
        feeds = {key: stored[value] for key, value in case["inputs"].items()}
        feeds = {key: value.astype(object) if value.dtype.kind == "S" else value for key, value in feeds.items()}
        for batch in (1, 32) if batches else (1,):
            sized = {key: value[:1].repeat(batch, 0) for key, value in feeds.items()} if batches else feeds
            found.append(Model(name, published / name / case["model"], batch, sized, list(case["outputs"])))
    for name in keras_models.SHAPES:
        for batch in (1, 32):
            found.append(Model(name, exports / name, batch, {"": keras_models.example(name, batch)}, ["output_0"]))
    return found
