"""The values and pointers of LLVM IR, with Python's operators. Using one writes an instruction."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from tinflow_runtime.core import DType, dtypes

if TYPE_CHECKING:
    from tinflow_runtime.compiler.cpu.code import Code

#: A value, or a Python number that takes the type of the value next to it.
Operand: TypeAlias = "Value | int | float"

#: Marks a load of memory that does not change.
INVARIANT = ", !invariant.load !{}"
_COMPARISONS = {
    "lt": ("olt", "slt", "ult"),
    "le": ("ole", "sle", "ule"),
    "gt": ("ogt", "sgt", "ugt"),
    "ge": ("oge", "sge", "uge"),
    "eq": ("oeq", "eq", "eq"),
    "ne": ("une", "ne", "ne"),
}


def type_name(dtype: DType, lanes: int = 0) -> str:
    """LLVM's name for a scalar (0 lanes) or a vector."""
    element = (
        "i1"
        if dtype.is_bool
        else f"i{8 * dtype.size}"
        if dtype.is_integer
        else "float"
        if dtype.size == 4
        else "double"
    )
    return f"<{lanes} x {element}>" if lanes else element


def _operator(floating: str, signed: str, unsigned: str = "", swap: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        opcode = floating if self.dtype.is_floating else unsigned if unsigned and self.dtype.kind != "i" else signed
        return self.code.value(self.dtype, self.lanes, f"{opcode} {a}, {b.name}")

    return apply


class Value:
    """An SSA value. `known` is the number in every lane, if it is a constant."""

    __slots__ = ("code", "dtype", "known", "lanes", "name")

    def __init__(self, code: Code, dtype: DType, lanes: int, name: str, known: Any = None) -> None:
        self.code, self.dtype, self.lanes, self.name, self.known = code, dtype, lanes, name, known

    @property
    def type(self) -> str:
        """LLVM's name for its type."""
        return type_name(self.dtype, self.lanes)

    @property
    def bits(self) -> Value:
        """The bit pattern of a float, as a signed integer."""
        return self.convert("bitcast", dtypes.int32 if self.dtype.size == 4 else dtypes.int64)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Operand) -> Value:
        """`other`, or a constant of this value's type."""
        return other if isinstance(other, Value) else self.code.constant(other, self.dtype, self.lanes)

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", "sdiv", "udiv"), _operator("fdiv", "sdiv", "udiv", swap=True)
    #: The remainder that has the sign of the dividend.
    __mod__ = _operator("frem", "srem", "urem")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr", "lshr")

    def __neg__(self) -> Value:
        return self.code.value(self.dtype, self.lanes, f"fneg {self}") if self.dtype.is_floating else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def compare(self, relation: str, other: Operand) -> Value:
        """`lt`, `le`, `gt`, `ge`, `eq` or `ne`, of which only the last holds for a NaN."""
        opcode = _COMPARISONS[relation][0 if self.dtype.is_floating else 1 if self.dtype.kind == "i" else 2]
        return self.code.value(
            dtypes.bool,
            self.lanes,
            f"{'fcmp' if self.dtype.is_floating else 'icmp'} {opcode} {self}, {self.like(other).name}",
        )

    def __lt__(self, other: Operand) -> Value:
        return self.compare("lt", other)

    def __gt__(self, other: Operand) -> Value:
        return self.compare("gt", other)

    def select(self, then: Operand, otherwise: Operand) -> Value:
        """`then` where this is true."""
        like = then if isinstance(then, Value) else otherwise
        assert isinstance(like, Value)
        return self.code.value(like.dtype, like.lanes, f"select {self}, {like.like(then)}, {like.like(otherwise)}")

    def at_most(self, limit: Operand) -> Value:
        """The minimum, which is this value if either is a NaN."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Operand) -> Value:
        """The maximum, which is this value if either is a NaN."""
        return (self < limit).select(limit, self)

    def call(self, intrinsic: str, *others: Operand) -> Value:
        """An LLVM intrinsic whose operands and result all have this value's type."""
        operands = [self, *map(self.like, others)]
        return self.code.call(f"llvm.{intrinsic}.{_suffix(self)}", self.dtype, self.lanes, operands)

    def times_plus(self, factor: Operand, addend: Operand) -> Value:
        """`self * factor + addend`, rounded once if the CPU can."""
        return self.call("fmuladd", factor, addend) if self.dtype.is_floating else self * factor + addend

    def convert(self, opcode: str, dtype: DType) -> Value:
        """One of LLVM's conversions."""
        if type_name(dtype) == type_name(self.dtype):
            return Value(self.code, dtype, self.lanes, self.name)
        return self.code.value(dtype, self.lanes, f"{opcode} {self} to {type_name(dtype, self.lanes)}")

    def shuffle(self, picks: Iterable[int], other: Operand | None = None) -> Value:
        """Lanes picked from this vector followed by `other`; -1 leaves a lane undefined."""
        picks = list(picks)
        if picks == list(range(self.lanes)):
            return self
        mask = ", ".join("i32 poison" if pick < 0 else f"i32 {pick}" for pick in picks)
        second = "poison" if other is None else self.like(other).name
        return self.code.value(
            self.dtype, len(picks), f"shufflevector {self}, {self.type} {second}, <{len(picks)} x i32> <{mask}>"
        )

    def resized(self, lanes: int, fill: Operand | None = None) -> Value:
        """The first lanes of this vector, with `fill` in any that are added."""
        extra = -1 if fill is None else self.lanes
        return self.shuffle([lane if lane < self.lanes else extra for lane in range(lanes)], fill)

    def splat(self, lanes: int) -> Value:
        """This scalar in every lane."""
        return self.code.vector([self]).shuffle([0] * lanes)

    def lane(self, index: int) -> Value:
        """One lane, as a scalar."""
        return self.code.value(self.dtype, 0, f"extractelement {self}, i32 {index}")

    def fold(self, how: str) -> Value:
        """All lanes of an integer vector combined, by `or` or `umax`."""
        return self.code.call(f"llvm.vector.reduce.{how}.{_suffix(self)}", self.dtype, 0, [self])


