"""The twin of a piece of PTX: the IR that it was made from, compiled for the host.

Each access to memory first asks `double_reach` in kernels.c where its bytes are.
"""

import ctypes
import hashlib
import itertools
import re

from weftline.jit import backend, cache, gpus

REGISTERS = ("tid", "ctaid", "ntid", "nctaid")

_NAME = r'[%@](?:"[^"]*"|[\w.]+)'
_TYPE = r"<\d+ x \w+>|\[\d+ x \w+\]|\w+"
_POINTER = rf"(?:{_TYPE})\*? (?P<pointer>{_NAME}|null)"
_ACCESSES = [
    re.compile(rf"\s*{_NAME} = load (?:atomic )?(?P<type>{_TYPE}), {_POINTER}"),
    re.compile(rf"\s*store (?:atomic )?(?P<type>{_TYPE}) .*, {_POINTER}"),
    re.compile(rf"\s*{_NAME} = (?:atomicrmw \w+|cmpxchg(?: weak)?) {_POINTER}, (?P<type>{_TYPE})"),
]
_ANY_ACCESS = re.compile(rf"\s*(?:{_NAME} = )?(?:load|store|atomicrmw|cmpxchg) ")
_INTRINSIC_OF_POINTER = re.compile(r'call .*@"llvm\.(?P<name>[\w.]+)"\(.*\bptr\b')
_REGISTER = re.compile(r'call i32 @"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x"\(\)')
_ALLOCA = re.compile(rf"\s*({_NAME}) = alloca ")
_ENTRY = re.compile(r'^define ptx_kernel void @"(\w+)"\((.*)\)', re.MULTILINE)
_CONSTANT = re.compile(rf"^({_NAME}) = [\w ]*?(?:constant|global) ({_TYPE})", re.MULTILINE)
_DECLARATIONS = [
    "declare ptr @double_reach(ptr, i64, i64) nounwind",
    "declare i32 @double_special_register(i32) nounwind",
]


def accompany_ptx(library, folder):
    """From now on all PTX gets a twin, and its IR is left in `folder` for `assembling.py`."""
    make_ptx, known = gpus.ptx_for, {}

    def ptx_for(text, architecture):
        # Texts that differ only in dead code give the same PTX, but their twins run that code.
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        ptx = make_ptx(text, architecture) + f"// {digest}\n".encode()
        if ptx not in known:
            twin = twin_of(text)
            image = cache.fetch(
                f"twin {twin}", lambda: backend.compile_object(twin, effort="light")
            )
            tables = ["twin.entries", "twin.constants"]
            known[ptx] = code = backend.Code(image, tables)
            library.double_register(ptx, *(ctypes.c_void_p(code.address(x)) for x in tables))
            (folder / f"{digest}.ll").write_text(text)
        return ptx

    gpus.ptx_for = ptx_for


def twin_of(text):
    host = _REGISTER.sub(
        lambda found: f"call i32 @double_special_register(i32 {REGISTERS.index(found[1])})",
        text.replace("define ptx_kernel ", "define internal "),
    )
    return "\n".join([*_checked(host), *_DECLARATIONS, *_entries(text), _constants(text)])


def _checked(text):
    numbers, variables = itertools.count(), set()
    for line in text.splitlines():
        if line.startswith("define "):
            variables = set()
        elif found := _ALLOCA.match(line):
            variables.add(found[1])
        # From the right, so that the places of the others stay as they are.
        for (start, end), size, alignment in reversed(_accesses_in(line)):
            if (pointer := line[start:end]) not in variables:
                reached = f"%reached.{next(numbers)}"
                arguments = f"ptr {pointer}, i64 {size}, i64 {alignment}"
                yield f"  {reached} = call ptr @double_reach({arguments})"
                line = line[:start] + reached + line[end:]
        yield line


def _accesses_in(line):
    """For each, where its pointer is in the line, its size and its alignment."""
    if _ANY_ACCESS.match(line):
        for pattern in _ACCESSES:
            if found := pattern.match(line):
                size = f"ptrtoint (ptr {_after(found['type'], 'null')} to i64)"
                stated = re.search(r", align (\d+)", line)
                return [(found.span("pointer"), size, stated[1] if stated else size)]
    elif not (found := _INTRINSIC_OF_POINTER.search(line)):
        return []
    elif found["name"].startswith(("memcpy", "memmove", "memset")):
        size = re.search(r"i64 ([^,]+), i1 ", line)[1]
        return [(x.span(1), size, 1) for x in re.finditer(rf"ptr ({_NAME})", line)]
    raise NotImplementedError(f"the double cannot check this access: {line.strip()}")


def _after(type_, pointer):
    return f"getelementptr ({type_}, ptr {pointer}, i32 1)"


def _entries(text):
    """For each, a function that takes its parameters as an array of words. Then their table."""
    rows = []
    for name, parameters in _ENTRY.findall(text):
        types = [parameter.split()[0] for parameter in parameters.split(", ")]
        assert set(types) <= {"ptr", "i64"}, parameters
        yield f'@{name}.name = private constant [{len(name) + 1} x i8] c"{name}\\00"'
        yield f"define internal void @{name}.run(ptr %words) {{"
        for at, type_ in enumerate(types):
            yield f"  %place{at} = getelementptr i64, ptr %words, i64 {at}"
            yield f"  %word{at} = load {type_}, ptr %place{at}"
        arguments = ", ".join(f"{type_} %word{at}" for at, type_ in enumerate(types))
        yield f"  call void @{name}({arguments})\n  ret void\n}}"
        rows.append(f"ptr @{name}.name, ptr @{name}.run, i64 {len(types)}")
    yield _table("twin.entries", "{ptr, ptr, i64}", rows)


def _constants(text):
    rows = [f"ptr {name}, ptr {_after(type_, name)}" for name, type_ in _CONSTANT.findall(text)]
    return _table("twin.constants", "{ptr, ptr}", rows)


def _table(name, type_, rows):
    items = [*(f"{type_} {{{row}}}" for row in rows), f"{type_} zeroinitializer"]
    return f"@{name} = constant [{len(items)} x {type_}] [{', '.join(items)}]"
