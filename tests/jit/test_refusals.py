"""Code outside the language gets a CompileError that points at it, and nothing worse."""

import math
import pickle
import random
import textwrap
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding as llvm

from tests.children import run_script
from tests.jit.loading import load
from weftline import jit
from weftline.jit import types as t
from weftline.jit.pipeline import lower_kernel

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning")

SURROUNDINGS = """
from collections.abc import Callable
from weftline.jit import lowlevel
TABLE, NAMES, HUGE, SHAPE = np.zeros(3), ["a"], 2**64, (2, 3)
class Awkward:
    def __hash__(self): raise RuntimeError("no hash")
    def __eq__(self, other): raise RuntimeError("no equality")
    broken = property(lambda self: 1 / 0)
    fresh = property(lambda self: [])
awkward = Awkward()
def plain(v): return v
@jit.function
def twice(v, by=2): return v * by
@jit.function
def first(v): return v[0]
@jit.function
def bump(v): v[0] += 1; return 1
@jit.function
def forever(v): return forever(v)
@jit.function
def vague(v: Callable, w: Callable[..., int] = 1): return v
@jit.function
def unknown(v: "Missing") -> "Missing": return v
@jit.function
def scratch(): return jit.local(3)[1:]
"""


def kernel_with(folder, body):
    heading = "@jit.kernel\ndef kernel(x, m, n, f):\n"
    return load(folder, SURROUNDINGS + heading + textwrap.indent(body, "    ")).kernel


def refusal(kernel):
    with pytest.raises(jit.CompileError) as caught:
        kernel(np.zeros(4, np.uint8), np.zeros((2, 2)), 3, 0.5)
    return caught.value


def underlined(error):
    _, code, caret = str(error).splitlines()
    return code[caret.index("^") : len(caret)]


