"""Code is compiled once, stays loaded exactly as long as it is needed, and survives misuse."""

import copy
import gc
import pickle
import sys
import textwrap
import weakref

import numpy as np
import pytest

from tests.children import run_script
from weftline import jit
from weftline.jit import pipeline

PRELUDE = '''
import copy, functools, gc, os, pickle, threading
import numpy as np
from weftline import jit
from weftline.jit import backend

def add(amount):
    @jit.kernel
    def added(x):
        return x + amount
    return added

def compile_for_ever():
    """Keeps a daemon thread in LLVM, and returns once it has got there."""
    def announce(*args, **options):
        inside.set()
        return compile_object(*args, **options)

    def work():
        for amount in range(10**9):
            add(amount)(0)

    add(0)(0)
    os.environ["WEFTLINE_CACHE_DIR"] = os.path.join(os.devnull, "none")
    inside, compile_object = threading.Event(), backend.compile_object
    backend.compile_object = announce
    threading.Thread(target=work, daemon=True).start()
    inside.wait()
'''


def output_of(script, *, first=""):
    child = run_script(textwrap.dedent(first) + PRELUDE + textwrap.dedent(script))
    assert not child.stderr
    return child.stdout.strip()


@jit.function
def helper(x):
    return x


@jit.kernel
def identity(x):
    return x


def total(x, weight):
    result = 0.0
    for i in range(len(x)):
        result += weight * x[i]
    return result


@pytest.fixture
def compiles(monkeypatch):
    """The argument types of each kernel that is typed, whether or not its code is on disk."""
    seen, lower_kernel = [], pipeline.lower_kernel

    def record(symbol, source, types, **options):
        seen.append(types)
        return lower_kernel(symbol, source, types, **options)

    monkeypatch.setattr(pipeline, "lower_kernel", record)
    return seen


# Compiling once


def test_new_scalar_values_never_recompile(compiles):
    kernel, x = jit.kernel(total), np.ones(3)
    for weight in (0, 1, -1, 2**40, -(2**63), 2**63 - 1):
        assert kernel(x, weight) == 3.0 * weight
    assert len(compiles) == 1
    for weight in (0.0, 1.0, -0.5, np.inf):
        assert kernel(x, weight) == 3.0 * weight
    assert len(compiles) == 2


@pytest.mark.parametrize(
    ("step", "lengths"),
    [(1, (5, 0, 1, 2, 1000)), (1, (0, 1, 5)), (1, (1, 0, 5)), (3, (5, 0, 1, 2)), (-1, (2, 1, 0))],
)
def test_new_lengths_never_recompile(compiles, step, lengths):
    kernel = jit.kernel(total)
    for length in lengths:
        x = np.arange(3000.0)[::step][:length]
        assert kernel(x, 1.0) == x.sum()
    assert len(compiles) == 1


def test_code_for_one_element_is_not_reused_for_a_stride(compiles):
    kernel, x = jit.kernel(total), np.arange(9.0)[::3]
    assert [kernel(x[:1], 1.0), kernel(x, 1.0), kernel(x[1:2], 1.0)] == [0, 9, 3]
    assert len(compiles) == 2


def test_writability_alignment_and_subclass_never_recompile(compiles):
    kernel = jit.kernel(total)
    unaligned = np.frombuffer(b"?" + np.ones(3).tobytes(), offset=1)
    for x in (np.ones(3), unaligned, np.ones(3).view(np.recarray)):
        assert kernel(x, 1.0) == 3
    assert len(compiles) == 1


def test_threads_that_first_call_together_compile_once():
    script = """
        from concurrent.futures import ThreadPoolExecutor

        def call(x):
            barrier.wait()
            return kernel(x)

        loads, Code = [], backend.Code
        backend.Code = lambda *args: loads.append(args) or Code(*args)
        kernel, barrier = add(1), threading.Barrier(8)
        with ThreadPoolExecutor(8) as pool:
            print(*pool.map(call, range(8)), "after", len(loads))
    """
    assert output_of(script) == "1 2 3 4 5 6 7 8 after 2"  # The dispatcher and the kernel.


# Unloading


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_discarded_kernels_are_unloaded_and_memory_stays_flat():
    script = """
        def executable_bytes():
            with open("/proc/self/maps") as maps:
                spans = [line.split()[0].split("-") for line in maps if "x" in line.split()[1]]
            return sum(int(end, 16) - int(start, 16) for start, end in spans)

        def resident_bytes():
            with open("/proc/self/statm") as statm:
                return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        def churn(count):
            for amount in range(count):
                assert add(amount)(1) == amount + 1
                gc.collect()

        add(0)(0)
        os.environ["WEFTLINE_CACHE_DIR"] = os.path.join(os.devnull, "none")
        gc.collect()
        gc.freeze()
        churn(130)
        code, memory = executable_bytes(), resident_bytes()
        churn(256)
        kept = [add(amount).bind(1) for amount in range(10)]
        with_kept = executable_bytes()
        del kept
        churn(2)
        print(with_kept - code, executable_bytes() - code, (resident_bytes() - memory) // 268)
    """
    while_kept, afterwards, bytes_per_compile = map(int, output_of(script).split())
    assert while_kept > 0
    assert afterwards == 0
    assert bytes_per_compile < 5_000  # LLVM's pass builder leaks 1,500.


