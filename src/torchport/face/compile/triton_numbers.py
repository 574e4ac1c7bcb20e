"""Triton's interpreter keeps bfloat16 and 8-bit floats as integers, and computes on those. This mends it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from torchport.face.patching import add, has, replace, wrap

Array = Any


class _Float8(NamedTuple):
    digits: int  # of the mantissa
    bias: int
    largest: int  # the code of the largest finite value
    nan: int

    @functools.cache  # noqa: B019
    def values(self) -> Array:
        """Of each code."""
        exponent, mantissa = numpy.divmod(numpy.arange(128), 1 << self.digits)
        sizes = numpy.ldexp(
            mantissa / (1 << self.digits) + (exponent > 0), numpy.maximum(exponent, 1) - self.bias
        )
        sizes[self.largest + 1 :] = numpy.nan
        if self.digits == 2 and self.nan != 0x80:
            sizes[self.largest + 1] = numpy.inf
        values = numpy.concatenate([sizes, -sizes]).astype(numpy.float32)
        if self.nan == 0x80:
            values[0x80] = numpy.nan
        return values

    def encode(self, values: Array, truncates: bool) -> Array:
        """It saturates, as a GPU's conversion does."""
        finite = self.values()[: self.largest + 1].astype(numpy.float64)
        size = numpy.fmin(numpy.abs(values.astype(numpy.float64)), finite[-1])
        code = finite.searchsorted(size, "right") - 1
        if not truncates:
            middle = (finite[code] + finite[numpy.minimum(code + 1, self.largest)]) / 2
            code += (code < self.largest) & ((size > middle) | ((size == middle) & (code % 2 == 1)))
        is_negative = numpy.signbit(values) & ((code > 0) | (self.nan != 0x80))
        return numpy.where(numpy.isnan(values), self.nan, code + 0x80 * is_negative).astype(numpy.uint8)


_FLOAT8 = {
    "fp8e4nv": _Float8(3, 7, 0x7E, 0x7F),
    "fp8e5": _Float8(2, 15, 0x7B, 0x7F),
    "fp8e4b8": _Float8(3, 8, 0x7F, 0x80),
    "fp8e5b16": _Float8(2, 16, 0x7F, 0x80),
    "fp8e4b15": _Float8(3, 15, 0x7E, 0x7E),  # it has no NaN
}
_NUMPY = {"fp16": numpy.float16, "fp32": numpy.float32, "fp64": numpy.float64}


def is_narrow(dtype: Any) -> bool:
    return dtype.scalar.name == "bf16" or dtype.scalar.name in _FLOAT8


def decode(data: Array, dtype: Any) -> Array:
    """As NumPy can compute on it."""
    if dtype.scalar.name == "bf16":
        return (numpy.asarray(data).view(numpy.uint16).astype(numpy.uint32) << 16).view(numpy.float32)
    if dtype.scalar.name in _FLOAT8:
        return _FLOAT8[dtype.scalar.name].values()[numpy.asarray(data).view(numpy.uint8)]
    return data


def rounded(values: Array, kind: type, direction: str = "rn") -> Array:
    """To the nearest, or towards zero (rz), down (rd) or up (ru)."""
    with numpy.errstate(over="ignore"):
        result = values.astype(kind)
    if direction == "rn":
        return result
    is_past = {"rz": abs(result) > abs(values), "rd": result > values, "ru": result < values}[direction]
    towards = {"rz": 0, "rd": -numpy.inf, "ru": numpy.inf}[direction]
    return numpy.where(is_past, numpy.nextafter(result, kind(towards)), result)


def encode(values: Array, dtype: Any, truncates: bool = False) -> Array:
    """As the interpreter keeps a float of that dtype."""
    name, values = dtype.scalar.name, numpy.asarray(values)
    if name in _FLOAT8:
        return _FLOAT8[name].encode(values, truncates)
    if name != "bf16":
        return rounded(values, _NUMPY[name], "rz" if truncates else "rn")
    if values.dtype == numpy.float32:
        bits = values.view(numpy.uint32)
    else:  # what is cut off stays in the last bit, or a tie could be made up
        single = rounded(values, numpy.float32, "rz")
        bits = single.view(numpy.uint32) | (single != values)
    upper = (bits if truncates else bits + (numpy.uint32(0x7FFF) + (bits >> 16 & 1))) >> 16
    return numpy.where(numpy.isnan(values), 0x7FFF, upper).astype(numpy.uint16)