# What is between « and » must be underlined. After the arrow is a part of the reason.
CASES = """
y = «[1, 2]» → a list
y = «{1: 2}» → a dict
y = «{1}» → a set
y = «[i for i in x]» → comprehension
y = max(«(i for i in x)») → generator
y = «lambda: 1» → lambda
y = «f"{n}"» → f-string
y = («z := 1») → :=
y = «m @ m» → @
y = «n in (1, 2)» → `in`
y = «n not in (1, 2)» → not in
a, «*b» = 1, 2 → unpacking
twice(«*x») → unpacking
«twice(**x)» → unpacking
«del n» → del
«import os» → import
«from os import path» → import
«global TABLE» → global
«def inner(): pass» → nested function
«class Inner: pass» → class
«with x: pass» → with
«try: pass»\\nfinally: pass → try
«match n:»\\n    case 1: pass → match
«yield n» → yield
«raise» → the form to use
«raise ValueError("a", "b")» → the form to use
«raise ValueError("a") from None» → the form to use
«raise n» → must be a constant
«raise twice» → not an exception class
raise ValueError(«n») → constant string
assert n, «f» → constant string
y = «missing» → not defined
y = «TABLE»[0] → pass it as an argument
y = «NAMES[0]» → expected an array
y = «HUGE» → 64 bits
y = f / «2**64» → 64 bits
y = «10**10**10» → 64 bits
y = «1j + f» → expected a number
y = «"é" + n» → expected a number
é = 1; y = é + «missing» → not defined
y = «None + 1» → expected a number
y = «x + 1» → loop over its elements
«x += 1» → loop over its elements
y = «x == x» → loop over its elements
if «x»: pass → loop over its elements
y = «f & 1» → needs integers
y = «~f» → not defined for
y = «-(x[0] > 0)» → not defined for
y = «(x[0] > 0) - (x[1] > 0)» → cannot be subtracted
y = «x[0] + 256» → out of bounds for uint8
y = «np.int64(n) * 0x9E3779B97F4A7C15» → out of bounds for int64
«x[0]» = -1 → out of bounds for uint8
y = «n is f» → use ==
y = «x.shape < m.shape» → == and !=
y = «x if n else m» → no common type
y = «n or None» → no common type
y = «x[f]» → expected an integer
y = «x[n / 2]» → divide with //
y = «x[True]» → expected an integer
y = «x[x]» → expected a number
y = «x[None]» → expected a number
y = «x[...]» → expected a number, got '...'
y = «x[f:]» → expected an integer
y = «x[0, 0]» → too many
y = «n[0]» → expected an array
y = «x.shape[1]» → out of range
y = «()[n]» → out of range
y = «m.shape[1:]» → one integer
y = «(x, m)[n]» → no common type
«m[0]» = 1 → loop over its elements
«x[:]» = 0 → loop over its elements
«x[0]» = x → expected a number
«x.shape[0]» = 1 → expected an array
«x.shape» = 1 → cannot be assigned
«a, b» = x → cannot unpack
«a, b» = 1, 2, 3 → cannot unpack
y = «m.T» → no .T
y = «x.sum()» → no .sum; loop over
y = «f.real» → no attribute
y = «math.missing» → no attribute
y = «awkward.broken» → division by zero
y = «awkward.fresh» → computed on each use
y = «awkward == awkward» → no equality
«awkward()» → cannot be called
«plain(n)» → mark it with @jit.function
«print(n)» → .__wrapped__
«np.zeros(3)» → jit.local
«np.ones_like(x)» → jit.local
«np.sum(x)» → loop over the elements
«sum(x)» → loop over the elements
«np.add(n, f)» → Python's operator
«np.clip(f, 0, 1)» → np.minimum
«np.where(n, f, 0)» → if condition else
«np.iinfo(x.dtype)» → in a global
«np.gcd(n, n)» → use math.gcd
«np.sort(x)» → write it out
«np.random.rand()» → draw the numbers
«np.exp(x)» → loop over its elements
«np.exp(f, x)» → no `out`
«np.exp(f, dtype=np.float32)» → other option
«np.maximum(f)» → two numbers
«np.maximum(x[0], -1)» → out of bounds for uint8
«np.sign(f > 0)» → not defined for bool
«f.astype(np.float32)» → calling the type
«np.float16(f)» → cannot be called
«n()» → cannot be called
«int("3")» → expected a number
«float("three")» → expected a number
«int(f, 10)» → cannot be called
«len(n)» → no len()
«len(x, x)» → too many
«min(x)» → several numbers
«max(n, f, key=abs)» → key
«round(f, 2)» → too many
«math.sqrt()» → missing
«math.sqrt(x)» → loop over its elements
«math.gcd(f, 2)» → expected an integer
«math.isclose(f, f, tolerance=1)» → tolerance
«math.isclose(x, f)» → expected a number
«type(bump(x))» → assign this value
«twice()» → missing
«twice(1, 2, 3)» → too many
«twice(n, times=3)» → times
«twice(math)» → not a value
«y = twice» → needs an annotation
«y = unknown» → Missing
y = «range(3)» → looped over
for i in «x»: pass → goes over range
for i in «enumerate(x)»: pass → goes over range
for i in «range(f)»: pass → expected an integer
for i in «range()»: pass → one to three
for «i, j» in range(n): pass → cannot unpack
«y»: np.int8 = x[0] → cast it
y = «z»; z = 1 → before it is assigned
if n: y = 1\\nreturn «y» → not assigned on every path
for i in range(n): pass\\nreturn «i» → not assigned on every path
y = x\\nif n: y = 1\\nreturn «y» → depends on the path
y = 0\\nwhile n: y = («y», 1) → depends on the path
if n: return 1\\n«return 1, 2» → the same type
«return x» → array argument
«return (1, (2, 3))» → array argument
«return "text"» → not a value
y = «jit.local(n)» → must be a constant
y = «jit.local(-1)» → not a shape
y = «jit.local(2.0)» → not a shape
y = «jit.local(3, complex)» → not a compiled type
y = «jit.local(3, Callable)» → not a compiled type
y = «jit.local((100, 100))» → at most
y = m[0]\\nfor i in range(n):\\n    z = y\\n    y = «jit.local(2)» → reuses
y = m[0], 1\\nwhile n: y = «jit.local(2)»[:], 2 → reuses
for i in jit.prange(n): «break» → break
for i in jit.prange(n):\\n    while n: «return» → return
for i in jit.prange(n): y = i\\nreturn «y» → each iteration has its own
for i in jit.prange(n): f = «f» / 2 → each iteration has its own
for i in jit.prange(n): f = i - «f» → each iteration has its own
for i in jit.prange(n): «f» += 1; f *= 2 → each iteration has its own
for i in jit.prange(n): f += 1; x[i] = «f» → no value until
for i in jit.prange(n): f += «f» → no value until
for i in jit.prange(n): «f += x» → expected a number
«for i in jit.prange(n): x += 1» → expected a number
min = max\\nfor i in jit.prange(n): f = min(«f», i) → each iteration has its own
"""


