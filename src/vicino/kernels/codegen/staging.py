"""Registering staged functions with Numba, so that kernels can call them.

A staged function compiles far faster than an `njit` function, which Numba types, optimizes and
assembles by itself, and then again inside each caller.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from vicino.kernels.codegen.memory import ArrayRef
from vicino.kernels.codegen.vector import Vec, get_builder, use_builder


class RecordArrayRef:
    """A structured array whose fields have equal sizes. `records[i].name` loads or stores."""

    def __init__(self, fields: dict[str, ArrayRef]) -> None:
        self.fields = fields  # each views the whole array, with shape (record_count, field_count)

    def __getitem__(self, index: Vec) -> Any:
        def make_property(field_index: int, array: ArrayRef) -> property:
            key = index, field_index
            return property(lambda _: array[key], lambda _, value: array.__setitem__(key, value))

        properties = {
            name: make_property(field_index, array)
            for field_index, (name, array) in enumerate(self.fields.items())
        }
        return type("Record", (), properties)()


def _wrap_argument(context: Any, numba_type: Any, value: ir.Value) -> Any:
    """Return a kernel's value as a `Vec`, an array reference, a named tuple of those, or None."""
    builder = get_builder()
    if isinstance(numba_type, types.Array):
        assert numba_type.layout == "C", f"staged functions need layout 'C'; got {numba_type}"
        array = context.make_array(numba_type)(context, builder, value)
        shape = [Vec(size) for size in cgutils.unpack_tuple(builder, array.shape)]
        dtype = numba_type.dtype
        if not isinstance(dtype, types.Record):
            return ArrayRef(array.data, context.get_data_type(dtype), shape)
        llvm_types = {name: context.get_data_type(field) for name, field in dtype.members}
        shape.append(shape[0].make_constant(len(llvm_types)))
        fields = {
            name: ArrayRef(builder.bitcast(array.data, llvm_type.as_pointer()), llvm_type, shape)
            for name, llvm_type in llvm_types.items()
        }
        return RecordArrayRef(fields)
    if isinstance(numba_type, types.NamedTuple | types.NamedUniTuple):
        values = cgutils.unpack_tuple(builder, value, len(numba_type))
        items = [_wrap_argument(context, *field) for field in zip(numba_type, values, strict=True)]
        return numba_type.instance_class(*items)
    return None if isinstance(numba_type, types.NoneType) else Vec(value)


def staged(return_type: types.Type = types.none) -> Callable[[Callable[..., Any]], Any]:
    """Make a staged function callable from kernels. Other staged functions can still call it."""

    def register_function[F: Callable[..., Any]](function: F) -> F:
        @functools.wraps(function)  # Numba reads the parameters from the signature
        def infer_signature(*argument_types: types.Type) -> Any:
            return return_type(*map(types.unliteral, argument_types))

        def lower_call(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            with use_builder(builder):
                arguments = zip(signature.args, values, strict=True)
                result = function(*(_wrap_argument(context, *argument) for argument in arguments))
            return context.get_dummy_value() if result is None else result.value

        type_callable(function)(lambda _: infer_signature)
        lower_builtin(function, types.VarArg(types.Any))(lower_call)
        return function

    return register_function


def noinline[F: Callable[..., Any]](function: F) -> F:
    """Emit a large, rarely called staged function once per kernel instead of at each call.

    It must return None. Its first call fixes its signature, so all calls in a kernel must have the
    same argument types. `function.__name__` is the LLVM symbol, and must be unique.
    """

    @functools.wraps(function)
    def call_function(*arguments: Any) -> None:
        module, values = get_builder().module, list[ir.Value]()
        _map_values(arguments, values.append)
        if function.__name__ not in module.globals:
            signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
            definition = ir.Function(module, signature, function.__name__)
            definition.linkage = "internal"
            definition.attributes.add("noinline")
            parameters = iter(definition.args)
            with use_builder(ir.IRBuilder(definition.append_basic_block())):
                function(*_map_values(arguments, lambda _: next(parameters)))
                get_builder().ret_void()
        get_builder().call(module.globals[function.__name__], values)

    return call_function  # type: ignore[return-value]


def _map_values(argument: Any, replace: Callable[[ir.Value], Any]) -> Any:
    """Return a copy of a nested `argument`, with `replace(value)` for each LLVM value in it.

    A caller that only collects the values may return None from `replace` and discard the copy.
    """
    if isinstance(argument, Vec):
        return Vec(replace(argument.value) or argument.value)
    if isinstance(argument, ArrayRef):
        shape = [_map_values(size, replace) for size in argument.shape]
        return ArrayRef(replace(argument.data), argument.element_type, shape)
    if isinstance(argument, RecordArrayRef):
        fields = {name: _map_values(field, replace) for name, field in argument.fields.items()}
        return RecordArrayRef(fields)
    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(_map_values(item, replace) for item in argument)
    return argument
