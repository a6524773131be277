"""No cache, on disk or in memory, gives stale or damaged code, or stops a program."""

import os
import stat
import textwrap
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from llvmlite import binding

from tests.children import run_script
from weftline import jit
from weftline.jit import backend, cache

SCALE = 2
SETTINGS = types.SimpleNamespace(offset=0)


@jit.function
def double(x):
    return 2 * x


@jit.function
def triple(x):
    return 3 * x


@jit.function
def scale(x):
    return SCALE * x


HELPER = double


def add(amount):
    """A new kernel, which knows nothing but what is on disk."""

    @jit.kernel
    def added(x):
        return x + amount

    return added


@pytest.fixture
def folder(tmp_path, monkeypatch):
    add(0)(0)  # Loads the dispatcher, so that the new folder holds only the test's kernels.
    monkeypatch.setenv("WEFTLINE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(folder, monkeypatch):
    """The IR of each module that LLVM compiles."""
    seen, compile_object = [], backend.compile_object

    def record(text, **options):
        seen.append(text)
        return compile_object(text, **options)

    monkeypatch.setattr(backend, "compile_object", record)
    return seen


def test_a_hit_skips_llvm(builds):
    assert [add(1)(10), add(1)(20)] == [11, 21]
    assert len(builds) == 1


def test_a_second_process_skips_llvm(tmp_path):
    script = """
        from weftline import jit
        from weftline.jit import backend

        if {warm}:
            backend.compile_object = None

        @jit.kernel
        def square(x):
            return x * x

        print(square(7))
    """
    env = {"WEFTLINE_CACHE_DIR": str(tmp_path)}
    assert [run_script(script.format(warm=warm), env=env).stdout for warm in (0, 1)] == ["49\n"] * 2


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGE = {
    "empty": lambda content: b"",
    "cut in the checksum": lambda content: content[:10],
    "cut after the checksum": lambda content: content[:32],
    "cut by a byte": lambda content: content[:-1],
    "extended": lambda content: content + b"\0",
    "zeroed": lambda content: bytes(len(content)),
    "altered in the checksum": lambda content: flip(content, 0),
    "altered in the code": lambda content: flip(content, len(content) // 2),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(folder, builds, damage):
    add(1)(0)
    (entry,) = folder.iterdir()
    intact = entry.read_bytes()
    entry.write_bytes(DAMAGE[damage](intact))
    assert add(1)(10) == 11
    assert len(builds) == 2
    assert entry.read_bytes() == intact


def test_swapped_entries_are_rebuilt(folder, builds):
    add(1)(0), add(2)(0)
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    assert [add(1)(10), add(2)(10)] == [11, 12]
    assert len(builds) == 4


def test_a_folder_in_an_entrys_place_leaves_no_litter(folder):
    add(1)(0)
    (entry,) = folder.iterdir()
    entry.unlink(), entry.mkdir()
    assert add(1)(10) == 11
    assert [*folder.iterdir()] == [entry]


# Staleness


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("SCALE", 5, 70),
        ("SCALE", 0.25, 22.5),
        ("HELPER", triple, 50),
        ("SETTINGS", types.SimpleNamespace(offset=1), 41),
    ],
)
def test_a_rebound_global_or_helper_recompiles(folder, monkeypatch, name, value, expected):
    def combined(x):
        return HELPER(x) + scale(x) + SETTINGS.offset

    kernel = jit.kernel(combined)
    assert kernel(10) == 40
    with monkeypatch.context() as patch:
        patch.setitem(globals(), name, value)
        assert kernel(10) == jit.kernel(combined)(10) == expected
    assert kernel(10) == 40


def test_a_rebound_module_recompiles():
    settings = types.ModuleType("first")
    settings.offset = 1

    @jit.kernel
    def shifted(x):
        return x + settings.offset

    assert shifted(1) == 2
    settings = types.ModuleType("second")
    settings.offset = 10
    assert shifted(1) == 11


def test_a_changed_attribute_recompiles_every_variant(monkeypatch):
    @jit.kernel
    def shifted(x):
        return x + SETTINGS.offset

    assert (shifted(1), shifted(1.5)) == (1, 1.5)
    monkeypatch.setattr(SETTINGS, "offset", 10)
    assert (shifted(1), shifted(1.5)) == (11, 11.5)


def test_a_rebound_closure_value_recompiles_but_a_bound_kernel_keeps_its_code():
    step = 1

    @jit.kernel
    def advance(x):
        return x + step

    bound = advance.bind(10)
    step = 2
    assert (advance(10), bound()) == (12, 11)


def test_constants_that_compare_equal_do_not_share_an_entry(folder):
    assert [repr(add(zero)(-0.0)) for zero in (0.0, -0.0)] == ["0.0", "-0.0"]
    assert [repr(add(one)(1)) for one in (1, 1.0, True)] == ["2", "2.0", "2"]


def test_a_deleted_global_is_an_error(monkeypatch):
    @jit.kernel
    def scaled(x):
        return SCALE * x

    assert scaled(1) == 2
    monkeypatch.delitem(globals(), "SCALE")
    with pytest.raises(jit.CompileError, match="'SCALE' is not defined"):
        scaled(1)


@pytest.mark.parametrize("part", backend.Target._fields)
def test_another_processor_or_llvm_misses(folder, monkeypatch, part):
    assert cache.fetch("ir", lambda: b"old") == cache.fetch("ir", lambda: b"unused") == b"old"
    other = backend.host()._replace(**{part: "other"})
    monkeypatch.setattr(backend, "host", lambda: other)
    assert cache.fetch("ir", lambda: b"new") == b"new"


def test_the_target_names_this_llvm_and_processor():
    assert ".".join(map(str, binding.llvm_version_info)) in backend.host().compiler
    assert backend.host().cpu == binding.get_host_cpu_name()


def test_another_version_of_the_compiler_misses(folder, monkeypatch):
    cache.fetch("ir", lambda: b"old")
    monkeypatch.setattr(cache, "_compiler_version", lambda: "other")
    assert cache.fetch("ir", lambda: b"new") == b"new"


def test_the_digest_of_sources_follows_names_and_contents(tmp_path):
    module = tmp_path / "inner" / "a.py"
    module.parent.mkdir()
    (tmp_path / ".#a.py").symlink_to("nowhere")  # An editor's lock.
    digests = {cache.digest_sources([tmp_path])}
    for content in ("", "x = 1"):
        module.write_text(content)
        digests.add(cache.digest_sources([tmp_path]))
    module.rename(module.with_name("b.py"))
    digests.add(cache.digest_sources([tmp_path]))
    assert len(digests) == 4


ANSWER = """
from weftline import jit

@jit.function
def answer() -> int:
    return {}
"""


def ask_library(package, module="first", before=""):
    """The answer, and whether it took the compiler's front end to get it."""
    script = f"""
        import pathlib, sys
        sys.dont_write_bytecode = True
        sys.path.insert(0, {str(package)!r})
        from weftline.jit.lowlevel import Library
        import {module} as module
        {before}
        library = Library([module.answer], decided_by=[pathlib.Path(sys.path[0])])
        print(library.callable(module.answer)(), "weftline.jit.pipeline" in sys.modules)
    """
    return run_script(script).stdout.split()


def test_a_library_keyed_by_source_loads_untyped_and_is_never_stale(tmp_path):
    (tmp_path / "first.py").write_text(ANSWER.format(1))
    (tmp_path / "second.py").write_text(ANSWER.format(2))
    assert ask_library(tmp_path, "second") == ["2", "True"]
    assert ask_library(tmp_path) == ["1", "True"]
    assert ask_library(tmp_path) == ["1", "False"]
    assert ask_library(tmp_path, "second")[0] == "2"

    upgrade = f"pathlib.Path(module.__file__).write_text({ANSWER.format(3)!r})"
    assert ask_library(tmp_path, before=upgrade) == ["1", "True"]
    assert ask_library(tmp_path) == ["3", "True"]


# The folder

ADD_ONE = """
    from weftline import jit
    from weftline.jit import cache

    @jit.kernel
    def add_one(x):
        return x + 1

    print(add_one(1), cache.usable_folder())
"""


def test_processes_fill_one_cache_together(tmp_path):
    script = """
        import multiprocessing, os
        from weftline import jit
        from weftline.jit import backend, cache

        def add(amount):
            @jit.kernel
            def added(x):
                return x + amount
            return added

        def fill():
            def compile_in_step(*args, **options):
                code = compile_object(*args, **options)
                barrier.wait()  # All have missed, and now all store.
                return code

            backend.compile_object = compile_in_step
            assert [add(n)(1) for n in range(5)] == [1, 2, 3, 4, 5]

        add(0)(0)
        os.environ["WEFTLINE_CACHE_DIR"] = os.environ["SHARED"]
        compile_object, context = backend.compile_object, multiprocessing.get_context("fork")
        barrier = context.Barrier(4)
        children = [context.Process(target=fill) for _ in range(4)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        backend.compile_object = None
        print([child.exitcode for child in children], [add(n)(1) for n in range(5)])
    """
    child = run_script(script, env={"SHARED": str(tmp_path / "new")})
    assert child.stdout == "[0, 0, 0, 0] [1, 2, 3, 4, 5]\n"
    assert [path.suffix for path in (tmp_path / "new").iterdir()] == [".o"] * 5


def test_pruning_under_readers_and_writers_gives_only_whole_entries(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 100_000)
    monkeypatch.setattr(cache, "_PRUNE_EVERY", 1)

    def is_right(number):
        code = bytes([number % 5]) * 40_000
        return cache.fetch(str(number % 5), lambda: code) == code

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


def test_a_folder_that_cannot_be_made_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    child = run_script(ADD_ONE, env={"WEFTLINE_CACHE_DIR": str(tmp_path / "file" / "cache")})
    assert (child.stdout, child.stderr) == ("2 None\n", "")


def test_a_full_disk_leaves_no_part_of_an_entry(tmp_path):
    limit = """
        import os, resource
        from weftline import jit

        @jit.kernel
        def load_the_compiler():
            pass

        load_the_compiler()
        os.environ["WEFTLINE_CACHE_DIR"] = os.environ["FULL"]
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    """
    script = textwrap.dedent(limit) + textwrap.dedent(ADD_ONE)
    child = run_script(script, env={"FULL": str(tmp_path)})
    assert (child.stdout, child.stderr) == (f"2 {tmp_path}\n", "")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("chosen", ["", "~/cache"])
def test_a_user_without_a_home_works_from_memory(folder, tmp_path, monkeypatch, chosen):
    def unknown_user(uid):
        raise KeyError(uid)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pwd.getpwuid", unknown_user)
    monkeypatch.setenv("WEFTLINE_CACHE_DIR", chosen)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert add(1)(10) == 11
    assert cache.folder() is None
    assert not [*tmp_path.iterdir()]


def test_the_default_folder_is_under_the_home(tmp_path, monkeypatch):
    monkeypatch.setenv("WEFTLINE_CACHE_DIR", "  ")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache.folder().is_relative_to(tmp_path)
    assert cache.folder().name == "weftline"


def test_the_folder_and_its_entries_are_private_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        add(1)(0)
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_is_neither_read_nor_written(folder, builds, mode):
    add(1)(0)
    folder.chmod(mode)
    assert [add(1)(10), add(2)(10)] == [11, 12]
    assert len(builds) == 3
    assert len([*folder.iterdir()]) == 1


def test_another_users_folder_is_not_used(folder, monkeypatch):
    assert cache.usable_folder() == folder
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert cache.usable_folder() is None


def test_an_entry_that_others_can_write_is_replaced(folder, builds):
    add(1)(0)
    (entry,) = folder.iterdir()
    entry.chmod(0o666)
    assert add(1)(10) == 11
    assert len(builds) == 2
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600


def test_small_entries_are_bounded_by_the_blocks_that_they_take(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10 * 4096)
    for number in range(200):
        cache.fetch(str(number), lambda: b"code")
    assert 10 <= len([*folder.iterdir()]) < 10 + cache._PRUNE_EVERY


def test_pruning_drops_the_least_recently_used_and_only_its_own_files(folder, monkeypatch):
    for name in ("used", "idle"):
        cache.fetch(name, lambda: b"old")
    abandoned, foreign = folder / f"{'0' * 64}.1-1.part", folder / "notes.o"
    abandoned.write_text("half"), foreign.write_text("mine")
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    cache.fetch("used", lambda: b"new")
    monkeypatch.setattr(cache, "MAX_BYTES", 2 * 4096)
    monkeypatch.setattr(cache, "_PRUNE_EVERY", 1)
    cache.fetch("another", lambda: b"new")
    assert (abandoned.exists(), foreign.exists()) == (False, True)
    assert [cache.fetch(name, lambda: b"new") for name in ("used", "idle")] == [b"old", b"new"]