@pytest.mark.parametrize("case", CASES.strip().splitlines())
def test_the_error_underlines_the_cause(tmp_path, case):
    marked, reason = case.replace("\\n", "\n").split(" → ")
    error = refusal(kernel_with(tmp_path, marked.replace("«", "").replace("»", "")))
    before, cause = marked.split("»")[0].split("«")
    lines = Path(error.filename).read_text(encoding="utf-8").splitlines()
    assert reason in error.reason
    assert underlined(error) == cause
    assert error.line == lines.index("def kernel(x, m, n, f):") + 2 + before.count("\n")
    assert str(error).startswith(f"{error.filename}:{error.line}: in kernel: ")


@pytest.mark.parametrize(
    ("body", "cause", "reason"),
    [
        ("first(n)", "v[0]", "expected an array"),
        ("forever(n)", "forever(v)", "recursion"),
        ("scratch()", "return jit.local(3)[1:]", "cannot be returned"),
    ],
)
def test_an_error_in_a_helper_points_into_the_helper(tmp_path, body, cause, reason):
    error = refusal(kernel_with(tmp_path, body))
    assert underlined(error) == cause
    assert reason in error.reason


def test_a_0d_array_in_place_of_a_number_is_not_to_be_looped_over(tmp_path):
    with pytest.raises(jit.CompileError, match=r"take its element with \[\(\)\]"):
        kernel_with(tmp_path, "return x + 1")(np.zeros(()), 0, 0, 0)
    assert kernel_with(tmp_path, "return x[()] + 1")(np.zeros(()), 0, 0, 0) == 1


def test_an_error_in_a_helper_names_the_call(tmp_path):
    error = refusal(kernel_with(tmp_path, "first(n)"))
    last_line = len(Path(error.filename).read_text().splitlines())
    assert error.__notes__ == [f"called from {error.filename}:{last_line}"]
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize(
    ("signature", "cause"),
    [
        ("x, m, n, f, *rest", "rest"),
        ("x, m, n, f, **rest", "rest"),
        ("x, m, n: np.int8, f: np.int8", "f: np.int8"),
    ],
)
def test_a_bad_parameter_is_underlined(tmp_path, signature, cause):
    kernel = load(tmp_path, f"@jit.kernel\ndef kernel({signature}):\n    pass").kernel
    assert underlined(refusal(kernel)) == cause


def test_absurd_programs_compile_or_are_refused():
    child = run_script(
        f"""
        import pathlib, sys, tempfile
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        from tests.jit.loading import load
        from weftline import jit

        def helpers(depth, call):
            text = "@jit.function\\ndef h0(n): return n + 1\\n"
            for k in range(depth):
                text += f"@jit.function\\ndef h{{k + 1}}(n): return {{call.format(k)}}\\n"
            return text

        loops = [
            " " * k + line for k in range(19) for line in (f"c{{k}} = 0", "for i in range(n):")
        ]
        loops += [" " * 19 + "; ".join(f"c{{k}} += 1" for k in range(19)), "return c0"]
        programs = dict(
            long_sum=("", ["return " + "+".join(["n"] * 200)]),
            longer_sum=("", ["return " + "+".join(["n"] * 900)]),
            long_and=("", ["return " + " and ".join(["n"] * 3000)]),
            long_comparison=("", ["return " + "<".join(["n"] * 3000)]),
            long_max=("", ["return max(" + ",".join(["n"] * 3000) + ")"]),
            long_elif=("", ["if n == 0: return 0"] + ["elif n == 2: return 0"] * 400),
            long_table=("T = tuple(range(500))\\n", ["return T[n]"]),
            doubling_tuple=("", ["n = n, n"] * 60),
            many_locals=("", ["jit.local(8192)[n] = 1"] * 300),
            deep_calls=(helpers(300, "h{{0}}(n)"), ["return h300(n)"]),
            doubling_calls=(helpers(28, "h{{0}}(h{{0}}(n))"), ["return h28(n)"]),
            deep_loops=("", loops),
        )
        with tempfile.TemporaryDirectory() as folder:
            for name, (before, lines) in programs.items():
                source = before + "@jit.kernel\\ndef kernel(n):\\n " + "\\n ".join(lines)
                try:
                    print(name, load(pathlib.Path(folder), source).kernel(1), flush=True)
                except jit.CompileError as error:
                    assert error.filename.startswith(folder) and "^" in str(error)
                    print(name, "refused", flush=True)
        """
    )
    outcomes = dict(line.split() for line in child.stdout.splitlines())
    compiled = {name: value for name, value in outcomes.items() if value != "refused"}
    assert len(outcomes) == 12
    assert compiled == {"long_sum": "200", "long_table": "1"}


