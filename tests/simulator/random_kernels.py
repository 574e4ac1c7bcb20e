"""Seeded random C kernels, compiled for AMD by clang and for the CPU by g++, must agree bit for bit.

python -m simulator.random_kernels gfx942 gfx1100 --seeds 100
"""

import argparse
import ctypes
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

from simulator.harness import Card, HipError, compile_image
from torchport.toolchain import cxx

THREADS, BLOCK, INPUTS, STATEMENTS = 400, 100, 8, 40
INTEGERS = "u8 i8 u16 i16 u32 i32 u32 i32 u64 i64".split()
FLOATS = "f16 f32 f32 f64".split()
PAIRS = {"u16x2": "u16", "i16x2": "i16", "f16x2": "f16", "f32x2": "f32"}
PRELUDE = """
typedef unsigned char u8; typedef signed char i8; typedef unsigned short u16; typedef short i16;
typedef unsigned u32; typedef int i32; typedef unsigned long u64; typedef long i64;
typedef _Float16 f16; typedef float f32; typedef double f64;
#define PAIR(T) typedef T T##x2 __attribute__((vector_size(2 * sizeof(T))));
PAIR(u16) PAIR(i16) PAIR(f16) PAIR(f32)
#define F template <class T> static inline __attribute__((always_inline))
F T least(T a, T b) { return a < b ? a : b; }
F T most(T a, T b) { return a > b ? a : b; }
F T quotient(T a, T b) { return b == 0 || b == T(-1) ? a : a / b; }
F T rest(T a, T b) { return b == 0 || b == T(-1) ? a : a % b; }
F T top() { return T(-1) < 0 ? T(~0ul >> (65 - 8 * sizeof(T))) : T(-1); }
F T sum_at_most(T a, T b) {
  T c;
  return __builtin_add_overflow(a, b, &c) ? (b < 0 ? ~top<T>() : top<T>()) : c;
}
F T difference_at_least(T a, T b) { return T(most(a, b) - b); }
F T high(T a, T b) { return T((unsigned __int128)a * (unsigned __int128)b >> 8 * sizeof(T)); }
F T rotated(T a, u32 by) {
  const u32 n = 8 * sizeof(T); const u64 x = u64(a) & ~0ul >> (64 - n);
  return T(x << by % n | x >> -by % n);
}
F T minus(T a, T b) { return a == 0 ? b : a - b; }  // LLVM 20 takes 0 - b for -b, also where b is 0
F T quiet(T x) { return x != x ? T(__builtin_nan("")) : x; }
F T whole(f64 x) { return x > f64(T(-1) < 0 ? ~top<T>() : 0) && x < f64(top<T>()) ? T(x) : 0; }
F T whole(f32 x) { return x > f32(T(-1) < 0 ? ~top<T>() : 0) && x < f32(top<T>()) ? T(x) : 0; }
F u64 raw(T x) { u64 all = 0; __builtin_memcpy(&all, &x, sizeof x); return all; }
F u64 bits(T x) { return x != x ? 12345 : raw(x); }  // C leaves a NaN's bits open
F T from(u64 all) { T x; __builtin_memcpy(&x, &all, sizeof x); return quiet(x); }
F i32 exponent_of(T x) { i32 e = 0; if (x - x == 0) __builtin_frexp(x, &e); return e; }
template <class T> static __attribute__((noinline)) T called(T a, T b, u32 count) {
  volatile T stack[4] = {a, b, b, a};
  return count % 4 ? stack[called<u32>(count, 3, count % 4 - 1) % 4] : b;
}
F void called_through(T* place, T value) { *(volatile T*)place = value; }
"""
ENTRY = """
#ifdef __AMDGCN__
extern "C" __attribute__((amdgpu_kernel, visibility("default"))) void run(const u64* in, u64* out) {
  const u32 block = __builtin_amdgcn_workgroup_id_x();
  body(in, out, block * BLOCK + __builtin_amdgcn_workitem_id_x(), block);
}
#else
extern "C" void run(const u64* in, u64* out) {
  for (u32 id = 0; id < THREADS; id++) body(in, out, id, id / BLOCK);
}
#endif
"""
# In these, a, b and c have the type T, n is any integer, and x any float.
# None adds to a 64-bit product of masked 24-bit factors, as LLVM 20 then drops a mask.
ON_INTEGERS = """
{a} + {b}; {a} - {b}; u64({a}) * {b}; {a} & {b}; {a} | {b}; {a} ^ {b}; ~{a}; -{a}; {a} & ~{b};
u64({a}) << ({n} & {mask}); {a} >> ({n} & {mask}); u64({a}) << {k}; {a} >> {k}; ({a} >> {k}) & 0x7f;
least({a}, {b}); most({a}, {b}); least(most({a}, {b}), {c}); most(most({a}, {b}), {c}); quotient({a}, {b});
rest({a}, {b}); sum_at_most({a}, {b}); difference_at_least({a}, {b}); high({a}, {b}); rotated({a}, {n});
{a} < 0 ? -{a} : {a}; u64({a}) * {b} + {c}; (u32({a}) & 0xffffff) * u16({b}) + u32({c});
u64(u32({a}) >> 8) * (u32({b}) >> 8); ({a} & {b}) | (~{a} & {c}); {a} ^ {b} ^ {c};
__builtin_popcountl(bits({a})); __builtin_clzl(bits({a}) | 1); __builtin_ctz(u32({a}) | 1u << 31);
__builtin_bswap32({a}); __builtin_bswap64({a}); {n}; {n}; whole<{T}>(f32({x})); whole<{T}>(f64({x}));
bits({x}); {test}; {a} + {test}; {a} - {test}; exponent_of({x}); u8({a} >> 8) * u8({b});
u16({a} >> 16) + i8({b})
"""
ON_FLOATS = """
{a} + {b}; minus({a}, {b}); {a} * {b}; {a} / {b}; {a} / {b}; -{a}; {a} * {T}(2);
{a} * {T}(0.5); {f}fabs{s}({a});
-{f}fabs{s}({a}); {f}sqrt{s}({a}); {f}floor{s}({a}); {f}ceil{s}({a}); {f}trunc{s}({a}); {f}rint{s}({a});
{f}round{s}({a}); {f}fmin{s}(quiet({a}), quiet({b})) + 0; {f}fmax{s}(quiet({a}), quiet({b})) + 0;
{f}fmin{s}({f}fmax{s}(quiet({a}), 0), 1) + 0;
{f}fmax{s}({f}fmax{s}(quiet({a}), quiet({b})), quiet({c})) + 0; {f}copysign{s}({a}, most({b}, {T}(-1)));
{f}ldexp{s}({a}, i8({n})); {x}; {x}; {wide}({n}); u8({n} >> 8); from<{T}>({n}); {T}({wide}({fma}))
"""
ON_PAIRS = "{a} + {b}; {a} - {b}; {a} * {b}; -{a}; {T}{{{a}[1], {b}[0]}}; {T}{{{e}, {e}}}; {a} + {T}{{1, 2}}"


