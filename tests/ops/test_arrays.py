"""`NDArray` as a Python object, and its traffic with NumPy, DLPack and pickle."""

import copy
import inspect
import operator
import pickle
import weakref

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, blocked_in
from tests.ops.operands import ARRAY_FORMS, DTYPES, Held, edge_values
from tests.ops.reference import assert_holds, check, nearly_equal, same_bits
from weftline import engine, ops
from weftline.ops import declaration

LEFT, RIGHT = np.array([[7, 2], [3, 12]]), np.array([[2, 2], [5, 1]])
UPDATING = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"
COMPARING = "eq ne lt le gt ge"
REDUCING = "sum prod mean var std max min argmax argmin any all cumsum"


@pytest.mark.parametrize("name", f"{UPDATING} {COMPARING}".split())
def test_a_binary_operator_takes_an_array_on_either_side(name):
    apply = getattr(operator, f"__{name}__")
    for left, right in [("own", "own"), ("numpy", "own"), ("own", "list"), ("list", "own")]:
        check(apply, apply, Held(LEFT, left), Held(RIGHT, right))


@pytest.mark.parametrize("apply", [operator.sub, operator.pow, operator.lt, operator.matmul])
@pytest.mark.parametrize("scalar", [3, np.int64(3)])
def test_a_number_may_stand_on_the_left(apply, scalar):
    check(apply, apply, scalar, Held(RIGHT))


@pytest.mark.parametrize("name", UPDATING.split())
def test_an_augmented_assignment_updates_in_place(name):
    def update(other, out):
        return getattr(operator, f"__i{name}__")(out, other)

    check(update, update, Held(RIGHT), out=Held(LEFT))
    check(
        update,
        update,
        Held(np.ones((3, 2, 2), int)),
        out=Held(LEFT * 1.0 if name == "truediv" else LEFT),
    )


@pytest.mark.parametrize("apply", [operator.neg, operator.pos, operator.invert, abs])
def test_a_unary_operator_agrees_with_numpy(apply):
    check(apply, apply, Held(LEFT - 5))


@pytest.mark.parametrize("divide", [divmod, ops.divmod])
def test_divmod_gives_the_quotient_and_the_remainder(divide):
    x = ops.array(LEFT)
    for left, right in [(x, RIGHT), (RIGHT, x), (x, -5), (20, x)]:
        expected = np.divmod(np.asarray(left), np.asarray(right))
        for got, wanted in zip(divide(left, right), expected, strict=True):
            assert_holds(got, wanted)


def test_pythons_round_gives_an_array_of_the_same_dtype():
    x = ops.array([0.5, 1.5, 25, -0.125])
    assert round(x).tolist() == [0, 2, 25, 0]
    assert round(x, 2).tolist() == x.round(2).tolist() == [0.5, 1.5, 25, np.float32(-0.12)]
    assert round(ops.array([15, 25, -36]), -1).tolist() == [20, 20, -40]
    assert round(ops.array(2**63 - 1)).item() == 2**63 - 1


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_ravel_gives_a_view_only_of_a_contiguous_array(dtype):
    x = ops.from_numpy(np.zeros((2, 2), dtype))
    x.ravel()[1] = 1
    x[:, 0].ravel()[...] = 2
    assert x.tolist() == [[0, 1], [0, 0]]


def test_asarray_copies_all_but_an_array_that_is_as_wanted():
    x, source = ops.ones(2), np.zeros(2)
    assert ops.asarray(x) is ops.asarray(x, "float32", x.device) is x
    assert ops.asarray(x, "int8").dtype == np.int8
    assert ops.asarray(x, device=engine.cpu(1)).device is engine.cpu(1)
    copied = ops.asarray(source)
    source[0] = 1
    assert (copied.tolist(), copied.dtype) == ([0, 0], np.float64)


def test_an_operand_of_an_unknown_kind_gets_its_own_turn():
    class Other:
        def __radd__(self, array):
            return "mine"

    x = ops.array([1])
    assert x + Other() == "mine"
    assert operator.eq(x, None) is False
    with pytest.raises(TypeError):
        x * "text"


