"""An embedded language that generates SIMD code, as LLVM IR, for Numba kernels.

A staged function runs while Numba compiles its caller, and is inlined there. Its arguments are
`Vec` and `ArrayRef` objects, on which each operation emits an LLVM instruction. Python loops,
lists, `if` statements and method calls are therefore resolved at compile time and cost nothing at
run time. Every function whose parameters have these types is staged; only those that a kernel
calls directly need the `@staged` decorator.

- `vector`: `Vec`, a SIMD vector or a scalar, and its operations.
- `memory`: `ArrayRef`, stack arrays and mutable variables.
- `control_flow`: loops and branches that execute at run time.
- `staging`: the `@staged` and `@noinline` decorators.
- `simd`: CPU detection, tile sizes, and x86 intrinsics with portable fallbacks.
"""