def install(interpreter: Any) -> None:
    builder, handle, language = interpreter.InterpreterBuilder, interpreter.TensorHandle, interpreter.tl
    towards_zero = interpreter._ir.ROUNDING_MODE.RTZ

    def convert(data: Array, source: Any, target: Any, rounding: object) -> Array:
        data = data if is_narrow(source) else data.view(_NUMPY[source.scalar.name])
        return encode(decode(data, source), target, rounding == towards_zero)

    def widened(value: Any) -> Any:
        if isinstance(value, handle) and is_narrow(value.dtype):
            return handle(decode(value.data, value.dtype), language.float32)
        return value

    def narrowed(value: Any, dtype: Any) -> Any:
        if value.data.dtype == bool:  # the interpreter gives a comparison its operands' dtype
            return handle(value.data, language.int1)
        return handle(encode(value.data, dtype), dtype.scalar) if is_narrow(dtype) else value

    replace(interpreter, _convert_float=convert)
    add(
        builder,
        get_bf16=lambda self, value: narrowed(
            handle(numpy.array([value], float), language.float64), language.bfloat16
        ),
    )
    for name, choose in (("create_minnumf", numpy.fmin), ("create_maxnumf", numpy.fmax)):  # these drop a NaN
        replace(builder, **{name: lambda self, a, b, choose=choose: self.binary_op(a, b, choose)})

    @wrap(builder, "cast_impl")
    def cast(original: Any, self: Any, source: Any, target: Any) -> Any:
        if is_narrow(target):
            return handle(encode(decode(source.data, source.dtype), target), target.scalar)
        return original(self, widened(source), target)

    for name in (
        "binary_op",
        "ternary_op",
        "unary_op",
        "create_fma",
        "create_erf",
        "create_rsqrt",
        "create_dot",
    ):

        @wrap(builder, name)
        def compute(original: Any, self: Any, *arguments: Any) -> Any:
            if arguments[-1] is numpy.where:  # it only moves bits
                return original(self, *arguments)
            last = [argument for argument in arguments if isinstance(argument, handle)][-1]
            return narrowed(original(self, *map(widened, arguments)), last.dtype)

    @wrap(builder, "create_print")
    def show(original: Any, self: Any, prefix: str, in_hex: bool, values: list[Any], *rest: object) -> None:
        original(self, prefix, in_hex, values if in_hex else list(map(widened, values)), *rest)

    _mend_reductions(interpreter, widened, narrowed)
    _mend_accesses(interpreter)


def _mend_reductions(interpreter: Any, widened: Callable[..., Any], narrowed: Callable[..., Any]) -> None:
    """These take NumPy's short cuts. Any other calls the builder for each pair of values."""
    language = interpreter.tl

    def retyped(tensor: Any, handle: Any) -> Any:
        return language.tensor(
            handle, language.block_type(handle.dtype, tensor.type.shape) if tensor.shape else handle.dtype
        )

    def reduce(original: Any, self: Any, given: Any, *rest: object, **options: object) -> Any:
        if not is_narrow(given.dtype):
            return original(self, given, *rest, **options)

        def back(result: Any) -> Any:
            return (
                retyped(result, narrowed(result.handle, given.dtype))
                if result.dtype.is_floating()
                else result
            )

        results = original(self, retyped(given, widened(given.handle)), *rest, **options)
        return list(map(back, results)) if isinstance(results, list | tuple) else back(results)

    for kind, names in (
        (interpreter.ReduceOps, ("sum", "min_max")),
        (interpreter.ScanOps, ("cumsum", "cumprod")),
    ):
        for name in names:
            wrap(kind, name)(reduce)


def _mend_accesses(interpreter: Any) -> None:
    builder, handle, ir = interpreter.InterpreterBuilder, interpreter.TensorHandle, interpreter._ir

    @wrap(builder, "create_atomic_rmw")
    def update(
        original: Any, self: Any, how: object, pointers: Any, values: Any, mask: Any, *rest: object
    ) -> Any:
        if how != ir.ATOMIC_OP.FADD or not is_narrow(values.dtype):
            return original(self, how, pointers, values, mask, *rest)
        addresses, addends = pointers.data.ravel(), decode(values.data, values.dtype).ravel()
        left, before = numpy.flatnonzero(mask.data), numpy.zeros(addresses.shape, values.data.dtype)
        while left.size:  # each round takes an address once
            _, firsts = numpy.unique(addresses[left], return_index=True)
            lanes, left = left[firsts], numpy.delete(left, firsts)
            before[lanes] = interpreter._interpreter.load(
                addresses[lanes], lanes >= 0, before[lanes], before.dtype
            )
            sums = encode(decode(before[lanes], values.dtype) + addends[lanes], values.dtype)
            interpreter._interpreter.store(addresses[lanes], sums, lanes >= 0)
        return handle(before.reshape(pointers.data.shape), values.dtype.scalar)

    def padded(result: Any, padding: object, find_mask: Callable[[], Any]) -> Any:
        if padding == ir.PADDING_OPTION.PAD_NAN and is_narrow(result.dtype):
            mask = find_mask()
            nan = encode(numpy.float32("nan"), result.dtype)
            result.data = numpy.where(mask.data if isinstance(mask, handle) else mask, result.data, nan)
        return result

    @wrap(builder, "create_descriptor_load")
    def load_block(original: Any, self: Any, block: Any, at: Any, *rest: object, **options: object) -> Any:
        with numpy.errstate(invalid="ignore"):
            result = original(self, block, at, *rest, **options)
        return padded(result, block.padding, lambda: block.materialize_pointers(at)[1])

    if has(builder, "create_tensor_pointer_load"):  # until Triton 3.7
        load_from_block = builder.create_tensor_pointer_load

        def load_at(self: Any, block: Any, axes: Any, padding: object, *rest: object) -> Any:
            with numpy.errstate(invalid="ignore"):
                result = load_from_block(self, block, axes, padding, *rest)
            return padded(result, padding, lambda: block.materialize_pointers(axes)[1])

        add(builder, create_tensor_pointer_load=load_at)