@pytest.mark.parametrize("name", REDUCING.split())
def test_a_reduction_is_a_method_too(name):
    call = operator.methodcaller(name, 1)
    check(call, call, Held(LEFT.astype("float32")), compare=nearly_equal)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a.reshape(4, 1),
        lambda a: a.reshape([-1]),
        lambda a: a.reshape(4),
        lambda a: a.transpose(),
        lambda a: a.transpose(1, 0),
        lambda a: a.transpose((0, 1)),
        lambda a: a.T,
        lambda a: a[:1].squeeze(),
        lambda a: a.take(1),
        lambda a: a.take([]),
        lambda a: a.astype(float),
        lambda a: a.copy(),
    ],
)
def test_a_method_takes_its_arguments_as_numpy_does(call):
    check(call, call, Held(LEFT))


def test_what_describes_an_array_does_not_wait():
    x = ops.array(LEFT)
    Gate(engine, writes=[x])
    assert (x.shape, x.ndim, x.size, len(x), x.nbytes) == ((2, 2), 2, 4, 2, 32)
    assert (x.dtype, x.device) == (np.int64, engine.cpu(0))
    assert "(2, 2)" in repr(x)
    assert [row.shape for row in x] == [(2,), (2,)]


def test_an_array_of_one_element_is_a_number():
    assert [type(ops.array([v]).item()) for v in (True, 1, 1.5)] == [bool, int, float]
    assert (int(ops.array(2.5)), float(ops.array(2)), bool(ops.array([0]))) == (2, 2.0, False)
    assert ("abc"[ops.array(1)], f"{ops.array(0.25):.1e}") == ("b", "2.5e-01")
    assert ops.array(np.uint64(2**64 - 1)).item() == 2**64 - 1
    assert 3 in ops.array(LEFT) and 4 not in ops.array(LEFT)


@pytest.mark.parametrize("convert", [bool, int, float, operator.index, hash, lambda a: a.item()])
def test_an_array_of_several_elements_is_no_number(convert):
    check(convert, convert, Held(LEFT))


@pytest.mark.parametrize("convert", [len, iter])
def test_a_0d_array_is_no_sequence(convert):
    check(convert, convert, Held(np.array(1)))


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        *[(1, "int64"), (1.5, "float32"), (True, "bool"), ([], "float32"), (range(3), "int64")],
        *[([[1, 2.5]], "float32"), ((True, 2), "int64"), (2**63, "uint64"), (b"a"[0], "int64")],
        *[(np.float64(0.1), "float64"), ([np.zeros(2)], "float64"), ([np.int8(1)], "int8")],
        (memoryview(np.array([0.1])), "float64"),
    ],
)
def test_python_floats_become_float32_and_all_else_keeps_its_type(given, dtype):
    check(ops.array, lambda given: np.array(given, dtype), given)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_value_of_every_dtype_survives_the_round_trip(dtype):
    check(ops.array, np.array, edge_values(dtype))
    check(ops.array, np.array, edge_values(dtype).tolist(), dtype)


def test_arrays_may_be_the_items_of_a_list():
    assert_holds(ops.array([ops.array(row) + 1 for row in LEFT]), LEFT + 1)
    assert ops.array([ops.array(np.float64(0.1))]).tolist() == [0.1]


def test_any_byte_but_zero_is_true():
    flags = np.array([0, 1, 2, 255] * 20, "uint8").view(bool)
    assert ops.from_numpy(flags).sum().item() == 60
    assert_holds(~ops.from_numpy(flags), [True, False, False, False] * 20)


@pytest.mark.parametrize("dtype", ["float16", "complex64", "object", "<U1", "datetime64[s]"])
@pytest.mark.parametrize(
    "use",
    [ops.array, ops.from_numpy, lambda a: ops.add(a, 1), lambda a: ops.array([1]).astype(a.dtype)],
)
def test_an_unsupported_dtype_is_named(dtype, use):
    with pytest.raises(TypeError) as caught:
        use(np.zeros(2, dtype))
    assert dtype in str(caught.value)


@pytest.mark.parametrize("use", [ops.array, ops.from_numpy, ops.from_dlpack, ops.negative])
def test_a_masked_array_is_refused(use):
    with pytest.raises(TypeError, match="mask"):
        use(np.ma.array([1, 2], mask=[True, False]))