def choices(text):
    return [each.strip() for each in text.split(";")]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.variables = {name: [] for name in (*INTEGERS, *FLOATS, *PAIRS)}
        self.lines, self.results = [], []

    def constant(self, type_):
        if type_ in FLOATS:
            return f"{type_}({self.random.choice([0, 1, -1, 0.5, -4, 3.25, 0.125, 1000, -0.0])})"
        numbers = [0, 1, 3, 10, 64, -1, -16, 255, 0xFF00, self.random.getrandbits(63)]
        return f"{type_}({self.random.choice(numbers)})"

    def test(self, depth):
        type_ = self.random.choice(INTEGERS + FLOATS)
        a, b = self.value(type_, depth), self.value(type_, depth)
        forms = [f"{a} {symbol} {b}" for symbol in ("<", "<=", "==", "!=", ">", ">=")] + [f"!({a} < {b})"]
        if type_ in FLOATS and type_ != "f16":
            forms += [f"__builtin_{name}({a}) != 0" for name in ("isnan", "isinf", "isfinite", "isnormal")]
        both = (
            f" {self.random.choice(['&&', '||', '!='])} {self.test(0)}" if self.random.random() < 0.2 else ""
        )
        return f"(({self.random.choice(forms)}){both})"

    def value(self, type_, depth):
        chance = self.random.random()
        if depth <= 0:
            is_constant = chance < 0.2 and type_ not in PAIRS
            return self.constant(type_) if is_constant else self.random.choice(self.variables[type_])
        if chance < 0.1:
            return f"({self.test(depth - 1)} ? {self.value(type_, depth - 1)} : {self.value(type_, 0)})"
        if chance < 0.15 and (pairs := [pair for pair, element in PAIRS.items() if element == type_]):
            return f"{type_}({self.value(pairs[0], depth)}[{self.random.randrange(2)}])"
        form = self.random.choice(
            choices(ON_PAIRS if type_ in PAIRS else ON_FLOATS if type_ in FLOATS else ON_INTEGERS)
        )
        return f"{type_}({form.format_map(_Holes(self, type_, depth - 1))})"

    def statement(self, index):
        type_, name = self.random.choice(list(self.variables) + INTEGERS + FLOATS), f"v{index}"
        first, kind = f"{type_} {name} = {self.value(type_, 2)};", self.random.randrange(12)
        self.variables[type_].append(name)
        other, count = self.value(type_, 2), f"u32({self.value(self.random.choice(INTEGERS), 1)})"
        if kind == 0:
            first += f" if {self.test(1)} {{ called_through(&{name}, {other}); }}"
            first += f" else {name} = {self.value(type_, 1)};"
        elif kind == 1:
            first += f" for (u32 i = {count} % 6; i; i--) {{ {name} = {other}; if {self.test(0)} break; }}"
        elif kind == 2:
            cases = (
                f"case {case}: {name} = {self.value(type_, 1)};{' break;' * (case % 2)}" for case in range(5)
            )
            first += f" switch ({count} % 7) {{ {' '.join(cases)} }}"
        elif kind in (3, 4):
            length = self.random.choice([4, 12, 16, 80])
            items = ", ".join(self.value(type_, 0) for _ in range(min(length, 16)))
            first += f" {{ {type_} a[{length}] = {{{items}}};"
            first += f" a[{count} % {length}] = {other}; {name} = a[{self.value('u32', 0)} % {length}]; }}"
        elif kind == 5:
            first += f" {name} = called({name}, {other}, {count});"
        stored = f"bits({name}[0]) << 32 | bits({name}[1])" if type_ in PAIRS else f"bits({name})"
        self.results.append(first)
        self.lines.append(f"{first} out[{index} * THREADS + id] = {stored};")

    def source(self):
        for type_, names in self.variables.items():
            # The last two are the same in a whole block, so that the scalar unit computes with them.
            for number, index in enumerate(("id", "id", "block", "block + 9")):
                names.append(f"{type_}_{number}")
                word = f"in[{self.random.randrange(INPUTS)} * THREADS + {index}]"
                if element := PAIRS.get(type_):
                    value = f"{{from<{element}>({word}), from<{element}>({word} >> 32)}}"
                else:
                    value = f"from<{type_}>({word} >> {64 - int(type_[1:]) if type_ in FLOATS else 0})"
                self.lines.append(f"{type_} {names[-1]} = {value};")
        for index in range(STATEMENTS):
            self.statement(index)
        head = f"#define THREADS {THREADS}\n#define BLOCK {BLOCK}\n{PRELUDE}"
        body = "\n".join(self.lines)
        head += "static void body(const u64* __restrict in, u64* out, u32 id, u32 block)"
        return f"{head} {{\n{body}\n}}{ENTRY}"


