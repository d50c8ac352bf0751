"""All CPU-specific code: vector width, tile sizes, and x86 intrinsics with portable fallbacks.

The features are those of Numba's target, so NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can select an
older instruction set.
"""

from collections.abc import Iterator

from numba import types
from numba.core import config
from numba.core.codegen import get_host_cpu_features

from vicino.kernels.codegen.control_flow import emit_while
from vicino.kernels.codegen.memory import Variable
from vicino.kernels.codegen.staging import staged
from vicino.kernels.codegen.vector import BIT, I16, I32, I64, U8, Vec, call_intrinsic

_configured_features = config.CPU_FEATURES  # type: ignore[attr-defined]
_target_features = get_host_cpu_features() if _configured_features is None else _configured_features
_enabled_features = {name[1:] for name in _target_features.split(",") if name.startswith("+")}

AVX2 = "avx2" in _enabled_features
AVX512 = "avx512bw" in _enabled_features
VNNI = ("avx512vnni" if AVX512 else "avxvnni") in _enabled_features

VECTOR_BYTES = 64 if AVX512 else 32 if AVX2 else 16

# A tile of the scan has one accumulator per vector of rows and query. They fill the registers.
TILE_VECTOR_COUNT, TILE_QUERY_COUNT = (4, 6) if AVX512 else (2, 6) if AVX2 else (2, 4)
# Centroids or projection axes per tile in `reference_vectors`. Each has two vectors of points.
REFERENCE_GROUP_SIZE = 8 if AVX512 else TILE_QUERY_COUNT


def add_byte_products(accumulator: Vec, unsigned: Vec, signed: Vec) -> Vec:
    """Add the products of the four uint8 and int8 pairs in each 32-bit lane to `accumulator`.

    With VNNI, a lane of `accumulator` is one int32 sum. Otherwise it is two int16 sums, each over
    two of the four bytes. Those may wrap around, but each pair of products must fit in an int16.
    """
    if VNNI:
        name = f"llvm.x86.avx512.vpdpbusd.{8 * VECTOR_BYTES}"
        operands = accumulator, unsigned.view_as(U8), signed.view_as(U8)
        return call_intrinsic(name, accumulator.value.type, *operands)
    sums, a, b = accumulator.view_as(I16), unsigned.view_as(I16), signed.view_as(I16)
    if AVX2:
        name = "llvm.x86.avx512.pmaddubs.w.512" if AVX512 else "llvm.x86.avx2.pmadd.ub.sw"
        pair_sums = call_intrinsic(name, sums.value.type, a.view_as(U8), b.view_as(U8))
    else:
        pair_sums = (a & 255) * (b << 8 >> 8) + (a >> 8 & 255) * (b >> 8)
    return (sums + pair_sums).view_as(I32)


def widen_byte_products(accumulator: Vec) -> Vec:
    """Convert each lane of an accumulator of `add_byte_products` to one int32 sum."""
    if VNNI:
        return accumulator
    if AVX2:
        name = "llvm.x86.avx512.pmaddw.d.512" if AVX512 else "llvm.x86.avx2.pmadd.wd"
        sums = accumulator.view_as(I16)
        return call_intrinsic(name, accumulator.value.type, sums, sums.make_constant(1))
    return (accumulator << 16 >> 16) + (accumulator >> 16)


def compute_byte_differences(a: Vec, b: Vec) -> Vec:
    """Return the absolute difference of each pair of unsigned bytes."""
    a, b = a.view_as(U8), b.view_as(U8)
    return a.apply_intrinsic("umax", b) - a.apply_intrinsic("umin", b)


def sum_byte_differences(a: Vec, b: Vec) -> Vec:
    """Return the sum of absolute differences (SAD) of the eight bytes in each 64-bit lane."""
    if AVX2:
        name = "llvm.x86.avx512.psad.bw.512" if AVX512 else "llvm.x86.avx2.psad.bw"
        return call_intrinsic(name, a.value.type, a.view_as(U8), b.view_as(U8))
    sums = compute_byte_differences(a, b)
    for wider_type in (I16, I32, I64):
        even = sums.shuffle_lanes(range(0, sums.lane_count, 2)).cast_to(wider_type)
        odd = sums.shuffle_lanes(range(1, sums.lane_count, 2)).cast_to(wider_type)
        sums = even + odd
    return sums


@staged(types.int64)
def count_trailing_zeros(mask: Vec) -> Vec:
    """Return the index of the lowest set bit of an int64."""
    return call_intrinsic("llvm.cttz.i64", I64, mask, BIT(0))


def iterate_set_bits(mask: Vec) -> Iterator[Vec]:
    """Emit a loop over the indices of the set bits of an int64, in ascending order."""
    remaining = Variable(mask)
    for _ in emit_while(lambda: remaining.current.is_not_equal(0)):
        yield count_trailing_zeros(remaining.current)
        remaining.current &= remaining.current - 1


@staged(types.int64)
def count_set_bits(mask: Vec) -> Vec:
    return mask.apply_intrinsic("ctpop")