def test_a_numpy_array_is_copied_at_the_call():
    given, x = np.array([1, 2]), ops.array([10, 20])
    gate = Gate(engine, writes=[x])
    copied, total = ops.array(given), x + given
    given[:] = 0
    gate.open()
    assert (copied.tolist(), total.tolist()) == ([1, 2], [11, 22])


@pytest.mark.parametrize("read", [ops.NDArray.asnumpy, np.asarray, np.array])
def test_what_numpy_is_given_is_a_copy(read):
    x = ops.array([1, 2])
    first = read(x)
    first[0] = 9
    x += 1
    assert (x.tolist(), first.tolist()) == ([2, 3], [9, 2])


def test_numpy_may_ask_for_a_dtype_but_not_for_the_memory():
    assert np.asarray(ops.array([1]), "float32").dtype == np.float32
    with pytest.raises(ValueError, match="from_dlpack"):
        np.asarray(ops.array([1]), copy=False)


@pytest.mark.parametrize("share", [ops.from_numpy, ops.from_dlpack])
def test_a_shared_array_has_the_memory_and_the_variables_of_its_source(share):
    source = np.zeros(4, "int64")
    x = share(source[1:])
    assert engine.vars_of(x) == engine.vars_of(source)
    gate = Gate(engine, writes=[source])
    engine.push(lambda a: a.fill(1), args=(source,))
    x += 1
    total = engine.submit(np.sum, args=(source,))
    gate.open()
    assert total.result(TIMEOUT) == 7


def test_tiles_of_a_partitioned_array_are_computed_apart():
    source = np.zeros((2, 8), "int64")
    engine.partition(source, (1, 8))
    Gate(engine, writes=[source[0]])
    second = ops.from_numpy(source[1]) + 1
    engine.wait(second, timeout=TIMEOUT)


def test_a_shared_array_keeps_its_source_alive_and_no_longer():
    source = np.arange(1000)
    alive, x = weakref.ref(source), ops.from_numpy(source)[::2]
    del source
    assert_holds(x + 1, np.arange(1, 1001, 2))
    del x
    ops.waitall()
    assert alive() is None


def test_any_producer_of_dlpack_can_be_shared():
    class Foreign:
        __dlpack__, __dlpack_device__ = LEFT.T.__dlpack__, LEFT.__dlpack_device__

    assert_holds(ops.from_dlpack(Foreign()) + 1, LEFT.T + 1)


def test_an_export_waits_for_readers_and_outlives_the_array():
    x = ops.array(np.arange(1000)) + 1
    gate = Gate(engine, reads=[x])
    exporting = blocked_in(np.from_dlpack, x[::-1])
    assert not exporting.done()
    gate.open()
    exported = exporting.result(TIMEOUT)
    exported[0] = -1
    assert x[-1].item() == -1
    del x
    (ops.array(np.zeros(1000, int)) + 1).wait_to_read()
    assert exported[1:].tolist() == [*range(999, 0, -1)]


def test_an_export_of_a_read_only_array_is_read_only():
    assert not np.from_dlpack(ops.broadcast_to(ops.array(1), (3,))).flags.writeable


@pytest.mark.parametrize("form", ARRAY_FORMS)
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, ops.array, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_duplicate_has_the_values_and_memory_of_its_own(form, duplicate):
    x = Held(LEFT, form).make()
    twin = duplicate(x)
    same_bits(twin.asnumpy(), LEFT)
    twin += 1
    assert_holds(x, LEFT)


def test_a_pickle_keeps_the_device_and_the_dtype():
    x = pickle.loads(pickle.dumps(ops.array(0.1, "float64", engine.cpu(1))))
    assert (x.device, x.dtype, x.item()) == (engine.cpu(1), np.float64, 0.1)


def test_every_operator_is_exported_with_a_summary_and_a_signature():
    for name, function in declaration.functions_by_name().items():
        assert name in ops.__all__
        assert function.__doc__ and inspect.signature(function).parameters


def test_an_operator_can_be_pickled_by_name():
    assert pickle.loads(pickle.dumps(ops.add)) is ops.add
