"""Short vectors inside kernels, for loops too brief or too tangled for the compiler to vectorize.

`load` and `store` take a flat index into a C-contiguous array, and check no bounds. Vectors combine with
each other and with scalars by `+`, `-`, `*`, `/`, `min` and `max`; the last two give their second
argument where the first is NaN. LLVM fits them to any processor.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

# A cache line of int16; as many float32 as the narrowest templates need; and a cache line of them.
INTEGERS, FLOATS, WIDE = 32, 8, 16

# In a kernel, a vector or one number of the same kind.
Lanes = Any


class _Vector(types.Type):
    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype, self.count = dtype, count or (INTEGERS if dtype == types.int16 else FLOATS)
        super().__init__(f"lanes({dtype}, {self.count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        item = manager.lookup(vector.dtype).get_data_type()
        super().__init__(manager, vector, ir.VectorType(item, vector.count))


def _pointer(context: Any, builder: Any, array: Any, values: tuple, count: int) -> Any:
    first = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
    return builder.bitcast(first, context.get_value_type(_Vector(array.dtype, count)).as_pointer())


def _load(array: Any, count: int | None) -> Any:
    vector = _Vector(types.float32 if array.dtype == types.boolean else array.dtype, count)

    def build(context: Any, builder: Any, _: Any, values: tuple) -> Any:
        loaded = builder.load(_pointer(context, builder, array, values, vector.count), align=1)
        return (
            loaded if vector.dtype == array.dtype else builder.uitofp(loaded, context.get_value_type(vector))
        )

    return (vector(array, types.intp), build) if array.layout == "C" else None


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load `INTEGERS` or `FLOATS` items of an array. Booleans become float32."""
    return _load(array, None)


@intrinsic
def load_wide(_: Any, array: Any, index: Any) -> Any:
    return _load(array, WIDE)


@intrinsic
def zeros(_: Any, like: Any) -> Any:
    """Make a vector of zeros, of the array's dtype."""
    vector = _Vector(like.dtype)
    return vector(like), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: tuple) -> None:
        builder.store(values[2], _pointer(context, builder, array, values, vector.count), align=1)

    fits = array.layout == "C" and array.dtype == vector.dtype
    return (types.none(array, types.intp, vector), build) if fits else None


def _in_each_lane(context: Any, builder: Any, value: Any, kind: Any, vector: _Vector) -> Any:
    if kind == vector:
        return value
    item, lanes = context.cast(builder, value, kind, vector.dtype), context.get_value_type(vector)(None)
    first = ir.VectorType(cgutils.int32_t, vector.count)(None)
    return builder.shuffle_vector(builder.insert_element(lanes, item, cgutils.int32_t(0)), lanes, first)


def _vectors(context: Any, builder: Any, signature: Any, values: tuple) -> list:
    pairs = zip(values, signature.args, strict=True)
    return [_in_each_lane(context, builder, value, kind, signature.return_type) for value, kind in pairs]


def _binary(on_integers: Callable, on_floats: Callable) -> Any:
    @intrinsic
    def combine(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, _Vector) else right

        def build(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
            operands = _vectors(context, builder, signature, values)
            return (on_integers if vector.dtype == types.int16 else on_floats)(builder, *operands)

        return vector(left, right), build

    return combine


def _choice(comparison: str) -> Any:
    return _binary(
        lambda builder, a, b: builder.select(builder.icmp_signed(comparison, a, b), a, b),
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b),
    )


def _define(symbol: Callable, combine: Any) -> None:
    @overload(symbol)
    def on_vectors(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202 (Numba compares them)
        if isinstance(left, _Vector) or isinstance(right, _Vector):
            return lambda left, right: combine(left, right)


_define(operator.add, _binary(ir.IRBuilder.add, ir.IRBuilder.fadd))
_define(operator.sub, _binary(ir.IRBuilder.sub, ir.IRBuilder.fsub))
_define(operator.mul, _binary(ir.IRBuilder.mul, ir.IRBuilder.fmul))
_define(operator.truediv, _binary(ir.IRBuilder.sdiv, ir.IRBuilder.fdiv))
_define(max, _choice(">"))
_define(min, _choice("<"))


@intrinsic
def where_at_most(_: Any, floats: Any, limit: Any, kept: Any) -> Any:
    """Give `kept` in the lanes that are at most `limit`, and 0 in the others and in those that are NaN."""

    def build(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        a, b, c = _vectors(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<=", a, b), c, c.type(None))

    return floats(floats, limit, kept), build


def _call(builder: Any, name: str, result: Any, values: tuple, fastmath: tuple = ()) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, fastmath=fastmath)


def _reduce(builder: Any, name: str, values: tuple, fastmath: tuple = ()) -> Any:
    return _call(builder, f"llvm.vector.reduce.{name}", values[-1].type.element, values, fastmath)


@intrinsic
def floor(_: Any, floats: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: tuple) -> Any:
        return _call(builder, f"llvm.floor.v{floats.count}f32", values[0].type, values)

    return floats(floats), build


@intrinsic
def largest(_: Any, integers: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: tuple) -> Any:
        return _reduce(builder, f"smax.v{INTEGERS}i16", values)

    return types.int16(_Vector(types.int16)), build


@intrinsic
def smallest(_: Any, floats: Any) -> Any:
    """Return the smallest lane of a vector with no NaN."""

    def build(context: Any, builder: Any, _: Any, values: tuple) -> Any:
        return _reduce(builder, f"fmin.v{FLOATS}f32", values, ("nnan", "nsz"))

    return types.float32(_Vector(types.float32)), build


@intrinsic
def total(_: Any, floats: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: tuple) -> Any:
        return _reduce(builder, f"fadd.v{FLOATS}f32", (ir.FloatType()(0), *values), ("reassoc", "nsz"))

    return types.float32(_Vector(types.float32)), build
