"""Calls of the ops that model files hold and that no function of the API makes."""

import numpy as np

from .drawing import COMMON, COMPLEX, INTEGERS, WIDE, Call
from .harness import case


def raw(names):
    return case(names, "raw_ops.")


def ints(*values):
    return np.array(values, "int32")


def alike(d, dtypes=WIDE):
    x = d.array(dtypes)
    return x, d.array(x.dtype.name, x.shape)


@raw("TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad")
def _chain_rule(d):
    y, dy = alike(d, WIDE + COMPLEX)
    return Call(y=y, dy=dy)


@raw("BroadcastGradientArgs BroadcastArgs")
def _broadcast_args(d):
    x, y = (ints(*operand.shape) for operand in d.operands(["bool"]))
    return Call(s0=x, s1=y)


@raw("Select")
def _select(d):
    x, y = alike(d, COMMON)
    return Call(condition=d.array("bool", d.pick(x.shape, x.shape[:1], ())), x=x, y=y)


@raw("MirrorPadGrad")
def _mirror_pad_grad(d):
    paddings = [[d.int(0, 2), d.int(0, 2)] for _ in range(2)]
    g = d.array(WIDE, tuple(3 + sum(pair) for pair in paddings))
    return Call(input=g, paddings=paddings, mode=d.pick("REFLECT", "SYMMETRIC"))


@raw("StridedSliceGrad")
def _strided_slice_grad(d):
    begin, end, strides = [d.int(-4, 4), 1], [d.int(-4, 5), 2], [d.pick(1, 2, -1, -3), 1]
    dy = d.array(WIDE, (len(range(5)[begin[0] : end[0] : strides[0]]),))
    return Call(shape=[5, 3], begin=begin, end=end, strides=strides, dy=dy, shrink_axis_mask=2)


@raw("TensorStridedSliceUpdate")
def _slice_update(d):
    value = d.array("int32", d.pick((2, 3), (3,), (), (4,)))
    return Call(input=d.array("int32", (4, 3)), begin=[3], end=[0], strides=[-2], value=value)


@raw("UniqueV2 UniqueWithCountsV2")
def _unique(d):
    return Call(x=d.indices((6, 2), 2), axis=d.pick([0], [1], [-1]))


@raw("Einsum")
def _einsum(d):
    equation, shape = d.pick(("i->ii", (3,)), ("ij->jij", (2, 3)), ("iji->j", (2, 3, 2)), ("...i->...", (2, 3)))
    return Call(inputs=[d.array(WIDE, shape)], equation=equation)


raw("Add Div Mod")(lambda d: Call(x=d.array(COMMON, (3,)), y=d.pick(2, -3)))
raw("Inv DeepCopy")(lambda d: Call(x=d.array(WIDE)))
raw("PopulationCount")(lambda d: Call(x=d.array(INTEGERS, special=True)))
raw("ApproximateEqual")(lambda d: Call(x=d.array("float32", (9,)), y=d.array("float32", (9,)), tolerance=1.0))
raw("ClipByValue")(lambda d: Call(t=d.array(COMMON), clip_value_min=-1, clip_value_max=2))
raw("ListDiff")(lambda d: Call(x=d.indices(d.pick((6,), (300,)), 9, "int32"), y=d.indices((3,), 9, "int32")))
raw("NthElement")(lambda d: Call(input=d.array(COMMON, (2, 5)), n=d.int(0, 5), reverse=d.flag()))
raw("Bucketize")(lambda d: Call(input=d.array(COMMON), boundaries=[-1.0, 0.0, 2.0]))
raw("Bincount")(lambda d: Call(arr=d.indices((7,), 5, "int32"), size=4, weights=d.array(COMMON, d.pick((0,), (7,)))))
raw("Reverse")(lambda d: Call(tensor=d.array(COMMON, (2, 3)), dims=[d.flag(), d.flag()]))
raw("Concat")(lambda d: Call(concat_dim=d.int(0, 1), values=[d.array("int32", (2, 3)) for _ in range(2)]))
raw("ConcatOffset")(lambda d: Call(concat_dim=d.pick(1, -1), shape=[ints(2, d.int(0, 4)) for _ in range(3)]))
raw("Gather")(lambda d: Call(params=d.array(COMMON, (3, 2)), indices=d.indices(d.shape(), 3)))
raw("LinSpace")(lambda d: Call(start=d.array("float32", ()), stop=2.0, num=d.int(0, 4)))
raw("Empty")(lambda d: Call(shape=list(d.shape()), dtype=d.dtype(COMMON), init=True))
raw("SpaceToBatch")(lambda d: Call(input=d.array(WIDE, (1, 3, 4, 2)), paddings=[[0, 1], [2, 0]], block_size=2))
raw("BatchToSpace")(lambda d: Call(input=d.array(WIDE, (4, 2, 3, 2)), crops=[[0, 1], [2, 0]], block_size=2))
raw("MatrixDiag")(lambda d: Call(diagonal=d.array(COMMON, d.shape(1))))
raw("MatrixDiagPart")(lambda d: Call(input=d.array(COMMON, d.shape(2))))
raw("MatrixDiagPartV2")(lambda d: Call(input=d.array(COMMON, (3, 4)), k=[-1, 2], padding_value=9))
raw("BatchMatMul")(lambda d: Call(x=d.array("float32", (2, 3, 3)), y=d.array("float32", (2, 3, 1)), adj_x=d.flag()))
raw("StringFormat")(
    lambda d: Call(inputs=[d.array([*COMMON, "bool", "string"], d.shape(empty=False), True)], summarize=d.int(1, 2))
)