class _Holes:
    def __init__(self, writer, type_, depth):
        self.writer, self.type, self.depth = writer, type_, depth

    def __getitem__(self, hole):
        writer, type_, is_double = self.writer, self.type, self.type == "f64"
        fixed = {
            "T": type_,
            "f": "__builtin_",
            "s": "" if is_double else "f",
            "wide": "f64" if is_double else "f32",
        }
        if hole in fixed:
            return fixed[hole]
        if hole in ("mask", "k"):
            return int(type_[1:]) - 1 if hole == "mask" else writer.random.randrange(int(type_[1:]))
        if hole == "test":
            return writer.test(self.depth)
        if hole == "fma":
            return (
                f"__builtin_fma{fixed['s']}({self['a']}, {self['b']}, {self['c']})"
                if type_ != "f16"
                else self["a"]
            )
        kinds = {"n": INTEGERS, "x": FLOATS, "e": [PAIRS.get(type_)]}.get(hole, [type_])
        return writer.value(writer.random.choice(kinds), self.depth)


def inputs(seed):
    """Words that are, as integers and as floats: anything, small, ordinary, and at the edges."""
    generator, shape = np.random.default_rng(seed), (INPUTS, THREADS)
    anything = generator.integers(0, 1 << 64, shape, dtype=np.uint64)
    small = generator.integers(-20, 70, shape).view(np.uint64)
    ordinary = (generator.normal(size=shape) * 10).view(np.uint64)
    sparse = anything & np.uint64(0xFFF8000000000000)
    edges = [
        0,
        1 << 63,
        (1 << 63) - 1,
        1 << 31,
        (1 << 31) - 1,
        (1 << 32) - 1,
        0x7FF << 52,
        0x7F8 << 52,
        0x7C << 56,
    ]
    kinds = [
        anything,
        small,
        ordinary,
        sparse,
        anything >> np.uint64(8),
        generator.choice(np.uint64(edges), shape),
    ]
    return np.choose(generator.integers(0, len(kinds), shape), kinds)


