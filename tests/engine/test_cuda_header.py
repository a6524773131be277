"""What `engine/core/gpu/driver.py` says of the CUDA driver is what the toolkit's header says.

gcc lists the header's prototypes, and then checks static assertions about each of their types.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from weftline.engine.core.gpu import driver
from weftline.jit import types as t
from weftline.jit.layout import layout_of, measure

HEADER = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include", "cuda.h")
needs_header = pytest.mark.skipif(
    not (HEADER.exists() and shutil.which("gcc")), reason=f"this needs gcc and {HEADER}"
)
pytestmark = needs_header

SIGNATURES = {name: field.type for name, field in layout_of(driver.Driver).fields.items()}
CONSTANTS = {name: x for name, x in vars(driver).items() if name.startswith("CU")} | driver.FATAL
INTEGER_CLASS, POINTER_CLASS = 1, 5  # As `__builtin_classify_type` gives them.


def compile_c(source, *options):
    command = ["gcc", "-fsyntax-only", "-include", HEADER, *options, "-xc", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr


@pytest.fixture(scope="module")
def prototypes(tmp_path_factory):
    """{symbol: the C types of its result and its parameters}"""
    listing = tmp_path_factory.mktemp("header") / "prototypes"
    assert not compile_c("", "-aux-info", listing)
    found = re.findall(r"extern (\w+) (cu\w+) \((.*)\);", listing.read_text())
    return {
        name: [result, *([] if taken == "void" else taken.split(", "))]
        for result, name, taken in found
    }


def conditions_for(value, ours, *, is_pointee=False):
    """That the C expression has our type."""
    if isinstance(ours, t.Address):
        yield f"__builtin_classify_type({value}) == {POINTER_CLASS}"
        if isinstance(ours, t.Pointer) and ours.target != t.NONE:
            yield from conditions_for(f"*{value}", ours.target, is_pointee=True)
        return
    size = measure(ours)[0]
    yield f"__builtin_classify_type({value}) == {INTEGER_CLASS} && sizeof({value}) == {size}"
    if not (is_pointee and size == 1):  # Whether text is signed depends on the platform.
        yield f"((__typeof__({value}))-1 < 0) == {int(ours.dtype.kind == 'i')}"


def disagreements(prototypes, signatures, constants):
    claims = [(name, f"{name} == {value}") for name, value in constants.items()]
    for name, ours in signatures.items():
        theirs, types = prototypes.get(name, []), [ours.result, *ours.parameters]
        claims.append((name, str(int(len(theirs) == len(types)))))
        # A C program that uses the plain name must get this symbol, through a macro if need be.
        plain = re.sub(r"_v\d+$", "", name)
        claims.append((name, f'__builtin_strcmp(EXPANDED({plain}), "{name}") == 0'))
        for c_type, type_ in zip(theirs, types, strict=False):
            plain_type = "int" if c_type == "CUresult" else c_type  # No status is negative.
            claims += [(name, x) for x in conditions_for(f"(*({plain_type} *)0)", type_)]
    lines = ["#define QUOTED(x) #x", "#define EXPANDED(x) QUOTED(x)", "#line 1"]
    lines += [f'_Static_assert({condition}, "{name}");' for name, condition in claims]
    errors = compile_c("\n".join(lines), "-ftrack-macro-expansion=0")
    numbers = re.findall(r"^<stdin>:(\d+):\d+: error", errors, re.MULTILINE)
    assert numbers or "error" not in errors, errors
    return {claims[int(number) - 1][0] for number in numbers}


def test_every_signature_symbol_and_constant_agrees(prototypes):
    assert SIGNATURES and CONSTANTS
    assert disagreements(prototypes, SIGNATURES, CONSTANTS) == set()


@pytest.mark.parametrize(
    ("name", "borrowed"),
    [
        ("cuMemAlloc", "cuMemAlloc_v2"),  # The old symbol, whose addresses have 32 bits.
        ("cuInit_v2", "cuInit"),
        ("cuEventRecord", "cuEventQuery"),  # Too few parameters.
        ("cuMemFree_v2", "cuInit"),  # Too narrow.
        ("cuMemFree_v2", "cuEventQuery"),  # A pointer for an integer.
        ("cuDeviceTotalMem_v2", "cuDeviceGet"),  # A pointer to something too narrow.
        ("cuStreamCreate", "cuDevicePrimaryCtxRetain"),  # Signed.
    ],
)
def test_a_wrong_signature_is_noticed(prototypes, name, borrowed):
    assert disagreements(prototypes, {name: SIGNATURES[borrowed]}, {}) == {name}


def test_a_wrong_constant_is_noticed(prototypes):
    wrong = {"CUDA_ERROR_NOT_READY": 601, "CUDA_ERROR_INVENTED": 1}
    assert disagreements(prototypes, {}, wrong | {"CUDA_SUCCESS": 0}) == set(wrong)
