"""Loads and stores in staged code: arrays, stack arrays and mutable variables."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from vicino.kernels.codegen.vector import (
    I32,
    I64,
    U8,
    Vec,
    call_intrinsic,
    emit_call,
    get_bit_width,
    get_builder,
    get_type_suffix,
    make_constant,
    make_vector_type,
)

CACHE_LINE_BYTES = 64


class ArrayRef:
    """A C-contiguous array, without bounds checks.

    `array[index]` loads a scalar. `array[index] = vector` casts the vector to the array's element
    type, and stores all its lanes in consecutive elements from `index` on.
    """

    def __init__(self, data: ir.Value, element_type: ir.Type, shape: list[Vec]) -> None:
        self.data, self.element_type, self.shape = data, element_type, shape

    @property
    def elements_per_cache_line(self) -> int:
        return 8 * CACHE_LINE_BYTES // get_bit_width(self.element_type)

    def specialize_width(self, width: int) -> ArrayRef:
        """Return this array with its last dimension as a constant, for cheaper addressing."""
        return ArrayRef(self.data, self.element_type, [*self.shape[:-1], make_constant(width, I64)])

    def _get_address(self, index: Any, lane_count: int = 1) -> ir.Value:
        offset = make_constant(0, I64)
        axis_indices = index if isinstance(index, tuple) else (index,)
        for size, axis_index in zip(self.shape, axis_indices, strict=True):
            offset = offset * size + axis_index
        address = get_builder().gep(self.data, [offset.value], inbounds=True)
        pointer_type = make_vector_type(self.element_type, lane_count).as_pointer()
        return get_builder().bitcast(address, pointer_type)

    def __getitem__(self, index: Any) -> Vec:
        return self.load_vector(index, 1)

    def __setitem__(self, index: Any, vector: Vec) -> None:
        value = vector.cast_to(self.element_type).value
        get_builder().store(value, self._get_address(index, vector.lane_count), align=1)

    def load_vector(self, index: Any, lane_count: int, mask: Vec | None = None) -> Vec:
        """Load consecutive elements. Lanes where `mask` is false are not read, and are zero."""
        address = self._get_address(index, lane_count)
        if mask is None:
            return Vec(get_builder().load(address, align=1))
        zero = make_constant(0, self.element_type, lane_count)
        name = f"llvm.masked.load.{get_type_suffix(zero)}.p0"
        return call_intrinsic(name, zero.value.type, address, I32(1), mask, zero)

    def prefetch_element(self, index: Any) -> None:
        """Prefetch the cache line at `index` for reading, into all cache levels."""
        address = get_builder().bitcast(self._get_address(index), U8.as_pointer())
        emit_call("llvm.prefetch.p0", ir.VoidType(), [address, I32(0), I32(3), I32(1)])


class Variable:
    """A mutable `Vec`, for a value that changes inside a run-time loop or branch."""

    def __init__(self, initial: Vec) -> None:
        self._pointer = cgutils.alloca_once(get_builder(), initial.value.type)
        self.current = initial

    @property
    def current(self) -> Vec:
        return Vec(get_builder().load(self._pointer))

    @current.setter
    def current(self, vector: Vec) -> None:
        get_builder().store(vector.value, self._pointer)


def allocate_stack_array(element_type: ir.Type, size: int) -> ArrayRef:
    pointer = cgutils.alloca_once(get_builder(), element_type, size)
    pointer.align = CACHE_LINE_BYTES  # this also makes LLVM align the vectors that it spills
    return ArrayRef(pointer, element_type, [make_constant(size, I64)])
