"""Seeded random C programs whose results do not depend on the compiler or on the order of the threads.

A program has two phases with a barrier between them. In the first a thread writes only its own part of shared memory,
or makes atomics that commute; in the second it may read any of it. prelude.h has the macros.
"""

import random

INTEGERS = ("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64")
FLOATS = ("f16", "f32", "f64")
TYPES = (*INTEGERS, "i32", "u32", *FLOATS, "f32")
VARIABLES, UNIFORMS, ARRAY = 7, 4, 8
_LIBM = {"f32": "f", "f64": ""}
_COMMUTING = (*(f"ATOMIC(fetch_{name}, " for name in ("add", "sub", "and", "or", "xor")), "ATOMIC_MIN(", "ATOMIC_MAX(")


def _bits(kind):
    return int(kind[1:])


def _from_word(kind, word):
    return f"as_{kind}({word})" if kind in FLOATS else f"({kind}){word}"


def _to_word(kind, value):
    return f"bits_{kind}({value})" if kind in FLOATS else f"(u64){value}"


class Scope:
    """Writes expressions and statements over some variables. Expressions have no side effects."""

    def __init__(self, rng, variables, functions=()):
        self.rng, self.variables, self.functions = rng, variables, functions
        self.constants = {}  # readable but not assignable
        self.places = []  # a type and a function that gives an element, for each array that may be read
        self.arrays = []  # those that may be written too
        self.effects = []

    def constant(self, kind):
        rng = self.rng
        if kind in FLOATS:
            number = rng.choice([0.0, 0.5, 1.0, -1.0, 2.0, -4.0, rng.uniform(-9, 9), rng.uniform(-999, 999)])
            return f"({kind}){number.hex()}"
        shift = rng.randrange(_bits(kind))
        choices = rng.randrange(-16, 65), 1 << shift, (1 << shift) - 1, rng.getrandbits(64), 0xFF << (shift & ~7)
        return f"({kind}){rng.choice(choices) % 2**64:#x}UL"

    def converted(self, kind, source, value):
        if (kind, source) == ("f16", "f32"):
            return f"NARROW({value})"
        if source not in FLOATS or kind in FLOATS:
            return f"({kind}){value}"
        if self.rng.random() < 0.3:
            return f"({kind})bits_{source}({value})"
        high = min(2 ** (_bits(kind) - (kind[0] == "i")), 2**15 if source == "f16" else 2**64)
        return f"TRUNCATE({kind}, {source}, {value}, {-high if kind[0] == 'i' else -1}.0, {high}.0)"

    def leaf(self, kind):
        rng = self.rng
        if rng.random() < 0.2:
            return self.constant(kind)
        if self.places and rng.random() < 0.15:
            source, element = rng.choice(self.places)
            return self.converted(kind, source, element())
        readable = list((self.variables | self.constants).items())
        alike = [item for item in readable if item[1] == kind]
        name, source = rng.choice(alike if alike and rng.random() < 0.6 else readable)
        return self.converted(kind, source, name)

    def condition(self, depth):
        rng, kind = self.rng, self.rng.choice(TYPES)
        if depth > 1 and rng.random() < 0.25:
            return f"({self.condition(depth - 1)} {rng.choice(['&&', '||', '^', '&'])} !{self.condition(depth - 1)})"
        return f"({self.value(kind, depth - 1)} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {self.leaf(kind)})"

    def value(self, kind, depth):
        rng, roll = self.rng, self.rng.random()
        if depth <= 0:
            return self.leaf(kind)
        if roll < 0.12:
            source = rng.choice(TYPES)
            return self.converted(kind, source, self.value(source, depth - 1))
        if roll < 0.2:
            return f"({kind})({self.condition(depth - 1)} ? {self.value(kind, depth - 1)} : {self.leaf(kind)})"
        if roll < 0.25 and self.functions:
            name, result, parameters = rng.choice(self.functions)
            return self.converted(kind, result, f"{name}({', '.join(map(self.leaf, parameters))})")
        a, b = (self.value(kind, depth - rng.choice([1, 1, 2])) for _ in range(2))
        return f"({kind})({rng.choice((self._float if kind in FLOATS else self._integer)(kind, a, b))})"

    def _integer(self, kind, a, b):
        bits = _bits(kind)
        wide, own = ("u64", "l") if bits == 64 else ("u32", "")
        unsigned, count = f"u{bits}", self.rng.randrange(1, bits)
        return [
            *(f"({wide}){a} {operator} ({wide}){b}" for operator in "++--**&|^"),
            *(f"DIVIDE({kind}, {operator}, {a}, {b})" for operator in "/%"),
            *(f"WITH({kind}, {a}, {b}, x {operator} y ? x : y)" for operator in "<>"),
            f"({wide}){a} << ({b} & {bits - 1})",
            f"{a} >> ({b} & {bits - 1})",
            f"({wide}){a} << {count} | {b}",
            f"{a} >> {count} & {(1 << self.rng.randrange(1, bits)) - 1}",
            f"({wide}){a} & ~({wide}){b}",
            f"({wide}){a} * ({wide}){b} + ({wide}){self.leaf(kind)}",
            f"WITH({unsigned}, {a}, {b}, ({wide})x << {count} | y >> {bits - count})",
            f"WITH({unsigned}, {a}, {b}, ({unsigned})(x + y) < x ? -1 : x + y)",
            f"WITH({unsigned}, {a}, {b}, x > y ? x - y : 0)",
            f"WITH({kind}, {a}, 0, x < 0 ? -({wide})x : ({wide})x)",
            f"({kind[0]}64)({kind[0]}32){a} * ({kind[0]}32){b} >> 32",
            f"__builtin_popcount{own}({a})",
            f"WITH({wide}, {a}, 0, x ? __builtin_{self.rng.choice(['clz', 'ctz'])}{own}(x) : 99)",
            f"{'BSWAP64' if bits == 64 else f'__builtin_bswap{max(bits, 16)}'}({a})",
        ]

    def _float(self, kind, a, b):
        # An f16 operation that goes through f32 rounds the same, fma aside.
        suffix, name = _LIBM.get(kind, "f"), self.rng.choice(["floor", "ceil", "trunc", "rint", "sqrt", "fabs"])
        choices = [
            *(f"{a} {operator} {b}" for operator in "+++--***/"),
            f"-{a}",
            f"__builtin_{name}{suffix}({a})",
            f"__builtin_{self.rng.choice(['fmin', 'fmax'])}{suffix}({a}, {b}) + ({kind})0",  # either zero may win
            f"__builtin_copysign{suffix}({a}, as_{kind}(bits_{kind}({b})))" if kind in _LIBM else f"-{b}",
            self.converted(kind, "f32" if suffix else kind, f"__builtin_ldexp{suffix}({a}, {self.leaf('i8')})"),
            f"as_{kind}({self.leaf(f'u{_bits(kind)}')})",
            f"WITH({kind}, {a}, {b}, x < y ? x : y)",
        ]
        return choices + [f"__builtin_fma{suffix}({a}, {b}, {self.leaf(kind)})"] * 2 * (kind in _LIBM)

    def statements(self, count, nesting, in_loop=False):
        return "\n".join(self.statement(nesting, in_loop) for _ in range(count))

    def statement(self, nesting, in_loop):
        rng, roll = self.rng, self.rng.random()
        if nesting and roll < 0.13:
            yes, no = (self.statements(rng.randint(1, 2), nesting - 1, in_loop) for _ in range(2))
            return f"if {self.condition(2)} {{\n{yes}\n}} else {{\n{no}\n}}"
        if nesting and roll < 0.26:
            counter, limit = f"k{nesting}", self.leaf("u32")
            self.constants[counter] = "u32"
            body = self.statements(rng.randint(1, 3), nesting - 1, True)
            del self.constants[counter]
            return f"for (u32 {counter} = 0, end = {limit} % 7; {counter} < end; {counter}++) {{\n{body}\n}}"
        if nesting and roll < 0.29:
            cases = "\n".join(f"case {n}: {self.statement(0, False)} {rng.choice(['break;', ''])}" for n in range(3))
            return f"switch ({self.leaf('u32')} & 3) {{\n{cases}\n}}"
        if in_loop and roll < 0.4:
            return f"if {self.condition(1)} {rng.choice(['break', 'continue'])};"
        if self.effects and roll > 0.82:
            return rng.choice(self.effects)()
        if self.arrays and roll > 0.7:
            kind, element = rng.choice(self.arrays)
            return f"{element()} = {self.value(kind, 1)};"
        name, kind = rng.choice(list(self.variables.items()))
        # Folding the old value in keeps earlier statements alive.
        return f"{name} = ({kind})({name} {'+' if kind in FLOATS else '^'} {self.value(kind, 2)});"

    def element(self, array, length, member=""):
        def chosen():
            name, kind = self.rng.choice(list((self.variables | self.constants).items()))
            return f"{array}[(u32){_to_word(kind, name)} % {length}]{member}"

        return chosen


