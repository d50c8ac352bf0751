"""SIMD vectors whose operations emit LLVM instructions.

A vector may have any number of lanes: LLVM splits it over the target's registers.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

BIT, U8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

_builders: list[ir.IRBuilder] = []  # one stack suffices, as Numba compiles under a global lock


def get_builder() -> ir.IRBuilder:
    return _builders[-1]


@contextmanager
def use_builder(builder: ir.IRBuilder) -> Iterator[None]:
    """Emit instructions through `builder` inside the `with` block."""
    _builders.append(builder)
    try:
        yield
    finally:
        _builders.pop()


def _is_float(element_type: ir.Type) -> bool:
    return element_type in (F32, F64)


def get_bit_width(element_type: ir.Type) -> int:
    return 32 if element_type == F32 else 64 if element_type == F64 else element_type.width


def make_vector_type(element_type: ir.Type, lane_count: int) -> ir.Type:
    """Return an LLVM vector type, or the scalar type if `lane_count` is 1."""
    return element_type if lane_count == 1 else ir.VectorType(element_type, lane_count)


def get_type_suffix(vector: Vec) -> str:
    """Return the suffix that selects an overloaded LLVM intrinsic, such as "v8f32"."""
    scalar_suffix = f"{'f' if vector.is_float else 'i'}{vector.bit_width}"
    return scalar_suffix if vector.lane_count == 1 else f"v{vector.lane_count}{scalar_suffix}"


def _make_operator(integer_opcode: str, float_opcode: str = "") -> Callable[[Vec, Any], Vec]:
    def emit_operation(self: Vec, other: Any) -> Vec:
        a, b = self.align_operands(other)
        if not a.is_float:
            return Vec(getattr(get_builder(), integer_opcode)(a.value, b.value))
        # Only vectors may use fused multiply-add. Scalars compute the exact distances, which must
        # be bit-identical to NumPy's.
        flags = ("contract",) if a.lane_count > 1 else ()
        return Vec(getattr(get_builder(), float_opcode)(a.value, b.value, flags=flags))

    return emit_operation


def _make_comparison(symbol: str) -> Callable[[Vec, Any], Vec]:
    def emit_comparison(self: Vec, other: Any) -> Vec:
        a, b = self.align_operands(other)
        compare = get_builder().fcmp_ordered if a.is_float else get_builder().icmp_signed
        return Vec(compare(symbol, a.value, b.value))

    return emit_comparison


class Vec:
    """A SIMD vector, or a scalar if it has one lane.

    A binary operation broadcasts scalars and Python numbers, and casts its right operand to the
    element type of its left. Integer comparisons and right shifts are signed. Every float
    comparison with NaN is false, `is_not_equal` included.
    """

    def __init__(self, value: ir.Value) -> None:
        self.value = value
        self.lane_count: int = getattr(value.type, "count", 1)
        self.element_type: ir.Type = getattr(value.type, "element", value.type)
        self.is_float = _is_float(self.element_type)
        self.bit_width = get_bit_width(self.element_type)

    __add__ = __radd__ = _make_operator("add", "fadd")
    __mul__ = __rmul__ = _make_operator("mul", "fmul")
    __sub__, __truediv__ = _make_operator("sub", "fsub"), _make_operator("sdiv", "fdiv")
    __and__, __or__, __xor__ = _make_operator("and_"), _make_operator("or_"), _make_operator("xor")
    __lshift__, __rshift__ = _make_operator("shl"), _make_operator("ashr")
    __lt__, __le__, __gt__, __ge__ = map(_make_comparison, ("<", "<=", ">", ">="))
    is_equal, is_not_equal = _make_comparison("=="), _make_comparison("!=")

    def __abs__(self) -> Vec:
        return self.apply_intrinsic("fabs")

    def __invert__(self) -> Vec:
        return self ^ -1

    def make_constant(self, number: float) -> Vec:
        """Return `number` with this vector's element type and lane count."""
        return make_constant(number, self.element_type, self.lane_count)

    def align_operands(self, other: Vec | float) -> tuple[Vec, Vec]:
        """Return `self` and `other` with one lane count and this vector's element type."""
        if not isinstance(other, Vec):
            return self, self.make_constant(other)
        count = max(self.lane_count, other.lane_count)
        return self.broadcast_to(count), other.cast_to(self.element_type).broadcast_to(count)

    def apply_intrinsic(self, name: str, *operands: Vec) -> Vec:
        """Apply a lane-wise LLVM intrinsic, such as "sqrt" or "floor"."""
        full_name = f"llvm.{name}.{get_type_suffix(self)}"
        return call_intrinsic(full_name, self.value.type, self, *operands)

    def cast_to(self, element_type: ir.Type) -> Vec:
        """Convert each lane's value. `BIT` and `U8` are unsigned; wider integers are signed."""
        if element_type == self.element_type:
            return self
        is_wider, is_unsigned = get_bit_width(element_type) > self.bit_width, self.bit_width <= 8
        if self.is_float:
            opcode = ("fpext" if is_wider else "fptrunc") if _is_float(element_type) else "fptosi"
        elif _is_float(element_type):
            opcode = "uitofp" if is_unsigned else "sitofp"
        else:
            opcode = ("zext" if is_unsigned else "sext") if is_wider else "trunc"
        result_type = make_vector_type(element_type, self.lane_count)
        return Vec(getattr(get_builder(), opcode)(self.value, result_type))

    def view_as(self, element_type: ir.Type) -> Vec:
        """Reinterpret the bits as lanes of `element_type`."""
        lane_count = self.lane_count * self.bit_width // get_bit_width(element_type)
        return Vec(get_builder().bitcast(self.value, make_vector_type(element_type, lane_count)))

    def view_as_integers(self) -> Vec:
        return self.view_as(ir.IntType(self.bit_width))

    def shuffle_lanes(self, indices: Sequence[int], second: Vec | None = None) -> Vec:
        """Return the lanes at `indices` of this vector concatenated with `second`."""
        if len(indices) == 1:
            return Vec(get_builder().extract_element(self.value, I32(indices[0])))
        mask = ir.Constant(ir.VectorType(I32, len(indices)), list(indices))
        return Vec(get_builder().shuffle_vector(self.value, (second or self).value, mask))

    def broadcast_to(self, lane_count: int) -> Vec:
        if lane_count == self.lane_count:
            return self
        zeros = ir.Constant(ir.VectorType(self.element_type, lane_count), None)
        in_first_lane = Vec(get_builder().insert_element(zeros, self.value, I32(0)))
        return in_first_lane.shuffle_lanes([0] * lane_count)

    def select_lanes(self, if_true: Vec, if_false: Vec | float) -> Vec:
        """Return `np.where(self, if_true, if_false)`, without a branch."""
        lane_count = max(self.lane_count, if_true.lane_count)
        a, b = if_true.broadcast_to(lane_count).align_operands(if_false)
        return Vec(get_builder().select(self.value, a.value, b.value))

    def min(self, other: Vec | float) -> Vec:
        """Return the lane-wise minimum, or `other` where either operand is NaN."""
        return (self < other).select_lanes(self, other)

    def max(self, other: Vec | float) -> Vec:
        """Return the lane-wise maximum, or `other` where either operand is NaN."""
        return (self > other).select_lanes(self, other)

    def reduce_lanes(
        self, combine: Callable[[Vec, Vec], Vec] = __add__, lane_count: int = 1
    ) -> Vec:
        """Combine the lower and upper halves repeatedly, until `lane_count` lanes remain."""
        vector = self
        while vector.lane_count > lane_count:
            half = vector.lane_count // 2
            lower = vector.shuffle_lanes(range(half))
            upper = vector.shuffle_lanes(range(half, 2 * half))
            vector = combine(lower, upper)
        return vector

    def to_bitmask(self) -> Vec:
        """Pack the lanes of a comparison into the low bits of an int64."""
        packed = get_builder().bitcast(self.value, ir.IntType(self.lane_count))
        return Vec(packed if self.lane_count == 64 else get_builder().zext(packed, I64))

    @property
    def float_info(self) -> np.finfo[Any]:
        return np.finfo(f"f{self.bit_width // 8}")


