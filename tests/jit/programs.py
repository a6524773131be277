"""A seeded generator of kernels that must behave exactly as they do in plain Python.

It steers round the differences that docs/kernels.md lists. A variable keeps one type, Python
integers stay small, Python divisors are not zero, floats are in range before they become integers,
and the floats that a prange sums are whole numbers. NumPy itself says what type an operator gives.
"""

import contextlib
import random
from typing import NamedTuple

import numpy as np

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
DTYPES = [np.bool_, *INTEGERS, np.float32, np.float64]
TYPES = [*DTYPES, bool, int, int, int, float, float, np.float32, np.float64]
FLOATS = (float, np.float32, np.float64)
LAYOUTS = ["dense"] * 4 + ["reversed", "strided", "fortran", "swapped", "unaligned"]
OPERATORS = ["+", "+", "-", "-", "*", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^"]
COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]
RANKS = {"a": 1, "b": 1, "c": 1, "m": 2}

PRELUDE = """
@jit.function
def tame(x):
    return x if abs(x) < 100 else type(x)(3)


@jit.function
def note(log, x):
    log[0] = log[0] * 31 + x
    return x
"""


class Value(NamedTuple):
    text: str
    type: type


class Array(NamedTuple):
    name: str
    type: type
    rank: int


class Helper(NamedTuple):
    name: str
    array: Array
    parameter: type
    result: type


def spell(type_):
    return f"np.{type_.__name__}" if type_ in DTYPES else type_.__name__


def result_type(expression, *types):
    """The type that Python gives for operands `x` and `y` of these types, or None if it refuses."""
    operands = {name: type_(1) for name, type_ in zip("xy", types, strict=False)}
    try:
        with np.errstate(all="ignore"):
            return type(eval(expression, operands))
    except TypeError:
        return None