def _function(rng, name, earlier):
    parameters = {f"p{index}": rng.choice(TYPES) for index in range(rng.randint(1, 4))}
    scope, result = Scope(rng, parameters, earlier), rng.choice(TYPES)
    listed = ", ".join(f"{kind} {parameter}" for parameter, kind in parameters.items())
    body = f"{scope.statements(2, 1)}\nreturn {scope.value(result, 2)};"
    source = f"static __attribute__((noinline)) {result} {name}({listed}) {{\n{body}\n}}"
    return source, (name, result, tuple(parameters.values()))


def _atomics(scope):
    """Each cell has one operation, so the order of the threads does not matter. A thread's own word takes any."""
    rng = scope.rng

    def commuting():
        number, bits, space = rng.randrange(len(_COMMUTING)), rng.choice([32, 64]), rng.choice(["near", "far"])
        cell = f"&{space}->cells{bits}[{2 * number} + ({scope.leaf('u32')} & 1)]"
        return f"{_COMMUTING[number]}{cell}, {scope.value(f'u{bits}', 1)});"

    def returning():
        kind, space = rng.choice(INTEGERS), rng.choice(["LOCAL near", "GLOBAL far"]).split()
        place = f"({space[0]} {kind} *)&{space[1]}->by_thread[id][1] + {rng.randrange(64 // _bits(kind))}"
        name = rng.choice(["fetch_add", "fetch_sub", "fetch_or", "exchange_n", "swap_if"])
        call = f"ATOMIC({name}, {place}" if name != "swap_if" else f"SWAP_IF({kind}, {place}, {scope.leaf(kind)}"
        return f"out[{VARIABLES}] += {call}, {scope.leaf(kind)});"

    return [commuting, returning]


