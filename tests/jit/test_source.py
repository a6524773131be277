"""A kernel's source is found wherever Python keeps it, and is the source of the running code."""

import functools
import importlib
import os
import re
import subprocess
import sys
import textwrap
import zipfile

import numpy as np
import pytest

from tests.children import run_script
from weftline import jit

HEADER = "from weftline import jit\n"
ADD = "@jit.kernel\ndef f(x):\n    return x + {}\n"
FACTORY = "def make():\n    @jit.kernel\n    def f(x):\n        return x + {}\n    return f\n"


@pytest.fixture
def path(tmp_path, monkeypatch):
    """The file of a module called `subject`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "subject.py"
    sys.modules.pop("subject", None)


def load(path, text):
    path.write_bytes((HEADER + text).encode())
    importlib.invalidate_caches()
    return importlib.import_module("subject")


LAYOUTS = {
    "one line": "@jit.kernel\ndef f(x): y = x; return y + 1\n",
    "no final newline": ADD.format(1).rstrip(),
    "windows line ends": ADD.format(1).replace("\n", "\r\n"),
    "one space": "if 1:\n @jit.kernel\n def f(x):\n  return x + 1\nelse:\n pass\n",
    "tabs": "if 1:\n\t@jit.kernel\n\tdef f(x):\n\t\treturn x + 1\n\tf.__doc__ = ''\n",
    "in a try": "try:\n    @jit.kernel\n    def f(x):\n        return x + 1\nfinally:\n    pass\n",
    "form feed": "\f\n\f@jit.kernel\ndef f(x):\n\f\n    return x + 1\n",
    "string at column 0": (
        "if 1:\n  @jit.kernel\n  def f(x):\n    '''Text\ndef f(x):\n'''\n    return x + 1\n"
    ),
    "comment at column 0": "if 1:\n  @jit.kernel\n  def f(x):\n# x = 5\n    return x + 1\n",
    "bracket at column 0": "if 1:\n  @jit.kernel\n  def f(x):\n    return (x +\n1\n)\n",
    "backslash": "if 1:\n  @jit.kernel\n  def f(x):\n    return x + \\\n1\n",
    "dead code": ADD.format(1) + "# Comment\n    x = 5\n    return x\n",
    "dead string at column 0": ADD.format(1) + "    '''Text\nat the margin\n'''\n",
    "long signature": "@jit.kernel\ndef f(\nx,\ny=1,\n):\n    return x + y\n",
    "long decorator": "@(\njit.kernel\n)\n# Comment\n\ndef f(x):\n    return x + 1\n",
    "lambda decorator": "@jit.kernel\n@lambda g: g\ndef f(x):\n    return x + 1\n",
    "decorated later": "def g(x):\n    return x + 1\nf = jit.kernel(g)\n",
    "name defined twice": ADD.format(5) + ADD.format(1),
    "name defined again": ADD.format(1) + "g = f\n" + ADD.format(5) + "f = g\n",
    "nested": FACTORY.format(1) + "f = make()\n",
    "not ASCII": "@jit.kernel\ndef größe(π):\n    'é\u2028😀'\n    return π + 1\nf = größe\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_source_is_found(path, layout):
    assert load(path, LAYOUTS[layout]).f(10) == 11


def test_code_that_python_dropped_is_still_part_of_the_kernel():
    script = """
        from weftline import jit

        @jit.kernel
        def check(x):
            x += 1
        # Comment
            assert x < 0

        check(1)
    """
    optimised = {"PYTHONOPTIMIZE": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    assert "AssertionError" in run_script(script, env=optimised, status=1).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_the_caret_counts_characters_in_any_encoding(path, encoding):
    cookie = "# coding: latin-1\n" if encoding == "latin-1" else "\n"
    body = "@jit.kernel\ndef f(größe):\n    return größe + [größe]\n"
    path.write_bytes((cookie + HEADER + body).encode(encoding))
    with pytest.raises(jit.CompileError) as caught:
        importlib.import_module("subject").f(1)
    assert (caught.value.filename, caught.value.line) == (str(path), 5)
    assert str(caught.value).splitlines()[1:] == [
        "    return größe + [größe]",
        "                   ^^^^^^^",
    ]


def test_a_module_in_a_zip_file(path, monkeypatch):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.writestr("subject.py", HEADER + ADD.format(1))
    monkeypatch.syspath_prepend(path.with_suffix(".zip"))
    assert importlib.import_module("subject").f(10) == 11


# Kinds of function


class Holder:
    def __init__(self, array=None):
        self.array = array

    def __engine_array__(self):
        return self.array

    @staticmethod
    @jit.kernel
    def static(x):
        return x + 1

    @jit.kernel
    def length_plus(self, x):
        return len(self) + x

    @jit.function
    def helper(self, x):
        return self, x


def test_methods_bind_as_pythons_do():
    holder = Holder(np.zeros(3))
    assert Holder.static(1) == holder.static(1) == 2
    assert holder.length_plus(1) == Holder.length_plus(holder, 1) == 4
    assert holder.helper(1) == (holder, 1)


def test_a_method_of_an_ordinary_object_names_self():
    class Plain:
        @jit.kernel
        def method(self):
            pass

    with pytest.raises(TypeError, match=r"'self' of kernel method\(\) must be .*, not Plain"):
        Plain().method()


def test_a_wrapper_is_compiled_and_not_what_it_wraps():
    def doubled(function):
        helper = jit.function(function)

        @functools.wraps(function)
        def wrapper(y):
            return 2 * helper(y)

        return wrapper

    @jit.kernel
    @doubled
    def add_one(x):
        """Documented."""
        return x + 1

    assert add_one(10) == add_one(y=10) == 22
    assert (add_one.__name__, add_one.__doc__) == ("add_one", "Documented.")


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((1,), {}), ((1, 2, 3), {"x": 4})])
def test_a_wrapper_of_any_arguments_is_refused(args, kwargs):
    @jit.kernel
    def wrapper(*args, **kwargs):
        pass

    with pytest.raises(jit.CompileError, match=r"\*args and \*\*kwargs"):
        wrapper(*args, **kwargs)


def test_a_lambda_a_coroutine_and_a_generator_are_refused():
    async def coroutine(x):
        pass

    def generator(x):
        yield x

    for function, words in ((lambda x: x, "lambda"), (coroutine, "async"), (generator, "yield")):
        with pytest.raises(jit.CompileError, match=f"`?{words}.* (cannot|not)"):
            jit.kernel(function)(1)


@pytest.mark.parametrize("thing", [len, Holder, functools.partial(max, 1), Holder.static, None])
def test_only_functions_can_be_decorated(thing):
    with pytest.raises(TypeError, match="expected a function defined with `def`"):
        jit.kernel(thing)


# Source without a file


@pytest.mark.parametrize("filename", ["<string>", "imaginary.py"])
def test_exec_says_that_there_is_no_source(filename):
    names = dict(globals())  # With this module's loader, which offers the wrong source.
    exec(compile(ADD.format(1), filename, "exec"), names)
    with pytest.raises(jit.CompileError, match="Python kept no source"):
        names["f"](1)


@pytest.mark.parametrize("way", ["-c", "-", "-i"])
def test_the_command_line_and_prompt_work_or_say_why_not(tmp_path, way):
    program = HEADER + ADD.format(1) + "\nprint(f(10))\n"
    child = subprocess.run(
        [sys.executable, way, *[program] * (way == "-c")],
        input=program,
        capture_output=True,
        text=True,
        timeout=60,
        env=os.environ | {"HOME": str(tmp_path), "PYTHONSTARTUP": ""},
    )
    if way != "-" and sys.version_info >= (3, 13):
        assert child.stdout == "11\n", child.stderr
    else:
        assert "CompileError" in child.stderr
        assert "Python kept no source" in child.stderr


def test_ipython_cells(tmp_path):
    cells = [
        HEADER + "import asyncio, math\n@jit.function\ndef g(x):\n    return math.sqrt(x)",
        "%config InteractiveShell.xmode = 'Plain'\n@jit.kernel\ndef f(x):\n    return g(x) + 1",
        "print(f(4.0))",
        "@jit.function\ndef g(x):\n    return -x\nprint(f(4.0))",
        "\n\n" + textwrap.indent(ADD.format(2), "    "),
        "print(f(4.0))",
        "await asyncio.sleep(0)\n" + ADD.format(3) + "print(f(4.0))",
        ADD.format([]) + "try:\n    f(1)\nexcept jit.CompileError as error:\n    print(error)",
    ]
    timed = "\nfrom weftline import jit\n" + ADD.format(1) + "f(1)"
    script = f"""
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        for magic in ("%%time", "%%timeit"):
            timed = shell.run_cell(magic + {timed!r})
            assert "a cell of its own" in str(timed.error_in_exec)
        for cell in {cells!r}:
            shell.run_cell(cell, store_history=True).raise_error()
    """
    lines = run_script(script, env={"IPYTHONDIR": str(tmp_path)}).stdout.splitlines()
    assert lines[-7:-3] == ["3.0", "-3.0", "6.0", "7.0"]
    assert lines[-2:] == ["    return x + []", "               ^^"]


def test_ipython_shows_where_a_kernel_failed(tmp_path):
    cell = HEADER + "@jit.kernel\ndef f(x):\n    x[0] = 1\n    return x[7]\nf(bytes_)"
    script = f"""
        import numpy as np
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance(colors="nocolor", user_ns={{"bytes_": np.zeros(2, "u1")}})
        shell.run_cell({cell!r}, store_history=True)
    """
    shown = run_script(script, env={"IPYTHONDIR": str(tmp_path)}).stdout
    assert re.search(r"-> +\d+ +return x\[7\]", shown)
    assert "IndexError: index 7 is out of bounds" in shown


# Edited files


@pytest.mark.parametrize("edit", [ADD.format(200), "\n\n" + ADD.format(1), "(", None])
def test_an_edit_after_import_does_not_change_a_kernel(path, edit):
    module = load(path, ADD.format(1))
    path.unlink() if edit is None else path.write_text(HEADER + edit)
    assert module.f(10) == 11


@pytest.mark.parametrize("edit", [FACTORY.format(200), "\n" + FACTORY.format(1), "(", "\0", "#\n"])
@pytest.mark.parametrize("backdated", [False, True])
def test_an_edit_before_decoration_is_refused(path, edit, backdated):
    module = load(path, FACTORY.format(1))
    path.write_text(HEADER + edit)
    if backdated:  # As `cp -p` and `rsync` leave it.
        os.utime(path, (1, 1))
    with pytest.raises(jit.CompileError, match="changed since it was imported"):
        module.make()(10)


def test_a_second_edit_does_not_hide_the_first(path):
    module = load(path, FACTORY.format(1))
    path.write_text(HEADER + FACTORY.format(200))
    kernel = module.make()
    path.write_text(HEADER + FACTORY.format(1))
    os.utime(path, (2**32, 2**32))
    with pytest.raises(jit.CompileError, match="changed since it was imported"):
        kernel(10)


def test_an_edit_elsewhere_in_the_file_is_harmless(path):
    module = load(path, FACTORY.format(1))
    path.write_text(HEADER + FACTORY.format(1) + "more = 1\n")
    assert module.make()(10) == 11


@pytest.mark.skipif(sys.platform != "linux", reason="needs the time at which the process started")
def test_an_edit_before_the_compiler_is_imported_is_refused(path):
    path.write_text("def f(x):\n    return x + 1\n")
    script = """
        import pathlib, subject
        pathlib.Path(subject.__file__).write_text("def f(x):\\n    return x + 200\\n")
        from weftline import jit
        jit.kernel(subject.f)(10)
    """
    child = run_script(script, env={"PYTHONPATH": str(path.parent)}, status=1)
    assert "changed since it was imported" in child.stderr


def test_reload_gives_the_new_kernel_and_keeps_the_old(path):
    module = load(path, ADD.format(1))
    old = module.f
    path.write_text(HEADER + "\n" + ADD.format(200))
    importlib.reload(module)
    assert (old(10), module.f(10)) == (11, 210)


def test_reloading_a_helpers_module_recompiles_its_callers(path):
    helper = "@jit.function\ndef g(x):\n    return x + {}\n"
    module = load(path, helper.format(1))

    @jit.kernel
    def caller(x):
        return module.g(x)

    assert caller(10) == 11
    path.write_text(HEADER + helper.format(200))
    importlib.reload(module)
    assert caller(10) == 210
