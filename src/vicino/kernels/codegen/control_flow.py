"""Run-time loops and branches in staged code.

The body of `for ... in emit_range(...)`, `for _ in emit_while(...)` or `with emit_if(...)` runs
once, at compile time, and emits the body of the run-time construct.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from vicino.kernels.codegen.vector import Vec, get_builder, make_lane_indices


def emit_range(start: Vec | int, stop: Vec, step: Vec | int = 1) -> Iterator[Vec]:
    """Emit a loop over `range(start, stop, step)`. Unrolling is disabled: it spills registers."""
    first, stride = stop.align_operands(start)[1], stop.align_operands(step)[1]
    builder = get_builder()
    with cgutils.for_range_slice(builder, first.value, stop.value, stride.value) as (index, _):
        yield Vec(index)
        last_block = builder.block
    module = builder.module
    metadata = ir.MDValue(module, [], name=str(len(module.metadata)))
    metadata.operands = (metadata, module.add_metadata(["llvm.loop.unroll.disable"]))
    last_block.terminator.set_metadata("llvm.loop", metadata)


def emit_while(condition: Callable[[], Vec]) -> Iterator[None]:
    """Emit a loop that runs while `condition()` is true."""
    builder = get_builder()
    test_block, body_block, exit_block = (builder.append_basic_block() for _ in range(3))
    builder.branch(test_block)
    builder.position_at_end(test_block)
    builder.cbranch(condition().value, body_block, exit_block)
    builder.position_at_end(body_block)
    yield
    builder.branch(test_block)
    builder.position_at_end(exit_block)


def emit_if(condition: Vec, likely: bool | None = None) -> Any:
    """Return a context manager whose block runs if the scalar `condition` is true."""
    return get_builder().if_then(condition.value, likely)


def visit_vectors(
    element_count: Vec, lane_count: int, visit: Callable[[Vec, Vec | None], None]
) -> None:
    """Cover `element_count` elements with calls of `visit(start, mask)`, for `load_vector`.

    The last vector ends at the last element and overlaps the previous one, so some elements are
    visited twice. `mask` is None, unless `element_count < lane_count` needs the slower masked load.
    """
    with emit_if(element_count >= lane_count):
        for start in emit_range(0, element_count, lane_count):
            visit(start.min(element_count - lane_count), None)
    with emit_if(element_count < lane_count):
        visit(element_count.make_constant(0), make_lane_indices(lane_count) < element_count)