def on_cpu(source, given):
    with tempfile.TemporaryDirectory() as work:
        flags = "-x", "c++", "-", "-O0", "-w", "-shared", "-fPIC", "-fwrapv", "-ffp-contract=off"
        cxx.run_compiler([*flags, "-o", Path(work, "run.so")], source)
        results = np.zeros((STATEMENTS, THREADS), np.uint64)
        ctypes.CDLL(str(Path(work, "run.so"))).run(
            *(ctypes.c_void_p(each.ctypes.data) for each in (given, results))
        )
    return results


def build(source, architecture, seed):
    """Seeds take turns at the levels of optimisation, and on RDNA at the two sizes of a wave."""
    flags = ["-fwrapv", "-ffp-contract=off", ("-O3", "-O3", "-O1", "-O3", "-O0")[seed % 5]]
    return compile_image(
        source, architecture, *flags, *["-mwavefrontsize64"] * (seed % 4 == 3), language="c++"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", nargs="+")
    parser.add_argument("--seeds", type=int, default=20, help="how many")
    parser.add_argument("--first", type=int, default=0)
    options, failures = parser.parse_args(), 0
    for seed in range(options.first, options.first + options.seeds):
        writer, given = Writer(seed), inputs(seed)
        source = writer.source()
        wanted = on_cpu(source, given)
        for architecture in options.architectures:
            card = Card(architecture)
            results, module = card.array(np.zeros_like(wanted)), card.load(build(source, architecture, seed))
            try:
                card.launch(module, "run", THREADS // BLOCK, BLOCK, card.array(given), results)
            except HipError as error:
                sys.exit(f"seed {seed} on {architecture}: {error}")
            if len(wrong := np.argwhere(results != wanted)):
                failures += 1
                line, thread = first = tuple(wrong[0])
                print(f"seed {seed} on {architecture}, thread {thread}: {writer.results[line]}")
                print(f"  gives {results[first]:#x}, not {wanted[first]:#x}", flush=True)
    print(f"{failures} of {options.seeds * len(options.architectures)} kernels differ")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