def test_kept_kernels_survive_the_unloading_of_their_neighbours():
    script = """
        backend._LOADS_PER_LINKER = 3
        kept = []
        for amount in range(20):
            bound = add(amount).bind(0)
            if amount % 7 == 0:
                kept.append(bound)
            gc.collect()
        print([bound() for bound in kept])
    """
    assert output_of(script) == "[0, 7, 14]"


def test_a_bound_kernel_keeps_its_code_and_arrays_and_then_lets_go():
    script = """
        import weakref

        @jit.kernel
        def last(x):
            return x[-1]

        array = np.arange(10.0**6)
        bound, alive = last.bind(array), weakref.ref(array)
        del last, array
        gc.collect()
        add(1)(0)  # Unloads whatever was discarded.
        print(bound())
        del bound
        print(alive())
    """
    assert output_of(script).split() == ["999999.0", "None"]


def test_a_kernel_that_a_finalizer_revives_keeps_its_code():
    script = """
        class Owner:
            def __del__(self):
                revived.append(self.bound)

        revived, owner = [], Owner()
        owner.bound, owner.cycle = add(1).bind(10), owner
        del owner
        gc.collect()
        add(2)(0)
        print(revived[0]())
    """
    assert output_of(script) == "11"


def test_replaced_variants_are_released():
    step = 1

    @jit.kernel
    def advance(x):
        return x + step

    old = [weakref.ref(advance.bind(x)._variant) for x in (1, 1.0)]
    step = 2
    assert advance(1) == 3
    gc.collect()
    assert [variant() for variant in old] == [None, None]


def test_a_running_kernel_outlives_its_replacement():
    script = """
        from weftline.jit.lowlevel import Atomic, Struct, cast, i64, pointer_to

        class Flags(Struct):
            started: Atomic[i64]
            released: Atomic[i64]

        VALUE = 1

        @jit.kernel
        def hold(array):
            flags = cast(Flags, pointer_to(array))
            flags.started.store(1, "release")
            while not flags.released.load("acquire"):
                pass
            return VALUE

        flags = np.zeros(2, np.int64)
        thread = threading.Thread(target=lambda: print(hold(flags)))
        thread.start()
        while not flags[0]:
            os.sched_yield()
        VALUE = 2
        print(hold(np.ones(2, np.int64)))
        gc.collect()
        add(1)(0)
        flags[1] = 1
        thread.join()
    """
    assert output_of(script).split() == ["2", "1"]


# Fork and exit


def test_a_fork_during_another_threads_compile():
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking with threads is the test.
        before = add(1).bind(1)
        compile_for_ever()
        for _ in range(3):
            if (child := os.fork()) == 0:
                results = [before(), add(-1)(4)]
                thread = threading.Thread(target=lambda: results.append(add(-2)(6)))
                thread.start()
                thread.join()
                os._exit(sum(results))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert output_of(script).split() == ["9"] * 3


def test_a_thread_in_a_multiprocessing_child_can_compile():
    script = """
        import multiprocessing

        def work():
            thread = threading.Thread(target=lambda: print(add(1)(1)))
            thread.start()
            thread.join()

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
    """
    assert output_of(script) == "2"


def test_exit_during_a_compile():
    assert output_of("compile_for_ever(); print('leaving')") == "leaving"


def test_llvm_is_closed_to_other_threads_while_modules_are_torn_down():
    script = """
        class Probe:
            def __del__(self, write=os.write, lock=backend.lock):
                write(1, b"locked" if lock._is_owned() else b"open")

        probe = Probe()
    """
    assert output_of(script) == "locked"


def test_exit_while_daemon_threads_run_kernels():
    script = """
        @jit.kernel
        def count(x, steps):
            for i in range(steps):
                x[i % len(x)] += 1

        def work(x, steps):
            while True:
                count(x, steps)

        for steps in (10, 2**62):
            x = np.zeros(7)
            threading.Thread(target=work, args=(x, steps), daemon=True).start()
            while not x.any():
                os.sched_yield()
        print("leaving")
    """
    assert output_of(script) == "leaving"


def test_exit_handlers_compile_and_wait_for_threads_that_compile():
    first = """
        import atexit

        @atexit.register
        def registered_before_the_import():
            print(add(2)(0))
            exiting.set()
            thread.join()
    """
    script = """
        exiting = threading.Event()
        thread = threading.Thread(target=lambda: exiting.wait() and print(add(3)(0)), daemon=True)
        thread.start()
        atexit.register(lambda: print(add(1)(0)))
    """
    assert output_of(script, first=first).split() == ["1", "2", "3"]


