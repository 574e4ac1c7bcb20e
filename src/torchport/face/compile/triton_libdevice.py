"""libdevice in Triton's interpreter. The vendor's module checks the types, and the values are made here."""

import functools
import importlib
import math
import re
from collections.abc import Callable
from typing import Any

import numpy
import torch

from torchport.face.compile.triton_numbers import Array, rounded
from torchport.face.patching import add, do_nothing, replace, unsupported

_called: list[str] = []  # the innermost last


def _by_torch(function: Callable[..., torch.Tensor]) -> Callable[..., Array]:
    return lambda *arrays: function(*(torch.from_numpy(numpy.array(array)) for array in arrays)).numpy()


def _length(*parts: Array) -> Array:
    return functools.reduce(numpy.hypot, parts)


def _away_from_zero(x: Array) -> Array:
    whole = numpy.trunc(x)
    return whole + numpy.copysign(abs(x - whole) >= 0.5, x)


def _sine_of_turns(x: Array) -> Array:
    nearest = numpy.rint(x)
    return numpy.sin(math.pi * (x - nearest)) * (1 - 2 * abs(numpy.fmod(nearest, 2)))


def _exponent(x: Array) -> Array:
    return numpy.where(numpy.isfinite(x) & (x != 0), numpy.frexp(x)[1] - 1, numpy.log2(abs(x)))


def _gamma(x: Array) -> Array:
    size = _by_torch(torch.lgamma)(x)
    sign = numpy.where(x > 0, 1, numpy.where(x == numpy.floor(x), numpy.nan, numpy.sign(_sine_of_turns(x))))
    return numpy.where(x == 0, 1 / x, sign * numpy.exp(size))


def _remainder(x: Array, y: Array) -> Array:
    rest = numpy.fmod(x, 2 * y)
    return numpy.where(numpy.isinf(y), rest, rest - numpy.rint(rest / y) * y)