ATOMS = """x m n f y z x[0] m[0] m[n,0] x[1:] x.shape x.dtype () (n,f) (x,m) SHAPE 0 1 -1 2 300 0.5
1e400 2**63 True None ... 'f4' b'' 1j math np.float32 np.uint64(n) np.int8(3) np.bool_(n) int range
twice vague unknown awkward Callable ValueError jit.local(2) jit.local(()) n>0 m[0,0]>0"""
CALLEES = """abs bool divmod float int len max min pow range round type np.uint8 np.float32 twice
first vague unknown jit.local jit.prange x.dtype.type y"""
OPERATORS = "+ - * / // % ** << >> & | ^ == != < >= is and or"
EVERY_CALLEE = [*CALLEES.split(), *(f"math.{name}" for name in dir(math) if name[0] != "_")]


def nonsense(seed):
    """A few statements that are valid Python, put together with no regard for types."""
    rng = random.Random(seed)

    def expression(depth=2):
        if rng.random() > 0.4 * depth:
            return f"({rng.choice(ATOMS.split() if rng.random() < 0.6 else 'nnfyz')})"
        a, b, c = (expression(depth - 1) for _ in range(3))
        callee = rng.choice(rng.choice([CALLEES.split(), EVERY_CALLEE]))
        forms = [
            f"{a} {rng.choice(OPERATORS.split())} {b}",
            f"{callee}({a})",
            f"{callee}({a}, {b})",
        ]
        forms *= 3
        forms += [f"{callee}()", f"{callee}({a}, {b}, {c})", f"{callee}({a}, dtype={b})"]
        forms += [f"{a}[{b}]", f"{a}[{b}, {c}]", f"{a}[{b}::{c}]", f"{a} if {b} else {c}"]
        forms += [f"-{a}", f"~{a}", f"not {a}", f"{a} < {b} < {c}", f"{a}, {b}", f"{a}.size"]
        return f"({rng.choice(forms)})"

    def statement(depth):
        a, b, name = expression(), expression(1), rng.choice("yz")
        forms = [f"{name} = {a}"] * 4 + [f"{name} += {a}", f"{name} = max({name}, {a})", a]
        forms += [f"y, z = {a}", f"x[{b}] = {a}", f"{name}[0] -= {b}", f"{name}: {b} = {a}"]
        forms += [f"return {a}", f"assert {a}", f"raise {b}"]
        if depth and rng.random() < 0.5:
            loops = [f"while {b}:", f"for i in range({b}):", "for i in jit.prange(n):"]
            heading = rng.choice([f"if {b}:", "if n:", *loops])
            jump = rng.choice(["pass", "pass", "break", "continue"]) if heading in loops else "pass"
            body = textwrap.indent(f"{statement(depth - 1)}\n{jump}", "    ")
            return f"{heading}\n{body}" + rng.choice(["", f"\nelse: {name} = {b}"])
        return rng.choice(forms)

    start = f"y, z = {expression(0)}, {rng.choice(['0', '0.5', 'n', 'x[0]'])}".replace("(y)", "n")
    return "\n".join([start.replace("(z)", "f"), statement(2), rng.choice(["", "return z"])])


def lower_or_refuse(folder, body):
    """Whether the body compiles. LLVM checks the code, which is never run."""
    arrays = t.Array(t.Scalar("u", 1), 1, True), t.Array(t.FLOAT32, 2, False)
    source = kernel_with(folder, body)._source
    try:
        lowered = lower_kernel("entry", source, (*arrays, t.PY_INT, t.PY_FLOAT))
    except jit.CompileError as error:
        assert error.filename == source.filename, body
        assert underlined(error), body
        return False
    except Exception as error:
        error.add_note(body)
        raise
    llvm.parse_assembly(lowered.text).verify()
    return True


def test_ill_typed_programs_compile_or_are_refused(tmp_path):
    compiled = [lower_or_refuse(tmp_path, nonsense(seed)) for seed in range(500)]
    assert 50 < sum(compiled) < 450


@pytest.mark.parametrize("callee", EVERY_CALLEE)
def test_no_function_takes_what_is_not_a_number(tmp_path, callee):
    for arguments in ("m, m, m", "None, 'a'", "awkward", "n, n, nothing=1"):
        assert not lower_or_refuse(tmp_path, f"{callee}({arguments})"), arguments


@pytest.mark.parametrize("decorator", [jit.kernel, jit.function])
@pytest.mark.parametrize(
    ("args", "options"), [((), {}), ((), {"parallel": True}), (("void(f8[:])",), {})]
)
def test_a_decorator_says_that_it_takes_none_of_numbas_options(decorator, args, options):
    with pytest.raises(TypeError, match=f"write @jit.{decorator.__name__} with no parentheses"):
        decorator(*args, **options)