def test_an_interrupted_compile_can_be_tried_again():
    script = """
        import signal

        def interrupt(*args, **options):
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        add(0)(0)
        kernel, compile_object = add(-54321), backend.compile_object
        backend.compile_object = interrupt
        try:
            kernel(0)
        except KeyboardInterrupt:
            backend.compile_object = compile_object
            threading.Thread(target=lambda: print(kernel(0))).start()
    """
    assert output_of(script) == "-54321"


# Misuse


@pytest.mark.parametrize("function", [identity, helper])
def test_kernels_and_helpers_copy_and_pickle_by_name(function):
    assert copy.copy(function) is copy.deepcopy(function) is function
    assert pickle.loads(pickle.dumps(function)) is function


MISUSE = {
    "copy.copy(bound)": "TypeError",
    "copy.deepcopy(bound)": "TypeError",
    "pickle.dumps(bound, 0)": "TypeError",
    "pickle.dumps(bound)": "TypeError",
    "jit.BoundKernel()": "TypeError",
    "jit.BoundKernel(kernel, 1)": "TypeError",
    "object.__new__(jit.BoundKernel)()": "TypeError",
    "type('Sub', (jit.BoundKernel,), {'__new__': object.__new__})()()": "TypeError",
    "jit.BoundKernel.__base__.__new__(jit.BoundKernel)()": "TypeError",
    "jit.BoundKernel.__call__(kernel)": "TypeError",
    "jit.BoundKernel.__call__(None)": "TypeError",
    "bound.__init__() or bound()": "2",
    "bound(1)": "TypeError",
    "setattr(bound, '__class__', jit.Kernel)": "TypeError",
    "jit.Kernel()": "TypeError",
    "jit.Kernel.__new__(jit.Kernel)()": "AttributeError",
    "jit.Kernel.__new__(jit.Kernel).bind(1)": "AttributeError",
    "jit.Kernel.__call__(bound, 1)": "AttributeError",
    "jit.Kernel.__call__(functools.wraps(kernel)(lambda: 0), 1)": "AttributeError",
    "functools.wraps(kernel)(add(5))(1.0)": "6.0",
    "kernel.__init__(lambda: 0)": "TypeError",
    "type('Sub', (jit.Kernel,), {})(kernel.__wrapped__)(1)": "2",
    "type('Sub', (jit.Kernel,), {'__init__': lambda self: None})()(1)": "AttributeError",
    "type('Both', (jit.Kernel, jit.BoundKernel), {})": "TypeError",
    "kernel()": "TypeError",
    "kernel(1, 2)": "TypeError",
    "kernel(*range(100))": "TypeError",
    "kernel.bind(*range(100))": "TypeError",
    "kernel(kernel)": "TypeError",
    "kernel.inspect(1, target='abacus')": "ValueError",
    "setattr(kernel, '__dict__', {}) or kernel(1) + kernel(1.0)": "4.0",
}


def test_no_misuse_crashes():
    script = f"""
        kernel = add(1)
        bound = kernel.bind(1)
        for expression in {[*MISUSE]!r}:
            try:
                print(eval(expression), flush=True)
            except Exception as error:
                print(type(error).__name__, flush=True)
    """
    assert dict(zip(MISUSE, output_of(script).split(), strict=True)) == MISUSE


def test_the_limits_on_arguments_hold_exactly():
    def define(count, body):
        names = ", ".join(f"a{n}" for n in range(count))
        return f"@jit.kernel\ndef takes{count}({names}):\n    {body}\n"

    definitions = define(64, "a63[0] = a0 + a62; return a63[0]") + "".join(
        define(count, "return a0.size") for count in (3, 4, 5, 6, 65, 100)
    )
    script = """
        def attempt(kernel, *args):
            try:
                return kernel(*args)
            except TypeError as error:
                return "limited" if "is limited to 64 arguments" in str(error) else error

        deep, rest = np.zeros((1,) * 63 + (2,)), np.zeros((1,) * 61 + (2,))
        print(attempt(takes64, *range(63), np.zeros(1)))
        print(attempt(takes65, *range(65)), attempt(takes100, *range(100)))
        print(attempt(takes3, deep, deep, deep), attempt(takes4, deep, deep, deep, deep))
        print(attempt(takes4, deep, deep, deep, rest), attempt(takes5, deep, deep, deep, rest, 1))
        print(attempt(takes6, deep, deep, deep, rest, np.int8(1), deep))
    """
    outcomes = output_of(definitions + textwrap.dedent(script)).splitlines()
    assert outcomes == ["62.0", "limited limited", "2 limited", "2 limited", "limited"]