class Program:
    """`source` defines `kernel`, and `arguments(n)` builds the nth set of inputs for it."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.dtypes = {name: self.pick(DTYPES + DTYPES[-2:]) for name in (*RANKS, "s")}
        self.layouts = {name: self.pick(LAYOUTS) for name in RANKS}
        self.overlaps = self.chance(0.15)
        if self.overlaps:
            self.dtypes["b"] = self.dtypes["a"]
        self.lines, self.helpers, self.names, self.indent = [], [], 0, 0
        for _ in range(self.pick([0, 0, 1, 2])):
            self.define_helper()
        arrays = [Array(name, self.dtypes[name], rank) for name, rank in RANKS.items()]
        scalars = [Value("k", int), Value("f", float), Value("flag", bool)]
        scalars.append(Value("s", self.dtypes["s"]))
        results = [self.pick(TYPES), self.pick(TYPES)]
        self.define("kernel", "kernel", arrays, scalars, results, self.pick([2, 2, 3, 4]))
        self.source = PRELUDE + "\n".join(self.lines) + "\n"

    def pick(self, options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, line):
        self.lines.append("    " * self.indent + line)

    @contextlib.contextmanager
    def nested(self, heading, **changes):
        """An indented block. Names that are born in it are forgotten at its end."""
        self.emit(heading)
        scoped = ("scalars", "arrays", "counters", "assignable", "indent", *changes)
        saved = {name: getattr(self, name) for name in scoped}
        vars(self).update(changes, indent=self.indent + 1)
        yield
        vars(self).update(saved)

    # Functions

    def define(self, decorator, name, arrays, scalars, results, length):
        self.arrays, self.scalars, self.assignable, self.results = arrays, scalars, scalars, results
        self.counters, self.jumps, self.may_return = [], [], True
        self.emit(f"\n\n@jit.{decorator}")
        parameters = ", ".join(["log", *(x[0] for x in arrays + scalars)])
        with self.nested(f"def {name}({parameters}):"):
            self.block(length)
            for variable in self.scalars[len(scalars) :]:
                self.emit(f"note(log, {self.small(variable).text})")
            self.leave()

    def define_helper(self):
        like = self.pick(list(RANKS))
        array = Array("v", self.dtypes[like], RANKS[like])
        helper = Helper(self.fresh("helper"), array, self.pick(TYPES), self.pick(TYPES))
        self.define(
            "function", helper.name, [array], [Value("p", helper.parameter)], [helper.result], 1
        )
        self.helpers.append(helper)

    def leave(self):
        self.emit("return " + ", ".join(self.typed(type_, 1).text for type_ in self.results))

    # Expressions

    def small(self, value):
        """A Python integer from 0 to 99, which fits every dtype."""
        if value.type in FLOATS:
            return Value(f"abs(int(tame({value.text})))", int)
        if value.type is np.uint64:
            return Value(f"int({value.text} % 100)", int)
        return Value(f"(int({value.text}) % 100)", int)

    def convert(self, value, type_):
        if value.type is type_:
            return value
        unsafe = value.type in (*FLOATS, int) or (value.type is np.uint64 and type_ is int)
        if (type_ in INTEGERS and unsafe) or type_ is int:
            value = self.small(value)
        return Value(f"{spell(type_)}({value.text})", type_)

    def typed(self, type_, depth):
        return self.convert(self.expression(depth), type_)

    def expression(self, depth):
        if depth <= 0:
            return self.pick([self.literal, self.variable, self.variable, *[self.element] * 3])()
        rules = [self.binary] * 6 + [self.unary, self.comparison, self.choice, self.mathematics]
        rules += [self.cast, self.call, self.measure]
        return self.pick(rules)(depth - 1)

    def literal(self):
        value = self.pick([0, 1, 2, 3, 7, 64, 99, True, False, 0.0, 0.5, -1.5, 0.1, 1e10])
        return Value(f"({value})" if value < 0 else str(value), type(value))

    def variable(self):
        return self.pick(self.scalars + [Value(name, int) for name in self.counters])

    def element(self):
        array = self.pick(self.arrays)
        lengths = [f"{array.name}.shape[{axis}]" for axis in range(array.rank)]
        between = self.pick([", ", "]["])
        return Value(f"{array.name}[{between.join(map(self.index, lengths))}]", array.type)

    def index(self, length):
        if self.counters and self.chance(0.8):
            i, other = self.counters[-1], self.pick([*self.counters, "1", "2"])
            forms = [i, i, i, f"{i} - 1", f"-{i} - 1", f"-{i}", f"{i} - {other}", f"{i} // 2"]
            forms += [f"{length} - 1 - {i}", f"{i} - {length}", f"2 * {i} - {length}", other]
            risky = [f"{i} + {other}", f"3 - 2 * {i}", f"{i} * 3 - 7", f"np.int64({i}) + 1"]
            return self.pick(risky if self.chance(0.05) else forms)
        if self.chance(0.75):
            return str(self.pick([0, 1, -1, -2]))
        position = self.small(self.variable()).text
        if self.chance(0.15):
            position = f"note(log, {position})"
        return f"{spell(self.pick(INTEGERS))}({position} % 3)"

    def binary(self, depth, left=None):
        left, right = left or self.expression(depth), self.expression(self.random.randint(0, depth))
        symbol = self.pick(OPERATORS)
        if symbol == "**":
            right = Value("2", int) if {left.type, right.type} & {*FLOATS} else right
            right = Value("2", int) if np.uint64 in (left.type, right.type) else right
        if left.type in DTYPES or right.type in DTYPES:
            left, right = (self.small(x) if x.type is int else x for x in (left, right))
        elif symbol in ("/", "//", "%"):
            right = Value(f"({right.text} or {spell(right.type)}(3))", right.type)
        elif symbol in ("<<", ">>", "**") and right.type is int:
            right = right if right.text == "2" else Value(f"({right.text} & 3)", int)
        type_ = result_type(f"x {symbol} y", left.type, right.type)
        if type_ is None:
            return left
        text = f"({left.text} {symbol} {right.text})"
        grows = type_ is int and symbol in ("*", "**", "<<")
        return Value(f"({text} % 1009 - 300)" if grows else text, type_)

    def unary(self, depth):
        operand, form = (
            self.expression(depth),
            self.pick(["-{}", "+{}", "~{}", "not {}", "abs({})"]),
        )
        type_ = None if operand.type is bool else result_type(form.format("x"), operand.type)
        return Value(f"({form.format(operand.text)})", type_) if type_ else operand

    def comparison(self, depth):
        left, right = self.expression(depth), self.expression(0)
        text = f"{left.text} {self.pick(COMPARISONS)} {right.text}"
        if self.chance(0.2):
            return Value(f"bool({text} {self.pick(COMPARISONS)} {self.expression(0).text})", bool)
        return Value(f"({text})", result_type("x < y", left.type, right.type))

    def condition(self):
        first = self.pick([self.comparison, self.comparison, self.expression])(0).text
        if self.chance(0.3):
            return f"{first} {self.pick(['and', 'or', 'and not'])} {self.comparison(0).text}"
        return first

    def choice(self, depth):
        x = self.expression(depth)
        y = self.typed(x.type, 0)
        forms = ["min({}, {})", "max({}, {})", "max(({}, {}))", "({} or {})", "({} and {})"]
        forms += [f"({{}} if {self.condition()} else {{}})", f"({{}}, {{}})[{self.index('2')} % 2]"]
        return Value(self.pick(forms).format(x.text, y.text), x.type)

    def mathematics(self, depth):
        x = self.typed(float, depth).text
        forms = [
            (f"math.sqrt(abs({x}))", float),
            (f"math.fabs({x})", float),
            (f"math.copysign(2.0, tame({x}))", float),
            (f"math.fmod(tame({x}), 1.5)", float),
            (f"math.ldexp(tame({x}), {self.small(self.variable()).text})", float),
            (f"math.modf({x})[{self.pick('01')}]", float),
            (f"math.frexp({x})[0]", float),
            (f"divmod({x}, 2.5)[{self.pick('01')}]", float),
            (f"{self.pick(['math.floor', 'math.ceil', 'math.trunc', 'round'])}(tame({x}))", int),
            (f"math.{self.pick(['gcd', 'lcm'])}(int(tame({x})), 12)", int),
            (f"math.{self.pick(['isnan', 'isinf', 'isfinite'])}({x})", bool),
        ]
        return Value(*self.pick(forms))

    def cast(self, depth):
        return self.typed(self.pick(TYPES), depth)

    def call(self, depth):
        for helper in self.random.sample(self.helpers, len(self.helpers)):
            if arrays := [x.name for x in self.arrays if x[1:] == helper.array[1:]]:
                given = self.pick(["", "p="]) + self.typed(helper.parameter, depth).text
                return Value(f"{helper.name}(log, {self.pick(arrays)}, {given})", helper.result)
        return Value(f"note(log, {self.small(self.expression(depth)).text})", int)

    def measure(self, depth):
        view = self.view().name if self.chance(0.5) else self.pick(self.arrays).name
        form = self.pick(["len({})", "{}.size", "{}.shape[-1]", "{}.ndim"])
        return Value(form.format(view), int)

    def view(self):
        array = self.pick(self.arrays)
        forms = [(self.slice(), array.rank)]
        if array.rank == 2:
            rows, columns = (self.index(f"{array.name}.shape[{axis}]") for axis in (0, 1))
            forms += [(rows, 1), (f"{self.slice()}, {columns}", 1), (f"{rows}, {self.slice()}", 1)]
            forms += [(f"{self.slice()}, {self.slice()}", 2)]
        subscripts, rank = self.pick(forms)
        return Array(f"{array.name}[{subscripts}]", array.type, rank)

    def slice(self):
        wild = f"note(log, {self.small(self.variable()).text} % 7) - 3"
        step = self.pick(["", "", "", "1", "2", "-1", "-1", wild])
        ends = [self.pick(["", "", "1", "-99", wild]), self.pick(["", "", "-1", "99"])]
        return ":".join([*(ends[::-1] if step.startswith("-") else ends), step])

    # Statements

    def block(self, length):
        simple = [self.assign, self.update, self.store, self.store, self.unpack, self.name_view]
        simple += [self.name_local, self.exit]
        compound = [self.branch, self.count, self.count, self.repeat, self.reduce]
        for _ in range(length):
            nests = self.chance({1: 0.65, 2: 0.25, 3: 0.1}.get(self.indent, 0))
            self.pick(compound if nests else simple)()

    def declare(self, value):
        variable = Value(self.fresh("x"), value.type)
        self.emit(f"{variable.text} = {value.text}")
        self.scalars, self.assignable = [*self.scalars, variable], [*self.assignable, variable]
        return variable

    def assign(self):
        self.declare(self.expression(self.pick([0, 1, 2])))

    def update(self):
        if not self.assignable:
            return self.store()
        target = self.pick(self.assignable)
        value = self.convert(self.binary(1, target), target.type)
        self.emit(f"{target.text} = {value.text}" + (" % 211" if target.type is int else ""))

    def store(self):
        target, value = self.element(), self.expression(self.pick([1, 1, 2]))
        if target.type in INTEGERS and not (
            value.type in DTYPES and np.can_cast(value.type, target.type)
        ):
            value = self.convert(value, target.type)
        symbol = self.pick(["", "", "", "+", "*", "-", "//", "^"])
        if symbol and result_type(f"x {symbol} y", target.type, target.type) is target.type:
            return self.emit(f"{target.text} {symbol}= {self.convert(value, target.type).text}")
        self.emit(f"{target.text} = {value.text}")

    def unpack(self):
        x, y = (self.pick([*self.assignable, self.element(), self.element()]) for _ in range(2))
        values = f"{self.convert(y, x.type).text}, {self.convert(x, y.type).text}"
        if self.chance(0.4):
            pair = self.fresh("pair")
            self.emit(f"{pair} = {values}")
            values = pair
        self.emit(f"{x.text}, {y.text} = {values}")

    def name_view(self):
        view, name = self.view(), self.fresh("view")
        self.emit(f"{name} = {view.name}")
        if self.chance(0.3):
            with self.nested(f"if {self.condition()}:"):
                self.emit(f"{name} = {name}[::-1]")
        self.arrays = [*self.arrays, view._replace(name=name)]

    def name_local(self):
        shape = self.pick([(48,), (5,), (20, 20)])
        array = Array(self.fresh("scratch"), self.pick(DTYPES), len(shape))
        self.emit(f"{array.name} = jit.local({shape}, {spell(array.type)})")
        self.emit(f"{array.name}[{', '.join('1' * array.rank)}] = {self.typed(array.type, 0).text}")
        self.arrays = [*self.arrays, array]

    def exit(self):
        way = self.pick([*self.jumps * 3, *["return"] * self.may_return, "raise", "assert"])
        rare = f"{self.small(self.element()).text} % 13 == 7"
        if way == "assert":
            return self.emit(f"assert not {rare}, 'unlucky'")
        with self.nested(f"if {self.condition() if way in self.jumps else rare}:"):
            if way == "return":
                return self.leave()
            self.emit("raise KeyError('stop')" if way == "raise" else way)

    def branch(self):
        headings = [f"if {self.condition()}:", f"elif {self.condition()}:", "else:"]
        for heading in [headings[0], *(x for x in headings[1:] if self.chance(0.4))]:
            with self.nested(heading):
                self.block(self.pick([1, 2]))

    def bounds(self):
        n = f"len({self.pick(self.arrays).name})"
        forms = [*[n] * 5, f"1, {n} - 1", f"{n} - 1, -1, -1", f"0, {n}, 2", f"-3, {n} - 3", "3"]
        forms += [f"{n} - 2, -4, -3", f"{n} + 1", f"0, {n}, {self.small(self.variable()).text} % 9"]
        return self.pick(forms)

    def loop_body(self):
        self.store()
        self.block(self.pick([0, 1, 2]))
        if self.chance(0.3):
            self.exit()

    def otherwise(self):
        if self.chance(0.25):
            with self.nested("else:"):
                self.block(1)

    def count(self):
        i = self.fresh("i")
        changes = {"counters": [*self.counters, i], "jumps": ["break", "continue"]}
        with self.nested(f"for {i} in range({self.bounds()}):", **changes):
            self.loop_body()
        self.otherwise()

    def repeat(self):
        i = self.fresh("i")
        self.emit(f"{i} = -1")
        changes = {"counters": [*self.counters, i], "jumps": ["break", "continue"]}
        with self.nested(f"while {i} < 4 and ({i} < 1 or {self.condition()}):", **changes):
            self.emit(f"{i} += 1")
            self.loop_body()
        self.otherwise()

    def reduce(self):
        """The total starts as a Python constant, and takes on the type of its terms."""
        i, total, type_ = self.fresh("i"), self.fresh("total"), self.pick(TYPES)
        forms = ["{0} = max({0}, {1})", "{0} = min({1}, {0})", "{0} += {1}", "{0} = {1} + {0}"]
        if type_ is not np.bool_:
            forms += ["{0} -= {1}", "{0} = {0} + {1} - {1}"]
        if type_ in (*INTEGERS, np.bool_):
            forms += ["{0} *= {1}"]
        self.emit(f"{total} = {self.pick(['False', 'True'] if type_ is np.bool_ else ['0', '1'])}")
        changes = {"counters": [*self.counters, i], "jumps": ["continue"], "may_return": False}
        kind = self.pick(["jit.prange", "jit.prange", "range"])
        with self.nested(f"for {i} in {kind}({self.bounds()}):", assignable=[], **changes):
            self.block(self.pick([0, 1, 2]))
            term = self.expression(1)
            term = self.small(term) if type_ in FLOATS else term
            self.emit(self.pick(forms).format(total, self.convert(term, type_).text))
        self.otherwise()
        self.declare(Value(f"{spell(type_)}({total})", type_))

    # Inputs

    def arguments(self, number):
        rng = np.random.default_rng([self.seed, number])
        length = int(rng.integers(0, 4) if number == 0 else rng.integers(4, 14 * number))
        arrays = {}
        for name, rank in RANKS.items():
            shape = [length + int(rng.choice([*[0] * 14, 1, 3])) for _ in range(rank)]
            arrays[name] = lay_out(draw(rng, self.dtypes[name], shape), self.layouts[name])
        if self.overlaps:
            arrays["b"] = arrays["a"][1:]
        k, f, flag = int(rng.integers(-9, 9)), float(rng.normal()), bool(rng.integers(2))
        scalar = draw(rng, self.dtypes["s"], [1])[0]
        return [np.zeros(1, np.int64), *arrays.values(), k, f, flag, scalar]


def edge_values(dtype):
    if dtype is np.bool_:
        return np.array([False, True])
    if dtype in INTEGERS:
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
        values = {low, low + 1, -7, -1, 0, 1, 2, 7, bits - 1, bits, high // 2 + 1, high - 1, high}
        return np.array(sorted(value for value in values if value >= low), dtype)
    limits = np.finfo(dtype)
    sizes = [0.0, limits.smallest_subnormal, 0.1, 0.5, 1, 2.5, 7, 2.0**63, limits.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)


def draw(rng, dtype, shape):
    ordinary = rng.integers(-20, 20, shape) / 4 if dtype in FLOATS else rng.integers(-4, 12, shape)
    ordinary = ordinary > 3 if dtype is np.bool_ else ordinary.astype(dtype)
    return np.where(rng.random(shape) < 0.15, rng.choice(edge_values(dtype), shape), ordinary)


def lay_out(values, layout):
    """The same values, held in memory another way."""
    match layout:
        case "reversed":
            return np.flip(np.flip(values).copy())
        case "strided":
            return np.repeat(values, 3, axis=-1)[..., ::3]
        case "fortran":
            return np.asfortranarray(values)
        case "swapped":
            return values.astype(values.dtype.newbyteorder())
        case "unaligned":
            return np.ndarray(values.shape, values.dtype, bytearray(b"." + values.tobytes()), 1)
    return values