def _phase(rng, name, functions, is_first):
    uniform = Scope(rng, {f"s{index}": rng.choice(TYPES) for index in range(UNIFORMS)})
    scope = Scope(rng, {f"v{index}": rng.choice(TYPES) for index in range(VARIABLES)}, functions)
    lines = [
        f"{kind} {variable} = {_from_word(kind, words.format(index))};"
        for each, words in ((uniform, f"all[group * WORDS + {rng.randrange(999)} + {{}}]"), (scope, "in[{}]"))
        for index, (variable, kind) in enumerate(each.variables.items())
    ]
    element = rng.choice(TYPES)
    lines += [f"{element} array[{ARRAY}];", f"for (u32 i = 0; i < {ARRAY}; i++)"]
    lines += [f"array[i] = {_from_word(element, f'in[i + {VARIABLES}]')};", uniform.statements(3, 1)]
    scope.constants = uniform.variables | {"id": "u32"}
    scope.arrays = [(element, scope.element("array", ARRAY))]
    if is_first:
        lines += [f"near->by_thread[id][{index}] = in[{index}];" for index in range(2)]
        scope.effects = _atomics(scope)
        ending = [
            f"near->{member} = {scope.value(kind, 1)};" for member, kind in (("bytes[id]", "u8"), ("shorts[id]", "u16"))
        ]
    else:
        ending = []
        members = ("u8", "bytes", 96), ("u16", "shorts", 96), ("u32", "cells32", 16), ("u64", "cells64", 16)
        scope.places = [(kind, scope.element(f"near->{member}", length)) for kind, member, length in members]
        scope.places += [("u64", scope.element("near->by_thread", 96, "[1]"))]
        scope.places += [
            (kind, scope.element(f"((const GLOBAL {kind} *)all)", 256)) for kind in rng.sample(INTEGERS, 2)
        ]
    scope.places += scope.arrays
    lines += [scope.statements(rng.randint(3, 6), 2), *ending]
    results = [*scope.variables.items(), (scope.arrays[0][1](), element), *uniform.variables.items()]
    lines += [f"out[{index}] ^= {_to_word(kind, value)};" for index, (value, kind) in enumerate(results)]
    return f"PHASE({name}) {{\n" + "\n".join(lines) + "\n}"


def program(seed):
    """The source of `program<seed>`."""
    rng, name, parts, functions = random.Random(seed), f"program{seed}", [], []
    for index in range(rng.randrange(3)):
        source, signature = _function(rng, f"{name}_call{index}", tuple(functions))
        parts.append(source)
        functions.append(signature)
    parts += [_phase(rng, f"{name}_{phase}", functions, phase == "first") for phase in ("first", "second")]
    return "\n".join([*parts, f"PROGRAM({name})\n"])