_special = torch.special
# On float64, by name. NumPy has the others, some under the names in _IN_NUMPY.
_OF_REALS: dict[str, Callable[..., Array]] = {
    "rsqrt": lambda x: 1 / numpy.sqrt(x),
    "rcp": lambda x: 1 / x,
    "rcbrt": lambda x: 1 / numpy.cbrt(x),
    "exp10": lambda x: 10**x,
    "saturatef": lambda x: numpy.fmin(numpy.fmax(x, 0), 1),
    "fma": lambda x, y, z: x.astype(numpy.longdouble) * y + z,
    "fdim": lambda x, y: numpy.where(x <= y, 0, x - y),
    "round": _away_from_zero,
    "llround": _away_from_zero,
    "sinpi": _sine_of_turns,
    "cospi": lambda x: _sine_of_turns(0.5 - abs(numpy.fmod(x, 2))),
    "logb": _exponent,
    "ilogb": lambda x: numpy.where(numpy.isnan(x), -numpy.inf, _exponent(x)),
    "tgamma": _gamma,
    "remainder": _remainder,
    **dict.fromkeys(("hypot", "norm3d", "norm4d"), _length),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *parts: 1 / _length(*parts)),
    **{name: _by_torch(getattr(_special, name)) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: _by_torch(getattr(_special, f"bessel_{name}")) for name in ("j0", "j1", "y0", "y1")},
    "cyl_bessel_i0": _by_torch(_special.i0),
    "cyl_bessel_i1": _by_torch(_special.i1),
    "lgamma": _by_torch(torch.lgamma),
    "normcdf": _by_torch(lambda x: _special.erfc(-x / math.sqrt(2)) / 2),
    "normcdfinv": _by_torch(_special.ndtri),
    "erfcinv": _by_torch(lambda x: -_special.ndtri(x / 2) / math.sqrt(2)),
}
_IN_NUMPY = {
    **{
        name: name
        for name in "abs floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p".split()
    },
    **{
        name: name
        for name in "sin cos tan sinh cosh tanh fmod copysign signbit isnan isinf ldexp add".split()
    },
    **{f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
    **dict.fromkeys(("nearbyint", "llrint"), "rint"),
    **dict.fromkeys(("finitef", "isfinited"), "isfinite"),
    **dict.fromkeys(("div", "divide"), "divide"),
    "sub": "subtract",
    "mul": "multiply",
    "pow": "power",
    "scalbn": "ldexp",
}
_TO_WHOLE = {"rn": numpy.rint, "rz": numpy.trunc, "rd": numpy.floor, "ru": numpy.ceil}


def _low_24(x: int, is_signed: bool) -> int:
    return (x + 2**23) % 2**24 - 2**23 if is_signed else x % 2**24


def _pick_bytes(low: int, high: int, choice: int) -> int:
    both = high % 2**32 << 32 | low % 2**32
    return sum((both >> 8 * (choice >> 4 * place & 7) & 0xFF) << 8 * place for place in range(4))


# On Python's integers. The first argument is NumPy's `iinfo` of the first operand. Results wrap.
_OF_INTEGERS: dict[str, Callable[..., int]] = {
    "abs": lambda kind, x: abs(x),
    "clz": lambda kind, x: kind.bits - (x % 2**kind.bits).bit_length(),
    "popc": lambda kind, x: (x % 2**kind.bits).bit_count(),
    "ffs": lambda kind, x: (x & -x).bit_length(),
    "brev": lambda kind, x: int(f"{x % 2**kind.bits:0{kind.bits}b}"[::-1], 2),
    "mulhi": lambda kind, x, y: x * y >> kind.bits,
    "mul24": lambda kind, x, y: _low_24(x, kind.min < 0) * _low_24(y, kind.min < 0),
    "hadd": lambda kind, x, y: x + y >> 1,
    "rhadd": lambda kind, x, y: x + y + 1 >> 1,
    "sad": lambda kind, x, y, z: abs(x - y) + z,
    "byte_perm": lambda kind, *words: _pick_bytes(*words),
    "hiloint2double": lambda kind, high, low: high << 32 | low % 2**32,
}


def _saturated(values: Array, kind: Any) -> Array:
    """As a GPU converts to integers."""
    limits = numpy.iinfo(kind)
    return numpy.clip(numpy.nan_to_num(values.astype(numpy.longdouble)), limits.min, limits.max).astype(kind)


def evaluate(name: str, arrays: list[Array], result: Any) -> Array:
    """`result` is a dtype of NumPy's."""
    parts = re.fullmatch(r"fast_(\w+)f|(\w+?)(?:_(r[nzdu]))?", name)
    assert parts
    stem, direction, first = parts[1] or parts[2], parts[3] or "rn", arrays[0]
    if "_as_" in stem:
        return first.view(result)
    if stem in ("double2loint", "double2hiint"):
        return (first.view(numpy.int64) >> 32 * ("hi" in stem)).astype(result)
    if stem == "nextafter":
        return numpy.nextafter(*arrays)
    if stem in _OF_INTEGERS and first.dtype.kind in "iu":
        compute, kind = _OF_INTEGERS[stem], numpy.iinfo(first.dtype)
        wrapped = numpy.vectorize(lambda *x: compute(kind, *map(int, x)) % 2**64, [numpy.uint64])(*arrays)
        return wrapped.astype(f"u{result.itemsize}").view(result)
    if re.fullmatch(r"(double|float|u?int|u?ll)2(double|float|u?int|u?ll)", stem):
        values = first.astype(numpy.longdouble)
    elif (stem in _OF_REALS or stem in _IN_NUMPY) and (direction == "rn" or result != numpy.float64):
        compute = _OF_REALS.get(stem) or getattr(numpy, _IN_NUMPY[stem])
        values = compute(*(x.astype(numpy.float64) if x.dtype.kind == "f" else x for x in arrays))
    else:
        raise NotImplementedError(
            f"torchport has no libdevice.{name} for {first.dtype} in Triton's interpreter. Use a real GPU."
        )
    if result.kind == "f":
        return rounded(values, result.type, direction)
    return _saturated(_TO_WHOLE[direction](values.astype(numpy.longdouble)), result)


def install(interpreter: Any) -> None:
    def call_external(
        self: Any, library: str, path: str, symbol: str, given: list[Any], kind: Any, *_: object
    ) -> Any:
        if not _called:
            raise NotImplementedError(
                f"torchport cannot call {symbol} in Triton's interpreter. Use a real GPU."
            )
        with numpy.errstate(all="ignore"):
            values = evaluate(_called[-1], [handle.data for handle in given], interpreter._get_np_dtype(kind))
        return interpreter.TensorHandle(values, kind.scalar)

    def interpreted(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function, updated=())
        def call(*arguments: object, _semantic: object = None, **options: object) -> Any:
            _called.append(name)
            try:
                return function(*arguments, **options, _semantic=interpreter.interpreter_semantic)
            finally:
                _called.pop()

        return call

    replace(interpreter.InterpreterBuilder, create_extern_elementwise=call_external)
    # Triton's compiler takes the portable module for the vendor's. Any of their names may be absent.
    portable = importlib.import_module("triton.language.extra.libdevice")
    vendor = importlib.import_module(f"triton.language.extra.{'hip' if torch.version.hip else 'cuda'}")
    for name, function in list(vars(vendor.libdevice).items()):
        if interpreter.tl.core.is_builtin(function):
            for module in (vendor.libdevice, portable):
                if hasattr(module, name):
                    add(module, **{name: interpreted(name, function)})
    for name, stub in list(vars(portable).items()):
        if callable(stub) and not hasattr(vendor.libdevice, name):  # it would answer None
            add(portable, **{name: unsupported(f"libdevice.{name} on this card", "Nor does Triton.")})
    for name in ("gdc_wait", "gdc_launch_dependents"):  # kernels run one after another
        if hasattr(vendor, name):
            add(vendor, **{name: do_nothing})