def _suffix(value: Value) -> str:
    element = f"f{8 * value.dtype.size}" if value.dtype.is_floating else type_name(value.dtype)
    return f"v{value.lanes}{element}" if value.lanes else element


class Pointer:
    """The address of an element. Booleans are bytes in memory."""

    __slots__ = ("code", "dtype", "name")

    def __init__(self, code: Code, dtype: DType, name: str) -> None:
        self.code, self.dtype, self.name = code, dtype, name

    @property
    def _stored(self) -> DType:
        return dtypes.uint8 if self.dtype.is_bool else self.dtype

    def __add__(self, offset: Value | int) -> Pointer:
        index = offset.name if isinstance(offset, Value) else str(offset)
        if index == "0":
            return self
        return Pointer(
            self.code,
            self.dtype,
            self.code.assign(f"getelementptr {type_name(self._stored)}, ptr {self.name}, i64 {index}"),
        )

    def to(self, dtype: DType) -> Pointer:
        """The same address as that of another type."""
        return Pointer(self.code, dtype, self.name)

    def _partial(self, lanes: int) -> Value | None:
        """For a vector of odd length that the CPU can move in one masked instruction, the mask of a whole one."""
        whole, target = 1 << max(lanes - 1, 0).bit_length(), self.code.target
        if lanes in (0, whole) or not (target.name == "avx512" or (target.has_masks and self.dtype.size >= 4)):
            return None
        return self.code.listed([lane < lanes for lane in range(whole)], dtypes.bool)

    def load(self, lanes: int = 0, fixed: bool = False, fresh: bool = False, mask: Value | None = None) -> Value:
        """Reads adjacent elements, or zeros where `mask` is false.

        `fixed` ones never change, and `fresh` ones may have changed since they were last read.
        """
        code, dtype = self.code, self._stored
        if mask := mask or self._partial(lanes):
            blank = code.constant(0, dtype, mask.lanes)
            function = f"{blank.type} @llvm.masked.load.{_suffix(blank)}.p0"
            code.declare(f"{function}(ptr, {mask.type}, {blank.type})")
            text = f"call {function}(ptr align 1 {self.name}, {mask}, {blank})"
            loaded = code.value(dtype, blank.lanes, text, shared=not fresh).resized(lanes)
        else:
            text = f"load {type_name(dtype, lanes)}, ptr {self.name}, align {dtype.size}"
            loaded = code.value(dtype, lanes, text + INVARIANT * fixed, shared=not fresh)
        return loaded.compare("ne", 0) if self.dtype.is_bool else loaded

    def store(self, value: Value, mask: Value | None = None) -> None:
        """Writes adjacent elements, except where `mask` is false."""
        value = value.convert("zext", self._stored)
        if mask := mask or self._partial(value.lanes):
            whole = value.resized(mask.lanes)
            function = f"void @llvm.masked.store.{_suffix(whole)}.p0"
            self.code.declare(f"{function}({whole.type}, ptr, {mask.type})")
            self.code.emit(f"call {function}({whole}, ptr align 1 {self.name}, {mask})")
        else:
            self.code.emit(f"store {value}, ptr {self.name}, align {value.dtype.size}")

    def prefetch(self) -> None:
        """Asks for this address to be brought to the second-level cache. It need not be valid."""
        self.code.declare("void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.code.emit(f"call void @llvm.prefetch.p0(ptr {self.name}, i32 0, i32 2, i32 1)")