def make_constant(number: float, element_type: ir.Type, lane_count: int = 1) -> Vec:
    value = float(number) if _is_float(element_type) else int(number)
    vector_type = make_vector_type(element_type, lane_count)
    return Vec(ir.Constant(vector_type, value if lane_count == 1 else [value] * lane_count))


def make_lane_indices(lane_count: int, element_type: ir.Type = I32) -> Vec:
    """Return the vector 0, 1, ..., `lane_count` - 1."""
    return Vec(ir.Constant(ir.VectorType(element_type, lane_count), list(range(lane_count))))


def concatenate_vectors(vectors: Sequence[Vec]) -> Vec:
    """Concatenate vectors of one type. `len(vectors)` must be a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    if len(vectors) == 2 and vectors[0].lane_count == 1:
        pair = vectors[0].broadcast_to(2)
        return Vec(get_builder().insert_element(pair.value, vectors[1].value, I32(1)))
    half = len(vectors) // 2
    first, second = concatenate_vectors(vectors[:half]), concatenate_vectors(vectors[half:])
    return first.shuffle_lanes(range(2 * first.lane_count), second)


def emit_call(name: str, return_type: ir.Type, values: list[ir.Value]) -> ir.Value:
    """Declare the LLVM function `name` if necessary, and call it."""
    signature = ir.FunctionType(return_type, [value.type for value in values])
    function = cgutils.get_or_insert_function(get_builder().module, signature, name)
    return get_builder().call(function, values)


def call_intrinsic(name: str, return_type: ir.Type, *arguments: Any) -> Vec:
    """Call an LLVM intrinsic. Each argument is a `Vec` or an LLVM value."""
    values = [argument.value if isinstance(argument, Vec) else argument for argument in arguments]
    return Vec(emit_call(name, return_type, values))
